"""Label matrices: Snorkel's in an array, and WRENCH's in JSON (Zhang et al. 2021).

WRENCH's file is an object of examples, each with "data", "weak_labels" and "label". An item has a text or a vector,
and a class id or -1 from each source. A sequence has a list of words, and either a row of tags for each word, in which
`O` abstains, or a list of spans [start, end, type] from each source.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.jsonl import dumped, whole
from emjax.data.formats.source import Source
from emjax.data.formats.writing import Prediction, without_earlier
from emjax.data.spans import OUTSIDE, find
from emjax.data.votes import Votes, span_votes
from emjax.errors import InputError

log = logging.getLogger("emjax")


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


def parse(source: Source) -> Dataset:
    name, records = str(source), whole(source)
    if not isinstance(records, dict):
        raise InputError(f"{name}: expected WRENCH's object of examples, or a list of texts with spans")
    sources, unused = _source_names(Path(name).with_name("meta.json"))
    if unused:
        log.info(f"{name}: left out {len(unused)} of {len(sources)} sources, which lf_rec in meta.json does not list")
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
            raise InputError(f"{name}, item {key!r}: not in WRENCH's form: {cause}") from None
    tokens, labels, votes = ([example[part] for example in examples] for part in range(3))
    return Dataset(tokens, labels, votes=votes, example_columns=source.at_items(records))


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    def filled(number: int, record: dict[str, Any]) -> dict[str, Any]:
        is_item = _item(record) is not None
        shaped: Any = itemgetter(0) if is_item else (lambda new: sorted(find(new))) if _lists_spans(record) else list
        return without_earlier(record) | prediction.fields(number, "label", shaped)

    yield dumped({key: filled(number, record) for number, (key, record) in enumerate(whole(source).items())})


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


def _item(record: dict[str, Any]) -> Any:
    """The text or the vector to classify; None for a sequence."""
    data = record["data"]
    if "text" not in data and "feature" in data:
        return list(data["feature"])
    return data["text"] if isinstance(data["text"], str) else None


def _example(record: dict[str, Any]) -> tuple[list[Any], list[Any] | None, list[Any]]:
    """The tokens, the labels, and each source's votes or None."""
    item, weak, label = _item(record), record["weak_labels"], record.get("label")
    if item is not None:
        return [item], [label], [None if vote in (-1, "-1") else [vote] for vote in weak]
    text = record["data"]["text"]
    if _lists_spans(record):
        votes = [_tags(marked, len(text), None) if marked else None for marked in weak]
        return text, None if label is None else _tags(label, len(text), OUTSIDE), votes
    return text, label, [[None if tag == OUTSIDE else tag for tag in tags] for tags in zip(*weak, strict=True)]


def _lists_spans(record: dict[str, Any]) -> bool:
    return not any(row and isinstance(row[0], str) for row in record["weak_labels"])


def _tags(marked: list[Any], length: int, elsewhere: str | None) -> list[Any]:
    tags = [elsewhere] * length
    for position, tag in span_votes(marked, length):
        tags[position] = tag
    return tags
