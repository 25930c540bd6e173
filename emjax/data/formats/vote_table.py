"""A long table with a row for each vote: item, worker, label, and perhaps the item's text and gold label."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.roles import HEADINGS, find, named_labels, require, usual, words_of
from emjax.data.formats.rows import Rows, label_in, labels_in, read_rows
from emjax.data.formats.sheet import Sheet, contents, guarded, is_fraction, name_of, unguarded, written
from emjax.data.formats.source import Options, Source, remembering
from emjax.data.formats.writing import PLACES, Prediction
from emjax.data.labels import mentioned
from emjax.data.votes import Votes
from emjax.errors import InputError

HEADER = {"item": "item", "worker": "worker", "vote": "label", "text": "text", "gold": "gold"}  # by role
NEEDED = ("item", "worker", "vote")
PREDICTION = "prediction"  # a column of its own, since a model's guess read as gold would overrule later votes


def from_vote_table(items: Any, workers: Any, labels: Any) -> Dataset:
    """Items from a long table with a row for each vote, such as crowd-kit's task, worker and label columns.

    There is an example for each distinct item, in order of first appearance; `example_columns["item"]` names them. A
    worker who gave an item several labels votes once, for the set.

    >>> from_vote_table(["a", "b", "a"], ["ann", "ann", "bo"], ["yes", "no", "no"])
    Dataset(2 examples, 2 tokens of which 0 have labels, 3 votes from 2 sources, labels: no yes)
    """
    if not len(items) == len(workers) == len(labels):
        raise InputError(f"the columns differ in length: {len(items)}, {len(workers)} and {len(labels)}")
    item, worker, label = map(Column.of_any, (items, workers, labels))
    count = len(item.values)
    names = {"item": Column(item.values, np.arange(count))}
    data = Dataset(Column.full(count), lengths=np.ones(count, int), example_columns=names)
    return _with_vote_rows(data, item.ids, worker, label)


def is_vote_table(source: Source, *, needs_header: bool) -> bool:
    """A table of tokens or numbers may have such headings too. Only the options can tell."""
    if source.options.sequence or len(source.options.features or ()) > 1 or (sheet := _find_header(source)) is None:
        return False
    if needs_header and sheet.line != source.top[0][0]:
        return False
    if usual(sheet.names, "token"):
        raise InputError(f"{source}: its header suits both votes and tokens; give --format votes or --format table")
    if not sheet.line and spans.are_prefixed({name_of(row[-1]) for row in sheet.sample}):
        raise InputError(f"{source}: has no header, and its labels mark spans; add one, such as sequence,token,label")
    return True


def parse(source: Source) -> Dataset:
    (sheet, places, rows), options = _table(source), source.options

    def column(role: str) -> Column:
        if role not in places:
            return Column.full(len(rows.line))
        if role in ("vote", "gold"):
            return labels_in(sheet, rows, places[role])
        return rows.texts[places[role]].map(_text if role == "text" else _name)

    item, worker, label = map(column, NEEDED)
    for cause, wrong in (("item", ~item.given), ("worker", label.given & ~worker.given)):
        if wrong.any():
            raise source.error(rows.line[wrong.argmax()], f"the {cause} is empty")
    first = item.firsts()

    def of_items(role: str) -> Column:
        """A fact about each item, which any of its rows may give."""
        cells = column(role)
        given, chosen = np.flatnonzero(cells.given), first.copy()
        chosen[item.ids[given]] = given
        if len(odd := given[cells.ids[given] != cells.ids[chosen[item.ids[given]]]]):
            here, there = rows.line[odd[0]], rows.line[chosen[item.ids[odd[0]]]]
            raise source.error(here, f"the item has another {role} at line {there}")
        return cells[chosen]

    facts = source.at_lines(rows.line[first]) | {"item": item[first]}
    data = Dataset(of_items("text"), of_items("gold"), lengths=np.ones(len(first), int), example_columns=facts)
    data = data.replace(column=options.named_column)
    data = remembering(data, features=options.features or None, missing=options.missing)
    return _with_vote_rows(data, item.ids, worker, label)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    sheet, places, rows = _table(source)
    own = find(sheet, PREDICTION)
    heading, item = PREDICTION if own is None else sheet.names[own], rows.texts[places["item"]].map(name_of)
    return sheet.filled(heading, prediction, rows.line, item.ids)


def render(data: Dataset, options: Options) -> str:
    def read_back(item: str, worker: str, label: str, text: str, gold: str) -> list[str | None]:
        return [_name(item), _name(worker), label_in(label, options), _text(text), label_in(gold, options)]

    extras = data.example_columns.keys() - PLACES
    if extras or data.kind != "words" or (data.lengths != 1).any() or (data.weights != 1).any():
        raise InputError("a table holds only items of one text with their votes and labels; write JSON Lines instead")
    names = data.example_columns["item"].tolist() if "item" in data.example_columns else []
    items = names if len(set(names) - {None}) == len(data) else range(len(data))
    rows, records = [list(HEADER.values())], data.cast_votes.records(data.offsets)
    examples = zip(items, data.tokens(), data.labels(), records, strict=True)
    for number, (item, (text,), (gold,), votes) in enumerate(examples):
        for worker, (vote,) in (votes or {"": [None]}).items():
            for label in vote if isinstance(vote, list) else [vote]:
                cells = [None if cell is None else str(cell) for cell in (item, worker or None, label, text, gold)]
                rows.append([cell or "" for cell in cells])
                if isinstance(gold, list | dict) or read_back(*map(guarded, rows[-1])) != cells:
                    cause = "a table cannot hold this text, label or name; write JSON Lines instead"
                    raise InputError(f"{data.where(number)}: {cause}")
    return written(rows, options.delimiter or ",")


def refuse_split_items(data: Dataset) -> None:
    """Raise InputError if two files have votes on what may be one item. Apart, its votes could not be compared."""
    files, items = (data.example_columns.get(name) for name in ("file", "item"))
    if files is None or items is None or len(files.values) < 2 or data.kind != "words":
        return
    chosen = np.flatnonzero((data.lengths == 1) & (data.per_example(data.cast_votes.polled) > 0))
    keys, seen = items[chosen].zip(data.words()[data.offsets[chosen]]), {}
    for key, file in keys.zip(files[chosen]).values:
        if None not in (key[0], file) and (other := seen.setdefault(key, file)) != file:
            advice = "if it is one item, join the files into one; if not, give the items ids of their own"
            raise InputError(f"{other} and {file} both have votes on item {key[0]!r}; {advice}")


def _with_vote_rows(data: Dataset, item: np.ndarray, worker: Column, label: Column) -> Dataset:
    """Items of one token each, with the votes in these rows."""
    votes = Votes.checked(item, worker, label, np.ones(len(data), bool), data.where)
    pair = votes.token * len(votes.sources) + votes.source.ids
    if (np.diff(np.sort(pair)) > 0).all():
        return data.with_votes(votes)
    _, first, group, sizes = np.unique(pair, return_index=True, return_inverse=True, return_counts=True)
    merged: dict[int, set] = {}
    for vote in np.flatnonzero(sizes[group] > 1):
        merged.setdefault(group[vote], set()).update(mentioned(votes.label.values[votes.label.ids[vote]]))
    ids = votes.label.ids[first]
    ids[list(merged)] = len(votes.label.values) + np.arange(len(merged))
    label = Column([*votes.label.values, *merged.values()], ids)[:]
    return data.with_votes(Votes.checked(votes.token[first], votes.source[first], label, votes.polled, data.where))


def _name(cell: str) -> str | None:
    return name_of(cell) or None


def _text(cell: str) -> str | None:
    return unguarded(cell).strip() or None


def _table(source: Source) -> tuple[Sheet, dict[str, int], Rows]:
    """The header, the place of each role's column, and the rows that hold anything."""
    if (sheet := _find_header(source)) is None:
        raise InputError(f"{source}: a table of votes needs a header with the columns item, worker and label")
    places = {role: found[0] for role in HEADER if (found := usual(sheet.names, role))}
    headings = list(map(words_of, sheet.names))
    if twice := [headings[place] for place in places.values() if headings.count(headings[place]) > 1]:
        raise source.error(sheet.line, f"two columns are called {twice[0]}")
    needed, named = [places[role] for role in NEEDED], {"gold": named_labels(sheet)}
    if features := source.options.features:  # a file to be filled may lack the texts
        named["text"] = (require if source.options.labelled else find)(sheet, features[0])
    places |= {role: place for role, place in named.items() if place is not None and place not in needed}
    rows = read_rows(sheet, names=[*needed, places.get("gold")], text=places.get("text"), needed=max(needed) + 1)
    return sheet, places, rows.where(~rows.is_empty)


def _find_header(source: Source) -> Sheet | None:
    """The file's own, or one for three bare columns."""
    lines = [line.strip() for _, line in source.top]
    everything = "\n".join(lines).lower()
    if workers := [name for name in HEADINGS["worker"] if name in everything]:  # which spares parsing every line
        for start, line in enumerate(lines):
            if any(name in line.lower() for name in workers):
                sheet = Sheet.at(source, start)
                if all(usual(sheet.names, role) for role in NEEDED):
                    return sheet
    if not lines:
        return None
    sheet, names = Sheet.at(source, 0), [HEADER[role] for role in NEEDED]
    rows = (contents(line, sheet.delimiter) for line in lines)
    if any(len(row) != 3 or is_fraction(row[0]) or is_fraction(row[1]) for row in rows):
        return None
    *ids, label = contents(lines[0], sheet.delimiter)
    if not label or any(usual(ids, role) for role in HEADINGS):
        return None
    # If the first label occurs again, the first row is no header in other words.
    others = next(source.pieces(skip=sheet.line), "")
    if not re.search(rf'{re.escape(sheet.delimiter)}[ "]*{re.escape(label)}[ "]*$', others, re.MULTILINE):
        return None
    return replace(sheet, line=0, text=sheet.delimiter.join(names), names=names, first_rows=lines)
