"""Whole texts to classify, in JSON Lines or a JSON list: each object has a "text", and perhaps a "label"."""

import math
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats import jsonl
from emjax.data.formats.export_records import controls, is_task
from emjax.data.formats.exports import is_list, naming, records_of
from emjax.data.formats.source import Options, Source, remembering
from emjax.data.formats.text import from_texts
from emjax.data.formats.writing import Prediction, without_earlier
from emjax.errors import InputError, unknown_name


def holds_items(source: Source) -> bool:
    """Whether texts have classes rather than spans. The first to have either decides; failing that, `tokenize` does."""
    options = source.options
    for _, record in records_of(source):
        if is_task(record) or "tokens" in record or (options.labelled and controls(record)):
            return False
        if not options.labelled:
            break
        if _label(record.get(_label_field(options))) is not None:
            return True
    return options.tokenize == "none"


def parse(source: Source) -> Dataset:
    options, fields = source.options, {}
    rows: list[tuple] = []
    for place, record in records_of(source):
        with naming(source, place):
            rows.append((place, *_item(record, options)))
        fields |= dict.fromkeys(record)
    places, texts, labels, weights, votes = ([row[part] for row in rows] for part in range(5))
    if options.labelled and _label_field(options) not in fields and "label" in fields:
        raise InputError(f"{source}: {unknown_name('field', options.column, fields)}")
    origins = source.at_items(places) if is_list(source) else source.at_lines(np.array(places, int))
    data = from_texts(texts, labels, weights=weights, votes=votes, example_columns=origins)
    return remembering(data.replace(column=options.named_column), features=options.features or None)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    field = _label_field(source.options)

    def filled(number: int, record: jsonl.Record) -> jsonl.Record:
        shaped: Any = list if isinstance(record.get(field), list) else itemgetter(0)  # doccano has lists
        return without_earlier(record) | prediction.fields(number, field, shaped)

    records = (filled(number, record) for number, (_, record) in enumerate(records_of(source)))
    yield from [jsonl.dumped(list(records))] if is_list(source) else map(jsonl.dumped, records)


def _item(record: jsonl.Record, options: Options) -> tuple[str, Any, float, Any]:
    """The text, its label, its weight and its votes. Raises ValueError with the cause."""
    field = (options.features or ["text"])[0]
    if field not in record or not isinstance(text := record[field], str | None):
        raise ValueError(f'expected a "{field}" that is a string; --features may name another field')
    if not isinstance(weight := record.get("weight"), int | float | None):
        raise ValueError('"weight" must be a number')
    if not isinstance(votes := record.get("votes"), Mapping | None):
        raise ValueError('"votes" must map each source to its label')
    # Prodigy asks whether a label is right, so a rejected one is not the text's class.
    is_labelled = options.labelled and record.get("answer") not in ("reject", "ignore")
    label = _label(record.get(_label_field(options))) if is_labelled else None
    votes = votes and {name: [_label(vote)] for name, vote in votes.items()}
    return text or "", label, 1 if weight is None else weight, votes


def _label_field(options: Options) -> str:
    return options.named_column or "label"


def _label(given: Any) -> Any:
    """A class as tools write it. pandas makes floats of a column of ids that has gaps."""
    if isinstance(given, list):
        return [label for label in map(_label, given) if label is not None] or None
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, float):
        return None if math.isnan(given) else int(given) if given.is_integer() else given
    return given.strip() or None if isinstance(given, str) else given
