"""Reading and writing files. Each format is a module with `parse`, `fill` and `render`."""

import gzip
import io
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from emjax.data.dataset import Dataset, Dictionary
from emjax.data.formats import columns, conllu, jsonl, vote_table, wrench_votes
from emjax.data.labels import UNKNOWN
from emjax.data.parsing import is_treebank
from emjax.errors import InputError, unknown_name

PathLike = str | os.PathLike[str]

FORMATS = {"columns": columns, "conllu": conllu, "jsonl": jsonl, "votes": vote_table, "wrench": wrench_votes}
EXTENSIONS = {extension: name for name, module in FORMATS.items() for extension in module.EXTENSIONS}
MAX_CHARACTERS = 2**30


@dataclass(frozen=True)
class Document:
    """A file's text, kept so that it can be given back with only its labels changed."""

    name: str
    text: str
    format: ModuleType
    column: str

    @classmethod
    def load(cls, path: PathLike, format: str | None = None, column: str = "upos") -> "Document":
        module = _format(path, format)
        if column == "head" and module is not conllu:
            raise InputError(f"{path}: heads are read from CoNLL-U files only")
        return cls(str(path), read_text(path), module, column)

    def dataset(self) -> Dataset:
        data = self.format.parse(self.text, self.name, self.column)
        if not data.token_count and self.format is not conllu:  # whose standard allows an empty file
            raise InputError(f"{self.name}: the file has no examples")
        return data.replace(column=self.column) if self.format is conllu else data

    def filled(self, labels: list[list[Any]]) -> str:
        return self.format.fill(self.text, labels, self.column)


def read(
    path: PathLike, *, format: str | None = None, column: str = "upos", dictionary: Dictionary | None = None
) -> Dataset:
    """Read a column, CoNLL-U, JSON Lines or WRENCH file, or a table of votes; gzipped or not.

    Args:
        format: "columns", "conllu", "jsonl", "wrench" or "votes". By default the extension decides.
        column: the field of a CoNLL-U file that holds the labels: "upos", "xpos", or "head" for a parser.
        dictionary: the labels that each listed word may take.
    """
    return Document.load(path, format, column).dataset().with_dictionary(dictionary)


def write(data: Dataset, path: PathLike, *, format: str | None = None, column: str = "upos") -> None:
    """Write tokens and labels in a form that `read` gives back. What the format cannot hold is an error."""
    if (module := _format(path, format)) is not conllu and is_treebank(data):
        raise InputError(f"{path}: tags and heads are written to CoNLL-U files only")
    content = module.render(data, column).encode()
    Path(path).write_bytes(gzip.compress(content) if _is_gzipped(path) else content)


def read_dictionary(path: PathLike) -> dict[str, set[str]]:
    """Read a tag dictionary: word, tab, label; one pair a line."""
    entries = defaultdict(set)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = columns.split(line)
        if len(cells) == 2 and cells[0] and cells[1] != UNKNOWN:
            entries[cells[0]].update(columns.alternatives(cells[1]))
        elif cells:
            raise InputError(f"{path}, line {number}: expected a word, a tab and a label, not {line[:60]!r}")
    if not entries:
        raise InputError(f"{path}: the dictionary is empty")
    return dict(entries)


def read_text(path: PathLike) -> str:
    """The text of a UTF-8 file, gzipped or not, with plain line ends."""
    try:
        with (gzip.open if _is_gzipped(path) else io.open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: longer than the limit of {MAX_CHARACTERS:,} characters; split it")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text, as it holds zero bytes; save it as UTF-8")
    return text


def _is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _format(path: PathLike, name: str | None) -> ModuleType:
    extension = Path(Path(path).stem if _is_gzipped(path) else path).suffix.lower()
    if name is None and extension not in EXTENSIONS:
        known = ", ".join(EXTENSIONS)
        raise InputError(f"{path}: cannot tell the format from the extension; use one of {known}, or name the format")
    name = EXTENSIONS.get(f".{name}" if name else extension, name)
    if name not in FORMATS:
        raise InputError(unknown_name("format", str(name), FORMATS))
    return FORMATS[name]
