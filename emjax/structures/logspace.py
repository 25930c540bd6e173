"""Arithmetic on log scores in which -inf is an ordinary value, for derivatives of every order too.

The tests are for equality with -inf rather than for finiteness, so that a NaN stays visible.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.module import PyTree

Axis = int | tuple[int, ...]

LONGEST_SUM = 1024  # terms added in sequence, as a matrix product does; the rounding error grows with their number


def forbid(allowed: ArrayLike) -> Array:
    """Scores of 0 where `allowed`, and -inf elsewhere."""
    return jnp.where(allowed, 0.0, -jnp.inf)


def or_zero(scores: Array) -> Array:
    """The scores with 0 in place of -inf."""
    return jnp.where(scores == -jnp.inf, 0, scores)


def log(values: ArrayLike) -> Array:
    """The logarithm, with a zero derivative at 0."""
    zero = jnp.equal(values, 0)
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, values)))


def times(weights: ArrayLike, scores: Array) -> Array:
    """The product in which a zero weight cancels any score, -inf and NaN included."""
    return jnp.multiply(weights, jnp.where(jnp.equal(weights, 0), 0, scores))


def inner(weights: PyTree, scores: PyTree) -> Array:
    """The sum of `times` over two records of the same shape, skipping the parts that either leaves out."""
    terms = jax.tree.map(
        lambda w, s: None if w is None or s is None else times(w, s).sum(), weights, scores, is_leaf=lambda x: x is None
    )
    return jnp.asarray(sum(jax.tree.leaves(terms)))


def peak(scores: Array, axis: Axis) -> Array:
    """The maximum, as a shift that is safe to subtract and that carries no derivative."""
    return jax.lax.stop_gradient(or_zero(scores.max(axis, keepdims=True)))


def maximum(scores: Array, axes: tuple[int, ...]) -> Array:
    """`max` without its derivative, and without the care for NaN that makes it four times as slow in a scan."""
    axes = tuple(axis % scores.ndim for axis in axes)
    return jax.lax.reduce(scores, np.array(-np.inf, scores.dtype), lambda a, b: jax.lax.select(a > b, a, b), axes)


def centre(scores: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The scores less their `maximum`, and what was taken off."""
    shift = or_zero(maximum(scores, axes))
    return scores - jnp.expand_dims(shift, axes), shift


def normalise(scores: Array, axis: Axis = -1) -> tuple[Array, Array]:
    """Log-probabilities and their log normaliser. Both are -inf where every score is."""
    shift = peak(scores, axis)
    shifted = scores - shift
    log_total = log(jnp.exp(shifted).sum(axis, keepdims=True))
    return shifted - or_zero(log_total), (log_total + shift).squeeze(axis)


def logsumexp(scores: Array, axis: Axis = -1) -> Array:
    """log(sum(exp(scores))). The stock function has a NaN gradient when every score is -inf."""
    return normalise(scores, axis)[1]


def log_softmax(scores: Array, axis: Axis = -1) -> Array:
    """Scores shifted to be log-probabilities."""
    return normalise(scores, axis)[0]
