"""A tree under rules that count arcs."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from emjax.structures.base import Scores, Structure


class ConstrainedTreeScores(NamedTuple):
    """A tree's scores and each rule's score for one violation; as marginals, each rule's expected violations."""

    unary: Any = None
    stop: Any = None
    go: Any = None
    violations: Any = None


class ConstrainedTree(Structure):
    """score(y) = tree.score(y) + sum_r weights[r] * (the number of y's arcs that rule r counts).

    The rules fold into the arcs' scores, so every method is exact and costs what the tree's own does.
    """

    tree: Structure
    counted: Array  # [rules, T, T + 1], bool
    weights: Array  # [rules]: minus the penalties, and -inf for a hard rule

    @property
    def scores(self) -> ConstrainedTreeScores:
        scores = self.tree.scores
        return ConstrainedTreeScores(*scores)._replace(violations=jnp.asarray(self.weights, scores.unary.dtype))

    def with_scores(self, scores: ConstrainedTreeScores) -> Self:
        own = self.tree.scores
        return self.replace(tree=self.tree.with_scores(type(own)(*scores[: len(own)])), weights=scores.violations)

    def infer(self) -> tuple[Array, ConstrainedTreeScores]:
        log_partition, marginals = self._folded().infer()
        return log_partition, self._with_violations(marginals)

    def indicators(self, labels: Array) -> ConstrainedTreeScores:
        return self._with_violations(self.tree.indicators(labels))

    def score(self, labels: Array) -> Array:
        return self._folded().score(labels)

    def argmax(self) -> Array:
        return self._folded().argmax()

    def sample(self, key: Array) -> Array:
        return self._folded().sample(key)

    def top_k(self, k: int) -> tuple[Array, Array]:
        return self._folded().top_k(k)

    def _folded(self) -> Structure:
        return self.tree.add(jnp.where(self.counted, self.scores.violations[:, None, None], 0).sum(0))

    def _with_violations(self, marginals: Scores) -> ConstrainedTreeScores:
        violations = jnp.where(self.counted, marginals.unary[None], 0).sum((1, 2))
        return ConstrainedTreeScores(*marginals)._replace(violations=violations)
