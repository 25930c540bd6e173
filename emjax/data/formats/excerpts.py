"""Some of a file's examples, with predictions filled in: a batch for people to correct."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats import (
    Document,
    columns,
    conllu,
    exports,
    items,
    jsonl,
    label_matrix,
    save,
    suffix_of,
    table,
    text,
    vote_table,
    write,
)
from emjax.data.formats.pre_annotations import check_has_text, for_tool
from emjax.data.formats.source import PathLike
from emjax.data.formats.writing import PLACES, Prediction
from emjax.errors import InputError

ABOVE_TOKENS = re.compile(r"#|\d+[-.]\d+\t")  # a comment, or in CoNLL-U a token of several words


def write_batch(
    document: Document, data: Dataset, prediction: Prediction, chosen: Sequence[int], path: PathLike, tool: str | None
) -> None:
    """Write the chosen examples of the document's `data` in its order: for a tool, or as the path's extension says."""
    chosen, options = sorted(chosen), document.source.options
    own = Prediction(prediction.names, [prediction.labels[number] for number in chosen])
    if tool is not None:
        check_has_text(data[chosen])
        cuts, are_whole = list(document.texts(data)), options.tokenize == "none" or bool((data.lengths == 1).all())
        return save(for_tool(tool, [cuts[number] for number in chosen], own, options, are_whole), path, "utf-8")
    is_alike = suffix_of(path) == suffix_of(document.source.path)
    if is_alike and (excerpt := _excerpt(document, data, prediction, chosen)) is not None:
        return save(excerpt, path, options.encoding)
    if suffix_of(path) in ("txt", "json"):
        advice = "name the batch .conll, .csv or .jsonl, or choose a tool with --to"
        raise InputError(f"{path}: these labels cannot be written in such a file; {advice}")
    batch = data[chosen].with_labels(own.labels)
    if suffix_of(path) != "jsonl":  # only that holds everything; the votes return when the files are merged
        places = {name: column for name, column in batch.example_columns.items() if name in PLACES}
        batch = batch.replace(votes=None, weights=np.ones(len(batch)), example_columns=places)
    shared = {name: getattr(options, name) for name in ("column", "encoding", "delimiter", "decimal", "tokenize")}
    if is_alike:
        shared["format"] = "votes" if document.format is vote_table else "table"
    write(batch, path, **shared)


def _excerpt(document: Document, data: Dataset, prediction: Prediction, chosen: Sequence[int]) -> str | None:
    """As `predict` would write them, so that other columns and fields stay. None if they are not in one piece."""
    form = document.format
    if form is exports:
        return "".join(exports.fill(document.source, prediction, set(chosen)))
    if form in (text, vote_table) or (form is table and data.kind != "words"):
        return None
    filled = "".join(document.fill(prediction))
    if form is label_matrix:
        records = list(json.loads(filled).items())
        return jsonl.dumped(dict(records[number] for number in chosen))
    if form is items and exports.is_list(document.source):
        records = json.loads(filled)
        return jsonl.dumped([records[number] for number in chosen])
    lines = [f"{line}\n" for line in filled.removesuffix("\n").split("\n")]
    if form not in (columns, conllu, table):  # a line for each example
        return "".join(lines[number] for number in chosen)
    starts = [line - 1 for line in data.example_columns["line"].tolist()]
    for number, previous in enumerate([-1, *starts[:-1]] if form is not table else ()):
        while starts[number] - 1 > previous and ABOVE_TOKENS.match(lines[starts[number] - 1]):
            starts[number] -= 1
    examples, header = list(pairwise([*starts, len(lines)])), lines[: starts[0]] if form is table else []
    return "".join([*header, *(line for number in chosen for line in lines[slice(*examples[number])])])
