"""The text of a table: its header, and its rows and cells, which stay as they were written until they are read."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.source import NUMBER, Options, Source
from emjax.data.formats.writing import Prediction
from emjax.data.labels import UNKNOWN
from emjax.errors import unknown_name

DELIMITERS = ",;\t|"
CONFIDENCE = "emjax_confidence"  # a heading that no column of the user's will have
NO_LABEL = ("", UNKNOWN)
MISSING = (*NO_LABEL, "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
WHOLE_NUMBER = re.compile(r"-?\d+[.,]0")  # as pandas writes the integers of a column that has gaps
# A spreadsheet would run such a cell. An apostrophe in front keeps it text, and is taken off again on reading.
FORMULA = re.compile(rf"'*(?!{NUMBER.pattern}\Z)[-=+@\t\r]")
FORMULA_STARTS = frozenset("'-=+@\t\r")
LONGEST_ROW = 2**24  # characters; past that, a quotation mark will not be closed
NOT_CLOSED = 'a quotation mark is not closed on this line; as a token, one is written """"'


class Sheet(NamedTuple):
    """A table in a file, known by its header."""

    source: Source
    line: int  # of the header; 0 if the file has none, and the names are assumed
    text: str
    delimiter: str
    names: list[str]
    sample: list[list[str]]  # the first rows under the header

    @classmethod
    def at(cls, source: Source, start: int, delimiter: str) -> "Sheet":
        """With the row that starts at one of the file's top lines as the header."""
        line, first = source.top[start]
        rows, _ = _split_rows("".join(f"{text}\n" for _, text in source.top[start:]), delimiter)
        if not rows:
            return cls(source, line, first, delimiter, [first], [])
        names, *sample = (contents(row, delimiter) for row in rows)
        names = [name.strip() for name in [names[0].removeprefix("# "), *names[1:]]]
        # R writes a first column of quoted row names, with no heading at all.
        has_row_names = bool(sample) and rows[1].startswith('"') and all(len(row) == len(names) + 1 for row in sample)
        return cls(source, line, rows[0], delimiter, [""] * has_row_names + names, sample)

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")

    def first_cells(self, column: int) -> list[str]:
        """Those of the column's sample that are not missing."""
        return [cell for row in self.sample if column < len(row) and (cell := row[column].strip()) not in MISSING]

    def holds_words(self, column: int) -> bool:
        cells = self.first_cells(column)
        return 2 * sum(NUMBER.match(cell) is None for cell in cells) > len(cells)

    def find(self, name: str) -> int | None:
        """Where the column of this name is. Case matters only between headings that differ in nothing else."""
        name = name.strip()
        places = [place for place, own in enumerate(self.names) if own == name]
        places = places or [place for place, own in enumerate(self.names) if own.casefold() == name.casefold()]
        if len(places) > 1:
            raise self.source.error(self.line, f"two columns are called {name!r}")
        return places[0] if places else None

    def require(self, name: str, advice: str = "") -> int:
        if (place := self.find(name)) is None:
            raise self.source.error(self.line, unknown_name("column", name.strip(), self.names) + advice)
        return place

    def named_labels(self) -> int | None:
        """The column that --column names. A file may have no labels, but a heading much like the name is a slip."""
        if (name := self.source.options.named_column) is None:
            return None
        is_near = get_close_matches(name.lower(), [heading.lower() for heading in self.names], cutoff=0.8)
        return self.require(name) if is_near and self.source.options.labelled else self.find(name)

    def pieces(self) -> Iterator[tuple[list[str], np.ndarray]]:
        """Runs of the rows under the header, with the line where each starts."""
        rest, line = "", self.last_line + 1
        for piece in self.source.pieces(skip=self.last_line):
            text = rest + piece + ("" if piece.endswith("\n") else "\n")
            rows, rest = _split_rows(text, self.delimiter)
            heights = np.ones(len(rows), int)
            if text.count("\n") != len(rows):
                heights += np.array([row.count("\n") for row in rows], int)
            if rows:
                yield rows, line + heights.cumsum() - heights
            line += heights.sum()
            if len(rest) > LONGEST_ROW:
                break
        if rest:
            raise self.source.error(line, NOT_CLOSED)

    def hold_cells(self, rows: list[str]) -> np.ndarray:
        """Which rows are neither blank lines nor the header again, as it stands in files that were joined."""
        width, idle = len(self.names), {"", *filter(str.isspace, rows)}
        if width > 1:
            idle = {row for row in idle if row.count(self.delimiter) != width - 1} | {self.text, f"\ufeff{self.text}"}
        return ~np.fromiter(map(idle.__contains__, rows), bool, len(rows))

    def cells_of(self, row: str) -> list[str]:
        """Spaces that only align the columns separate nothing."""
        cells = split_cells(row, self.delimiter)
        return list(filter(None, cells)) if self.delimiter == " " and len(cells) > len(self.names) else cells

    def filled(
        self, heading: str, prediction: Prediction, places: np.ndarray, tokens: np.ndarray | slice
    ) -> Iterator[str]:
        """The row at each of the `places` gets the label of one of the `tokens`, in a column that is added if need be.

        Every cell that is not the prediction's comes back as it was written.
        """
        delimiter, decimal = self.delimiter, self.source.options.decimal
        has_confidences = prediction.confidences is not None or CONFIDENCE in self.names
        wanted = [heading, CONFIDENCE] if has_confidences else [heading]
        added = [name for name in wanted if name not in self.names]
        names = [*self.names, *added]
        columns = list(map(names.index, wanted))

        def cell(text: str) -> str:
            return text and written([[text]], delimiter).removesuffix("\n")

        def new_cells(label: str, confidence: str = "") -> tuple[str, str]:  # an earlier confidence would be stale
            return cell(label), cell(confidence.replace(".", decimal))

        new = Column.of(prediction.by_token()).map(lambda cells: new_cells(*cells))
        choices, chosen = [*new.values, ()], np.full(places.max() + 1, -1)  # other rows get no cells
        chosen[places] = new.ids[tokens]
        of_rows = map(choices.__getitem__, chosen)
        top = delimiter.join([self.text or delimiter.join(self.names), *map(cell, added)])
        yield "".join(f"{line}\n" for line in [*islice(self.source.lines(), max(self.line - 1, 0)), top])
        for rows, _ in self.pieces():
            for number, has_cells in enumerate(self.hold_cells(rows).tolist()):
                own = next(of_rows, ())
                if has_cells:
                    cells = self.cells_of(rows[number])
                    cells += [""] * (len(names) - len(cells))
                    for column, text in zip(columns, own, strict=False):
                        cells[column] = text
                    rows[number] = delimiter.join(cells)
                elif rows[number].strip():
                    rows[number] = top
            yield "\n".join([*rows, ""])


def labels_in(source: Source, heading: str, cells: Column) -> Column:
    """The labels in a column, with a warning about markers such as NA, which may be meant as classes."""
    options, names = source.options, cells.map(name_of)
    if options.labelled and options.missing is None:
        counts = dict(zip(names.values, names.counts().tolist(), strict=True))
        if found := [f"{counts[name]:,} x {name!r}" for name in MISSING if name in counts and name not in NO_LABEL]:
            advice = "to keep a class of that name give --missing '' (in Python: missing=[]), or list the real markers"
            warnings.warn(f"{source}: {', '.join(found)} in {heading!r} read as no label; {advice}", stacklevel=2)
    return cells.map(lambda cell: label_in(cell, options))


def label_in(cell: str, options: Options) -> str | None:
    """None if the cell says that there is no label."""
    markers = MISSING if options.missing is None else (*NO_LABEL, *options.missing)
    return None if (name := name_of(cell)) in markers else name


def name_of(cell: str) -> str:
    """The label or id in a cell."""
    return name[:-2] if WHOLE_NUMBER.fullmatch(name := unguarded(cell).strip()) else name


def is_fraction(cell: str) -> bool:
    return NUMBER.fullmatch(name := name_of(cell)) is not None and not name.lstrip("-").isalnum()


def guarded(cells: Iterable[str]) -> list[str]:
    return ["'" + cell if cell[:1] in FORMULA_STARTS and FORMULA.match(cell) else cell for cell in cells]


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def written(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(map(guarded, rows))
    return output.getvalue()


def contents(row: str, delimiter: str) -> list[str]:
    """What a row's cells hold."""
    return [unquoted(cell.strip(" ")) for cell in split_cells(row, delimiter)]


def unquoted(cell: str) -> str:
    """Without the quotation marks that R and spreadsheets put around a whole cell."""
    return found[1].replace('""', '"') if (found := re.fullmatch(r'"((?:[^"]|"")*+)"', cell)) else cell


def split_cells(row: str, delimiter: str) -> list[str]:
    return _patterns(delimiter)[0].findall(row + delimiter) if '"' in row else row.split(delimiter)


def _split_rows(text: str, delimiter: str) -> tuple[list[str], str]:
    """The rows of whole lines of text, and the rest of it from the first row with an open quotation mark."""
    if '"' not in text:
        return text.split("\n")[:-1], ""
    found = _patterns(delimiter)[1].findall(text)
    return [row for row, rest in found if not rest], found[-1][1]


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A cell with the delimiter after it; and a row, or else all that is left."""
    mark, spaces = re.escape(delimiter), "" if delimiter == " " else " *+"
    quoted = rf'{spaces}"(?:[^"]++|"")*+"{spaces}(?=[{mark}\n])'
    starts_quoted = rf'{spaces}"(?:[^"\n]++|"")*+"'
    cell = rf'(?>{quoted}|(?:{starts_quoted}|(?!{spaces}"))[^{mark}\n]*+)'
    return re.compile(rf"({cell}){mark}"), re.compile(rf"({cell}(?:{mark}{cell})*+)\n|(.+)", re.DOTALL)
