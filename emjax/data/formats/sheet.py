"""The text of a table: its header, and its rows and cells, which stay as they were written until they are read."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, islice

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.source import NUMBER, Source
from emjax.data.formats.writing import Prediction
from emjax.data.labels import UNKNOWN

DELIMITERS = "|\t;,"  # the comma is last, since a heading may well hold one
CONFIDENCE = "emjax_confidence"  # a heading that no column of the user's will have
NO_LABEL = ("", UNKNOWN)
MISSING = {*NO_LABEL, "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
WHOLE_NUMBER = re.compile(r"-?\d+[.,]0")  # as pandas writes the integers of a column that has gaps
# A spreadsheet would run such a cell. An apostrophe in front keeps it text, and is taken off again on reading.
FORMULA = re.compile(rf"'*(?!{NUMBER.pattern}\Z)[-=+@\t\r]")
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
LONGEST_ROW = 2**24  # characters; past that, a quotation mark will not be closed
NOT_CLOSED = 'a quotation mark is not closed on this line; as a token, one is written """"'


@dataclass(frozen=True)
class Sheet:
    """A table in a file, known by its header."""

    source: Source
    line: int  # of the header; 0 if the file has none, and the names are assumed
    text: str
    delimiter: str
    names: list[str]
    first_rows: list[str]  # under the header

    @classmethod
    def at(cls, source: Source, start: int, delimiter: str | None = None) -> "Sheet":
        """With the row that starts at one of the file's top lines as the header.

        The delimiter is the user's, or the given one, or else the header's one that most lines have.
        """
        (line, first), text = source.top[start], "".join(f"{text}\n" for _, text in source.top[start:])
        lines = QUOTED.sub("", text).split("\n")
        counts = {mark: sum(mark in each for each in lines) for mark in DELIMITERS if mark in lines[0]}
        delimiter = source.options.delimiter or delimiter or max(counts, key=counts.__getitem__, default=" ")
        if not (rows := _split_rows(text, delimiter)[0]):  # a quotation mark is not closed
            return cls(source, line, first, delimiter, [first], [])
        header, *rows = rows
        first, *names = contents(header, delimiter)
        names = [first.removeprefix("# ").strip(), *names]
        # R writes a first column of quoted row names, with no heading at all.
        if rows and rows[0].startswith('"') and all(len(contents(row, delimiter)) == len(names) + 1 for row in rows):
            names.insert(0, "")
        return cls(source, line, header, delimiter, names, rows)

    @cached_property
    def sample(self) -> list[list[str]]:
        """The cells of the first rows."""
        return [contents(row, self.delimiter) for row in self.first_rows]

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")

    def first_cells(self, column: int) -> list[str]:
        """Those of the column's sample that are not missing."""
        return [row[column] for row in self.sample if column < len(row) and row[column] not in MISSING]

    def holds_words(self, column: int) -> bool:
        cells = self.first_cells(column)
        return 2 * sum(NUMBER.match(cell) is None for cell in cells) > len(cells)

    def pieces(self) -> Iterator[tuple[str, np.ndarray]]:
        """Runs of whole rows under the header, with the line where each row starts."""
        rest, line = "", self.last_line + 1
        # Read from its end, a line that may leave a quotation open: its last single mark could start a cell.
        left_open = re.compile(rf'\n(?:[^"\n]++|"")*+"(?![^{re.escape(self.delimiter)}\n ])')
        for piece in self.source.pieces(skip=self.last_line):
            text = rest + piece + ("" if piece.endswith("\n") else "\n")
            if '"' in text and left_open.search(text[::-1]):
                rows, rest = _split_rows(text, self.delimiter)
                starts = np.cumsum([line, *(row.count("\n") + 1 for row in rows)])
            else:  # `str.count` would take four times as long
                characters = np.frombuffer(text.encode(errors="replace"), np.uint8)
                starts = np.arange(line, line + np.count_nonzero(characters == ord("\n")) + 1)
            if len(starts) > 1:
                yield text.removesuffix(rest), starts[:-1]
            line = starts[-1]
            if len(rest) > LONGEST_ROW:
                break
        if rest:
            raise self.source.error(line, NOT_CLOSED)

    def rows_of(self, piece: str) -> list[str]:
        return _split_rows(piece, self.delimiter)[0]

    def cells_of(self, row: str) -> list[str]:
        """Spaces that only align the columns separate nothing."""
        cells = _split_cells(row, self.delimiter)
        return list(filter(None, cells)) if self.delimiter == " " and len(cells) > len(self.names) else cells

    def is_idle(self, row: str) -> bool:
        """Whether a row is a blank line, or the header again, as in joined files. That may lack added columns."""
        if not row.strip():
            return len(self.names) == 1 or row.count(self.delimiter) != len(self.names) - 1
        if len(headings := self._headings) < 2 or headings[1] not in row:
            return False
        cells = contents(row.removeprefix("\ufeff"), self.delimiter)
        return cells == headings[: max(len(cells), 2)]

    @cached_property
    def _headings(self) -> list[str]:
        """None of them, if they are whole numbers like the rows: then a row may equal the header by chance."""
        headings = contents(self.text, self.delimiter)
        return [] if all(map(str.isdecimal, chain(headings, *self.sample[:1]))) else headings

    def filled(self, heading: str, prediction: Prediction, lines: np.ndarray, tokens: np.ndarray) -> Iterator[str]:
        """The row at each of the `lines` gets the label of one of the `tokens`, in a column that is added if need be.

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

        def new_row(row: str, line: int) -> str:
            own = new.values[chosen[line]] if line < len(chosen) and chosen[line] >= 0 else ()
            if not own and self.is_idle(row):
                return top if row.strip() else row
            cells = self.cells_of(row)
            cells += [""] * (len(names) - len(cells))
            for column, text in zip(columns, own, strict=False):
                cells[column] = text
            return delimiter.join(cells)

        new = Column.of(prediction.by_token()).map(lambda cells: new_cells(*cells))
        chosen = np.full(lines.max() + 1, -1)
        chosen[lines] = new.ids[tokens]
        top = delimiter.join([self.text, *map(cell, added)])
        yield "".join(f"{line}\n" for line in [*islice(self.source.lines(), max(self.line - 1, 0)), top])
        for piece, starts in self.pieces():
            yield "\n".join(map(new_row, self.rows_of(piece), starts.tolist())) + "\n"


def text_of(cell: str) -> str | None:
    """The word or the text in a cell."""
    return unguarded(cell).strip() or None


def name_of(cell: str) -> str:
    """The label or id in a cell."""
    name = unguarded(cell).strip()
    return name[:-2] if name.endswith((".0", ",0")) and WHOLE_NUMBER.fullmatch(name) else name


def is_fraction(cell: str) -> bool:
    return NUMBER.fullmatch(name := name_of(cell)) is not None and not name.lstrip("-").isalnum()


def guarded(cell: str) -> str:
    return "'" + cell if cell[:1] in "'-=+@\t\r" and FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell


def written(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(map(guarded, row) for row in rows)
    return output.getvalue()


def contents(row: str, delimiter: str) -> list[str]:
    """What a row's cells hold."""
    cells = map(str.strip, _split_cells(row, delimiter))
    return [unquoted(cell).strip() for cell in cells] if '"' in row else list(cells)


def unquoted(cell: str) -> str:
    """Without the quotation marks that R and spreadsheets put around a whole cell."""
    return found[1].replace('""', '"') if (found := QUOTED.fullmatch(cell)) else cell


def _split_cells(row: str, delimiter: str) -> list[str]:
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
