"""Markov-switching linear regression and autoregression, of one series or several."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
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
from emjax.models.design import Chosen, Design, as_chosen
from emjax.models.emissions.base import Emission, Regressed, observed, refuse_partly_missing
from emjax.models.emissions.gaussian import LOG_TWO_PI, floored
from emjax.models.newton import refuse_tracers
from emjax.models.starts import Start, blurred, kmeans
from emjax.module import static
from emjax.structures.logspace import LONGEST_SUM

COVARIANCES, SHARED = ("full", "diagonal"), ("slopes", "variance")
RIDGE = 1e-6  # on a change in the slopes, so that it does not move the optimum


class RegressionParams(NamedTuple):
    """For K states, D series and P regressors: the covariates, then the series one step back, and so on."""

    intercepts: Any  # [K, D]
    slopes: Any  # [K, D, P]
    covariances: Any  # [K, D, D]


class StandardisedRegression(NamedTuple):
    """The same for standardised series and whitened regressors."""

    coefficients: Any  # [K, D, 1 + P], with the intercept first
    covariances: Any


class Regression(Emission):
    """y_t = intercept + slopes . (covariates_t, y_t-1, ..., y_t-lags) + normal noise, with each state's own values.

    A step whose lags are not all known is conditioned on, as are the first `lags` steps of an example.

    Args:
        lags: how many earlier steps of its own columns are regressors.
        covariates: which of the data's are regressors, by name or number; by default all.
        shared: which of "slopes" and "variance" are the same in all states.
        covariance: of the noise in several series: "full" or "diagonal".
        prior: the number of pseudo-observations in each covariance, as for `Gaussian`.
    """

    lags: int = static(default=0)
    _: KW_ONLY
    covariates: Chosen = static(default=None)
    shared: Sequence[str] = static(default=())
    covariance: Literal["full", "diagonal"] = static(default="full")
    prior: float = 1e-4
    design: Design = field(default=None, repr=False)  # type: ignore[assignment]
    # Each of these has an entry for each column. The last two are for standardised columns.
    centre: Any = field(default=None, repr=False)
    log_scale: Any = field(default=None, repr=False)
    prior_variance: Any = field(default=None, repr=False)
    floor: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in COVARIANCES:
            raise InputError(unknown_name("covariance", self.covariance, COVARIANCES))
        object.__setattr__(self, "shared", estimation.checked_names(self.shared, SHARED))
        object.__setattr__(self, "covariates", as_chosen(self.covariates))

    # EM

    def log_prob(self, params: StandardisedRegression, tokens: Regressed) -> Array:
        columns, present = _columns(tokens)
        whitening, log_determinant = _whitening(params.covariances)
        standard = _product(_product(whitening, _residual_map(params.coefficients)), columns)
        constant = log_determinant + 2 * self.log_scale.sum() + len(self.log_scale) * LOG_TWO_PI
        squares = sum(each**2 for each in jnp.unstack(standard, axis=1))  # a reduction would take three times as long
        return -0.5 * (present * (squares + constant[:, None])).T

    def statistics(self, params: StandardisedRegression, tokens: Regressed, posteriors: Array) -> Array:
        """[K, 1 + P + D, 1 + P + D]: weighted products of 1, the regressors and the residuals.

        Those of the series itself would cancel in float32.
        """
        columns, present = _columns(tokens)
        run, width = min(len(present), LONGEST_SUM), params.coefficients.shape[-1]

        def in_runs(rows: Array) -> Array:
            return jnp.pad(rows, ((0, 0), (0, -len(present) % run))).reshape(len(rows), -1, run).swapaxes(0, 1)

        def products(columns: Array, weights: Array) -> Array:
            regressors = jnp.broadcast_to(columns[:width], (len(weights), width, run))
            terms = jnp.concatenate([regressors, _product(_residual_map(params.coefficients), columns)], 1)
            return _product(terms * weights[:, None], terms.mT)

        return estimation.sum_of(products, in_runs(columns), in_runs(posteriors.T * present))

    def m_step(self, params: StandardisedRegression, statistics: Array) -> StandardisedRegression:
        new = params._replace(coefficients=params.coefficients + self._least_squares(params, statistics))
        width, eye = params.coefficients.shape[-1], jnp.eye(len(self.log_scale))
        count, scatter = statistics[:, :1, :1], self.recentre(statistics, params, new)[:, width:, width:]
        # Rounding in the sums must not make a variance negative.
        rounding = 4 * width * jnp.finfo(scatter.dtype).eps * statistics[:, width:, width:] * eye
        scatter = (scatter + scatter.mT) / 2 + rounding + self.prior * jnp.diag(self.prior_variance)
        scatter, count = self._tied_noise(scatter), self._pooled(count + self.prior, "variance")
        covariances = estimation.ratio(scatter, count, params.covariances)
        return new._replace(covariances=covariances if self.floor is None else floored(covariances, self.floor))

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
            slopes = jnp.linalg.solve(
                jax.vmap(jnp.kron)(precisions, gram).sum(0), _product(precisions, cross).sum(0).ravel()
            )
            slopes = jnp.broadcast_to(slopes.reshape(series, -1), (states, series, width - 1))
        else:
            slopes = jnp.linalg.solve(gram, cross.mT).mT
        intercepts = means[:, width:] - (slopes * means[:, None, 1:width]).sum(-1)
        return jnp.concatenate([intercepts[..., None], slopes], -1)

    def recentre(self, statistics: Array, old: StandardisedRegression, new: StandardisedRegression) -> Array:
        width = old.coefficients.shape[-1]
        change = jnp.broadcast_to(jnp.eye(statistics.shape[-1]), statistics.shape)
        change = change.at[:, width:, :width].set(old.coefficients - new.coefficients)
        return _product(_product(change, statistics), change.mT)

    def log_prior(self, params: StandardisedRegression) -> Array:
        whitening, log_determinant = _whitening(params.covariances)
        return -0.5 * self.prior * (log_determinant.sum() + (whitening**2 * self.prior_variance[None, None]).sum())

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
        return StandardisedRegression(coefficients, _product(roots, roots.mT))

    def _pooled(self, values: Array, name: str) -> Array:
        return jnp.broadcast_to(values.mean(0), values.shape) if name in self.shared else values

    def _tied_noise(self, matrices: Array) -> Array:
        matrices = matrices * jnp.eye(matrices.shape[-1])[None] if self.covariance == "diagonal" else matrices
        return self._pooled(matrices, "variance")

    # The data's units, and the start

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        if self.design is not None:
            return self
        values = self.numbers(data).astype(float)
        columns = measurements.profile(data, values, gap=None)
        scale = measurements.scale_of(columns)
        return self.replace(
            design=Design.of(data, self.covariates, self.lags, values),
            centre=columns.centre,
            log_scale=np.log(scale),
            prior_variance=np.where(columns.step > 0, columns.step / scale, 1) ** 2,
            floor=(columns.grain / scale) ** 2 / 12 if columns.grain.any() and self.prior > 0 else None,
        )

    def encode(self, data: Dataset) -> Regressed:
        values = measurements.in_width(data, super().encode(data), self.centre)
        refuse_partly_missing(data, values, "a regression")
        regressors, known = self.design.encode(data, values)
        values = measurements.standardised(values, self.centre, np.exp(self.log_scale))
        return Regressed(np.where(known[:, None], values, np.nan), regressors)

    def decode(self, sampled: Any) -> Any:
        return sampled * np.exp(self.log_scale) + self.centre

    def cluster(self, key: Array, start: Start) -> Array:
        """Regimes may differ in level, in their residuals from one regression, in the size of those, or in slope."""
        columns, present = _columns(start.tokens)
        pooled = self.blank(start.tokens, 1)
        change = self._least_squares(pooled, self.statistics(pooled, start.tokens, start.weight[:, None]))
        residuals = _product(_residual_map(change)[0], columns)
        choice_key, direction_key = jax.random.split(jax.random.fold_in(key, 1))
        along = _product(jax.random.normal(direction_key, start.tokens.regressors.shape[1:]), start.tokens.regressors.T)
        views = jnp.stack([columns[-len(residuals) :], residuals, abs(residuals) ** 0.5, jnp.sign(residuals * along)])
        view = views[jax.random.randint(choice_key, (), 0, 4) if start.tokens.regressors.shape[1] else 0]
        return blurred(key, kmeans(key, view.T, start.weight * present, start.allowed), start)

    def blank(self, tokens: Regressed, states: int) -> StandardisedRegression:
        series, width = tokens.values.shape[1], 1 + tokens.regressors.shape[1]
        return StandardisedRegression(jnp.zeros((states, series, width)), jnp.tile(jnp.eye(series), (states, 1, 1)))

    def reported(self, params: Any) -> RegressionParams:
        if not isinstance(params, StandardisedRegression):
            return params
        return self._in_data_units(*(np.asarray(part, float) for part in params))

    def working(self, params: Any) -> StandardisedRegression:
        if isinstance(params, StandardisedRegression):
            return params
        refuse_tracers(self, params)
        scale, series = np.exp(self.log_scale), len(self.log_scale)
        shapes = [np.shape(part)[1:] for part in params[::2]] if isinstance(params, RegressionParams) else None
        if shapes != [(series,), (series, series)]:
            raise InputError(
                f"expected RegressionParams of intercepts [K, {series}] and covariances [K, {series}, {series}]"
            )
        intercepts, slopes = self.design.in_own_units(params.intercepts, params.slopes)
        coefficients = np.concatenate([(intercepts - self.centre)[..., None], slopes], -1) / scale[:, None]
        return jax.device_put(StandardisedRegression(coefficients, params.covariances / np.outer(scale, scale)))

    def _in_data_units(self, coefficients: Any, covariances: Any) -> RegressionParams:
        scale = np.exp(self.log_scale)
        intercepts, slopes = self.design.in_data_units(coefficients[..., 0], coefficients[..., 1:])
        return RegressionParams(self.decode(intercepts), slopes * scale[:, None], covariances * np.outer(scale, scale))

    def check(self, params: StandardisedRegression) -> None:
        coefficients, covariances = map(np.asarray, params)
        if not (np.allclose(covariances, covariances.mT) and (np.linalg.eigvalsh(covariances) > 0).all()):
            raise InputError("covariances must be symmetric and positive definite")
        for name, values in {"slopes": coefficients[..., 1:], "variance": covariances}.items():
            if name in self.shared and not np.allclose(values, values[:1], atol=1e-5):
                raise InputError(f"the states share their {name}, but the parameters differ")

    # After training

    def free_parameters(self, params: StandardisedRegression) -> int:
        states, series, width = params.coefficients.shape
        sizes = {"slopes": width - 1, "variance": (series + 1) / 2 if self.covariance == "full" else 1}
        return int(
            series * (states + sum(size * (1 if name in self.shared else states) for name, size in sizes.items()))
        )

    def sample(self, params: StandardisedRegression, key: Array, states: Array) -> Array:
        return self.sample_given(params, key, states, None)

    def sample_given(
        self, params: StandardisedRegression, key: Array, states: Array, tokens: Regressed | None
    ) -> Array:
        tokens = tokens or Regressed.without_regressors(len(states), self.design)
        coefficients, roots = params.coefficients[states], jnp.linalg.cholesky(params.covariances)[states]
        noise = (roots * jax.random.normal(key, (len(states), 1, roots.shape[-1]))).sum(-1)
        return coefficients[..., 0] + (coefficients[..., 1:] * tokens.regressors[:, None]).sum(-1) + noise

    def cdf(self, params: StandardisedRegression, tokens: Regressed) -> np.ndarray:
        coefficients, covariances = map(np.asarray, params)
        means = coefficients[..., 0] + np.einsum("kdp,np->nkd", coefficients[..., 1:], tokens.regressors)
        return scipy.special.ndtr((tokens.values[:, None] - means) / np.sqrt(covariances.diagonal(0, 1, 2)))

    def shifted(self, params: StandardisedRegression, steps: StandardisedRegression) -> StandardisedRegression:
        return self.with_trainable(params, jax.tree.map(jnp.add, self.trainable(params), steps))

    def estimates(self, params: StandardisedRegression, names: Sequence[str]) -> dict[str, Array]:
        intercepts, slopes, covariances = self._in_data_units(*params)
        slopes = slopes[0] if "slopes" in self.shared else slopes
        covariances = covariances[0] if "variance" in self.shared else covariances
        names, found = self.own_names(names), {}
        for column, name in enumerate(names):
            found[f"{name}.intercept"] = intercepts[:, column]
            for place, regressor in enumerate(self.design.regressor_names(["intercept", "variance"], names)):
                found[f"{name}.{regressor}"] = slopes[..., column, place]
            found[f"{name}.variance"] = covariances[..., column, column]
            for other in range(column if self.covariance == "full" else 0):
                found[f"{name}.covariance({names[other]})"] = covariances[..., column, other]
        return found


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _columns(tokens: Regressed) -> tuple[Array, Array]:
    """1, the regressors and the series as [1 + P + D, N], where any sizes vectorise; and which steps [N] count."""
    values, present = observed(tokens.values.T)
    return jnp.concatenate([jnp.ones_like(values[:1]), tokens.regressors.T, values]), present[0]


def _residual_map(coefficients: Array) -> Array:
    """[K, D, 1 + P + D]: from `_columns` to each state's residuals."""
    states, series, _ = coefficients.shape
    return jnp.concatenate([-coefficients, jnp.tile(jnp.eye(series), (states, 1, 1))], -1)


def _whitening(covariances: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factor and the log determinant of each covariance."""
    if covariances.shape[-1] == 1:
        return covariances**-0.5, jnp.log(covariances[:, 0, 0])
    roots = jnp.linalg.cholesky(covariances)
    eyes = jnp.broadcast_to(jnp.eye(roots.shape[-1]), roots.shape)
    inverses = jax.scipy.linalg.solve_triangular(roots, eyes, lower=True)
    return inverses, 2 * jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum(1)
