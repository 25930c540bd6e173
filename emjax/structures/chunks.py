"""Long lanes cut into chunks of time that run side by side, and are joined exactly.

A first pass runs every chunk from each of the K states, which gives its transfer matrix. Those matrices make a short
coarse lattice over the first and last steps of the chunks. Its messages summarise all that comes before and after each
chunk, so a second pass can treat the chunks as separate lanes. The first pass does K times the work of a plain one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree
from emjax.structures import forward_backward, hardware, logspace
from emjax.structures.forward_backward import SMALL_BANK, UNLINKED, Filtering, Lattice, Solution
from emjax.structures.transitions import Transitions, next_links

STEP_SCORES = 2048  # states times lanes in one step; with fewer, the step's time is mostly overhead
LEAST_LENGTH = 32  # steps in a chunk, so that the coarse lattice, with two steps for each chunk, is much shorter
GROUP_SCORES = 2**18  # a group of chunks is worked on at a time, so that its messages stay in the cache

Forward = Callable[[Lattice, Array], Filtering]  # a forward pass from log messages [K, several, lanes]


class Chunks(NamedTuple):
    """A lattice of T steps and L lanes, as G groups of W consecutive chunks of S steps."""

    groups: Lattice  # its arrays, the bank aside, are [G, S, ..., W * L]
    steps: int
    lanes: int

    @classmethod
    def of(cls, lattice: Lattice) -> "Chunks":
        steps, states, lanes = lattice.unary.shape
        count = -(-lattice.unary.size // hardware.widened(GROUP_SCORES))
        width = max(min(hardware.widened(STEP_SCORES) // (states * lanes), steps // LEAST_LENGTH), 1)
        length = max(-(-steps // (count * width)), 2) | 1  # odd, or all chunks would compete for one set of the cache

        def cut(values: Array, fill: Array | int) -> Array:
            padding = jnp.broadcast_to(fill, (count * width * length - steps, *values.shape[1:])).astype(values.dtype)
            return _side_by_side(jnp.concatenate([values, padding]), count, length)

        unary = cut(lattice.unary, logspace.forbid(jnp.arange(states) == 0)[:, None])
        groups = Lattice(unary, lattice.bank, Transitions(cut(lattice.link, UNLINKED)), cut(lattice.weight, 0))
        return cls(groups, steps, lanes)

    @property
    def first_links(self) -> Array:
        """The link into each chunk's first step, [chunks, L]."""
        return _end_to_end(self.groups.link[:, :1], self.lanes)

    def map(self, function: Callable[..., PyTree], *per_group: PyTree) -> PyTree:
        """`function(group, *per_group)` for each group in turn, with the group as a lattice."""
        inputs = (self.groups._replace(bank=None), *per_group)  # type: ignore[arg-type]
        return jax.lax.map(lambda each: function(each[0]._replace(bank=self.groups.bank), *each[1:]), inputs)

    def join(self, values: Array) -> Array:
        """[G, S, ..., W * L] as [T, ..., L]."""
        return _end_to_end(values, self.lanes)[: self.steps]

    def per_group(self, values: Array) -> Array:
        """Values [chunks, ..., L] as [G, 1, ..., W * L]."""
        return _side_by_side(values, len(self.groups.link), 1)

    def coarse(self, forward: Forward) -> Lattice:
        """The lattice of each chunk's first and last steps, with those between them summed out."""
        unary, matrices, link = self.map(lambda group: _summary(group, forward))
        unary, link = _end_to_end(unary, self.lanes), _end_to_end(_own_matrices(link), self.lanes)
        return Lattice(unary, jax.lax.collapse(matrices, 0, 3), Transitions(link), jnp.ones(link.shape, unary.dtype))


def solve(
    lattice: Lattice, forward: Forward, kernel: Callable[[Lattice], tuple[Solution, Any]]
) -> tuple[Solution, Array]:
    """Forward-backward by a kernel that gives a solution and an error for each lane, and the sum of those errors."""
    chunks = Chunks.of(lattice)
    coarse = chunks.coarse(forward)
    mirrored = coarse._replace(bank=coarse.bank.mT, steps=Transitions(next_links(coarse.link))).map(lambda x: x[::-1])
    past = forward_backward.forward(coarse).filtered[1::2]
    future = forward_backward.forward(mirrored).filtered[::-2]
    # `roll` wraps a message round from the other end of a lane. It has no effect, since the lane starts UNLINKED.
    margins = jnp.roll(past, 1, 0), jnp.roll(future, -1, 0), jnp.roll(chunks.first_links, -1, 0)

    def solve_group(group: Lattice, before: Array, after: Array, link_after: Array) -> tuple[Solution, Array, Array]:
        """Each chunk gets an extra step of weight 0 at either end, whose scores are the message from that side."""
        link = jnp.concatenate([jnp.full_like(link_after, UNLINKED), group.link, link_after])
        unary, weight = jnp.concatenate([before, group.unary, after]), jnp.pad(group.weight, ((1, 1), (0, 0)))
        solution, error = kernel(_with_own_bank(Lattice(unary, group.bank, Transitions(link), weight)))
        return Solution(solution.log_normalisers[1:-1], solution.unary[1:-1], solution.bank), error, link.ravel()

    (log_normalisers, unary, counts), errors, links = chunks.map(solve_group, *map(chunks.per_group, margins))
    counts = counts.sum(0) if len(lattice.bank) <= SMALL_BANK else jnp.zeros_like(lattice.bank).at[links].add(counts)
    return Solution(chunks.join(log_normalisers), chunks.join(unary), counts), errors.sum()


def _summary(group: Lattice, forward: Forward) -> tuple[Array, Array, Array]:
    """For a chunk's two ends: unary scores [2, K, lanes], the transitions into them [2, lanes, K, K], and links."""
    rest = _with_own_bank(group.map(lambda part: part[1:]))
    steps, states, _ = rest.unary.shape
    starts = jnp.broadcast_to(logspace.forbid(jnp.eye(states, dtype=bool))[..., None], (states, *group.unary.shape[1:]))
    _, terms, last = forward(rest, starts.astype(group.unary.dtype))

    # Once a chain has ended nothing depends on the first state, and an impossible chain must not spoil its neighbours.
    step = jnp.arange(steps)[:, None]
    linked = jnp.where(rest.link == UNLINKED, step, steps).min(0)
    ahead = jnp.where((step < linked)[:, None], logspace.centre(terms, (1,))[0], 0).sum(0)
    broken = linked < steps
    unary = jnp.stack([group.unary[0] + (ahead - logspace.peak(ahead, 0)), jnp.where(broken, last[:, 0], 0)])
    return unary, jnp.stack([group.bank[group.link[0]], last.T]), jnp.stack([group.link[0], broken * UNLINKED])


def _with_own_bank(lattice: Lattice) -> Lattice:
    """Replace a large bank, most of which these steps may not use, by one matrix for each step of each lane."""
    if len(lattice.bank) <= SMALL_BANK:
        return lattice
    return lattice._replace(bank=lattice.bank[lattice.link.ravel()], steps=Transitions(_own_matrices(lattice.link)))


def _own_matrices(link: Array) -> Array:
    """The links into a bank that has a matrix for each of them, in order."""
    return jnp.where(link == UNLINKED, UNLINKED, jnp.arange(link.size, dtype=link.dtype).reshape(link.shape))


def _side_by_side(values: Array, groups: int, steps: int) -> Array:
    chunks = jnp.moveaxis(values.reshape(groups, -1, steps, *values.shape[1:]), 1, -2)
    return jax.lax.collapse(chunks, chunks.ndim - 2)


def _end_to_end(values: Array, lanes: int) -> Array:
    return jax.lax.collapse(jnp.moveaxis(values.reshape(*values.shape[:-1], -1, lanes), -2, 1), 0, 3)
