"""What the options name: data, a saved model and labels."""

import os
import shlex
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

from emjax import storage
from emjax.cli import encodings
from emjax.cli.rules_file import NO_SUPERVISION, RulesFile, read_rules
from emjax.data.dataset import Dataset
from emjax.data.formats import HABITS, HAVE_NAMED_COLUMNS, HOLD_RAW_TEXT, Document, columns
from emjax.data.formats.source import Options, Source
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.heuristics import polling
from emjax.models.votes.with_text import reads_votes

READING = ("delimiter", "decimal", "unmarked", "overlaps", "sequence", "features", "missing", "tokenize", "scheme")
# Like `tokenize`, these hold for all of a model's files.
INHERITED = ("sequence", "features", "missing", "from_name", "to_name")


def dataset(options: Namespace, path: str, *, labelled: bool = True) -> Dataset:
    return _document(options, path, labelled).dataset()


def check_column(options: Namespace) -> None:
    """Raise InputError if --column can mean nothing for any of the training files."""
    if options.column in ("upos", "xpos") or not all(map(os.path.isfile, options.files)):
        return
    found = {_document(options, path).format for path in options.files}
    if found.isdisjoint(HAVE_NAMED_COLUMNS) and not (columns in found and options.column.isdecimal()):
        cause = "its columns have numbers, not names" if columns in found else "its format has one place for labels"
        raise InputError(f"{options.files[0]}: {cause}, so --column cannot choose {options.column!r}")


def tokenize(options: Namespace) -> str | None:
    """How to cut the raw text among the training files: as told, or else like the first file that has tokens."""
    if options.tokenize is not None:
        return options.tokenize
    paths = filter(os.path.isfile, [*options.files, *filter(None, [options.dev])])  # a pipe can be read only once
    documents = [_document(options, path) for path in paths]
    cut = [document for document in documents if document.format not in HOLD_RAW_TEXT]
    if 0 < len(cut) < len(documents) and (found := cut[0].dataset().tokenize) != "words":
        print(f"raw text is cut with --tokenize {found}, to match {cut[0].source}", file=sys.stderr)
        return found
    return None


def model(options: Namespace) -> tuple[Fitted, RulesFile]:
    rules = read_rules(options.rules)
    fitted = storage.load(options.folder, named=rules.definitions).with_constraints(rules.constraints)
    if options.rules and not rules.has_supervision and not _needs_definitions(options.folder):
        raise InputError(f"{options.rules}: {NO_SUPERVISION}")
    if rules.heuristics and reads_votes(fitted.model):
        heuristics = polling.settled(rules.heuristics, Dataset([]), fitted.labels)
        fitted = replace(fitted, heuristics=(fitted.heuristics or {}) | heuristics)
    reading = (fitted.reading or {}) | {"tokenize": options.tokenize or fitted.tokenize}
    return replace(fitted, column=options.column or fitted.column, reading=reading), rules


def file_for(fitted: Fitted, options: Namespace, *, labelled: bool = True) -> tuple[Document, Dataset]:
    """The file that a model is to work on. Where the options do not say how to read it, the training files do.

    A habit of theirs, such as an encoding, is assumed only if the file cannot be read without it, and never in silence.
    """
    reading, given = fitted.reading or {}, _given(options, options.file)
    inherited = {name: reading[name] for name in INHERITED if name in reading} | {"tokenize": fitted.tokenize}
    source = Source(options.file, Options(column=fitted.column, labelled=labelled, **inherited | given))
    habits = {name: reading[name] for name in HABITS if name in reading and name not in given}
    try:
        return _read(source, options.format)
    except InputError:
        for tried in (dict(some) for size in range(len(habits)) for some in combinations(habits.items(), size + 1)):
            with suppress(InputError):
                found = _read(source.with_options(**tried), options.format)
                flags = " ".join(f"--{name} {shlex.quote(value)}" for name, value in tried.items())
                print(f"{source}: read like the training files, with {flags}", file=sys.stderr)
                return found
        raise


def labels(options: Namespace) -> list[str] | None:
    return None if options.labels is None else [label.strip() for label in options.labels.split(",")]


def _needs_definitions(folder: str) -> bool:
    with suppress(InputError):
        return not storage.load(folder)
    return True


def _given(options: Namespace, path: str) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in READING} | {"encoding": encodings.of_examples(options, path)}
    return {name: value for name, value in given.items() if value is not None}


def _document(options: Namespace, path: str, labelled: bool = True) -> Document:
    return Document.load(path, options.format, column=options.column, labelled=labelled, **_given(options, path))


def _read(source: Source, format: str | None) -> tuple[Document, Dataset]:
    document = Document.of(source, format)
    return document, document.dataset()
