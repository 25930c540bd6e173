"""Column files: token first, label last, a blank line between examples."""

from itertools import chain
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.lines import check_writable, is_cell, origins, sentences
from emjax.data.labels import UNKNOWN, Annotation, Probabilities, in_order, mentioned
from emjax.data.observations import NUMBERS
from emjax.errors import InputError

EXTENSIONS = (".conll", ".tsv", ".iob", ".bio")


def split(line: str) -> list[str]:
    """A line's cells. Tabs win over spaces, so that a token may hold a space."""
    if "\t" in line:
        line = line.rstrip(" \t")
        return [cell.strip(" ") for cell in line.split("\t")] if line else []
    return [cell for cell in line.split(" ") if cell]


def alternatives(cell: str) -> list[str]:
    """The labels of `NOUN|VERB`."""
    return cell.split("|") if cell != "|" else [cell]


def parse(text: str, name: str, column: str) -> Dataset:
    lines = Column.of(text.split("\n"))
    rows = [_token_cells(line) for line in lines.values]
    width = max(map(len, rows))
    for index, (line, row) in enumerate(zip(lines.values, rows, strict=True)):
        if row and len(row) == width - 1 and line.rstrip(" ").endswith("\t"):
            row.append(UNKNOWN)  # an empty last cell, as a spreadsheet saves it
        if row and not row[0]:
            raise InputError(f"{name}, line {lines.first(index) + 1}: the token is empty")
        if 0 < len(row) < width:
            widest = lines.first([len(row) for row in rows].index(width))
            raise InputError(
                f"{name}, line {lines.first(index) + 1}: {len(row)} column(s), but line {widest + 1} has {width};"
                f" separate columns with tabs and write {UNKNOWN} for an unknown label"
            )
    _refuse_ambiguous(name, [(line, row) for line, row in zip(lines.values, rows, strict=True) if row])
    is_token = np.array([bool(row) for row in rows])[lines.ids]
    cells = Column(rows, lines.ids)[is_token]
    lengths, starts = sentences(is_token, ~is_token)
    labels = cells.map(lambda row: _annotation(row[-1])) if width > 1 else None
    return Dataset(cells.map(lambda row: row[0]), labels, lengths=lengths, example_columns=origins(name, starts))


def fill(text: str, labels: list[list[Any]], column: str) -> str:
    lines = Column.of(text.split("\n"))
    width = max(len(_token_cells(line)) for line in lines.values)

    def stem(line: str) -> str | None:
        """A token's line up to its label."""
        if not (row := _token_cells(line)):
            return None
        line = line.rstrip(" \t")
        return line[: -len(row[-1])] if len(row) == width > 1 else line + "\t"

    new = map(str, chain.from_iterable(labels))
    pairs = zip(lines.tolist(), lines.map(stem).tolist(), strict=True)
    return "\n".join([line if stem is None else stem + next(new) for line, stem in pairs])


def render(data: Dataset, column: str) -> str:
    pairs = data.words().zip(data.annotations)
    check_writable(data, pairs, np.array([_fits(*pair) for pair in pairs.values], bool))
    lines = pairs.map(lambda pair: f"{pair[0]}\t{'|'.join(map(str, in_order(mentioned(pair[1])))) or UNKNOWN}\n")
    return "".join("".join(example) + "\n" for example in data.split(lines.tolist()))


def _refuse_ambiguous(name: str, lines: list[tuple[str, list[str]]]) -> None:
    width = len(lines[0][1]) if lines else 0
    if width > 1 and all(line.rstrip(" ").endswith("\t") and len(split(line)) == width for line, _ in lines):
        raise InputError(f"{name}: every line ends in a tab; remove those, or write {UNKNOWN} for the unknown labels")
    is_numeric = width > 1 and all(NUMBERS.fullmatch(" ".join(row[:-1])) for _, row in lines)
    if is_numeric and (width > 2 or any(NUMBERS.fullmatch(row[-1]) and "." in row[-1] for _, row in lines)):
        advice = f"separate a token's numbers by spaces, then add a tab and its label or {UNKNOWN}"
        raise InputError(f"{name}: has several columns of numbers, of which only the first would be read; {advice}")


def _token_cells(line: str) -> list[str]:
    return [] if line.startswith("-DOCSTART-") else split(line)


def _annotation(cell: str) -> str | tuple[str, ...]:
    return cell if cell == UNKNOWN else tuple(alternatives(cell))


def _fits(word: str | None, annotation: Annotation) -> bool:
    names = [str(label) for label in mentioned(annotation)]
    plain_labels = not isinstance(annotation, Probabilities) and all(is_cell(n) and "|" not in n for n in names)
    return plain_labels and is_cell(word) and bool(_token_cells(str(word)))
