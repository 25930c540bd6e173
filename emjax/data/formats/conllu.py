"""CoNLL-U, the format of Universal Dependencies. Only syntactic words are tokens."""

import re
from collections.abc import Iterator

import numpy as np

from emjax.data import parsing
from emjax.data.column import Column, numbering
from emjax.data.dataset import Dataset
from emjax.data.formats.source import Options, Source
from emjax.data.formats.writing import CONFIDENCE_CELL, Prediction, check_writable, is_cell, label_cell
from emjax.data.labels import UNKNOWN
from emjax.errors import InputError, unknown_name

HEAD, RELATION, MISC = 6, 7, 9
FIELDS = {"upos": 3, "xpos": 4, "head": HEAD}
MULTIWORD_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
HEADS = re.compile(r"[0-9]{1,9}(\|[0-9]{1,9})*")  # several are a set, which the standard does not have


def parse(source: Source) -> Dataset:
    """With heads as the labels, the words keep their tags: UPOS, or XPOS if the file has no UPOS."""
    column = source.options.column
    field, are_heads, position = _field(column), column == "head", 0
    words, others = numbering(), numbering()
    word_ids, other_ids, starts, first_lines = [], [], [], []
    for number, line in enumerate(source.lines(), 1):
        row = line.rstrip(" \t").split("\t")
        if len(row) == 10 and row[0] == f"{position + 1}" and row[field]:
            if not position:
                starts.append(len(word_ids))
                first_lines.append(number)
            position += 1
            word_ids.append(words[row[1]])
            other_ids.append(other := others[(row[HEAD], row[3], row[4]) if are_heads else row[field]])
            if are_heads and other == len(others) - 1:
                _check_head(row[HEAD].strip(" "), source, number)
        elif not line.strip():
            position = 0
        elif not line.startswith("#") and not (len(row) == 10 and MULTIWORD_OR_EMPTY_NODE.fullmatch(row[0])):
            raise source.error(number, _fault(row, position, column))
    cells = Column(list(others), np.array(other_ids, np.int32))
    data = Dataset(
        Column(list(words), np.array(word_ids, np.int32)),
        cells.map(lambda cell: _heads(cell[0].strip(" ")) if are_heads else cell.strip(" ")),
        lengths=np.diff([*starts, len(word_ids)]),
        example_columns=source.at_lines(np.array(first_lines, int)),
    ).replace(column=column)
    if not are_heads:
        return data
    has_universal_tags = any(cell[1] != UNKNOWN for cell in cells.values)
    return parsing.with_tags(data, cells.map(lambda cell: cell[1 if has_universal_tags else 2].strip()))


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    field, new = _field(source.options.column), prediction.by_token()
    for piece in source.pieces():
        yield _filled(piece, field, new)


def render(data: Dataset, options: Options) -> str:
    """The labels of a treebank are heads, whatever the column."""
    column = "head" if parsing.is_treebank(data) else options.column
    labels = data.annotations
    if column == "head":
        labels = labels.map(lambda heads: label_cell(heads) if isinstance(heads, frozenset) else heads)
    labels, tags = (
        cells.map(lambda cell: UNKNOWN if cell is None else cell) for cells in (labels, parsing.tags_of(data))
    )
    for cells in (data.words(), labels, tags):
        check_writable(data, cells, lambda cell: isinstance(cell, int) or is_cell(cell))
    blank = "".join(
        "".join(f"{position}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for position, (word, tag) in enumerate(example, 1))
        + "\n"
        for example in data.split(data.words().zip(tags).tolist())
    )
    return _filled(blank, _field(column), Prediction(labels.values, [labels.tolist()]).by_token())


def _filled(text: str, field: int, new: Iterator[tuple[str, ...]]) -> str:
    rows = [line.split("\t") for line in text.split("\n")]
    for row in rows:
        if row[0].isdigit():
            label, *confidence = next(new)
            if field == HEAD:
                row[RELATION] = _relation(row, label)
            row[field] = label
            if confidence or "Confidence=" in row[MISC]:
                row[MISC] = _with_confidence(row[MISC], *confidence)
    return "\n".join(map("\t".join, rows))


def _relation(row: list[str], head: str) -> str:
    """A word keeps its relation unless that was to another head. Otherwise it gets the one that claims the least."""
    old, relation = row[HEAD].strip(" "), row[RELATION]
    was_open = (old == UNKNOWN or head in old.split("|")) and (relation == "root") == (head == "0")
    if head == UNKNOWN or (relation != UNKNOWN and (head == old or was_open)):
        return relation
    return "root" if head == "0" else "dep"


def _with_confidence(misc: str, confidence: str | None = None) -> str:
    """The MISC field with a new confidence or none, in place of one that an earlier prediction left."""
    stale = f"Confidence=({CONFIDENCE_CELL.pattern})" if confidence is None else "Confidence=.*"
    kept = [each for each in misc.strip().split("|") if not re.fullmatch(f"_|{stale}", each)]
    return "|".join(kept if confidence is None else [*kept, f"Confidence={confidence}"]) or UNKNOWN


def _check_head(cell: str, source: Source, line: int) -> None:
    if cell != UNKNOWN and not HEADS.fullmatch(cell):
        raise source.error(line, f"a head is a number, a set such as 2|5, or _; not {cell[:40]!r}")


def _heads(cell: str) -> frozenset[int] | None:
    return None if cell == UNKNOWN else frozenset(map(int, cell.split("|")))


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
