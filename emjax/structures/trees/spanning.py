"""The maximum spanning tree with one root (Chu and Liu 1965; Edmonds 1967; Gabow and Tarjan 1984).

Every group of words takes its best arc from another word, and all the cycles that this makes are contracted at once.
Root arcs stay out of it, as if they cost infinitely much. The search ends when the cheapest way to give one group a
root arc instead leaves a tree, which for a trained parser takes a few rounds. A contraction only relabels words.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace
from emjax.structures.trees.graph import Graph

UNSET = -1


class _Search(NamedTuple):
    rounds: Array
    groups: Array  # [T + 1, T]: in each round, the first word of each word's group
    proposals: Array  # [T, T]: in each round, the head of the one word through which each group attaches, or UNSET
    paid: Array  # [T]: the score of the arcs that a word's own would replace
    root: Array  # the word that would best be attached to the root
    done: Array


def best(graph: Graph) -> Array:
    """The heads [T] of the best tree."""
    words = jnp.arange(len(graph.root), dtype=jnp.int32)
    real = words < graph.length

    def contract(search: _Search) -> _Search:
        group = search.groups[search.rounds]
        together = group[:, None] == group[None]
        own_score, own_head = _highest(jnp.where(together, -jnp.inf, graph.arcs))
        score, member = _highest(jnp.where(together, (own_score - search.paid)[None], -jnp.inf))
        attached = score > -jnp.inf
        on_cycle, cycle = _cycles(group, jnp.where(attached, group[own_head[member]], group))
        merged = jnp.where(on_cycle, cycle, group)
        paid, stranded = search.paid + logspace.or_zero(score), real & ~attached
        root = _highest(jnp.where(stranded | ~stranded.any(), graph.root - paid, -jnp.inf))[1]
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

    zero, table = jnp.zeros_like(graph.length), jnp.zeros_like(graph.arcs, jnp.int32)
    start = _Search(zero, jnp.concatenate([words[None], table]), table, jnp.zeros_like(graph.root), zero, zero > 0)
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
