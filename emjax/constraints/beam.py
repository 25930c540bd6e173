"""Pruning a product that is too large: keep the most promising joint states at each step."""

import jax
import jax.numpy as jnp
from jax import Array

from emjax.constraints.problem import Problem
from emjax.constraints.trellis import Trellis, prospects
from emjax.structures import logspace
from emjax.structures.lattice import UNLINKED


def pruned(problem: Problem, width: int) -> Trellis:
    """The part of the product that a beam visits. Every path through it has its true score."""
    automata = jnp.arange(len(problem.next))
    targets, scores = jax.vmap(problem.steps, out_axes=1)(automata)
    members, slots = _search(*jax.lax.stop_gradient((problem, targets, scores)), width)
    scores = jax.vmap(_summed)(scores, members)
    return problem.trellis(jnp.maximum(slots, 0), jnp.where(slots < 0, -jnp.inf, scores))


def _search(problem: Problem, targets: Array, scores: Array, width: int) -> tuple[Array, Array]:
    """For each step, every automaton's state in each slot [T, W, A], and where its arcs lead [T, W, K], or -1."""
    _, automata, _, labels = targets.shape
    slots = jnp.arange(width, dtype=jnp.int32)

    def step(carry: tuple, inputs: tuple) -> tuple:
        total, members, last = carry
        unary, link, targets, scores, outlook = inputs
        totals = total[:, None] + jnp.where(link == UNLINKED, 0, problem.bank[link, last]) + unary[None]
        promise = totals + _summed(outlook, members)
        keys = _keys(targets, members)

        # Of the arcs that reach the same joint state with the same label, the best stands for all.
        same = (keys[:, None] == keys[None]).all(2)
        earlier = (slots[:, None] < slots[None])[..., None]
        beaten = (same & jnp.where(earlier, promise[:, None] >= promise[None], promise[:, None] > promise[None])).any(0)
        best, chosen = jax.lax.top_k(jnp.where(beaten, -jnp.inf, promise).ravel(), width)
        parent, label = jnp.divmod(chosen, labels)

        joins = (keys[:, :, label] == keys[parent, :, label].T[None]).all(1) & (best > -jnp.inf)[None]
        numbers = jnp.where(label[:, None] == jnp.arange(labels)[None], slots[:, None] + 1.0, 0)
        leads_to = jnp.matmul(joins.astype(numbers.dtype), numbers, precision="highest").astype(jnp.int32) - 1

        arc = (jnp.arange(automata)[None], members[parent], label[:, None])
        total = jnp.where(best > -jnp.inf, totals[parent, label] + scores[arc].sum(1), -jnp.inf)
        return (total - logspace.peak(total, 0), targets[arc], label), (members, leads_to)

    start = (logspace.forbid(slots == 0).astype(scores.dtype), jnp.zeros((width, automata), jnp.int32), 0 * slots)
    inputs = (problem.unary, problem.link, targets, scores, _outlook(problem, targets, scores))
    members, leads_to = jax.lax.scan(step, start, inputs)[1]
    return members, jnp.where(problem.real[:, None, None], leads_to, 0)


def _outlook(problem: Problem, targets: Array, scores: Array) -> Array:
    """What each arc of each automaton [T, A, S, K] is worth beyond its label's own score, looking to the end.

    The sum over automata is the best continuation of the chain, less what each automaton alone would take from it.
    """
    free = prospects(problem.trellis(0 * targets[:, 0, :1], jnp.zeros_like(scores[:, 0, :1])), jnp.max)
    alone = jax.vmap(lambda *steps: prospects(problem.trellis(*steps), jnp.max), 1, 1)(targets, scores)
    share = (free - logspace.or_zero(problem.unary)[:, None]) / targets.shape[1]
    return alone + (share - logspace.or_zero(free))[:, None]


def _summed(tables: Array, members: Array) -> Array:
    """The sum over automata of the rows of `tables` [A, S, K] that each slot is in: [W, K]."""
    return tables[jnp.arange(len(tables))[None], members].sum(1)


def _keys(targets: Array, members: Array) -> Array:
    """The joint state after each arc, packed into as few words as hold it: [W, words, K]."""
    automata, states, _ = targets.shape
    bits = max(states - 1, 1).bit_length()
    per_word = 31 // bits
    shifted = targets << (jnp.arange(automata, dtype=jnp.int32) % per_word * bits)[:, None, None]
    words = (slice(first, first + per_word) for first in range(0, automata, per_word))
    return jnp.stack([_summed(shifted[word], members[:, word]) for word in words], 1)
