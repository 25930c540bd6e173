"""JSON Lines: one object for each example."""

import json
from typing import Any

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats.lines import origins
from emjax.data.labels import plain
from emjax.errors import InputError

EXTENSIONS = (".jsonl",)
EXTRAS = ("kinds", "example_label")


def parse(text: str, name: str, column: str) -> Dataset:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = [_record(line, f"{name}, line {number}") for number, line in lines.items()]
    return Dataset(
        [record["tokens"] for record in records],
        [record.get("labels") for record in records],
        weights=[1 if record.get("weight") is None else record["weight"] for record in records],
        votes=[record.get("votes") for record in records],
        kinds=[record.get("kinds") for record in records],
        example_labels=[record.get("example_label") for record in records],
        example_columns=origins(name, np.array(list(lines), int)),
    )


def fill(text: str, labels: list[list[Any]], column: str) -> str:
    records = [json.loads(line) for line in text.split("\n") if line.strip()]
    return "".join(dumped(record | {"labels": new}) for record, new in zip(records, labels, strict=True))


def render(data: Dataset, column: str) -> str:
    if "rule" in data.example_columns:
        raise InputError("a file cannot hold an example's own rule; give it an example_label instead")
    lines, columns = [], {name: data.example_columns[name].tolist() for name in EXTRAS if name in data.example_columns}
    if data.votes is not None:
        columns["votes"] = list(data.votes.records(data.offsets))
    for number, (tokens, labels, weight) in enumerate(
        zip(data.tokens(), data.labels(), data.weights.tolist(), strict=True)
    ):
        if data.kind == "numbers":
            tokens = np.ma.masked_invalid(tokens).tolist()
        record: dict[str, Any] = {"tokens": list(map(dict, tokens)) if data.kind == "features" else tokens}
        if any(label is not None for label in labels):
            record["labels"] = labels
        record |= {name: plain(values[number]) for name, values in columns.items() if values[number] is not None}
        lines.append(dumped(record if weight == 1 else record | {"weight": weight}))
    return "".join(lines)


def dumped(record: dict[str, Any]) -> str:
    """An object on one line."""
    # Half a surrogate pair is legal in JSON, but only as an escape.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _record(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not a JSON object on one line ({getattr(error, 'msg', 'too large')})") from None
    if not isinstance(record, dict) or not isinstance(record.get("tokens"), list):
        raise InputError(f'{place}: expected an object with a list of "tokens"')
    for field, kinds, description in (("labels", list, "a list"), ("weight", int | float, "a number")):
        if record.get(field) is not None and not isinstance(record[field], kinds):
            raise InputError(f'{place}: "{field}" must be {description}')
    return record
