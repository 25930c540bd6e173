"""Where a table's header is, and what each of its columns is for."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from emjax.data.formats.sheet import DELIMITERS, Sheet
from emjax.data.formats.source import NUMBER, USUAL_COLUMN, Source
from emjax.data.intake import places_of
from emjax.errors import InputError, unknown_name


def _ids(*names: str) -> tuple[str, ...]:
    """Headings such as "task id" and "seqno", each before the bare name."""
    endings = [*(gap + ending for ending in ("id", "idx", "no", "number") for gap in (" ", "")), ""]
    return tuple(name + ending for name in names for ending in endings)


HEADINGS = {
    "sequence": _ids("sequence", "seq", "sentence", "sent", "series", "example", "document", "doc"),
    "token": ("token", "tokens", "word", "words"),
    "label": ("label", "labels", "tag", "tags", "ner", "ner tags", "state", "class", USUAL_COLUMN),
    "item": _ids("item", "task", "question", "example"),
    "worker": _ids("worker", "source", "annotator", "rater"),
    "vote": ("label", "vote", "answer", *_ids("label", "vote", "answer")),
    "text": ("text",),
    "gold": ("gold", "truth", *_ids("gold", "truth")),
}
"""The usual headings for each role, as `words_of` gives them, with the likeliest first."""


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


def assign_roles(sheet: Sheet) -> Roles:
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
