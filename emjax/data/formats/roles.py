"""Where a table's header is, and what each of its columns is for.

Where the options do not list the measurements, a heading such as "time" only raises the question. The column is left
out if its values agree.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats.rows import WHAT_IS_IT
from emjax.data.formats.sheet import CONFIDENCE, DELIMITERS, Sheet, is_fraction
from emjax.data.formats.source import NUMBER, USUAL_COLUMN, Source, steps_within
from emjax.errors import InputError

HEADINGS = {
    "sequence": ("sequence", "seq", "sentence", "sent", "series", "example", "document", "doc"),
    "token": ("token", "tokens", "word", "words"),
    "label": ("label", "labels", "tag", "tags", "ner", "ner tags", "state", "class", USUAL_COLUMN),
}
TEXT = "text"
TIME = re.compile(r"(t|time|date|date ?time|time ?stamp|ts|epoch|year|month|day|hour|minute|second)( m?s| utc)?")
COUNTER = re.compile(r"frame|step|position")
ROW_NAME = re.compile(r"|index|row|unnamed \d+")
IDENTIFIER = re.compile(r"(.* )?id|session|subject|participant|patient|user|device|machine|trial|episode")
DATE_OR_TIME = re.compile(r"\d{1,4}[-/.](\d\d?|[A-Za-z]{3})[-/.]\d|\d+:\d\d")
TEMPERATURE = "T"  # as often as it is a time
ENOUGH_ROWS = 20  # to tell a counter or a label from a measurement
MOSTLY = 0.8  # of a clock's steps go one way; the others start it again
A_TIME, AN_INDEX, EMPTY = "a time", "an index", "empty"


class Roles(NamedTuple):
    """Places in the header. A table has a token column or columns of numbers; with neither, values decide."""

    sequence: int | None
    label: int | None
    token: int | None = None
    numbers: Sequence[int] = ()
    left_out: Mapping[int, str] = MappingProxyType({})  # columns that measure nothing, and what they are
    covariates: Sequence[int] = ()

    def without(self, kinds: Iterable[str | None]) -> "Roles":
        """From what each column of numbers is, or None if it is a measurement."""
        found = {place: kind for place, kind in zip(self.numbers, kinds, strict=True) if kind}
        kept = [place for place in self.numbers if place not in found]
        return self._replace(numbers=kept, left_out={**self.left_out, **found})


def find_header(source: Source) -> Sheet:
    """The first line with names for the rows under it. Titles and comments above it are passed over."""
    options, lines = source.options, [line for _, line in source.top]
    if not lines:
        raise InputError(f"{source}: the file has no examples")
    if _names_texts(source, lines[:1]):  # one column, whose commas separate nothing
        return Sheet.at(source, 0, options.delimiter or "\t")
    sniffer, named = csv.Sniffer(), []
    sniffer.preferred = list(DELIMITERS[::-1])  # a heading may well hold a comma
    for start, line in enumerate(lines):
        try:
            found = Sheet.at(source, start, options.delimiter or sniffer.sniff(line[:1000], DELIMITERS).delimiter)
        except csv.Error:
            continue
        if sum(map(bool, found.names)) < 2:
            continue
        if start and all(map(NUMBER.fullmatch, filter(None, found.names))):
            break  # the data has begun
        if all(width <= len(found.names) for width, _ in Counter(map(len, found.sample)).most_common(1)):
            return found
        named.append(found)
    return named[-1] if named else Sheet.at(source, 0, options.delimiter or ("," if options.decimal == "." else ";"))


def starts_with_header(source: Source) -> bool:
    """Whether tab-separated columns are a table. A column file's first line is a token, and may well be "word"."""
    cells = source.top[0][1].split("\t") if source.top else []
    roles = [role_of(cell) for cell in cells]
    return len(set(roles) - {None}) > 1 or (len(roles) > 2 and roles[-1] == "label") or _names_texts(source, cells)


def names_token_and_label(line: str) -> bool:
    """Whether a line of a column file is plainly a header. As a word and its tag, these could hardly come first."""
    cells = line.lower().split()
    return len(cells) > 1 and cells[0] in HEADINGS["token"] and cells[-1] in ("label", "labels", "tag", "tags")


def role_of(heading: str) -> str | None:
    """What a heading is for: "Sentence #" and "sequence_id" both name sequences."""
    key = _words_of(heading)
    if re.sub(r" ?(id|idx|no|number)$", "", key) in HEADINGS["sequence"]:
        return "sequence"
    return next((role for role, names in HEADINGS.items() if key in names), None)


def assign_roles(sheet: Sheet) -> Roles:
    covariates = [sheet.require(name) for name in sheet.source.options.covariates or ()]
    roles = _roles_beside(sheet, covariates)
    if covariates and roles.token is not None:
        raise InputError(f"{sheet.source}: covariates are read beside columns of numbers, but this table has words")
    return roles._replace(covariates=covariates)


def _roles_beside(sheet: Sheet, covariates: Sequence[int]) -> Roles:
    options, names = sheet.source.options, sheet.names
    features = [sheet.require(name) for name in options.features or ()]
    label = sheet.named_labels()
    sequence = sheet.require(options.sequence, "; --sequence '' says there is none") if options.sequence else None
    taken = [place for place in (*features, *covariates, label, sequence) if place is not None]
    if len(set(taken)) < len(taken):
        twice = names[max(taken, key=taken.count)]
        raise InputError(f"{sheet.source}: the column {twice!r} is named twice in the options")

    def usual(role: str, option: str) -> int | None:
        places = [place for place, name in enumerate(names) if role_of(name) == role and place not in taken]
        if len(places) > 1:
            both = " and ".join(repr(names[place]) for place in places[:2])
            raise InputError(f"{sheet.source}: both {both} could be the {role} column; choose one with {option}")
        return places[0] if places else None

    if options.named_column is None:
        label = usual("label", "--column")
    if options.sequence is None:
        sequence = usual("sequence", "--sequence")
    if len(features) == 1 and (role_of(names[features[0]]) == "token" or sheet.holds_words(features[0])):
        return Roles(sequence, label, features[0])
    if features:
        return Roles(sequence, label, numbers=features)
    if (token := usual("token", "--features")) is not None:
        return Roles(sequence, label, token)
    if options.tokenize == "none":
        return Roles(sequence, label, sheet.require(TEXT, "; name the texts' column with --features"))
    if label is None and options.named_column is not None:  # or else a slip in its name would make the labels a feature
        sheet.require(options.column, "; for a table without labels, list the --features")
    return Roles(sequence, label)


def with_possible_measurements(sheet: Sheet, roles: Roles) -> Roles:
    """The columns that have no other role are read as numbers, unless their first cells rule that out."""
    numbered = [name for name in sheet.names if NUMBER.fullmatch(name) or DATE_OR_TIME.match(name)]
    if numbered != [str(place) for place in range(len(numbered))]:  # which is how pandas heads an array
        raise sheet.source.error(sheet.line, "expected a header that names the columns")
    taken = (roles.sequence, roles.label, *roles.covariates)
    free = [place for place, name in enumerate(sheet.names) if place not in taken and name != CONFIDENCE]
    return roles._replace(numbers=free).without(_kind_by_first_cells(sheet, place) for place in free)


def with_real_measurements(sheet: Sheet, roles: Roles, data: Dataset) -> Roles:
    """Without the columns whose values show that they measure nothing."""
    columns = zip(roles.numbers, data.numbers().T, strict=True)
    return roles.without(_kind_by_values(sheet, sheet.names[place], values, data.lengths) for place, values in columns)


def refuse_doubtful(sheet: Sheet, roles: Roles, data: Dataset) -> None:
    """Ask about a column of numbers that would give the answer away, or drown the measurements."""
    source, names, numbers = sheet.source, [sheet.names[place] for place in roles.numbers], data.numbers()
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
        if is_binary and roles.label is None and not all(are_binary) and len(values) >= ENOUGH_ROWS:
            raise InputError(f"{source}: the column {name!r} holds only 0 and 1, as labels would; {WHAT_IS_IT}")
        if not is_binary and _counts_or_names(values, steps_within(values, data.lengths)):
            raise InputError(f"{source}: the column {name!r} looks like an id or a time; {WHAT_IS_IT}")


def _kind_by_first_cells(sheet: Sheet, place: int) -> str | None:
    name, cells = sheet.names[place], sheet.first_cells(place)
    key, are_numbers = _words_of(name), all(map(NUMBER.fullmatch, cells))
    if cells and all(map(DATE_OR_TIME.match, cells)):
        return A_TIME
    if IDENTIFIER.fullmatch(key) and not any(map(is_fraction, cells)):
        if len(set(cells)) < len(cells):
            raise InputError(f"{sheet.source}: the column {name!r} holds ids that repeat; {WHAT_IS_IT}")
        return AN_INDEX
    if are_numbers or name == TEMPERATURE:
        return None
    return A_TIME if TIME.fullmatch(key) else AN_INDEX if ROW_NAME.fullmatch(key) else None


def _kind_by_values(sheet: Sheet, name: str, values: np.ndarray, lengths: np.ndarray) -> str | None:
    """What a column is, if it measures nothing. It holds sequences of these lengths, end to end."""
    if np.isnan(np.fmax.reduce(values)):
        return EMPTY
    key = _words_of(name)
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


def _counts_or_names(values: np.ndarray, steps: np.ndarray) -> bool:
    """Whether a column counts the rows, moves only one way, or has one run of each whole number."""
    if len(steps) < ENOUGH_ROWS:
        return len(steps) > 3 and bool((steps == 1).all())
    if np.count_nonzero(steps) > len(steps) / 2:
        return bool((steps >= 0).all() or (steps <= 0).all())
    runs = values[np.append(True, values[1:] != values[:-1])]
    return not (runs % 1).any() and (not steps.any() or len(np.unique(runs)) == len(runs))


def _names_texts(source: Source, cells: list[str]) -> bool:
    """Whether whole texts are expected, and one of the cells is their heading."""
    heading = next(iter(source.options.features or ()), TEXT).casefold()
    return source.options.tokenize == "none" and heading in [cell.strip('" ').casefold() for cell in cells]


def _words_of(heading: str) -> str:
    """A heading in lower-case words: "subjectID" is "subject id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))).lower()
