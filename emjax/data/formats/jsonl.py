"""JSON files with a record for each example, which holds "tokens", or else a whole "text" to classify: an item.

The records stand one on a line. Those with a text may also be in one list.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import PIECE, Options, Source, remembering
from emjax.data.formats.text import CutText
from emjax.data.formats.writing import Prediction, Record
from emjax.data.labels import as_json
from emjax.errors import InputError, unknown_name

EXTRAS = ("kinds", "example_label")


def is_list(source: Source) -> bool:
    return bool(source.top) and source.top[0][1].lstrip().startswith("[")


def records_in(source: Source) -> Iterator[tuple[Any, Record]]:
    """Each record, with its place: its line, or in a list its id."""
    if not is_list(source):
        yield from ((number, loaded(source, number, line)) for number, line in source.filled_lines())
        return
    for number, record in enumerate(whole(source), 1):
        if not isinstance(record, dict):
            raise _error(source, number, 'expected an object with a "text"')
        yield record["id"] if isinstance(record.get("id"), int | str) else number, record


def origins(source: Source, places: Sequence[Any]) -> dict[str, Column]:
    """The columns that let an error name the records at these places."""
    return source.at_items(places) if is_list(source) else source.at_lines(np.array(places, int))


@contextmanager
def naming(source: Source, place: Any) -> Iterator[None]:
    """Say which record an error is about."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = error if isinstance(error, ValueError) else f"not a text with spans ({type(error).__name__}: {error})"
        raise _error(source, place, cause) from None


def dumped_like(source: Source, records: Iterable[Record]) -> Iterator[str]:
    """The records on lines or in a list, as the file has its own."""
    return map(dumped, [list(records)] if is_list(source) else records)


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


def parse(source: Source) -> Dataset:
    size = 0

    def piece(line: tuple[int, str]) -> int:
        nonlocal size
        size += len(line[1])
        return size // PIECE

    # Parsed JSON takes twenty times the memory of a data set, so only a piece of it exists at a time.
    pieces = (lines for _, lines in groupby(source.filled_lines(), piece))
    return Dataset.concatenate([_dataset(source, [(n, loaded(source, n, line)) for n, line in own]) for own in pieces])


def parse_items(source: Source) -> Dataset:
    options, items, fields = source.options, [], {}
    for place, record in records_in(source):
        with naming(source, place):
            items.append((place, _with_text_as_token(record, options)))
        fields |= dict.fromkeys(record)
    if options.labelled and _label_field(options) not in fields and "label" in fields:
        raise InputError(f"{source}: {unknown_name('field', options.column, fields)}")
    data = _dataset(source, items).replace(column=options.named_column)
    return remembering(data, tokenize="none", features=options.features or None)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    return with_prediction((record for _, record in records_in(source)), prediction)


def fill_items(source: Source, prediction: Prediction) -> Iterator[str]:
    field = _label_field(source.options)

    def filled(number: int, record: Record) -> Record:
        shaped: Any = list if isinstance(record.get(field), list) else itemgetter(0)  # doccano has lists
        return prediction.into(record, number, field, shaped)

    return dumped_like(source, (filled(number, record) for number, (_, record) in enumerate(records_in(source))))


def with_prediction(records: Iterable[Record], prediction: Prediction) -> Iterator[str]:
    for number, record in enumerate(records):
        yield dumped(prediction.into(record, number, "labels"))


def with_spans(records: Iterable[Record], texts: Iterable[CutText], prediction: Prediction) -> Iterator[str]:
    def shaped(cut: CutText, labels: Any) -> list[Record]:
        return [span._asdict() for span in cut.spans(labels, prediction.names)]

    for number, (record, cut) in enumerate(zip(records, texts, strict=True)):
        yield dumped(prediction.into(record | {"text": cut.text}, number, "spans", partial(shaped, cut), as_spans=True))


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


def class_in(record: Record, options: Options) -> Any:
    """That of an item, or None."""
    return _label(record.get(_label_field(options)))


def _dataset(source: Source, placed: Sequence[tuple[Any, Record]]) -> Dataset:
    records = [record for _, record in placed]
    for place, record in placed:
        if fault := _fault(record):
            raise _error(source, place, fault)
    try:
        return Dataset(
            [record["tokens"] for record in records],
            [record.get("labels") for record in records],
            weights=[1 if record.get("weight") is None else record["weight"] for record in records],
            votes=[record.get("votes") for record in records],
            kinds=[record.get("kinds") for record in records],
            example_labels=[record.get("example_label") for record in records],
            example_columns=origins(source, [place for place, _ in placed]),
        )
    except (OverflowError, RecursionError) as error:
        raise InputError(f"{source}: holds a value that is too large or too deeply nested ({error})") from None


def _fault(record: Record) -> str | None:
    if not isinstance(record.get("tokens"), list):
        return 'expected an object with a list of "tokens"; or else a "text" in each'
    for field, kinds, description in (("labels", list, "a list"), ("weight", int | float, "a number")):
        if record.get(field) is not None and not isinstance(record[field], kinds):
            return f'"{field}" must be {description}'
    return None


def _error(source: Source, place: Any, cause: object) -> InputError:
    return InputError(f"{source}, {'item' if is_list(source) else 'line'} {place!r}: {cause}")


def _with_text_as_token(item: Record, options: Options) -> Record:
    """Raises ValueError with the cause."""
    field = (options.features or ["text"])[0]
    if field not in item or not isinstance(text := item[field], str | None):
        raise ValueError(f'expected a "{field}" that is a string; --features may name another field')
    if not isinstance(votes := item.get("votes"), Mapping | None):
        raise ValueError('"votes" must map each source to its label')
    # Prodigy asks whether a label is right, so a rejected one is not the text's class.
    is_labelled = options.labelled and item.get("answer") not in ("reject", "ignore")
    return {
        "tokens": [(text or "").strip() or None],
        "labels": [class_in(item, options) if is_labelled else None],
        "votes": votes and {name: [_label(vote)] for name, vote in votes.items()},
        "weight": item.get("weight"),
    }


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


def _summed(features: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, value in features:
        totals[name] = totals.get(name, 0) + value
    return totals
