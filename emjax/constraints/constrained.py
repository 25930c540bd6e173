"""A chain under rules."""

import math
import warnings
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from emjax.constraints.kernels import beam, fast_trellis, search, trellis
from emjax.constraints.kernels.problem import Problem
from emjax.constraints.kernels.segments import Segments
from emjax.constraints.kernels.trellis import Trellis
from emjax.constraints.tables import AutomatonTables, LocalTables, fold, sizes
from emjax.errors import InputError
from emjax.module import static
from emjax.structures import Chain, ChainScores, Structure, hardware, logspace
from emjax.structures.base import Scores

MAX_EXACT_STATES = 1024
WIDTH = 16
MAX_PRUNED_CELLS = 2**30  # 4 GB


class PrunedWarning(UserWarning):
    """A result comes from a pruned pass."""


class ConstrainedScores(NamedTuple):
    """A chain's scores and each rule's score for one violation; as marginals, each rule's expected violations."""

    unary: Any = None
    transition: Any = None
    start: Any = None
    end: Any = None
    violations: Any = None


class Precision(NamedTuple):
    """When marginals stop being exact, and what happens then. `compile_rules` explains the fields."""

    exact: bool | None = None
    max_states: int = MAX_EXACT_STATES
    width: int = WIDTH


class ConstrainedChain(Structure):
    """A chain times rules: score(y) = chain.score(y) - sum over rules of penalty * violations(y).

    Make one with `constrain` or `CompiledRules.apply`. The penalties are scores like any other, so `scale` tempers soft
    rules and leaves hard ones, and the marginals hold the expected violations. `argmax`, `top_k` and `score` are always
    exact; the other methods are if `exact` is true.
    """

    chain: Chain
    weights: Array  # [rules]: minus the penalties
    local: tuple[LocalTables, ...] = ()
    automata: tuple[AutomatonTables, ...] = ()
    live: tuple[Array, Array] | None = None  # the only states that hard rules leave, and which entries are not padding
    precision: Precision = static(default=Precision())

    @classmethod
    def of(cls, structure: Structure) -> "ConstrainedChain":
        """A chain as one under no rules, and a constrained chain as it is."""
        if isinstance(structure, ConstrainedChain):
            return structure
        if not isinstance(structure, Chain):
            raise InputError(f"rules apply to a Chain, not to a {type(structure).__name__}")
        return cls(structure, jnp.zeros(0))

    @property
    def states(self) -> int:
        """The size of the automaton that an exact step runs through."""
        return math.prod(sizes(self.automata))

    @property
    def exact(self) -> bool:
        """False if the log partition, the marginals and samples come from a pruned pass."""
        return not self.automata or self.states <= self.precision.max_states

    @property
    def scores(self) -> ConstrainedScores:
        scores = self.chain.scores
        return ConstrainedScores(*scores, jnp.asarray(self.weights, scores.unary.dtype))

    def with_scores(self, scores: ConstrainedScores) -> Self:
        return self.replace(chain=self.chain.with_scores(ChainScores(*scores[:-1])), weights=scores.violations)

    def with_penalties(self, penalties: ArrayLike) -> Self:
        """Other finite penalties [rules], of either sign, for the soft rules and expectations. Hard rules stay hard."""
        return self.replace(weights=jnp.where(self.weights == -jnp.inf, -jnp.inf, -jnp.asarray(penalties)))

    def infer(self) -> tuple[Array, ConstrainedScores]:
        self._warn_if_pruned()
        return self._infer()

    def log_normalisers(self) -> Array:
        """Terms [T] that sum to the log partition."""
        self._warn_if_pruned()
        return self._solve()[0] if self.automata else self._folded().log_normalisers()

    def filtered(self) -> Array:
        """The marginals [T, K] of each step given the steps up to it. What is charged at the end plays no part."""
        self._warn_if_pruned()
        return self._filtered()

    def sample(self, key: Array) -> Array:
        self._warn_if_pruned()
        return self._sample(key)

    @jax.jit
    def argmax(self) -> Array:
        return self._decode(1)[0][0] if self.automata else self._folded().argmax()

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        if not self.automata:
            return self._folded().top_k(k)
        labels, found = self._decode(k)
        scores = jnp.where(found, jax.vmap(self.score)(labels), -jnp.inf)
        order = jnp.argsort(-scores)  # ties may have rounded differently
        return labels[order], scores[order]

    @partial(jax.jit, static_argnames="width")
    def beam_search(self, width: int) -> Array:
        """The best labelling that a beam finds; or, if that finds none that the hard rules allow, the exact best."""
        labels, _ = trellis.top_k(self._pruned(jax.lax.stop_gradient(self._problem()), width), 1)
        return self._as_states(labels[0])

    def match(self, targets: Array, membership: Array) -> Array:
        if self.automata:
            raise InputError("labels with probabilities can be combined with local rules only")
        return self._folded().match(targets, membership)

    @jax.jit
    def indicators(self, labels: Array) -> ConstrainedScores:
        labels = jnp.asarray(labels)
        used = self._from_folded(self._folded().indicators(labels))
        violations = used.violations
        for tables in self.automata:
            violations = violations.at[tables.rule].add(tables.count(labels, self.chain._positions().real))
        return used._replace(violations=violations)

    @jax.jit
    def score(self, labels: Array) -> Array:
        return self.chain.score(labels) + logspace.inner(self.indicators(labels).violations, self.scores.violations)

    def kl(self, other: Structure) -> Array:
        """KL(self || other), where `other` is a plain chain or one under the same rules."""
        if isinstance(other, Chain):
            free = jnp.zeros_like(self.scores.violations)
            other = ConstrainedChain(other, free)
        return super().kl(other)  # type: ignore[arg-type]

    def problem(self) -> Problem:
        """The chain with its local rules folded in, beside the automata."""
        return Problem.of(self._folded(), self.automata, self.scores.violations)

    def _as_record(self, scores: Scores | ArrayLike) -> ConstrainedScores:
        return ConstrainedScores(*super()._as_record(scores))

    def _folded(self) -> Chain:
        return fold(self.chain, self.local, self.scores.violations)

    def _from_folded(self, marginals: ChainScores) -> ConstrainedScores:
        """Folding is linear in the scores, so its transpose takes marginals back."""
        _, transpose = jax.vjp(lambda scores: self.with_scores(scores)._folded().scores, self.scores)
        return transpose(marginals)[0]

    def _problem(self) -> Problem:
        """The problem over the live states only."""
        return self.problem() if self.live is None else self.problem().over(*self.live)

    def _as_states(self, labels: Array) -> Array:
        """Labellings [..., T] of `_problem` as those of the chain."""
        labels = labels[..., : len(self.scores.unary)]
        if self.live is None:
            return labels
        return jnp.where(jnp.broadcast_to(self.chain._positions().real, labels.shape), self.live[0][labels], 0)

    def _trellis(self, problem: Problem) -> Trellis:
        if self.exact:
            return problem.product(sizes(self.automata))
        return self._pruned(problem, self.precision.width)

    def _is_long(self, problem: Problem) -> bool:
        """Whether the exact product is too large to hold for all the steps at once."""
        return self.exact and problem.unary.size * self.states > hardware.MOST_ARCS

    def _pruned(self, problem: Problem, width: int) -> Trellis:
        (steps, labels), (automata, classes, states, _) = problem.unary.shape, problem.next.shape
        if (cells := steps * automata * states * (labels + classes * width)) > MAX_PRUNED_CELLS:
            raise InputError(
                f"a beam over {steps:,} tokens under these rules needs {cells:,} numbers, past the limit of "
                f"{MAX_PRUNED_CELLS:,}; cut the example up, or use smaller rules"
            )
        return beam.pruned(problem, width, dead_ends=any(tables.hard for tables in self.automata))

    def _decode(self, k: int) -> tuple[Array, Array]:
        problem = jax.lax.stop_gradient(self._problem())
        if self._is_long(problem):
            labels, found = Segments(problem, sizes(self.automata)).top_k(k)
        elif self.exact:
            labels, found = trellis.top_k(self._trellis(problem), k)
        else:
            labels, found = problem.on_host(partial(search.top_k, k=k), k)
        return self._as_states(labels), found

    @jax.jit
    def _solve(self) -> tuple[Array, ConstrainedScores]:
        def build(scores: ConstrainedScores) -> tuple[tuple[Array, Array], Trellis]:
            built = self._trellis(self.with_scores(scores)._problem())
            return (built.arcs, built.bank), built

        def in_segments(scores: ConstrainedScores) -> tuple[Array, Array]:
            _, log_normalisers = Segments(self.with_scores(scores)._problem(), sizes(self.automata)).forward()
            return logspace.or_zero(log_normalisers.sum()), log_normalisers

        if self._is_long(self._problem()):
            return jax.grad(in_segments, has_aux=True)(self.scores)[::-1]
        _, transpose, built = jax.vjp(build, self.scores, has_aux=True)
        flow = (trellis.solve if self.chain.kernel == "log" else fast_trellis.solve)(built)
        return flow.log_normalisers[: len(self.scores.unary)], transpose(flow[1:])[0]

    @jax.jit
    def _infer(self) -> tuple[Array, ConstrainedScores]:
        if self.automata:
            log_normalisers, marginals = self._solve()
            return log_normalisers.sum(), marginals
        log_partition, folded = self._folded().infer()
        return log_partition, self._from_folded(folded)

    @jax.jit
    def _filtered(self) -> Array:
        chain = self._folded().replace(end=None)
        if not self.automata:
            return chain.filtered()
        problem = Problem.of(chain, self.automata, self.scores.violations)
        problem = problem._replace(final=jnp.zeros_like(problem.final))
        if self._is_long(problem):
            filtered, _ = Segments(problem, sizes(self.automata)).forward()
        else:
            filtered = jnp.exp(trellis.forward(self._trellis(problem))[0]).sum(1)
        return jnp.where(problem.real[:, None], filtered, 0)[: len(self.scores.unary)]

    @jax.jit
    def _sample(self, key: Array) -> Array:
        if not self.automata:
            return self._folded().sample(key)
        if self._is_long(problem := jax.lax.stop_gradient(self._problem())):
            return self._as_states(Segments(problem, sizes(self.automata)).sample(key))
        return self._as_states(trellis.sample(self._trellis(problem), key))

    def _warn_if_pruned(self) -> None:
        if not self.exact and self.precision.exact is None:
            message = (
                f"these rules need over {self.precision.max_states:,} automaton states, so this result comes from the "
                f"best {self.precision.width} at each step; pass exact=False to accept that"
            )
            warnings.warn(message, PrunedWarning, stacklevel=3)
