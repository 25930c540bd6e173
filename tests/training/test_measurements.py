"""Held-out labels choose among the models of measurements."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import emjax

TRUTH = np.tile(np.repeat([0, 0, 1], 100), 2)
FEW = [int(label) if step % 30 == 15 else None for step, label in enumerate(TRUTH)]


def accuracy(fitted, values):
    return np.mean(fitted.predict([values])[0] == TRUTH)


def test_a_tight_cluster_does_not_take_a_state():
    """Four sensors are all but still for most of the time in the first state."""
    values = np.random.default_rng(0).normal(size=(600, 5)) + np.outer(TRUTH, [4, 0, 0, 0, 0])
    values[:, 1:] *= np.tile(np.repeat([0.01, 1], [160, 140]), 2)[:, None]
    data = emjax.Dataset([values], [FEW])
    assert accuracy(emjax.fit(emjax.HMM(), data, learner="em"), values) < 0.9
    assert accuracy(emjax.fit(None, data), values) > 0.95


def test_a_diagonal_gaussian_that_agrees_with_the_labels_stays():
    values = np.random.default_rng(0).normal(0, 1 + 4 * TRUTH)[:, None]
    fitted = emjax.fit(None, emjax.Dataset([values], [FEW]))
    assert fitted.model.emission.covariance == "diagonal"
    assert accuracy(fitted, values) > 0.95


class Means(NamedTuple):
    means: jax.Array


class RandomStart(emjax.Model):
    def init(self, key, batch):
        return Means(2 + 2 * jax.random.permutation(key, jnp.array([-1.0, 1.0])))

    def structure(self, params, inputs):
        return emjax.Chain(-0.5 * (inputs.tokens - params.means[None]) ** 2, jnp.zeros((2, 2)), length=inputs.length)

    def statistics(self, params, inputs, marginals):
        return (marginals.unary * inputs.tokens).sum((0, 1)), marginals.unary.sum((0, 1))

    def m_step(self, params, statistics):
        return Means(statistics[0] / statistics[1])


def test_a_random_start_does_not_swap_the_labels():
    values = np.random.default_rng(0).normal(4 * TRUTH, 0.5)[:, None]
    data = emjax.Dataset([values], [FEW])
    swapped = next(seed for seed in range(20) if RandomStart().init(jax.random.key(seed), None).means[0] > 2)
    assert accuracy(emjax.fit(RandomStart(), data, seed=swapped), values) > 0.95
