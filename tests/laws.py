"""Laws that every structure obeys, checked against enumeration."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.special import logsumexp, xlogy


class Enumerated:
    """Every labelling [N, length] of one example with its score [N], computed apart from emjax in float64."""

    def __init__(self, labellings, scores):
        self.scores = np.asarray(scores, float)
        self.labellings = np.asarray(labellings, int).reshape(len(self.scores), -1)
        self.possible = bool((self.scores > -np.inf).any())
        self.log_partition = logsumexp(self.scores) if self.possible else -np.inf
        self.probabilities = np.exp(self.scores - self.log_partition) if self.possible else np.zeros(len(self.scores))
        self.entropy = -xlogy(self.probabilities, self.probabilities).sum()
        self.length = self.labellings.shape[1]

    def unary(self, shape, weights=None):
        marginals = np.zeros(shape)
        for labels, weight in zip(self.labellings, self.probabilities if weights is None else weights, strict=True):
            marginals[np.arange(self.length), labels] += weight
        return marginals

    def score(self, labels):
        matches = (self.labellings == np.asarray(labels)[: self.length]).all(1)
        return self.scores[matches].max(initial=-np.inf)

    def tolerance(self, dtype):
        """Rounding grows with the size of the scores."""
        return 30 * np.finfo(dtype).eps * (1 + np.abs(self.scores[self.scores > -np.inf]).max(initial=0))


def check_laws(structure, truth, top_k=4):
    """Pass `top_k=None` for a structure that does not offer it."""
    unary = structure.scores.unary
    tolerance = truth.tolerance(unary.dtype)
    marginals = structure.marginals()
    assert_allclose(structure.log_partition(), truth.log_partition, atol=tolerance, rtol=0)
    assert_allclose(marginals.unary, truth.unary(unary.shape), atol=tolerance)
    assert not np.asarray(marginals.unary)[truth.unary(unary.shape, truth.scores > -np.inf) == 0].any()
    assert_allclose(_gradient(structure), marginals.unary, atol=tolerance)
    assert_allclose(structure.entropy(), truth.entropy, atol=4 * tolerance)
    if not truth.possible:
        return
    best, drawn = structure.argmax(), structure.sample(jax.random.key(0))
    assert_allclose(truth.score(best), truth.scores.max(), atol=tolerance)
    assert truth.score(drawn) > truth.log_partition - 25
    assert_allclose(structure.score(drawn), truth.score(drawn), atol=tolerance)
    assert_allclose(structure.log_prob(drawn), truth.score(drawn) - truth.log_partition, atol=2 * tolerance)
    assert_allclose(structure.clamp(best).log_partition(), truth.score(best), atol=tolerance)

    flat = Enumerated(truth.labellings, np.where(truth.scores > -np.inf, 0, -np.inf))
    assert_allclose(structure.scale(0.0).log_partition(), flat.log_partition, atol=1e-4)
    assert_allclose(structure.kl(structure.scale(0.0)), flat.log_partition - truth.entropy, atol=4 * tolerance + 1e-4)
    values = np.random.default_rng(0).normal(size=unary.shape).astype(unary.dtype)
    assert_allclose(structure.expectation(values), (values * truth.unary(unary.shape)).sum(), atol=4 * tolerance)
    if top_k:
        labellings, scores = structure.top_k(top_k)
        expected = np.sort(np.append(truth.scores, [-np.inf] * top_k))[::-1][:top_k]
        assert_allclose(scores, expected, atol=tolerance)
        real = np.asarray(labellings)[expected > -np.inf]
        assert_allclose([truth.score(labels) for labels in real], expected[: len(real)], atol=tolerance)
        assert len(np.unique(real, axis=0)) == len(real)


def check_samples(structure, truth, count=4000):
    drawn = np.asarray(jax.vmap(structure.sample)(jax.random.split(jax.random.key(0), count)))[:, : truth.length]
    shares = (drawn[:, None] == truth.labellings[None]).all(-1).mean(0)
    assert_allclose(shares, truth.probabilities, atol=2.5 / np.sqrt(count))
    assert_allclose(shares[truth.probabilities > 0].sum(), 1)


def check_second_derivatives(structure, truth):
    """The Hessian of log Z is the covariance of the parts."""
    unary = structure.scores.unary
    direction = np.random.default_rng(1).normal(size=unary.shape).astype(unary.dtype)
    along = direction[np.arange(truth.length), truth.labellings].sum(1)
    expected = truth.unary(unary.shape, truth.probabilities * (along - truth.probabilities @ along))
    for product in _hessian_products(structure, direction):
        assert_allclose(product, expected, atol=4 * truth.tolerance(unary.dtype))


@jax.jit
def _gradient(structure, shift=0.0):
    return jax.grad(lambda extra: structure.add(extra).log_partition())(
        jax.numpy.zeros_like(structure.scores.unary) + shift
    )


@jax.jit
def _hessian_products(structure, direction):
    zeros = jax.numpy.zeros_like(direction)
    forward = jax.jvp(lambda shift: _gradient(structure, shift), (zeros,), (direction,))[1]
    return forward, jax.grad(lambda shift: (_gradient(structure, shift) * direction).sum())(zeros)
