"""Which lines of a column file are tokens, and which cells matter. A layout that looks unusual is refused."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from emjax.data import schemes
from emjax.data.column import Column
from emjax.data.formats.cells import NUMBER
from emjax.data.formats.lines import read_lines, sentences, steps_within
from emjax.data.formats.prediction import CONFIDENCE_CELL
from emjax.data.formats.source import Options, Source
from emjax.data.labels import UNKNOWN
from emjax.data.observations import NUMBERS
from emjax.errors import InputError

NEW_DOCUMENT = "-DOCSTART-"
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


def split(line: str) -> list[str]:
    """A line's cells. Tabs win over spaces, so that a token may hold a space."""
    if "\t" in line:
        line = line.rstrip(" \t")
        return [cell.strip(" ") for cell in line.split("\t")] if line else []
    return [cell for cell in line.split(" ") if cell]


def alternatives(cell: str) -> list[str]:
    """The labels of `NOUN|VERB`."""
    return cell.split("|") if cell != "|" else [cell]


def given_places(options: Options) -> tuple[int | None, int | None]:
    """The columns of the token and the label, from 0, where the options number them. Names are for other formats."""
    names = (",".join(options.features or ()), options.column)
    token, label = (int(name) - 1 if re.fullmatch(r"[1-9][0-9]{0,5}", name) else None for name in names)
    return 1 if token is None and label == 0 else token, label


def layout_of(source: Source) -> Layout:
    token, label = given_places(source.options)
    if token is not None and token == label:
        raise InputError(f"{source}: --features and --column both pick column {token + 1}")
    lines = read_lines(source, partial(_row, token or 0, label))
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


def _comments(lines: Column, is_filled: np.ndarray) -> np.ndarray:
    """The lines above an example that start with # and could not be one of this file's tokens."""
    tokens = [row for row in lines.values if row and not row.comment]
    if not tokens or not any(row and row.comment for row in lines.values):
        return np.zeros(0, int)
    lengths, numbers = sentences(lines.array(lambda row: bool(row and row.comment), bool))
    runs = zip(numbers - 1, lengths, strict=True)
    on_top = [range(start, start + length) for start, length in runs if not start or not is_filled[start - 1]]
    is_comment = _comment_test(tokens, is_habit=2 * len(on_top) > max(len(sentences(is_filled)[0]), 2))
    return np.array([line for run in on_top for line in run if is_comment(lines.values[lines.ids[line]])], int)


def _comment_test(tokens: list[Row], is_habit: bool) -> Callable[[Row], bool]:
    narrowest, widest = max(row.width for row in tokens), max(row.width + row.ends_in_tab for row in tokens)
    known = _names(row.label for row in tokens)
    mark_spans = schemes.are_prefixed(known)

    def is_comment(row: Row) -> bool:
        if row.width + row.ends_in_tab < narrowest or row.width > widest:
            return True
        if (own := _names([row.label])) <= known:
            return False
        if mark_spans:
            return not schemes.are_prefixed(known | own)
        return is_habit or re.search("[=:]", row.comment or "") is not None

    return is_comment


def _refuse_labels_as_tokens(source: Source, layout: Layout, token: int | None) -> None:
    tokens, labels = _names(row.token for row in layout.rows.values), _names(row.label for row in layout.rows.values)
    if schemes.are_prefixed(labels):
        return
    many = MANY_LABELS if any(len(each) > 1 for each in tokens) else MANY_LABELS_OF_CHARACTERS
    are_too_many = token is None and len(labels) > max(2 * len(tokens), many)
    are_all_outside = tokens <= {schemes.OUTSIDE} and len(labels) > 2
    if are_too_many or are_all_outside or schemes.are_prefixed(tokens):
        cause = f"column {(token or 0) + 1} looks like labels, not tokens"
        advice = PICK.format(1, layout.width) if token else PICK.format(layout.width, 1)
        raise InputError(f"{source}: {cause}; {advice}")


def _refuse_numbers_as_tokens(source: Source, layout: Layout) -> None:
    rows, width, (lengths, _) = layout.rows, layout.width, sentences(layout.is_token)
    is_numeric = all(row.is_numeric if row.width > 1 else NUMBERS.fullmatch(row.token) for row in rows.values)
    if is_numeric and (width > 2 or any(_is_decimal(row.label or "") for row in rows.values)):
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
    steps = steps_within(numbers, sentences(layout.is_token)[0])
    if (numbers % 1).any() or (len(steps) > MANY_LABELS and (steps > 0).all()):
        cause = f"column {layout.width} looks like scores or offsets, not labels"
        raise InputError(f"{source}: {cause}; give the number of the labels' column as --column")


def _names(cells: Iterable[str | None]) -> set[str]:
    return {name for cell in set(cells) if cell not in (None, UNKNOWN) for name in alternatives(str(cell))}


def _is_decimal(cell: str) -> bool:
    return "." in cell and NUMBERS.fullmatch(cell) is not None
