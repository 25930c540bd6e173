"""JSON Lines: one object for each example."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats.source import PIECE, Options, Source
from emjax.data.formats.text import CutText
from emjax.data.formats.writing import Prediction, without_earlier
from emjax.data.labels import as_json
from emjax.errors import InputError

EXTRAS = ("kinds", "example_label")
Record = dict[str, Any]


def parse(source: Source) -> Dataset:
    size = 0

    def piece(line: tuple[int, str]) -> int:
        nonlocal size
        size += len(line[1])
        return size // PIECE

    # Parsed JSON takes twenty times the memory of a data set, so only a piece of it exists at a time.
    try:
        return Dataset.concatenate([_dataset(source, lines) for _, lines in groupby(source.filled_lines(), piece)])
    except (OverflowError, RecursionError) as error:
        raise InputError(f"{source}: holds a value that is too large or too deeply nested ({error})") from None


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    return with_prediction((loaded(source, *line) for line in source.filled_lines()), prediction)


def with_prediction(records: Iterable[Record], prediction: Prediction) -> Iterator[str]:
    for number, record in enumerate(records):
        yield dumped(without_earlier(record) | prediction.fields(number, "labels"))


def with_spans(records: Iterable[Record], texts: Iterable[CutText], prediction: Prediction) -> Iterator[str]:
    def objects(cut: CutText, labels: Any) -> list[Record]:
        return [span._asdict() for span in cut.spans(labels, prediction.names)]

    for number, (record, cut) in enumerate(zip(records, texts, strict=True)):
        spans = prediction.span_fields(number, "spans", partial(objects, cut))
        yield dumped(record | {"text": cut.text} | spans)


def render(data: Dataset, options: Options) -> str:
    return "".join(map(dumped, records_of(data)))


def records_of(data: Dataset) -> Iterator[Record]:
    if "rule" in data.example_columns:
        raise InputError("a file cannot hold an example's own rule; give it an example_label instead")
    columns = {name: data.example_columns[name].tolist() for name in EXTRAS if name in data.example_columns}
    if data.votes is not None:
        columns["votes"] = list(data.votes.records(data.offsets))
    for number, (tokens, labels, weight) in enumerate(
        zip(data.tokens(), data.labels(), data.weights.tolist(), strict=True)
    ):
        if data.kind == "numbers":
            tokens = np.ma.masked_invalid(tokens).tolist()
        record: Record = {"tokens": list(map(_summed, tokens)) if data.kind == "features" else tokens}
        if any(label is not None for label in labels):
            record["labels"] = labels
        record |= {name: as_json(values[number]) for name, values in columns.items() if values[number] is not None}
        yield record if weight == 1 else record | {"weight": weight}


def _summed(features: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, value in features:
        totals[name] = totals.get(name, 0) + value
    return totals


def loaded(source: Source, number: int, line: str) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise source.error(number, f"not a JSON object on one line ({getattr(error, 'msg', 'too large')})") from None
    if not isinstance(record, dict):
        raise source.error(number, 'expected an object with a list of "tokens", or a "text"')
    return record


def whole(source: Source) -> Any:
    """The one value of a JSON file."""
    text = source.text()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = "a file with an object on each line needs the extension .jsonl"
        raise InputError(f"{source}: not one JSON value ({error}); {advice}") from None


def dumped(record: Any) -> str:
    """A value on one line."""
    # Half a surrogate pair is legal in JSON, but only as an escape.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _dataset(source: Source, lines: Iterable[tuple[int, str]]) -> Dataset:
    numbered = {number: _checked(source, number, loaded(source, number, line)) for number, line in lines}
    records = numbered.values()
    return Dataset(
        [record["tokens"] for record in records],
        [record.get("labels") for record in records],
        weights=[1 if record.get("weight") is None else record["weight"] for record in records],
        votes=[record.get("votes") for record in records],
        kinds=[record.get("kinds") for record in records],
        example_labels=[record.get("example_label") for record in records],
        example_columns=source.at_lines(np.array(list(numbered), int)),
    )


def _checked(source: Source, number: int, record: Record) -> Record:
    if not isinstance(record.get("tokens"), list):
        raise source.error(number, 'expected an object with a list of "tokens"; or else a "text" in each')
    for field, kinds, description in (("labels", list, "a list"), ("weight", int | float, "a number")):
        if record.get(field) is not None and not isinstance(record[field], kinds):
            raise source.error(number, f'"{field}" must be {description}')
    return record
