"""The product of a chain and an automaton, and inference on it in log space.

The product is never written out as a chain over S * K states. A step applies the chain's K x K transitions in each
automaton state, and then follows the one arc that each label has, so it costs S * K * K.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import hardware, logspace, paths
from emjax.structures.lattice import UNLINKED

FEW_STATES = 4  # up to here, comparing against every state beats a scatter or a gather


class Trellis(NamedTuple):
    """Arc (t, s, k) gives position t the label k, with the automaton in state s beforehand.

    As in a `Lattice`, a padded step is unlinked and has one allowed arc. An unlinked step starts from state 0.
    """

    arcs: Array  # [T, S, K], the scores, with those of starting and ending folded in
    next: Array  # [T, S, K], the state that each arc leads to
    bank: Array  # [M, K, K]
    link: Array  # [T]


class Flow(NamedTuple):
    """The result of forward-backward on a trellis."""

    log_normalisers: Array  # [T]
    arcs: Array  # [T, S, K], marginals
    bank: Array  # [M, K, K], transition counts


def push(mass: Array, targets: Array) -> Array:
    """Move the mass of each arc [S, K] to the state that it leads to."""
    states, labels = mass.shape
    if states > FEW_STATES:
        return jnp.zeros_like(mass).at[targets, jnp.arange(labels)[None]].add(mass, mode="promise_in_bounds")
    here = jnp.arange(states)[:, None]
    return sum((jnp.where(targets[s, None] == here, mass[s, None], 0) for s in range(states)), jnp.zeros_like(mass))


def pull(values: Array, targets: Array) -> Array:
    """The transpose of `push`: give each arc the value of the state that it leads to."""
    if len(values) > FEW_STATES:
        return jnp.take_along_axis(values, targets, 0, mode="promise_in_bounds")
    return sum((jnp.where(targets == s, values[s, None], 0) for s in range(len(values))), jnp.zeros_like(values))


def best_move(worth: Array, moves: Array) -> Array:
    """For each label [..., K], the most that one of `moves` [next, previous] and its label's `worth` add up to."""
    return (worth[..., None] + jnp.expand_dims(moves, range(worth.ndim - 1))).max(-2)


def all_moves(worth: Array, moves: Array) -> Array:
    """The same as `best_move` for `worth` [S, K], with a log-sum in place of the maximum."""
    return logspace.logsumexp(worth[..., None] + moves[None], 1)


def forward(trellis: Trellis) -> tuple[Array, Array]:
    """The filtered log-probability of each arc [T, S, K], and each step's log normaliser [T]."""
    return advance(trellis, jnp.zeros_like(trellis.arcs[0]))[1]


def advance(trellis: Trellis, before: Array) -> tuple[Array, tuple[Array, Array]]:
    """The message [S, K] after the last step and what `forward` gives, from the message before the first."""
    labels = jnp.arange(trellis.arcs.shape[2])[None]

    @jax.checkpoint  # or a derivative would keep S * K * K numbers a step
    def step(previous: Array, inputs: tuple) -> tuple:
        arcs, targets, link = inputs
        incoming = all_moves(previous, trellis.bank[link])
        filtered, log_normaliser = logspace.normalise(jnp.where(link == UNLINKED, 0, incoming) + arcs, (0, 1))
        peak = jnp.full_like(arcs, -jnp.inf).at[targets, labels].max(jax.lax.stop_gradient(filtered))
        peak = logspace.or_zero(peak)
        mass = push(jnp.exp(filtered - pull(peak, targets)), targets)
        return logspace.log(mass) + peak, (filtered, log_normaliser)

    return jax.lax.scan(step, before, (trellis.arcs, trellis.next, trellis.link))


def solve(trellis: Trellis) -> Flow:
    """The reference: right on any input, and differentiable to any order."""

    def log_partition(arcs: Array, bank: Array) -> tuple[Array, Array]:
        _, log_normalisers = forward(trellis._replace(arcs=arcs, bank=bank))
        total = log_normalisers.sum()
        return logspace.or_zero(total), log_normalisers

    marginals, log_normalisers = jax.grad(log_partition, (0, 1), has_aux=True)(trellis.arcs, trellis.bank)
    return Flow(log_normalisers, *marginals)


def prospects(trellis: Trellis, combine: Callable[[Array, Array], Array]) -> Array:
    """Each arc's score plus that of the ways on from it [T, S, K], up to a constant for each step."""
    return retreat(trellis, combine, jnp.zeros_like(trellis.arcs[0]))[1]


def retreat(trellis: Trellis, combine: Callable[[Array, Array], Array], after: Array) -> tuple[Array, Array]:
    """The message [S, K] before the first step and the `prospects`, from the message after the last."""

    def step(following: Array, inputs: tuple) -> tuple:
        arcs, targets, link = inputs
        worth = arcs + pull(following, targets)
        worth -= logspace.peak(worth, (0, 1))  # a growing total would round small differences away
        return jnp.where(link == UNLINKED, 0, combine(worth, trellis.bank[link].T)), worth

    return hardware.scan(step, after, (trellis.arcs, trellis.next, trellis.link), reverse=True)


def top_k(trellis: Trellis, k: int) -> tuple[Array, Array]:
    """The k best labellings [k, T], and which of them exist [k]."""
    return _walk(trellis, prospects(trellis, best_move), k)


def sample(trellis: Trellis, key: Array) -> Array:
    """A random labelling [T]."""
    worth = prospects(trellis, all_moves)
    labels, _ = _walk(trellis, worth + jax.random.gumbel(key, worth[:, :1].shape, worth.dtype), 1)
    return labels[0]


def ways_on(bank: Array) -> Callable[..., tuple[Array, Array]]:
    """For `paths.best_walks`, over each step's prospects, targets and link."""

    def options(state: Array, label: Array, inputs: tuple) -> tuple[Array, Array]:
        worth, targets, link = inputs
        return jnp.where(link == UNLINKED, worth[:1], worth[state] + bank[link, label]), targets[state]

    return options


def _walk(trellis: Trellis, worth: Array, k: int) -> tuple[Array, Array]:
    return paths.best_walks(ways_on(trellis.bank), (worth, trellis.next, trellis.link), k)
