"""A fit that is stopped and resumed ends where one that was not does."""

import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

import chex
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import Dataset, InputError, Shards, learners, storage
from emjax import constraints as C
from emjax.cli import main
from emjax.demo import corpus
from emjax.training import checkpoints

TEXT = Dataset(*corpus(300))
PLAIN = TEXT.with_labels(None)
# A process that is started in the background would ignore Ctrl-C.
COMMAND = "import signal, emjax.cli; signal.signal(signal.SIGINT, signal.default_int_handler); emjax.cli.run()"
fit = partial(emjax.fit, iterations=4, tolerance=0)


@pytest.fixture(autouse=True)
def save_every_iteration(monkeypatch):
    monkeypatch.setattr(checkpoints, "WORK_PER_SAVE", 0)


def raising(error, after):
    calls = count(1)

    def callback(_):
        if next(calls) == after:
            raise error

    return callback


@pytest.mark.parametrize(
    ("model", "data", "options", "after"),
    [
        (emjax.HMM(3), PLAIN, {"restarts": 3, "learner": learners.annealed_em([1.5, 1.2, 1.1, 1])}, 6),
        (emjax.HMM(), TEXT[:20] + PLAIN[20:], {"dev": TEXT[:50]}, 2),
        (emjax.CRF(), Shards([TEXT[:100], TEXT[100:200]]), {"learner": learners.marginal_likelihood()}, 2),
        (emjax.HMM(3), PLAIN, {"learner": learners.Learner(lambda structure, key: structure.sample(key))}, 2),
        (emjax.CRF(), TEXT[:40], {"learner": learners.marginal_likelihood(learners.QuasiNewton(steps=3))}, 2),
    ],
    ids=["restarts", "development set", "minibatches from shards", "an E-step with a key", "L-BFGS"],
)
def test_resuming_changes_nothing(model, data, options, after, tmp_path):
    unbroken = fit(model, data, **options)
    with pytest.raises(MemoryError):
        fit(model, data, checkpoint=tmp_path, callback=raising(MemoryError, after), **options)
    assert emjax.load(tmp_path).history
    seen = []
    resumed = fit(model, data, checkpoint=tmp_path, callback=seen.append, **options)
    chex.assert_trees_all_equal(resumed.params, unbroken.params)
    assert (resumed.history, resumed.stop_reason) == (unbroken.history, unbroken.stop_reason)
    assert len(seen) == 4 * options.get("restarts", 1) - after


def test_a_finished_fit_can_be_given_more_iterations(tmp_path):
    fit(emjax.HMM(3), PLAIN, iterations=2, checkpoint=tmp_path)
    chex.assert_trees_all_equal(fit(emjax.HMM(3), PLAIN, checkpoint=tmp_path).params, fit(emjax.HMM(3), PLAIN).params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": PLAIN[::-1]}, "its data differs"),
        ({"seed": 1}, "its seed differs"),
        ({"model": emjax.HMM(3, prior=0.2)}, "its model differs"),
        ({"learner": learners.em(temperature=2)}, "its learner differs"),
        ({"constraints": [C.starts_with("0")]}, "its rule differs"),
        ({"iterations": 1}, "has run further"),
    ],
)
def test_another_fit_is_refused_and_loses_nothing(change, message, tmp_path):
    same = {"model": emjax.HMM(3), "data": PLAIN, "learner": learners.em(), "checkpoint": tmp_path}
    fit(**same)
    before = (tmp_path / "model.json").read_bytes()
    with pytest.raises(InputError, match=message):
        fit(**same | change)
    assert (tmp_path / "model.json").read_bytes() == before


def test_a_plain_model_is_not_overwritten(tmp_path):
    fit(emjax.HMM(3), PLAIN).save(tmp_path)
    with pytest.raises(InputError, match="not a checkpoint"):
        fit(emjax.HMM(3), PLAIN, checkpoint=tmp_path)


def test_a_crash_while_saving_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    fit(emjax.HMM(3), PLAIN, iterations=2, checkpoint=tmp_path)
    replace = storage._replace
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            storage, "_replace", lambda path, data: sys.exit() if path.suffix == ".json" else replace(path, data)
        )
        fit(emjax.HMM(3), PLAIN, checkpoint=tmp_path)
    assert len(emjax.load(tmp_path).history) == 2


def test_ctrl_c_gives_the_last_finished_iteration():
    with pytest.warns(UserWarning, match="interrupted"):
        stopped = fit(emjax.HMM(3), PLAIN, callback=raising(KeyboardInterrupt, 2))
    assert stopped.stop_reason == "interrupted"
    chex.assert_trees_all_equal(stopped.params, fit(emjax.HMM(3), PLAIN, iterations=2).params)


def test_the_command_survives_a_kill_and_then_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emjax.write(PLAIN, "plain.conll")
    line = [
        "fit",
        "plain.conll",
        "--model",
        "hmm",
        "--states",
        "3",
        "--tolerance",
        "0",
        "--out",
        "model",
        "--iterations",
    ]
    main([*line, "1"])

    def saved():
        return Path("run/model.json").exists() and Path("run/model.json").read_bytes()

    for sent, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before = saved()
        with subprocess.Popen([sys.executable, "-c", COMMAND, *line, "1000000", "--checkpoint", "run"]) as process:
            while saved() == before and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(sent)
        assert process.returncode == status
    assert len(emjax.load("model").history) == 1
    stopped = emjax.load("model-interrupted-1")
    main([*line, str(len(stopped.history))])
    assert_allclose(stopped.params.emission, emjax.load("model").params.emission, atol=1e-6)


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "saved").glob("*/checkpoint-*")), ids=lambda f: f.name
)
def test_a_checkpoint_of_an_earlier_release_goes_on(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    data, seen = emjax.read(folder / "input.jsonl"), []
    name, learner = {
        "checkpoint-hmm": ("hmm", learners.em()),
        "checkpoint-crf": ("crf", learners.Learner(learners.Soft(), learners.Minibatch())),
        "checkpoint-full-batch": (emjax.CRF(), learners.marginal_likelihood(learners.FullBatch())),
    }[folder.name]
    resumed = fit(name, data, learner=learner, checkpoint=copy, callback=seen.append)
    assert len(seen) == 2
    assert_allclose(
        *(np.concatenate(each.marginals(data)) for each in (resumed, fit(name, data, learner=learner))), atol=1e-3
    )
