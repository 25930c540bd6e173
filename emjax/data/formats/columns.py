"""Column files: token first, label last, a blank line between examples. A layout that looks unusual is refused."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import (
    NEW_DOCUMENT,
    NUMBER,
    REMEMBERED_LINES,
    Options,
    Source,
    alternatives,
    remembering,
    steps_within,
)
from emjax.data.formats.writing import CONFIDENCE_CELL, Prediction, check_writable, fits_cell, is_cell, label_cell
from emjax.data.labels import UNKNOWN
from emjax.data.observations import NUMBERS
from emjax.errors import InputError

COMMENT = re.compile(r"#+[ \t]+\S|#\S*=")  # or a token's line, as only the rest of the file can tell
POSITION = re.compile(r"\d+([-.]\d+)?")
LAST_NUMBER = re.compile(r"[0-9]{1,15}\Z")
MANY_LABELS = 10
MANY_LABELS_OF_CHARACTERS = 200  # a few letters or symbols may well have more labels than there are of them
PICK = "number the columns of the tokens and the labels, as in --features {} --column {}"


class Row(NamedTuple):
    """What matters of a token's line."""

    token: str
    label: str | None  # None if the line has no such cell
    width: int
    ends_in_tab: bool
    is_numeric: bool  # before the last cell
    has_confidence: bool  # where `predict` puts one
    comment: str | None  # the whole line, if it may be one


class Layout(NamedTuple):
    is_token: np.ndarray  # for each line
    rows: Column  # of those that are
    width: int


def parse(source: Source) -> Dataset:
    is_token, rows, _ = _layout_of(source)
    lengths, starts = _sentences(is_token)
    if source.options.tokenize == "none":
        lengths, starts = np.ones(len(rows), int), np.flatnonzero(is_token) + 1
    labels = rows.map(lambda row: alternatives(row.label))
    data = Dataset(rows.map(lambda row: row.token), labels, lengths=lengths, example_columns=source.at_lines(starts))
    token, label = _given_places(source.options)
    data = data.replace(column=None if label is None else source.options.column)
    return remembering(data, features=None if token is None else [str(token + 1)])


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    """A confidence goes before the label, which must be last, or at the end if --column says where the label is."""
    is_token, rows, width = _layout_of(source)
    token, label = _given_places(source.options)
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
    check_writable(data, data.words(), lambda word: is_cell(word) and not word.startswith(NEW_DOCUMENT))
    check_writable(data, data.annotations, fits_cell)
    lines = data.words().zip(data.annotations).map(lambda pair: f"{pair[0]}\t{label_cell(pair[1]) or UNKNOWN}\n")
    return "".join("".join(example) + "\n" for example in data.split(lines.tolist()))


def split(line: str) -> list[str]:
    """A line's cells. Tabs win over spaces, so that a token may hold a space."""
    if "\t" in line:
        line = line.rstrip(" \t")
        return [cell.strip(" ") for cell in line.split("\t")] if line else []
    return [cell for cell in line.split(" ") if cell]


def _given_places(options: Options) -> tuple[int | None, int | None]:
    """The columns of the token and the label, from 0, where the options number them. Names are for other formats."""
    names = (",".join(options.features or ()), options.column)
    token, label = (int(name) - 1 if re.fullmatch(r"[1-9][0-9]{0,5}", name) else None for name in names)
    return 1 if token is None and label == 0 else token, label


def _layout_of(source: Source) -> Layout:
    token, label = _given_places(source.options)
    if token is not None and token == label:
        raise InputError(f"{source}: --features and --column both pick column {token + 1}")
    lines = _read_lines(source, partial(_row, token or 0, label))
    is_token = lines.array(bool, bool)
    if source.options.tokenize != "none":
        is_token[_comments(lines, is_token)] = False
    rows = lines[is_token]
    del lines
    width = max((row.width for row in rows.values), default=0)

    def line_of(value: int) -> int:
        return int(np.flatnonzero(is_token)[rows.first(value)]) + 1

    for index, row in enumerate(rows.values):
        if row.width + row.ends_in_tab < width:  # a spreadsheet saves an unknown label as an empty last cell
            widest = line_of([row.width for row in rows.values].index(width))
            advice = f"separate columns with tabs and write {UNKNOWN} for an unknown label"
            raise source.error(line_of(index), f"{row.width} column(s), but line {widest} has {width}; {advice}")
        if not row.token:
            cause = "the token is empty" if (token or 0) < row.width else f"has no column {(token or 0) + 1}"
            raise source.error(line_of(index), cause)
    if label is None and (token or 0) < width - 1:
        rows = rows.map(lambda row: row if row.width == width else row._replace(label=None))
    elif label is not None and label > width > 1:  # the one after the last is where `predict` adds them
        raise InputError(f"{source}: has {width} columns, so --column cannot be {label + 1}")
    if width > 1 and label is None and all(row.ends_in_tab and row.width == width for row in rows.values):
        raise InputError(f"{source}: every line ends in a tab; remove those, or write {UNKNOWN} for the unknown labels")
    layout = Layout(is_token, rows, width)
    if width > 1 and token != 0:
        _refuse_labels_as_tokens(source, layout, token)
    if width > 1 and token is None and source.options.tokenize != "none":
        _refuse_numbers_as_tokens(source, layout)
    if width > 2 and label is None:
        _refuse_numbers_as_labels(source, layout)
    return layout


def _read_lines(source: Source, read: Callable[[str], Row | None]) -> Column:
    """What `read` makes of each line. A line that was met lately costs only a lookup."""
    index: dict[Row | None, int] = defaultdict(count().__next__)
    number = lru_cache(REMEMBERED_LINES)(lambda line: index[read(line)])
    ids = np.fromiter(map(number, source.lines()), np.int32)
    return Column(list(index), ids)


def _row(token: int, label: int | None, line: str) -> Row | None:
    if line.startswith(NEW_DOCUMENT) or not (cells := split(line)) or cells[min(token, len(cells) - 1)] == NEW_DOCUMENT:
        return None
    width, ends_in_tab = len(cells), line.rstrip(" ").endswith("\t")
    if width == 1 and not ends_in_tab:  # a file of tokens alone, whatever the options say of others
        token, label = 0, None
    place, rated = (width - 1, width - 2) if label is None else (label, width - 1)
    return Row(
        token=cells[token] if token < width else "",
        label=sys.intern(cells[place]) if place != token and place < width and cells[place] else None,
        width=width,
        ends_in_tab=ends_in_tab,
        is_numeric=NUMBERS.fullmatch(" ".join(cells[:-1])) is not None,
        has_confidence=width > 2 and rated not in (token, place) and bool(CONFIDENCE_CELL.fullmatch(cells[rated])),
        comment=line if line[0] == "#" and COMMENT.match(line) else None,
    )


def _sentences(is_token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the runs of token lines, and the number of the line where each starts."""
    starts, ends = np.flatnonzero(np.diff(is_token, prepend=False, append=False)).reshape(-1, 2).T
    return ends - starts, starts + 1


def _comments(lines: Column, is_filled: np.ndarray) -> np.ndarray:
    """The lines above an example that start with # and could not be one of this file's tokens."""
    tokens = [row for row in lines.values if row and not row.comment]
    if not tokens or not any(row and row.comment for row in lines.values):
        return np.zeros(0, int)
    lengths, numbers = _sentences(lines.array(lambda row: bool(row and row.comment), bool))
    runs = zip(numbers - 1, lengths, strict=True)
    on_top = [range(start, start + length) for start, length in runs if not start or not is_filled[start - 1]]
    is_comment = _comment_test(tokens, is_habit=2 * len(on_top) > max(len(_sentences(is_filled)[0]), 2))
    return np.array([line for run in on_top for line in run if is_comment(lines.values[lines.ids[line]])], int)


def _comment_test(tokens: list[Row], is_habit: bool) -> Callable[[Row], bool]:
    narrowest, widest = max(row.width for row in tokens), max(row.width + row.ends_in_tab for row in tokens)
    known = _names(row.label for row in tokens)
    mark_spans = spans.are_prefixed(known)

    def is_comment(row: Row) -> bool:
        if row.width + row.ends_in_tab < narrowest or row.width > widest:
            return True
        if (own := _names([row.label])) <= known:
            return False
        if mark_spans:
            return not spans.are_prefixed(known | own)
        return is_habit or re.search("[=:]", row.comment or "") is not None

    return is_comment


def _refuse_labels_as_tokens(source: Source, layout: Layout, token: int | None) -> None:
    tokens, labels = _names(row.token for row in layout.rows.values), _names(row.label for row in layout.rows.values)
    if spans.are_prefixed(labels):
        return
    many = MANY_LABELS if any(len(each) > 1 for each in tokens) else MANY_LABELS_OF_CHARACTERS
    are_too_many = token is None and len(labels) > max(2 * len(tokens), many)
    are_all_outside = tokens <= {spans.OUTSIDE} and len(labels) > 2
    if are_too_many or are_all_outside or spans.are_prefixed(tokens):
        cause = f"column {(token or 0) + 1} looks like labels, not tokens"
        advice = PICK.format(1, layout.width) if token else PICK.format(layout.width, 1)
        raise InputError(f"{source}: {cause}; {advice}")


def _refuse_numbers_as_tokens(source: Source, layout: Layout) -> None:
    rows, width, (lengths, _) = layout.rows, layout.width, _sentences(layout.is_token)
    is_numeric = all(row.is_numeric if row.width > 1 else NUMBERS.fullmatch(row.token) for row in rows.values)
    ends_in_decimal = (row.label and "." in row.label and NUMBERS.fullmatch(row.label) for row in rows.values)
    if is_numeric and (width > 2 or any(ends_in_decimal)):
        advice = f"separate a token's numbers by spaces, then add a tab and its label or {UNKNOWN}"
        cause = "has several columns of numbers, of which only the first would be read"
        raise InputError(f"{source}: {cause}; {advice}, or add a header and use --format csv, or give --features 1")
    tokens = rows.map(lambda row: row.token)
    is_bookkeeping = width > 2 and all(map(POSITION.fullmatch, tokens.values))
    if lengths.max() > 2:
        is_bookkeeping |= width > 2 and not steps_within(tokens.ids, lengths).any()  # they name the examples
        if all(map(LAST_NUMBER.search if width > 2 else LAST_NUMBER.match, tokens.values)):
            numbers = tokens.array(lambda token: int(LAST_NUMBER.findall(token)[0]), int)
            is_bookkeeping |= bool((steps_within(numbers, lengths) == 1).all())  # else they may be counts
    if is_bookkeeping:
        raise InputError(f"{source}: column 1 looks like positions or ids, not tokens; {PICK.format(2, max(width, 3))}")


def _refuse_numbers_as_labels(source: Source, layout: Layout) -> None:
    """Many tools write each token's score or offsets after its label."""
    labels = layout.rows.map(lambda row: row.label or "")
    if len(labels.values) <= MANY_LABELS or not all(map(NUMBER.fullmatch, labels.values)):
        return
    numbers = labels.array(lambda label: float(label.replace(",", ".")), float)
    steps = steps_within(numbers, _sentences(layout.is_token)[0])
    if (numbers % 1).any() or (len(steps) > MANY_LABELS and (steps > 0).all()):
        cause = f"column {layout.width} looks like scores or offsets, not labels"
        raise InputError(f"{source}: {cause}; give the number of the labels' column as --column")


def _names(cells: Iterable[str | None]) -> set[str]:
    return {name for cell in set(cells) for name in alternatives(cell) or ()}
