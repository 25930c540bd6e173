"""Dependency trees whose arcs do not cross, and single trees read off Eisner's chart.

A tree has exactly one derivation, which is a sequence of choices among T options each: the root, then for every other
word a split of a half and a split of an arc. The best tree, the k best and random ones all make the highest choice
after adding a `bias` to it.
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace
from emjax.structures.base import as_floats
from emjax.structures.trees import eisner
from emjax.structures.trees.base import DependencyTree, Graph, as_block, in_blocks
from emjax.structures.trees.eisner import Index, Mirrored, Spans, by_lane, mirror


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
            return jnp.pad(jnp.where(real[:, None, None], part, 0), ((0, len(graph.root) - len(real)), (0, 0), (0, 0)))

        stop, go = jax.tree.map(masked, (self.scores.stop, self.scores.go))
        return graph._replace(stop=stop, go=go), shift


@in_blocks
def _best(graphs: Graph, longest: Array) -> Array:
    """The heads [T] of the best tree."""
    scores = mirror(graphs)
    charts = by_lane((scores, eisner.inside(scores, longest, maximise=True)), len(graphs.root))
    return jax.vmap(lambda scores, chart: _derive(scores, chart, _no_bias(scores), longest)[0], -1)(*charts)


def _sample(graph: Graph, key: Array) -> Array:
    """The heads [T] of a random tree: Gumbel noise turns each highest choice into a draw."""
    scores, chart = _fill(graph, maximise=False)
    noise = jax.random.gumbel(key, _no_bias(scores).shape, graph.root.dtype)
    return _derive(scores, chart, noise, len(graph.root))[0]


def _top_k(graph: Graph, k: int) -> tuple[Array, Array]:
    """The heads [k, T] of the k best trees, and whether each exists, by Lawler's (1972) partition.

    Every tree but the first follows a better one up to some choice, takes another option there, and is greedy from
    then on. The chart says what that option loses, so each further tree costs one derivation and no new chart.
    """
    words = len(graph.root)
    scores, chart = _fill(graph, maximise=True)
    no_bias = _no_bias(scores)
    steps, options = jnp.arange(len(no_bias))[:, None], jnp.arange(words)[None]

    def next_tree(carry: tuple, rank: Array) -> tuple:
        candidates, taken = carry  # the score of each tree's departures [k, steps, T], and its choices [k, steps]
        parent, turn, option = jnp.unravel_index(candidates.argmax(), candidates.shape)
        score = candidates[parent, turn, option]
        candidates = candidates.at[parent, turn, option].set(-jnp.inf)
        turn = jnp.where(rank == 0, -1, turn)
        forced = jnp.where(steps == turn, option, taken[parent][:, None])
        bias = no_bias + logspace.forbid((steps > turn) | (options == forced))
        heads, offered = _derive(scores, chart, bias, words)
        choices = (offered + bias).argmax(1)
        departs = (steps > turn) & (options != choices[:, None])
        departures = jnp.where(departs, score + (offered - logspace.peak(offered, 1)), -jnp.inf)
        return (candidates.at[rank].set(departures), taken.at[rank].set(choices)), (heads, score > -jnp.inf)

    candidates = jnp.stack([no_bias - jnp.inf] * k).at[0, 0, 0].set(0)  # stands for the best tree, with no departure
    return jax.lax.scan(next_tree, (candidates, jnp.zeros_like(candidates[..., 0], int)), jnp.arange(k))[1]


def _fill(graph: Graph, *, maximise: bool) -> tuple[Mirrored, eisner.Chart]:
    scores = mirror(as_block(graph))
    return scores, eisner.inside(scores, jnp.int32(len(graph.root)), maximise=maximise)


def _no_bias(scores: Mirrored) -> Array:
    """Zeros for each choice and option, [2T - 1, T]."""
    return jnp.zeros_like(scores.arcs.T[1:])


def _derive(scores: Mirrored, chart: eisner.Chart, bias: Array, longest: Index) -> tuple[Array, Array]:
    """The heads [T] of one tree, and the scores [2T - 1, T] of the options that each choice had."""
    words = bias.shape[1]
    options, positions = jnp.arange(words, dtype=jnp.int32), jnp.arange(2 * words, dtype=jnp.int32)
    word_at = jnp.concatenate([options, options[::-1]])

    def choose(offered: Array, step: Index, option_scores: Array) -> tuple[Array, Array]:
        offered = jax.lax.dynamic_update_index_in_dim(offered, option_scores, step, 0)
        return offered, (option_scores + bias[step]).argmax().astype(jnp.int32)

    def attach(index: Array, carry: tuple) -> tuple:
        # A position heads at most one unexplained half at a time, so a width for each stands in for a stack.
        pending, heads, offered = carry
        head, width = pending.argmax().astype(jnp.int32), pending.max()

        def read(table: Spans, span: Index, shift: Index) -> Array:
            return jnp.where(width > 0, table.at(span, head + shift), -jnp.inf)

        offered, skipped = choose(offered, 2 * index - 1, chart.half_splits(width, read)(options))
        offered, covered = choose(offered, 2 * index, chart.arc_splits(skipped + 1, read)(options))
        dependent = (positions == head + skipped + 1) & (width > 0)
        pending = jnp.where(positions == head, covered, pending)
        pending = jnp.where(dependent, width - 1 - skipped, jnp.where(dependent[::-1], skipped - covered, pending))
        return pending, jnp.where((dependent | dependent[::-1])[:words], word_at[head] + 1, heads), offered

    offered, root = choose(jnp.full_like(bias, -jnp.inf), 0, chart.rooted(scores))
    pending = jnp.where(word_at == root, scores.reach, 0)
    _, heads, offered = jax.lax.fori_loop(1, longest, attach, (pending, jnp.zeros_like(pending[:words]), offered))
    return jnp.where(scores.reach[:words] >= 0, heads, 0), offered
