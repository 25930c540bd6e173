"""Emissions made of other emissions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.emissions.base import Emission, check_are_emissions
from emjax.models.emissions.counts import Bernoulli, Multinomial
from emjax.models.emissions.gaussian import Gaussian
from emjax.models.emissions.regression import Regressed
from emjax.models.starts import Start
from emjax.module import PyTree, static
from emjax.structures import logspace


def _of_parts(method: str) -> Any:
    """A method of `Composite` that only calls that of each part."""
    return lambda composite, *per_part: composite._each(method, *per_part)


class Composite(Emission):
    """Its parameters and its statistics are tuples, with an entry for each of its parts."""

    joined: ClassVar[Any] = tuple  # makes such a tuple from its entries

    @property
    def parts(self) -> Sequence[Emission]:
        raise NotImplementedError

    m_step = _of_parts("m_step")
    recentre = _of_parts("recentre")
    trainable = _of_parts("trainable")
    with_trainable = _of_parts("with_trainable")
    reported = _of_parts("reported")
    working = _of_parts("working")
    shifted = _of_parts("shifted")

    def log_prior(self, params: tuple) -> Array:
        return jnp.asarray(sum(self._each("log_prior", params)))

    def free_parameters(self, params: tuple) -> int:
        return sum(self._each("free_parameters", params))

    def check(self, params: tuple) -> None:
        self._each("check", params)

    def adopt(self, previous: Self, params: tuple) -> tuple:
        return self._each("adopt", previous.parts, params)

    def suits_trials(self, data: Dataset) -> bool:
        return all(part.suits_trials(data) for part in self.parts)

    @property
    def closed_form(self) -> bool:
        return all(part.closed_form for part in self.parts)

    def sample(self, params: tuple, key: Array, states: Array) -> PyTree:
        return self.sample_given(params, key, states, None)

    def _each(self, method: str, *per_part: Any) -> tuple:
        """Call a method of every part with its own share of each argument."""
        shares = zip(self.parts, *per_part, strict=True)
        return self.joined(getattr(part, method)(*args) for part, *args in shares)


class Product(Composite):
    """Factors that are independent given the state. Its parameters are a tuple.

    For numbers, give each factor its `columns`. For words, give each `Categorical` its `view`.
    """

    factors: Sequence[Emission]

    def __post_init__(self) -> None:
        if not self.factors or self.columns is not None:
            raise InputError("a product needs at least one factor, and it is they that have columns")
        object.__setattr__(self, "factors", tuple(self.factors))

    @property
    def parts(self) -> Sequence[Emission]:
        return self.factors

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
        starts = [start._replace(tokens=part) for part in start.tokens]
        return self._each("estimate", starts, [states] * len(starts))

    def log_prob(self, params: tuple, tokens: tuple) -> Array:
        return jnp.asarray(sum(self._each("log_prob", params, tokens)))

    def statistics(self, params: tuple, tokens: tuple, posteriors: Array) -> tuple:
        return self._each("statistics", params, tokens, [posteriors] * len(self.factors))

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = zip(*self._each("split"), strict=True)
        return self.replace(factors=closed), self.replace(factors=rest)

    def sample_given(self, params: tuple, key: Array, states: Array, tokens: tuple | None) -> tuple:
        keys = jax.random.split(key, len(params))
        return self._each("sample_given", params, keys, [states] * len(params), tokens or [None] * len(params))

    def cdf(self, params: tuple, tokens: tuple) -> np.ndarray:
        parts = self._each("cdf", params, tokens)
        columns = np.concatenate([f.columns or range(p.shape[-1]) for f, p in zip(self.factors, parts, strict=True)])
        return in_columns(np.concatenate(parts, -1), columns.tolist())

    def estimates(self, params: tuple, names: Sequence[str]) -> dict[str, Array]:
        parts = self._each("estimates", params, [names] * len(self.factors))
        return {name: values for part in parts for name, values in part.items()}


class MixtureParams(NamedTuple):
    """The weights [K, C] of each state's components, and the components' own parameters."""

    weights: Any  # [K, C]
    components: PyTree  # as for K * C states; component c of state k is number k * C + c


class Weights(Multinomial):
    """A state emits the choice of a component."""

    def trainable(self, params: Array) -> Array:
        return estimation.logits(params)

    def with_trainable(self, params: Array, trainable: Array) -> Array:
        return estimation.from_logits(trainable, params)

    def check(self, params: Array) -> None:
        estimation.check_distributions("mixture weights", params)


class Mixture(Composite):
    """Each state emits from a mixture: by default, of diagonal Gaussians.

    Args:
        components: how many each state has.
        component: their family.
        prior: pseudo-counts for each mixture weight.
    """

    joined = MixtureParams._make

    components: int = static(default=2)
    component: Emission = Gaussian()
    _: KW_ONLY
    prior: float = 0.1

    @property
    def parts(self) -> Sequence[Emission]:
        return Weights(self.prior, typical=1), self.component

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

    def log_prob(self, params: MixtureParams, tokens: PyTree) -> Array:
        return logspace.logsumexp(self._joint(params, tokens))

    def statistics(self, params: MixtureParams, tokens: PyTree, posteriors: Array) -> MixtureParams:
        shares = posteriors[..., None] * jnp.exp(logspace.log_softmax(self._joint(params, tokens)))
        components = self.component.statistics(params.components, tokens, jax.lax.collapse(shares, 1))
        return MixtureParams((shares.sum(0), None), components)

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = self.component.split()
        return self.replace(component=closed), self.replace(component=rest)

    def sample_given(self, params: MixtureParams, key: Array, states: Array, tokens: PyTree) -> PyTree:
        choice_key, value_key = jax.random.split(key)
        choices = jax.random.categorical(choice_key, logspace.log(params.weights)[states])
        return self.component.sample_given(params.components, value_key, states * self.components + choices, tokens)

    def cdf(self, params: MixtureParams, tokens: PyTree) -> np.ndarray:
        each = self.component.cdf(params.components, tokens)
        return np.einsum("nkcd,kc->nkd", each.reshape(len(each), *params.weights.shape, -1), params.weights)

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

    def _joint(self, params: MixtureParams, tokens: PyTree) -> Array:
        scores = self.component.log_prob(params.components, tokens)
        return scores.reshape(-1, *params.weights.shape) + logspace.log(params.weights)

    def _split(self, key: Array, start: Start, states: Array) -> MixtureParams:
        """Cluster each state's tokens into its components."""
        allowed = states.repeat(self.components, 1) > 0
        components = self.component.init(key, start._replace(allowed=allowed, sharpness=1.0))
        return MixtureParams(jnp.full((states.shape[1], self.components), 1 / self.components), components)


class ZeroInflatedParams(NamedTuple):
    """Each state's mass at zero, and the parameters of the emission for the rest."""

    zero: Any  # [K]
    rest: PyTree


class Flagged(NamedTuple):
    sign: Any  # [N]: of the value, or NaN if it is missing
    rest: PyTree  # what the other emission makes of it


class Mass(Bernoulli):
    """A state emits the choice of the mass at zero. The parameters are [K]."""

    def trainable(self, params: Array) -> Array:
        return estimation.logits(params) - estimation.logits(1 - params)

    def with_trainable(self, params: Array, trainable: Array) -> Array:
        return jnp.where(params > 0, jax.nn.sigmoid(trainable), 0)


class ZeroInflated(Composite):
    """With some probability exactly 0, and otherwise a draw from `emission`.

    An emission of counts may give further zeros. To one of real numbers a zero is a missing value, also as a lag.

    Args:
        emission: of one column.
        prior: pseudo-counts for zeros and for the rest.
    """

    joined = ZeroInflatedParams._make

    emission: Emission
    _: KW_ONLY
    prior: float = 1e-4

    @property
    def parts(self) -> Sequence[Emission]:
        return Mass(2 * self.prior, typical=0.5), self.emission

    def log_prob(self, params: ZeroInflatedParams, tokens: Flagged) -> Array:
        return jnp.where(jnp.isnan(tokens.sign)[:, None], 0, logspace.logsumexp(self._joint(params, tokens), 0))

    def statistics(self, params: ZeroInflatedParams, tokens: Flagged, posteriors: Array) -> ZeroInflatedParams:
        posteriors = jnp.where(jnp.isnan(tokens.sign)[:, None], 0, posteriors)
        shares = posteriors[None] * jnp.exp(logspace.log_softmax(self._joint(params, tokens), 0))
        rest = self.emission.statistics(params.rest, tokens.rest, shares[1])
        return ZeroInflatedParams((shares[0].sum(0), posteriors.sum(0)), rest)

    def _joint(self, params: ZeroInflatedParams, tokens: Flagged) -> Array:
        """[2, N, K]: the value comes from the mass, or from the rest."""
        is_zero = (tokens.sign == 0)[:, None]
        rest = logspace.log(1 - params.zero)[None] + self.emission.log_prob(params.rest, tokens.rest)
        rest = rest if self.emission.discrete else rest + logspace.forbid(~is_zero)
        return jnp.stack([logspace.log(params.zero)[None] + logspace.forbid(is_zero), rest])

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        check_are_emissions(self.emission)
        emission = self.emission if self.columns is None else self.emission.replace(columns=self.columns)
        if emission.numbers(data).shape[1] != 1:
            raise InputError("a mass at zero is for one column; give it `columns`, and join several in a Product")
        emission = emission.prepare(self._for_rest(data), evidence, state_labels)
        return self.replace(emission=emission, columns=emission.columns)

    def encode(self, data: Dataset) -> Flagged:
        rest = self.emission.encode(self._for_rest(data))
        sign = np.sign(self.numbers(data)[:, 0].astype(float))
        if self.emission.discrete and isinstance(rest, Regressed):
            sign[np.isnan(rest.values[:, 0])] = np.nan  # without its lags, the chance of a zero is not known
        return Flagged(sign, rest)

    def decode(self, sampled: Flagged) -> Any:
        return np.where(sampled.sign[:, None] == 0, 0, self.emission.decode(sampled.rest))

    def _for_rest(self, data: Dataset) -> Dataset:
        if self.emission.discrete or not (data.numbers() == 0).any():
            return data
        return data.replace(observations=np.where(data.numbers() == 0, np.nan, data.numbers()))

    def cluster(self, key: Array, start: Start) -> Array:
        return self.emission.cluster(key, start._replace(tokens=start.tokens.rest))

    def estimate(self, start: Start, states: Array) -> ZeroInflatedParams:
        zeros = estimation.weighted_sums(states, (start.tokens.sign == 0)[:, None] / (1 + self.emission.discrete))
        rest = self.emission.estimate(start._replace(tokens=start.tokens.rest), states)
        return ZeroInflatedParams((zeros[:, 0] + 0.5) / (states.sum(0) + 1), rest)

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = self.emission.split()
        return self.replace(emission=closed), self.replace(emission=rest)

    def sample_given(self, params: ZeroInflatedParams, key: Array, states: Array, tokens: Flagged | None) -> Flagged:
        zero_key, rest_key = jax.random.split(key)
        rest = self.emission.sample_given(params.rest, rest_key, states, tokens and tokens.rest)
        return Flagged(~jax.random.bernoulli(zero_key, params.zero[states]), rest)

    def cdf(self, params: ZeroInflatedParams, tokens: Flagged) -> np.ndarray:
        """A zero gets the middle of its jump. For real numbers that takes the rest to be positive."""
        zero, sign = np.asarray(params.zero)[:, None], tokens.sign[:, None, None]
        rest = self.emission.cdf(params.rest, tokens.rest)
        return zero * (sign + 1) / 2 + (1 - zero) * np.where((sign == 0) & (not self.emission.discrete), 0, rest)

    def estimates(self, params: ZeroInflatedParams, names: Sequence[str]) -> dict[str, Array]:
        return self.emission.estimates(params.rest, names) | {f"{self.own_names(names)[0]}.zero": params.zero}


def in_columns(values: Any, columns: Sequence[int] | None) -> np.ndarray:
    """The values [..., columns] in those places among the data's columns, with NaN in the others and where masked."""
    columns = range(values.shape[-1]) if columns is None else columns
    placed = np.full((*values.shape[:-1], max(columns) + 1), np.nan)
    placed[..., list(columns)] = np.ma.filled(values.astype(float), np.nan)
    return placed


def _are_numbers(tokens: tuple) -> bool:
    return all(isinstance(part, jax.Array | np.ndarray) and part.ndim == 2 for part in tokens)
