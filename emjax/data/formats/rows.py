"""The rows of any table, as columns of cells and of numbers. Arrow parses them, and is imported when first needed."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.sheet import MISSING, NOT_CLOSED, Sheet, contents, split_cells
from emjax.data.formats.source import NUMBER
from emjax.errors import InputError

WHAT_IS_IT = "if it holds the labels give --column, if it names sequences --sequence, or else list the --features"
VOTES = "A table of votes needs a header with item, worker and label"
SUMMARY = re.compile(r'"?(grand )?(total|sum|mean|average)s?\b', re.IGNORECASE)


class Rows(NamedTuple):
    """A table's rows, without blank lines and repeats of the header."""

    place: np.ndarray  # of each among all the rows under the header
    line: np.ndarray
    is_empty: np.ndarray  # whether all its cells are
    texts: dict[int, Column]  # by the column's place in the header
    numbers: np.ndarray  # [rows, columns of numbers], with NaN where missing

    def where(self, chosen: np.ndarray) -> "Rows":
        return self if chosen.all() else self.at(chosen)

    def at(self, chosen: np.ndarray) -> "Rows":
        texts = {column: cells[chosen] for column, cells in self.texts.items()}
        return Rows(self.place[chosen], self.line[chosen], self.is_empty[chosen], texts, self.numbers[chosen])


def read_rows(
    sheet: Sheet,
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
    if not numbers:
        _refuse_units(sheet)
    short = [column for column in names if column is not None]
    texts: dict[int, list[Column]] = {column: [Column.of([])] for column in (*short, text) if column is not None}
    places, lines, are_empty = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0, bool)]
    values, count = bytearray(), 0  # it grows in place, where a list of arrays is copied
    for (rows, line), (following, _) in pairwise(chain(sheet.pieces(), [([], np.zeros(0))])):
        is_kept = sheet.hold_cells(rows)
        if numbers and not following:
            is_kept[_footer(sheet, rows, line) :] = False
        place, count = np.flatnonzero(is_kept) + count, count + len(rows)
        if not len(place):
            continue
        rows, line = list(compress(rows, is_kept.tolist())), line[is_kept]
        columns = _parsed(sheet, rows if needed is None else _evened(sheet, rows, needed), line, numbers)
        for column, parts in texts.items():
            encoded = columns[column].dictionary_encode()
            parts.append(cells := Column(encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)))
            if column in short and (broken := cells.array(lambda cell: "\n" in cell.strip(), bool)).any():
                raise sheet.source.error(line[broken.argmax()], NOT_CLOSED)
        if numbers:
            values += np.column_stack([_floats(columns[column]) for column in numbers]).tobytes()
        places.append(place)
        lines.append(line)
        are_empty.append(_are_empty(columns))
    place, line, is_empty = map(np.concatenate, (places, lines, are_empty))
    joined = {column: Column.concatenate(parts) for column, parts in texts.items()}
    return Rows(place, line, is_empty, joined, np.frombuffer(values).reshape(len(place), len(numbers)))


def _parsed(sheet: Sheet, rows: list[str], lines: np.ndarray, numbers: Sequence[int]) -> list[Any]:
    """An Arrow array for each column."""
    import pyarrow as arrow
    import pyarrow.csv as reader

    delimiter, text = sheet.delimiter, "\n".join([*rows, ""])
    if '"' in text and ' "' in text:  # Arrow sees no quotation after a space
        text = "".join(delimiter.join(cell.lstrip(" ") for cell in split_cells(row, delimiter)) + "\n" for row in rows)
    content, names = text.encode(errors="replace"), list(map(str, range(len(sheet.names))))
    types = dict.fromkeys(names, arrow.string()) | {str(column): arrow.float64() for column in numbers}
    try:
        table = reader.read_csv(
            arrow.BufferReader(content),
            reader.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            reader.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            reader.ConvertOptions(
                column_types=types,
                null_values=[*MISSING, *(f" {cell}" for cell in MISSING)],
                decimal_point=sheet.source.options.decimal,
            ),
        )
    except arrow.ArrowInvalid as error:
        for row, line in zip(rows, lines, strict=True):
            if fault := _fault(sheet, numbers, row):
                raise sheet.source.error(line, fault) from None
        raise InputError(f"{sheet.source}, from line {lines[0]}: {str(error)[:200]!r}") from None
    return [column.combine_chunks() for column in table.columns]


def _evened(sheet: Sheet, rows: list[str], needed: int) -> list[str]:
    """With empty cells added or taken off at the end, where that gives a row the header's width."""
    delimiter, width = sheet.delimiter, len(sheet.names)

    def evened(row: str) -> str:
        cells = sheet.cells_of(row)
        is_enough = len(cells) >= needed or not "".join(cells).strip()
        fits = is_enough and not "".join(cells[width:]).strip()
        return delimiter.join((cells + [""] * width)[:width]) if fits else row

    return [row if row.count(delimiter) == width - 1 and '"' not in row else evened(row) for row in rows]


def _refuse_units(sheet: Sheet) -> None:
    """In a table of words or votes they would pass for an example. They stand over numbers, and nothing else."""
    if len(sheet.sample) < 3 or not 1 < len(sheet.names) == len(sheet.sample[0]):
        return
    filled = [column for column, cell in enumerate(sheet.sample[0]) if cell.strip() not in MISSING]
    are_numbers = [[bool(NUMBER.fullmatch(cell)) for cell in sheet.first_cells(column)] for column in filled]
    if filled and all(not first and len(rest) > 1 and all(rest) for first, *rest in are_numbers):
        line = next(number for number, _ in sheet.source.top if number > sheet.last_line)
        raise sheet.source.error(line, "this row looks like the columns' units; remove it")


def _footer(sheet: Sheet, rows: list[str], lines: np.ndarray) -> int:
    """Where the empty rows start that a spreadsheet leaves at the end of a table of numbers."""
    end = len(rows)
    while end and not rows[end - 1].strip(sheet.delimiter + " \t"):
        end -= 1
    if end > 1 and SUMMARY.match(rows[end - 1]) and not SUMMARY.match(rows[end - 2]):
        raise sheet.source.error(lines[end - 1], "this row sums up the others; remove it")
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


def _fault(sheet: Sheet, numbers: Sequence[int], row: str) -> str | None:
    """Why Arrow would refuse a row, and what to do about it."""
    cells, width = contents(row, sheet.delimiter), len(sheet.names)
    if len(cells) != width:
        advice = "fill or remove the line, quote cells that hold the separator, or give --delimiter or --decimal"
        table = f"the header at line {sheet.line}" if sheet.line else "the table"
        return NOT_CLOSED if "\n" in row else f"{len(cells)} cell(s), but {table} has {width}; {advice}"
    decimal = sheet.source.options.decimal
    for column in numbers:
        if (cell := cells[column].strip(" \t")) in MISSING:
            continue
        what = f"{cell[:40]!r} in the column {sheet.names[column]!r} is not a number"
        if not NUMBER.fullmatch(cell) or not cell.isascii():
            if sheet.holds_words(column):
                return f"{what}; {WHAT_IS_IT}, which may be one of words. {VOTES}"
            if width == 1 and len(cell.split()) > 1:
                return f"{what}; if spaces separate the columns, give --delimiter ' '"
            return f"{what}; remove units and thousands separators, and leave a missing one empty"
        if (other := ",."[decimal == ","]) in cell:
            return f"{what}; if {other!r} is a decimal mark give --decimal {other} or else remove it"
    return None
