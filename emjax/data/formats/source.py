"""What every reader starts from: the user's options, and a file's text, which is never in memory at once."""

import codecs
import gzip
import io
import os
import re
import shlex
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import UNKNOWN
from emjax.data.spans import PREFIXES
from emjax.data.words import TOKENIZERS
from emjax.errors import InputError, unknown_name

PathLike = str | os.PathLike[str]

USUAL_COLUMN = "upos"  # outside CoNLL-U it stands for wherever the format keeps its labels
MAX_CHARACTERS = 2**32
MAX_AT_ONCE = 2**30  # of a line, a JSON file or a pipe
PIECE = 2**19
SHORT_PIECE = 2**14  # whose lines stay in the processor's cache while they are read
TOP_LINES = 50
REMEMBERED_LINES = 2**17
NEW_DOCUMENT = "-DOCSTART-"
NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")  # with either decimal mark


@dataclass(frozen=True)
class Options:
    """Those of `emjax.read`, and what only the command knows."""

    column: str = USUAL_COLUMN
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str = "."
    sequence: str | None = None
    features: Sequence[str] | None = None
    missing: Sequence[str] | None = None
    tokenize: str = "words"
    unmarked: str | None = None
    overlaps: str = "refuse"
    scheme: str | None = None
    covariates: Sequence[str] | None = None
    labelled: bool = True  # False if the labels will be ignored, so that nothing need be asked about them
    from_name: str = "label"  # what a Label Studio project calls its labels and its text, where a file does not say
    to_name: str = "text"

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, UnicodeError):
            raise InputError(f"unknown encoding {self.encoding!r}; try utf-8, cp1252, latin-1 or utf-16") from None
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        object.__setattr__(self, "column", str(self.column))  # a column file's have numbers
        for name in ("features", "missing", "covariates"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, list(map(str, [given] if isinstance(given, str | int) else given)))
        if (mark := self.delimiter) is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"the delimiter is one ASCII character or tab, not {mark!r}")
        for name, choices in (
            ("decimal", (".", ",")),
            ("tokenize", TOKENIZERS),
            ("unmarked", ("O", "unknown")),
            ("overlaps", ("refuse", "longest")),
            ("scheme", PREFIXES),
        ):
            if (value := getattr(self, name)) is not None and value not in choices:
                raise InputError(unknown_name(f"value of {name}", value, choices))

    @property
    def named_column(self) -> str | None:
        """The labels' column, if the user chose one."""
        return None if self.column == USUAL_COLUMN else self.column

    @property
    def separator(self) -> str:
        """A table's delimiter, where no header shows it."""
        return self.delimiter or ("," if self.decimal == "." else ";")


OPTIONS = tuple(vars(Options()))


@dataclass(frozen=True)
class Source:
    """A file, gzipped or not, that can be read any number of times. Line ends come out as newlines."""

    path: PathLike
    options: Options = Options()

    def __str__(self) -> str:
        return str(self.path)

    def with_options(self, **changes: Any) -> "Source":
        """The same file, to be read in another way."""
        changed = Source(self.path, replace(self.options, **changes))
        if "_piped" in vars(self):  # a pipe cannot be opened again
            vars(changed)["_piped"] = self._piped
        return changed

    def pieces(self, skip: int = 0, length: int | None = None) -> Iterator[str]:
        """Runs of whole lines, of about `length` characters, after the first `skip` lines."""
        with self._opened() as file:
            size = sum(len(file.readline(MAX_AT_ONCE)) for _ in range(skip))
            while piece := file.read(length or PIECE):
                piece += file.readline(MAX_AT_ONCE)
                self._check_size(len(piece), MAX_AT_ONCE)
                self._check_size(size := size + len(piece), MAX_CHARACTERS)
                if "\0" in piece:
                    raise self._not_text(", as it holds zero bytes")
                yield piece

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        return ((number, line) for number, line in enumerate(self.lines(), 1) if line.strip())

    def lines(self) -> Iterator[str]:
        """The lines, without their ends."""
        return chain.from_iterable(piece.removesuffix("\n").split("\n") for piece in self.pieces(length=SHORT_PIECE))

    def text(self) -> str:
        pieces, size = [], 0
        for piece in self.pieces():
            self._check_size(size := size + len(piece), MAX_AT_ONCE)
            pieces.append(piece)
        return "".join(pieces)

    @cached_property
    def top(self) -> list[tuple[int, str]]:
        return list(islice(self.filled_lines(), TOP_LINES))

    def at_lines(self, lines: np.ndarray) -> dict[str, Column]:
        """The columns that let an error name this file and each example's first line."""
        numbers = Column(lines.tolist(), np.arange(len(lines), dtype=np.int32))
        return {"file": Column.full(len(lines), str(self)), "line": numbers}

    def at_items(self, items: Collection[Any]) -> dict[str, Column]:
        """The same for examples that have names."""
        return {"file": Column.full(len(items), str(self)), "item": Column.of(items)}

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self}, line {line}: {cause}")

    @cached_property
    def _piped(self) -> bytes | None:
        """The content of what can be read only once."""
        if os.path.isfile(self.path):
            self._check_size(os.path.getsize(self.path), MAX_CHARACTERS)
            return None
        with open(self.path, "rb") as file:
            content = file.read(MAX_AT_ONCE + 1)
        self._check_size(len(content), MAX_AT_ONCE)
        return content

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if codecs.lookup(self.options.encoding).name == "utf-8" else self.options.encoding
        try:
            with open(self.path, "rb") if self._piped is None else io.BytesIO(self._piped) as file:
                yield io.TextIOWrapper(gzip.GzipFile(fileobj=file) if is_gzipped(self.path) else file, encoding)
        except UnicodeError:
            raise self._not_text() from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self}: {getattr(error, 'strerror', None) or error}") from None

    def _not_text(self, reason: str = "") -> InputError:
        advice = f"name its encoding, such as cp1252 or utf-16, with --encoding {shlex.quote(f'{self}=NAME')}"
        return InputError(f"{self}: not {self.options.encoding.upper()} text{reason}; {advice}")

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise InputError(f"{self}: longer than the limit of {limit:,} characters; split it")


def is_gzipped(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def remembering(data: Dataset, **options: Any) -> Dataset:
    """The data with those of the options that are set, so that a model can read other files likewise."""
    reading = {name: value for name, value in options.items() if value is not None} | (data.reading or {})
    return data.replace(reading=reading or None)


def alternatives(cell: str | None) -> tuple[str, ...] | None:
    """The labels of `NOUN|VERB`, or None if the cell has none."""
    if cell is None or cell == UNKNOWN:
        return None
    return (cell,) if cell == "|" else tuple(cell.split("|"))


def steps_within(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The changes from row to row within each sequence, as far as the values go."""
    ends, is_within = lengths.cumsum(), np.ones(len(values), bool)
    is_within[ends[ends < len(values)]] = False
    return (values[1:] - values[:-1])[is_within[1:]]
