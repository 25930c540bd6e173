"""The rows of any table, a piece at a time. Arrow parses them, and is imported when first needed."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.cells import MISSING, NUMBER
from emjax.data.formats.csv_text import contents, split_cells, split_rows
from emjax.data.formats.headers import WHAT_IS_IT, Header
from emjax.data.formats.source import Source
from emjax.errors import InputError

LONGEST_ROW = 2**24  # characters; past that, a quotation mark will not be closed
VOTES = "A table of votes needs a header with item, worker and label"
NOT_CLOSED = 'a quotation mark is not closed on this line; as a token, one is written """"'
SUMMARY = re.compile(r'"?(grand )?(total|sum|mean|average)s?\b', re.IGNORECASE)


class Rows(NamedTuple):
    """A table's rows, without blank lines and repeats of the header."""

    place: np.ndarray  # of each among all the rows under the header
    line: np.ndarray
    is_empty: np.ndarray  # whether all its cells are
    texts: dict[int, Column]  # by the column's place in the header
    numbers: np.ndarray  # [rows, columns of numbers], with NaN where missing

    def where(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        texts = {column: cells[chosen] for column, cells in self.texts.items()}
        return Rows(self.place[chosen], self.line[chosen], self.is_empty[chosen], texts, self.numbers[chosen])


def read_rows(
    source: Source,
    header: Header,
    *,
    names: Collection[int | None],
    text: int | None = None,
    numbers: Sequence[int] = (),
    needed: int | None = None,
) -> Rows:
    """Read some columns of a table.

    Args:
        names: the columns of ids, labels or words, where a line break betrays a stray quotation mark.
        text: a column that may hold anything.
        numbers: the columns of numbers.
        needed: how many cells a row must have, if it need not have all.
    """
    short = [column for column in names if column is not None]
    texts: dict[int, list[Column]] = {column: [Column.of([])] for column in (*short, text) if column is not None}
    places, lines, are_empty = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0, bool)]
    values, count = bytearray(), 0  # it grows in place, where a list of arrays is copied
    for (rows, line), (following, _) in pairwise(chain(pieces(source, header), [([], np.zeros(0))])):
        is_kept = hold_cells(rows, header)
        if numbers and not following:
            is_kept[_footer(source, header, rows, line) :] = False
        place, count = np.flatnonzero(is_kept) + count, count + len(rows)
        if not len(place):
            continue
        rows, line = list(compress(rows, is_kept.tolist())), line[is_kept]
        columns = _parsed(source, header, rows if needed is None else _evened(rows, header, needed), line, numbers)
        for column, parts in texts.items():
            encoded = columns[column].dictionary_encode()
            parts.append(cells := Column(encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)))
            if column in short and (broken := cells.array(lambda cell: "\n" in cell.strip(), bool)).any():
                raise source.error(line[broken.argmax()], NOT_CLOSED)
        if numbers:
            values += np.column_stack([_floats(columns[column]) for column in numbers]).tobytes()
        places.append(place)
        lines.append(line)
        are_empty.append(_are_empty(columns))
    place, line, is_empty = map(np.concatenate, (places, lines, are_empty))
    joined = {column: Column.concatenate(parts) for column, parts in texts.items()}
    return Rows(place, line, is_empty, joined, np.frombuffer(values).reshape(len(place), len(numbers)))


def pieces(source: Source, header: Header) -> Iterator[tuple[list[str], np.ndarray]]:
    """Runs of the rows under the header as they were written, with the line where each starts."""
    rest, line = "", header.last_line + 1
    for piece in source.pieces(skip=header.last_line):
        text = rest + piece + ("" if piece.endswith("\n") else "\n")
        rows, rest = split_rows(text, header.delimiter)
        heights = np.ones(len(rows), int)
        if text.count("\n") != len(rows):
            heights += np.array([row.count("\n") for row in rows], int)
        if rows:
            yield rows, line + heights.cumsum() - heights
        line += heights.sum()
        if len(rest) > LONGEST_ROW:
            break
    if rest:
        raise source.error(line, NOT_CLOSED)


def hold_cells(rows: list[str], header: Header) -> np.ndarray:
    """Which rows are neither blank lines nor the header again, as it stands in files that were joined."""
    width, idle = len(header.names), {"", *filter(str.isspace, rows)}
    if width > 1:
        idle = {row for row in idle if row.count(header.delimiter) != width - 1} | {header.text, f"\ufeff{header.text}"}
    return ~np.fromiter(map(idle.__contains__, rows), bool, len(rows))


def cells_of(row: str, header: Header) -> list[str]:
    """A row's cells as they were written. Spaces that only align the columns separate nothing."""
    cells = split_cells(row, header.delimiter)
    return list(filter(None, cells)) if header.delimiter == " " and len(cells) > len(header.names) else cells


def _parsed(source: Source, header: Header, rows: list[str], lines: np.ndarray, numbers: Sequence[int]) -> list[Any]:
    """An Arrow array for each column."""
    import pyarrow as arrow
    import pyarrow.csv as reader

    delimiter, text = header.delimiter, "\n".join([*rows, ""])
    if '"' in text and ' "' in text:  # Arrow sees no quotation after a space
        text = "".join(delimiter.join(cell.lstrip(" ") for cell in split_cells(row, delimiter)) + "\n" for row in rows)
    content, names = text.encode(errors="replace"), list(map(str, range(len(header.names))))
    types = dict.fromkeys(names, arrow.string()) | {str(column): arrow.float64() for column in numbers}
    try:
        table = reader.read_csv(
            arrow.BufferReader(content),
            reader.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            reader.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            reader.ConvertOptions(
                column_types=types,
                null_values=[*MISSING, *(f" {cell}" for cell in MISSING)],
                decimal_point=source.options.decimal,
            ),
        )
    except arrow.ArrowInvalid as error:
        for row, line in zip(rows, lines, strict=True):
            if fault := _fault(source, header, numbers, row):
                raise source.error(line, fault) from None
        raise InputError(f"{source}, from line {lines[0]}: {str(error)[:200]!r}") from None
    return [column.combine_chunks() for column in table.columns]


def _evened(rows: list[str], header: Header, needed: int) -> list[str]:
    """With empty cells added or taken off at the end, where that gives a row the header's width."""
    delimiter, width = header.delimiter, len(header.names)

    def evened(row: str) -> str:
        cells = cells_of(row, header)
        is_enough = len(cells) >= needed or not "".join(cells).strip()
        fits = is_enough and not "".join(cells[width:]).strip()
        return delimiter.join((cells + [""] * width)[:width]) if fits else row

    return [row if row.count(delimiter) == width - 1 and '"' not in row else evened(row) for row in rows]


def _footer(source: Source, header: Header, rows: list[str], lines: np.ndarray) -> int:
    """Where the empty rows start that a spreadsheet leaves at the end of a table of numbers."""
    end = len(rows)
    while end and not rows[end - 1].strip(header.delimiter + " \t"):
        end -= 1
    if end > 1 and SUMMARY.match(rows[end - 1]) and not SUMMARY.match(rows[end - 2]):
        raise source.error(lines[end - 1], "this row sums up the others; remove it")
    return end


def _are_empty(columns: list[Any]) -> np.ndarray:
    import pyarrow.compute as compute

    is_empty = np.ones(len(columns[0]), bool)
    for cells in columns:
        if not is_empty.any():
            break
        if cells.type == "string":
            is_empty &= np.from_dlpack(compute.binary_length(compute.utf8_trim_whitespace(cells))) == 0
        else:
            is_empty &= np.isnan(_floats(cells))
    return is_empty


def _floats(cells: Any) -> np.ndarray:
    """With NaN where missing. Arrow's own conversions would import pandas, which takes longer than most tables."""
    validity, content = cells.buffers()
    values = np.frombuffer(content or b"", float, len(cells))
    if validity is None:
        return values
    is_given = np.unpackbits(np.frombuffer(validity, np.uint8), count=len(cells), bitorder="little")
    return np.where(is_given, values, np.nan)


def _fault(source: Source, header: Header, numbers: Sequence[int], row: str) -> str | None:
    """Why Arrow would refuse a row, and what to do about it."""
    cells, width = contents(row, header.delimiter), len(header.names)
    if len(cells) != width:
        advice = "fill or remove the line, quote cells that hold the separator, or give --delimiter or --decimal"
        table = f"the header at line {header.line}" if header.line else "the table"
        return NOT_CLOSED if "\n" in row else f"{len(cells)} cell(s), but {table} has {width}; {advice}"
    decimal = source.options.decimal
    for column in numbers:
        if (cell := cells[column].strip(" \t")) in MISSING:
            continue
        what = f"{cell[:40]!r} in the column {header.names[column]!r} is not a number"
        if not NUMBER.fullmatch(cell) or not cell.isascii():
            if header.holds_words(column):
                return f"{what}; {WHAT_IS_IT}, which may be one of words. {VOTES}"
            if width == 1 and len(cell.split()) > 1:
                return f"{what}; if spaces separate the columns, give --delimiter ' '"
            return f"{what}; remove units and thousands separators, and leave a missing one empty"
        if (other := ",."[decimal == ","]) in cell:
            return f"{what}; if {other!r} is a decimal mark give --decimal {other} or else remove it"
    return None
