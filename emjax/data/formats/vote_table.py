"""A long table with a row for each vote: item, worker, label, and perhaps the item's text and gold label."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from emjax.data import schemes
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.cells import DELIMITERS, guarded, is_fraction, label_in, labels_in, name_of, unguarded, written
from emjax.data.formats.headers import Header, find_column, header_at, named_labels, role_of
from emjax.data.formats.lines import origins
from emjax.data.formats.prediction import Prediction
from emjax.data.formats.source import USUAL_COLUMN, Options, Source
from emjax.data.formats.table_filling import filled
from emjax.data.formats.table_rows import Rows, pieces, read_rows
from emjax.data.vote_arrays import with_vote_rows
from emjax.errors import InputError

HEADINGS = {
    "item": ("item", "task", "question", "example"),
    "worker": ("worker", "source", "annotator", "rater"),
    "label": ("label", "vote", "answer"),
    "text": ("text",),
    "gold": ("gold", "truth"),
}
NEEDED = ("item", "worker", "label")
PREDICTION = "prediction"  # a column of its own, since a model's guess read as gold would overrule later votes
SEARCHED_ROWS = 100_000


def is_vote_table(source: Source, *, needs_header: bool) -> bool:
    """A table of tokens or numbers may have such headings too. Only the options can tell."""
    if source.options.sequence or len(source.options.features or ()) > 1 or (header := _header(source)) is None:
        return False
    if needs_header and header.line != source.top[0][0]:
        return False
    if "token" in map(role_of, header.names):
        raise InputError(f"{source}: its header suits both votes and tokens; give --format votes or --format table")
    if not header.line and schemes.are_prefixed({name_of(row[-1]) for row in header.sample}):
        raise InputError(f"{source}: has no header, and its labels mark spans; add one, such as sequence,token,label")
    return True


def parse(source: Source) -> Dataset:
    (header, places, rows), options = _table(source), source.options

    def column(role: str) -> Column:
        if role not in places:
            return Column.full(len(rows.line))
        cells = rows.texts[places[role]]
        if role in ("label", "gold"):
            return labels_in(source, header.names[places[role]], cells)
        return cells.map(lambda cell: _value(role, cell, options))

    item, worker, label = map(column, NEEDED)
    is_unsigned = worker.array(lambda cell: cell is None, bool) & label.array(lambda cell: cell is not None, bool)
    for cause, wrong in (("item", item.array(lambda cell: cell is None, bool)), ("worker", is_unsigned)):
        if wrong.any():
            raise source.error(rows.line[wrong.argmax()], f"the {cause} is empty")
    first = np.unique(item.ids, return_index=True)[1]

    def of_items(role: str) -> Column:
        """A fact about each item, which any of its rows may give."""
        cells = column(role)
        given, chosen = np.flatnonzero(cells.array(lambda cell: cell is not None, bool)), first.copy()
        chosen[item.ids[given]] = given
        if len(odd := given[cells.ids[given] != cells.ids[chosen[item.ids[given]]]]):
            here, there = rows.line[odd[0]], rows.line[chosen[item.ids[odd[0]]]]
            raise source.error(here, f"the item has another {role} at line {there}")
        return cells[chosen]

    facts = origins(source, rows.line[first]) | {"item": item[first]}
    data = Dataset(of_items("text"), of_items("gold"), lengths=np.ones(len(first), int), example_columns=facts)
    reading = {"features": options.features or None, "missing": options.missing}
    data = data.replace(
        column=None if options.column == USUAL_COLUMN else options.column,
        reading={name: value for name, value in reading.items() if value is not None},
    )
    return with_vote_rows(data, item.ids, worker, label)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    header, places, rows = _table(source)
    own = find_column(source, header, PREDICTION)
    heading, item = PREDICTION if own is None else header.names[own], rows.texts[places["item"]].map(name_of)
    return filled(source, header, heading, prediction, rows.place, item.ids)


def render(data: Dataset, options: Options) -> str:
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
        for worker, (vote,) in (votes or {"": [None]}).items():
            for label in vote if isinstance(vote, list) else [vote]:
                cells = [None if cell is None else str(cell) for cell in (item, worker or None, label, text, gold)]
                saved = zip(HEADINGS, guarded(cell or "" for cell in cells), strict=True)
                if isinstance(gold, list | dict) or [_value(role, cell, options) for role, cell in saved] != cells:
                    cause = "a table cannot hold this text, label or name; write JSON Lines instead"
                    raise InputError(f"{data.where(number)}: {cause}")
                rows.append([cell or "" for cell in cells])
    return written(rows, options.delimiter or ",")


def _value(role: str, cell: str, options: Options) -> str | None:
    if role in ("label", "gold"):
        return label_in(cell, options)
    return (unguarded(cell).strip() if role == "text" else name_of(cell)) or None


def _table(source: Source) -> tuple[Header, dict[str, int], Rows]:
    """The header, the place of each role's column, and the rows that hold anything."""
    if (header := _header(source)) is None:
        raise InputError(f"{source}: a table of votes needs a header with the columns item, worker and label")
    options, places = source.options, _usual_places(source, header.names)
    needed = [places[role] for role in NEEDED]
    named = {"gold": named_labels(source, header)}
    if options.features:  # a file to be filled may lack the texts
        named["text"] = find_column(source, header, options.features[0], needed=options.labelled)
    places |= {role: place for role, place in named.items() if place is not None and place not in needed}
    rows = read_rows(
        source, header, names=[*needed, places.get("gold")], text=places.get("text"), needed=max(needed) + 1
    )
    # Votes that were appended to a prediction bring a header without its column.
    are_headings = [rows.texts[place].map(str.strip).array(header.names[place].__eq__, bool) for place in needed]
    return header, places, rows.where(~rows.is_empty & ~np.all(are_headings, axis=0))


def _header(source: Source) -> Header | None:
    """The file's own, or one for three bare columns."""
    given = source.options.delimiter
    for start, (_, line) in enumerate(source.top):
        for delimiter in given or (" " if line.startswith(" ".join(NEEDED)) else DELIMITERS):
            if _usual_places(source, line.replace('"', "").split(delimiter)).keys() >= set(NEEDED):
                header = header_at(source, start, delimiter)
                return header if _usual_places(source, header.names).keys() >= set(NEEDED) else None
    for delimiter in given or DELIMITERS + " ":
        top = [line.strip().split(delimiter) for _, line in source.top]
        if top and all(len(row) == 3 and not any(map(is_fraction, row[:2])) for row in top):
            header = Header(0, "", delimiter, list(NEEDED), top)
            rows = chain.from_iterable(rows for rows, _ in pieces(source, header))
            labels = (row.strip().rpartition(delimiter)[2].strip() for row in rows if row.strip())
            # If the first label occurs again, the first row is no header in other words.
            if (first := next(labels, "")) and first in islice(labels, SEARCHED_ROWS):
                return header
    return None


def _usual_places(source: Source, headings: list[str]) -> dict[str, int]:
    """Where each known column is. "Task ID" is "task"; of two names for one column the earlier in `HEADINGS` wins."""
    cells = [re.sub(r"[ _-]?id\Z", "", cell.strip().lower()) for cell in headings]
    found = {role: next((each for each in names if each in cells), None) for role, names in HEADINGS.items()}
    if all(found[role] for role in NEEDED) and (twice := [h for h in found.values() if cells.count(h or "\n") > 1]):
        raise InputError(f"{source}: two columns are called {twice[0]}")
    return {role: cells.index(heading) for role, heading in found.items() if heading}
