"""Emissions that depend on covariates and earlier steps: what they share, and Markov-switching linear regression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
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
from emjax.models.design import Chosen, Design, as_chosen
from emjax.models.emissions import gaussian
from emjax.models.emissions.base import Emission, observed, refuse_partly_missing
from emjax.models.estimation import matmul
from emjax.models.starts import Start, blurred, kmeans
from emjax.module import static

COVARIANCES, SHARED = ("full", "diagonal"), ("slopes", "variance")
RIDGE = 1e-6  # on a change in the slopes, so that it does not move the optimum


class Regressed(NamedTuple):
    """The tokens of a `Regressing` emission."""

    values: Any  # [N, D], with NaN at a step that is missing or conditioned on
    regressors: Any  # [N, P]


class Regressing(measurements.Rescaled, Emission, kw_only=True):
    """An emission of numbers that has a `Design`. A step whose lags are not all known is conditioned on."""

    covariates: Chosen = static(default=None)
    lags: int = static(default=0)
    prior: float = 1e-4
    design: Design = field(default=None, repr=False)  # type: ignore[assignment]
    # Each of these has an entry for each column.
    centre: Any = field(default=None, repr=False)
    log_scale: Any = field(default=None, repr=False)
    floor: Any = field(default=None, repr=False)  # the least variance or spread, for standardised columns

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", as_chosen(self.covariates))

    def check_values(self, data: Dataset, values: np.ndarray) -> None:
        """Raise InputError for any that it cannot emit."""
        raise NotImplementedError

    def with_units(self, values: np.ndarray, columns: measurements.Profile) -> Self:
        """With the `centre`, `log_scale` and `floor` for these training values."""
        raise NotImplementedError

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        if self.design is not None:
            return self
        self.check_values(data, values := self.numbers(data).astype(float))
        self = self.with_units(values, measurements.profile(data, values, gap=None))
        return self.replace(design=Design.of(data, self.covariates, self.lags, values))

    def encode(self, data: Dataset) -> Regressed:
        self.check_values(data, values := measurements.in_width(data, super().encode(data), self.centre))
        regressors, known = self.design.encode(data, values)
        return Regressed(np.where(known[:, None], (values - self.centre) / np.exp(self.log_scale), np.nan), regressors)

    def decode(self, sampled: Any) -> Any:
        return sampled if self.discrete else sampled * np.exp(self.log_scale) + self.centre

    def sample(self, params: Any, key: Array, states: Array) -> Array:
        return self.sample_given(params, key, states, None)

    def _regressors(self, tokens: Regressed | None, count: int) -> Array:
        """Those for `sample_given`."""
        if tokens is None and len(self.design.centre):
            raise InputError("this emission has covariates or lags, so sample it with `Fitted.sample`")
        return jnp.zeros((count, 0)) if tokens is None else tokens.regressors


class RegressionParams(NamedTuple):
    """For K states, D series and P regressors: the covariates, then the series one step back, and so on."""

    intercepts: Any  # [K, D]
    slopes: Any  # [K, D, P]
    covariances: Any  # [K, D, D]


class StandardisedRegression(NamedTuple):
    """The same for standardised series and whitened regressors."""

    coefficients: Any  # [K, D, 1 + P], with the intercept first
    covariances: Any


class Regression(Regressing):
    """y_t = intercept + slopes . (covariates_t, y_t-1, ..., y_t-lags) + normal noise, with each state's own values.

    A step whose lags are not all known is conditioned on, as are the first `lags` steps of an example.

    Args:
        lags: how many earlier steps of its own columns are regressors.
        covariates: which of the data's are regressors, by name or number; by default all.
        shared: which of "slopes" and "variance" are the same in all states.
        covariance: of the noise in several series: "full" or "diagonal".
        prior: the number of pseudo-observations in each covariance, as for `Gaussian`.
    """

    unitless: ClassVar[type] = StandardisedRegression

    lags: int = static(default=0)
    _: KW_ONLY
    shared: Sequence[str] = static(default=())
    covariance: Literal["full", "diagonal"] = static(default="full")
    prior_variance: Any = field(default=None, repr=False)  # of each standardised column

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in COVARIANCES:
            raise InputError(unknown_name("covariance", self.covariance, COVARIANCES))
        object.__setattr__(self, "shared", estimation.checked_names(self.shared, SHARED))

    # EM

    def log_prob(self, params: StandardisedRegression, tokens: Regressed) -> Array:
        values, present = observed(tokens.values.T)
        inverse_roots, log_determinant = gaussian.whitening(params.covariances)
        standard = matmul(inverse_roots, _residuals(params.coefficients, values, tokens.regressors.T))
        constant = log_determinant + 2 * self.log_scale.sum() + len(self.log_scale) * gaussian.LOG_TWO_PI
        squares = sum(each**2 for each in jnp.unstack(standard, axis=1))  # a reduction would take three times as long
        return -0.5 * (present[0] * (squares + constant[:, None])).T

    def statistics(self, params: StandardisedRegression, tokens: Regressed, posteriors: Array) -> Array:
        """[K, 1 + P + D, 1 + P + D]: weighted products of 1, the regressors and the residuals.

        Those of the series itself would cancel in float32.
        """

        def products(values: Array, regressors: Array, weights: Array) -> Array:
            values, present = observed(values)
            shared = jnp.tile(jnp.vstack([present[0], regressors]), (len(weights), 1, 1))
            terms = jnp.concatenate([shared, _residuals(params.coefficients, values, regressors)], 1)
            return matmul(terms * (weights * present[0])[:, None], terms.mT)

        return estimation.sum_over_runs(products, *tokens, posteriors)

    def m_step(self, params: StandardisedRegression, statistics: Array) -> StandardisedRegression:
        new = params._replace(coefficients=params.coefficients + self._least_squares(params, statistics))
        width, eye = params.coefficients.shape[-1], jnp.eye(len(self.log_scale))
        count, scatter = statistics[:, :1, :1], self.recentre(statistics, params, new)[:, width:, width:]
        # Rounding in the sums must not make a variance negative.
        rounding = 4 * width * jnp.finfo(scatter.dtype).eps * statistics[:, width:, width:] * eye
        scatter = (scatter + scatter.mT) / 2 + rounding + self.prior * jnp.diag(self.prior_variance)
        scatter, count = self._tied_noise(scatter), self._pooled(count + self.prior, "variance")
        covariances = estimation.ratio(scatter, count, params.covariances)
        covariances = covariances if self.floor is None else gaussian.floored(covariances, self.floor)
        return new._replace(covariances=covariances)

    def _least_squares(self, params: StandardisedRegression, statistics: Array) -> Array:
        """The change in the coefficients. The intercepts are taken out by centring each state's sums."""
        states, series, width = params.coefficients.shape
        means = estimation.ratio(statistics[:, 0], statistics[:, 0, :1], 0)
        centred = statistics - statistics[:, :, :1] * means[:, None]
        ridge = RIDGE * (statistics[:, 1:width, 1:width] + statistics[:, :1, :1] + 1e-6) * jnp.eye(width - 1)
        gram, cross = centred[:, 1:width, 1:width] + ridge, centred[:, width:, 1:width]
        if width == 1:
            slopes = cross
        elif "slopes" in self.shared:  # a state counts by the precision of its noise
            precisions = jnp.linalg.inv(params.covariances)
            joint_gram = jax.vmap(jnp.kron)(precisions, gram).sum(0)
            slopes = jnp.linalg.solve(joint_gram, matmul(precisions, cross).sum(0).ravel())
            slopes = jnp.broadcast_to(slopes.reshape(series, -1), (states, series, width - 1))
        else:
            slopes = jnp.linalg.solve(gram, cross.mT).mT
        intercepts = means[:, width:] - (slopes * means[:, None, 1:width]).sum(-1)
        return jnp.concatenate([intercepts[..., None], slopes], -1)

    def recentre(self, statistics: Array, old: StandardisedRegression, new: StandardisedRegression) -> Array:
        width = old.coefficients.shape[-1]
        change = jnp.broadcast_to(jnp.eye(statistics.shape[-1]), statistics.shape)
        change = change.at[:, width:, :width].set(old.coefficients - new.coefficients)
        return matmul(matmul(change, statistics), change.mT)

    def log_prior(self, params: StandardisedRegression) -> Array:
        return self.prior * gaussian.log_pseudo_observation(params.covariances, self.prior_variance)

    # Training by gradient

    def trainable(self, params: StandardisedRegression) -> StandardisedRegression:
        """A covariance is its Cholesky factor, with logs on the diagonal."""
        roots = jnp.linalg.cholesky(params.covariances)
        logs = jnp.log(jnp.diagonal(roots, axis1=1, axis2=2))
        return params._replace(covariances=jnp.tril(roots, -1) + logs[..., None] * jnp.eye(logs.shape[1])[None])

    def with_trainable(self, params: Any, trainable: StandardisedRegression) -> StandardisedRegression:
        coefficients, free = trainable.coefficients, self._tied_noise(trainable.covariances)
        eye = jnp.eye(free.shape[-1])[None]
        roots = jnp.tril(free, -1) + jnp.exp(free * eye) * eye
        coefficients = coefficients.at[..., 1:].set(self._pooled(coefficients[..., 1:], "slopes"))
        return StandardisedRegression(coefficients, matmul(roots, roots.mT))

    def _pooled(self, values: Array, name: str) -> Array:
        return jnp.broadcast_to(values.mean(0), values.shape) if name in self.shared else values

    def _tied_noise(self, matrices: Array) -> Array:
        matrices = matrices * jnp.eye(matrices.shape[-1])[None] if self.covariance == "diagonal" else matrices
        return self._pooled(matrices, "variance")

    # The data's units, and the start

    def check_values(self, data: Dataset, values: np.ndarray) -> None:
        refuse_partly_missing(data, values, "a regression")

    def with_units(self, values: np.ndarray, columns: measurements.Profile) -> Self:
        size = np.where(abs(columns.centre) > 1e-140, abs(columns.centre), 1)  # the unit of a constant column
        scale = np.where(columns.spread > 0, columns.spread, size)
        return self.replace(
            centre=columns.centre,
            log_scale=np.log(scale),
            prior_variance=np.where(columns.step > 0, columns.step / scale, 1) ** 2,
            floor=(columns.grain / scale) ** 2 / 12 if columns.grain.any() and self.prior > 0 else None,
        )

    def encode(self, data: Dataset) -> Regressed:
        values, regressors = super().encode(data)
        return Regressed(values.clip(-measurements.FURTHEST, measurements.FURTHEST), regressors)

    def cluster(self, key: Array, start: Start) -> Array:
        """Regimes may differ in level, in their residuals from one regression, in the size of those, or in slope."""
        (view, present), regressors = observed(start.tokens.values.T), start.tokens.regressors.T
        if len(regressors):
            pooled = self.blank(start.tokens, 1)
            coefficients = self._least_squares(pooled, self.statistics(pooled, start.tokens, start.weight[:, None]))
            residuals = _residuals(coefficients, view, regressors)[0]
            draws = jax.random.uniform(key, (1 + len(regressors),))
            along = matmul(draws[1:] - 0.5, regressors)  # a random direction
            views = view, residuals, jnp.sqrt(abs(residuals)), jnp.sign(residuals * along)
            view = jax.lax.select_n((len(views) * draws[0]).astype(int), *views)
        return blurred(key, kmeans(key, view.T, start.weight * present[0], start.allowed), start)

    def blank(self, tokens: Regressed, states: int) -> StandardisedRegression:
        series, width = tokens.values.shape[1], 1 + tokens.regressors.shape[1]
        return StandardisedRegression(jnp.zeros((states, series, width)), jnp.tile(jnp.eye(series), (states, 1, 1)))

    def in_data_units(self, params: StandardisedRegression) -> RegressionParams:
        (coefficients, covariances), scale = params, np.exp(self.log_scale)
        intercepts, slopes = self.design.in_data_units(coefficients[..., 0], coefficients[..., 1:])
        return RegressionParams(self.decode(intercepts), slopes * scale[:, None], covariances * np.outer(scale, scale))

    def in_own_units(self, params: Any) -> StandardisedRegression:
        scale, series = np.exp(self.log_scale), len(self.log_scale)
        shapes = [np.shape(part)[1:] for part in params[::2]] if isinstance(params, RegressionParams) else None
        if shapes != [(series,), (series, series)]:
            form = f"intercepts [K, {series}] and covariances [K, {series}, {series}]"
            raise InputError(f"expected RegressionParams of {form}")
        intercepts, slopes = self.design.in_own_units(params.intercepts, params.slopes)
        coefficients = np.concatenate([(intercepts - self.centre)[..., None], slopes], -1) / scale[:, None]
        return StandardisedRegression(coefficients, params.covariances / np.outer(scale, scale))

    def check(self, params: StandardisedRegression) -> None:
        coefficients, covariances = map(np.asarray, params)
        gaussian.check_covariances(covariances)
        for name, values in {"slopes": coefficients[..., 1:], "variance": covariances}.items():
            if name in self.shared and not np.allclose(values, values[:1], atol=1e-5):
                raise InputError(f"the states share their {name}, but the parameters differ")

    # After training

    def free_parameters(self, params: StandardisedRegression) -> int:
        states, series, width = params.coefficients.shape
        sizes = {"slopes": width - 1, "variance": (series + 1) / 2 if self.covariance == "full" else 1}
        copies = {name: 1 if name in self.shared else states for name in sizes}
        return int(series * (states + sum(copies[name] * size for name, size in sizes.items())))

    def sample_given(self, params: StandardisedRegression, key: Array, states: Array, tokens: Any) -> Array:
        regressors = self._regressors(tokens, len(states))
        coefficients, roots = params.coefficients[states], jnp.linalg.cholesky(params.covariances)[states]
        noise = (roots * jax.random.normal(key, (len(states), 1, roots.shape[-1]))).sum(-1)
        return coefficients[..., 0] + (coefficients[..., 1:] * regressors[:, None]).sum(-1) + noise

    def cdf(self, params: StandardisedRegression, tokens: Regressed) -> np.ndarray:
        coefficients, covariances = map(np.asarray, params)
        means = coefficients[..., 0] + np.einsum("kdp,np->nkd", coefficients[..., 1:], tokens.regressors)
        return scipy.special.ndtr((tokens.values[:, None] - means) / np.sqrt(covariances.diagonal(0, 1, 2)))

    def shifted(self, params: StandardisedRegression, steps: StandardisedRegression) -> StandardisedRegression:
        return self.with_trainable(params, jax.tree.map(jnp.add, self.trainable(params), steps))

    def estimates(self, params: StandardisedRegression, names: Sequence[str]) -> dict[str, Array]:
        intercepts, slopes, covariances = self.in_data_units(params)
        slopes = slopes[0] if "slopes" in self.shared else slopes
        covariances = covariances[0] if "variance" in self.shared else covariances
        names, found = self.own_names(names), {}
        for column, name in enumerate(names):
            found[f"{name}.intercept"] = intercepts[:, column]
            for place, regressor in enumerate(self.design.regressor_names(["intercept", "variance"], names)):
                found[f"{name}.{regressor}"] = slopes[..., column, place]
            found |= gaussian.named_row(covariances, names, column, correlated=self.covariance == "full")
        return found


def _residuals(coefficients: Array, values: Array, regressors: Array) -> Array:
    """[K, D, N], from values [D, N] and regressors [P, N]. With the tokens last, any sizes vectorise."""
    return values - coefficients[..., :1] - matmul(coefficients[..., 1:], regressors)
