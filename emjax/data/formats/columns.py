"""Column files: token first, label last, a blank line between examples."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats.column_layout import NEW_DOCUMENT, alternatives, given_places, layout_of, split
from emjax.data.formats.lines import REMEMBERED_LINES, check_writable, is_cell, origins, sentences
from emjax.data.formats.prediction import Prediction
from emjax.data.formats.source import Options, Source
from emjax.data.labels import UNKNOWN, Annotation, Probabilities, in_order, mentioned


def parse(source: Source) -> Dataset:
    is_token, rows, _ = layout_of(source)
    lengths, starts = sentences(is_token)
    if source.options.tokenize == "none":
        lengths, starts = np.ones(len(rows), int), np.flatnonzero(is_token) + 1
    labels = rows.map(lambda row: None if row.label in (None, UNKNOWN) else tuple(alternatives(row.label)))
    data = Dataset(rows.map(lambda row: row.token), labels, lengths=lengths, example_columns=origins(source, starts))
    token, label = given_places(source.options)
    return data.replace(
        column=None if label is None else source.options.column,
        reading=None if token is None else {"features": [str(token + 1)]},
    )


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    """A confidence goes before the label, which must be last, or at the end if --column says where the label is."""
    is_token, rows, width = layout_of(source)
    token, label = given_places(source.options)
    is_last, has_confidences = label is None or width == 1, all(row.has_confidence for row in rows.values)
    if label is None or width == 1:
        label = width - 1 if width > (token or 0) + 1 else width

    @lru_cache(REMEMBERED_LINES)
    def around_label(line: str) -> tuple[str, str]:
        """What a token's line has before its label and after it, without an earlier confidence."""
        line = line.rstrip(" \t")
        cells = [cell.span() for cell in re.finditer(r"(?:^|(?<=\t))[^\t]*" if "\t" in line else "[^ ]+", line)]
        if label >= len(cells):
            return line + ("\t" if "\t" in line or len(cells) == 1 else " "), ""
        if is_last:
            return line[: cells[label - has_confidences][0]], ""
        return line[: cells[label][0]], line[cells[label][1] : cells[-1 - has_confidences][1]]

    new = prediction.by_token()
    for line, is_changed in zip(source.lines(), is_token.tolist(), strict=False):
        if not is_changed:
            yield f"{line}\n"
            continue
        (before, after), (name, *confidence) = around_label(line), next(new)
        separator = "\t" if "\t" in before + after else " "
        if separator == " " and " " in name:  # such a label would be read as two columns
            before, after, separator = "\t".join([*split(before), ""]), "\t".join(["", *split(after)]), "\t"
        yield before + separator.join([*confidence, name] if is_last else [name + after, *confidence]) + "\n"


def render(data: Dataset, options: Options) -> str:
    pairs = data.words().zip(data.annotations)
    check_writable(data, pairs, np.array([_fits(*pair) for pair in pairs.values], bool))
    lines = pairs.map(lambda pair: f"{pair[0]}\t{label_cell(pair[1]) or UNKNOWN}\n")
    return "".join("".join(example) + "\n" for example in data.split(lines.tolist()))


def label_cell(annotation: Annotation) -> str:
    return "|".join(map(str, in_order(mentioned(annotation))))


def fits_cell(annotation: Annotation) -> bool:
    names = [str(label) for label in mentioned(annotation)]
    return not isinstance(annotation, Probabilities) and all(is_cell(name) and "|" not in name for name in names)


def _fits(word: str | None, annotation: Annotation) -> bool:
    return fits_cell(annotation) and is_cell(word) and not str(word).startswith(NEW_DOCUMENT)
