"""Dependency trees whose arcs may cross."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.errors import InputError
from emjax.structures import logspace
from emjax.structures.base import as_floats
from emjax.structures.trees import matrix_tree
from emjax.structures.trees.base import DependencyTree, Graph

UNSET = -1


class NonProjectiveScores(NamedTuple):
    """The scores of a non-projective tree, or its marginals."""

    unary: Any = None


class NonProjectiveTree(DependencyTree):
    """A distribution over all trees (McDonald et al. 2005; Koo et al. 2007), with score(y) = sum_d unary[d, y_d].

    It has no `top_k`, and `sample` costs T inferences. Marginals are accurate in absolute terms, and those within
    rounding of zero (5e-7 in float32) are zero.

    Args:
        unary: [T, T + 1]; `unary[d, h]` scores word d + 1 taking head h, where 0 is the root.
        length: how many words are real. The padding after them may hold anything, even NaN.

    >>> tree = NonProjectiveTree(jnp.zeros((3, 4)))
    >>> tree.clamp(jnp.array([3, 0, -1])).argmax().tolist()
    [3, 0, 2]
    """

    @property
    def scores(self) -> NonProjectiveScores:
        return as_floats(NonProjectiveScores(self.unary))

    @jax.jit
    def infer(self) -> tuple[Array, NonProjectiveScores]:
        graph, shift = self._graph()
        marginals = matrix_tree.solve(graph)
        return marginals.log_partition + shift, NonProjectiveScores(self._arc_marginals(marginals))

    @jax.jit
    def argmax(self) -> Array:
        return _best(jax.lax.stop_gradient(self._graph()[0]))[: len(self._real())]

    @jax.jit
    def sample(self, key: Array) -> Array:
        # Each head is drawn given the earlier ones. Wilson's random walk would be quicker on flat scores, but two
        # words that strongly prefer each other trap it for exponentially long.
        tree, words = jax.lax.stop_gradient(self), jnp.arange(len(self._real()))

        def draw(heads: Array, inputs: tuple) -> tuple:
            word, key = inputs
            head = jax.random.categorical(key, logspace.log(tree.clamp(heads).marginals().unary[word]))
            return jnp.where(words == word, head.astype(heads.dtype), heads), None

        unknown = jnp.full_like(self.scores.unary[:, 0], -1, jnp.int32)
        return jax.lax.scan(draw, unknown, (words, jax.random.split(key, len(words))))[0] if len(words) else unknown

    def top_k(self, k: int) -> tuple[Array, Array]:
        raise InputError("NonProjectiveTree does not offer top_k; use argmax or sample, or a ProjectiveTree")

    @jax.jit
    def indicators(self, labels: Array) -> NonProjectiveScores:
        return NonProjectiveScores(self._arc_indicators(labels))


class _Search(NamedTuple):
    rounds: Array
    groups: Array  # [T + 1, T]: in each round, the first word of each word's group
    proposals: Array  # [T, T]: in each round, the head of the one word through which each group attaches, or UNSET
    paid: Array  # [T]: the score of the arcs that a word's own would replace
    root: Array  # the word that would best be attached to the root
    done: Array


def _best(graph: Graph) -> Array:
    """The heads [T] of the maximum spanning tree with one root (Chu and Liu 1965; Edmonds 1967; Gabow and Tarjan 1984).

    Every group of words takes its best arc from another word, and all the cycles that this makes are contracted at
    once. Root arcs stay out of it, as if they cost infinitely much. The search ends when the cheapest way to give one
    group a root arc instead leaves a tree, which for a trained parser takes a few rounds. A contraction only relabels
    words.
    """
    words, from_root, arcs = jnp.arange(len(graph.unary), dtype=jnp.int32), graph.unary[:, 0], graph.unary[:, 1:]
    real = words < graph.length

    def contract(search: _Search) -> _Search:
        group = search.groups[search.rounds]
        together = group[:, None] == group[None]
        own_score, own_head = _highest(jnp.where(together, -jnp.inf, arcs))
        score, member = _highest(jnp.where(together, (own_score - search.paid)[None], -jnp.inf))
        attached = score > -jnp.inf
        on_cycle, cycle = _cycles(group, jnp.where(attached, group[own_head[member]], group))
        merged = jnp.where(on_cycle, cycle, group)
        paid, stranded = search.paid + logspace.or_zero(score), real & ~attached
        root = _highest(jnp.where(stranded | ~stranded.any(), from_root - paid, -jnp.inf))[1]
        is_tree = on_cycle[root] & ((cycle == cycle[root]) | ~real).all()
        return _Search(
            search.rounds + 1,
            search.groups.at[search.rounds + 1].set(merged),
            search.proposals.at[search.rounds].set(jnp.where(attached & (member == words), own_head + 1, UNSET)),
            paid,
            root,
            is_tree | (merged == group).all(),  # with nothing to contract and no tree, there is none
        )

    def expand(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rounds, heads = carry
        group = search.groups[rounds - 1]
        has_head = ((group[:, None] == group[None]) & (heads != UNSET)[None]).any(1)
        return rounds - 1, jnp.where(has_head, heads, search.proposals[rounds - 1])

    zero, table = jnp.zeros_like(graph.length), jnp.zeros_like(arcs, jnp.int32)
    start = _Search(zero, jnp.concatenate([words[None], table]), table, jnp.zeros_like(from_root), zero, zero > 0)
    search = jax.lax.while_loop(lambda search: ~search.done, contract, start)
    heads = jnp.where(words == search.root, 0, UNSET).astype(jnp.int32)
    _, heads = jax.lax.while_loop(lambda carry: carry[0] > 0, expand, (search.rounds, heads))
    return jnp.where(real, jnp.maximum(heads, 0), 0)


def _highest(scores: Array) -> tuple[Array, Array]:
    """The maximum along the last axis, and where it first is."""
    return scores.max(-1), scores.argmax(-1).astype(jnp.int32)


def _cycles(group: Array, successor: Array) -> tuple[Array, Array]:
    """Whether each word's group lies on a cycle, and the first word of the cycle that it leads to. By doubling."""

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        far, first = carry
        return far[far], jnp.minimum(first, first[far])

    far, first = jax.lax.fori_loop(0, len(group).bit_length(), double, (successor, group))
    return (group[:, None] == far[None]).any(1), first[far]
