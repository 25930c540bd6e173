"""CoNLL-U, the format of Universal Dependencies. Only syntactic words are tokens."""

import re
from itertools import chain
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.lines import check_writable, is_cell, origins, sentences
from emjax.data.labels import UNKNOWN
from emjax.errors import InputError, unknown_name

EXTENSIONS = (".conllu",)
FIELDS = {"upos": 3, "xpos": 4}
MULTIWORD_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


def parse(text: str, name: str, column: str) -> Dataset:
    field, lines = _field(column), text.split("\n")
    is_token, is_break = np.zeros(len(lines), bool), np.zeros(len(lines), bool)
    words, labels, position = [], [], 0
    for index, line in enumerate(lines):
        row = line.rstrip(" \t").split("\t")
        if len(row) == 10 and row[0] == str(position + 1) and row[field]:
            is_token[index], position = True, position + 1
            words.append(row[1])
            labels.append(row[field].strip(" "))
        elif not line.strip():
            is_break[index], position = True, 0
        elif not line.startswith("#") and not (len(row) == 10 and MULTIWORD_OR_EMPTY_NODE.fullmatch(row[0])):
            raise InputError(f"{name}, line {index + 1}: {_fault(row, position, column)}")
    lengths, starts = sentences(is_token, is_break)
    return Dataset(Column.of(words), Column.of(labels), lengths=lengths, example_columns=origins(name, starts))


def fill(text: str, labels: list[list[Any]], column: str) -> str:
    field, new = _field(column), map(str, chain.from_iterable(labels))
    rows = [line.split("\t") for line in text.split("\n")]
    for row in rows:
        if row[0].isdigit():
            row[field] = next(new)
    return "\n".join(map("\t".join, rows))


def render(data: Dataset, column: str) -> str:
    pairs = data.words().zip(data.annotations.map(lambda label: UNKNOWN if label is None else label))
    fits = [is_cell(word) and (isinstance(label, int) or is_cell(label)) for word, label in pairs.values]
    check_writable(data, pairs, np.array(fits, bool))
    examples = data.split(pairs.tolist())
    blank = "".join(
        "".join(f"{position}\t{word}" + "\t_" * 8 + "\n" for position, (word, _) in enumerate(example, 1)) + "\n"
        for example in examples
    )
    return fill(blank, [[label for _, label in example] for example in examples], column)


def _field(column: str) -> int:
    if column not in FIELDS:
        raise InputError(unknown_name("CoNLL-U column", column, FIELDS))
    return FIELDS[column]


def _fault(row: list[str], position: int, column: str) -> str:
    if len(row) != 10:
        return f"{len(row)} tab-separated field(s), but CoNLL-U has 10"
    if row[0] != str(position + 1):
        return f"expected word {position + 1}, not {row[0]!r}; sentences are separated by blank lines"
    return f"the {column} field is empty; write {UNKNOWN} for an unknown label"
