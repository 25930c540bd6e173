"""Gaussian emissions, and the covariance matrices that they share with `Regression`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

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
from emjax.models.estimation import matmul
from emjax.models.starts import Start
from emjax.module import static

COVARIANCES = ("spherical", "diagonal", "full", "tied")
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


class Gaussian(measurements.Rescaled, Emission):
    """Real vectors.

    Args:
        covariance: "spherical", "diagonal", "full", or "tied" for one full matrix that all states share.
        prior: the number of pseudo-observations in each covariance. Even a tiny one keeps it from collapsing. At 0 the
            fit is the plain maximum of the likelihood, with no guard against flags or stray readings either.
        prior_variance: their variance, a number or [D]. By default the square of a small step between successive
            observations, which follows the data's units but not the distance between states.
        fixed: which of "means" and "covariances" keep their first values.
    """

    unitless: ClassVar[type] = StandardisedParams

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
            mean, inverse_root = state
            return (matmul(inverse_root, values - mean[:, None]) ** 2).sum(0)

        inverse_roots, log_determinant = whitening(params.covariances)
        inverse_roots = jnp.broadcast_to(inverse_roots, (*params.means.shape, len(values)))
        constant = log_determinant + 2 * log_scale.sum() + len(values) * LOG_TWO_PI
        return -0.5 * (present[0] * (jax.lax.map(distances, (params.means, inverse_roots)) + constant[..., None])).T

    def statistics(self, params: GaussianParams, tokens: Array, posteriors: Array) -> Moments:
        def moments(tokens: Array, weights: Array) -> Moments:
            values, present = observed(tokens)
            residuals = present * (values - params.means[..., None])
            weighted, ones = weights[:, None] * residuals, jnp.ones(tokens.shape[1])  # a `sum` would be slower
            second = matmul(weighted, residuals.mT) if self._correlated else matmul(weighted * residuals, ones)
            return Moments(matmul(weights, present.T), matmul(weighted, ones), second)

        return estimation.sum_over_runs(moments, tokens, posteriors)

    def m_step(self, params: GaussianParams, statistics: Moments) -> GaussianParams:
        old = params
        if "means" not in self.fixed:
            params = params._replace(means=params.means + estimation.ratio(statistics.first, statistics.visits, 0))
        if "covariances" in self.fixed:
            return params
        count, _, scatter = self.recentre(statistics, old, params)
        size = self._block_size(params.means)
        count, eye = self._split(count)[..., :1, None], jnp.eye(size)
        scatter, uncentred = (part.reshape(*count.shape[:2], size, size) for part in (scatter, statistics.second))
        # Rounding in the sums must not make a variance negative, nor a matrix of collinear columns singular.
        rounding = 2 * size * jnp.finfo(scatter.dtype).eps * uncentred + jax.nn.relu(-scatter)
        scatter = (scatter + scatter.mT) / 2 + rounding * eye
        if self.covariance == "tied":
            scatter, count = scatter.sum(0, keepdims=True), count.sum(0, keepdims=True)
        pseudo_scatter = self.prior * self._prior_variances(params.means.shape[1])[..., None] * eye
        scatter, count = scatter + pseudo_scatter, count + self.prior
        if self.covariance == "spherical":
            scatter, count = scatter.sum(1, keepdims=True), count.sum(1, keepdims=True)
        blocks = estimation.ratio(scatter, count, self._blocks(params))
        if self.floor is not None:
            floor = self.floor.min(keepdims=True) if self.covariance == "spherical" else self.floor
            blocks = floored(blocks, self._split(floor))
        return params._replace(covariances=blocks.reshape(params.covariances.shape))

    def recentre(self, statistics: Moments, old: GaussianParams, new: GaussianParams) -> Moments:
        count, first, second = statistics
        centred = first - count * (new.means - old.means)
        shift, before, after = map(self._split, (new.means - old.means, first, centred))
        lost = shift[..., None] * before[..., None, :] + after[..., None] * shift[..., None, :]
        return Moments(count, centred, second - lost.reshape(second.shape))

    def log_prior(self, params: GaussianParams) -> Array:
        return self.prior * log_pseudo_observation(self._blocks(params), self._prior_variances(params.means.shape[1]))

    def sample(self, params: GaussianParams, key: Array, states: Array) -> Array:
        noise = self._split(jax.random.normal(key, (len(states), params.means.shape[1])))
        roots = jnp.linalg.cholesky(self._blocks(params))
        roots = roots if self.covariance == "tied" else roots[states]
        return params.means[states] + jax.lax.collapse(matmul(roots, noise[..., None]), 1)

    def free_parameters(self, params: GaussianParams) -> int:
        size = self._block_size(params.means)
        covariances = params.covariances.size // size * (size + 1) // 2
        return params.means.size * ("means" not in self.fixed) + covariances * ("covariances" not in self.fixed)

    def cdf(self, params: GaussianParams, tokens: Array) -> np.ndarray:
        return scipy.special.ndtr((tokens[:, None] - np.asarray(params.means)) / np.sqrt(self._variances(params)))

    def shifted(self, params: GaussianParams, steps: GaussianParams) -> GaussianParams:
        means, covariances = params
        if "means" not in self.fixed:
            means = means + steps.means * jnp.sqrt(self._variances(params))
        if "covariances" not in self.fixed:
            change = _conjugated(jnp.linalg.cholesky(self._blocks(params)), self._blocks(steps))
            covariances = covariances + ((change + change.mT) / 2).reshape(covariances.shape)
        return type(params)(means, covariances)

    def estimates(self, params: GaussianParams, names: Sequence[str]) -> dict[str, Array]:
        means, covariances = params if self.centre is None else self.in_data_units(params)
        names, found = self.own_names(names), {}
        for column, name in enumerate(names):
            found[f"{name}.mean"] = means[:, column]
            if self._correlated:
                found |= named_row(covariances, names, column)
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
        variances = self._prior_variances(tokens.shape[1]).ravel()
        one = {"spherical": variances.mean(), "diagonal": variances}.get(self.covariance, jnp.diag(variances))
        covariances = one if self.covariance == "tied" else jnp.broadcast_to(one, (states, *one.shape))
        kind = GaussianParams if self.centre is None else StandardisedParams
        return kind(jnp.tile(estimation.averages(tokens), (states, 1)), covariances)

    def working(self, params: GaussianParams) -> GaussianParams:
        return params if self.centre is None else super().working(params)

    def in_data_units(self, params: GaussianParams) -> GaussianParams:
        return GaussianParams(self.decode(params.means), params.covariances * self._covariance_scale)

    def in_own_units(self, params: GaussianParams) -> StandardisedParams:
        (means, covariances), scale = (np.asarray(part, float) for part in params), self._covariance_scale
        if means.shape[1:] != self.centre.shape or covariances.shape[covariances.ndim - scale.ndim :] != scale.shape:
            raise InputError(f"expected means and {self.covariance} covariances of {len(self.centre)} dimension(s)")
        return StandardisedParams((means - self.centre) / np.exp(self.log_scale), covariances / scale)

    def estimate(self, start: Start, states: Array) -> GaussianParams:
        return Emission.estimate(self.replace(fixed=()), start, states)

    def check(self, params: GaussianParams) -> None:
        check_covariances(np.asarray(self._blocks(params)))

    # Every form is block-diagonal, with B blocks of size d: one of size D if it is correlated, or else D of size 1.

    @property
    def _correlated(self) -> bool:
        return self.covariance in ("full", "tied")

    def _block_size(self, vectors: Array) -> int:
        return vectors.shape[-1] if self._correlated else 1

    def _split(self, vectors: Array) -> Array:
        """[..., D] as [..., B, d]."""
        return vectors[..., None, :] if self._correlated else vectors[..., None]

    def _blocks(self, params: GaussianParams) -> Array:
        """The covariances as [K, B, d, d], where a tied K or a spherical B is 1."""
        states, size = 1 if self.covariance == "tied" else len(params.means), self._block_size(params.means)
        return params.covariances.reshape(states, -1, size, size)

    def _variances(self, params: GaussianParams) -> Array:
        """That of each column by itself, [K, D]."""
        diagonals = jnp.diagonal(self._blocks(params), axis1=-2, axis2=-1) if self._correlated else params.covariances
        return jnp.broadcast_to(diagonals.reshape(len(diagonals), -1), params.means.shape)

    def _prior_variances(self, dimensions: int) -> Array:
        """[B, d]."""
        variance = self.prior_variance if self.centre is None else self.scaled_prior_variance
        return self._split(jnp.broadcast_to(1.0 if variance is None else variance, (dimensions,)))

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


def whitening(covariances: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factor and the log determinant of each matrix [..., D, D]."""
    if covariances.shape[-1] == 1:
        return jax.lax.rsqrt(covariances), jnp.log(covariances[..., 0, 0])
    roots = jnp.linalg.cholesky(covariances)
    eyes = jnp.broadcast_to(jnp.eye(roots.shape[-1]), roots.shape)
    inverses = jax.scipy.linalg.solve_triangular(roots, eyes, lower=True)
    return inverses, 2 * jnp.log(jnp.diagonal(roots, axis1=-2, axis2=-1)).sum(-1)


def log_pseudo_observation(covariances: Array, variances: Array) -> Array:
    """What one pseudo-observation of these variances [..., D] adds to the log prior of each matrix, summed."""
    inverse_roots, log_determinants = whitening(covariances)
    return -0.5 * (log_determinants + (inverse_roots**2 * variances[..., None, :]).sum((-2, -1))).sum()


def check_covariances(matrices: np.ndarray) -> None:
    if not (np.allclose(matrices, matrices.mT) and (np.linalg.eigvalsh(matrices) > 0).all()):
        raise InputError("covariances must be positive; a matrix must be symmetric and positive definite")


def named_row(covariances: Array, names: Sequence[str], column: int, *, correlated: bool = True) -> dict[str, Array]:
    """For a summary: a column's variance, and its covariances with those before it."""
    name, row = names[column], covariances[..., column, :]
    others = {f"{name}.covariance({names[other]})": row[..., other] for other in range(column * correlated)}
    return {f"{name}.variance": row[..., column]} | others


def floored(covariances: Array, floor: Array) -> Array:
    """The likeliest covariance matrices that are no less than the variances `floor` [..., D], in any direction."""
    floor = jnp.broadcast_to(floor[..., None] * jnp.eye(floor.shape[-1]), covariances.shape)
    if floor.shape[-1] == 1:
        return jnp.maximum(covariances, floor)
    # The two have the same axes once their sum is whitened.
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
    return matmul(axes * jax.nn.relu(values)[..., None, :], axes.mT)


@_positive_part.defjvp
def _positive_part_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """By divided differences, since the derivative of `eigh` is NaN wherever two eigenvalues are equal."""
    values, axes = jnp.linalg.eigh(primals[0])
    kept, size = (part[..., None] + part[..., None, :] for part in (jax.nn.relu(values), abs(values)))
    change = estimation.ratio(kept, size, 0) * _conjugated(axes.mT, tangents[0])
    return _positive_part(*primals), _conjugated(axes, change)
