"""Dependency trees whose arcs do not cross, and single trees read off Eisner's chart.

A tree has exactly one derivation, which is a sequence of choices among T options each: for every word, a split of a
half and a split of an arc. The best tree, the k best and random ones all make the highest choice after adding a `bias`
to it.
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.structures import logspace
from emjax.structures.base import as_floats
from emjax.structures.trees import eisner
from emjax.structures.trees.base import DependencyTree, Graph, in_blocks
from emjax.structures.trees.eisner import RIGHT, SEALED, Span


class ProjectiveScores(NamedTuple):
    """The scores of a projective tree, or its marginals. A part that is None is absent."""

    unary: Any = None
    stop: Any = None
    go: Any = None


class ProjectiveTree(DependencyTree):
    """A distribution over projective trees (Eisner 1996), optionally with valence (Klein and Manning 2004).

    A word takes its dependents on each side from the nearest outwards. With n of them on side s of word w,

        score(y) = sum_d unary[d, y_d] + sum_w,s (sum_i<n go[w, s, min(i, 1)] + stop[w, s, min(n, 1)]).

    Args:
        unary: [T, T + 1]; `unary[d, h]` scores word d + 1 taking head h, where 0 is the root.
        length: how many words are real. The padding after them may hold anything, even NaN.
        stop: [T, 2, 2] or None, the score of taking no more dependents. It is indexed by word, side (left, right)
            and valence (no dependent yet on that side, some).
        go: likewise, the score of taking another.

    >>> tree = ProjectiveTree(jnp.zeros((3, 4)))
    >>> tree.clamp(jnp.array([-1, 0, -1])).argmax().tolist()
    [2, 0, 2]
    """

    _: KW_ONLY
    stop: Array | None = None
    go: Array | None = None

    @property
    def scores(self) -> ProjectiveScores:
        return as_floats(ProjectiveScores(self.unary, self.stop, self.go))

    @jax.jit
    def infer(self) -> tuple[Array, ProjectiveScores]:
        graph, shift = self._graph()
        marginals = eisner.solve(graph)
        valence = jax.tree.map(lambda part: part[: len(self._real())], (marginals.stop, marginals.go))
        return marginals.log_partition + shift, ProjectiveScores(self._arc_marginals(marginals), *valence)

    @jax.jit
    def argmax(self) -> Array:
        return _best(jax.lax.stop_gradient(self._graph()[0]))[: len(self._real())]

    @jax.jit
    def sample(self, key: Array) -> Array:
        return _sample(jax.lax.stop_gradient(self._graph()[0]), key)[: len(self._real())]

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        labels, exists = _top_k(jax.lax.stop_gradient(self._graph()[0]), k)
        labels = labels[:, : len(self._real())]
        return labels, jnp.where(exists, jax.vmap(self.score)(labels), -jnp.inf)

    @jax.jit
    def indicators(self, labels: Array) -> ProjectiveScores:
        unary = self._arc_indicators(labels)
        arcs = unary[:, 1:]
        dependents = jnp.stack([jnp.triu(arcs).sum(0), jnp.tril(arcs).sum(0)], 1)
        some = jnp.minimum(dependents, 1)
        stop = jnp.where(self._real()[:, None, None], jnp.stack([1 - some, some], 2), 0)
        go = jnp.stack([some, dependents - some], 2)
        return ProjectiveScores(unary, None if self.stop is None else stop, None if self.go is None else go)

    @jax.jit
    def admits(self, labels: Array) -> Array:
        heads = self._heads(labels)
        words = jnp.where(self._real(), jnp.arange(len(heads)) + 1, 0)
        left, right = jnp.minimum(words, heads), jnp.maximum(words, heads)
        crossing = (left[:, None] < left[None]) & (left[None] < right[:, None]) & (right[:, None] < right[None])
        return super().admits(labels) & ~crossing.any()

    def _graph(self) -> tuple[Graph, Array]:
        graph, shift = super()._graph()
        real = self._real()

        def masked(part: Array) -> Array:
            chex.assert_shape(part, (len(real), 2, 2))
            return jnp.pad(jnp.where(real[:, None, None], part, 0), ((0, len(graph.unary) - len(real)), (0, 0), (0, 0)))

        stop, go = jax.tree.map(masked, (self.scores.stop, self.scores.go))
        return graph._replace(stop=stop, go=go), shift


@in_blocks
def _best(graphs: Graph, longest: Array) -> Array:
    """The heads [T] of the best tree."""
    charts = _charts(graphs, longest, maximise=True)
    return jax.vmap(lambda graph, chart: _derive(graph, chart, _no_bias(graph), longest)[0])(graphs, charts)


def _sample(graph: Graph, key: Array) -> Array:
    """The heads [T] of a random tree: Gumbel noise turns each highest choice into a draw."""
    noise = jax.random.gumbel(key, _no_bias(graph).shape, graph.unary.dtype)
    return _derive(graph, in_blocks(partial(_charts, maximise=False))(graph), noise, len(graph.unary))[0]


def _top_k(graph: Graph, k: int) -> tuple[Array, Array]:
    """The heads [k, T] of the k best trees, and whether each exists, by Lawler's (1972) partition.

    Every tree but the first follows a better one up to some choice, takes another option there, and is greedy from
    then on. The chart says what that option loses, so each further tree costs one derivation and no new chart.
    """
    words = len(graph.unary)
    chart, no_bias = in_blocks(partial(_charts, maximise=True))(graph), _no_bias(graph)
    steps, options = jnp.arange(len(no_bias))[:, None], jnp.arange(words)[None]

    def next_tree(carry: tuple, rank: Array) -> tuple:
        candidates, taken = carry  # the score of each tree's departures [k, steps, T], and its choices [k, steps]
        parent, turn, option = jnp.unravel_index(candidates.argmax(), candidates.shape)
        score = candidates[parent, turn, option]
        candidates = candidates.at[parent, turn, option].set(-jnp.inf)
        turn = jnp.where(rank == 0, -1, turn)
        forced = jnp.where(steps == turn, option, taken[parent][:, None])
        bias = no_bias + logspace.forbid((steps > turn) | (options == forced))
        heads, offered = _derive(graph, chart, bias, words)
        choices = (offered + bias).argmax(1)
        departs = (steps > turn) & (options != choices[:, None])
        departures = jnp.where(departs, score + (offered - logspace.peak(offered, 1)), -jnp.inf)
        return (candidates.at[rank].set(departures), taken.at[rank].set(choices)), (heads, score > -jnp.inf)

    candidates = jnp.stack([no_bias - jnp.inf] * k).at[0, 0, 0].set(0)  # stands for the best tree, with no departure
    return jax.lax.scan(next_tree, (candidates, jnp.zeros_like(candidates[..., 0], int)), jnp.arange(k))[1]


def _charts(graphs: Graph, longest: Array, maximise: bool) -> Array:
    """For each graph of a block, a chart of one lane."""
    tiles = eisner.Tiles(graphs, longest)
    chart = eisner.inside(tiles, maximise=maximise).chart.reshape(tiles.shape)
    return jnp.moveaxis(chart[..., : graphs.unary.shape[2], :], -1, 0)[..., None]


def _no_bias(graph: Graph) -> Array:
    """Zeros for each choice and option, [2T, T]."""
    return jnp.zeros_like(jnp.concatenate([graph.unary[:, 1:]] * 2))


def _derive(graph: Graph, chart: Array, bias: Array, longest: Array | int) -> tuple[Array, Array]:
    """The heads [T] of one tree, and the scores [2T, T] of the options that each choice had."""
    options = jnp.arange(len(graph.unary), dtype=jnp.int32)
    side, head = np.ogrid[:2, : len(options) + 1]

    def split(span: Span, step: Array, offered: Array) -> tuple[Span, Span, Array]:
        terms = span.terms(chart, options)
        choice = (terms + bias[step]).argmax().astype(jnp.int32)
        return *span.parts(choice), jax.lax.dynamic_update_index_in_dim(offered, terms, step, 0)

    def attach(number: Array, carry: tuple) -> tuple:
        # A word heads at most one unexplained half a side at a time, so their widths [2, T + 1] stand in for a stack.
        pending, heads, offered = carry
        widest, is_left_to_do = pending.argmax().astype(jnp.int32), pending.max() > 0
        half = Span(SEALED, widest // head.size, pending.max(), widest % head.size)
        arc, outer, offered = split(half, 2 * number, offered)
        earlier, inner, offered = split(arc._replace(width=arc.width * is_left_to_do), 2 * number + 1, offered)
        for part in (earlier, inner, outer):
            pending = jnp.where((side == part.side) & (head == part.head) & is_left_to_do, part.width, pending)
        return pending, jnp.where((options + 1 == outer.head) & is_left_to_do, half.head, heads), offered

    whole = jnp.where((side == RIGHT) & (head == 0), graph.length, 0)
    start = whole, jnp.zeros_like(whole[0, 1:]), jnp.full_like(bias, -jnp.inf)
    _, heads, offered = jax.lax.fori_loop(np.int32(0), jnp.int32(longest), attach, start)
    return jnp.where(options < graph.length, heads, 0), offered
