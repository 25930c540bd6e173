"""Which columns of a table are measurements, where the options do not list them.

A heading such as "time" only raises the question. The column is left out if its values agree.
"""

import re
from collections.abc import Collection

import numpy as np

from emjax.data.formats.cells import CONFIDENCE, NUMBER, is_fraction
from emjax.data.formats.headers import WHAT_IS_IT, Header, words_of
from emjax.data.formats.lines import steps_within
from emjax.data.formats.source import Source
from emjax.errors import InputError

TIME = re.compile(r"(t|time|date|date ?time|time ?stamp|ts|epoch|year|month|day|hour|minute|second)( m?s| utc)?")
COUNTER = re.compile(r"frame|step|position")
ROW_NAME = re.compile(r"|index|row|unnamed \d+")
IDENTIFIER = re.compile(r"(.* )?id|session|subject|participant|patient|user|device|machine|trial|episode")
DATE_OR_TIME = re.compile(r"\d{1,4}[-/.](\d\d?|[A-Za-z]{3})[-/.]\d|\d+:\d\d")
TEMPERATURE = "T"  # as often as it is a time
ENOUGH_ROWS = 20  # to tell a counter or a label from a measurement
MOSTLY = 0.8  # of a clock's steps go one way; the others start it again
A_TIME, AN_INDEX, EMPTY = "a time", "an index", "empty"


def candidates(source: Source, header: Header, taken: Collection[int | None]) -> tuple[list[int], dict[int, str]]:
    """The columns to read as numbers, and what those are whose first cells already rule them out."""
    numbered = [name for name in header.names if NUMBER.fullmatch(name) or DATE_OR_TIME.match(name)]
    if numbered != [str(place) for place in range(len(numbered))]:  # which is how pandas heads an array
        raise source.error(header.line, "expected a header that names the columns")
    free = [place for place, name in enumerate(header.names) if place not in taken and name != CONFIDENCE]
    left_out = {place: kind for place in free if (kind := _by_first_cells(source, header, place))}
    return [place for place in free if place not in left_out], left_out


def left_out(
    source: Source, header: Header, columns: list[int], numbers: np.ndarray, lengths: np.ndarray
) -> dict[int, str]:
    """What those of the columns are that measure nothing. `numbers` holds sequences of these lengths, end to end."""
    found = zip(columns, numbers.T, strict=True)
    kinds = {place: _by_values(source, header.names[place], values, lengths) for place, values in found}
    return {place: kind for place, kind in kinds.items() if kind}


def refuse_doubtful(
    source: Source, names: list[str], numbers: np.ndarray, lengths: np.ndarray, has_labels: bool
) -> None:
    """Ask about a column of numbers that would give the answer away, or drown the measurements."""
    if not names:
        raise InputError(f"{source}: has no column called token, and none of measurements; list the --features")
    if "" in names:
        raise InputError(f"{source}: a column of numbers has no heading; give it one, or list the --features")
    if len(names) < 2:
        return
    are_binary = [((values == 0) | (values == 1) | np.isnan(values)).all() for values in numbers.T]
    for name, values, is_binary in zip(names, numbers.T, are_binary, strict=True):
        if not np.fmax.reduce(values) > np.fmin.reduce(values):
            continue
        if is_binary and not has_labels and not all(are_binary) and len(values) >= ENOUGH_ROWS:
            raise InputError(f"{source}: the column {name!r} holds only 0 and 1, as labels would; {WHAT_IS_IT}")
        if not is_binary and _counts_or_names(values, steps_within(values, lengths)):
            raise InputError(f"{source}: the column {name!r} looks like an id or a time; {WHAT_IS_IT}")


def _by_first_cells(source: Source, header: Header, place: int) -> str | None:
    name, cells = header.names[place], header.cells(place)
    key, are_numbers = words_of(name), all(map(NUMBER.fullmatch, cells))
    if cells and all(map(DATE_OR_TIME.match, cells)):
        return A_TIME
    if IDENTIFIER.fullmatch(key) and not any(map(is_fraction, cells)):
        if len(set(cells)) < len(cells):
            raise InputError(f"{source}: the column {name!r} holds ids that repeat; {WHAT_IS_IT}")
        return AN_INDEX
    if are_numbers or name == TEMPERATURE:
        return None
    return A_TIME if TIME.fullmatch(key) else AN_INDEX if ROW_NAME.fullmatch(key) else None


def _by_values(source: Source, name: str, values: np.ndarray, lengths: np.ndarray) -> str | None:
    if np.isnan(np.fmax.reduce(values)):
        return EMPTY
    key = words_of(name)
    if not any(pattern.fullmatch(key) for pattern in (TIME, COUNTER, ROW_NAME)):
        return None
    given = values[np.isfinite(values)]
    if ROW_NAME.fullmatch(key) and not (given % 1).any() and (not name or len(np.unique(given)) == len(given)):
        return AN_INDEX  # perhaps of rows that were shuffled
    steps = steps_within(values, lengths) if lengths.max() > 1 else np.diff(given)
    steps = steps[np.isfinite(steps)]
    if name == TEMPERATURE:
        usual = np.median(steps) if len(steps) > 1 else 0
        return A_TIME if usual and np.isclose(steps, usual, rtol=1e-3).mean() >= MOSTLY else None
    if max((steps > 0).sum(), (steps < 0).sum()) < MOSTLY * np.count_nonzero(steps):
        gaps = np.diff(np.sort(given))
        if len(gaps) >= ENOUGH_ROWS and gaps[0] and np.allclose(gaps, gaps[0], rtol=1e-3):
            raise InputError(f"{source}: the rows are not in the order of {name!r}; sort them, or list the --features")
        return None
    return A_TIME if TIME.fullmatch(key) else AN_INDEX


def _counts_or_names(values: np.ndarray, steps: np.ndarray) -> bool:
    """Whether a column counts the rows, moves only one way, or has one run of each whole number."""
    if len(steps) < ENOUGH_ROWS:
        return len(steps) > 3 and bool((steps == 1).all())
    if np.count_nonzero(steps) > len(steps) / 2:
        return bool((steps >= 0).all() or (steps <= 0).all())
    runs = values[np.append(True, values[1:] != values[:-1])]
    return not (runs % 1).any() and (not steps.any() or len(np.unique(runs)) == len(runs))
