"""What each column of numbers is like in training: its level, its spread, its grain and its stray readings.

This runs on the host in float64, before float32 can round away a column with a large offset or tiny units.
"""

import logging
from typing import Any, NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.errors import InputError

STRAY_GAP = 3  # a stray is this many times as far from the median as the furthest ordinary reading
STRAY_SHARE = 0.02  # of the readings, at most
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


def profile(data: Dataset, values: np.ndarray, *, find_strays: bool = True) -> Profile:
    """Of some columns [tokens, D] of the data."""
    labels = np.where(data.annotated, data.annotations.ids, -1)
    columns = [_column_profile(column.astype(float), labels, find_strays) for column in values.T]
    found = Profile(*np.array(columns, float).reshape(-1, len(Profile._fields)).T)
    if np.isfinite(found.high).any():
        strays = np.argwhere((values < found.low) | (values > found.high))
        note = "%d reading(s) far from all others count as missing; the first is %s at %s"
        logging.getLogger("emjax").info(note, len(strays), values[tuple(strays[0])], data.where_token(strays[0, 0]))
    return found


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


def _column_profile(column: np.ndarray, labels: np.ndarray, find_strays: bool) -> Profile:
    seen = ~np.isnan(column)
    if not seen.any():
        return Profile(0, 0, 0, 0, -np.inf, np.inf)
    values = column[seen]
    median = np.median(_some(values))
    offsets = values - median
    reach = _reach(offsets, labels[seen]) if find_strays else np.inf
    offsets = offsets[abs(offsets) <= reach]
    if abs(offsets).max() <= 1e-14 * abs(median) + 1e-140:  # mere rounding, or too small to have a variance
        return Profile(median, 0, 0, 0, median - reach, median + reach)
    steps = abs(np.diff(offsets))
    step, grain = np.quantile(_some(steps[steps > 0]), 0.1), 0
    if (steps == 0).mean() >= COMMON:
        distinct, counts = np.unique(_some(offsets), return_counts=True)
        grain = np.diff(distinct[counts >= COMMON * counts.sum()]).min(initial=step)
    return Profile(median + offsets.mean(), offsets.std(), step, grain, median - reach, median + reach)


def _reach(offsets: np.ndarray, labels: np.ndarray) -> float:
    """How far from the median ordinary readings go: to a wide gap with a few readings beyond, or else for ever."""
    distances = abs(offsets)
    if (count := np.count_nonzero(distances)) < LEAST_READINGS:
        return np.inf
    candidates = int(np.ceil(STRAY_SHARE * count)) + 1
    furthest = np.sort(np.partition(distances, -candidates)[-candidates:])
    for reach in STRAY_GAP * furthest[:-1][furthest[1:] > STRAY_GAP * furthest[:-1]]:
        if not _are_a_regime(distances > reach, offsets, labels):
            return reach
    return np.inf


def _are_a_regime(is_far: np.ndarray, offsets: np.ndarray, labels: np.ndarray) -> bool:
    """Whether far readings have a label of their own, or are varied enough to describe a state and keep together."""
    if any(is_far[labels == label].mean() > 0.5 for label in np.unique(labels[is_far]) if label >= 0):
        return True
    far = offsets[is_far]
    come_in_runs = 2 * np.count_nonzero(is_far[1:] & is_far[:-1]) > len(far)
    return bool(len(np.unique(far)) >= LEAST_REGIME and (come_in_runs or 4 * far.std() < abs(far.mean())))


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // SURVEYED + 1]
