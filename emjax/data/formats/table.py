"""Tables with a header and a row for each token: a word, or numbers."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emjax.data import intake
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import roles
from emjax.data.formats.rows import Rows, label_in, labels_in, read_rows
from emjax.data.formats.sheet import CONFIDENCE, Sheet, name_of, text_of, written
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
    places: roles.Roles
    rows: Rows  # those that are tokens, with each sequence's together
    data: Dataset  # without labels
    left_out: dict[int, str]  # the columns that measure nothing, and what they are


def parse(source: Source) -> Dataset:
    (sheet, places, rows, data, left_out), options = _table(source), source.options
    if places.label is not None:
        labels = labels_in(sheet, rows, places.label).map(alternatives)
        data = data.replace(annotations=intake.checked_annotations(data, labels))
    heading = None if places.sequence is None or options.sequence else sheet.names[places.sequence]
    if heading not in (None, "sequence") and len(data) == data.token_count >= roles.ENOUGH_ROWS:
        advice = f"give --sequence {heading!r} if each row is a sequence, or --sequence '' and the --features if not"
        raise InputError(f"{source}: the column {heading!r} differs in every row; {advice}")
    if places.token is None and not options.features:
        roles.refuse_doubtful(sheet, places, data.numbers(), data.lengths)
    if listed := ", ".join(f"{sheet.names[place] or place + 1!r} ({kind})" for place, kind in left_out.items()):
        log.info("%s: left out the column(s) %s; --features lists those to use", source, listed)
    return remembering(
        data.replace(column=options.named_column),
        features=[sheet.names[place] for place in places.numbers] or options.features,
        covariates=data.covariate_names,
        sequence=options.sequence,
        missing=options.missing,
    )


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    sheet, places, rows, _, _ = _table(source)
    heading = (source.options.named_column or "label") if places.label is None else sheet.names[places.label]
    return sheet.filled(heading, prediction, rows.line, np.arange(len(rows.line)))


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
    return written([["sequence", *names, options.named_column or "label"], *rows], options.separator)


def _table(source: Source) -> Table:
    sheet = roles.find_header(source)
    places = roles.assign(sheet)
    return _of_numbers(sheet, places) if places.token is None else _of_words(sheet, places, places.token)


def _of_words(sheet: Sheet, places: roles.Roles, token: int) -> Table:
    source, is_whole = sheet.source, sheet.source.options.tokenize == "none"
    holds_texts = is_whole or are_texts(Column.of(cell.partition("\n")[0] for cell in sheet.first_cells(token)))
    rows = read_rows(sheet, names=[places.sequence, places.label, None if holds_texts else token], text=token)
    rows.texts[token] = rows.texts[token].map(text_of)
    rows = rows.where(~rows.is_empty & ~rows.texts[token].equals(NEW_DOCUMENT))
    words = rows.texts[token]
    if places.sequence is not None:
        starts = _sentence_starts(source, _sequences(rows.texts[places.sequence]), rows.line)
    elif is_whole:
        starts = np.arange(len(words))
    elif len(starts := np.flatnonzero(np.diff(rows.place, prepend=-2) > 1)) == 1 < len(words) and are_texts(words):
        advice = "give --tokenize none for a label on each, or save them as .txt for a label on each word"
        raise InputError(f"{source}: the column {sheet.names[token]!r} holds whole texts; {advice}")
    origins = source.at_lines(rows.line[starts])
    data = Dataset(words, lengths=np.diff(starts, append=len(words)), example_columns=origins)
    return Table(sheet, places, rows, data, {})


def _of_numbers(sheet: Sheet, places: roles.Roles) -> Table:
    names = sheet.names
    kinds = dict.fromkeys(places.numbers) or roles.kinds_by_first_cells(sheet, places)
    read = [place for place, kind in kinds.items() if not kind]
    every = read_rows(sheet, names=[places.sequence, places.label], numbers=[*read, *places.covariates])
    rows, lengths, origins = _series(sheet, every.where(~every.is_empty), places.sequence)
    if not places.numbers:
        for place, values in zip(read, rows.numbers.T, strict=False):
            kinds[place] = roles.kind_by_values(sheet, names[place], values, lengths)
    left_out = {place: kind for place, kind in kinds.items() if kind}
    places = places._replace(numbers=[place for place in read if place not in left_out])

    # With only measurements and labels, a row of empty cells is a missing observation, unless a spreadsheet left it
    # at the end. Elsewhere it is a blank line.
    idle = list(left_out.values()).count(roles.EMPTY) + names.count(CONFIDENCE)
    if rows is not every and len(names) <= idle + len(places.numbers) + (places.label is not None):
        rows = every if len(names) == 1 else every.where(every.line <= rows.line[-1])
        lengths = np.array([len(rows.line)])

    numbers, covariates = rows.numbers[:, : len(read)], rows.numbers[:, len(read) :]
    numbers = numbers if places.numbers == read else numbers[:, np.isin(read, places.numbers)]
    _check_measurements(sheet, [names[place] for place in places.numbers], numbers, rows.line)
    data = Dataset(Column.full(len(numbers)), lengths=lengths, example_columns=origins)
    data = data.replace(observations=numbers)  # whose gaps are NaN already
    if places.covariates:
        data = data.replace(covariates=covariates, covariate_names=[names[place] for place in places.covariates])
        intake.check_covariates(data, covariates, data.covariate_names)
    return Table(sheet, places, rows, data, left_out)


def _series(sheet: Sheet, rows: Rows, column: int | None) -> tuple[Rows, np.ndarray, dict[str, Column]]:
    """The rows with those of each series together, the lengths of the series, and where they are from."""
    if column is None:
        return rows, np.array([len(rows.line)]), sheet.source.at_lines(np.array([sheet.last_line + 1]))
    sequence = _sequences(rows.texts[column])
    if (sequence.ids[1:] < sequence.ids[:-1]).any():
        rows = rows.at(np.argsort(sequence.ids, kind="stable"))
    return rows, sequence.counts(), sheet.source.at_items(sequence.values)


def _check_measurements(sheet: Sheet, names: list[str], numbers: np.ndarray, lines: np.ndarray) -> None:
    for name in filter(None, names):
        roles.find(sheet, name)  # a model knows its columns by name, so there must be just one
    if (is_huge := (numbers >= LARGEST) | (numbers <= -LARGEST)).any():
        row, column = np.argwhere(is_huge)[0]
        cause = f"{numbers[row, column]:g} in the column {names[column]!r} is not under {LARGEST:g}"
        raise sheet.source.error(lines[row], cause)


def _sequences(cells: Column) -> Column:
    """The name of each row's sequence. An empty cell goes on with the one above it."""
    if "" not in (sequence := cells.map(name_of)).values:
        return sequence
    return sequence[np.maximum.accumulate(np.where(sequence.equals(""), 0, np.arange(len(sequence))))]


def _sentence_starts(source: Source, sequence: Column, lines: np.ndarray) -> np.ndarray:
    steps = np.diff(sequence.ids, prepend=-1)
    if (steps < 0).any():  # one sequence in two places, or two with one name: joining them could be wrong
        name = sequence.values[sequence.ids[(row := int((steps < 0).argmax()))]]
        raise source.error(lines[row], f"the sequence {name!r} starts again; sort the rows, or give each its own name")
    return np.flatnonzero(steps)
