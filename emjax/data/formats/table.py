"""Tables with a header and a row for each token: a word, or numbers."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import columns, measurements
from emjax.data.formats.cells import CONFIDENCE, label_in, labels_in, name_of, unguarded, written
from emjax.data.formats.column_layout import NEW_DOCUMENT, alternatives
from emjax.data.formats.headers import Header, Roles, assign_roles, find_column, find_header
from emjax.data.formats.lines import check_writable, is_cell, origins
from emjax.data.formats.prediction import Prediction
from emjax.data.formats.source import USUAL_COLUMN, Options, Source
from emjax.data.formats.table_filling import filled
from emjax.data.formats.table_rows import Rows, read_rows
from emjax.data.labels import mentioned
from emjax.data.observations import LARGEST
from emjax.data.tokenisation import are_texts
from emjax.errors import InputError

log = logging.getLogger("emjax")


class Table(NamedTuple):
    """The rows that are tokens, and how they make sequences."""

    header: Header
    roles: Roles
    rows: Rows
    order: np.ndarray | slice  # of the rows, so that each sequence's stand together
    tokens: Column | np.ndarray
    lengths: np.ndarray
    origins: dict[str, Column]
    left_out: dict[int, str]  # columns that measure nothing, and what they are


def parse(source: Source) -> Dataset:
    table, options = _table(source), source.options
    names, roles, labels = table.header.names, table.roles, None
    if roles.label is not None:
        labels = labels_in(source, names[roles.label], table.rows.texts[roles.label][table.order])
        labels = labels.map(lambda label: label and tuple(alternatives(label)))
    words = table.tokens if isinstance(table.tokens, Column) else Column.full(len(table.tokens))
    data = Dataset(words, labels, lengths=table.lengths, example_columns=table.origins)
    heading = None if roles.sequence is None or options.sequence else names[roles.sequence]
    if heading not in (None, "sequence") and len(data) == data.token_count >= measurements.ENOUGH_ROWS:
        advice = f"give --sequence {heading!r} if each row is a sequence, or --sequence '' and the --features if not"
        raise InputError(f"{source}: the column {heading!r} differs in every row; {advice}")
    features = [names[place] for place in roles.numbers]
    if isinstance(table.tokens, np.ndarray) and not options.features:
        measurements.refuse_doubtful(source, features, table.tokens, table.lengths, has_labels=labels is not None)
    if table.left_out:
        listed = ", ".join(f"{names[place] or place + 1!r} ({kind})" for place, kind in sorted(table.left_out.items()))
        log.info("%s: left out the column(s) %s; --features lists those to use", source, listed)
    reading = {"features": features or options.features, "sequence": options.sequence, "missing": options.missing}
    return data.replace(
        observations=table.tokens,
        column=None if options.column == USUAL_COLUMN else options.column,
        reading={name: value for name, value in reading.items() if value is not None},
    )


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    header, roles, rows, order, *_ = _table(source)
    heading = _label_heading(source.options) if roles.label is None else header.names[roles.label]
    return filled(source, header, heading, prediction, rows.place[order], np.arange(len(rows.place)))


def render(data: Dataset, options: Options) -> str:
    fits = [
        columns.fits_cell(each) and all(label_in(str(label), options) == str(label) for label in mentioned(each))
        for each in data.annotations.values
    ]
    check_writable(data, data.annotations, np.array(fits, bool))
    if data.kind == "numbers":
        names = data.feature_names or [f"x{place + 1}" for place in range(data.numbers().shape[1])]
        cells = [
            ["" if value != value else repr(value).replace(".", options.decimal) for value in values]
            for values in (data.numbers().T + 0).tolist()
        ]
    else:
        words = data.words()
        check_writable(data, words, np.array([is_cell(word) and word == word.strip() for word in words.values], bool))
        names, cells = ["token"], [words.tolist()]
    sequences = map(str, np.repeat(np.arange(1, len(data) + 1), data.lengths).tolist())
    rows = zip(sequences, *cells, data.annotations.map(columns.label_cell).tolist(), strict=True)
    delimiter = options.delimiter or ("," if options.decimal == "." else ";")
    return written([["sequence", *names, _label_heading(options)], *rows], delimiter)


def _table(source: Source) -> Table:
    header = find_header(source)
    roles = assign_roles(source, header)
    return _of_numbers(source, header, roles) if roles.token is None else _of_words(source, header, roles, roles.token)


def _of_words(source: Source, header: Header, roles: Roles, token: int) -> Table:
    is_whole = source.options.tokenize == "none"
    holds_texts = is_whole or are_texts(Column.of(cell.partition("\n")[0] for cell in header.cells(token)))
    rows = read_rows(source, header, names=[roles.sequence, roles.label, None if holds_texts else token], text=token)
    is_token = rows.texts[token].array(lambda cell: unguarded(cell) != NEW_DOCUMENT, bool)
    rows = _not_empty(source, rows.where(is_token & ~rows.is_empty))
    words = rows.texts[token].map(lambda cell: unguarded(cell).strip() or None)
    if roles.sequence is not None:
        starts = _sentence_starts(source, _continued(rows.texts[roles.sequence].map(name_of)), rows.line)
    elif is_whole:
        starts = np.arange(len(words))
    elif len(starts := np.flatnonzero(np.diff(rows.place, prepend=-2) > 1)) == 1 < len(words) and are_texts(words):
        advice = "give --tokenize none for a label on each, or save them as .txt for a label on each word"
        raise InputError(f"{source}: the column {header.names[token]!r} holds whole texts; {advice}")
    lengths = np.diff(starts, append=len(words))
    return Table(header, roles, rows, slice(None), words, lengths, origins(source, rows.line[starts]), {})


def _of_numbers(source: Source, header: Header, roles: Roles) -> Table:
    taken = (roles.sequence, roles.label)
    read, left_out = (roles.numbers, {}) if roles.numbers else measurements.candidates(source, header, taken)
    rows = read_rows(source, header, names=taken, numbers=read)
    filled_rows = _not_empty(source, rows.where(~rows.is_empty))
    if not roles.numbers:
        order, lengths, _ = _series(source, header, roles, filled_rows)
        left_out |= measurements.left_out(source, header, read, filled_rows.numbers[order], lengths)
    roles = roles._replace(numbers=[place for place in read if place not in left_out])
    # With only measurements and labels, a row of empty cells is a missing observation. Elsewhere it is a blank line.
    idle = list(left_out.values()).count(measurements.EMPTY) + header.names.count(CONFIDENCE)
    if len(header.names) > idle + len(roles.numbers) + (roles.label is not None):
        rows = filled_rows
    numbers = rows.numbers[:, list(map(read.index, roles.numbers))] if roles.numbers != read else rows.numbers
    for place, values in zip(roles.numbers, numbers.T, strict=True):
        name = header.names[place]
        if name:
            find_column(source, header, name)  # a model knows its columns by name, so there must be just one
        if (is_huge := abs(values) >= LARGEST).any():
            row = int(is_huge.argmax())
            raise source.error(rows.line[row], f"{values[row]:g} in the column {name!r} is not under {LARGEST:g}")
    order, lengths, places = _series(source, header, roles, rows)
    return Table(header, roles, rows, order, numbers[order], lengths, places, left_out)


def _series(source: Source, header: Header, roles: Roles, rows: Rows) -> tuple[Any, np.ndarray, dict[str, Column]]:
    """The order that puts each series' rows together, their lengths, and their origins."""
    if roles.sequence is None:
        return slice(None), np.array([len(rows.place)]), origins(source, np.array([header.last_line + 1]))
    sequence = _continued(rows.texts[roles.sequence].map(name_of))
    order = slice(None) if (np.diff(sequence.ids) >= 0).all() else np.argsort(sequence.ids, kind="stable")
    places = {"file": Column.full(len(sequence.values), str(source)), "item": Column.of(sequence.values)}
    return order, sequence.counts(), places


def _not_empty(source: Source, rows: Rows) -> Rows:
    if not len(rows.place):
        raise InputError(f"{source}: the file has no examples")
    return rows


def _continued(sequence: Column) -> Column:
    """An empty cell goes on with the sequence above it."""
    if "" not in sequence.values:
        return sequence
    return sequence[np.maximum.accumulate(np.where(sequence.array(bool, bool), np.arange(len(sequence)), 0))]


def _sentence_starts(source: Source, sequence: Column, lines: np.ndarray) -> np.ndarray:
    steps = np.diff(sequence.ids, prepend=-1)
    if (steps < 0).any():  # one sequence in two places, or two with one name: joining them could be wrong
        name = sequence.values[sequence.ids[(row := int((steps < 0).argmax()))]]
        raise source.error(lines[row], f"the sequence {name!r} starts again; sort the rows, or give each its own name")
    return np.flatnonzero(steps)


def _label_heading(options: Options) -> str:
    return "label" if options.column == USUAL_COLUMN else options.column
