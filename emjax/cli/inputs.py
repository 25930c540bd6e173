"""What the options name: a rules file, a saved model, and files of data, each in its own encoding."""

import inspect
import os
import re
import runpy
import shlex
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from emjax.constraints.rules import as_constraints
from emjax.data.dataset import Dataset
from emjax.data.formats import HABITS, HAVE_NAMED_COLUMNS, HOLD_RAW_TEXT, Document
from emjax.data.formats.source import OPTIONS, Options, PathLike, Source
from emjax.errors import InputError
from emjax.fitted import Fitted, load
from emjax.heuristics import Gazetteer, by_name, settled
from emjax.models.votes.with_text import reads_votes

NO_SUPERVISION = "defines no `constraints`, `heuristics` or `indirect`"
# Like `tokenize`, these hold for all of a model's files.
INHERITED = ("sequence", "features", "covariates", "missing", "from_name", "to_name")


class RulesFile(NamedTuple):
    definitions: dict[str, Any]
    constraints: tuple[Any, ...] = ()
    indirect: Callable[[Any], Any] | None = None
    heuristics: dict[str, Any] | None = None

    @property
    def has_supervision(self) -> bool:
        return bool(self.constraints or self.indirect or self.heuristics)


def read_rules(path: PathLike | None) -> RulesFile:
    """Run the file, if there is one. What it prints goes to standard error, away from any predictions."""
    if path is None:
        return RulesFile({})
    path = os.fspath(path)
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(path, run_name="rules")
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise InputError(f"{path}, line {line}: {cause}") from None
    # `from emjax import constraints` defines the name too.
    rules, voters = (None if inspect.ismodule(names.get(n)) else names.get(n) for n in ("constraints", "heuristics"))
    try:
        heuristics = by_name(voters)
        return RulesFile(names | heuristics, as_constraints(rules), names.get("indirect"), heuristics)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def model(options: Namespace, *, shows_votes: bool = False) -> tuple[Fitted, RulesFile]:
    """The saved model, with what the options add. It runs new heuristics only if it reads votes, or to show them."""
    rules = read_rules(options.rules)
    fitted = load(options.folder, named=rules.definitions).with_constraints(rules.constraints)
    if options.rules and not rules.has_supervision and not _needs_definitions(options.folder):
        raise InputError(f"{options.rules}: {NO_SUPERVISION}")
    if (added := heuristics(options, rules)) and (shows_votes or reads_votes(fitted.model)):
        fitted = replace(fitted, heuristics=(fitted.heuristics or {}) | settled(added, Dataset([]), fitted.labels))
    reading = (fitted.reading or {}) | {"tokenize": options.tokenize or fitted.tokenize}
    return replace(fitted, column=options.column or fitted.column, reading=reading), rules


def heuristics(options: Namespace, rules: RulesFile) -> dict[str, Any]:
    """Those of the rules file, and the gazetteers."""
    named = dict(rules.heuristics or {})
    paths, ignore_case = getattr(options, "gazetteer", ()), getattr(options, "ignore_case", False)
    if ignore_case and not paths:
        raise InputError("--ignore-case is for --gazetteer; give a heuristic in the rules file ignore_case=True")
    for path in paths:
        gazetteer = Gazetteer.read(path, encoding=list_encoding(options, path), ignore_case=ignore_case)
        if named.setdefault(gazetteer.name, gazetteer) is not gazetteer:
            raise InputError(f"{path}: another source of votes is called {gazetteer.name!r} too; rename the file")
    return named


def labels(options: Namespace) -> list[str] | None:
    return None if options.labels is None else [label.strip() for label in options.labels.split(",")]


def dataset(options: Namespace, path: str, *, labelled: bool = True) -> Dataset:
    return _document(options, path, labelled).dataset()


def file_for(
    fitted: Fitted, options: Namespace, path: str | None = None, *, labelled: bool = True
) -> tuple[Document, Dataset]:
    """The file that a model is to work on. Where the options do not say how to read it, the training files do.

    A habit of theirs, such as an encoding, is assumed only if the file cannot be read without it, and never in silence.
    """
    path = path or options.file
    reading, given = fitted.reading or {}, _given(options, path)
    inherited = {name: reading[name] for name in INHERITED if name in reading} | {"tokenize": fitted.tokenize}
    source = Source(path, Options(labelled=labelled, **inherited | given | {"column": fitted.column}))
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


def check_column(options: Namespace) -> None:
    """Raise InputError if --column can mean nothing for any of the training files."""
    if options.column in ("upos", "xpos") or not all(map(os.path.isfile, options.files)):
        return
    found = {_document(options, path).format for path in options.files}
    if found.isdisjoint(HAVE_NAMED_COLUMNS) and not ("columns" in found and options.column.isdecimal()):
        cause = "its columns have numbers, not names" if "columns" in found else "its format has one place for labels"
        raise InputError(f"{options.files[0]}: {cause}, so --column cannot choose {options.column!r}")


def tokenize(options: Namespace) -> str | None:
    """How to cut the raw text among the training files: as told, or else like the first file that has tokens."""
    if options.tokenize is not None:
        return options.tokenize
    paths = filter(os.path.isfile, _examples(options))  # a pipe can be read only once
    documents = [_document(options, path) for path in paths]
    if any(document.format == "items" for document in documents):
        return "none"
    cut = [document for document in documents if document.format not in HOLD_RAW_TEXT]
    if 0 < len(cut) < len(documents) and (found := cut[0].dataset().tokenize) != "words":
        print(f"raw text is cut with --tokenize {found}, to match {cut[0].source}", file=sys.stderr)
        return found
    return None


def list_encoding(options: Namespace, path: str) -> str:
    """That of a dictionary or a gazetteer, which a bare --encoding does not cover."""
    return _encodings(options).get(os.path.abspath(path), "utf-8")


def _needs_definitions(folder: str) -> bool:
    with suppress(InputError):
        return not load(folder)
    return True


def _document(options: Namespace, path: str, labelled: bool = True) -> Document:
    return Document.load(path, options.format, labelled=labelled, **_given(options, path))


def _read(source: Source, format: str | None) -> tuple[Document, Dataset]:
    document = Document.of(source, format)
    return document, document.dataset()


def _given(options: Namespace, path: str) -> dict[str, Any]:
    """The options of reading that the command line sets for a file of examples."""
    given = {name: getattr(options, name, None) for name in OPTIONS} | {"encoding": _encoding(options, path)}
    return {name: value for name, value in given.items() if value is not None}


def _encoding(options: Namespace, path: str) -> str | None:
    named = _encodings(options)
    if own := named.get(os.path.abspath(path)):
        return own
    shared = named.get(None)
    # Most encodings take any bytes, so one that was meant for another file would garble this one in silence.
    if shared and not re.match("(?i)utf.?8", shared) and len(_examples(options)) > 1 and _is_plainly_utf8(path):
        advice = f"name each file that is {shared}, as in --encoding FILE={shared}"
        raise InputError(f"{path}: is UTF-8, which --encoding {shared} would garble; {advice}")
    return shared


def _encodings(options: Namespace) -> dict[str | None, str]:
    """Each file's own, and under None the one that a bare name gives to the other files of examples."""
    named: dict[str | None, str] = {}
    for file, _, name in (given.rpartition("=") for given in options.encoding):
        named[os.path.abspath(file) if file else None] = name
        lists = [getattr(options, "dictionary", None), *getattr(options, "gazetteer", ())]
        if file and os.path.abspath(file) not in map(os.path.abspath, filter(None, _examples(options) + lists)):
            raise InputError(f"--encoding names {file}, which is not one of the command's files")
    return named


def _examples(options: Namespace) -> list[str]:
    if "files" in options:
        return [*options.files, *filter(None, [options.dev])]
    return [options.file, *getattr(options, "retrain", ())]


def _is_plainly_utf8(path: str) -> bool:
    try:
        return os.path.isfile(path) and not all(map(str.isascii, Source(path).pieces()))
    except InputError:
        return False
