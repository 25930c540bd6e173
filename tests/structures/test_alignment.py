"""Alignments obey the laws, on each kernel."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from emjax import Alignment, InputError
from tests.laws import Enumerated, check_laws, check_samples, check_second_derivatives

KINDS = ["independent", "guarded", "mixing"]


def drawn(kind, lengths, seed=0, spread=1.0, forbidden=0.0):
    """Padding holds NaN, and so does every link past the other side's end."""
    random, (sources, targets) = np.random.default_rng(seed), lengths
    unary = np.where(random.random((6, 4)) < forbidden, -np.inf, spread * random.normal(size=(6, 4)))
    unary[:3, targets + 1 :] = unary[3:, sources + 1 :] = unary[sources:3] = unary[3 + targets :] = np.nan
    jump, end = (random.normal(size=shape) * (spread if kind == "guarded" else 1) for shape in ((2, 4, 4), (2, 4)))
    if kind == "guarded":
        jump[random.random(jump.shape) < forbidden] = -np.inf
    parts = [np.float32(part) for part in ((unary,) if kind == "independent" else (unary, jump, end))]
    return Alignment(parts[0], np.array(lengths), *parts[1:], mixes=kind == "mixing")


class WithPadding(Enumerated):
    """Its labellings hold zeros in the padding after each side."""

    def __init__(self, labellings, scores, is_real):
        super().__init__(labellings, scores)
        self.is_real = is_real

    def unary(self, shape, weights=None):
        return super().unary(shape, weights) * self.is_real[:, None]


def enumerated(alignment):
    sources, targets = alignment.lengths
    is_real = (np.arange(3) < alignment.lengths[:, None]).ravel()

    def score(labels):
        total = sum(float(alignment.unary[t, labels[t]]) for t in np.flatnonzero(is_real))
        for side, links in enumerate([labels[:3], labels[3:]] if alignment.jump is not None else []):
            path = [0, *filter(None, links)]
            total += sum(float(alignment.jump[side, i, j]) for i, j in itertools.pairwise(path))
            total += float(alignment.end[side, path[-1]])
        return total

    labellings = list(itertools.product(*map(range, 1 + is_real * np.repeat([targets, sources], 3))))
    return WithPadding(labellings, list(map(score, labellings)), is_real)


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
    used = jax.vmap(alignment.indicators)(truth.labellings)
    for found, each in zip(alignment.marginals(), used, strict=True):
        assert_allclose(found, np.tensordot(truth.probabilities, each, 1), atol=1e-5)


def test_scores_that_may_not_mix_lose_the_promise():
    alignment = drawn("mixing", (2, 3))
    assert alignment.add(np.zeros((6, 4))).mixes
    assert not alignment.scale(100.0).mixes and not alignment.add(alignment.scores).mixes


def test_a_pair_without_padding_says_where_its_target_starts():
    padded, real = drawn("mixing", (2, 3)), [0, 1, 3, 4, 5]
    tight = padded.replace(unary=padded.unary[real], middle=2)
    assert_allclose(tight.marginals().unary, np.asarray(padded.marginals().unary)[real], atol=1e-6)
    with pytest.raises(InputError, match="sides of 1 and 4 positions"):
        tight.replace(middle=1).marginals()
