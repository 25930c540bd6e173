"""Emissions of flags and counts. Their parameters are one array, [K, D]."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.special import gammaln

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation, measurements
from emjax.models.emissions.base import Emission, observed, refuse, refuse_partly_missing
from emjax.structures import logspace

STRAY_GAP = 3 * measurements.STRAY_GAP  # small counts have gaps by chance, and bursts are often what is sought


class Counts(Emission):
    """What the three share: the estimate is a state's mean count, with `prior` pseudo-observations.

    Args:
        prior: the number of pseudo-observations in each state. They are a little above the data's mean, so that a
            column of zeros rules nothing out.
    """

    discrete: ClassVar[bool] = True
    parameter: ClassVar[str] = "probability"  # what a summary calls it

    prior: float = 0.1
    typical: Any = None  # [D], the pseudo-observation

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        values = self.encode(data)
        return self.replace(typical=(np.nansum(values, 0) + 0.5) / ((~np.isnan(values)).sum(0) + 1))

    def encode(self, data: Dataset) -> np.ndarray:
        values = measurements.in_width(data, super().encode(data), self.typical)
        refuse(data, values, (values < 0) | (values % 1 > 0), "is not a count")
        return values

    def blank(self, tokens: Array, states: int) -> Array:
        return jnp.full((states, tokens.shape[1]), 0.5)

    def check(self, params: Array) -> None:
        if (params < 0).any():
            raise InputError("emission parameters cannot be negative")

    def statistics(self, params: Array, tokens: Array, posteriors: Array) -> tuple[Array, Array]:
        values, present = observed(tokens)
        return estimation.weighted_sums(posteriors, values), estimation.weighted_sums(posteriors, present)

    def m_step(self, params: Array, statistics: tuple[Array, Array]) -> Array:
        totals, visits = statistics
        means = estimation.ratio(totals + self.prior * self._typical, visits + self.prior, params)
        return jnp.where(params == 0, 0, means)

    def free_parameters(self, params: Array) -> int:
        return int((params > 0).sum())

    def estimates(self, params: Array, names: Sequence[str]) -> dict[str, Array]:
        return {f"{name}.{self.parameter}": params[:, column] for column, name in enumerate(self.own_names(names))}

    @property
    def _typical(self) -> Any:
        return 0.5 if self.typical is None else self.typical


class Bernoulli(Counts):
    """Independent flags, 0 or 1. The parameters are the probabilities of 1."""

    def encode(self, data: Dataset) -> np.ndarray:
        values = super().encode(data)
        refuse(data, values, values > 1, "is not 0 or 1")
        return values

    def check(self, params: Array) -> None:
        if ((params < 0) | (params > 1)).any():
            raise InputError("emission probabilities must be from 0 to 1")

    def log_prob(self, params: Array, tokens: Array) -> Array:
        values, present = observed(tokens)
        return _log_products(values, params) + _log_products(present - values, 1 - params)

    def m_step(self, params: Array, statistics: tuple[Array, Array]) -> Array:
        # Rounding up to 1 would make a structural zero of the flag's absence.
        below_one = jnp.minimum(super().m_step(params, statistics), 1 - jnp.finfo(params.dtype).eps)
        return jnp.where(params == 1, 1, below_one)

    def log_prior(self, params: Array) -> Array:
        ones, zeros = self.prior * self._typical, self.prior * (1 - self._typical)
        return estimation.log_dirichlet(ones, params) + estimation.log_dirichlet(zeros, 1 - params)

    def sample(self, params: Array, key: Array, states: Array) -> Array:
        return jax.random.bernoulli(key, params[states]).astype(int)

    def free_parameters(self, params: Array) -> int:
        return int(((params > 0) & (params < 1)).sum())

    def cdf(self, params: Array, tokens: Array) -> np.ndarray:
        return (1 - np.asarray(params) + np.asarray(tokens)[:, None]) / 2

    def shifted(self, params: Array, steps: Array) -> Array:
        return params * jnp.exp(steps) / (1 + params * jnp.expm1(steps))  # the log odds move by the steps


class Poisson(Counts):
    """Independent counts. The parameters are the rates. Unless `prior` is 0, a stray count is taken for missing."""

    parameter: ClassVar[str] = "mean"

    _: KW_ONLY
    limits: Any = field(default=None, repr=False)  # [2, D], if the training data has strays

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        values = self.replace(limits=None).encode(data)
        columns = measurements.profile(data, values, gap=STRAY_GAP if self.prior > 0 else None)
        return Counts.prepare(self.replace(limits=columns.limits), data, evidence, state_labels)

    def encode(self, data: Dataset) -> np.ndarray:
        return measurements.within(super().encode(data), self.limits)

    def log_prob(self, params: Array, tokens: Array) -> Array:
        values, present = (part[:, None] for part in observed(tokens))
        return (present * log_poisson(values, params)).sum(-1)

    def log_prior(self, params: Array) -> Array:
        return estimation.log_dirichlet(self.prior * self._typical, params) - self.prior * params.sum()

    def sample(self, params: Array, key: Array, states: Array) -> Array:
        return jax.random.poisson(key, params[states])

    def cdf(self, params: Array, tokens: Array) -> np.ndarray:
        distribution = scipy.stats.poisson(np.asarray(params, float))
        return distribution.cdf(tokens[:, None]) - distribution.pmf(tokens[:, None]) / 2

    def shifted(self, params: Array, steps: Array) -> Array:
        return params * jnp.exp(steps)


class Multinomial(Counts):
    """A vector of counts, given their total. The parameters are probabilities whose rows sum to 1."""

    def encode(self, data: Dataset) -> np.ndarray:
        values = super().encode(data)
        refuse_partly_missing(data, values, "a multinomial")
        return values

    def blank(self, tokens: Array, states: int) -> Array:
        return jnp.full((states, tokens.shape[1]), 1 / tokens.shape[1])

    def check(self, params: Array) -> None:
        estimation.check_distributions("emission", params)

    def log_prob(self, params: Array, tokens: Array) -> Array:
        values, _ = observed(tokens)
        orderings = gammaln(values.sum(1) + 1) - gammaln(values + 1).sum(1)
        return _log_products(values, params) + orderings[:, None]

    def m_step(self, params: Array, statistics: tuple[Array, Array]) -> Array:
        return estimation.frequencies(statistics[0] + self.prior * self._typical, params)

    def log_prior(self, params: Array) -> Array:
        return estimation.log_dirichlet(self.prior * self._typical, params)

    def sample(self, params: Array, key: Array, states: Array) -> Array:
        """Each vector has the mean total of the training data."""
        trials = jnp.maximum(jnp.round(jnp.broadcast_to(self._typical, params.shape[1:]).sum()), 1)
        return jax.random.multinomial(key, trials, params[states]).astype(int)

    def free_parameters(self, params: Array) -> int:
        return estimation.free_entries(params)

    def shifted(self, params: Array, steps: Array) -> Array:
        return estimation.shifted(params, steps)


def _log_products(powers: Array, bases: Array) -> Array:
    """log prod_d bases[k, d] ** powers[n, d], as [N, K], with 0 ** 0 = 1."""
    finite = jnp.matmul(powers, logspace.or_zero(logspace.log(bases)).T, precision="highest")
    zeros = jnp.matmul(powers, (bases == 0).T.astype(powers.dtype), precision="highest")
    return jnp.where(zeros > 0, -jnp.inf, finite)


def log_poisson(counts: Array, mean: Array) -> Array:
    """x log(mean) - mean - log(x!) is a small difference of huge terms for large counts, so it is taken about x.

    Both terms of the deviance come from one rounded ratio, so that its error cancels too.
    """
    unit = jnp.maximum(counts, 1)
    ratio = mean / unit
    return jnp.where(counts > 0, unit * (logspace.log(ratio) - (ratio - 1)), -mean) + log_poisson_at_its_mean(counts)


def log_poisson_at_its_mean(counts: Array) -> Array:
    """x log x - x - log(x!): from a table, or by Stirling's series where the terms would cancel."""
    large = jnp.maximum(counts, 1)
    series = -0.5 * jnp.log(2 * jnp.pi * large) - (1 / 12 - (1 / 360 - 1 / (1260 * large**2)) / large**2) / large
    table = jnp.array([math.log(x**x / math.factorial(x)) - x for x in range(16)], series.dtype)
    return jnp.where(counts < len(table), table.take(counts.astype(int), mode="clip"), series)
