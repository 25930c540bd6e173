"""A mass at zero beside any emission of one column."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.emissions.base import Emission, Regressed, check_are_emissions
from emjax.models.starts import Start
from emjax.module import PyTree
from emjax.structures import logspace


class ZeroInflatedParams(NamedTuple):
    """Each state's mass at zero, and the parameters of the emission for the rest."""

    zero: Any  # [K]
    rest: PyTree


class Flagged(NamedTuple):
    sign: Any  # [N]: of the value, or NaN if it is missing
    rest: PyTree  # what the other emission makes of it


class ZeroInflated(Emission):
    """With some probability exactly 0, and otherwise a draw from `emission`.

    An emission of counts may give further zeros. To one of real numbers a zero is a missing value, also as a lag.

    Args:
        emission: of one column.
        prior: pseudo-counts for zeros and for the rest.
    """

    emission: Emission
    _: KW_ONLY
    prior: float = 1e-4

    def log_prob(self, params: ZeroInflatedParams, tokens: Flagged) -> Array:
        return jnp.where(jnp.isnan(tokens.sign)[:, None], 0, logspace.logsumexp(self._joint(params, tokens), 0))

    def statistics(self, params: ZeroInflatedParams, tokens: Flagged, posteriors: Array) -> ZeroInflatedParams:
        posteriors = jnp.where(jnp.isnan(tokens.sign)[:, None], 0, posteriors)
        shares = posteriors[None] * jnp.exp(logspace.log_softmax(self._joint(params, tokens), 0))
        return ZeroInflatedParams(shares.sum(1), self.emission.statistics(params.rest, tokens.rest, shares[1]))

    def m_step(self, params: ZeroInflatedParams, statistics: ZeroInflatedParams) -> ZeroInflatedParams:
        zero = estimation.frequencies(statistics.zero + self.prior, jnp.stack([params.zero, 1 - params.zero]), 0)[0]
        # Rounding up to 1 would rule out every other value for good.
        zero = jnp.minimum(zero, 1 - jnp.finfo(zero.dtype).eps)
        return ZeroInflatedParams(zero, self.emission.m_step(params.rest, statistics.rest))

    def log_prior(self, params: ZeroInflatedParams) -> Array:
        own = estimation.log_dirichlet(self.prior, jnp.stack([params.zero, 1 - params.zero]))
        return own + self.emission.log_prior(params.rest)

    def _joint(self, params: ZeroInflatedParams, tokens: Flagged) -> Array:
        """[2, N, K]: the value comes from the mass, or from the rest."""
        is_zero = (tokens.sign == 0)[:, None]
        rest = logspace.log(1 - params.zero)[None] + self.emission.log_prob(params.rest, tokens.rest)
        rest = rest if self.emission.discrete else rest + logspace.forbid(~is_zero)
        return jnp.stack([logspace.log(params.zero)[None] + logspace.forbid(is_zero), rest])

    @property
    def subcomponents(self) -> dict[str, Emission]:
        return {"rest": self.emission}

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

    def check(self, params: ZeroInflatedParams) -> None:
        if ((params.zero < 0) | (params.zero > 1)).any():
            raise InputError("the mass at zero must be from 0 to 1")
        super().check(params)

    @property
    def closed_form(self) -> bool:
        return self.emission.closed_form

    def split(self) -> tuple[Emission, Emission]:
        closed, rest = self.emission.split()
        return self.replace(emission=closed), self.replace(emission=rest)

    def trainable(self, params: ZeroInflatedParams) -> ZeroInflatedParams:
        logits = estimation.logits(params.zero) - estimation.logits(1 - params.zero)
        return ZeroInflatedParams(logits, self.emission.trainable(params.rest))

    def with_trainable(self, params: ZeroInflatedParams, trainable: ZeroInflatedParams) -> ZeroInflatedParams:
        zero = jnp.where(params.zero > 0, jax.nn.sigmoid(trainable.zero), 0)
        return ZeroInflatedParams(zero, self.emission.with_trainable(params.rest, trainable.rest))

    def free_parameters(self, params: ZeroInflatedParams) -> int:
        return int((params.zero > 0).sum()) + self.emission.free_parameters(params.rest)

    def sample(self, params: ZeroInflatedParams, key: Array, states: Array) -> Flagged:
        return self.sample_given(params, key, states, None)

    def sample_given(self, params: ZeroInflatedParams, key: Array, states: Array, tokens: Flagged | None) -> Flagged:
        zero_key, rest_key = jax.random.split(key)
        rest = self.emission.sample_given(params.rest, rest_key, states, tokens and tokens.rest)
        return Flagged(~jax.random.bernoulli(zero_key, params.zero[states]), rest)

    def cdf(self, params: ZeroInflatedParams, tokens: Flagged) -> np.ndarray:
        """A zero gets the middle of its jump. For real numbers that takes the rest to be positive."""
        zero, sign = np.asarray(params.zero)[:, None], tokens.sign[:, None, None]
        rest = self.emission.cdf(params.rest, tokens.rest)
        return zero * (sign + 1) / 2 + (1 - zero) * np.where((sign == 0) & (not self.emission.discrete), 0, rest)

    def shifted(self, params: ZeroInflatedParams, steps: ZeroInflatedParams) -> ZeroInflatedParams:
        zero = estimation.shifted_chance(params.zero, steps.zero)
        return ZeroInflatedParams(zero, self.emission.shifted(params.rest, steps.rest))

    def estimates(self, params: ZeroInflatedParams, names: Sequence[str]) -> dict[str, Array]:
        return self.emission.estimates(params.rest, names) | {f"{self.own_names(names)[0]}.zero": params.zero}
