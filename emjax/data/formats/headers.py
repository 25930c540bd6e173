"""The top of a table: where its header is, and what each column is for."""

import csv
import re
from collections import Counter
from difflib import get_close_matches
from typing import NamedTuple, cast

from emjax.data.formats.cells import DELIMITERS, MISSING, NUMBER
from emjax.data.formats.csv_text import contents, split_rows
from emjax.data.formats.source import USUAL_COLUMN, Source
from emjax.errors import InputError, unknown_name

HEADINGS = {
    "sequence": ("sequence", "seq", "sentence", "sent", "series", "example", "document", "doc"),
    "token": ("token", "tokens", "word", "words"),
    "label": ("label", "labels", "tag", "tags", "ner", "ner tags", "state", "class", USUAL_COLUMN),
}
TEXT = "text"
WHAT_IS_IT = "if it holds the labels give --column, if it names sequences --sequence, or else list the --features"


class Header(NamedTuple):
    line: int  # 0 if the file has none, and the names are assumed
    text: str
    delimiter: str
    names: list[str]
    sample: list[list[str]]  # the first rows under it

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")

    def cells(self, column: int) -> list[str]:
        """The column's first cells that are not missing."""
        return [cell for row in self.sample if column < len(row) and (cell := row[column].strip()) not in MISSING]

    def holds_words(self, column: int) -> bool:
        cells = self.cells(column)
        return 2 * sum(NUMBER.match(cell) is None for cell in cells) > len(cells)


class Roles(NamedTuple):
    """Places in the header. A table has a token column or columns of numbers; with neither, values decide."""

    sequence: int | None
    label: int | None
    token: int | None
    numbers: list[int]


def find_header(source: Source) -> Header:
    """The first line with names for the rows under it. Titles and comments above it are passed over."""
    options, lines = source.options, [line for _, line in source.top]
    if not lines:
        raise InputError(f"{source}: the file has no examples")
    if _names_texts(source, lines[:1]):  # one column, whose commas separate nothing
        return header_at(source, 0, options.delimiter or "\t")
    sniffer, named = csv.Sniffer(), []
    sniffer.preferred = list(DELIMITERS[::-1])  # a heading may well hold a comma
    for start, line in enumerate(lines):
        try:
            found = header_at(source, start, options.delimiter or sniffer.sniff(line[:1000], DELIMITERS).delimiter)
        except csv.Error:
            continue
        if sum(map(bool, found.names)) < 2:
            continue
        if start and all(map(NUMBER.fullmatch, filter(None, found.names))):
            break  # the data has begun
        if all(width <= len(found.names) for width, _ in Counter(map(len, found.sample)).most_common(1)):
            return found
        named.append(found)
    return named[-1] if named else header_at(source, 0, options.delimiter or ("," if options.decimal == "." else ";"))


def header_at(source: Source, start: int, delimiter: str) -> Header:
    """The row that starts at one of the file's top lines, taken as a header."""
    line, first = source.top[start]
    rows, _ = split_rows("".join(f"{text}\n" for _, text in source.top[start:]), delimiter)
    if not rows:
        return Header(line, first, delimiter, [first], [])
    names, *sample = (contents(row, delimiter) for row in rows)
    names = [name.strip() for name in [names[0].removeprefix("# "), *names[1:]]]
    # R writes a first column of quoted row names, with no heading at all.
    has_row_names = bool(sample) and rows[1].startswith('"') and all(len(row) == len(names) + 1 for row in sample)
    return Header(line, rows[0], delimiter, [""] * has_row_names + names, sample)


def starts_with_header(source: Source) -> bool:
    """Whether tab-separated columns are a table. A column file's first line is a token, and may well be "word"."""
    cells = source.top[0][1].split("\t") if source.top else []
    roles = [role_of(cell) for cell in cells]
    return len(set(roles) - {None}) > 1 or (len(roles) > 2 and roles[-1] == "label") or _names_texts(source, cells)


def _names_texts(source: Source, cells: list[str]) -> bool:
    """Whether whole texts are expected, and one of the cells is their heading."""
    heading = next(iter(source.options.features or ()), TEXT).casefold()
    return source.options.tokenize == "none" and heading in [cell.strip('" ').casefold() for cell in cells]


def names_token_and_label(line: str) -> bool:
    """Whether a line of a column file is plainly a header. As a word and its tag, these could hardly come first."""
    cells = line.lower().split()
    return len(cells) > 1 and cells[0] in HEADINGS["token"] and cells[-1] in ("label", "labels", "tag", "tags")


def role_of(heading: str) -> str | None:
    """What a heading is for: "Sentence #" and "sequence_id" both name sequences."""
    key = words_of(heading)
    if re.sub(r" ?(id|idx|no|number)$", "", key) in HEADINGS["sequence"]:
        return "sequence"
    return next((role for role, names in HEADINGS.items() if key in names), None)


def assign_roles(source: Source, header: Header) -> Roles:
    options, names = source.options, header.names
    features = [_place(source, header, name) for name in options.features or ()]
    label = named_labels(source, header)
    sequence = (
        _place(source, header, options.sequence, "; --sequence '' says there is none") if options.sequence else None
    )
    taken = [place for place in (*features, label, sequence) if place is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"{source}: the column {names[max(taken, key=taken.count)]!r} is named twice in the options")

    def usual(role: str, option: str) -> int | None:
        places = [place for place, name in enumerate(names) if role_of(name) == role and place not in taken]
        if len(places) > 1:
            both = " and ".join(repr(names[place]) for place in places[:2])
            raise InputError(f"{source}: both {both} could be the {role} column; choose one with {option}")
        return places[0] if places else None

    if options.column == USUAL_COLUMN:
        label = usual("label", "--column")
    if options.sequence is None:
        sequence = usual("sequence", "--sequence")
    if len(features) == 1 and (role_of(names[features[0]]) == "token" or header.holds_words(features[0])):
        return Roles(sequence, label, features[0], [])
    if features:
        return Roles(sequence, label, None, features)
    if (token := usual("token", "--features")) is not None:
        return Roles(sequence, label, token, [])
    if options.tokenize == "none":
        return Roles(sequence, label, _place(source, header, TEXT, "; name the texts' column with --features"), [])
    if label is None and options.column != USUAL_COLUMN:  # or else a slip in its name would make the labels a feature
        _place(source, header, options.column, "; for a table without labels, list the --features")
    return Roles(sequence, label, None, [])


def find_column(source: Source, header: Header, name: str, *, needed: bool = False, advice: str = "") -> int | None:
    """Where the column of this name is. Case matters only between headings that differ in nothing else."""
    name = name.strip()
    places = [place for place, own in enumerate(header.names) if own == name]
    places = places or [place for place, own in enumerate(header.names) if own.casefold() == name.casefold()]
    if len(places) > 1:
        raise source.error(header.line, f"two columns are called {name!r}")
    if needed and not places:
        raise source.error(header.line, unknown_name("column", name, header.names) + advice)
    return places[0] if places else None


def named_labels(source: Source, header: Header) -> int | None:
    """The column that --column names. A file may have no labels, but a heading much like the name is a slip."""
    name = source.options.column
    if name == USUAL_COLUMN:
        return None
    is_near = bool(get_close_matches(name.lower(), [heading.lower() for heading in header.names], cutoff=0.8))
    return find_column(source, header, name, needed=is_near and source.options.labelled)


def _place(source: Source, header: Header, name: str, advice: str = "") -> int:
    return cast(int, find_column(source, header, name, needed=True, advice=advice))


def words_of(heading: str) -> str:
    """A heading in lower-case words: "subjectID" is "subject id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))).lower()
