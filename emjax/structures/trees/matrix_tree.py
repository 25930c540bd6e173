"""The matrix-tree theorem by elimination without subtraction (Grassmann, Taksar and Heyman 1985).

Z is a determinant of the graph's Laplacian, and ordinary elimination loses it to cancellation as soon as two words
strongly prefer each other. Here a word k is removed by rerouting every arc into it through its own heads,

    pivot = sum_h W[k, h],    W[d, h] += W[d, k] * W[k, h] / pivot,

and Z is the product of the pivots. To allow one root only, root arcs count as infinitesimal: they are rerouted but
left out of the pivots, until some word has no other head. That word becomes the root of those that remain.

The marginals come from running this backwards. Its one subtraction is between expected counts of arcs, which are at
most T, so they are accurate in absolute terms.

The sentences of a block are the last axis of every array, which the shapes in the comments leave out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.structures import hardware, logspace
from emjax.structures.base import differentiable
from emjax.structures.trees.base import Graph, GraphMarginals, as_block, fused_loop, in_blocks

CANCELLED = 8  # epsilons; a relative difference below it is taken for rounding
NEGLIGIBLE = 4  # epsilons; rounding can leave this much probability on an arc that is in no tree
ZERO = np.int32(0)
IS_LEAVING = np.array([True, False])[:, None, None]  # of a word's row and its column


class Arithmetic(NamedTuple):
    """Operations on non-negative weights. Zero is exact, and dividing by it divides by one.

    `PLAIN` holds weights as they are, which is fast, and `WIDE` with an exponent that cannot run out. Logarithms would
    have the range but not the precision: near 1000 nats a float32 resolves a weight only to 1e-4.
    """

    zero: complex
    from_log: Callable[[Array], Array]
    to_log: Callable[[Array], Array]
    to_plain: Callable[[Array], Array]
    floor: Callable[[Array], Array]  # raises what is not zero to where a product cannot underflow
    plus: Callable[[Array, Array], Array]
    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    minus: Callable[[Array, Array], Array]  # zero unless the difference stands clear of rounding
    total: Callable[[Array, Array], Array]  # of a vector that is zero from some word on
    product: Callable[..., Array]  # vectors [2, T], zero outside a range of words, times matrices [2, T, T]
    repeat: Callable[[Any, Callable, Any], Any]  # a step, so many times


def smallest(weights: Array) -> float:
    """The floor of plain weights: the product of two is still a normal number."""
    return 2 * float(jnp.finfo(weights.dtype).tiny) ** 0.5


def _over(above: Array, below: Array) -> Array:
    return above / jnp.where(below == 0, 1, below)


def _minus(first: Array, second: Array) -> Array:
    return jnp.where(first - second < CANCELLED * jnp.finfo(first.dtype).eps * first, 0, first - second)


def _plain_total(vector: Array, stop: Array) -> Array:
    if not hardware.is_cpu():  # an accelerator pays for each turn of a loop
        return vector.sum(0, keepdims=True)
    return jax.lax.fori_loop(ZERO, stop, lambda word, total: total + _line(vector, word), jnp.zeros_like(vector[:1]))


def _plain_product(vectors: Array, matrices: Array, start: Array, stop: Array) -> Array:
    if not hardware.is_cpu():
        return (vectors[:, :, None] * matrices).sum(1)

    def add_row(word: Array, total: Array) -> Array:
        return total + _line(vectors, word, 1)[:, None] * _line(matrices, word, 1)

    return jax.lax.fori_loop(start, stop, add_row, jnp.zeros_like(vectors))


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
    total=_plain_total,
    product=_plain_product,
    repeat=fused_loop,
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


def _total(weights: Array, axis: int) -> Array:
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
    total=lambda vector, _: _total(vector, 0)[None],
    product=lambda vectors, matrices, *_: _total(_times(vectors[:, :, None], matrices), 1),
    repeat=partial(jax.lax.fori_loop, ZERO),
)


class _Factors(NamedTuple):
    """What each word k had when it was removed. Words go last first, so rows are zero from k on."""

    arcs: Array  # [2, k, other word]: those that leave k, divided by the pivot, and those that enter it
    root: Array  # [k], not divided
    pivots: Array  # [k]
    lone: Array  # the word that had no head but the root, or -1 until it is met


def _eliminate(arcs: Array, root: Array, length: Array, size: Any, weights: Arithmetic) -> _Factors:
    """A word's row and column are brought up to date only when it goes (Crout), which takes one product."""
    words = jnp.arange(len(root), dtype=jnp.int32)

    def step(number: Array, factors: _Factors) -> _Factors:
        word = size - 1 - number
        remaining, is_word = words[:, None] < word, words[:, None] == word
        rerouted = weights.product(_line(factors.arcs, word, 2)[::-1], factors.arcs, word + 1, size)
        direct = jnp.where(IS_LEAVING, _line(arcs, word, 0)[None], _line(arcs, word, 1)[None])
        own = jnp.where(remaining[None], weights.floor(weights.plus(direct, rerouted)), weights.zero)
        to_words, to_root = weights.total(own[0], word), weights.floor(_line(factors.root, word))
        lone = jnp.where((factors.lone < 0) & (to_words == weights.zero) & (word < length), word, factors.lone)
        pivot = weights.plus(to_words, jnp.where(lone < 0, weights.zero, to_root))
        root = jnp.where(remaining & (lone == word), weights.zero, factors.root)
        return _Factors(
            _with_line(factors.arcs, jnp.where(IS_LEAVING, weights.over(own, pivot[None]), own), word, 1),
            jnp.where(is_word, to_root, weights.plus(root, weights.times(own[1], weights.over(to_root, pivot)))),
            jnp.where(is_word & (word < length), pivot, factors.pivots),
            lone,
        )

    empty = jnp.stack([jnp.full_like(arcs, weights.zero)] * 2)
    return weights.repeat(size, step, _Factors(empty, root, jnp.ones_like(root), jnp.full_like(length, -1)))


def _restore(factors: _Factors, size: Any, weights: Arithmetic) -> tuple[Array, Array]:
    """The derivatives of log Z by the weight of each arc [T, T] and root arc [T], putting back one word at a time."""
    words, one = jnp.arange(len(factors.root), dtype=jnp.int32), jnp.ones((), factors.root.dtype)

    def step(word: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        by_arc, by_root = carry  # the first is a matrix and its transpose, so that one product serves both
        own, pivot = _line(factors.arcs, word, 1), _line(factors.pivots, word)
        to_root, rooted = weights.over(_line(factors.root, word), pivot), word <= factors.lone
        by_live_root = jnp.where(rooted | (words[:, None] >= factors.lone), by_root, weights.zero)
        by_own = weights.product(own[::-1], by_arc, ZERO, word)
        by_entering = weights.plus(by_own[1], weights.times(by_live_root, to_root))
        by_to_root = weights.total(weights.times(own[1], by_live_root), word)
        rerouted_arcs = weights.total(weights.times(own[1], by_entering), word)

        def in_pivot(derivative: Array) -> Array:
            # The pivot multiplies Z once, and divides it once for each rerouted arc.
            return weights.minus(weights.plus(derivative, one), rerouted_arcs)

        by_leaving = jnp.where(words[:, None] < word, weights.over(in_pivot(by_own[0]), pivot), weights.zero)
        by_own = jnp.where(IS_LEAVING, by_leaving[None], by_entering[None])
        by_own_root = weights.over(jnp.where(rooted, in_pivot(by_to_root), by_to_root), pivot)
        by_arc = _with_line(_with_line(by_arc, by_own, word, 1), by_own[::-1], word, 2)
        return by_arc, jnp.where(words[:, None] == word, by_own_root, by_root)

    start = jnp.full_like(factors.arcs, weights.zero), jnp.full_like(factors.root, weights.zero)
    by_arc, by_root = weights.repeat(size, step, start)
    return by_arc[0], by_root


def _line(array: Array, index: Array, axis: int | None = None) -> Array:
    """Without an axis, the entry of a vector, which keeps its axis so that it broadcasts against others."""
    return jax.lax.dynamic_index_in_dim(array, index, axis or 0, keepdims=axis is None, allow_negative_indices=False)


_with_line = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def _solve(graphs: Graph, size: Any, weights: Arithmetic) -> tuple[GraphMarginals, Array]:
    """The solution of a block's first `size` words, and whether it can be trusted if the weights were plain."""
    unary = weights.from_log(jnp.moveaxis(graphs.unary, 0, -1))
    factors = _eliminate(unary[:, 1:], unary[:, 0], graphs.length[None], size, weights)
    by_arc, by_root = _restore(factors, size, weights)
    log_partition, epsilon = weights.to_log(factors.pivots).sum(0), jnp.finfo(unary.dtype).eps

    by_live_root = jnp.where(jnp.arange(len(unary))[:, None] >= factors.lone, by_root, weights.zero)
    marginals = weights.to_plain(weights.times(unary, jnp.concatenate([by_live_root[:, None], by_arc], 1)))
    marginals = jnp.where((log_partition == -jnp.inf)[None, None] | (marginals < NEGLIGIBLE * epsilon), 0, marginals)

    # Raising a weight to the floor adds at most floor * derivative to log Z. Root weights alone can grow, and past
    # 1 / floor their derivatives could underflow. NaN fails both tests.
    floor = smallest(unary)
    trusted = floor * (weights.to_plain(by_arc).sum((0, 1)) + weights.to_plain(by_root).sum(0)) < epsilon
    trusted &= floor * weights.to_plain(weights.over(factors.root, factors.pivots)).sum(0) < 1
    return GraphMarginals(log_partition, jnp.moveaxis(marginals, -1, 0)), trusted


def _guarded(graphs: Graph, longest: Array) -> GraphMarginals:
    """Solve a block with plain weights, and again with wide ones if their range was too small for any sentence."""
    marginals, trusted = _solve(graphs, longest, PLAIN)
    return jax.lax.cond(trusted.all(), lambda: marginals, lambda: _solve(graphs, longest, WIDE)[0])


def _in_wide_weights(graph: Graph) -> GraphMarginals:
    return jax.tree.map(lambda lanes: lanes[0], _solve(as_block(graph), np.int32(len(graph.unary)), WIDE)[0])


solve = differentiable(in_blocks(_guarded), _in_wide_weights)
"""The log partition and the marginals of all of a graph's trees."""
