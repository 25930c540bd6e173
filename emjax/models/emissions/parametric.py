"""An emission from nothing but a log-density and the ranges of its parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.models import estimation, measurements
from emjax.models.design import Chosen
from emjax.models.emissions.base import refuse
from emjax.models.emissions.regression import Regressed, Regressing
from emjax.models.estimation import Coefficients, Newton, Quadratic
from emjax.models.starts import Start
from emjax.module import static

FIRST_STEPS = 20  # of Newton's method, on the clusters that a fit starts from
LARGEST_SHAPE = 1e6  # without a limit, a state could shrink onto one value and be paid without end


class Range(NamedTuple):
    """The values that a parameter may have. `link` leads from them to the real line.

    It and its inverse get the array's library first, since parameters are reported by NumPy, in float64.
    """

    link: Callable[[Any, Any], Any]
    inverse: Callable[[Any, Any], Any]
    unit: Literal["location", "size"] | None = None  # whether it shifts and scales with the data, or only scales
    has_floor: bool = False

    def value(self, free: Any, floor: Any) -> Any:
        return self.inverse(free.__array_namespace__(), free) + (floor if self.has_floor else 0)

    def free(self, value: Any, floor: Any) -> Any:
        library = value.__array_namespace__()
        if self.has_floor:  # a value at or under the floor is raised to it
            value = library.where(value > 0, library.maximum(value - floor, 1e-9 * floor), value)
        return self.link(library, value)

    def units(self, centre: np.ndarray, log_scale: np.ndarray, *, linked: bool = False) -> tuple[Any, Any]:
        """The offset and the factor that take a value to the data's units; or if `linked`, a free number."""
        if self.unit == "size" and linked:
            return log_scale, np.ones_like(log_scale)
        return centre * (self.unit == "location"), np.exp(log_scale * (self.unit is not None))


_SAME = (lambda _, value: value, lambda _, free: free)
_LOG = (lambda xp, value: xp.log(value), lambda xp, free: xp.exp(free))

RANGES = {
    "real": Range(*_SAME),
    "positive": Range(*_LOG),
    "probability": Range(lambda xp, p: xp.log(p) - xp.log1p(-p), lambda xp, free: xp.exp(-xp.logaddexp(0, -free))),
    "shape": Range(
        lambda xp, value: xp.log(value) - xp.log1p(-value / LARGEST_SHAPE),
        lambda xp, free: xp.exp(-xp.logaddexp(-free, -float(np.log(LARGEST_SHAPE)))),
    ),
    "angle": Range(_SAME[0], lambda _, free: (free + np.pi) % (2 * np.pi) - np.pi),
    "location": Range(*_SAME, unit="location"),
    "size": Range(*_LOG, unit="size"),
    "spread": Range(*_LOG, unit="size", has_floor=True),
}


class Parametric(Newton, Regressing, kw_only=True):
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

    unitless: ClassVar[type] = Coefficients

    covariates: Chosen = static(default=())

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
        return self._log_densities(self._predictors(params.values, tokens.regressors), tokens).sum(1).T

    def statistics(self, params: Coefficients, tokens: Regressed, posteriors: Array) -> Quadratic:
        predictors, count = self._predictors(params.values, tokens.regressors), len(self.ranges)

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

    def _predictors(self, values: Any, regressors: Array) -> list[Array]:
        """Each parameter on the scale of its link, [K, D, N or 1]."""
        first, *rest = (values[..., place, None] for place in range(len(self.ranges)))
        if regressors.shape[1]:
            first += estimation.matmul(values[..., len(self.ranges) :], regressors.T)
        return [first, *rest]

    def _parameters(self, predictors: Sequence[Any]) -> dict[str, Any]:
        """From predictors [K, D, any]."""
        pairs = zip(self._ranges.items(), predictors, strict=True)
        return {name: span.value(free, self.floor[None, :, None]) for (name, span), free in pairs}

    def _log_densities(self, predictors: Sequence[Array], tokens: Regressed) -> Array:
        """[K, D, N]. A missing value is replaced by a seen one, so that no derivative is NaN."""
        present = ~jnp.isnan(x := tokens.values.T[None])
        x = jnp.where(present, x, jnp.nan_to_num(jnp.nanmax(x, -1, keepdims=True), nan=1))
        densities = self.log_density(x, **self._parameters(predictors)) - self.log_scale[None, :, None]
        return jnp.where(present, densities, 0)

    # The data's units, and the start

    def check_values(self, data: Dataset, values: np.ndarray) -> None:
        refuse(data, values, *self.outside(values))

    def with_units(self, values: np.ndarray, columns: measurements.Profile) -> Self:
        if not self.ranges or not hasattr(self, "log_density"):
            raise InputError(f"{type(self).__name__} needs `ranges` and `log_density`")
        units = {span.unit for span in self._ranges.values()}
        centre, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        if units != {None} and not self.discrete:  # medians, which heavy tails do not move
            seen = np.ma.masked_invalid(values)
            centre = np.ma.median(seen, 0).filled(0) * ("location" in units)
            scale = np.ma.median(np.ma.masked_equal(abs(seen - centre), 0), 0).filled(1)
        floor = np.maximum(columns.grain / 12**0.5, 1e-3 * np.where(columns.step > 0, columns.step, scale)) / scale
        return self.replace(centre=centre, log_scale=np.log(scale), floor=floor)

    def cluster(self, key: Array, start: Start) -> Array:
        return super().cluster(key, start._replace(tokens=self.clustered(start.tokens.values)))

    def clustered(self, x: Array) -> Array:
        """The values [n, D] as points for k-means. A far one must not get a cluster to itself."""
        return jnp.arcsinh(x)

    def estimate(self, start: Start, states: Array) -> Coefficients:
        tokens, posteriors = start.tokens, (states + 1e-3 / states.shape[1]) * start.weight[:, None]

        def propose(values: Array) -> tuple[Array, Array]:
            densities, trial = self._log_densities(self._predictors(values, regressors), tokens), Coefficients(values)
            step = self.newton_step(trial, self.statistics(trial, tokens, posteriors))
            return (densities * posteriors.T[:, None]).sum(-1, keepdims=True), step

        x, regressors = tokens
        guesses = self.guess(x, lambda terms: estimation.averages(terms, posteriors, otherwise=1))
        values = jnp.zeros((states.shape[1], x.shape[1], len(self.ranges) + regressors.shape[1]))
        for place, (name, span) in enumerate(self._ranges.items()):
            if name in guesses:
                values = values.at[..., place].set(span.free(guesses[name], self.floor[None]))
        return Coefficients(estimation.climb(propose, values, FIRST_STEPS))

    def in_data_units(self, params: Coefficients) -> dict[str, Any]:
        values, found = params.values, {}
        for place, (name, span) in enumerate(self._ranges.items()):
            is_regressed = place == 0 and len(self.design.centre) > 0
            offset, factor = span.units(self.centre, self.log_scale, linked=is_regressed)
            if is_regressed:
                intercept, slopes = self.design.in_data_units(values[..., 0], values[..., len(self.ranges) :])
                found |= {"intercept": offset + factor * intercept, "slopes": factor[:, None] * slopes}
            else:
                found[name] = offset + factor * span.value(values[..., place], self.floor)
        return found

    def in_own_units(self, params: Any) -> Coefficients:
        has_slopes = len(self.design.centre) > 0
        names = ["intercept", "slopes", *list(self.ranges)[1:]] if has_slopes else list(self.ranges)
        given = {name: np.asarray(part, float) for name, part in params.items()} if isinstance(params, Mapping) else {}
        shapes = {part.shape[:2] for part in given.values()}
        if given.keys() != set(names) or len(shapes) > 1 or shapes.pop()[1:] != self.centre.shape:
            form = f"a dict of arrays [K, {len(self.centre)}]: {', '.join(names)}"
            raise InputError(f"{type(self).__name__} takes {form}")
        columns, last = [], []
        for place, (name, span) in enumerate(self._ranges.items()):
            is_regressed = place == 0 and has_slopes
            offset, factor = span.units(self.centre, self.log_scale, linked=is_regressed)
            if is_regressed:
                intercept, slopes = self.design.in_own_units(given["intercept"], given["slopes"])
                free, last = (intercept - offset) / factor, [slopes / factor[:, None]]
            else:
                with np.errstate(all="ignore"):
                    free = span.free((given[name] - offset) / factor, self.floor)
            if not np.isfinite(free).all():
                raise InputError(f"{name} is out of the range of a {self.ranges[name]} parameter")
            columns.append(free[..., None])
        return Coefficients(np.concatenate(columns + last, -1))

    @property
    def _ranges(self) -> dict[str, Range]:
        if strange := [name for name in self.ranges.values() if name not in RANGES]:
            raise InputError(unknown_name("range", strange[0], RANGES))
        return {parameter: RANGES[name] for parameter, name in self.ranges.items()}

    # After training

    def sample_given(self, params: Coefficients, key: Array, states: Array, tokens: Regressed | None) -> Array:
        if not hasattr(self, "draw"):
            raise InputError(f"{type(self).__name__} cannot be sampled until it defines `draw(key, **parameters)`")
        # Each token is a problem of its own, with its state's coefficients and one row of regressors.
        regressors = self._regressors(tokens, len(states))[:, None]
        parameters = self._parameters(jax.vmap(self._predictors)(params.values[states], regressors))
        return self.draw(key, **{name: part[..., 0] for name, part in parameters.items()})

    def cdf(self, params: Coefficients, tokens: Regressed) -> np.ndarray:
        if not hasattr(self, "distribution"):
            raise InputError(f"pseudo-residuals need {type(self).__name__} to define `distribution(**parameters)`")
        predictors = [np.asarray(each, float) for each in self._predictors(params.values, tokens.regressors)]
        distribution, x = self.distribution(**self._parameters(predictors)), tokens.values.T
        return np.moveaxis(distribution.cdf(x) - (distribution.pmf(x) / 2 if self.discrete else 0), -1, 0)

    def estimates(self, params: Coefficients, names: Sequence[str]) -> dict[str, Array]:
        names, found, parts = self.own_names(names), {}, self.in_data_units(params)
        slopes = self.design.regressor_names([*parts, "zero", "weight"], names)  # an emission around it may add those
        for column, name in enumerate(names):
            for parameter, values in parts.items():
                terms = slopes if parameter == "slopes" else [parameter]
                values = values[:, column].reshape(len(values), -1)
                found |= {f"{name}.{term}": values[:, place] for place, term in enumerate(terms)}
        return found
