"""Two ways to hold non-negative weights: as they are, which is fast, and with an exponent that cannot run out.

Logarithms would have the range but not the precision: near 1000 nats a float32 resolves a weight only to 1e-4.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace


class Arithmetic(NamedTuple):
    """Operations on weights. Zero is exact, and dividing by it divides by one."""

    zero: complex
    from_log: Callable[[Array], Array]
    to_log: Callable[[Array], Array]
    to_plain: Callable[[Array], Array]
    floor: Callable[[Array], Array]  # raises what is not zero to where a product cannot underflow
    plus: Callable[[Array, Array], Array]
    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    minus: Callable[[Array, Array], Array]  # zero unless the difference stands clear of rounding
    total: Callable[[Array], Array]  # of a vector
    product: Callable[[Array, Array], Array]  # vectors [N, T] times matrices [N, T, T]


CANCELLED = 8  # epsilons; a relative difference below it is taken for rounding


def smallest(weights: Array) -> float:
    """The floor of plain weights: the product of two is still a normal number."""
    return 2 * float(jnp.finfo(weights.dtype).tiny) ** 0.5


def _over(above: Array, below: Array) -> Array:
    return above / jnp.where(below == 0, 1, below)


def _minus(first: Array, second: Array) -> Array:
    return jnp.where(first - second < CANCELLED * jnp.finfo(first.dtype).eps * first, 0, first - second)


PLAIN = Arithmetic(
    zero=0.0,
    from_log=lambda scores: jnp.where(scores == -jnp.inf, 0, jnp.maximum(jnp.exp(scores), smallest(scores))),
    to_log=logspace.log,
    to_plain=lambda weights: weights,
    floor=lambda weights: jnp.where(weights == 0, 0, jnp.maximum(weights, smallest(weights))),
    plus=jnp.add,
    times=jnp.multiply,
    over=_over,
    minus=_minus,
    total=lambda weights: jnp.dot(weights, jnp.ones_like(weights), precision="highest"),  # faster than `sum`
    product=partial(jnp.einsum, "ni,nij->nj", precision="highest"),
)


# A wide weight is mantissa * exp(exponent), with a whole exponent, so that exponents add exactly. The two are kept as
# the real and imaginary parts of one array only so that slicing and `where` work on it as on plain weights.


def _wide(mantissa: Array, exponent: Array) -> Array:
    return jax.lax.complex(mantissa, jax.lax.stop_gradient(exponent))


def _from_log(scores: Array) -> Array:
    exponent = jax.lax.stop_gradient(jnp.round(scores))
    return _wide(jnp.exp(scores - logspace.or_zero(exponent)), exponent)


def _in_units(weights: Array, exponent: Array | float) -> Array:
    return weights.real * jnp.exp(jax.lax.stop_gradient(weights.imag - exponent))


def _normalised(mantissa: Array, exponent: Array) -> Array:
    excess = jax.lax.stop_gradient(jnp.round(jnp.log(mantissa)))
    return _wide(mantissa * jnp.exp(-logspace.or_zero(excess)), exponent + excess)


def _aligned(combine: Callable[[Array, Array], Array], first: Array, second: Array) -> Array:
    exponent = logspace.or_zero(jnp.maximum(first.imag, second.imag))
    return _normalised(combine(_in_units(first, exponent), _in_units(second, exponent)), exponent)


def _times(first: Array, second: Array) -> Array:
    return _wide(first.real * second.real, first.imag + second.imag)


def _total(weights: Array, axis: int = 0) -> Array:
    exponent = logspace.peak(weights.imag, axis)
    return _normalised(_in_units(weights, exponent).sum(axis), exponent.squeeze(axis))


WIDE = Arithmetic(
    zero=complex(0, -jnp.inf),
    from_log=_from_log,
    to_log=lambda weights: logspace.log(weights.real) + weights.imag,
    to_plain=partial(_in_units, exponent=0.0),
    floor=lambda weights: weights,
    plus=partial(_aligned, jnp.add),
    times=_times,
    over=lambda above, below: _wide(_over(above.real, below.real), above.imag - logspace.or_zero(below.imag)),
    minus=partial(_aligned, _minus),
    total=_total,
    product=lambda vectors, matrices: _total(_times(vectors[:, :, None], matrices), 1),
)
