"""The rows of any table, as columns of cells and of numbers. Arrow parses them, and is imported when first needed."""

import re
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, compress, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.sheet import MISSING, NO_LABEL, NOT_CLOSED, Sheet, contents, name_of
from emjax.data.formats.source import NUMBER, Options
from emjax.errors import InputError

WHAT_IS_IT = "if it holds the labels give --column, if it names sequences --sequence, or else list the --features"
VOTES = "A table of votes needs a header with item, worker and label"
SUMMARY = re.compile(r'"?(grand )?(total|sum|mean|average)s?\b', re.IGNORECASE)
THREADS = 2  # the rest of the work holds the interpreter's lock, so more would wait

Places = Sequence[int]  # of columns in the header
Cells = tuple[dict[int, Column], np.ndarray]  # the texts and the numbers of some rows


class Rows(NamedTuple):
    """A table's rows, without blank lines and repeats of the header."""

    place: np.ndarray  # of each among all the rows under the header
    line: np.ndarray
    is_empty: np.ndarray  # whether all its cells are
    texts: dict[int, Column]  # by the column's place in the header
    numbers: np.ndarray  # [rows, columns of numbers], with NaN where missing

    def where(self, chosen: np.ndarray) -> "Rows":
        return self if chosen.all() else self.at(chosen)

    def at(self, chosen: np.ndarray | slice) -> "Rows":
        texts = {column: cells[chosen] for column, cells in self.texts.items()}
        return Rows(self.place[chosen], self.line[chosen], self.is_empty[chosen], texts, self.numbers[chosen])


def read_rows(
    sheet: Sheet,
    *,
    names: Collection[int | None],
    text: int | None = None,
    numbers: Places = (),
    needed: int | None = None,
) -> Rows:
    """Read some columns of a table, which must have a row that is not empty.

    Args:
        names: the columns of ids, labels or words, where a line break betrays a stray quotation mark.
        text: a column that may hold anything.
        numbers: the columns of numbers.
        needed: how many cells a row must have, if it need not have all.
    """
    if not numbers:
        _refuse_units(sheet)
    texts = [column for column in (*names, text) if column is not None]

    def read(piece: str, lines: np.ndarray, is_last: bool) -> tuple[dict[int, Column], np.ndarray, tuple]:
        if numbers and is_last:
            _refuse_totals(sheet, piece, lines)
        cells, floats = _columns(sheet, piece, lines, texts, numbers, needed, is_last)
        return cells, floats, (lines, *_vacant(sheet, piece, cells, floats))

    parts, facts, values = [], [], bytearray()  # it grows in place, where a list of arrays is copied
    for cells, floats, own in _on_threads(read, sheet.pieces()):
        parts.append(cells)
        facts.append(own)
        values += floats.ravel().data
    if all((is_idle | is_empty).all() for _, is_idle, is_empty in facts):
        raise InputError(f"{sheet.source}: the file has no examples")
    line, is_idle, is_empty = map(np.concatenate, zip(*facts, strict=True))
    joined = {column: Column.concatenate([cells[column] for cells in parts]) for column in texts}
    for column in joined.keys() & names:
        if "\n" in "".join(map(str.strip, joined[column].values)):
            raise sheet.source.error(line[joined[column].array(lambda cell: "\n" in cell.strip()).argmax()], NOT_CLOSED)
    floats = np.frombuffer(values).reshape(len(line), len(numbers))
    return Rows(np.arange(len(line)), line, is_empty, joined, floats).where(~is_idle)


def labels_in(sheet: Sheet, rows: Rows, column: int) -> Column:
    """The labels in a column, with a warning about markers such as NA, which may be meant as classes."""
    options, names = sheet.source.options, rows.texts[column].map(name_of)
    markers = sorted(MISSING.intersection(names.values).difference(NO_LABEL))
    if markers and options.labelled and options.missing is None:
        found = ", ".join(f"{names.counts()[names.values.index(name)]:,} x {name!r}" for name in markers)
        advice = "to keep a class of that name give --missing '' (in Python: missing=[]), or list the real markers"
        warnings.warn(f"{sheet.source}: {found} in {sheet.names[column]!r} read as no label; {advice}", stacklevel=2)
    return rows.texts[column].map(lambda cell: label_in(cell, options))


def label_in(cell: str, options: Options) -> str | None:
    """None if the cell says that there is no label."""
    markers = MISSING if options.missing is None else (*NO_LABEL, *options.missing)
    return None if (name := name_of(cell)) in markers else name


def _on_threads(read: Callable[..., Any], pieces: Iterator[tuple[str, np.ndarray]]) -> Iterator[Any]:
    """`read` of each piece in turn. Arrow lets other threads run, so a few pieces are parsed while the next is cut."""
    first = list(islice(pieces, 2))
    if len(first) < 2:  # a small file needs no pool
        yield from (read(*piece, True) for piece in first)
        return
    import pyarrow.csv  # noqa: F401  # here, so that no short-lived thread is the one to load it

    with ThreadPoolExecutor(THREADS) as pool:
        waiting: deque = deque()
        for piece, following in pairwise(chain(first, pieces, [()])):
            waiting.append(pool.submit(read, *piece, not following))
            if len(waiting) > 2 * THREADS:
                yield waiting.popleft().result()
        yield from (work.result() for work in waiting)


def _columns(
    sheet: Sheet, piece: str, lines: np.ndarray, texts: Places, numbers: Places, needed: int | None, is_last: bool
) -> Cells:
    """A piece's texts and numbers. Its rows are looked at one by one only if Arrow would refuse or misread some."""
    is_header_refused = bool(numbers) and not NUMBER.match(sheet.names[numbers[0]])  # which saves looking for it
    is_padded = '"' in piece and ' "' in piece  # Arrow sees no quotation after a space
    if not is_padded and (is_header_refused or sheet.text not in piece):
        with suppress(ValueError):  # no later piece keeps a second core busy during the last
            return _parsed(sheet, piece, texts, numbers, use_threads=is_last)
    rows = [_tidied(sheet, row, needed) for row in sheet.rows_of(piece)]
    try:
        return _parsed(sheet, "\n".join(rows) + "\n", texts, numbers)
    except ValueError as error:
        for row, line in zip(rows, lines, strict=True):
            if row and (fault := _fault(sheet, numbers, row)):
                raise sheet.source.error(line, fault) from None
        raise InputError(f"{sheet.source}, from line {lines[0]}: {str(error)[:200]!r}") from None


def _parsed(sheet: Sheet, text: str, texts: Places, numbers: Places, use_threads: bool = False) -> Cells:
    import pyarrow as arrow
    from pyarrow import csv

    content = arrow.BufferOutputStream()  # Arrow's own memory, which its threads can free while Python is exiting
    content.write(b"\n")  # after a first line, no byte-order mark is skipped
    content.write(text.encode(errors="replace"))
    block_size = content.tell() // (2 if use_threads else 1) + 1  # a row may lie across two blocks, but not three
    names = list(map(str, range(len(sheet.names))))
    types = {names[column]: arrow.float64() for column in numbers}
    types |= {names[column]: arrow.dictionary(arrow.int32(), arrow.string()) for column in texts}
    table = csv.read_csv(
        content.getvalue(),
        csv.ReadOptions(use_threads=use_threads, block_size=block_size, skip_rows=1, column_names=names),
        csv.ParseOptions(delimiter=sheet.delimiter, newlines_in_values='"' in text, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=MISSING,
            decimal_point=sheet.source.options.decimal,
        ),
    )
    # Arrow's usual conversions to NumPy would import pandas, which takes longer than most tables.
    encoded = {column: table[names[column]].combine_chunks() for column in texts}
    cells = {column: Column(own.dictionary.to_pylist(), np.from_dlpack(own.indices)) for column, own in encoded.items()}
    if not numbers:
        return cells, np.zeros((len(table), 0))
    (batch,) = table.select(range(len(numbers))).combine_chunks().to_batches()
    return cells, batch.to_tensor(null_to_nan=True).to_numpy()


def _tidied(sheet: Sheet, row: str, needed: int | None) -> str:
    """Without padding, and with empty cells added or taken off at the end if the `needed` ones allow it."""
    if sheet.is_idle(row):
        return ""
    cells, width = [cell.strip(" ") for cell in sheet.cells_of(row)], len(sheet.names)
    if not any(cells) or (needed is not None and len(cells) >= needed and not any(cells[width:])):
        cells = (cells + [""] * width)[:width]
    return sheet.delimiter.join(cells)


def _vacant(sheet: Sheet, piece: str, texts: dict[int, Column], numbers: np.ndarray) -> np.ndarray:
    """Which rows are idle, and which have only empty cells. The columns that were read rule out most rows."""
    found, suspects = np.zeros((2, len(numbers)), bool), np.isnan(numbers[:, :1]).all(1)
    for column in sorted(texts, key=lambda column: len(texts[column].values)):  # the cheapest first
        if suspects.any():
            suspects &= texts[column].map(str.strip).array({"", sheet.names[column]}.__contains__, bool)
    if suspects.any():
        rows = Column.of(compress(sheet.rows_of(piece), suspects.tolist()))
        found[:, suspects] = rows.array(sheet.is_idle), rows.array(lambda row: not any(contents(row, sheet.delimiter)))
    return found


def _refuse_units(sheet: Sheet) -> None:
    """In a table of words or votes they would pass for an example. They stand over numbers, and nothing else."""
    if len(sheet.sample) < 3 or not 1 < len(sheet.names) == len(sheet.sample[0]):
        return
    filled = [sheet.first_cells(column) for column, cell in enumerate(sheet.sample[0]) if cell not in MISSING]
    are_units = (
        len(rest) > 1 and not NUMBER.fullmatch(top) and all(map(NUMBER.fullmatch, rest)) for top, *rest in filled
    )
    if filled and all(are_units):
        line = next(number for number, _ in sheet.source.top if number > sheet.last_line)
        raise sheet.source.error(line, "this row looks like the columns' units; remove it")


def _refuse_totals(sheet: Sheet, piece: str, lines: np.ndarray) -> None:
    text = piece.rstrip(sheet.delimiter + " \t\n")
    *others, last = text.rsplit("\n", 2)
    if others and SUMMARY.match(last) and not SUMMARY.match(others[-1]):
        raise sheet.source.error(lines[0] + text.count("\n"), "this row sums up the others; remove it")


def _fault(sheet: Sheet, numbers: Places, row: str) -> str | None:
    """Why Arrow would refuse a row, and what to do about it."""
    cells, width = contents(row, sheet.delimiter), len(sheet.names)
    if len(cells) != width:
        advice = "fill or remove the line, quote cells that hold the separator, or give --delimiter or --decimal"
        table = f"the header at line {sheet.line}" if sheet.line else "the table"
        return NOT_CLOSED if "\n" in row else f"{len(cells)} cell(s), but {table} has {width}; {advice}"
    other = ",."[sheet.source.options.decimal == ","]
    for column in numbers:
        if (cell := cells[column]) in MISSING:
            continue
        what = f"{cell[:40]!r} in the column {sheet.names[column]!r} is not a number"
        if not NUMBER.fullmatch(cell) or not cell.isascii():
            if sheet.holds_words(column):
                texts = f"For whole texts give --features {sheet.names[column]} --tokenize none"
                return f"{what}; {WHAT_IS_IT}, which may be one of words. {texts if ' ' in cell else VOTES}"
            if width == 1 and len(cell.split()) > 1:
                return f"{what}; if spaces separate the columns, give --delimiter ' '"
            return f"{what}; remove units and thousands separators, and leave a missing one empty"
        if other in cell:
            return f"{what}; if {other!r} is a decimal mark give --decimal {other} or else remove it"
    return None
