"""Which columns of a table are measurements, where the options do not list them.

A heading such as "time" only raises the question. The column is left out if its values agree.
"""

import re

import numpy as np

from emjax.data.formats.roles import Roles, words_of
from emjax.data.formats.rows import WHAT_IS_IT
from emjax.data.formats.sheet import CONFIDENCE, Sheet, is_fraction
from emjax.data.formats.source import NUMBER, steps_within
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


def kinds_by_first_cells(sheet: Sheet, roles: Roles) -> dict[int, str | None]:
    """What each column without another role is, or None if it may be a measurement."""
    numbered = [name for name in sheet.names if NUMBER.fullmatch(name) or DATE_OR_TIME.match(name)]
    if numbered != [str(place) for place in range(len(numbered))]:  # which is how pandas heads an array
        raise sheet.source.error(sheet.line, "expected a header that names the columns")

    def kind(name: str, cells: list[str]) -> str | None:
        if cells and all(map(DATE_OR_TIME.match, cells)):
            return A_TIME
        if IDENTIFIER.fullmatch(key := words_of(name)) and not any(map(is_fraction, cells)):
            if len(set(cells)) < len(cells):
                raise InputError(f"{sheet.source}: the column {name!r} holds ids that repeat; {WHAT_IS_IT}")
            return AN_INDEX
        named = A_TIME if TIME.fullmatch(key) else AN_INDEX if ROW_NAME.fullmatch(key) else None
        return named if named and name != TEMPERATURE and not all(map(NUMBER.fullmatch, cells)) else None

    taken = (roles.sequence, roles.label, *roles.covariates)
    free = {place: name for place, name in enumerate(sheet.names) if place not in taken and name != CONFIDENCE}
    return {place: kind(name, sheet.first_cells(place)) for place, name in free.items()}


def kind_by_values(sheet: Sheet, name: str, values: np.ndarray, lengths: np.ndarray) -> str | None:
    """What a column is, if it measures nothing. It holds sequences of these lengths, end to end."""
    if np.isnan(values[0]) and np.isnan(values).all():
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
            cause = f"the rows are not in the order of {name!r}"
            raise InputError(f"{sheet.source}: {cause}; sort them, or list the --features")
        return None
    return A_TIME if TIME.fullmatch(key) else AN_INDEX


def refuse_doubtful(sheet: Sheet, roles: Roles, numbers: np.ndarray, lengths: np.ndarray) -> None:
    """Ask about a column of numbers that would give the answer away, or drown the measurements."""
    source, names = sheet.source, [sheet.names[place] for place in roles.numbers]
    if not names:
        raise InputError(f"{source}: has no column called token, and none of measurements; list the --features")
    if "" in names:
        raise InputError(f"{source}: a column of numbers has no heading; give it one, or list the --features")
    # The first rows clear most measurements: they both rise and fall, and are not all 0 or 1.
    first = numbers[: 10 * ENOUGH_ROWS]
    steps = steps_within(first, lengths)
    is_plain = (np.minimum((steps > 0).sum(0), (steps < 0).sum(0)) >= ENOUGH_ROWS) & ~_are_binary(first)
    for place in np.flatnonzero(~is_plain) if len(names) > 1 else ():
        column, values = f"{source}: the column {names[place]!r}", numbers[:, place]
        if not np.fmax.reduce(values) > np.fmin.reduce(values):
            continue
        if not _are_binary(values):
            if _counts_or_names(values, steps_within(values, lengths)):
                raise InputError(f"{column} looks like an id or a time; {WHAT_IS_IT}")
        elif roles.label is None and len(values) >= ENOUGH_ROWS and not all(map(_are_binary, numbers.T)):
            raise InputError(f"{column} holds only 0 and 1, as labels would; {WHAT_IS_IT}")


def _are_binary(numbers: np.ndarray) -> np.ndarray:
    return ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all(0)


def _counts_or_names(values: np.ndarray, steps: np.ndarray) -> bool:
    """Whether a column counts the rows, moves only one way, or has one run of each whole number."""
    if len(steps) < ENOUGH_ROWS:
        return len(steps) > 3 and bool((steps == 1).all())
    if np.count_nonzero(steps) > len(steps) / 2:
        return bool((steps >= 0).all() or (steps <= 0).all())
    runs = values[np.append(True, values[1:] != values[:-1])]
    return not (runs % 1).any() and (not steps.any() or len(np.unique(runs)) == len(runs))
