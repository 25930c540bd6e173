"""What the pictures hold."""

import io
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import emjax
from emjax import Dataset, InputError, plots
from emjax.fitted import Iteration

DOLLARS, BAD_MATH = "$5 and $6", r"$\nonsense{$"
LABELS = [["O", f"B-{DOLLARS}", f"I-{DOLLARS}"], ["O", f"B-{DOLLARS}", "O"]]
DATA = Dataset([["pay", DOLLARS, BAD_MATH], ["pay", "it", None]], LABELS, votes=[{DOLLARS: each} for each in LABELS])


@pytest.fixture(scope="module")
def fitted():
    return emjax.fit(emjax.HMM(), DATA)


@pytest.fixture
def ax():
    return Figure().subplots()


def names(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def with_marginals(fitted, monkeypatch, marginals):
    """A model that gives these, so that large pictures cost no inference."""
    monkeypatch.setattr(emjax.Fitted, "marginals", lambda *_, **__: [marginals])
    return replace(fitted, model=emjax.HMM(labels=range(marginals.shape[1])), params=None)


def test_users_text_stays_text(fitted):
    figure = Figure()
    first, second, third, fourth = figure.subplots(4)
    assert plots.learning_curve(fitted, first, label=DOLLARS) is first
    assert plots.posterior(fitted, DATA[[0]], second) is second
    assert plots.transitions(fitted, third) is third
    assert plots.sources(fitted, DATA, fourth) is fourth
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture := io.StringIO(), format="svg")
    assert picture.getvalue().count(f"{DOLLARS}</text>") == 1 + 3 + 4 + 1
    assert f">{BAD_MATH}</text>" in picture.getvalue()


def test_the_development_score_is_of_the_parameters_after_an_update(fitted, ax):
    history = [Iteration(-9, -9, 0.5), Iteration(-7, -7, 0.8), Iteration(-6, -6, 0.7)]
    for label in ("_one", "two"):
        plots.learning_curve(replace(fitted, history=history), ax, label=label)
    _, second = ax.figure.axes
    assert ax.lines[0].get_xydata().tolist() == [[0, -9], [1, -7], [2, -6]]
    assert [line.get_xydata().tolist() for line in second.lines[:2]] == [[[1, 0.5], [2, 0.8], [3, 0.7]], [[2, 0.8]]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_one", "two"]


def test_the_heat_map_holds_the_marginals_and_marks_given_labels(fitted, ax):
    example = DATA[[1]].with_labels([["O", None, "O"]])
    plots.posterior(fitted, example, ax)
    assert_allclose(ax.images[0].get_array().T, fitted.marginals(example)[0])
    assert (names(ax.xaxis), names(ax.yaxis)) == (["pay", "it", ""], list(fitted.labels))
    assert ax.collections[-1].get_offsets().tolist() == [[0, 2], [2, 2]]


def test_a_long_series_of_many_labels_loses_no_probability(fitted, ax, monkeypatch):
    states = np.repeat(np.arange(40, 80), 2500)
    marginals = np.eye(100, dtype=np.float32)[states] * np.linspace(0.5, 1, 100_000, dtype=np.float32)[:, None]
    plots.posterior(with_marginals(fitted, monkeypatch, marginals), Dataset(np.zeros(100_000), states), ax)
    assert names(ax.yaxis) == [*map(str, range(57, 80)), "77 others"]
    assert_allclose(ax.images[0].get_array().sum(0), marginals.sum(1).reshape(1000, 100).mean(1), 1e-5)
    assert len(ax.collections[-1].get_offsets()) == 1000


def test_a_series_is_drawn_above_its_heat_map(fitted, monkeypatch):
    series = np.arange(4000.0).reshape(2000, 2)
    ax = plots.posterior(with_marginals(fitted, monkeypatch, np.full((2000, 3), 1 / 3)), series)
    pyplot.close(ax.figure)
    assert_allclose(np.transpose([strip.lines[0].get_ydata() for strip in ax.figure.axes[:2]]), series)


def test_transitions_leave_out_moves_that_break_a_span(fitted):
    ax = plots.transitions(fitted)
    pyplot.close(ax.figure)
    drawn = ax.images[0].get_array()
    assert np.argwhere(drawn.mask).tolist() == [[2, 1]]
    assert_allclose(drawn.filled(0), fitted.params.transition)


@pytest.mark.parametrize("count", [3, 300])
def test_every_source_is_drawn(count, fitted, ax):
    votes = {f"w{number}": LABELS[0] if number else ["O"] * 3 for number in range(count)}
    believed, found = plots.sources(fitted, DATA.with_votes([votes, {}]), ax).collections
    assert len(believed.get_offsets()) == count
    assert_allclose(found.get_offsets()[:, int(count > 3)], [100] * (count - 1) + [100 / 3])


def test_what_cannot_be_drawn_is_refused(fitted, ax, monkeypatch):
    with pytest.raises(InputError, match="one example"):
        plots.posterior(fitted, DATA, ax)
    with pytest.raises(InputError, match="no iterations"):
        plots.learning_curve(replace(fitted, history=()), ax)
    with pytest.raises(InputError, match="no transitions"):
        plots.transitions(emjax.Fitted(emjax.MajorityVote(), ()), ax)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"emjax\[plot\]"):
        plots.learning_curve(fitted)
