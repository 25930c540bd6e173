"""CoNLL-U, the format of Universal Dependencies. Only syntactic words are tokens."""

import re
from itertools import chain
from typing import Any

import numpy as np

from emjax.data import parsing
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.lines import check_writable, is_cell, origins, sentences
from emjax.data.labels import UNKNOWN, Annotation, in_order
from emjax.errors import InputError, unknown_name

EXTENSIONS = (".conllu",)
FIELDS = {"upos": 3, "xpos": 4, "head": 6}
MULTIWORD_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
HEADS = re.compile(r"[0-9]{1,9}(\|[0-9]{1,9})*")  # several are a set, which the standard does not have


def parse(text: str, name: str, column: str) -> Dataset:
    """With heads as the labels, the words keep their tags: UPOS, or XPOS if the file has no UPOS."""
    field, lines = _field(column), text.split("\n")
    is_token, is_break = np.zeros(len(lines), bool), np.zeros(len(lines), bool)
    words, labels, universal_tags, specific_tags, position = [], [], [], [], 0
    for index, line in enumerate(lines):
        row = line.rstrip(" \t").split("\t")
        if len(row) == 10 and row[0] == str(position + 1) and row[field]:
            is_token[index], position = True, position + 1
            words.append(row[1])
            labels.append(row[field].strip(" "))
            universal_tags.append(row[FIELDS["upos"]])
            specific_tags.append(row[FIELDS["xpos"]])
        elif not line.strip():
            is_break[index], position = True, 0
        elif not line.startswith("#") and not (len(row) == 10 and MULTIWORD_OR_EMPTY_NODE.fullmatch(row[0])):
            raise InputError(f"{name}, line {index + 1}: {_fault(row, position, column)}")
    lengths, starts = sentences(is_token, is_break)
    cells, places = Column.of(labels), origins(name, starts)
    if column != "head":
        return Dataset(Column.of(words), cells, lengths=lengths, example_columns=places)
    data = Dataset(Column.of(words), _heads(cells, name, is_token), lengths=lengths, example_columns=places)
    tags = specific_tags if set(universal_tags) == {UNKNOWN} else universal_tags
    return parsing.with_tags(data, Column.of(tags).map(str.strip))


def fill(text: str, labels: list[list[Any]], column: str) -> str:
    field, new = _field(column), map(str, chain.from_iterable(labels))
    rows = [line.split("\t") for line in text.split("\n")]
    for row in rows:
        if row[0].isdigit():
            row[field] = next(new)
    return "\n".join(map("\t".join, rows))


def render(data: Dataset, column: str) -> str:
    """The labels of a treebank are heads, whatever the column."""
    column = "head" if parsing.is_treebank(data) else column
    labels = data.annotations.map(_joined) if column == "head" else data.annotations
    labels, tags = (cells.map(_or_unknown) for cells in (labels, parsing.tags_of(data)))
    for cells in (data.words(), labels, tags):
        check_writable(data, cells, np.array([isinstance(cell, int) or is_cell(cell) for cell in cells.values], bool))
    blank = "".join(
        "".join(f"{position}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for position, (word, tag) in enumerate(example, 1))
        + "\n"
        for example in data.split(data.words().zip(tags).tolist())
    )
    return fill(blank, [labels.tolist()], column)


def _heads(cells: Column, name: str, is_token: np.ndarray) -> Column:
    for index, cell in enumerate(cells.values):
        if cell != UNKNOWN and not HEADS.fullmatch(cell):
            line = np.flatnonzero(is_token)[cells.first(index)] + 1
            raise InputError(f"{name}, line {line}: a head is a number, a set such as 2|5, or _; not {cell[:40]!r}")
    return cells.map(lambda cell: None if cell == UNKNOWN else frozenset(map(int, cell.split("|"))))


def _joined(heads: Annotation) -> Any:
    return "|".join(map(str, in_order(heads))) if isinstance(heads, frozenset) else heads


def _or_unknown(cell: Any) -> Any:
    return UNKNOWN if cell is None else cell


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
