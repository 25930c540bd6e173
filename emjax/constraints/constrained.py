"""A chain under rules that may need automata, and the choice of how to run them."""

import math
import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.constraints import beam, search
from emjax.constraints.product import Product, Segments, walks
from emjax.constraints.tables import AutomatonTables, sizes
from emjax.errors import InputError
from emjax.module import static
from emjax.structures import Chain, Structure, forward_backward, hardware, logspace, scaled
from emjax.structures.forward_backward import Lattice
from emjax.structures.penalised import Penalised

MAX_EXACT_STATES = 1024
WIDTH = 16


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


class ConstrainedChain(Penalised[Chain]):
    """A chain times rules: score(y) = chain.score(y) - sum over rules of penalty * violations(y).

    Make one with `constrain` or `CompiledRules.apply`. Local rules fold into the chain, as in any `Penalised`
    structure, and the others are automata that multiply it. `argmax`, `top_k` and `score` are always exact; the other
    methods are if `exact` is true.
    """

    automata: tuple[AutomatonTables, ...] = ()
    live: tuple[Array, Array] | None = None  # the only states that hard rules leave, and which entries are not padding
    precision: Precision = static(default=Precision())

    @classmethod
    def of(cls, structure: Structure) -> "ConstrainedChain":
        """A chain as one under no rules, and a constrained chain as it is."""
        if isinstance(structure, ConstrainedChain):
            return structure
        if not isinstance(structure, Chain):
            raise InputError(f"this needs a Chain, not a {type(structure).__name__}")
        return cls(structure, jnp.zeros(0))

    @property
    def chain(self) -> Chain:
        """The chain without the rules."""
        return self.structure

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
        return ConstrainedScores(*super().scores)

    def infer(self) -> tuple[Array, ConstrainedScores]:  # type: ignore[override]
        if not self.automata:
            return super().infer()
        self._warn_if_pruned()
        log_normalisers, marginals = self._solve()
        return log_normalisers.sum(), marginals

    def log_normalisers(self) -> Array:
        """Terms [T] that sum to the log partition."""
        self._warn_if_pruned()
        return self._solve()[0] if self.automata else self.folded().log_normalisers()

    def filtered(self) -> Array:
        """The marginals [T, K] of each step given the steps up to it. What is charged at the end plays no part."""
        self._warn_if_pruned()
        return self._filtered() if self.automata else self.folded().filtered()

    def sample(self, key: Array) -> Array:  # type: ignore[override]
        self._warn_if_pruned()
        return self._walks(1, key)[0][0] if self.automata else super().sample(key)

    @jax.jit
    def argmax(self) -> Array:
        return self._walks(1)[0][0] if self.automata else super().argmax()

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        if not self.automata:
            return super().top_k(k)
        labels, found = self._walks(k)
        scores = jnp.where(found, jax.vmap(self.score)(labels), -jnp.inf)
        order = jnp.argsort(-scores)  # ties may have rounded differently
        return labels[order], scores[order]

    @partial(jax.jit, static_argnames="width")
    def beam_search(self, width: int) -> Array:
        """The best labelling that a beam finds; or, if that finds none that the hard rules allow, the exact best."""
        labels, _ = walks(self._pruned(jax.lax.stop_gradient(self._live_product()), width), 1)
        return self._as_states(labels[0])

    def match(self, targets: Array, membership: Array) -> Array:
        if self.automata:
            raise InputError("labels with probabilities can be combined with local rules only")
        return super().match(targets, membership)

    @jax.jit
    def indicators(self, labels: Array) -> ConstrainedScores:
        used = super().indicators(labels)
        return used._replace(violations=used.violations + self._automaton_violations(labels))

    @jax.jit
    def score(self, labels: Array) -> Array:
        return super().score(labels) + logspace.inner(self._automaton_violations(labels), self.scores.violations)

    def problem(self) -> Product:
        """What a decoder has to solve: the chain with its local rules folded in, beside the automata."""
        return Product.of(self.folded(), self.automata, self.scores.violations)

    def _automaton_violations(self, labels: Array) -> Array:
        violations = jnp.zeros_like(self.scores.violations)
        for tables in self.automata:
            violations = violations.at[tables.rule].add(tables.count(jnp.asarray(labels), self.masks().real))
        return violations

    def _live_product(self) -> Product:
        return self.problem() if self.live is None else self.problem().over(*self.live)

    def _as_states(self, labels: Array) -> Array:
        """Labellings [..., T] of `_live_product` as those of the chain."""
        labels = labels[..., : len(self.scores.unary)]
        if self.live is None:
            return labels
        return jnp.where(jnp.broadcast_to(self.masks().real, labels.shape), self.live[0][labels], 0)

    def _is_long(self, product: Product) -> bool:
        """Whether the exact product is too large to hold for all the steps at once."""
        return self.exact and product.unary.size * self.states > hardware.MOST_ARCS

    def _lattice(self, product: Product) -> Lattice:
        if self.exact:
            return product.multiplied_out(sizes(self.automata))
        return self._pruned(product, self.precision.width)

    def _pruned(self, product: Product, width: int) -> Lattice:
        return beam.pruned(product, width, dead_ends=any(tables.hard for tables in self.automata))

    @partial(jax.jit, static_argnames="k")
    def _walks(self, k: int, key: Array | None = None) -> tuple[Array, Array]:
        product = jax.lax.stop_gradient(self._live_product())
        if self._is_long(product):
            labels, found = Segments(product, sizes(self.automata)).walks(k, key)
        elif self.exact or key is not None:
            labels, found = walks(self._lattice(product), k, key)
        else:
            labels, found = search.top_k(product, k)
        return self._as_states(labels), found

    @jax.jit
    def _solve(self) -> tuple[Array, ConstrainedScores]:
        """Log normalisers and marginals. Building a lattice is linear, so its transpose takes marginals back."""

        def build(scores: ConstrainedScores) -> tuple[tuple[Array, Array], Lattice]:
            lattice = self._lattice(self.with_scores(scores)._live_product())
            return (lattice.unary, lattice.bank), lattice

        def in_segments(scores: ConstrainedScores) -> tuple[Array, Array]:
            _, log_normalisers = Segments(self.with_scores(scores)._live_product(), sizes(self.automata)).forward()
            return logspace.or_zero(log_normalisers.sum()), log_normalisers

        if self._is_long(self._live_product()):
            return jax.grad(in_segments, has_aux=True)(self.scores)[::-1]
        _, transpose, lattice = jax.vjp(build, self.scores, has_aux=True)
        log_normalisers, arcs, bank = (forward_backward if self.chain.kernel == "log" else scaled).solve(lattice)
        return log_normalisers[: len(self.scores.unary)], transpose((arcs, bank))[0]

    @jax.jit
    def _filtered(self) -> Array:
        product = Product.of(self.folded().replace(end=None), self.automata, self.scores.violations)
        product = product._replace(final=jnp.zeros_like(product.final))
        if self._is_long(product):
            filtered, _ = Segments(product, sizes(self.automata)).forward()
        else:
            filtered = jnp.exp(forward_backward.forward(self._lattice(product)).filtered).sum(1)
        return jnp.where(product.real[:, None], filtered, 0)[: len(self.scores.unary)]

    def _warn_if_pruned(self) -> None:
        if not self.exact and self.precision.exact is None:
            message = (
                f"these rules need over {self.precision.max_states:,} automaton states, so this result comes from the "
                f"best {self.precision.width} at each step; pass exact=False to accept that"
            )
            warnings.warn(message, PrunedWarning, stacklevel=3)
