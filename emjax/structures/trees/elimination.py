"""The matrix-tree theorem by elimination without subtraction (Grassmann, Taksar and Heyman 1985).

Z is a determinant of the graph's Laplacian, and ordinary elimination loses it to cancellation as soon as two words
strongly prefer each other. Here a word k is removed by rerouting every arc into it through its own heads,

    pivot = sum_h W[k, h],    W[d, h] += W[d, k] * W[k, h] / pivot,

and Z is the product of the pivots. To allow one root only, root arcs count as infinitesimal: they are rerouted but
left out of the pivots, until some word has no other head. That word becomes the root of those that remain.

The marginals come from running this backwards. Its one subtraction is between expected counts of arcs, which are at
most T, so they are accurate in absolute terms.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures.derivatives import differentiable
from emjax.structures.trees.arithmetic import PLAIN, WIDE, Arithmetic, smallest
from emjax.structures.trees.graph import Graph, GraphMarginals, in_blocks

NEGLIGIBLE = 4  # epsilons; rounding can leave this much probability on an arc that is in no tree


class _Factors(NamedTuple):
    """What each word k had when it was removed. Words go last first, so rows are zero from k on."""

    arcs: Array  # [2, k, other word]: those that leave k, divided by the pivot, and those that enter it
    root: Array  # [k], not divided
    pivots: Array  # [k]
    lone: Array  # the word that had no head but the root, or -1 until it is met


def _eliminate(arcs: Array, root: Array, length: Array, size: Array | int, weights: Arithmetic) -> _Factors:
    """A word's row and column are brought up to date only when it goes (Crout), which takes one product."""
    words, is_leaving = jnp.arange(len(root)), jnp.array([[True], [False]])

    def step(index: Array, factors: _Factors) -> _Factors:
        word = jnp.asarray(size - 1 - index, length.dtype)
        remaining, is_word = words < word, words == word
        rerouted = weights.product(_line(factors.arcs, word, 2)[::-1], factors.arcs)
        direct = jnp.where(is_leaving, _line(arcs, word, 0)[None], _line(arcs, word, 1)[None])
        own = jnp.where(remaining[None], weights.floor(weights.plus(direct, rerouted)), weights.zero)
        to_words, to_root = weights.total(own[0]), weights.floor(_line(factors.root, word, 0))
        lone = jnp.where((factors.lone < 0) & (to_words == weights.zero) & (word < length), word, factors.lone)
        pivot = weights.plus(to_words, jnp.where(lone < 0, weights.zero, to_root))
        root = jnp.where(remaining & (lone == word), weights.zero, factors.root)
        return _Factors(
            _with_line(factors.arcs, jnp.where(is_leaving, weights.over(own, pivot), own), word, 1),
            jnp.where(is_word, to_root, weights.plus(root, weights.times(own[1], weights.over(to_root, pivot)))),
            jnp.where(is_word & (word < length), pivot, factors.pivots),
            lone,
        )

    empty = jnp.stack([jnp.full_like(arcs, weights.zero)] * 2)
    start = _Factors(empty, root, jnp.ones_like(root), jnp.full_like(length, -1))
    return jax.lax.fori_loop(0, size, step, start)


def _restore(factors: _Factors, size: Array | int, weights: Arithmetic) -> tuple[Array, Array]:
    """The derivatives of log Z by the weight of each arc [T, T] and root arc [T], putting back one word at a time."""
    words, is_leaving = jnp.arange(len(factors.root)), jnp.array([[True], [False]])
    one = jnp.ones((), factors.root.dtype)

    def step(word: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        by_arc, by_root = carry  # the first is a matrix and its transpose, so that one product serves both
        own, pivot = _line(factors.arcs, word, 1), _line(factors.pivots, word, 0)
        to_root, rooted = weights.over(_line(factors.root, word, 0), pivot), word <= factors.lone
        by_live_root = jnp.where(rooted | (words >= factors.lone), by_root, weights.zero)
        by_own = weights.product(own[::-1], by_arc)
        by_entering = weights.plus(by_own[1], weights.times(by_live_root, to_root))
        by_to_root = weights.total(weights.times(own[1], by_live_root))
        rerouted_arcs = weights.total(weights.times(own[1], by_entering))

        def in_pivot(derivative: Array) -> Array:
            # The pivot multiplies Z once, and divides it once for each rerouted arc.
            return weights.minus(weights.plus(derivative, one), rerouted_arcs)

        by_leaving = jnp.where(words < word, weights.over(in_pivot(by_own[0]), pivot), weights.zero)
        by_own = jnp.where(is_leaving, by_leaving[None], by_entering[None])
        by_own_root = weights.over(jnp.where(rooted, in_pivot(by_to_root), by_to_root), pivot)
        by_arc = _with_line(_with_line(by_arc, by_own, word, 1), by_own[::-1], word, 2)
        return by_arc, jnp.where(words == word, by_own_root, by_root)

    start = jnp.full_like(factors.arcs, weights.zero), jnp.full_like(factors.root, weights.zero)
    by_arc, by_root = jax.lax.fori_loop(0, size, step, start)
    return by_arc[0], by_root


_line = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_with_line = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)


@partial(jax.jit, static_argnames="weights")
def _solve(graph: Graph, longest: Array | None, weights: Arithmetic) -> tuple[GraphMarginals, Array]:
    """A solution, and whether it can be trusted if the weights were plain."""
    size = len(graph.root) if longest is None else longest
    arcs, root = weights.from_log(graph.arcs), weights.from_log(graph.root)
    factors = _eliminate(arcs, root, graph.length, size, weights)
    by_arc, by_root = _restore(factors, size, weights)
    log_partition, epsilon = weights.to_log(factors.pivots).sum(), jnp.finfo(root.dtype).eps

    def marginal(weight: Array, derivative: Array) -> Array:
        probability = weights.to_plain(weights.times(weight, derivative))
        return jnp.where((log_partition == -jnp.inf) | (probability < NEGLIGIBLE * epsilon), 0, probability)

    # Raising a weight to the floor adds at most floor * derivative to log Z. Root weights alone can grow, and past
    # 1 / floor their derivatives could underflow. NaN fails both tests.
    floor = smallest(root)
    trusted = floor * (weights.to_plain(by_arc).sum() + weights.to_plain(by_root).sum()) < epsilon
    trusted &= floor * weights.to_plain(weights.over(factors.root, factors.pivots)).sum() < 1
    live_root = jnp.where(jnp.arange(len(root)) >= factors.lone, by_root, weights.zero)
    return GraphMarginals(log_partition, marginal(arcs, by_arc), marginal(root, live_root)), trusted


def _guarded(graphs: Graph, longest: Array) -> GraphMarginals:
    """Solve a block with plain weights, and again with wide ones if their range was too small for any sentence."""

    def in_arithmetic(weights: Arithmetic) -> tuple[GraphMarginals, Array]:
        return jax.vmap(partial(_solve, longest=longest, weights=weights))(graphs)

    marginals, trusted = in_arithmetic(PLAIN)
    return jax.lax.cond(trusted.all(), lambda: marginals, lambda: in_arithmetic(WIDE)[0])


solve = differentiable(in_blocks(_guarded), lambda graph: _solve(graph, None, WIDE)[0])
"""The log partition and the marginals of all of a graph's trees."""
