"""Pruning a product that is too large: keep the most promising joint states at each step.

The beam has W slots, each with a state for every automaton. Sums over the automata are products with one-hot rows,
which cost a fraction of what gathers and scatters do.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from emjax.constraints import search
from emjax.constraints.product import Product, best_transition, follow, pull
from emjax.errors import InputError
from emjax.structures import logspace
from emjax.structures.forward_backward import UNLINKED, Lattice

MAX_CELLS = 2**30  # 4 GB
DROPPED = -1
HOPELESS = -1e30  # stands for -inf while ranking, where a product with 0 must be 0
EXACT_INTEGERS = 2**24  # in float32


def pruned(product: Product, width: int, dead_ends: bool) -> Lattice:
    """The part of the product that a beam visits. Every path through it has its true score.

    Hard rules can lead the whole beam into `dead_ends`. The exact best path is then all that is kept.
    """
    (steps, labels), (automata, classes, states, _) = product.unary.shape, product.next.shape
    if (cells := steps * automata * states * (labels + classes * width)) > MAX_CELLS:
        raise InputError(
            f"a beam over {steps:,} tokens under these rules needs {cells:,} numbers, past the limit of "
            f"{MAX_CELLS:,}; cut the example up, or use smaller rules"
        )
    fixed = jax.lax.stop_gradient(product)
    members, slots, alive = _search(fixed, width)
    if dead_ends:
        (best,), _ = search.top_k(fixed._replace(length=jnp.where(alive, 0, fixed.length)), 1)
        members = jnp.where(alive, members, follow(product.next, product.classes, best, product.real)[1][..., None])
        slots = jnp.where(alive, slots, jnp.where(best[:, None, None] == jnp.indices(slots.shape)[2], 0, DROPPED))

    rows = _one_hot(members + states * product.classes[..., None], classes * states, product.arcs)
    last = jnp.arange(len(rows)) == product.length - 1
    ending = _summed(rows[product.length - 1], jax.vmap(jnp.take)(product.final, product.next))
    scores = _summed(rows, product.arcs) + jnp.where(last[:, None, None], ending[None], 0)
    return product.lattice(jnp.roll(jnp.maximum(slots, 0), 1, 0), jnp.where(slots == DROPPED, -jnp.inf, scores))


def _search(product: Product, width: int) -> tuple[Array, Array, Array]:
    """Each step's states in each slot [T, A, W], the slots that their arcs lead to [T, W, K], and if any path lasts."""
    automata, _, states, labels = product.next.shape
    slots = jnp.arange(width, dtype=jnp.int32)

    # A joint state is a number in base S, cut into words that a float holds exactly.
    per_word = int(math.log(EXACT_INTEGERS, max(states, 2)))
    word, digit = jnp.divmod(jnp.arange(automata, dtype=jnp.int32), per_word)
    place = states**digit
    words = [jnp.where(word == each, place, 0) for each in range(math.ceil(automata / per_word))]
    parts = [jnp.maximum(product.arcs, HOPELESS), *(product.next * each[:, None, None, None] for each in words)]
    tables = jnp.concatenate(parts, -1)

    def step(carry: tuple, inputs: tuple) -> tuple:
        total, members, last = carry
        unary, link, classes, real, lookahead = inputs
        rows = _one_hot(members, states, total).T
        sums = jnp.matmul(rows, _for_classes(tables, classes).reshape(automata * states, -1), precision="highest")
        scores, *keys = jnp.split(sums, len(parts), 1)
        lookahead = jnp.matmul(rows, lookahead.reshape(-1, labels), precision="highest")
        totals = total[:, None] + jnp.where(link == UNLINKED, 0, product.bank[link, last]) + unary[None]
        promise = jnp.where(lookahead > HOPELESS / 2, totals + lookahead, -jnp.inf)

        # Of the arcs that reach the same joint state with the same label, the best stands for all.
        same = jnp.stack([key[:, None] == key[None] for key in keys]).all(0)
        earlier = (slots[:, None] < slots[None])[..., None]
        better = jnp.where(earlier, promise[:, None] >= promise[None], promise[:, None] > promise[None])
        best, chosen = jax.lax.top_k(jnp.where((same & better).any(0), -jnp.inf, promise).ravel(), width)
        parent, label = jnp.divmod(chosen, labels)
        kept = best > -jnp.inf

        arrives = (label[:, None] == jnp.arange(labels)[None]) & kept[:, None]
        joins = jnp.stack([key[None] == key[parent, label][:, None, None] for key in keys]).all(0) & arrives[:, None]
        leads_to = jnp.where(joins, slots[:, None, None], DROPPED).max(0)

        reached = jnp.stack(keys)[:, parent, label].astype(jnp.int32)[word] // place[:, None] % states
        gained = jnp.where(kept, (totals + scores)[parent, label], -jnp.inf)
        total = jnp.where(real, gained - logspace.peak(gained, 0), total)
        return (total, reached, label), (members, leads_to)

    start = (logspace.forbid(slots == 0).astype(tables.dtype), jnp.zeros((automata, width), jnp.int32), 0 * slots)
    inputs = (product.unary, product.link, product.classes, product.real, _lookahead(product))
    (total, _, _), (members, leads_to) = jax.lax.scan(step, start, inputs)
    return members, jnp.where(product.real[:, None, None], leads_to, 0), total[0] != -jnp.inf


def _lookahead(product: Product) -> Array:
    """Each automaton's backward messages [T, A, S, K], which leave out the label's own score.

    The sum over automata is the best continuation of the chain, less what each automaton alone would take from it.
    """
    automata, _, _, labels = product.next.shape

    def step(carry: tuple, inputs: tuple) -> tuple:
        free, alone = carry
        unary, link, classes, real = inputs
        message = _for_classes(product.arcs, classes) + jax.vmap(pull)(alone, _for_classes(product.next, classes))
        lookahead = jnp.maximum(message + (free / automata - logspace.or_zero(free))[None, None], HOPELESS)
        matrix = product.bank[link].T + (unary - logspace.peak(unary + free, 0))[:, None]
        earlier = best_transition(free, matrix), best_transition(message, matrix)
        return jax.tree.map(partial(jnp.where, real), earlier, carry), lookahead

    end = jnp.zeros_like(product.unary[0]), jnp.repeat(product.final[..., None], labels, -1)
    return jax.lax.scan(step, end, (product.unary, product.link, product.classes, product.real), reverse=True)[1]


def _for_classes(tables: Array, classes: Array) -> Array:
    """Each automaton's table [A, C, ...] for its class. Those that ignore the tokens stay shared under `vmap`."""
    return tables[:, 0] if tables.shape[1] == 1 else tables[jnp.arange(len(tables)), classes]


def _one_hot(members: Array, states: int, like: Array) -> Array:
    """States [..., A, W] as columns [..., A * states, W]."""
    columns = jax.nn.one_hot(members, states, dtype=like.dtype, axis=-2)
    return columns.reshape(*members.shape[:-2], -1, members.shape[-1])


def _summed(columns: Array, scores: Array) -> Array:
    """For each slot of `columns` [..., rows, W], the sum of its rows of `scores` [A, C, S, K]: [..., W, K]."""
    scores = scores.reshape(-1, scores.shape[-1])
    both = jnp.concatenate([logspace.or_zero(scores), scores == -jnp.inf], 1)
    finite, forbidden = jnp.split(jnp.einsum("...rw,rk->...wk", columns, both, precision="highest"), 2, -1)
    return jnp.where(forbidden > 0, -jnp.inf, finite)
