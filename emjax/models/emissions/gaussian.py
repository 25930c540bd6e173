"""Gaussian emissions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError, unknown_name
from emjax.models import estimation, measurements
from emjax.models.emissions.base import Emission, observed, refuse_partly_missing
from emjax.models.starts import Start
from emjax.module import static
from emjax.structures.logspace import LONGEST_SUM

COVARIANCES = ("spherical", "diagonal", "full", "tied")
CACHED_RESIDUALS = 2**14
LOG_TWO_PI = float(np.log(2 * np.pi))


class GaussianParams(NamedTuple):
    """The mean and the covariance of each of K states, in D dimensions."""

    means: Any  # [K, D]
    covariances: Any  # spherical [K], diagonal [K, D], full [K, D, D] or tied [D, D]


class StandardisedParams(GaussianParams):
    """The same for centred and scaled columns, where float32 could not hold them in the data's units."""


class Moments(NamedTuple):
    """Weighted sums of the powers of x minus the current mean. Those of x itself would cancel in float32."""

    visits: Array  # [K, D]
    first: Array  # [K, D]
    second: Array  # [K, D], or [K, D, D] for full and tied covariances


class Gaussian(Emission):
    """Real vectors.

    Args:
        covariance: "spherical", "diagonal", "full", or "tied" for one full matrix that all states share.
        prior: the number of pseudo-observations in each covariance. Even a tiny one keeps it from collapsing. At 0 the
            fit is the plain maximum of the likelihood, with no guard against flags or stray readings either.
        prior_variance: their variance, a number or [D]. By default the square of a small step between successive
            observations, which follows the data's units but not the distance between states.
        fixed: which of "means" and "covariances" keep their first values.
    """

    covariance: Literal["spherical", "diagonal", "full", "tied"] = static(default="diagonal")
    _: KW_ONLY
    prior: float = 1e-4
    prior_variance: Any = None
    fixed: Sequence[str] = static(default=())
    # Each of these has an entry for each column, or is None if the training data has no need of it.
    limits: Any = field(default=None, repr=False)  # [2, D]: a reading beyond them counts as missing
    centre: Any = field(default=None, repr=False)
    log_scale: Any = field(default=None, repr=False)
    # The rest are in the units that `centre` and `log_scale` lead to.
    scaled_prior_variance: Any = field(default=None, repr=False)
    floor: Any = field(default=None, repr=False)  # the least variance
    constant: Any = field(default=None, repr=False)  # the one value that a column had in training, or NaN

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in COVARIANCES:
            raise InputError(unknown_name("covariance", self.covariance, COVARIANCES))
        object.__setattr__(self, "fixed", estimation.checked_names(self.fixed, GaussianParams._fields))

    # EM

    def log_prob(self, params: GaussianParams, tokens: Array) -> Array:
        # With the tokens on the last axis, any number of states and dimensions vectorises.
        values, present = observed(tokens.T)
        log_scale = jnp.zeros(len(values)) if self.log_scale is None else self.log_scale
        if self.constant is not None:
            # A change there is as strange to one state as to another, and its huge cost would drown the rest.
            is_idle = ((params.means - self.constant[None]) ** 2 < 1e-4 * self.floor[None]).all(0)
            values = jnp.where(is_idle[:, None], self.constant[:, None], values)
        if not self._correlated:

            def term(value: Array, present: Array, mean: Array, precision: Array, constant: Array) -> Array:
                return present * ((value - mean) ** 2 * precision + constant)

            variances = self._variances(params).T[..., None]
            constants = -0.5 * (jnp.log(variances) + LOG_TWO_PI) - log_scale[:, None, None]
            per_dimension = (values, present, params.means.T[..., None], -0.5 / variances, constants)
            return estimation.sum_of(term, *per_dimension, unroll=8).T

        def distances(state: tuple) -> Array:
            mean, whitening = state
            return (jnp.matmul(whitening, values - mean[:, None], precision="highest") ** 2).sum(0)

        whitening, log_determinant = self._whitening(params)
        whitening = jnp.broadcast_to(whitening, (len(params.means), *whitening.shape[1:]))
        log_determinant += 2 * log_scale.sum()
        squares = jax.lax.map(distances, (params.means, whitening))
        return -0.5 * (present[0] * (squares + log_determinant[:, None] + len(values) * LOG_TWO_PI)).T

    def statistics(self, params: GaussianParams, tokens: Array, posteriors: Array) -> Moments:
        cached = int(np.clip(CACHED_RESIDUALS // params.means.size, 16, 1024))
        lanes = max(min(cached, len(tokens)), len(tokens) // LONGEST_SUM, 1)

        def in_lanes(rows: Array) -> Array:
            return jnp.pad(rows.T, ((0, 0), (0, -len(rows) % lanes))).reshape(rows.shape[1], -1, lanes).swapaxes(0, 1)

        def powers(tokens: Array, posteriors: Array) -> Moments:
            values, present = observed(tokens)
            weights, residuals = posteriors[:, None] * present, values - params.means[..., None]
            first = weights * residuals
            if self._correlated:
                return Moments(weights, first, jnp.matmul(first, residuals.mT, precision="highest")[..., None])
            return Moments(weights, first, first * residuals)

        return Moments(
            *(moment.sum(-1) for moment in estimation.sum_of(powers, in_lanes(tokens), in_lanes(posteriors)))
        )

    def m_step(self, params: GaussianParams, statistics: Moments) -> GaussianParams:
        old = params
        if "means" not in self.fixed:
            params = params._replace(means=params.means + estimation.ratio(statistics.first, statistics.visits, 0))
        if "covariances" in self.fixed:
            return params
        count, _, scatter = self.recentre(statistics, old, params)
        dimensions = count.shape[1]
        pseudo_scatter = self.prior * self._prior_variance(dimensions)
        # Rounding in the sums must not make a variance negative, nor a matrix of collinear columns singular.
        rounding = 2 * dimensions * jnp.finfo(scatter.dtype).eps * statistics.second
        if self._correlated:
            scatter = (scatter + scatter.mT) / 2 + rounding * jnp.eye(dimensions)
            count, pseudo_scatter = count[:, :1, None], jnp.diag(pseudo_scatter)
        else:
            scatter = jnp.maximum(scatter, rounding)
        if self.covariance == "tied":
            scatter, count = scatter.sum(0), count.sum(0)
        scatter, count = scatter + pseudo_scatter, count + self.prior
        if self.covariance == "spherical":
            scatter, count = scatter.sum(1), count.sum(1)
        return params._replace(covariances=self._floored(estimation.ratio(scatter, count, params.covariances)))

    def recentre(self, statistics: Moments, old: GaussianParams, new: GaussianParams) -> Moments:
        count, first, second = statistics
        shift = new.means - old.means
        centred = first - count * shift
        if self._correlated:
            return Moments(
                count, centred, second - shift[:, :, None] * first[:, None] - centred[:, :, None] * shift[:, None]
            )
        return Moments(count, centred, second - shift * (first + centred))

    def log_prior(self, params: GaussianParams) -> Array:
        prior_variance = self._prior_variance(params.means.shape[1])
        if not self._correlated:
            variances = self._variances(params)
            return -0.5 * self.prior * (jnp.log(variances) + prior_variance / variances).sum()
        whitening, log_determinant = self._whitening(params)
        return -0.5 * self.prior * (log_determinant.sum() + (whitening**2 * prior_variance).sum())

    def sample(self, params: GaussianParams, key: Array, states: Array) -> Array:
        noise = jax.random.normal(key, (len(states), params.means.shape[1]))
        if not self._correlated:
            return params.means[states] + noise * jnp.sqrt(self._variances(params))[states]
        roots = jnp.linalg.cholesky(params.covariances)
        roots = roots[states] if self.covariance == "full" else roots[None]
        return params.means[states] + jnp.einsum("nij,nj->ni", roots, noise, precision="highest")

    def free_parameters(self, params: GaussianParams) -> int:
        dimensions, covariances = params.means.shape[1], params.covariances.size
        covariances = covariances // dimensions * (dimensions + 1) // 2 if self._correlated else covariances
        return params.means.size * ("means" not in self.fixed) + covariances * ("covariances" not in self.fixed)

    def cdf(self, params: GaussianParams, tokens: Array) -> np.ndarray:
        return scipy.special.ndtr((tokens[:, None] - np.asarray(params.means)) / np.sqrt(self._marginal(params)))

    def shifted(self, params: GaussianParams, steps: GaussianParams) -> GaussianParams:
        means, covariances = params
        if "means" not in self.fixed:
            means += steps.means * jnp.sqrt(self._marginal(params))
        if "covariances" in self.fixed or not self._correlated:
            return type(params)(means, covariances * jnp.exp(steps.covariances * ("covariances" not in self.fixed)))
        change = (steps.covariances + steps.covariances.mT) / 2
        return type(params)(means, covariances + _conjugated(jnp.linalg.cholesky(covariances), change))

    def estimates(self, params: GaussianParams, names: Sequence[str]) -> dict[str, Array]:
        covariances = params.covariances * (1 if self.centre is None else self._covariance_scale)
        names, found = self.own_names(names), {}
        for column, name in enumerate(names):
            found[f"{name}.mean"] = self.decode(params.means)[:, column]
            if self._correlated:
                found[f"{name}.variance"] = covariances[..., column, column]
                found |= {f"{name}.covariance({names[n]})": covariances[..., column, n] for n in range(column)}
            else:
                found[f"{name}.variance"] = covariances[:, column] if covariances.ndim > 1 else covariances
        return found

    # The data's units, and the start

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        columns = measurements.profile(data, self.numbers(data), gap=measurements.STRAY_GAP if self.prior > 0 else None)
        is_constant = columns.spread == 0
        step = np.where(is_constant, 1e-2 * abs(columns.centre), columns.step)
        step = np.where(step > 1e-140, step, 1)
        if self.covariance == "spherical" and not is_constant.all():  # one variance serves all, so it must not set that
            step[is_constant] = step[~is_constant].min()
        variance = np.broadcast_to(step**2 if self.prior_variance is None else self.prior_variance, step.shape)
        self = self._with_units(columns, step)
        scale = 1 if self.centre is None else np.exp(self.log_scale)
        # A state that took just the repeats of one value would be paid without limit. So a value stands for all that
        # round to it, and their variance is the least.
        grain = np.where(is_constant, step, columns.grain * (self.prior > 0))
        numbers = data.numbers()
        has_idle = is_constant.any() and (np.fmax.reduce(numbers) > np.fmin.reduce(numbers)).any()
        return self.replace(
            prior_variance=variance.astype(float),
            scaled_prior_variance=None if self.centre is None else variance / scale**2,
            limits=columns.limits,
            floor=(grain / scale) ** 2 / 12 if grain.any() else None,
            constant=np.where(is_constant, self._standardised(columns.centre), np.nan) if has_idle else None,
        )

    def encode(self, data: Dataset) -> np.ndarray:
        values = measurements.in_width(data, super().encode(data), self.prior_variance)
        if self._correlated:
            refuse_partly_missing(data, values, f"a {self.covariance} covariance")
        values = measurements.within(values, self.limits)
        if self._correlated and self.limits is not None:
            values[np.isnan(values).any(1)] = np.nan
        return self._standardised(values)

    def decode(self, sampled: Any) -> Any:
        return sampled if self.centre is None else sampled * np.exp(self.log_scale) + self.centre

    def blank(self, tokens: Array, states: int) -> GaussianParams:
        variances = jnp.nan_to_num(jnp.nanvar(tokens, 0)) + self._prior_variance(tokens.shape[1])
        covariances = {
            "spherical": jnp.full(states, variances.mean()),
            "diagonal": jnp.tile(variances, (states, 1)),
            "full": jnp.tile(jnp.diag(variances), (states, 1, 1)),
            "tied": jnp.diag(variances),
        }
        kind = GaussianParams if self.centre is None else StandardisedParams
        return kind(jnp.tile(jnp.nan_to_num(jnp.nanmean(tokens, 0)), (states, 1)), covariances[self.covariance])

    def reported(self, params: GaussianParams) -> GaussianParams:
        if not isinstance(params, StandardisedParams):
            return params
        means, covariances = (np.asarray(part, float) for part in params)
        return GaussianParams(self.decode(means), covariances * self._covariance_scale)

    def working(self, params: GaussianParams) -> GaussianParams:
        if self.centre is None or isinstance(params, StandardisedParams):
            return params
        if any(isinstance(part, jax.core.Tracer) for part in (self.centre, *params)):
            raise InputError("float32 cannot hold this model in the data's units; trace model.working(params) instead")
        means, covariances = (np.asarray(part, float) for part in params)
        scale = self._covariance_scale
        if means.shape[1:] != self.centre.shape or covariances.shape[covariances.ndim - scale.ndim :] != scale.shape:
            raise InputError(f"expected means and {self.covariance} covariances of {len(self.centre)} dimension(s)")
        parts = (means - self.centre) / np.exp(self.log_scale), covariances / scale
        return jax.device_put(StandardisedParams(*parts))

    def estimate(self, start: Start, states: Array) -> GaussianParams:
        return Emission.estimate(self.replace(fixed=()), start, states)

    def check(self, params: GaussianParams) -> None:
        covariances = np.asarray(params.covariances)
        symmetric = not self._correlated or np.allclose(covariances, covariances.mT)
        if not (symmetric and ((np.linalg.eigvalsh(covariances) if self._correlated else covariances) > 0).all()):
            raise InputError(
                "covariances must be " + ("symmetric and positive definite" if self._correlated else "positive")
            )

    @property
    def _correlated(self) -> bool:
        return self.covariance in ("full", "tied")

    @property
    def _covariance_scale(self) -> np.ndarray:
        scale = np.exp(self.log_scale)
        if self.covariance == "spherical":
            return scale[0] ** 2
        return np.outer(scale, scale) if self._correlated else scale**2

    def _with_units(self, columns: measurements.Profile, step: np.ndarray) -> Self:
        """Centre and scale the columns, unless float32 holds them well as they are."""
        scale = np.maximum(columns.spread, step)
        if self.centre is not None or ((abs(columns.centre) < 1e3 * scale) & (step > 1e-9) & (scale < 1e9)).all():
            return self
        scale = np.full_like(scale, scale.max()) if self.covariance == "spherical" else scale
        return self.replace(centre=columns.centre, log_scale=np.log(scale))

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        return values if self.centre is None else measurements.standardised(values, self.centre, np.exp(self.log_scale))

    def _floored(self, covariances: Array) -> Array:
        """The likeliest covariances that are no less than the floor, in any direction."""
        if self.floor is None:
            return covariances
        if not self._correlated:
            return jnp.maximum(covariances, self.floor.min() if self.covariance == "spherical" else self.floor[None])
        return floored(covariances, self.floor)

    def _prior_variance(self, dimensions: int) -> Array:
        variance = self.prior_variance if self.centre is None else self.scaled_prior_variance
        return jnp.broadcast_to(1.0 if variance is None else variance, (dimensions,))

    def _variances(self, params: GaussianParams) -> Array:
        return jnp.broadcast_to(params.covariances.reshape(len(params.means), -1), params.means.shape)

    def _marginal(self, params: GaussianParams) -> Array:
        """The variance of each column by itself, [K, D]."""
        if not self._correlated:
            return self._variances(params)
        return jnp.broadcast_to(jnp.diagonal(params.covariances, axis1=-2, axis2=-1), params.means.shape)

    def _whitening(self, params: GaussianParams) -> tuple[Array, Array]:
        """The inverse Cholesky factor and the log determinant of each covariance matrix: K of them, or 1 if tied."""
        dimensions = params.means.shape[1]
        roots = jnp.linalg.cholesky(params.covariances.reshape(-1, dimensions, dimensions))
        inverses = jax.scipy.linalg.solve_triangular(
            roots, jnp.broadcast_to(jnp.eye(dimensions), roots.shape), lower=True
        )
        return inverses, 2 * jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum(1)


def floored(covariances: Array, floor: Array) -> Array:
    """The likeliest covariance matrices that are no less than the variances `floor` [D], in any direction."""
    # The two have the same axes once their sum is whitened.
    floor = jnp.broadcast_to(jnp.diag(floor), covariances.shape)
    root = jnp.linalg.cholesky(covariances + floor)
    whitened = partial(jax.scipy.linalg.solve_triangular, root, lower=True)
    shortfall = _positive_part(whitened(whitened(floor - covariances).mT))
    raised = covariances + _conjugated(root, shortfall)
    return (raised + raised.mT) / 2


def _conjugated(outer: Array, inner: Array) -> Array:
    return jnp.einsum("...ij,...jk,...lk->...il", outer, inner, outer, precision="highest")


@jax.custom_jvp
def _positive_part(matrices: Array) -> Array:
    """Symmetric matrices with their negative eigenvalues set to 0."""
    values, axes = jnp.linalg.eigh(matrices)
    return jnp.matmul(axes * jax.nn.relu(values)[..., None, :], axes.mT, precision="highest")


@_positive_part.defjvp
def _positive_part_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """By divided differences, since the derivative of `eigh` is NaN wherever two eigenvalues are equal."""
    values, axes = jnp.linalg.eigh(primals[0])
    kept, size = (part[..., None] + part[..., None, :] for part in (jax.nn.relu(values), abs(values)))
    change = estimation.ratio(kept, size, 0) * _conjugated(axes.mT, tangents[0])
    return _positive_part(*primals), _conjugated(axes, change)
