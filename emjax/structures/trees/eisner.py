"""Inside-outside for projective trees, on split heads (Eisner and Satta 1999), in log space.

A half is a word with all its descendants on one side. For the word h and the w words to its right,

    arc[right, w, h]  = its own score + sum_k going[right, k, h] + sealed[left, w - 1 - k, h + w]
    half[right, w, h] = its own score + sum_k arc[right, k + 1, h] + sealed[right, w - 1 - k, h + k + 1]

and likewise to the left, where the sums are logsumexp, or max for decoding. A half is `going` or `sealed`, and its own
score is that for going on or for stopping. Its valence is whether its width is above 0, so valence needs no extra
states. The root is word 0. Its half is either empty or the whole sentence, so it has one dependent.

`_plain_log_partition` is just that, and gives the derivatives. `inside` and `_outside` are the fast way. The sentences
of a block are the lanes of one chart: a row holds every sentence's root, then every first word, and so on. They work on
a tile of a row at a time, and skip the tiles whose spans pass the end of the longest sentence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.module import PyTree
from emjax.structures import hardware, logspace
from emjax.structures.base import differentiable
from emjax.structures.trees.base import Graph, GraphMarginals, as_block, fused_loop, in_blocks

ARC, SEALED, GOING = range(3)
LEFT, RIGHT = range(2)
TILE = 64  # entries of a row; fewer do not vectorise, and more run further past the end of the sentences


class Span(NamedTuple):
    """A place in a chart, whose axes are these fields; or arrays of such places."""

    kind: Any
    side: Any
    width: Any
    head: Any
    lane: Any = 0

    def beyond(self, words: Any) -> Any:
        """The word that lies this far from the head, on the span's side."""
        return self.head + (2 * self.side - 1) * words

    def parts(self, k: Any) -> tuple["Span", "Span"]:
        """The two spans in term k of this one's sum: the head's and the dependent's."""
        is_half = jnp.minimum(self.kind, 1)
        near = self._replace(kind=jnp.where(is_half, ARC, GOING), width=k + is_half)
        dependent = self.beyond(jnp.where(is_half, k + 1, self.width))
        return near, Span(
            SEALED, jnp.where(is_half, self.side, 1 - self.side), self.width - 1 - k, dependent, self.lane
        )

    def index(self, shape: tuple[int, ...]) -> Array:  # type: ignore[override]
        """In a flattened chart. One without valence has no going halves, since they equal the sealed ones."""
        kinds, sides, widths, heads, lanes = shape
        row = (jnp.minimum(self.kind, kinds - 1) * sides + self.side) * widths + self.width
        return (row * heads + self.head) * lanes + self.lane

    def of(self, chart: Array) -> Array:
        return chart.ravel().at[self.index(chart.shape)].get(mode="clip", wrap_negative_indices=False)

    def terms(self, chart: Array, k: Any) -> Array:
        """Of its sum, or -inf once k reaches the width."""
        near, far = self.parts(k)
        return jnp.where(k < self.width, near.of(chart) + far.of(chart), -jnp.inf)


def _whole(graphs: Graph) -> Span:
    """The span of each whole sentence."""
    return Span(SEALED, RIGHT, graphs.length, 0, np.arange(len(graphs.length), dtype=np.int32))


def _own_scores(graphs: Graph, margin: int = 0) -> Array:
    """The chart of a block before any sum is added. Its rows end in `margin` more words."""
    lanes, words, heads = graphs.unary.shape
    span = Span(ARC, *np.ogrid[:2, :heads, : heads + margin])
    dependent, width, head = span.beyond(span.width), span.width[..., None], span.head[..., None]
    is_arc = (dependent >= 1) & (dependent <= words) & (span.head <= words)
    self_arc = 1
    arcs = _rows(graphs.unary.reshape(lanes, -1).T, np.where(is_arc, (dependent - 1) * heads + span.head, self_arc))
    of_root = logspace.forbid((head > 0) | (width == 0) | (width == graphs.length[None, None, None])).astype(arcs.dtype)

    def of_halves(by_valence: Array | None) -> Array:
        if by_valence is None:
            return jnp.broadcast_to(of_root, arcs.shape)
        scores = jnp.pad(by_valence.transpose(2, 3, 1, 0), ((0, 0), (0, 0), (1, margin), (0, 0)))
        return of_root + jnp.where(width == 0, scores[:, :1], scores[:, 1:])

    has_valence = graphs.stop is not None or graphs.go is not None
    return jnp.stack([arcs, *map(of_halves, (graphs.stop, graphs.go) if has_valence else [None])])


def _rows(table: Array, numbers: np.ndarray) -> Array:
    return table.at[numbers].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _plain_log_partition(graph: Graph) -> Array:
    block, words = as_block(graph), len(graph.unary)
    k, side, head = np.ogrid[:words, :2, : words + 1]

    def widen(width: Array, chart: Array) -> Array:
        for kind in range(len(chart)):
            sums = logspace.logsumexp(Span(kind, side, width, head).terms(chart, k), 0)
            chart = chart.at[kind, :, width, :, 0].add(sums)
        return chart

    return _whole(block).of(jax.lax.fori_loop(1, words + 1, widen, _own_scores(block)))[0]


def _plain_solve(graph: Graph) -> GraphMarginals:
    log_partition, gradient = jax.value_and_grad(_plain_log_partition, allow_int=True)(graph)
    return GraphMarginals(log_partition, gradient.unary, gradient.stop, gradient.go)


class Tiles:
    """The rows of a block's flattened chart, cut into tiles. A tile is named by the span of its first entry."""

    def __init__(self, graphs: Graph, longest: Array) -> None:
        lanes, _, heads = graphs.unary.shape
        self.size, self.longest = min(hardware.widened(TILE), heads * lanes), longest
        self.own_scores = _own_scores(graphs, margin=-(-self.size // lanes))  # for a row's last tile to run over into
        self.shape = self.own_scores.shape

    def visit(self, step: Callable[[Span, PyTree], PyTree], carry: PyTree, *, parts_first: bool) -> PyTree:
        """Pass `carry` through `step(tile, carry)` for every tile that has parts, after those parts or before them."""
        kinds, sides, _, _, lanes = self.shape

        def at_width(number: Array, carry: PyTree) -> PyTree:
            width = number + 1 if parts_first else self.longest - number
            count = jax.lax.div((self.longest + 1 - width) * lanes + self.size - 1, np.int32(self.size)) * sides * kinds

            def at_tile(number: Array, carry: PyTree) -> PyTree:
                number = number if parts_first else count - 1 - number
                place, kind = jax.lax.div(number, np.int32(kinds)), jax.lax.rem(number, np.int32(kinds))
                side = place & 1
                return step(Span(kind, side, width, (1 - side) * width, (place >> 1) * self.size), carry)

            return jax.lax.fori_loop(np.int32(0), count, at_tile, carry)

        return fused_loop(self.longest, at_width, carry)

    def read(self, table: Array, tile: Span) -> Array:
        return jax.lax.dynamic_slice(table, [tile.index(self.shape)], [self.size], allow_negative_indices=False)

    def write(self, table: Array, tile: Span, values: Array) -> Array:
        return jax.lax.dynamic_update_slice(table, values, [tile.index(self.shape)], allow_negative_indices=False)

    def add(self, table: Array, tile: Span, values: Array) -> Array:
        return self.write(table, tile, self.read(table, tile) + values)

    def term(self, chart: Array, tile: Span, k: Array) -> Array:
        near, far = tile.parts(k)
        return self.read(chart, near) + self.read(chart, far)


class Inside(NamedTuple):
    """A flattened chart. The probability of a span's term is exp(term - shift) / total."""

    chart: Array
    shift: Any = None
    total: Any = None


def inside(tiles: Tiles, *, maximise: bool = False) -> Inside:
    """Fill the chart with sums, or with maxima, which have no shifts or totals."""
    own = tiles.own_scores.ravel()

    def step(tile: Span, filled: Inside) -> Inside:
        def fold(take_in: Callable[[Array, Array], Array], start: Any) -> Array:
            def next_term(k: Array, result: Array) -> Array:
                return take_in(result, tiles.term(filled.chart, tile, k))

            return jax.lax.fori_loop(np.int32(0), tile.width, next_term, jnp.full_like(own[: tiles.size], start))

        if maximise:
            return Inside(tiles.add(filled.chart, tile, fold(jnp.maximum, -jnp.inf)))
        shift = fold(jnp.maximum, jnp.finfo(own.dtype).min)  # finite, so that it can be taken from -inf
        total = fold(lambda total, term: total + jnp.exp(term - shift), 0)
        chart = tiles.add(filled.chart, tile, shift + jnp.log(total))
        return Inside(chart, tiles.write(filled.shift, tile, shift), tiles.write(filled.total, tile, total))

    return tiles.visit(step, Inside(own) if maximise else Inside(own, own, own), parts_first=True)


def _outside(tiles: Tiles, filled: Inside, marginals: Array) -> Array:
    """Given the marginals of the whole sentences, each span hands its own to its parts, by each term's probability.

    That is computed bit for bit as on the way up, so no mass is gained or lost however large the scores are.
    """

    def step(tile: Span, marginals: Array) -> Array:
        shift, total = (tiles.read(table, tile) for table in filled[1:])
        share = jnp.where(total == 0, 0, tiles.read(marginals, tile) / total)

        def hand_down(k: Array, marginals: Array) -> Array:
            mass, (near, far) = share * jnp.exp(tiles.term(filled.chart, tile, k) - shift), tile.parts(k)
            return tiles.add(tiles.add(marginals, near, mass), far, mass)

        return jax.lax.fori_loop(np.int32(0), tile.width, hand_down, marginals)

    return tiles.visit(step, marginals, parts_first=False)


def _inside_outside(graphs: Graph, longest: Array) -> GraphMarginals:
    (lanes, _, heads), tiles, whole = graphs.unary.shape, Tiles(graphs, longest), _whole(graphs)
    filled = inside(tiles)
    log_partition = whole.of(filled.chart.reshape(tiles.shape))
    is_whole = jnp.arange(len(filled.chart)).reshape(-1, lanes) == whole.index(tiles.shape)[None]
    start = (is_whole & (log_partition != -jnp.inf)[None]).astype(log_partition.dtype)
    marginals = _outside(tiles, filled, start.ravel()).reshape(tiles.shape)

    def by_valence(kind: int) -> Array:
        halves = marginals[kind, :, :, 1:heads]
        return jnp.stack([halves[:, 0], halves[:, 1:].sum(1)], 1).transpose(3, 2, 0, 1)

    dependent, head = np.ogrid[1:heads, :heads]
    arcs = ((dependent > head) * heads + abs(dependent - head)) * tiles.shape[3] + head  # ARC is the first kind
    return GraphMarginals(
        log_partition,
        _rows(marginals.reshape(-1, lanes), arcs).transpose(2, 0, 1),
        None if graphs.stop is None else by_valence(SEALED),
        None if graphs.go is None else by_valence(GOING),
    )


solve = differentiable(in_blocks(_inside_outside), _plain_solve)
"""The log partition and the marginals of a graph's projective trees."""
