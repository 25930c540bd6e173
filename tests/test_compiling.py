"""How hard XLA works for the command, and the cache of compiled programs."""

import os
import subprocess
import sys

import pytest

import emjax
from emjax import cli
from emjax.cli.arguments import parser


@pytest.mark.parametrize(
    ("size", "options", "hurried"),
    [(10**5, ["--model", "hmm"], True), (10**6, [], True), (10**6, ["--model", "hmm"], False), (10**7, [], False)],
)
def test_only_short_runs_compile_in_a_hurry(tmp_path, monkeypatch, size, options, hurried):
    (path := tmp_path / "a.conll").write_bytes(bytes(size))
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    cli.hurry_if_small(parser().parse_args(["fit", str(path), "--out", "model", *options]))
    *added, last = os.environ["XLA_FLAGS"].split()
    assert (bool(added), last) == (hurried, "--xla_backend_optimization_level=3")


@pytest.mark.parametrize(
    ("version", "size", "options", "is_old"),
    [
        ("0.10.2", 10**4, [], True),
        ("0.10.2", 10**5, [], True),
        ("0.10.2", 10**7, [], False),
        ("0.10.2", 10**5, ["--states", "2"], True),
        ("0.10.2", 10**4, ["--column", "head"], False),
        ("0.12.2", 10**4, [], False),
    ],
)
def test_the_old_emitters_are_used_where_they_exist_and_pay(tmp_path, monkeypatch, version, size, options, is_old):
    (path := tmp_path / "a.conllu").write_bytes(bytes(size))
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr("jaxlib.version.__version__", version)
    cli.hurry_if_small(parser().parse_args(["fit", str(path), "--out", "model", *options]))
    assert ("use_fusion_emitters=false" in os.environ["XLA_FLAGS"]) == is_old


def test_flags_in_a_file_stand(tmp_path, monkeypatch):
    (path := tmp_path / "a.conll").touch()
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    cli.hurry_if_small(parser().parse_args(["fit", str(path), "--out", "model"]))
    assert os.environ["XLA_FLAGS"] == "flags.txt"


@pytest.fixture
def default_cache_settings(monkeypatch):
    """Whatever the user has set."""
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "true")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", raising=False)


def test_one_call_turns_the_cache_on_even_after_compiling(tmp_path, monkeypatch, default_cache_settings):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = "import emjax; from jax import lax; lax.sin(1.0); emjax.cache_programs(); lax.cos(1.0);"
    subprocess.run(
        [sys.executable, "-c", f"{program} emjax.cache_programs('own'); lax.exp(1.0)"], cwd=tmp_path, check=True
    )
    saved = {entry.name.partition("-")[0]: entry.parent for entry in tmp_path.rglob("*-cache")}
    assert saved == {"jit_cos": tmp_path / "emjax" / "compiled", "jit_exp": tmp_path / "own"}


def test_a_cache_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(emjax.InputError, match="file: cannot keep compiled programs there"):
        emjax.cache_programs(tmp_path / "file")


@pytest.mark.parametrize("size", [0, 40])
def test_a_cut_entry_in_the_cache_is_replaced(tmp_path, monkeypatch, default_cache_settings, size):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    program = "import emjax, jax; emjax.cache_programs(); jax.jit(lambda x: x + 1)(1)"
    subprocess.run([sys.executable, "-c", program], check=True)
    (entry,) = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:size])
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
    assert entry.stat().st_size > size
