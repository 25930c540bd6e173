"""Semi-Markov chains obey the laws."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from emjax import SemiMarkov
from tests.laws import Enumerated, check_laws, check_samples, check_second_derivatives

KINDS = {"runs": {}, "spans": {"continuations": ((1, 2), (2, 2)), "open_ended": True}}


def drawn(kind, length=5, seed=0, spread=1.0, forbidden=0.0):
    random = np.random.default_rng(seed)
    shapes = [(5, 3), (3, 3), (5, 3, 2) if kind == "spans" else (3, 3), (3,), (3,)]
    parts = [
        np.where(random.random(shape) < forbidden, -np.inf, spread * random.normal(size=shape)) for shape in shapes
    ]
    for part in parts:
        part[length : 5 * (len(part) == 5)] = np.nan
    return SemiMarkov(*map(np.float32, parts), length, **KINDS[kind])


def enumerated(structure):
    unary, transition, segment, start, end = (np.float64(part) for part in structure.scores)
    segment, longest = np.broadcast_to(segment, (5, *segment.shape[-2:])), segment.shape[-1]
    stays = structure.continuations or [(k, k) for k in range(3)]

    def score(labels):
        total = start[labels[0]] + end[labels[-1]] + sum(unary[t, label] for t, label in enumerate(labels))
        total += sum(transition[pair] for pair in itertools.pairwise(labels))
        cuts = [t + 1 for t, pair in enumerate(itertools.pairwise(labels)) if pair not in stays]
        for first, past in itertools.pairwise([0, *cuts, len(labels)]):
            is_allowed = structure.open_ended or past - first <= longest
            total += segment[past - 1, labels[past - 1], min(past - first, longest) - 1] if is_allowed else -np.inf
        return total

    labellings = list(itertools.product(range(3), repeat=structure.length))
    return Enumerated(labellings, list(map(score, labellings)))


@pytest.mark.parametrize("kind", KINDS)
def test_laws(kind):
    for seed, length in enumerate([5, 5, 4, 2, 1]):
        for spread, forbidden in [(1, 0), (1, 0.2), (80, 0.2), (1, 0.7)]:
            structure = drawn(kind, length, seed, spread, forbidden)
            check_laws(structure, enumerated(structure), top_k=None)


@pytest.mark.parametrize("kind", KINDS)
def test_every_part_of_the_marginals_is_the_mean_of_its_indicators(kind):
    truth = enumerated(structure := drawn(kind, 4))
    labellings = np.pad(truth.labellings, ((0, 0), (0, 1)))
    assert_allclose(jax.vmap(structure.score)(labellings), truth.scores, atol=1e-5)
    for found, each in zip(structure.marginals(), jax.vmap(structure.indicators)(labellings), strict=True):
        assert_allclose(found, np.tensordot(truth.probabilities, each, 1), atol=1e-5)


def test_samples_and_second_derivatives():
    check_samples(structure := drawn("spans", 4, forbidden=0.05), truth := enumerated(structure))
    check_second_derivatives(structure, truth)


def test_a_rule_about_neighbours_applies_within_segments_and_between_them():
    truth, matrix = enumerated(structure := drawn("runs")), np.float32(np.arange(9).reshape(3, 3) / 4)
    ruled = structure.add_transitions(matrix, np.arange(5) == 1)
    truth = Enumerated(truth.labellings, truth.scores + matrix[truth.labellings[:, 1], truth.labellings[:, 2]])
    log_partition, marginals = ruled.infer()
    assert_allclose(log_partition, truth.log_partition, atol=1e-5)
    assert_allclose(marginals.unary, truth.unary((5, 3)), atol=1e-5)
    assert_allclose(marginals.transition.sum((1, 2)), [3, 1], atol=1e-5)
