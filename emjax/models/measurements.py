"""What each column of numbers is like in training: its level, its spread, its grain and its stray readings.

This runs on the host in float64, before float32 can round away a column with a large offset or tiny units.
"""

import logging
import re
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.component import Distribution, Params

STRAY_GAP = 3  # a stray is this many times as far from the median as the furthest ordinary reading
STRAY_SHARE = 0.02  # of the readings, at most
CODE_GAP, CODE_SHARE = 10, 0.3  # the same for a code that a sensor gives whenever it has no reading
NINES = re.compile(r"-?9+(\.9+)?")
LEAST_READINGS = 20  # among fewer, none can be called stray
LEAST_REGIME = 5  # distinct values
COMMON = 0.02  # the share of the readings from which repeats are no accident
SURVEYED = 20_000  # readings are enough for a quantile
FURTHEST = 1e6  # deviations; a reading beyond is brought in to here, so that its square stays finite


class Profile(NamedTuple):
    """Each part has an entry for each column. Strays count in none of them."""

    centre: Any  # the mean
    spread: Any  # the standard deviation; 0 if the column is constant
    step: Any  # the lowest decile of the changes between successive readings
    grain: Any  # how far a value that often repeats is from others; 0 if none does
    low: Any  # readings under `low` or over `high` are strays
    high: Any

    @property
    def limits(self) -> np.ndarray | None:
        """[2, D], if there are strays."""
        return np.stack([self.low, self.high]) if np.isfinite(self.high).any() else None


class Rescaled(Distribution):
    """It trains on parameters without units, which suit float32, and users see and give them in the data's units."""

    unitless: ClassVar[type]  # the class of the former

    def in_data_units(self, params: Params) -> Params:
        """It takes NumPy's arrays, and JAX's for a summary."""
        raise NotImplementedError

    def in_own_units(self, params: Params) -> Params:
        """The inverse, on the host. Raises InputError for parameters of the wrong form."""
        raise NotImplementedError

    def reported(self, params: Params) -> Params:
        if not isinstance(params, self.unitless):
            return params
        return self.in_data_units(jax.tree.map(lambda part: np.asarray(part, float), params))

    def working(self, params: Params) -> Params:
        if isinstance(params, self.unitless):
            return params
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, params))):
            raise InputError("these parameters are in the data's units; trace model.working(params) instead")
        return jax.device_put(self.in_own_units(params))


def profile(data: Dataset, values: np.ndarray, *, gap: float | None = STRAY_GAP) -> Profile:
    """Of some columns [tokens, D] of the data. With no `gap`, no reading is a stray."""
    labels = np.where(data.annotated, data.annotations.ids, -1)
    is_series = gap is not None and any(map(_persists, data.numbers()[:SURVEYED].T))
    columns = [_column_profile(column.astype(float), labels, gap, is_series) for column in values.T]
    found = Profile(*np.array(columns, float).reshape(-1, len(Profile._fields)).T)
    if found.limits is not None:
        strays = np.argwhere((values < found.low) | (values > found.high))
        note = "%d reading(s) far from all others count as missing; the first is %s at %s"
        logging.getLogger("emjax").info(note, len(strays), values[tuple(strays[0])], data.where_token(strays[0, 0]))
    return found


def look_measured(column: np.ndarray) -> bool:
    """Whether whole numbers are many and stay near their last, as readings do and ids need not."""
    return len(np.unique(column[:SURVEYED])) >= LEAST_READINGS and _persists(column[:SURVEYED])


def in_width(data: Dataset, values: np.ndarray, per_dimension: Any) -> np.ndarray:
    """The values, which must be as wide as the model unless all are missing. Broadcasting would hide a difference."""
    if per_dimension is None or len(per_dimension) == values.shape[1]:
        return values
    if np.isnan(values).all():
        return np.full((len(values), len(per_dimension)), np.nan)
    raise InputError(f"{data.where(0)}: has {values.shape[1]} dimension(s), but the model has {len(per_dimension)}")


def within(values: np.ndarray, limits: np.ndarray | None) -> np.ndarray:
    """The values [tokens, D], with NaN for those outside the limits [2, D]."""
    return values if limits is None else np.where((values < limits[0]) | (values > limits[1]), np.nan, values)


def standardised(values: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.clip((values - centre) / spread, -FURTHEST, FURTHEST)


def check_precision(data: Dataset, values: np.ndarray, reader: str) -> None:
    """Refuse columns whose changes the device's floats would round away, for a `reader` that takes them as they are."""
    highest, lowest = (extreme.reduce(values.astype(float), initial=np.nan) for extreme in (np.fmax, np.fmin))
    resolution = np.spacing(np.abs(highest).astype(np.float32))
    if (lost := (highest > lowest) & (highest - lowest < 16 * resolution) & (resolution > 1e-30)).any():
        cause = f"column {lost.argmax()} stays so near {highest[lost.argmax()]:.3g} that float32 cannot tell its values"
        raise InputError(f"{data.where(0)}: {cause} apart; {reader} gets them as they are, so subtract that offset")


def _column_profile(column: np.ndarray, labels: np.ndarray, gap: float | None, is_series: bool) -> Profile:
    seen = ~np.isnan(column)
    if not seen.any():
        return Profile(0, 0, 0, 0, -np.inf, np.inf)
    values = column[seen]
    median = np.median(_some(values))
    offsets = values - median
    reach = np.inf if gap is None else _reach(values, median, labels[seen], gap, is_series)
    offsets = offsets[abs(offsets) <= reach]
    if abs(offsets).max() <= 1e-14 * abs(median) + 1e-140:  # mere rounding, or too small to have a variance
        return Profile(median, 0, 0, 0, median - reach, median + reach)
    steps = abs(np.diff(offsets))
    step, grain = np.quantile(_some(steps[steps > 0]), 0.1), 0
    if (steps == 0).mean() >= COMMON:
        distinct, counts = np.unique(_some(offsets), return_counts=True)
        grain = np.diff(distinct[counts >= COMMON * counts.sum()]).min(initial=step)
    return Profile(median + offsets.mean(), offsets.std(), step, grain, median - reach, median + reach)


def _persists(column: np.ndarray) -> bool:
    """Whether a reading tends to be on the same side of the median as the one before it."""
    if len(column := column[~np.isnan(column)].astype(float)) < LEAST_READINGS:
        return False
    sides = np.sign(column - np.median(column))
    sides -= sides.mean()
    return bool(sides[1:] @ sides[:-1] > max(0.2, 4 / len(sides) ** 0.5) * (sides @ sides))


def _reach(values: np.ndarray, median: float, labels: np.ndarray, gap: float, is_series: bool) -> float:
    """How far from the median ordinary readings go: to a wide gap with only strays beyond, or else for ever."""
    distances = abs(values - median)
    if (count := np.count_nonzero(distances)) < LEAST_READINGS:
        return np.inf
    candidates = int(CODE_SHARE * count) + 1
    furthest = np.sort(np.partition(distances, -candidates)[-candidates:])
    for place in np.flatnonzero(furthest[1:] > gap * furthest[:-1]):
        is_far = distances > furthest[place]
        far, their_labels = values[is_far], np.unique(labels[is_far & (labels >= 0)])
        if any(is_far[labels == label].mean() > 0.5 for label in their_labels):
            continue
        come_in_runs = 2 * np.count_nonzero(is_far[1:] & is_far[:-1]) > len(far)
        interrupt, distinct = is_series and not come_in_runs, np.unique(far)
        are_varied = len(distinct) >= LEAST_REGIME
        if len(far) <= np.ceil(STRAY_SHARE * count):
            keep_together = come_in_runs or 4 * far.std() < abs(far.mean() - median)
            are_strays = interrupt or not (are_varied and keep_together)
        elif are_strays := not are_varied and furthest[place + 1] > CODE_GAP * furthest[place]:
            # One far value may also be a state, as the 0 of a machine that is off.
            are_strays = interrupt or len(their_labels) > 1 or all(NINES.fullmatch(f"{x:.7g}") for x in distinct)
        if are_strays:
            return gap * furthest[place]
    return np.inf


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // SURVEYED + 1]
