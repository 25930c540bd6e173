"""Where a table's header is, and what each of its columns is for.

The options decide, and then the usual headings. In a table of numbers the other columns are measurements, but for times
and indices. A heading such as "time" only raises that question: the column is left out if its values agree.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emjax.data.formats.rows import WHAT_IS_IT
from emjax.data.formats.sheet import CONFIDENCE, DELIMITERS, Sheet, is_fraction
from emjax.data.formats.source import NUMBER, USUAL_COLUMN, Source, steps_within
from emjax.data.intake import places_of
from emjax.errors import InputError, unknown_name


def _ids(*names: str) -> tuple[str, ...]:
    """Headings such as "task id" and "seqno", each before the bare name."""
    endings = [*(gap + ending for ending in ("id", "idx", "no", "number") for gap in (" ", "")), ""]
    return tuple(name + ending for name in names for ending in endings)


WORKERS = ("worker", "source", "annotator", "rater")
HEADINGS = {
    "sequence": _ids("sequence", "seq", "sentence", "sent", "series", "example", "document", "doc"),
    "token": ("token", "tokens", "word", "words"),
    "label": ("label", "labels", "tag", "tags", "ner", "ner tags", "state", "class", USUAL_COLUMN),
    "item": _ids("item", "task", "question", "example"),
    "worker": _ids(*WORKERS),
    "vote": ("label", "vote", "answer", *_ids("label", "vote", "answer")),
    "text": ("text",),
    "gold": ("gold", "truth", *_ids("gold", "truth")),
}
"""The usual headings for each role, as `words_of` gives them, with the likeliest first."""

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
    covariates: Sequence[int] = ()


@lru_cache(2**10)
def words_of(heading: str) -> str:
    """A heading in lower-case words: "subjectID" is "subject id", and "Sentence #" is "sentence"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))).lower()


def usual(headings: Sequence[str], role: str) -> list[int]:
    """The columns that have a usual heading for a role, with the likeliest first."""
    ranks = {
        place: HEADINGS[role].index(key) for place, key in enumerate(map(words_of, headings)) if key in HEADINGS[role]
    }
    return sorted(ranks, key=ranks.__getitem__)


def find(sheet: Sheet, name: str) -> int | None:
    if len(places := places_of(name.strip(), sheet.names)) > 1:
        raise sheet.source.error(sheet.line, f"two columns are called {name!r}")
    return places[0] if places else None


def require(sheet: Sheet, name: str, advice: str = "") -> int:
    if (place := find(sheet, name)) is None:
        raise sheet.source.error(sheet.line, unknown_name("column", name.strip(), sheet.names) + advice)
    return place


def named_labels(sheet: Sheet) -> int | None:
    """The column that --column names. A file may have no labels, but a heading much like the name is a slip."""
    if (name := sheet.source.options.named_column) is None:
        return None
    is_near = get_close_matches(name.lower(), [heading.lower() for heading in sheet.names], cutoff=0.8)
    return require(sheet, name) if is_near and sheet.source.options.labelled else find(sheet, name)


def find_header(source: Source) -> Sheet:
    """The first line with names for the rows under it. Titles and comments above it are passed over."""
    options, lines, named = source.options, [line for _, line in source.top], []
    if not lines:
        raise InputError(f"{source}: the file has no examples")
    if _names_texts(source, lines[:1]):  # one column, whose commas separate nothing
        return Sheet.at(source, 0, "\t")
    for start, line in enumerate(lines):
        if set(line).isdisjoint(options.delimiter or DELIMITERS):
            continue
        sheet = Sheet.at(source, start)
        if len(names := list(filter(None, sheet.names))) < 2:
            continue
        if start and all(map(NUMBER.fullmatch, names)):
            break  # the data has begun
        widths = list(map(len, sheet.sample))
        if not widths or 1 < max(set(widths), key=widths.count) <= len(sheet.names):
            return sheet
        named.append(sheet)
    return named[-1] if named else Sheet.at(source, 0, options.separator)


def starts_with_header(source: Source) -> bool:
    """Whether tab-separated columns are a table. A column file's first line is a token, and may well be "word"."""
    cells = source.top[0][1].split("\t") if source.top else []
    sequence, token, label = (usual(cells, role) for role in ("sequence", "token", "label"))
    ends_in_label = len(cells) > 2 and len(cells) - 1 in label
    return sum(map(bool, (sequence, token, label))) > 1 or ends_in_label or _names_texts(source, cells)


def names_token_and_label(line: str) -> bool:
    """Whether a line of a column file is plainly a header. As a word and its tag, these could hardly come first."""
    cells = line.lower().split()
    return len(cells) > 1 and cells[0] in HEADINGS["token"] and cells[-1] in ("label", "labels", "tag", "tags")


def assign(sheet: Sheet) -> Roles:
    """From the options, and where they say nothing from the usual headings."""
    source, options, names = sheet.source, sheet.source.options, sheet.names
    covariates = [require(sheet, name) for name in options.covariates or ()]
    features = [require(sheet, name) for name in options.features or ()]
    label, token = named_labels(sheet), None
    sequence = require(sheet, options.sequence, "; --sequence '' says there is none") if options.sequence else None
    taken = [place for place in (*features, *covariates, label, sequence) if place is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"{source}: the column {names[max(taken, key=taken.count)]!r} is named twice in the options")

    def only(role: str, option: str) -> int | None:
        places = sorted(set(usual(names, role)) - set(taken))
        if len(places) > 1:
            both = " and ".join(repr(names[place]) for place in places[:2])
            raise InputError(f"{source}: both {both} could be the {role} column; choose one with {option}")
        return places[0] if places else None

    if options.named_column is None:
        label = only("label", "--column")
    if options.sequence is None:
        sequence = only("sequence", "--sequence")
    if len(features) == 1 and (features[0] in usual(names, "token") or sheet.holds_words(features[0])):
        token = features.pop()
    elif not features and (token := only("token", "--features")) is None:
        if options.tokenize == "none":
            token = require(sheet, "text", "; name the texts' column with --features")
        elif options.named_column is not None:  # or else a slip in its name would make the labels a feature
            require(sheet, options.column, "; for a table without labels, list the --features")
    if covariates and token is not None:
        raise InputError(f"{source}: covariates are read beside columns of numbers, but this table has words")
    return Roles(sequence, label, token, features, covariates)


def _names_texts(source: Source, cells: list[str]) -> bool:
    """Whether whole texts are expected, and one of the cells is their heading."""
    heading, headings = (source.options.features or ["text"])[0], [cell.strip('" ') for cell in cells]
    return source.options.tokenize == "none" and bool(places_of(heading, headings))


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
