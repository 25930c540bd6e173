"""Tables with a header and a row for each token: a word, or numbers."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emjax.data import intake
from emjax.data.column import Column
from emjax.data.covariates import check_complete
from emjax.data.dataset import Dataset
from emjax.data.formats.roles import (
    EMPTY,
    ENOUGH_ROWS,
    Roles,
    assign_roles,
    find_header,
    refuse_doubtful,
    with_possible_measurements,
    with_real_measurements,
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
    """What both reading and filling need to know of a file."""

    sheet: Sheet
    roles: Roles
    rows: Rows  # those that are tokens, with each sequence's together
    data: Dataset  # without labels


def parse(source: Source) -> Dataset:
    (sheet, roles, rows, data), options = _table(source), source.options
    if roles.label is not None:
        labels = labels_in(source, sheet.names[roles.label], rows.texts[roles.label])
        data = data.replace(annotations=intake.checked_annotations(data, labels.map(alternatives)))
    heading = None if roles.sequence is None or options.sequence else sheet.names[roles.sequence]
    if heading not in (None, "sequence") and len(data) == data.token_count >= ENOUGH_ROWS:
        advice = f"give --sequence {heading!r} if each row is a sequence, or --sequence '' and the --features if not"
        raise InputError(f"{source}: the column {heading!r} differs in every row; {advice}")
    if roles.token is None and not options.features:
        refuse_doubtful(sheet, roles, data)
    if roles.left_out:
        listed = (f"{sheet.names[place] or place + 1!r} ({kind})" for place, kind in sorted(roles.left_out.items()))
        log.info("%s: left out the column(s) %s; --features lists those to use", source, ", ".join(listed))
    features = [sheet.names[place] for place in roles.numbers] or options.features
    data = data.replace(column=options.named_column)
    data = remembering(data, covariates=data.covariate_names)
    return remembering(data, features=features, sequence=options.sequence, missing=options.missing)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    sheet, roles, rows, _ = _table(source)
    heading = (source.options.named_column or "label") if roles.label is None else sheet.names[roles.label]
    return sheet.filled(heading, prediction, rows.place, slice(None))


def render(data: Dataset, options: Options) -> str:
    def fits(given: Annotation) -> bool:
        return fits_cell(given) and all(label_in(str(label), options) == str(label) for label in mentioned(given))

    check_writable(data, data.annotations, fits)
    if data.kind == "numbers":
        names = data.feature_names or [f"x{place + 1}" for place in range(data.numbers().shape[1])]
        names = [*names, *(data.covariate_names or [f"c{n + 1}" for n in range(data.covariate_values.shape[1])])]
        cells = [
            ["" if value != value else repr(value).replace(".", options.decimal) for value in values]
            for values in (data.numbers().T + 0).tolist() + data.covariate_values.T.tolist()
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
    origins = sheet.source.at_lines(rows.line[starts])
    return Table(
        sheet, roles, rows, Dataset(words, lengths=np.diff(starts, append=len(words)), example_columns=origins)
    )


def _of_numbers(sheet: Sheet, roles: Roles) -> Table:
    are_listed = bool(roles.numbers)
    roles = roles if are_listed else with_possible_measurements(sheet, roles)
    rows = read_rows(sheet, names=[roles.sequence, roles.label], numbers=[*roles.numbers, *roles.covariates])
    table = _series(sheet, roles, _filled_rows(sheet, rows))
    kept = roles if are_listed else with_real_measurements(sheet, roles, table.data)
    # With only measurements and labels, a row of empty cells is a missing observation. Elsewhere it is a blank line.
    idle = list(kept.left_out.values()).count(EMPTY) + sheet.names.count(CONFIDENCE)
    if rows.is_empty.any() and len(sheet.names) <= idle + len(kept.numbers) + (kept.label is not None):
        table = _series(sheet, roles, rows)
    numbers = table.data.numbers()
    numbers = numbers if kept.numbers == roles.numbers else numbers[:, np.isin(roles.numbers, kept.numbers)]
    for place, values in zip(kept.numbers, numbers.T, strict=True):
        if name := sheet.names[place]:
            sheet.find(name)  # a model knows its columns by name, so there must be just one
        if (is_huge := abs(values) >= LARGEST).any():
            cause = f"{values[is_huge.argmax()]:g} in the column {name!r} is not under {LARGEST:g}"
            raise sheet.source.error(table.rows.line[is_huge.argmax()], cause)
    check_complete(table.data, table.data.covariate_values, table.data.covariate_names)
    return table._replace(roles=kept, data=table.data.replace(observations=numbers))


def _series(sheet: Sheet, roles: Roles, rows: Rows) -> Table:
    """The rows of different series may alternate."""
    if roles.sequence is None:
        lengths, origins = np.array([len(rows.place)]), sheet.source.at_lines(np.array([sheet.last_line + 1]))
    else:
        sequence = _sequences(rows.texts[roles.sequence])
        lengths, origins = sequence.counts(), sheet.source.at_items(sequence.values)
        rows = rows if (np.diff(sequence.ids) >= 0).all() else rows.at(np.argsort(sequence.ids, kind="stable"))
    data = Dataset(Column.full(len(rows.place)), lengths=lengths, example_columns=origins)
    numbers, covariates = np.hsplit(rows.numbers, [len(roles.numbers)])
    if roles.covariates:
        data = data.replace(covariates=covariates, covariate_names=[sheet.names[place] for place in roles.covariates])
    return Table(sheet, roles, rows, data.replace(observations=numbers))  # whose gaps are NaN already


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
