"""A long table with a row for each vote: item, worker, label, and perhaps the item's text and gold label."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.lines import origins
from emjax.data.vote_arrays import with_vote_rows
from emjax.errors import InputError

EXTENSIONS = (".csv",)
HEADINGS = {
    "item": ("item", "task", "question", "example"),
    "worker": ("worker", "source", "annotator", "rater"),
    "label": ("label", "vote", "answer"),
    "text": ("text",),
    "gold": ("gold", "truth", "prediction"),
}
NEEDED = ("item", "worker", "label")
DELIMITERS = ",;\t|"
TITLE_LINES = 20
WHOLE_NUMBER = re.compile(r"\A(-?\d+)\.0\Z")  # as pandas writes the integers of a column that has gaps
# A spreadsheet would run such a cell. An apostrophe in front keeps it text, and is taken off again on reading.
FORMULA = re.compile(r"'*(?![-+]?\d+\.?\d*\Z)[-=+@\t\r]")


class VoteRows(NamedTuple):
    delimiter: str
    header: list[str]
    columns: dict[str, int]
    lines: list[int]
    rows: list[list[str]]

    def column(self, name: str) -> Column:
        if name not in self.columns:
            return Column.full(len(self.rows))
        index = self.columns[name]
        cells = Column.of(row[index] for row in self.rows).map(lambda cell: _unguarded(cell).strip())
        return cells.map(lambda cell: (cell if name == "text" else WHOLE_NUMBER.sub(r"\1", cell)) or None)


def parse(text: str, name: str, column: str) -> Dataset:
    table = _table(text, name)
    item, worker, label = map(table.column, NEEDED)
    is_unsigned = worker.array(lambda cell: cell is None, bool) & label.array(lambda cell: cell is not None, bool)
    for cause, wrong in (("item", item.array(lambda cell: cell is None, bool)), ("worker", is_unsigned)):
        if wrong.any():
            raise InputError(f"{name}, line {table.lines[wrong.argmax()]}: the {cause} is empty")
    first = np.unique(item.ids, return_index=True)[1]

    def of_items(heading: str) -> Column:
        """A fact about each item, which any of its rows may give."""
        cells = table.column(heading)
        given, chosen = np.flatnonzero(cells.array(lambda cell: cell is not None, bool)), first.copy()
        chosen[item.ids[given]] = given
        if len(odd := given[cells.ids[given] != cells.ids[chosen[item.ids[given]]]]):
            here, there = table.lines[odd[0]], table.lines[chosen[item.ids[odd[0]]]]
            raise InputError(f"{name}, line {here}: the item has another {heading} at line {there}")
        return cells[chosen]

    facts = origins(name, np.array(table.lines, int)[first]) | {"item": item[first]}
    data = Dataset(of_items("text"), of_items("gold"), lengths=np.ones(len(first), int), example_columns=facts)
    return with_vote_rows(data, item.ids, worker, label)


def fill(text: str, labels: list[list[Any]], column: str) -> str:
    table = _table(text, "the table")
    header = table.header if "gold" in table.columns else [*table.header, "prediction"]
    at = table.columns.get("gold", len(table.header))
    new = (labels[item][0] for item in table.column("item").ids.tolist())
    rows = (
        [*map(_unguarded, row[:at]), label, *map(_unguarded, row[at + 1 :])]
        for row, label in zip(table.rows, new, strict=True)
    )
    return _written([header, *rows], table.delimiter)


def render(data: Dataset, column: str) -> str:
    extras = data.example_columns.keys() - {"file", "line", "number", "item"}
    if extras or data.kind != "words" or (data.lengths != 1).any() or (data.weights != 1).any():
        raise InputError("a table holds only items of one text with their votes and labels; write JSON Lines instead")
    names = data.example_columns["item"].tolist() if "item" in data.example_columns else []
    items = names if len(set(names) - {None}) == len(data) else range(len(data))
    rows: list[list[Any]] = [["item", "worker", "label", "text", "gold"]]
    records = data.cast_votes.records(data.offsets)
    for number, (item, (text,), (gold,), votes) in enumerate(
        zip(items, data.tokens(), data.labels(), records, strict=True)
    ):
        if isinstance(gold, list | dict):
            raise InputError(f"{data.where(number)}: a table cannot hold this label; write JSON Lines instead")
        for worker, (vote,) in (votes or {"": [None]}).items():
            rows += [[item, worker, label, text, gold] for label in (vote if isinstance(vote, list) else [vote])]
    return _written(rows, ",")


def _table(text: str, name: str) -> VoteRows:
    delimiter, header, start = _header(text, name)
    columns = _columns(header, name)
    lines, rows = [], []
    for line, row in _rows(text, delimiter, name):
        if line <= start or row == header:  # files that were joined repeat their header
            continue
        if len(row) <= max(columns[heading] for heading in NEEDED) or "".join(row[len(header) :]).strip():
            raise InputError(f"{name}, line {line}: {len(row)} cell(s), but the table has {len(header)} columns")
        lines.append(line)
        rows.append(row if len(row) == len(header) else (row + [""] * len(header))[: len(header)])
    return VoteRows(delimiter, header, columns, lines, rows)


def _header(text: str, name: str) -> tuple[str, list[str], int]:
    """The delimiter, the header, and its line; 0 for three bare columns."""
    top = list(enumerate(islice(io.StringIO(text), TITLE_LINES), 1))
    for line, content in top:
        for delimiter in DELIMITERS:
            cells = next(csv.reader([content[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            if _columns(cells, name).keys() >= set(NEEDED):
                return delimiter, cells, line
    for delimiter in DELIMITERS + " ":
        if top and all(len(content.strip().split(delimiter)) == 3 for _, content in top if content.strip()):
            labels = [row[-1].strip() for _, row in _rows(text, delimiter, name)]
            if not labels or labels[0] in labels[1:]:  # so the first row is no header in other words
                return delimiter, list(NEEDED), 0
    raise InputError(f"{name}: a table of votes needs a header with the columns item, worker and label")


def _columns(header: list[str], name: str) -> dict[str, int]:
    """Where each known column is. "Task ID" is "task"; of two names for one column the earlier in `HEADINGS` wins."""
    cells = [re.sub(r"[ _-]?id\Z", "", cell.strip().lower()) for cell in header]
    found = {role: next((each for each in names if each in cells), None) for role, names in HEADINGS.items()}
    if all(found[role] for role in NEEDED) and (twice := [h for h in found.values() if cells.count(h or "\n") > 1]):
        raise InputError(f"{name}: two columns are called {twice[0]}")
    return {role: cells.index(heading) for role, heading in found.items() if heading}


def _rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its first line."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: cannot read the row ({error}); check its quotation marks") from None


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _written(rows: Iterable[list[Any]], delimiter: str) -> str:
    output = io.StringIO()
    cells = (["" if cell is None else str(cell) for cell in row] for row in rows)
    guarded = (["'" + cell if FORMULA.match(cell) else cell for cell in row] for row in cells)
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(guarded)
    return output.getvalue()
