"""Dependency trees whose arcs do not cross."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures.trees import derivations, eisner
from emjax.structures.trees.base import DependencyTree
from emjax.structures.trees.graph import Graph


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

    _record = ProjectiveScores

    @jax.jit
    def infer(self) -> tuple[Array, ProjectiveScores]:
        graph, shift = self._graph()
        marginals = eisner.solve(graph)
        valence = jax.tree.map(lambda part: part[: len(self._real())], (marginals.stop, marginals.go))
        return marginals.log_partition + shift, ProjectiveScores(self._arc_marginals(marginals), *valence)

    @jax.jit
    def argmax(self) -> Array:
        return derivations.best(jax.lax.stop_gradient(self._graph()[0]))[: len(self._real())]

    @jax.jit
    def sample(self, key: Array) -> Array:
        return derivations.sample(jax.lax.stop_gradient(self._graph()[0]), key)[: len(self._real())]

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        labels, exists = derivations.top_k(jax.lax.stop_gradient(self._graph()[0]), k)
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
