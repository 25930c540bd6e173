"""The layout of Eisner's chart, and sums over its rows.

A sentence of T words is followed by its mirror image, which makes 2T positions. A word's left dependents are the right
dependents of its reflection, so one recurrence, which only looks right, does both sides. A table holds a score for
each width and each position, and the spans that one width is built from are whole rows of it, shifted.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures.trees.graph import Graph

UNROLL = 4  # rows that one pass over the running total takes in

Index = Array | int
Term = Callable[[Array], Array]


class Spans(NamedTuple):
    """Scores by width and position, in a margin that absorbs reads out of range."""

    padded: Array  # [UNROLL + T + UNROLL, T + 2T + T]

    @classmethod
    def starting_with(cls, row: Array, fill: float = -jnp.inf) -> "Spans":
        """A table that holds only width 0."""
        words = len(row) // 2
        return cls(jnp.pad(row[None], ((UNROLL, words - 1 + UNROLL), (words, words)), constant_values=fill))

    def row(self, width: Index, shift: Index = 0) -> Array:
        """For each position [2T], the score of the span that starts `shift` to its right."""
        size = (1, self.padded.shape[1] // 2)
        return jax.lax.dynamic_slice(self.padded, self._corner(width, shift), size, allow_negative_indices=False)[0]

    def at(self, width: Index, position: Index) -> Array:
        """Single entries."""
        return self.padded.at[self._corner(width, position)].get(mode="clip", wrap_negative_indices=False)

    def with_row(self, width: Index, row: Array) -> "Spans":
        corner = self._corner(width, 0)
        return Spans(jax.lax.dynamic_update_slice(self.padded, row[None], corner, allow_negative_indices=False))

    def _corner(self, width: Index, position: Index) -> tuple[Array, Array]:
        return jnp.asarray(width + UNROLL, jnp.int32), jnp.asarray(position + self.padded.shape[1] // 4, jnp.int32)


class Mirrored(NamedTuple):
    """A graph's scores at the 2T positions."""

    arcs: Array  # [T, 2T]: the arc from each position to the one a width to its right
    root: Array  # [T]
    reach: Array  # [2T]: how many real words lie to the right
    stop: Array  # [valence, 2T]
    go: Array


def mirror(graph: Graph) -> Mirrored:
    """Lay a graph out for the chart."""
    words = jnp.arange(len(graph.root), dtype=jnp.int32)

    def by_width(arcs: Array) -> Array:
        return _shear(arcs.T, 1, -jnp.inf).T

    def by_valence(part: Array | None) -> Array:
        if part is None:
            part = jnp.broadcast_to(jnp.zeros_like(graph.root)[:, None, None], (len(words), 2, 2))
        return jnp.concatenate([part[:, 1], part[::-1, 0]]).T

    return Mirrored(
        jnp.concatenate([by_width(graph.arcs), by_width(graph.arcs[::-1, ::-1])], 1),
        graph.root,
        jnp.concatenate([graph.length - 1 - words, words[::-1]]),
        by_valence(graph.stop),
        by_valence(graph.go),
    )


def unmirror_arcs(by_width: Array) -> Array:
    """Marginals [T, 2T] by width and position, as [dependent, head]."""
    rightward, leftward = (_shear(side.T, -1, 0).T for side in jnp.split(by_width, 2, 1))
    return rightward + leftward[::-1, ::-1]


def unmirror_valence(by_valence: Array) -> Array:
    """Marginals [valence, 2T], as [word, side, valence]."""
    right, left = jnp.split(by_valence.T, 2)
    return jnp.stack([left[::-1], right], 1)


def _shear(square: Array, step: int, fill: float) -> Array:
    """Entry [i, j] is square[i, j + step * i], for a step of 1 or -1. Reshaping does it faster than a gather."""
    size = len(square)
    flat = jnp.pad(square, ((0, 1), (0, size)), constant_values=fill).ravel()
    return flat[: size * (2 * size + step)].reshape(size, -1)[:, :size]


class Sums(NamedTuple):
    """Reductions over k of `term(k)`, a row that must count for nothing once k reaches `count`.

    With a `longest` length, loops stop there and at `count`. With None they run to the padded size, which is slower
    but which reverse mode can differentiate.
    """

    like: Array  # [2T], any row
    longest: Array | None

    @property
    def widths(self) -> Index:
        return len(self.like) // 2 if self.longest is None else self.longest

    def maximum(self, term: Term, count: Index) -> Array:
        return self._all(term).max(0) if self.longest is None else self._fold(jnp.maximum, -jnp.inf, term, count)

    def sum(self, term: Term, count: Index) -> Array:
        return self._all(term).sum(0) if self.longest is None else self._fold(jnp.add, 0, term, count)

    def _all(self, term: Term) -> Array:
        return jax.vmap(term)(jnp.arange(self.widths, dtype=jnp.int32))

    def _fold(self, combine: Callable[[Array, Array], Array], identity: float, term: Term, count: Index) -> Array:
        offsets = jnp.arange(UNROLL, dtype=jnp.int32)

        def step(index: Array, total: Array) -> Array:
            def take_in(total: Array, offset: Array) -> tuple[Array, None]:
                return combine(total, term(index * UNROLL + offset)), None

            return jax.lax.scan(take_in, total, offsets, unroll=True)[0]

        return jax.lax.fori_loop(0, (count + UNROLL - 1) // UNROLL, step, jnp.full_like(self.like, identity))
