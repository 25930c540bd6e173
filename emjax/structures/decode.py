"""Single paths through the lattice of a chain: the best (Viterbi 1967), the k best, and random ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.module import PyTree
from emjax.structures import hardware, logspace
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.lanes import side_by_side
from emjax.structures.transitions import next_links


@side_by_side
def best(lattice: Lattice) -> Array:
    """The Viterbi path of every lane, [T, L]."""
    return _trace_back(lattice, _best_prefixes(lattice), lambda scores, _: _first_best(scores))


def sample(lattice: Lattice, uniform: Array, log_filtered: Callable[[Lattice], Array]) -> Array:
    """A random path for every lane, [T, L]: filter forwards, and draw backwards with a number in [0, 1) a step."""

    def draw(scores: Array, uniform: Array) -> Array:
        weights = jnp.exp(logspace.centre(scores, (0,))[0])
        upto = jnp.matmul(jnp.tri(len(weights), dtype=weights.dtype), weights, precision="highest")
        # Those sums round apart from each other, so a state of no weight may seem to have some.
        upto = jnp.where(weights > 0, upto, 0)
        return _first_best((upto >= (1 - uniform) * logspace.maximum(upto, (0,))[None]).astype(upto.dtype))

    def paths(lattice: Lattice, uniform: Array) -> Array:
        return _trace_back(lattice, log_filtered(lattice), draw, uniform[:, None])

    return side_by_side(paths)(lattice, uniform)


def terms(lattice: Lattice, path: Array) -> Array:
    """What each step of a path [T, L] adds to its score."""
    transitions = jnp.where(lattice.link == UNLINKED, 0, lattice.bank[lattice.link, jnp.roll(path, 1, 0), path])
    return jnp.take_along_axis(lattice.unary, path[:, None], 1, mode="clip")[:, 0] + transitions


def top_k(lattice: Lattice, k: int) -> tuple[Array, Array]:
    """The k best paths [k, T] through a lattice of one lane, and their scores."""
    fixed = jax.lax.stop_gradient(lattice)

    def predecessors(state: Array, following: Array, inputs: tuple) -> tuple[Array, Array]:
        prefixes, link = inputs
        return prefixes.T + jnp.where(link == UNLINKED, 0, fixed.bank[link, :, following]), state

    prefixes = side_by_side(_best_prefixes)(fixed)
    backwards, exists = best_walks(predecessors, (prefixes[::-1], next_links(fixed.link)[::-1, 0]), k)
    paths = backwards[:, ::-1]
    scores = jax.vmap(terms, (None, 0))(lattice, paths[..., None]).sum((1, 2))
    scores, order = jax.lax.top_k(jnp.where(exists, scores, -jnp.inf), k)  # ties may have rounded differently
    return paths[order], jnp.where(jnp.isnan(prefixes).any() | jnp.isnan(fixed.bank).any(), jnp.nan, scores)


def best_walks(
    extend: Callable[..., tuple[Array, Array]], inputs: PyTree, k: int, scan: Callable[..., tuple] = hardware.scan
) -> tuple[Array, Array]:
    """The k best sequences of labels [k, T], and which of them exist [k].

    `extend(state, label, inputs)` takes where k walks stand and one step's inputs. It gives the best score that each
    next label [k, K] can still reach, up to a constant for each walk, and the walks' new states. With those scores
    exact, extending the k walks that can end best loses none of the k best. All start from state 0 and label 0.
    """

    def step(carry: tuple, inputs: PyTree) -> tuple:
        regret, state, label = carry
        options, state = extend(state, label, inputs)
        regret, chosen = jax.lax.top_k((regret[:, None] + (options - logspace.peak(options, 1))).ravel(), k)
        parent, label = jnp.divmod(chosen, options.shape[1])
        return (regret, state[parent], label), (parent, label)

    def step_back(entries: Array, inputs: tuple) -> tuple:
        parent, label = inputs
        return parent[entries], label[entries]

    entries = jnp.arange(k, dtype=jnp.int32)
    start = (logspace.forbid(entries == 0).astype(jax.tree.leaves(inputs)[0].dtype), 0 * entries, 0 * entries)
    (regret, _, _), history = scan(step, start, inputs)
    return hardware.scan(step_back, entries, history, reverse=True)[1].T, regret > -jnp.inf


def _best_prefixes(lattice: Lattice) -> Array:
    """[T, K, L]: the score of the best path up to each state, less the best of its step."""

    def step(previous: Array, inputs: tuple) -> tuple:
        unary, link = inputs
        incoming = jnp.where(link == UNLINKED, 0, logspace.maximum(previous[:, None] + lattice.matrix(link), (0,)))
        scores, _ = logspace.centre(incoming + unary, (0,))  # a growing total would round small differences away
        return scores, scores

    return hardware.scan(step, jnp.zeros_like(lattice.unary[0]), (lattice.unary, lattice.link))[1]


def _first_best(scores: Array) -> Array:
    """`scores.argmax(0)`, without the care for NaN that makes it three times as slow."""

    def better(one: tuple, other: tuple) -> tuple:
        wins = (one[0] > other[0]) | ((one[0] == other[0]) & (one[1] < other[1]))
        return jax.lax.select(one[0] > other[0], one[0], other[0]), jax.lax.select(wins, one[1], other[1])

    states = jax.lax.broadcasted_iota(np.int32, scores.shape, 0)
    return jax.lax.reduce((scores, states), (np.array(-np.inf, scores.dtype), np.int32(0)), better, (0,))[1]


def _trace_back(lattice: Lattice, messages: Array, choose: Callable[..., Array], extra: Array | None = None) -> Array:
    """Choosing each predecessor here costs K a step; keeping back-pointers on the way forward costs K * K."""

    def step(following: Array, inputs: tuple) -> tuple:
        scores, link, extra = inputs
        transitions = jnp.where(
            link == UNLINKED, 0, bank.at[link, :, following].get(mode="clip", wrap_negative_indices=False).T
        )
        states = choose(scores + transitions, extra).astype(following.dtype)
        return states, states

    bank, inputs = jnp.asarray(lattice.bank), (messages, next_links(lattice.link), extra)
    return hardware.scan(step, jnp.zeros_like(lattice.link[0]), inputs, reverse=True)[1]
