"""What projective and non-projective trees share."""

from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace
from emjax.structures.base import Scores, Structure
from emjax.structures.trees.graph import Graph, GraphMarginals


class DependencyTree(Structure):
    """A distribution over the dependency trees of one sentence in which exactly one word is attached to the root.

    A labelling gives each word's head as CoNLL-U does: 0 is the root and h is the h-th word. So a known head is a
    known label, and `clamp` and `add` mean what they do for a chain.

    Args:
        unary: [T, T + 1]; `unary[d, h]` scores word d + 1 taking head h. Self-arcs are ignored.
        length: how many words are real. The padding after them may hold anything, even NaN.
    """

    unary: Array
    length: Array | int | None = None

    _record: ClassVar[type]

    @property
    def scores(self) -> Scores:
        parts = [getattr(self, name) for name in self._record._fields]  # type: ignore[attr-defined]
        scores = self._record(*(None if part is None else jnp.asarray(part) for part in parts))
        dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(scores))
        return jax.tree.map(lambda part: part.astype(dtype), scores)

    @jax.jit
    def score(self, labels: Array) -> Array:
        return jnp.where(self.admits(labels), super().score(labels), -jnp.inf)

    @jax.jit
    def admits(self, labels: Array) -> Array:
        """Whether the heads form a tree of this kind, whatever its score."""
        heads, real = self._heads(labels), self._real()
        ancestors = jnp.pad(heads, (1, 0))
        for _ in range(len(heads).bit_length()):
            ancestors = ancestors[ancestors]
        in_range = (heads >= 0) & (heads <= real.sum())
        return in_range.all() & (ancestors == 0).all() & ((real & (heads == 0)).sum() <= 1)

    def _real(self) -> Array:
        """Which words [T] are not padding."""
        unary = self.scores.unary
        chex.assert_rank(unary, 2, custom_message="a tree is one sentence; use jax.vmap for several")
        chex.assert_shape(unary, (len(unary), len(unary) + 1))
        return jnp.arange(len(unary)) < (len(unary) if self.length is None else self.length)

    def _possible_arcs(self) -> Array:
        """The entries of `unary` that join two different words, or a word and the root."""
        real = self._real()
        is_head = jnp.pad(real, (1, 0), constant_values=True)
        return real[:, None] & is_head[None] & ~jnp.eye(len(real), len(real) + 1, 1, bool)

    def _heads(self, labels: Array) -> Array:
        labels, real = jnp.asarray(labels), self._real()
        chex.assert_shape(labels, real.shape)
        return jnp.where(real, labels, 0).astype(jnp.int32)

    def _arc_indicators(self, labels: Array) -> Array:
        chosen = self._heads(labels)[:, None] == jnp.arange(len(self._real()) + 1)[None]
        return (chosen & self._possible_arcs()).astype(self.scores.unary.dtype)

    def _graph(self) -> tuple[Graph, Array]:
        """The graph, and what its trees' scores lack: each word's best arc is shifted to 0, to keep sums small."""
        unary = jnp.where(self._possible_arcs(), self.scores.unary, -jnp.inf)
        if not len(unary):  # a kernel needs a word to index
            unary = jnp.full((1, 2), -jnp.inf, unary.dtype)
        shift = logspace.peak(unary, 1)
        unary -= shift
        return Graph(unary[:, 1:], unary[:, 0], self._real().sum(dtype=jnp.int32)), shift.sum()

    def _arc_marginals(self, marginals: GraphMarginals) -> Array:
        words = len(self._real())
        return jnp.concatenate([marginals.root[:, None], marginals.arcs], 1)[:words, : words + 1]
