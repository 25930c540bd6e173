"""The command's choice of how hard XLA works."""

import os
import subprocess
import sys

import pytest

from emjax import cli
from emjax.cli.arguments import parser


@pytest.mark.parametrize(
    ("size", "options", "hurried"),
    [(10**5, ["--model", "hmm"], True), (10**6, [], True), (10**6, ["--model", "hmm"], False), (10**7, [], False)],
)
def test_only_short_runs_compile_in_a_hurry(tmp_path, monkeypatch, size, options, hurried):
    (path := tmp_path / "a.conll").write_bytes(bytes(size))
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    monkeypatch.setenv("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    cli.hurry_if_small(parser().parse_args(["fit", str(path), "--out", "model", *options]))
    *added, last = os.environ["XLA_FLAGS"].split()
    assert (bool(added), last) == (hurried, "--xla_backend_optimization_level=3")


def test_flags_in_a_file_stand(tmp_path, monkeypatch):
    (path := tmp_path / "a.conll").touch()
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    cli.hurry_if_small(parser().parse_args(["fit", str(path), "--out", "model"]))
    assert os.environ["XLA_FLAGS"] == "flags.txt"


@pytest.mark.parametrize("size", [0, 40])
def test_a_cut_entry_in_the_cache_is_replaced(tmp_path, monkeypatch, size):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "true")
    program = "from emjax import cli; cli.cache_programs(); import jax; jax.jit(lambda x: x + 1)(1)"
    subprocess.run([sys.executable, "-c", program], check=True)
    (entry,) = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:size])
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
    assert entry.stat().st_size > size
