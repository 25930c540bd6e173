"""Dependency trees whose arcs may cross."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.errors import InputError
from emjax.structures import logspace
from emjax.structures.trees import elimination, spanning
from emjax.structures.trees.base import DependencyTree


class NonProjectiveScores(NamedTuple):
    """The scores of a non-projective tree, or its marginals."""

    unary: Any = None


class NonProjectiveTree(DependencyTree):
    """A distribution over all trees (McDonald et al. 2005; Koo et al. 2007), with score(y) = sum_d unary[d, y_d].

    It has no `top_k`, and `sample` costs T inferences. Marginals are accurate in absolute terms, and those within
    rounding of zero (5e-7 in float32) are zero.

    Args:
        unary: [T, T + 1]; `unary[d, h]` scores word d + 1 taking head h, where 0 is the root.
        length: how many words are real. The padding after them may hold anything, even NaN.

    >>> tree = NonProjectiveTree(jnp.zeros((3, 4)))
    >>> tree.clamp(jnp.array([3, 0, -1])).argmax().tolist()
    [3, 0, 2]
    """

    _record = NonProjectiveScores

    @jax.jit
    def infer(self) -> tuple[Array, NonProjectiveScores]:
        graph, shift = self._graph()
        marginals = elimination.solve(graph)
        return marginals.log_partition + shift, NonProjectiveScores(self._arc_marginals(marginals))

    @jax.jit
    def argmax(self) -> Array:
        return spanning.best(jax.lax.stop_gradient(self._graph()[0]))[: len(self._real())]

    @jax.jit
    def sample(self, key: Array) -> Array:
        # Each head is drawn given the earlier ones. Wilson's random walk would be quicker on flat scores, but two
        # words that strongly prefer each other trap it for exponentially long.
        tree, words = jax.lax.stop_gradient(self), jnp.arange(len(self._real()))

        def draw(heads: Array, inputs: tuple) -> tuple:
            word, key = inputs
            head = jax.random.categorical(key, logspace.log(tree.clamp(heads).marginals().unary[word]))
            return jnp.where(words == word, head.astype(heads.dtype), heads), None

        unknown = jnp.full_like(self.scores.unary[:, 0], -1, jnp.int32)
        return jax.lax.scan(draw, unknown, (words, jax.random.split(key, len(words))))[0] if len(words) else unknown

    def top_k(self, k: int) -> tuple[Array, Array]:
        raise InputError("NonProjectiveTree does not offer top_k; use argmax or sample, or a ProjectiveTree")

    @jax.jit
    def indicators(self, labels: Array) -> NonProjectiveScores:
        return NonProjectiveScores(self._arc_indicators(labels))
