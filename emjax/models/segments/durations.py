"""Distributions of a segment's length, from 1 to the longest, as tables [K, D] of log-probabilities.

With n = length - 1, a Poisson or a negative binomial of a given shape is an exponential family, and stays one when
it is cut off at the longest length: log P(n) = base(n) + theta * n - log Z. So its best fit has the mean of the counts.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.structures import logspace

FREE_PARAMETERS = {"poisson": 1, "negative-binomial": 2, "free": None}  # of each family, for one state
SHAPES = 2 ** np.arange(-3, 10.1, 0.25)  # which the negative binomial tries; 1 is geometric, and the last near Poisson
BISECTIONS = 40
LARGEST_THETA = 30.0


def estimate(family: str, counts: Array) -> Array:
    """The members of the family under which the counts [K, D] are likeliest. Each row has some."""
    shares = counts / counts.sum(1, keepdims=True)
    if family == "free":
        return logspace.log(shares)
    extra = np.arange(counts.shape[1])
    ratios = np.ones((1, len(extra))) if family == "poisson" else SHAPES[:, None] + extra  # of P(n + 1) to P(n)
    steps = np.log(ratios / (extra + 1))
    bases = jnp.asarray(steps.cumsum(1) - steps, counts.dtype)
    fits = jax.vmap(lambda own: jax.vmap(_with_mean, (0, None))(bases, (own * extra).sum()))(shares)
    return fits[jnp.arange(len(fits)), (shares[:, None] * fits).sum(-1).argmax(1)]


def survival(log_probabilities: Array) -> Array:
    """log P(at least each length)."""
    return jax.lax.cumlogsumexp(log_probabilities, 1, reverse=True)


def completed(cut_off: Array, log_probabilities: Array) -> Array:
    """The expected full lengths [K, D] of segments that were cut off at the counted ones."""
    weights = logspace.log(cut_off) - survival(log_probabilities)
    return jnp.exp(log_probabilities + jax.lax.cumlogsumexp(weights, 1))


def _with_mean(base: Array, mean: Array) -> Array:
    extra = jnp.arange(len(base), dtype=base.dtype)

    def halve(_: Array, bounds: Array) -> Array:
        theta = bounds.mean()
        is_short = (jax.nn.softmax(base + theta * extra) * extra).sum() < mean
        return bounds.at[jnp.where(is_short, 0, 1)].set(theta)

    bounds = jax.lax.fori_loop(0, BISECTIONS, halve, jnp.array([-LARGEST_THETA, LARGEST_THETA], base.dtype))
    return jax.nn.log_softmax(base + bounds.mean() * extra)
