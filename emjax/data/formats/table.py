"""Tables with a header and a row for each token: a word, or numbers."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.roles import (
    EMPTY,
    ENOUGH_ROWS,
    Roles,
    assign_roles,
    find_header,
    kind_by_values,
    possible_measurements,
    refuse_doubtful,
)
from emjax.data.formats.rows import Rows, read_rows
from emjax.data.formats.sheet import CONFIDENCE, Sheet, label_in, labels_in, name_of, unguarded, written
from emjax.data.formats.source import NEW_DOCUMENT, Options, Source, alternatives, remembering
from emjax.data.formats.writing import Prediction, check_writable, fits_cell, is_cell, label_cell
from emjax.data.labels import Annotation, mentioned
from emjax.data.observations import LARGEST
from emjax.data.words import are_texts
from emjax.errors import InputError

log = logging.getLogger("emjax")


class Table(NamedTuple):
    """The rows that are tokens, and how they make sequences."""

    sheet: Sheet
    roles: Roles
    rows: Rows
    order: np.ndarray | slice  # of the rows, so that each sequence's stand together
    tokens: Column | np.ndarray
    lengths: np.ndarray
    origins: dict[str, Column]
    left_out: dict[int, str]  # columns that measure nothing, and what they are


def parse(source: Source) -> Dataset:
    table, options = _table(source), source.options
    names, roles, labels = table.sheet.names, table.roles, None
    if roles.label is not None:
        labels = labels_in(source, names[roles.label], table.rows.texts[roles.label][table.order])
        labels = labels.map(lambda label: label and tuple(alternatives(label)))
    words = table.tokens if isinstance(table.tokens, Column) else Column.full(len(table.tokens))
    data = Dataset(words, labels, lengths=table.lengths, example_columns=table.origins)
    heading = None if roles.sequence is None or options.sequence else names[roles.sequence]
    if heading not in (None, "sequence") and len(data) == data.token_count >= ENOUGH_ROWS:
        advice = f"give --sequence {heading!r} if each row is a sequence, or --sequence '' and the --features if not"
        raise InputError(f"{source}: the column {heading!r} differs in every row; {advice}")
    features = [names[place] for place in roles.numbers]
    if isinstance(table.tokens, np.ndarray) and not options.features:
        refuse_doubtful(source, features, table.tokens, table.lengths, has_labels=labels is not None)
    if table.left_out:
        listed = ", ".join(f"{names[place] or place + 1!r} ({kind})" for place, kind in sorted(table.left_out.items()))
        log.info("%s: left out the column(s) %s; --features lists those to use", source, listed)
    data = data.replace(observations=table.tokens, column=options.named_column)
    return remembering(data, features=features or options.features, sequence=options.sequence, missing=options.missing)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    sheet, roles, rows, order, *_ = _table(source)
    heading = (source.options.named_column or "label") if roles.label is None else sheet.names[roles.label]
    return sheet.filled(heading, prediction, rows.place[order], np.arange(len(rows.place)))


def render(data: Dataset, options: Options) -> str:
    def fits(given: Annotation) -> bool:
        return fits_cell(given) and all(label_in(str(label), options) == str(label) for label in mentioned(given))

    check_writable(data, data.annotations, fits)
    if data.kind == "numbers":
        names = data.feature_names or [f"x{place + 1}" for place in range(data.numbers().shape[1])]
        cells = [
            ["" if value != value else repr(value).replace(".", options.decimal) for value in values]
            for values in (data.numbers().T + 0).tolist()
        ]
    else:
        check_writable(data, data.words(), lambda word: is_cell(word) and word == word.strip())
        names, cells = ["token"], [data.words().tolist()]
    sequences = map(str, np.repeat(np.arange(1, len(data) + 1), data.lengths).tolist())
    rows = zip(sequences, *cells, data.annotations.map(label_cell).tolist(), strict=True)
    delimiter = options.delimiter or ("," if options.decimal == "." else ";")
    return written([["sequence", *names, options.named_column or "label"], *rows], delimiter)


def _table(source: Source) -> Table:
    sheet = find_header(source)
    roles = assign_roles(sheet)
    return _of_numbers(sheet, roles) if roles.token is None else _of_words(sheet, roles, roles.token)


def _of_words(sheet: Sheet, roles: Roles, token: int) -> Table:
    is_whole = sheet.source.options.tokenize == "none"
    holds_texts = is_whole or are_texts(Column.of(cell.partition("\n")[0] for cell in sheet.first_cells(token)))
    rows = read_rows(sheet, names=[roles.sequence, roles.label, None if holds_texts else token], text=token)
    is_token = rows.texts[token].array(lambda cell: unguarded(cell) != NEW_DOCUMENT, bool)
    rows = _filled_rows(sheet, rows.where(is_token))
    words = rows.texts[token].map(lambda cell: unguarded(cell).strip() or None)
    if roles.sequence is not None:
        starts = _sentence_starts(sheet.source, _sequences(rows.texts[roles.sequence]), rows.line)
    elif is_whole:
        starts = np.arange(len(words))
    elif len(starts := np.flatnonzero(np.diff(rows.place, prepend=-2) > 1)) == 1 < len(words) and are_texts(words):
        advice = "give --tokenize none for a label on each, or save them as .txt for a label on each word"
        raise InputError(f"{sheet.source}: the column {sheet.names[token]!r} holds whole texts; {advice}")
    lengths = np.diff(starts, append=len(words))
    return Table(sheet, roles, rows, slice(None), words, lengths, sheet.source.at_lines(rows.line[starts]), {})


def _of_numbers(sheet: Sheet, roles: Roles) -> Table:
    taken = (roles.sequence, roles.label)
    read, left_out = (roles.numbers, {}) if roles.numbers else possible_measurements(sheet, taken)
    rows = read_rows(sheet, names=taken, numbers=read)
    filled_rows = _filled_rows(sheet, rows)
    if not roles.numbers:
        order, lengths, _ = _series(sheet, roles, filled_rows)
        for place, values in zip(read, filled_rows.numbers[order].T, strict=True):
            if kind := kind_by_values(sheet.source, sheet.names[place], values, lengths):
                left_out[place] = kind
    roles = roles._replace(numbers=[place for place in read if place not in left_out])
    # With only measurements and labels, a row of empty cells is a missing observation. Elsewhere it is a blank line.
    idle = list(left_out.values()).count(EMPTY) + sheet.names.count(CONFIDENCE)
    if len(sheet.names) > idle + len(roles.numbers) + (roles.label is not None):
        rows = filled_rows
    numbers = rows.numbers[:, list(map(read.index, roles.numbers))] if roles.numbers != read else rows.numbers
    for place, values in zip(roles.numbers, numbers.T, strict=True):
        name = sheet.names[place]
        if name:
            sheet.find(name)  # a model knows its columns by name, so there must be just one
        if (is_huge := abs(values) >= LARGEST).any():
            row = int(is_huge.argmax())
            raise sheet.source.error(rows.line[row], f"{values[row]:g} in the column {name!r} is not under {LARGEST:g}")
    order, lengths, places = _series(sheet, roles, rows)
    return Table(sheet, roles, rows, order, numbers[order], lengths, places, left_out)


def _series(sheet: Sheet, roles: Roles, rows: Rows) -> tuple[Any, np.ndarray, dict[str, Column]]:
    """The order that puts each series' rows together, their lengths, and their origins."""
    if roles.sequence is None:
        return slice(None), np.array([len(rows.place)]), sheet.source.at_lines(np.array([sheet.last_line + 1]))
    sequence = _sequences(rows.texts[roles.sequence])
    order = slice(None) if (np.diff(sequence.ids) >= 0).all() else np.argsort(sequence.ids, kind="stable")
    return order, sequence.counts(), sheet.source.at_items(sequence.values)


def _filled_rows(sheet: Sheet, rows: Rows) -> Rows:
    if rows.is_empty.all():
        raise InputError(f"{sheet.source}: the file has no examples")
    return rows.where(~rows.is_empty)


def _sequences(cells: Column) -> Column:
    """The name of each row's sequence. An empty cell goes on with the one above it."""
    if "" not in (sequence := cells.map(name_of)).values:
        return sequence
    return sequence[np.maximum.accumulate(np.where(sequence.array(bool, bool), np.arange(len(sequence)), 0))]


def _sentence_starts(source: Source, sequence: Column, lines: np.ndarray) -> np.ndarray:
    steps = np.diff(sequence.ids, prepend=-1)
    if (steps < 0).any():  # one sequence in two places, or two with one name: joining them could be wrong
        name = sequence.values[sequence.ids[(row := int((steps < 0).argmax()))]]
        raise source.error(lines[row], f"the sequence {name!r} starts again; sort the rows, or give each its own name")
    return np.flatnonzero(steps)
