"""An emission from nothing but a log-density and the ranges of its parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError, unknown_name
from emjax.models import estimation, measurements
from emjax.models.design import Chosen, Design, as_chosen
from emjax.models.emissions.base import Emission, Regressed, observed, refuse
from emjax.models.emissions.ranges import RANGES, Range
from emjax.models.newton import Coefficients, Newton, Quadratic, refuse_tracers
from emjax.models.starts import Start
from emjax.module import static

FIRST_STEPS = 20  # of Newton's method, on the clusters that a fit starts from


class Parametric(Newton, Emission):
    """A family of distributions for one number. Several columns are independent, each with its own parameters.

    A subclass sets `ranges` and defines `log_density`. The parameters are a dict of arrays [K, D] under those names.
    With regressors, the first is replaced by "intercept" and "slopes" [K, D, P], on the scale of its link.

    Args:
        covariates: those on which the first parameter depends, by name or number; None for all.
        lags: how many earlier steps of its own columns it depends on.
        prior: the precision of a normal prior on each parameter, on the scale of its link and for standardised data.

    >>> import emjax
    >>> class Exponential(emjax.Parametric):
    ...     ranges = {"mean": "size"}
    ...     def log_density(self, x, mean):
    ...         return -jnp.log(mean) - x / mean
    >>> emjax.fit(emjax.HMM(1, Exponential()), emjax.Dataset([[1.0, 2.0, 6.0]])).params.emission["mean"].round(2)
    array([[3.]])
    """

    ranges: ClassVar[Mapping[str, str]] = {}
    """The range of each parameter: "real", "positive", "probability", "shape" or "angle"; or, for one in the data's
    units, "location", "size" or "spread". The methods get values in units that are chosen to suit float32."""

    _: KW_ONLY
    covariates: Chosen = static(default=())
    lags: int = static(default=0)
    prior: float = 1e-4
    design: Design = field(default=None, repr=False)  # type: ignore[assignment]
    # Each of these has an entry for each column.
    centre: Any = field(default=None, repr=False)
    log_scale: Any = field(default=None, repr=False)
    floor: Any = field(default=None, repr=False)  # the least spread, for standardised columns

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", as_chosen(self.covariates))

    # What a family defines. Each works entry by entry, and gets the parameters by name.

    log_density: ClassVar[Callable[..., Array]]
    """`log_density(x, **parameters)`."""

    draw: ClassVar[Callable[..., Array]]
    """`draw(key, **parameters)`, for sampling and forecasts."""

    distribution: ClassVar[Callable[..., Any]]
    """`distribution(**parameters)` gives the same distribution in SciPy, for pseudo-residuals."""

    def outside(self, x: np.ndarray) -> tuple[np.ndarray, str]:
        """Which values the family cannot emit, and the cause. NaN is a missing value."""
        return ((x < 0) | (x % 1 > 0)) & self.discrete, "is not a count"

    def guess(self, x: Array, average: Callable[[Array], Array]) -> dict[str, Array]:
        """First values for any parameters. `average` takes each state's mean of a function of x."""
        return {}

    # EM

    def log_prob(self, params: Coefficients, tokens: Regressed) -> Array:
        return self._log_densities(self._predictors(params.values, tokens), tokens).sum(1).T

    def statistics(self, params: Coefficients, tokens: Regressed, posteriors: Array) -> Quadratic:
        predictors, count = self._predictors(params.values, tokens), len(self.ranges)

        def densities(shift: Array) -> Array:
            return self._log_densities([each + shift[place] for place, each in enumerate(predictors)], tokens)

        def slopes(shift: Array) -> tuple[Array, Array]:
            return (jnp.moveaxis(jax.jacfwd(densities)(shift), -1, -2),) * 2

        second, first = jax.jacfwd(slopes, has_aux=True)(jnp.zeros(count))
        bends = -jnp.moveaxis(second, -1, -2)  # [K, D, parameters, parameters, N]
        # In a heavy tail the density bends upwards in its location, and would cancel the curvature of the rest.
        is_location = np.diag([name == "location" for name in self.ranges.values()])
        bends = jnp.where(is_location[None, None, ..., None], abs(bends), bends)
        # A slope acts as the first parameter does, times its regressor.
        acts_as = np.append(np.arange(count), np.zeros(tokens.regressors.shape[1], int))
        times = jnp.concatenate([jnp.ones((count, len(posteriors))), tokens.regressors.T])[None, None]
        weights = posteriors.T[:, None, None] * times
        gradient = jnp.where(weights == 0, 0, weights * first[:, :, acts_as])
        weights = weights[:, :, None] * times[:, :, :, None]
        curvature = jnp.where(weights == 0, 0, weights * bends[:, :, acts_as[:, None], acts_as])
        return Quadratic(gradient.sum(-1), curvature.sum(-1))

    def _predictors(self, values: Any, tokens: Regressed) -> list[Array]:
        """Each parameter on the scale of its link, [K, D, N or 1]."""
        first, *rest = (values[..., place, None] for place in range(len(self.ranges)))
        if tokens.regressors.shape[1]:
            first += jnp.matmul(values[..., len(self.ranges) :], tokens.regressors.T, precision="highest")
        return [first, *rest]

    def _parameters(self, predictors: Sequence[Any]) -> dict[str, Any]:
        """From predictors [K, D, any]."""
        pairs = zip(self._ranges.items(), predictors, strict=True)
        return {name: span.value(free, self.floor[None, :, None]) for (name, span), free in pairs}

    def _log_densities(self, predictors: Sequence[Array], tokens: Regressed) -> Array:
        """[K, D, N]. A missing value is replaced by a seen one, so that no derivative is NaN."""
        present = ~jnp.isnan(x := tokens.values.T[None])
        x = jnp.where(present, x, jnp.nan_to_num(jnp.nanmax(x, -1, keepdims=True), nan=1))
        return jnp.where(
            present, self.log_density(x, **self._parameters(predictors)) - self.log_scale[None, :, None], 0
        )

    # The data's units, and the start

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        if not self.ranges or not hasattr(self, "log_density"):
            raise InputError(f"{type(self).__name__} needs `ranges` and `log_density`")
        if self.design is not None:
            return self
        values, units = self.numbers(data).astype(float), {span.unit for span in self._ranges.values()}
        refuse(data, values, *self.outside(values))
        columns = measurements.profile(data, values, gap=None)
        centre, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        if units != {None} and not self.discrete:
            centre, scale = measurements.robust_units(values, centred="location" in units)
        floor = np.maximum(columns.grain / 12**0.5, 1e-3 * np.where(columns.step > 0, columns.step, scale)) / scale
        design = Design.of(data, self.covariates, self.lags, values)
        return self.replace(design=design, centre=centre, log_scale=np.log(scale), floor=floor)

    def encode(self, data: Dataset) -> Regressed:
        values = measurements.in_width(data, super().encode(data), self.centre)
        refuse(data, values, *self.outside(values))
        regressors, known = self.design.encode(data, values)
        return Regressed(np.where(known[:, None], (values - self.centre) / np.exp(self.log_scale), np.nan), regressors)

    def decode(self, sampled: Any) -> Any:
        return sampled if self.discrete else sampled * np.exp(self.log_scale) + self.centre

    def cluster(self, key: Array, start: Start) -> Array:
        return super().cluster(key, start._replace(tokens=self.clustered(start.tokens.values)))

    def clustered(self, x: Array) -> Array:
        """The values [n, D] as points for k-means. A far one must not get a cluster to itself."""
        return jnp.arcsinh(x)

    def estimate(self, start: Start, states: Array) -> Coefficients:
        tokens, posteriors = start.tokens, (states + 1e-3 / states.shape[1]) * start.weight[:, None]

        def average(terms: Array) -> Array:
            sums = (estimation.weighted_sums(posteriors, part) for part in observed(terms))
            return estimation.ratio(next(sums), next(sums), 1)

        def advance(_: Array, search: tuple) -> tuple:
            """Each state and column keeps its step if that gains, and else tries half of it."""
            best, highest, step = search
            trial = Coefficients(best + step)
            densities = self._log_densities(self._predictors(trial.values, tokens), tokens)
            value = (densities * posteriors.T[:, None]).sum(-1, keepdims=True)
            accepted = trial.values, value, self.newton_step(trial, self.statistics(trial, tokens, posteriors))
            rejected = best, highest, step / 2
            return jax.tree.map(lambda new, old: jnp.where(value >= highest, new, old), accepted, rejected)

        shape = (states.shape[1], tokens.values.shape[1])
        values, guesses = (
            jnp.zeros((*shape, len(self.ranges) + tokens.regressors.shape[1])),
            self.guess(tokens.values, average),
        )
        for place, (name, span) in enumerate(self._ranges.items()):
            if name in guesses:
                values = values.at[..., place].set(span.free(guesses[name], self.floor[None]))
        search = values, jnp.full((*shape, 1), -jnp.inf), jnp.zeros_like(values)
        return Coefficients(jax.lax.fori_loop(0, FIRST_STEPS, advance, search)[0])

    def reported(self, params: Any) -> dict[str, Any]:
        return self._in_data_units(np.asarray(params.values, float)) if isinstance(params, Coefficients) else params

    def _in_data_units(self, values: Any) -> dict[str, Any]:
        units, count = (self.centre, np.exp(self.log_scale)), len(self.ranges)
        found = {
            name: span.in_data_units(span.value(values[..., place], self.floor), *units)
            for place, (name, span) in enumerate(self._ranges.items())
        }
        if values.shape[-1] == count:
            return found
        first, span = next(iter(self._ranges.items()))
        offset, factor = span.link_units(*units)
        intercept, slopes = self.design.in_data_units(values[..., 0], values[..., count:])
        del found[first]
        return {"intercept": offset + factor * intercept, "slopes": factor[:, None] * slopes, **found}

    def working(self, params: Any) -> Coefficients:
        if isinstance(params, Coefficients):
            return params
        refuse_tracers(self, params)
        units, spans = (self.centre, np.exp(self.log_scale)), list(self._ranges.items())
        has_slopes = len(self.design.centre) > 0
        names = ["intercept", "slopes", *list(self.ranges)[1:]] if has_slopes else list(self.ranges)
        given = {name: np.asarray(part, float) for name, part in params.items()} if isinstance(params, Mapping) else {}
        shapes = {part.shape[:2] for part in given.values()}
        if given.keys() != set(names) or len(shapes) > 1 or shapes.pop()[1:] != self.centre.shape:
            raise InputError(
                f"{type(self).__name__} takes a dict of arrays [K, {len(self.centre)}]: {', '.join(names)}"
            )
        columns = []
        for name, span in spans[has_slopes:]:
            with np.errstate(all="ignore"):
                columns.append(span.free(span.in_own_units(given[name], *units), self.floor)[..., None])
            if not np.isfinite(columns[-1]).all():
                raise InputError(f"{name} is out of the range of a {self.ranges[name]} parameter")
        if has_slopes:
            offset, factor = spans[0][1].link_units(*units)
            intercept, slopes = self.design.in_own_units(given["intercept"], given["slopes"])
            columns = [((intercept - offset) / factor)[..., None], *columns, slopes / factor[:, None]]
        return jax.device_put(Coefficients(np.concatenate(columns, -1)))

    @property
    def _ranges(self) -> dict[str, Range]:
        if strange := [name for name in self.ranges.values() if name not in RANGES]:
            raise InputError(unknown_name("range", strange[0], RANGES))
        return {parameter: RANGES[name] for parameter, name in self.ranges.items()}

    # After training

    def sample(self, params: Coefficients, key: Array, states: Array) -> Array:
        return self.sample_given(params, key, states, None)

    def sample_given(self, params: Coefficients, key: Array, states: Array, tokens: Regressed | None) -> Array:
        tokens = tokens or Regressed.without_regressors(len(states), self.design)
        if not hasattr(self, "draw"):
            raise InputError(f"{type(self).__name__} cannot be sampled until it defines `draw(key, **parameters)`")
        every = (*params.values.shape[:2], len(states))
        parameters = self._parameters(self._predictors(params.values, tokens))
        own = {
            name: jnp.broadcast_to(part, every)[states, :, jnp.arange(len(states))] for name, part in parameters.items()
        }
        return self.draw(key, **own)

    def cdf(self, params: Coefficients, tokens: Regressed) -> np.ndarray:
        if not hasattr(self, "distribution"):
            raise InputError(f"pseudo-residuals need {type(self).__name__} to define `distribution(**parameters)`")
        predictors = [np.asarray(each, float) for each in self._predictors(params.values, tokens)]
        distribution, x = self.distribution(**self._parameters(predictors)), tokens.values.T
        return np.moveaxis(distribution.cdf(x) - (distribution.pmf(x) / 2 if self.discrete else 0), -1, 0)

    def estimates(self, params: Coefficients, names: Sequence[str]) -> dict[str, Array]:
        names, found, parts = self.own_names(names), {}, self._in_data_units(params.values)
        slopes = self.design.regressor_names([*parts, "zero", "weight"], names)  # an emission around it may add those
        for column, name in enumerate(names):
            for parameter, values in parts.items():
                terms = slopes if parameter == "slopes" else [parameter]
                values = values[:, column].reshape(len(values), -1)
                found |= {f"{name}.{term}": values[:, place] for place, term in enumerate(terms)}
        return found
