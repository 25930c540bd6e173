"""The interface of a structure, a distribution over one example's labellings. Learners use no other inference."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from emjax.errors import InputError
from emjax.module import Module
from emjax.structures import logspace

Scores = Any
"""A named tuple of arrays whose first field, `unary` [T, K], scores each choice at each position.

Its other fields default to None, which stands for zeros.
"""

Given = TypeVar("Given")
Result = TypeVar("Result")


class Positions(NamedTuple):
    """Arrays [T] that describe the positions of a structure."""

    weight: Any  # the weight of the position's example, and 0 in padding
    real: Any  # whether it is not padding
    first: Any  # whether an example starts there
    last: Any  # whether one ends there

    @classmethod
    def up_to(cls, length: ArrayLike, unary: Array) -> "Positions":
        """The positions of one example with these unary scores, which is padded after `length`."""
        steps = jnp.arange(len(unary))
        real = steps < length
        return cls(real.astype(unary.dtype), real, real & (steps == 0), steps == jnp.minimum(length, len(unary)) - 1)


class Structure(Module):
    """A distribution over the labellings of one example, P(y) = exp(score(y)) / Z.

    A labelling is an integer array [T], with 0 at padded positions. Scores are in log space, and -inf forbids.
    Use `jax.vmap` for several examples.

    A new structure defines `scores`, `infer`, `indicators` and `argmax`, and may define `sample` and `top_k`.
    """

    @property
    def scores(self) -> Scores:
        """The score of every part, such as a transition. A labelling's score is the sum over the parts it uses."""
        raise NotImplementedError

    def with_scores(self, scores: Scores) -> Self:
        """The same kind of structure over other scores."""
        return self.replace(**scores._asdict())

    def infer(self) -> tuple[Array, Scores]:
        """The log partition and the marginals, from one pass of inference."""
        raise NotImplementedError

    def indicators(self, labels: Array) -> Scores:
        """How often a labelling uses each part: the marginals of a point mass on it."""
        raise NotImplementedError

    def argmax(self) -> Array:
        """The labelling with the highest score."""
        raise NotImplementedError

    def sample(self, key: Array) -> Array:
        """One labelling, drawn exactly."""
        raise NotImplementedError

    def top_k(self, k: int) -> tuple[Array, Array]:
        """The best `k` labellings [k, T] and their scores [k], best first; -inf marks those that do not exist."""
        raise NotImplementedError

    def match(self, targets: Array, membership: Array) -> Array:
        """Unary scores whose addition makes the label marginals equal `targets` [T, labels].

        A row of zeros leaves its position free. `membership` [labels, K] is 1 where a state has a label.
        """
        raise InputError(f"{type(self).__name__} cannot be trained on labels with probabilities")

    def masks(self) -> Positions:
        """Which positions are real, first and last. By default, those that a labelling uses are real."""
        unary = self.scores.unary
        return Positions.up_to(self.indicators(jnp.zeros(len(unary), int)).unary.any(1).sum(), unary)

    def add_transitions(self, matrix: Array, after: Array | None = None) -> Self:
        """Add scores [previous, next] to the transitions: to all, or to those that leave the positions [T] `after`."""
        raise InputError(f"a {type(self).__name__} has no transitions, so it takes no rules about neighbouring labels")

    @jax.jit
    def log_partition(self) -> Array:
        """log Z, or -inf if no labelling is allowed. Its gradient is the marginals."""
        return _log_partition(self)

    def marginals(self) -> Scores:
        """The expected use of each part, shaped like the scores. All are 0 if no labelling is allowed."""
        return self.infer()[1]

    def add(self, scores: Scores | ArrayLike) -> Self:
        """Multiply in a factor: a record like `scores`, or an array of unary scores."""
        extra = self._as_record(scores)
        parts = (b if a is None else a if b is None else a + b for a, b in zip(self.scores, extra, strict=True))
        return self.with_scores(type(extra)(*parts))

    def scale(self, factor: ArrayLike) -> Self:
        """Raise the distribution to a power. What is forbidden stays so, even at 0."""
        return self.with_scores(
            jax.tree.map(lambda part: jnp.where(part == -jnp.inf, part, factor * logspace.or_zero(part)), self.scores)
        )

    def clamp(self, labels: Array) -> Self:
        """Allow only the given labels; a negative one leaves its position free."""
        labels = jnp.asarray(labels)[:, None]
        choices = jnp.arange(self.scores.unary.shape[1])[None]
        return self.add(logspace.forbid((labels < 0) | (labels == choices)))

    def score(self, labels: Array) -> Array:
        """The unnormalised log-probability of a labelling."""
        return logspace.inner(self.indicators(labels), self.scores)

    def log_prob(self, labels: Array) -> Array:
        """log P(labels)."""
        return self.score(labels) - logspace.or_zero(self.log_partition())

    def expectation(self, scores: Scores | ArrayLike) -> Array:
        """The expected value of a function that is a sum of part scores."""
        scores = self._as_record(scores)
        return logspace.inner(self._widened(scores).marginals(), scores)

    def entropy(self) -> Array:
        """H(P), in nats."""
        log_partition, marginals = self.infer()
        return jnp.maximum(log_partition - logspace.inner(marginals, self.scores), 0)

    def kl(self, other: Self) -> Array:
        """KL(self || other), in nats."""
        others = self._as_record(other.scores)
        widened = self._widened(others)
        log_partition, marginals = widened.infer()
        own = logspace.inner(marginals, widened.scores) - logspace.or_zero(log_partition)
        return own - logspace.inner(marginals, others) + logspace.or_zero(other.log_partition())

    def _log_partition_alone(self) -> Array:
        """log Z where no derivative is needed. A subclass may compute it without the marginals."""
        return self.infer()[0]

    def _as_record(self, scores: Scores | ArrayLike) -> Scores:
        record = type(self.scores)
        return record(*scores) if hasattr(scores, "_fields") else record(jnp.asarray(scores))  # type: ignore[misc]

    def _widened(self, scores: Scores) -> Self:
        """The same distribution, with a marginal for every part of `scores`."""
        return self.add(jax.tree.map(jnp.zeros_like, scores))


def as_floats(scores: Scores) -> Scores:
    """A record of whatever arrays a user gave, as JAX arrays of one floating type."""
    scores = type(scores)(*(None if part is None else jnp.asarray(part) for part in scores))
    dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(scores))
    return jax.tree.map(lambda part: part.astype(dtype), scores)


@jax.custom_jvp
def _log_partition(structure: Structure) -> Array:
    return structure._log_partition_alone()


@_log_partition.defjvp
def _log_partition_jvp(primals: tuple[Structure], tangents: tuple[Structure]) -> tuple[Array, Array]:
    log_partition, marginals = _sealed(type(primals[0]).infer)(*primals)
    return log_partition, logspace.inner(marginals, jax.jvp(lambda s: s.scores, primals, tangents)[1])


def differentiable(fast: Callable[[Given], Result], reference: Callable[[Given], Result]) -> Callable[[Given], Result]:
    """The values of a `fast` kernel, which has no derivatives of its own, with those of `reference` to any order."""
    solve = jax.custom_jvp(lambda given: fast(given))

    @solve.defjvp
    def solve_jvp(primals: tuple[Given], tangents: tuple[Given]) -> tuple[Result, Result]:
        # The values come from `solve` itself: under `vmap` they must have their batch axis where it put it.
        return _sealed(solve)(*primals), jax.jvp(reference, primals, tangents)[1]

    return solve


def _sealed(function: Callable[[Given], Result]) -> Callable[[Given], Result]:
    """Wrap a function that a `custom_jvp` rule calls, so that its own custom rules survive for second derivatives.

    When JAX hoists work out of a scan, it inlines every `custom_jvp` that is not inside a checkpoint. Taking the first
    derivative has removed one checkpoint by then, so there are two.
    """
    return jax.checkpoint(jax.checkpoint(function, prevent_cse=False), prevent_cse=False)
