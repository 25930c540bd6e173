"""One device, four devices and two processes give the same model."""

import os
import socket
import subprocess
import sys

import chex
import pytest

import emjax
from emjax import Dataset
from emjax.cli import main
from emjax.demo import corpus

TEXT = Dataset(*corpus(300))
FILES = "fit 0.conll 1.conll 2.conll --iterations 2 --tolerance 0"
FITS = {
    "closed-form": f"{FILES} --model hmm --learner em",
    "gradient": f"{FILES} --model crf --learner marginal-likelihood",
}
IN_MEMORY = {
    "summed": FITS["closed-form"],
    "split": f"{FILES} --model hmm --learner online-em --rules rules.py",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """No file has all of the words or labels, and the last two share some texts."""
    monkeypatch.chdir(tmp_path)
    parts = [TEXT[:30], TEXT[30:60] + Dataset([["aardvark", "the"]], [["RARE", None]]), TEXT[55:].with_labels(None)]
    for number, part in enumerate(parts):
        emjax.write(part, f"{number}.conll")
    (tmp_path / "rules.py").write_text(
        'from emjax import constraints as C\nconstraints = [C.soft(C.ends_with("RARE"), 1)]'
    )


def python(*arguments, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen([sys.executable, *arguments], env=environment, stderr=subprocess.PIPE, text=True)


def two_processes(line):
    """The exit status and the messages of each."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --processes 2 --rank"
    processes = [python("-m", "emjax", *f"{line} {cluster} {rank}".split()) for rank in (0, 1)]
    try:
        return [(process.communicate(timeout=300)[1], process.returncode)[::-1] for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_as_on_one_device(line, folder):
    main([*line.split(), "--out", "one"])
    expected, found = emjax.load("one"), emjax.load(folder)
    assert "RARE" in found.labels
    assert found.labels == expected.labels
    chex.assert_trees_all_close(found.params, expected.params, atol=2e-4)
    assert found.history[-1].objective == pytest.approx(expected.history[-1].objective, rel=1e-4)


def test_four_devices():
    lines = {"streamed": f"{FITS['gradient']} --stream", **IN_MEMORY}
    program = "import jax, sys, emjax.cli; assert jax.device_count() == 4\n"
    program += "for line in sys.argv[1:]: emjax.cli.main(line.split())"
    with python("-c", program, *(f"{line} --out {name}" for name, line in lines.items()), devices=4) as process:
        said = process.communicate(timeout=300)[1]
    assert process.returncode == 0, said
    for name, line in lines.items():
        assert_as_on_one_device(line, name)


@pytest.mark.parametrize("line", FITS.values(), ids=FITS)
def test_two_processes(line):
    outcomes = two_processes(f"{line} --out two --checkpoint run")
    assert [status for status, _ in outcomes] == [0, 0], outcomes
    assert_as_on_one_device(f"{line} --stream", "two")
    assert "stand in several files" in outcomes[0][1]


def test_a_bad_file_in_one_process_stops_both(tmp_path):
    (tmp_path / "1.conll").write_text("a\tA\nb\n")
    for status, said in two_processes(f"{FITS['closed-form']} --out two"):
        assert status == 1
        assert "emjax: error: 1.conll, line 2" in said
