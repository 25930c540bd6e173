"""A file's text, in pieces so that a large one is never in memory at once, and what the user says about it."""

import codecs
import gzip
import io
import os
import shlex
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from emjax.data.schemes import PREFIXES
from emjax.data.tokenisation import TOKENIZERS
from emjax.errors import InputError, unknown_name

PathLike = str | os.PathLike[str]

USUAL_COLUMN = "upos"  # outside CoNLL-U it stands for wherever the format keeps its labels
MAX_CHARACTERS = 2**32
MAX_AT_ONCE = 2**30  # of a line, a JSON file or a pipe
PIECE = 2**20
TOP_LINES = 50


@dataclass(frozen=True)
class Options:
    """See `emjax.read`."""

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
        for name in ("features", "missing"):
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

    def pieces(self, skip: int = 0) -> Iterator[str]:
        """Runs of whole lines, after the first `skip` lines."""
        with self._opened() as file:
            size = sum(len(file.readline(MAX_AT_ONCE)) for _ in range(skip))
            while piece := file.read(PIECE):
                piece += file.readline(MAX_AT_ONCE)
                self._check_size(len(piece), MAX_AT_ONCE)
                self._check_size(size := size + len(piece), MAX_CHARACTERS)
                if "\0" in piece:
                    raise self._not_text(", as it holds zero bytes")
                yield piece

    def lines(self) -> Iterator[str]:
        """The lines, without their ends."""
        return chain.from_iterable(piece.removesuffix("\n").split("\n") for piece in self.pieces())

    def text(self) -> str:
        pieces, size = [], 0
        for piece in self.pieces():
            self._check_size(size := size + len(piece), MAX_AT_ONCE)
            pieces.append(piece)
        return "".join(pieces)

    @cached_property
    def top(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, with their numbers."""
        return list(islice(((number, line) for number, line in enumerate(self.lines(), 1) if line.strip()), TOP_LINES))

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
    return Path(path).suffix.lower() == ".gz"
