"""Stretches and stacks give what one iteration of one start at a time gives."""

from contextlib import contextmanager

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import emjax
from emjax import HMM, Dataset, InputError, Poisson, tuned
from emjax.runtime import stepping
from emjax.training import checkpoints
from emjax.training.loop import Loop
from experiments.corpora import EARTHQUAKES

QUAKES, MODEL, STACK = Dataset(EARTHQUAKES), HMM(3, Poisson()), 4


@pytest.fixture
def launches(monkeypatch):
    """The starts and the iterations of each."""
    seen, stretch = [], stepping._stretch

    def counted(learner, model, batch, stack, count, length):
        seen.extend([(len(stack.iteration), count)] if count else [])
        return stretch(learner, model, batch, stack, count, length)

    monkeypatch.setattr(stepping, "_stretch", counted)
    monkeypatch.setattr(tuned, "STACK", STACK)
    return seen


@contextmanager
def one_at_a_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuned, "SMALL_BLOCK", 0)
        yield


def ends_of_starts(**options):
    ends, run = [], Loop.run

    def recorded(loop, start):
        for progress in run(loop, start):
            ends.extend([] if progress.is_running else [progress.current])
            yield progress

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "run", recorded)
        emjax.fit(MODEL, QUAKES, **options)
    return ends


@pytest.mark.parametrize(("restarts", "width"), [(3, 1), (6, STACK)])
def test_every_start_ends_where_it_would_alone(launches, restarts, width):
    options = {"restarts": restarts, "tolerance": 0.5, "iterations": 40}  # so loose that rounding decides no stop
    together = ends_of_starts(**options)
    assert {starts for starts, _ in launches} == {width}
    assert len(launches) < sum(len(end.history) for end in together) / 3
    with one_at_a_time():
        alone = ends_of_starts(**options)
    assert len({len(end.history) for end in alone}) > 1
    for own, expected in zip(together, alone, strict=True):
        assert own.stop_reason == expected.stop_reason
        assert_allclose([line[:2] for line in own.history], [line[:2] for line in expected.history], rtol=1e-5)
        chex.assert_trees_all_close(own.params, expected.params, rtol=1e-3, atol=1e-5)


def test_a_callback_and_a_checkpoint_change_no_digit(launches, tmp_path, monkeypatch):
    """A resumed start has another place in its stack, and other starts beside it."""
    monkeypatch.setattr(checkpoints, "WORK_PER_SAVE", 0)
    options, seen = {"restarts": 6, "iterations": 12, "tolerance": 0}, []

    def fail_in_the_second_start(so_far):
        seen.append(len(so_far.history))
        if len(seen) == 17:
            raise MemoryError

    unbroken = ends_of_starts(**options)
    with pytest.raises(MemoryError):
        emjax.fit(MODEL, QUAKES, checkpoint=tmp_path, callback=fail_in_the_second_start, **options)
    assert seen == [*range(1, 13), *range(1, 6)]
    chex.assert_trees_all_equal(
        *([end[:2] for end in each] for each in (ends_of_starts(checkpoint=tmp_path, **options), unbroken[1:]))
    )


def test_the_best_trial_goes_on_and_is_not_repeated(launches):
    fitted = emjax.fit(MODEL, QUAKES, iterations=25, tolerance=0)
    *trials, (_, rest) = launches
    assert trials == [(1, 10)] * 4 and rest < 25
    assert fitted.history == emjax.fit(MODEL, QUAKES, iterations=25, tolerance=0, callback=lambda _: None).history
    assert isinstance(fitted.params.transition, jax.Array)
    for options in ({"iterations": 3}, {"tolerance": 1e3}):
        brief = emjax.fit(MODEL, QUAKES, **options).history
        assert brief == fitted.history[: len(brief)] and len(brief) < 10


def test_ctrl_c_in_a_stretch_gives_the_one_before(launches, monkeypatch):
    def interrupted(*arguments, stretch=stepping._stretch):
        if len(launches) == 5:
            raise KeyboardInterrupt
        return stretch(*arguments)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(stepping, "_stretch", interrupted)
        stopped = emjax.fit(MODEL, QUAKES, tolerance=0)
    whole = emjax.fit(MODEL, QUAKES, tolerance=0, iterations=len(stopped.history))
    assert 10 < len(stopped.history) < 500
    chex.assert_trees_all_equal(stopped.params, whole.params)


def test_a_stretch_that_underflows_is_done_again_in_log_space(launches):
    params = emjax.HMMParams([1, 0], np.eye(2), emjax.GaussianParams([[0], [40]], [[1], [1]]))
    fitted = emjax.fit(HMM(2), Dataset([[0.0, 40.0]]), params=params, iterations=1)
    assert_allclose(fitted.history[0].data_term, norm.logpdf([0, 40]).sum(), rtol=1e-5)
    assert len(launches) == 2


def test_each_data_set_gets_what_fit_gives_it():
    series, seeds = [Dataset(EARTHQUAKES[first:]) for first in (0, 3, 6)], [5, 6, 7]
    for data, seed, own in zip(series, seeds, emjax.fit_each(MODEL, series, seed=seeds, iterations=20), strict=True):
        assert own.history == emjax.fit(MODEL, data, seed=seed, iterations=20).history


def test_ctrl_c_ends_all_the_fits():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="interrupted"):
        emjax.fit_each(MODEL, [QUAKES] * 2, callback=interrupt)


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        (QUAKES, {}, "a list of emjax.Dataset"),
        ([EARTHQUAKES], {}, "a list of emjax.Dataset"),
        ([QUAKES], {"seed": [1, 2]}, r"2 seed\(s\) for 1"),
        ([QUAKES], {"checkpoint": "run"}, "for one fit"),
        ([QUAKES, Dataset([[1, -1]])], {}, "data set 1: example 0, token 1"),
    ],
)
def test_bad_lists_are_refused(datasets, options, message):
    with pytest.raises(InputError, match=message):
        emjax.fit_each(MODEL, datasets, **options)
