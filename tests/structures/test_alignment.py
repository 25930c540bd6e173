"""Alignments obey the laws, on each kernel."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from emjax import Alignment
from tests.laws import Enumerated, check_laws, check_samples, check_second_derivatives

KINDS = ["independent", "guarded", "mixing"]


def drawn(kind, lengths, seed=0, spread=1.0, forbidden=0.0):
    """Padding holds NaN, and so does every link past the other side's end."""
    random, (sources, targets) = np.random.default_rng(seed), lengths
    unary = np.where(random.random((6, 4)) < forbidden, -np.inf, spread * random.normal(size=(6, 4)))
    unary[:sources, targets + 1 :] = unary[sources:, sources + 1 :] = unary[sum(lengths) :] = np.nan
    jump, end = (random.normal(size=shape) * (spread if kind == "guarded" else 1) for shape in ((2, 4, 4), (2, 4)))
    if kind == "guarded":
        jump[random.random(jump.shape) < forbidden] = -np.inf
    parts = [np.float32(part) for part in ((unary,) if kind == "independent" else (unary, jump, end))]
    return Alignment(parts[0], np.array(lengths), *parts[1:], mixes=kind == "mixing")


def enumerated(alignment):
    sources, targets = alignment.lengths

    def score(labels):
        total = sum(float(alignment.unary[t, label]) for t, label in enumerate(labels))
        for side, links in enumerate([labels[:sources], labels[sources:]] if alignment.jump is not None else []):
            path = [0, *filter(None, links)]
            total += sum(float(alignment.jump[side, i, j]) for i, j in itertools.pairwise(path))
            total += float(alignment.end[side, path[-1]])
        return total

    labellings = list(itertools.product(*[range(targets + 1)] * sources, *[range(sources + 1)] * targets))
    return Enumerated(labellings, list(map(score, labellings)))


@pytest.mark.parametrize("kind", KINDS)
def test_laws(kind):
    for seed, lengths in enumerate([(2, 3), (3, 2), (3, 3), (1, 3), (0, 2), (2, 0)]):
        for spread, forbidden in [(1, 0), (1, 0.3), (80, 0.2), (1, 0.8)]:
            alignment = drawn(kind, lengths, seed, spread, forbidden)
            check_laws(alignment, enumerated(alignment), top_k=None)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_samples(kind):
    check_samples(alignment := drawn(kind, (2, 2), forbidden=0.1), enumerated(alignment))


def test_second_derivatives():
    check_second_derivatives(alignment := drawn("mixing", (2, 3)), enumerated(alignment))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_marginals_of_jumps_are_the_mean_of_their_indicators(kind):
    truth = enumerated(alignment := drawn(kind, (2, 3)))
    used = jax.vmap(alignment.indicators)(np.pad(truth.labellings, ((0, 0), (0, 1))))
    for found, each in zip(alignment.marginals(), used, strict=True):
        assert_allclose(found, np.tensordot(truth.probabilities, each, 1), atol=1e-5)


def test_scores_that_may_not_mix_lose_the_promise():
    alignment = drawn("mixing", (2, 3))
    assert alignment.add(np.zeros((6, 4))).mixes
    assert not alignment.scale(100.0).mixes and not alignment.add(alignment.scores).mixes
