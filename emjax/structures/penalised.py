"""Any structure under local rules: those whose violations are a sum over the structure's own parts."""

from collections import namedtuple
from functools import cache, partial
from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from emjax.module import Module
from emjax.structures.base import Positions, Scores, Structure

Inner = TypeVar("Inner", bound=Structure)


class Violations(Module):
    """Which parts of a structure violate which rules."""

    def fold(self, structure: Inner, weights: Array) -> Inner:
        """The structure with `weights[r]` added to a part's score for each time that it violates rule r."""
        raise NotImplementedError


class Penalised(Structure, Generic[Inner]):
    """A structure times rules: score(y) = structure.score(y) + sum_r weights[r] * violations_r(y).

    The rules fold into the structure's scores, so every method is exact and costs what the structure's own does. The
    weights are one more part of the scores, `violations`. So `scale` tempers soft rules and leaves hard ones, and the
    marginals hold each rule's expected violations, which is what posterior regularization needs.
    """

    structure: Inner
    weights: Array  # [rules]: minus the penalties, and -inf for a hard rule
    local: tuple[Violations, ...] = ()

    @property
    def scores(self) -> Scores:
        scores = self.structure.scores
        return _with_violations(scores._fields)(*scores, jnp.asarray(self.weights, scores.unary.dtype))

    def with_scores(self, scores: Scores) -> Self:
        own = type(self.structure.scores)(*scores[:-1])
        return self.replace(structure=self.structure.with_scores(own), weights=scores.violations)

    def with_penalties(self, penalties: ArrayLike) -> Self:
        """Other finite penalties [rules], of either sign, for the soft rules and expectations. Hard rules stay hard."""
        return self.replace(weights=jnp.where(self.weights == -jnp.inf, -jnp.inf, -jnp.asarray(penalties)))

    def folded(self) -> Inner:
        """The structure with the local rules in its scores."""
        structure = self.structure
        for violations in self.local:
            structure = violations.fold(structure, self.scores.violations)
        return structure

    @jax.jit
    def infer(self) -> tuple[Array, Scores]:
        log_partition, marginals = self.folded().infer()
        return log_partition, self._unfolded(marginals)

    @jax.jit
    def indicators(self, labels: Array) -> Scores:
        return self._unfolded(self.folded().indicators(labels))

    @jax.jit
    def score(self, labels: Array) -> Array:
        return self.folded().score(labels)

    @jax.jit
    def argmax(self) -> Array:
        return self.folded().argmax()

    @jax.jit
    def sample(self, key: Array) -> Array:
        return self.folded().sample(key)

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        return self.folded().top_k(k)

    def match(self, targets: Array, membership: Array) -> Array:
        return self.folded().match(targets, membership)

    def masks(self) -> Positions:
        return self.structure.masks()

    def _unfolded(self, marginals: Scores) -> Scores:
        """Folding is linear in the scores, so its transpose takes marginals back."""
        _, transpose = jax.vjp(lambda scores: self.with_scores(scores).folded().scores, self.scores)
        return transpose(marginals)[0]


def denominators(structure: Structure, is_share: ArrayLike, among: Array) -> Array:
    """What each rule's violations are averaged over [rules]: a share's positions `among` [T, rules], else examples."""
    weight, _, first, _ = structure.masks()
    return jnp.where(jnp.where(jnp.asarray(is_share)[None], among, first[:, None]), weight[:, None], 0).sum(0)


@cache
def _with_violations(parts: tuple[str, ...]) -> type:
    return namedtuple("PenalisedScores", (*parts, "violations"), defaults=[None] * (len(parts) + 1))
