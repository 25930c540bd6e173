"""Votes in files and arrays: a long table with a row for each vote, or a label matrix with a column for each source.

A table has the columns item, worker and label, and perhaps the item's text and gold label. Snorkel's matrix is an
array, and WRENCH's is in JSON (Zhang et al. 2021).

WRENCH's file is an object of examples, each with "data", "weak_labels" and "label". An item has a text or a vector,
and a class id or -1 from each source. A sequence has a list of words, and either a row of tags for each word, in which
`O` abstains, or a list of spans [start, end, type] from each source.
"""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import jsonl
from emjax.data.formats.roles import HEADINGS, WORKERS, find, named_labels, require, usual, words_of
from emjax.data.formats.rows import Rows, label_in, labels_in, read_rows
from emjax.data.formats.sheet import Sheet, contents, guarded, is_fraction, name_of, text_of, written
from emjax.data.formats.source import Options, Source, remembering
from emjax.data.formats.writing import PLACES, Prediction, Record
from emjax.data.labels import mentioned
from emjax.data.votes import Votes, span_votes
from emjax.errors import InputError

HEADER = {"item": "item", "worker": "worker", "vote": "label", "text": "text", "gold": "gold"}  # by role
NEEDED = ("item", "worker", "vote")
PREDICTION = "prediction"  # a column of its own, since a model's guess read as gold would overrule later votes

log = logging.getLogger("emjax")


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


def from_label_matrix(
    matrix: Any, items: Any = None, labels: Any = None, *, sources: Sequence[str] | None = None
) -> Dataset:
    """Items from Snorkel's label matrix [items, sources], which holds class ids and -1 for an abstention.

    Args:
        items: each item's text or vector, for a model of the text.
        labels: each item's gold label, or None or -1.
        sources: the names of the columns; by default their numbers.

    >>> from_label_matrix([[0, -1], [1, 1], [-1, -1]])
    Dataset(3 examples, 3 tokens of which 0 have labels, 3 votes from 2 sources, labels: 0 1)
    """
    try:
        matrix = np.asarray(matrix)
    except ValueError:
        raise InputError("the rows of a label matrix must have one length") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "iu":
        raise InputError(f"a label matrix holds whole numbers [items, sources], not {matrix.dtype} {matrix.shape}")
    count, width = matrix.shape
    names = list(map(str, range(width))) if sources is None else list(sources)
    if len(set(names)) != width or len(names) != width:
        raise InputError(f"the label matrix has {width} columns, so it needs as many distinct names of sources")
    if items is not None and len(items) != count:
        raise InputError(f"votes on {count} items, but {len(items)} items")
    tokens = Column.full(count) if items is None else list(items) if np.ndim(items[:1]) == 1 else items
    data = Dataset(tokens, labels, lengths=np.ones(count, int))
    cast = np.flatnonzero(matrix != -1)
    token, source = np.divmod(cast, max(width, 1))
    votes = (Column(names, source)[:], Column.of_any(matrix.ravel()[cast]))
    return data.with_votes(Votes.checked(token, *votes, np.ones(count, bool), data.where))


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


def parse_table(source: Source) -> Dataset:
    (sheet, places, rows), options = _table(source), source.options

    def column(role: str) -> Column:
        if role not in places:
            return Column.full(len(rows.line))
        if role in ("vote", "gold"):
            return labels_in(sheet, rows, places[role])
        return rows.texts[places[role]].map(text_of if role == "text" else _name)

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


def fill_table(source: Source, prediction: Prediction) -> Iterator[str]:
    sheet, places, rows = _table(source)
    own = find(sheet, PREDICTION)
    heading, item = PREDICTION if own is None else sheet.names[own], rows.texts[places["item"]].map(name_of)
    return sheet.filled(heading, prediction, rows.line, item.ids)


def render_table(data: Dataset, options: Options) -> str:
    def read_back(item: str, worker: str, label: str, text: str, gold: str) -> list[str | None]:
        return [_name(item), _name(worker), label_in(label, options), text_of(text), label_in(gold, options)]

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


def _names_workers(text: str) -> bool:
    """Whether it may hold their heading. Asking spares parsing every line."""
    return any(map(text.lower().__contains__, WORKERS))


def _find_header(source: Source) -> Sheet | None:
    """The file's own, or one for three bare columns."""
    lines = [line.strip() for _, line in source.top]
    for start, line in enumerate(lines if _names_workers("\n".join(lines)) else ()):
        if _names_workers(line):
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


def parse_wrench(source: Source) -> Dataset:
    if not isinstance(records := jsonl.whole(source), dict):
        raise InputError(f"{source}: expected WRENCH's object of examples, or a list of texts with spans")
    sources, unused = _source_names(Path(source.path).with_name("meta.json"))
    if unused:
        log.info(f"{source}: left out {len(unused)} of {len(sources)} sources, which lf_rec in meta.json does not list")
    examples: list[tuple] = []
    for key, record in records.items():
        try:
            tokens, labels, votes = _example(record)
            if sources and votes and len(votes) != len(sources):
                raise ValueError(f"it has votes from {len(votes)} sources, but meta.json names {len(sources)}")
            named = zip(sources or map(str, range(len(votes))), votes, strict=False)
            examples.append((tokens, labels, {who: own for who, own in named if who not in unused}))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{source}, item {key!r}: not in WRENCH's form: {cause}") from None
    tokens, labels, votes = ([example[part] for example in examples] for part in range(3))
    return Dataset(tokens, labels, votes=votes, example_columns=source.at_items(records))


def fill_wrench(source: Source, prediction: Prediction) -> Iterator[str]:
    def filled(number: int, record: Record) -> Record:
        if _item(record) is not None:
            return prediction.into(record, number, "label", itemgetter(0))
        shaped: Any = (lambda labels: sorted(spans.find(labels))) if _lists_spans(record) else list
        return prediction.into(record, number, "label", shaped)

    records = jsonl.whole(source).items()
    yield jsonl.dumped({key: filled(number, record) for number, (key, record) in enumerate(records)})


def _source_names(meta: Path) -> tuple[list[str], set[str]]:
    """The names in the meta.json that lies beside sequence files, and those of them that it does not recommend."""
    try:
        fields = json.loads(meta.read_bytes()) if meta.is_file() else {}
        names = list(map(str, fields.get("lf", [])))
        recommended = set(map(str, fields.get("lf_rec", names)))
        if strange := sorted(recommended.difference(names)):
            raise ValueError(f"lf_rec has {strange[0]!r}, but lf does not")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{meta}: cannot read the names of the sources: {error}") from None
    return names, set(names) - recommended


def _item(record: Record) -> Any:
    """The text or the vector to classify; None for a sequence."""
    data = record["data"]
    if "text" not in data and "feature" in data:
        return list(data["feature"])
    return data["text"] if isinstance(data["text"], str) else None


def _example(record: Record) -> tuple[list[Any], list[Any] | None, list[Any]]:
    """The tokens, the labels, and each source's votes or None."""
    item, weak, label = _item(record), record["weak_labels"], record.get("label")
    if item is not None:
        return [item], [label], [None if vote in (-1, "-1") else [vote] for vote in weak]
    text = record["data"]["text"]
    if _lists_spans(record):
        votes = [_tags(marked, len(text), None) if marked else None for marked in weak]
        return text, None if label is None else _tags(label, len(text), spans.OUTSIDE), votes
    return text, label, [[None if tag == spans.OUTSIDE else tag for tag in tags] for tags in zip(*weak, strict=True)]


def _lists_spans(record: Record) -> bool:
    return not any(row and isinstance(row[0], str) for row in record["weak_labels"])


def _tags(marked: list[Any], length: int, elsewhere: str | None) -> list[Any]:
    tags = [elsewhere] * length
    for position, tag in span_votes(marked, length):
        tags[position] = tag
    return tags
