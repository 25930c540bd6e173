"""Inside-outside for projective trees, on split heads (Eisner and Satta 1999), in log space.

A half is a word with all its descendants on one side. For the word at position p and the w words after it,

    arc[w, p]  = arcs[w, p] + sum_k going[k, p] + facing[w - 1 - k, p + w]
    half[w, p] = sum_k arc[k + 1, p] + sealed[w - 1 - k, p + k + 1]

where the sums are logsumexp, or max for decoding. `going` and `sealed` are a half plus its score for going on or for
stopping, and `facing` is the sealed half on a word's other side. A half's valence is whether its width is above 0, so
valence needs no extra states.

A sentence of T words is followed by its mirror image, which makes 2T positions. A word's left dependents are the right
dependents of its reflection, so one recurrence, which only looks right, does both sides. A table holds a score for
each width and each position, and the spans that one width is built from are whole rows of it, shifted.

The sentences of a block are the lanes of one chart: a row holds every sentence's first position, then every second, and
so on. So each step is one flat loop, which compiles quickly and vectorises however short the sentences are.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree
from emjax.structures import logspace
from emjax.structures.base import differentiable
from emjax.structures.trees.base import Graph, GraphMarginals, alone, in_blocks

UNROLL = 2  # rows that one pass over the running total takes in

Index = Array | int
Term = Callable[[Array], Array]
Read = Callable[["Spans", Index, Index], Array]


class Spans(NamedTuple):
    """Scores by width and position, in a margin that absorbs reads out of range."""

    padded: Array  # [UNROLL + T + UNROLL, (T + 2T + T) * lanes]

    @classmethod
    def starting_with(cls, row: Array, words: int, fill: float = -jnp.inf) -> "Spans":
        """A table that holds only width 0."""
        margin = len(row) // 2
        return cls(jnp.pad(row[None], ((UNROLL, words - 1 + UNROLL), (margin, margin)), constant_values=fill))

    def row(self, width: Index, shift: Index = 0) -> Array:
        """For each position, the score of the span that starts `shift` words to its right."""
        widths, size = self.padded.shape
        corner = self._corner(width, shift * (size // 4 // (widths - 2 * UNROLL)))
        return jax.lax.dynamic_slice(self.padded, corner, (1, size // 2), allow_negative_indices=False)[0]

    def at(self, width: Index, entry: Index) -> Array:
        """Single entries of rows."""
        return self.padded.at[self._corner(width, entry)].get(mode="clip", wrap_negative_indices=False)

    def with_row(self, width: Index, row: Array) -> "Spans":
        corner = self._corner(width, 0)
        return Spans(jax.lax.dynamic_update_slice(self.padded, row[None], corner, allow_negative_indices=False))

    def _corner(self, width: Index, entry: Index) -> tuple[Array, Array]:
        return jnp.asarray(width + UNROLL, jnp.int32), jnp.asarray(entry + self.padded.shape[1] // 4, jnp.int32)


class Mirrored(NamedTuple):
    """The scores of some graphs at their 2T positions. Each last axis is that long times the number of lanes."""

    arcs: Array  # [T, 2T]: the arc from each position to the one a width to its right
    root: Array  # [T]
    reach: Array  # [2T]: how many real words lie to the right
    stop: Array  # [valence, 2T]
    go: Array

    def reflected(self, row: Array) -> Array:
        """Each position gets the entry of its mirror image."""
        return row.reshape(2 * len(self.arcs), -1)[::-1].ravel()


def mirror(graphs: Graph) -> Mirrored:
    """Lay a block of graphs out for the chart."""
    return jax.tree.map(lambda part: jax.lax.collapse(part, -2), jax.vmap(_mirror, out_axes=-1)(graphs))


def by_lane(rows: PyTree, lanes: int) -> PyTree:
    """With the lanes as a last axis of their own."""
    return jax.tree.map(lambda part: part.reshape(*part.shape[:-1], -1, lanes), rows)


def _mirror(graph: Graph) -> Mirrored:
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


def _unmirror_arcs(by_width: Array) -> Array:
    """Marginals [T, 2T] by width and position, as [dependent, head]."""
    rightward, leftward = (_shear(side.T, -1, 0).T for side in jnp.split(by_width, 2, 1))
    return rightward + leftward[::-1, ::-1]


def _unmirror_valence(by_valence: Array) -> Array:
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

    scores: Mirrored
    longest: Array | None

    @property
    def widths(self) -> Index:
        return len(self.scores.arcs) if self.longest is None else self.longest

    def table(self, fill: float, first: Array | None = None) -> Spans:
        """One that holds nothing, or only the row of width 0."""
        first = jnp.full_like(self.scores.stop[0], fill) if first is None else first
        return Spans.starting_with(first, len(self.scores.arcs), fill)

    def maximum(self, term: Term, count: Index) -> Array:
        return self._all(term).max(0) if self.longest is None else self._fold(jnp.maximum, -jnp.inf, term, count)

    def sum(self, term: Term, count: Index) -> Array:
        return self._all(term).sum(0) if self.longest is None else self._fold(jnp.add, 0, term, count)

    def _all(self, term: Term) -> Array:
        return jax.vmap(term)(jnp.arange(self.widths, dtype=jnp.int32))

    def _fold(self, combine: Callable[[Array, Array], Array], identity: float, term: Term, count: Index) -> Array:
        def take_in(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return jax.lax.fori_loop(0, UNROLL, lambda _, c: (c[0] + 1, combine(c[1], term(c[0]))), carry, unroll=True)

        start = jnp.int32(0), jnp.full_like(self.scores.stop[0], identity)
        return jax.lax.while_loop(lambda carry: carry[0] < count, take_in, start)[1]


class Normalisers(NamedTuple):
    """What turns the terms of a recurrence into the probabilities of its splits: exp(term + shift) / total."""

    shift: Spans
    total: Spans

    def logsumexp(self, sums: Sums, term: Term, width: Array) -> tuple[Array, "Normalisers"]:
        """Sum the terms of one width, and record how."""
        shift = -jax.lax.stop_gradient(logspace.or_zero(sums.maximum(term, width)))
        total = sums.sum(lambda k: jnp.exp(term(k) + shift), width)
        recorded = Normalisers(self.shift.with_row(width, shift), self.total.with_row(width, total))
        return logspace.log(total) - shift, recorded


class Chart(NamedTuple):
    """Inside scores. The methods give the terms of the two recurrences; `read` fetches a table's width, shifted."""

    arc: Spans
    going: Spans
    sealed: Spans
    facing: Spans
    of_arcs: Normalisers | None  # None in a chart of maxima
    of_halves: Normalisers | None

    def arc_splits(self, width: Array, read: Read = Spans.row) -> Term:
        """Term k: the head's earlier dependents cover k words."""
        return lambda k: read(self.going, k, 0) + read(self.facing, width - 1 - k, width)

    def half_splits(self, width: Array, read: Read = Spans.row) -> Term:
        """Term k: the farthest dependent is k + 1 words away."""
        return lambda k: read(self.arc, k + 1, 0) + read(self.sealed, width - 1 - k, k + 1)

    def rooted(self, scores: Mirrored) -> Array:
        """The score [T] of the trees in which each word is attached to the root."""
        halves = self.sealed.at(scores.reach, jnp.arange(len(scores.reach)))
        return scores.root + (halves + scores.reflected(halves))[: len(scores.root)]


def inside(scores: Mirrored, longest: Array | None, *, maximise: bool = False) -> Chart:
    """Fill the chart, narrow spans first."""
    sums = Sums(scores, longest)

    def combine(term: Term, width: Array, normalisers: Normalisers | None) -> tuple[Array, Normalisers | None]:
        return (sums.maximum(term, width), None) if normalisers is None else normalisers.logsumexp(sums, term, width)

    def step(width: Array, chart: Chart) -> Chart:
        between, of_arcs = combine(chart.arc_splits(width), width, chart.of_arcs)
        chart = chart._replace(arc=chart.arc.with_row(width, scores.arcs[width] + between), of_arcs=of_arcs)
        half, of_halves = combine(chart.half_splits(width), width, chart.of_halves)
        sealed = half + scores.stop[1]
        return chart._replace(
            going=chart.going.with_row(width, half + scores.go[1]),
            sealed=chart.sealed.with_row(width, sealed),
            facing=chart.facing.with_row(width, scores.reflected(sealed)),
            of_halves=of_halves,
        )

    first_rows = None, scores.go[0], scores.stop[0], scores.reflected(scores.stop[0])
    arc, going, sealed, facing = (sums.table(-jnp.inf, row) for row in first_rows)
    normalisers = None if maximise else Normalisers(sums.table(-jnp.inf), sums.table(0))
    return jax.lax.fori_loop(1, sums.widths, step, Chart(arc, going, sealed, facing, normalisers, normalisers))


class _Outside(NamedTuple):
    """The marginals of wider spans, each divided by its total, and those of the parts met so far."""

    of_arcs: Spans
    of_halves: Spans
    arcs: Array
    stop: Array
    go: Array


def _outside(scores: Mirrored, chart: Chart, roots: Array, longest: Array | None) -> _Outside:
    """Pass the probability of each root down the chart, wide spans first.

    A span's marginal is the sum over its parents of theirs times the probability of the split. That probability is
    computed bit for bit as on the way up, so no mass is gained or lost however large the scores are.
    """
    sums, of_arcs, of_halves = Sums(scores, longest), chart.of_arcs, chart.of_halves
    assert of_arcs is not None and of_halves is not None

    def step(index: Array, above: _Outside) -> _Outside:
        width = sums.widths - 1 - index

        def inherited(term: Array, parents: Normalisers, marginals: Spans, wider: Array, offset: Index) -> Array:
            shift, marginal = (table.row(width + wider, offset) for table in (parents.shift, marginals))
            return jnp.exp(term + shift) * marginal

        def starts_an_arc(k: Array) -> Array:
            return inherited(going + chart.facing.row(k, width + k + 1), of_arcs, above.of_arcs, k + 1, 0)

        def ends_an_arc(k: Array) -> Array:
            start = -width - k - 1
            return inherited(chart.going.row(k, start) + facing, of_arcs, above.of_arcs, k + 1, start)

        def starts_a_half(k: Array) -> Array:
            return inherited(arc + chart.sealed.row(k, width), of_halves, halves, k, 0)

        def ends_a_half(k: Array) -> Array:
            return inherited(chart.arc.row(k + 1, -k - 1) + sealed, of_halves, above.of_halves, k + 1, -k - 1)

        def recorded(marginals: Spans, row: Array, normalisers: Normalisers) -> Spans:
            total = normalisers.total.row(width)
            return marginals.with_row(width, row / jnp.where(total == 0, 1, total))

        arc, going, sealed, facing = (
            table.row(width) for table in (chart.arc, chart.going, chart.sealed, chart.facing)
        )
        went = sums.sum(starts_an_arc, index)
        stopped = sums.sum(ends_a_half, index) + scores.reflected(sums.sum(ends_an_arc, index))
        stopped += jnp.where(scores.reach == width, roots, 0)
        halves = recorded(above.of_halves, went + stopped, of_halves)
        attached = sums.sum(starts_a_half, index + 1)
        at_valence = jnp.arange(2)[:, None] == jnp.minimum(width, 1)
        return _Outside(
            recorded(above.of_arcs, attached, of_arcs),
            halves,
            jax.lax.dynamic_update_index_in_dim(above.arcs, attached, width, 0),
            above.stop + jnp.where(at_valence, stopped[None], 0),
            above.go + jnp.where(at_valence, went[None], 0),
        )

    empty, counts = sums.table(0), jnp.zeros_like(scores.stop)
    return jax.lax.fori_loop(0, sums.widths, step, _Outside(empty, empty, jnp.zeros_like(scores.arcs), counts, counts))


def _inside_outside(graphs: Graph, longest: Array | None) -> GraphMarginals:
    scores, lanes = mirror(graphs), len(graphs.root)
    chart = inside(scores, longest)
    log_roots, log_partition = logspace.normalise(by_lane(chart.rooted(scores), lanes), 0)
    roots = jnp.exp(log_roots)
    outside = by_lane(_outside(scores, chart, jnp.concatenate([roots, roots[::-1]]).ravel(), longest), lanes)
    return GraphMarginals(
        jnp.where(graphs.length == 0, 0, log_partition),
        jax.vmap(_unmirror_arcs, -1)(outside.arcs),
        roots.T,
        None if graphs.stop is None else jax.vmap(_unmirror_valence, -1)(outside.stop),
        None if graphs.go is None else jax.vmap(_unmirror_valence, -1)(outside.go),
    )


solve = differentiable(in_blocks(_inside_outside), alone(lambda graphs: _inside_outside(graphs, None)))
"""The log partition and the marginals of a graph's projective trees."""
