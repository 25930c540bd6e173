"""Emissions made of other emissions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.emissions.base import Emission, check_are_emissions
from emjax.models.emissions.gaussian import Gaussian
from emjax.models.starts import Start
from emjax.module import PyTree, static
from emjax.structures import logspace


class MixtureParams(NamedTuple):
    """The weights [K, C] of each state's components, and the components' own parameters."""

    weights: Any  # [K, C]
    components: PyTree  # as for K * C states; component c of state k is number k * C + c


class Mixture(Emission):
    """Each state emits from a mixture: by default, of diagonal Gaussians.

    Args:
        components: how many each state has.
        component: their family.
        prior: pseudo-counts for each mixture weight.
    """

    components: int = static(default=2)
    component: Emission = Gaussian()
    _: KW_ONLY
    prior: float = 0.1

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        if not isinstance(self.components, Integral) or self.components < 1:
            raise InputError("a mixture needs at least one component: give their number, and then their emission")
        check_are_emissions(self.component)
        component = self.component if self.columns is None else self.component.replace(columns=self.columns)
        component = component.prepare(data, evidence, state_labels.repeat(self.components))
        return self.replace(component=component, columns=component.columns)

    def encode(self, data: Dataset) -> PyTree:
        return self.component.encode(data)

    def decode(self, sampled: Any) -> Any:
        return self.component.decode(sampled)

    def init(self, key: Array, start: Start) -> MixtureParams:
        state_key, component_key = jax.random.split(key)
        return self._split(component_key, start, self.cluster(state_key, start))

    def cluster(self, key: Array, start: Start) -> Array:
        return self.component.cluster(key, start)

    def estimate(self, start: Start, states: Array) -> MixtureParams:
        return self._split(jax.random.key(0), start, states)

    @property
    def subcomponents(self) -> dict[str, Emission]:
        return {"components": self.component}

    def suits_trials(self, data: Dataset) -> bool:
        return self.component.suits_trials(data)

    def check(self, params: MixtureParams) -> None:
        estimation.check_distributions("mixture weights", params.weights)
        super().check(params)

    def log_prob(self, params: MixtureParams, tokens: PyTree) -> Array:
        return logspace.logsumexp(self._joint(params, tokens))

    def statistics(self, params: MixtureParams, tokens: PyTree, posteriors: Array) -> MixtureParams:
        shares = posteriors[..., None] * jnp.exp(logspace.log_softmax(self._joint(params, tokens)))
        return MixtureParams(
            shares.sum(0), self.component.statistics(params.components, tokens, jax.lax.collapse(shares, 1))
        )

    def m_step(self, params: MixtureParams, statistics: MixtureParams) -> MixtureParams:
        weights = estimation.frequencies(statistics.weights + self.prior, params.weights)
        return MixtureParams(weights, self.component.m_step(params.components, statistics.components))

    def log_prior(self, params: MixtureParams) -> Array:
        return estimation.log_dirichlet(self.prior, params.weights) + self.component.log_prior(params.components)

    @property
    def closed_form(self) -> bool:
        return self.component.closed_form

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = self.component.split()
        return self.replace(component=closed), self.replace(component=rest)

    def trainable(self, params: MixtureParams) -> MixtureParams:
        return MixtureParams(estimation.logits(params.weights), self.component.trainable(params.components))

    def with_trainable(self, params: MixtureParams, trainable: MixtureParams) -> MixtureParams:
        weights = estimation.from_logits(trainable.weights, params.weights)
        return MixtureParams(weights, self.component.with_trainable(params.components, trainable.components))

    def sample(self, params: MixtureParams, key: Array, states: Array) -> PyTree:
        return self.sample_given(params, key, states, None)

    def sample_given(self, params: MixtureParams, key: Array, states: Array, tokens: PyTree) -> PyTree:
        choice_key, value_key = jax.random.split(key)
        choices = jax.random.categorical(choice_key, logspace.log(params.weights)[states])
        return self.component.sample_given(params.components, value_key, states * self.components + choices, tokens)

    def cdf(self, params: MixtureParams, tokens: PyTree) -> np.ndarray:
        each = self.component.cdf(params.components, tokens)
        return np.einsum("nkcd,kc->nkd", each.reshape(len(each), *params.weights.shape, -1), params.weights)

    def shifted(self, params: MixtureParams, steps: MixtureParams) -> MixtureParams:
        weights = estimation.shifted(params.weights, steps.weights)
        return MixtureParams(weights, self.component.shifted(params.components, steps.components))

    def estimates(self, params: MixtureParams, names: Sequence[str]) -> dict[str, Array]:
        found = {f"{self.own_names(names)[0]}.weight": params.weights.ravel()}
        found |= self.component.estimates(params.components, names)
        shared = {name: values for name, values in found.items() if not values.ndim}
        return shared | {
            f"{name}#{component}": values[component :: self.components]
            for name, values in found.items()
            for component in range(self.components * values.ndim)
        }

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.component.discrete

    def free_parameters(self, params: MixtureParams) -> int:
        return estimation.free_entries(params.weights) + self.component.free_parameters(params.components)

    def _joint(self, params: MixtureParams, tokens: PyTree) -> Array:
        scores = self.component.log_prob(params.components, tokens)
        return scores.reshape(-1, *params.weights.shape) + logspace.log(params.weights)

    def _split(self, key: Array, start: Start, states: Array) -> MixtureParams:
        """Cluster each state's tokens into its components."""
        allowed = states.repeat(self.components, 1) > 0
        components = self.component.init(key, start._replace(allowed=allowed, sharpness=1.0))
        return MixtureParams(jnp.full((states.shape[1], self.components), 1 / self.components), components)


class Product(Emission):
    """Factors that are independent given the state. Its parameters are a tuple.

    For numbers, give each factor its `columns`. For words, give each `Categorical` its `view`.
    """

    factors: Sequence[Emission]

    def __post_init__(self) -> None:
        if not self.factors or self.columns is not None:
            raise InputError("a product needs at least one factor, and it is they that have columns")
        object.__setattr__(self, "factors", tuple(self.factors))

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        check_are_emissions(*self.factors)
        return self.replace(factors=[factor.prepare(data, evidence, state_labels) for factor in self.factors])

    def encode(self, data: Dataset) -> tuple:
        return tuple(factor.encode(data) for factor in self.factors)

    def decode(self, sampled: Any) -> Any:
        """Numbers go back to their columns. Views of one token cannot be reconciled, so the first stands for it."""
        if any(factor.columns is None for factor in self.factors):
            return self.factors[0].decode(sampled[0])
        columns = [column for factor in self.factors for column in factor.columns or ()]
        return np.ma.masked_invalid(in_columns(np.ma.column_stack(self._each("decode", sampled)), columns))

    def init(self, key: Array, start: Start) -> tuple:
        if _are_numbers(start.tokens):
            return self.estimate(start, self.cluster(key, start))
        first, tokens = self.factors[0], start.tokens[0]
        params = first.init(key, start._replace(tokens=tokens))
        states = jax.nn.softmax(first.log_prob(params, tokens), where=start.allowed)
        others = zip(self.factors[1:], start.tokens[1:], strict=True)
        return (params, *(factor.estimate(start._replace(tokens=tokens), states) for factor, tokens in others))

    def cluster(self, key: Array, start: Start) -> Array:
        """By all the columns together; or if some are symbols, as the first factor would."""
        if _are_numbers(start.tokens):
            return super().cluster(key, start._replace(tokens=jnp.hstack(start.tokens)))
        return self.factors[0].cluster(key, start._replace(tokens=start.tokens[0]))

    def estimate(self, start: Start, states: Array) -> tuple:
        return self._each(
            "estimate", [start._replace(tokens=part) for part in start.tokens], [states] * len(self.factors)
        )

    def adopt(self, previous: Self, params: tuple) -> tuple:
        return self._each("adopt", previous.factors, params)

    def reported(self, params: tuple) -> tuple:
        return self._each("reported", params)

    def working(self, params: tuple) -> tuple:
        return self._each("working", params)

    def suits_trials(self, data: Dataset) -> bool:
        return all(factor.suits_trials(data) for factor in self.factors)

    def check(self, params: tuple) -> None:
        self._each("check", params)

    def log_prob(self, params: tuple, tokens: tuple) -> Array:
        return jnp.asarray(sum(self._each("log_prob", params, tokens)))

    def statistics(self, params: tuple, tokens: tuple, posteriors: Array) -> tuple:
        return self._each("statistics", params, tokens, [posteriors] * len(self.factors))

    def m_step(self, params: tuple, statistics: tuple) -> tuple:
        return self._each("m_step", params, statistics)

    def recentre(self, statistics: tuple, old: tuple, new: tuple) -> tuple:
        return self._each("recentre", statistics, old, new)

    def log_prior(self, params: tuple) -> Array:
        return jnp.asarray(sum(self._each("log_prior", params)))

    @property
    def closed_form(self) -> bool:
        return all(factor.closed_form for factor in self.factors)

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = zip(*self._each("split"), strict=True)
        return self.replace(factors=closed), self.replace(factors=rest)

    def trainable(self, params: tuple) -> tuple:
        return self._each("trainable", params)

    def with_trainable(self, params: tuple, trainable: tuple) -> tuple:
        return self._each("with_trainable", params, trainable)

    def sample(self, params: tuple, key: Array, states: Array) -> tuple:
        return self._each("sample", params, jax.random.split(key, len(self.factors)), [states] * len(self.factors))

    def sample_given(self, params: tuple, key: Array, states: Array, tokens: tuple | None) -> tuple:
        count = len(self.factors)
        return self._each(
            "sample_given", params, jax.random.split(key, count), [states] * count, tokens or [None] * count
        )

    def cdf(self, params: tuple, tokens: tuple) -> np.ndarray:
        parts = self._each("cdf", params, tokens)
        columns = np.concatenate([f.columns or range(p.shape[-1]) for f, p in zip(self.factors, parts, strict=True)])
        return in_columns(np.concatenate(parts, -1), columns.tolist())

    def shifted(self, params: tuple, steps: tuple) -> tuple:
        return self._each("shifted", params, steps)

    def estimates(self, params: tuple, names: Sequence[str]) -> dict[str, Array]:
        parts = self._each("estimates", params, [names] * len(self.factors))
        return {name: values for part in parts for name, values in part.items()}

    def free_parameters(self, params: tuple) -> int:
        return sum(self._each("free_parameters", params))

    def _each(self, method: str, *per_factor: Any) -> tuple:
        """Call a method of every factor with its own share of each argument."""
        return tuple(getattr(factor, method)(*args) for factor, *args in zip(self.factors, *per_factor, strict=True))


def in_columns(values: Any, columns: Sequence[int] | None) -> np.ndarray:
    """The values [..., columns] in those places among the data's columns, with NaN in the others and where masked."""
    columns = range(values.shape[-1]) if columns is None else columns
    placed = np.full((*values.shape[:-1], max(columns) + 1), np.nan)
    placed[..., list(columns)] = np.ma.filled(values.astype(float), np.nan)
    return placed


def _are_numbers(tokens: tuple) -> bool:
    return all(isinstance(part, jax.Array | np.ndarray) and part.ndim == 2 for part in tokens)
