"""A chain under rules that may need automata, the choice of how to run them, and other ways to decode it.

Those are functions from a chain, constrained or not, to a labelling. They run under `jit` and `vmap`.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.constraints import beam, search
from emjax.constraints.arguments import checked_bounds, checked_number, checked_whole, limits
from emjax.constraints.automata import Alphabet
from emjax.constraints.product import AutomatonTables, Product, Segments, sizes, walks
from emjax.errors import InputError
from emjax.module import Module, static
from emjax.structures import Chain, Structure, forward_backward, hardware, logspace, scaled
from emjax.structures.chain import PackedChains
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


class BeamSearch(Module):
    width: int = static(default=WIDTH)

    def __call__(self, structure: Structure) -> Array:
        return _one_example(structure).beam_search(self.width)


class LinearConstraint(Module):
    weights: Any  # pairs of a name and its weight, or an array [K] or [T, K]
    at_least: float | None = None
    at_most: float | None = None


class IntegerProgram(Module):
    weights: tuple[Array, ...]  # each [K] or [T, K]
    bounds: Array  # [constraints, 2]

    def __call__(self, structure: Structure) -> Array:
        constrained = _one_example(structure)
        steps, states = constrained.scores.unary.shape
        for each in self.weights:
            if each.shape[-1] != states:
                raise InputError(f"a linear constraint has weights for {each.shape[-1]} states, the chain has {states}")
        labels, found = search.decode_on_host(
            search.by_integer_program, constrained.problem(), 1, self.weights, self.bounds
        )
        return jnp.where(found[0] | ~constrained.masks().real, labels[0, :steps], -1)


def beam_search(width: int = WIDTH) -> BeamSearch:
    """Decode with a beam. The result may not be the best, but it keeps the hard rules if any labelling does."""
    return BeamSearch(checked_whole("width", width, 1))


def linear(
    weights: Mapping[str, float] | ArrayLike, at_least: float | None = None, at_most: float | None = None
) -> LinearConstraint:
    """Bound the sum over positions of the weight of each position's label, in an `integer_program`.

    `weights` maps names to weights, or is an array [K] or [T, K]. Positions past its last row weigh nothing.
    """
    bounds = checked_bounds(at_least, at_most)
    if isinstance(weights, Mapping):
        return LinearConstraint(tuple((name, checked_number("a weight", w)) for name, w in weights.items()), *bounds)
    array = np.asarray(weights)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not np.isfinite(array).all():
        raise InputError("weights must map names to numbers, or be finite numbers of shape [K] or [T, K]")
    return LinearConstraint(array.astype(float), *bounds)


def integer_program(
    *constraints: LinearConstraint, labels: Sequence[str] | None = None, state_labels: Sequence[int] | None = None
) -> IntegerProgram:
    """Decode exactly with HiGHS, under these constraints and the structure's own rules.

    Where nothing satisfies them, every label is -1, which scores -inf. Weights given by name need `labels`.

    >>> from emjax.structures import Chain
    >>> chain = Chain(jnp.array([[2.0, 0.0], [1.0, 0.0], [3.0, 0.0]]), jnp.zeros((2, 2)))
    >>> integer_program(linear({"b": 1, "a": -1}, at_least=0), labels=["a", "b"])(chain).tolist()
    [1, 1, 0]
    """

    def over_states(constraint: LinearConstraint) -> Any:
        if not isinstance(constraint, LinearConstraint):
            raise InputError(f"expected C.linear(...), not {constraint!r}; other rules go on the structure")
        if not isinstance(constraint.weights, tuple):
            return constraint.weights
        if labels is None:
            raise InputError("weights given by name need labels=[...]")
        alphabet = Alphabet.of(labels)
        if unmarked := [name for name, _ in constraint.weights if alphabet.opens_inside(name)]:
            raise InputError(f"no label marks the start of each {unmarked[0]} span, so count them with C.count")
        weights = sum((weight * alphabet.openers(name) for name, weight in constraint.weights), np.zeros(len(labels)))
        return weights[alphabet.lift(state_labels)]

    weights = tuple(map(over_states, constraints))
    bounds: Any = np.reshape([limits(each.at_least, each.at_most) for each in constraints], (-1, 2))
    return IntegerProgram(weights, bounds)


def _one_example(structure: Structure) -> ConstrainedChain:
    constrained = ConstrainedChain.of(structure)
    if isinstance(constrained.chain, PackedChains):
        raise InputError("beam search and integer programs decode one example at a time, not packed chains")
    return constrained
