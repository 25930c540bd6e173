"""Single paths through the lattice of a chain: the best (Viterbi 1967), the k best, and random ones."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree
from emjax.structures import forward_backward, hardware, logspace, scaled
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.lanes import side_by_side
from emjax.structures.transitions import next_links

FEW_STATES = 64  # up to here, a written-out maximum is worth its compiling: XLA vectorises it better than a reduction


@side_by_side
def best(lattice: Lattice) -> Array:
    """The Viterbi path of every lane, [T, L]."""
    return _trace_back(lattice, _best_prefixes(lattice), lambda scores, _: scores.argmax(0))


@side_by_side
def sample(lattice: Lattice, uniform: Array) -> Array:
    """A random path for every lane, [T, L]: filter forwards, and draw backwards with a number in [0, 1) a step."""

    def draw(scores: Array, uniform: Array) -> Array:
        weights = jnp.exp(scores - logspace.peak(scores, 0))
        upto = jnp.matmul(jnp.tri(len(weights), dtype=weights.dtype), weights, precision="highest")
        # Those sums round apart from each other, so a state of no weight may seem to have some.
        upto = jnp.where(weights > 0, upto, 0)
        return (upto >= (1 - uniform) * upto.max(0, keepdims=True)).argmax(0)

    log_filtered = scaled.guarded_forward(
        lattice, lambda filtered, _: jnp.log(filtered), lambda lattice: forward_backward.forward(lattice).filtered
    )
    return _trace_back(lattice, log_filtered, draw, uniform[:, None])


def terms(lattice: Lattice, path: Array) -> Array:
    """What each step of a path [T, L] adds to its score."""
    is_taken = path[:, None] == jnp.arange(lattice.unary.shape[1])[None, :, None]
    transitions = jnp.where(lattice.link == UNLINKED, 0, lattice.bank[lattice.link, jnp.roll(path, 1, 0), path])
    return jnp.where(is_taken, lattice.unary, 0).sum(1) + transitions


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
        scores = jnp.where(link == UNLINKED, 0, _maximum(previous[:, None] + lattice.matrix(link))) + unary
        scores -= logspace.peak(scores, 0)  # a growing total would round small differences away
        return scores, scores

    return hardware.scan(step, jnp.zeros_like(lattice.unary[0]), (lattice.unary, lattice.link))[1]


def _maximum(scores: Array) -> Array:
    if len(scores) > FEW_STATES or not hardware.is_cpu():
        return scores.max(0)
    return reduce(lambda a, b: jax.lax.select(a > b, a, b), jnp.unstack(scores))


def _trace_back(lattice: Lattice, messages: Array, choose: Callable[..., Array], extra: Array | None = None) -> Array:
    """Choosing each predecessor here costs K a step; keeping back-pointers on the way forward costs K * K."""

    def step(following: Array, inputs: tuple) -> tuple:
        scores, link, extra = inputs
        transitions = jnp.where(link == UNLINKED, 0, lattice.bank[link, :, following].T)
        states = choose(scores + transitions, extra).astype(following.dtype)
        return states, states

    inputs = (messages, next_links(lattice.link), extra)
    return hardware.scan(step, jnp.zeros_like(lattice.link[0]), inputs, reverse=True)[1]
