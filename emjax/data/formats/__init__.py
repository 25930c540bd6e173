"""Reading and writing files. Each format is a module with `parse`, `fill` and, if it can be written, `render`."""

import gzip
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from emjax.data import spans
from emjax.data.dataset import Dataset, Dictionary
from emjax.data.formats import (
    columns,
    conllu,
    exports,
    items,
    jsonl,
    label_matrix,
    pairs,
    roles,
    table,
    text,
    vote_table,
)
from emjax.data.formats.columns import split
from emjax.data.formats.pre_annotations import TOOLS, as_predictions
from emjax.data.formats.sheet import unquoted
from emjax.data.formats.source import (
    OPTIONS,
    USUAL_COLUMN,
    Options,
    PathLike,
    Source,
    alternatives,
    is_gzipped,
    remembering,
)
from emjax.data.formats.text import CutText, joined
from emjax.data.formats.writing import Prediction
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.errors import InputError, unknown_name

FORMATS = {
    "columns": columns,
    "conllu": conllu,
    "jsonl": jsonl,
    "text": text,
    "items": items,
    "spans": exports,
    "table": table,
    "votes": vote_table,
    "wrench": label_matrix,
    "pairs": pairs,
}
EXTENSIONS = dict.fromkeys(("conll", "tsv", "iob", "bio"), columns)
EXTENSIONS |= {"conllu": conllu, "jsonl": jsonl, "json": label_matrix, "txt": text, "csv": table, "pairs": pairs}
HOLD_TOP_K = (jsonl, items, exports, label_matrix)
HAVE_NAMED_COLUMNS = (conllu, items, exports, table, vote_table)
HOLD_RAW_TEXT = (text, exports)
HABITS = ("encoding", "delimiter", "decimal", "unmarked", "overlaps")  # options that the next file may or may not need


@dataclass(frozen=True)
class Document:
    """A file that can be read, and given back with only its labels changed."""

    source: Source
    format: ModuleType

    @classmethod
    def load(cls, path: PathLike, format: str | None = None, **options: Any) -> "Document":
        return cls.of(Source(path, Options(**options)), format)

    @classmethod
    def of(cls, source: Source, format: str | None = None) -> "Document":
        is_named = format in FORMATS and format not in EXTENSIONS
        module = FORMATS[str(format)] if is_named else _by_content(source, _extension(source.path, format))
        if source.options.column == "head" and module is not conllu:
            raise InputError(f"{source}: heads are read from CoNLL-U files only")
        return cls(source, module)

    def dataset(self) -> Dataset:
        data = self.format.parse(self.source)
        if not data.token_count and self.format is not conllu:  # whose standard allows an empty file
            raise InputError(f"{self.source}: the file has no examples")
        options = self.source.options
        habits = {name: value for name in HABITS if (value := getattr(options, name)) != getattr(Options, name)}
        data = remembering(data, **habits)
        return data if options.scheme is None else spans.converted(spans.well_formed(data), options.scheme)

    def texts(self, data: Dataset) -> Iterable[CutText]:
        """The text of each example of this file's `data`: as it stands in the file, or else made of its tokens."""
        if self.format in HOLD_RAW_TEXT:
            return self.format.texts(self.source)
        return joined(data, self.source.options.tokenize)

    def fill(self, prediction: Prediction) -> Iterator[str]:
        """The file's text with the prediction in it, a piece at a time."""
        return self.format.fill(self.source, prediction)


def read(
    path: PathLike,
    *,
    format: str | None = None,
    column: str | int = USUAL_COLUMN,
    dictionary: Dictionary | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: str = ".",
    sequence: str | None = None,
    features: Sequence[str] | str | int | None = None,
    covariates: Sequence[str] | str | None = None,
    missing: Sequence[str] | None = None,
    tokenize: Literal["words", "spaces", "characters", "none"] = "words",
    unmarked: Literal["O", "unknown"] | None = None,
    overlaps: Literal["refuse", "longest"] = "refuse",
    scheme: Literal["BIO", "IOB1", "BIOES", "BILOU", "BMES"] | None = None,
) -> Dataset:
    """Read a file, gzipped or not. An option that its format has no use for is ignored.

    Args:
        format: "columns", "conllu", "jsonl", "text", "items", "spans", "table", "votes", "wrench" or "pairs", or an
            extension such as "csv". By default the extension decides, and then the header or the fields.
        column: what holds the labels. In CoNLL-U "upos", "xpos", or "head" for a parser; in a table any heading, by
            default one such as "label"; in a column file a number from 1; in an export a control or a field.
        dictionary: the labels that each listed word may take.
        encoding: of the text, by any name that Python knows.
        delimiter: what separates a table's cells; by default it is found from the header.
        decimal: a table's decimal mark, "." or ",".
        sequence: the column of a table that names each row's sequence; by default one such as "sequence". With "" the
            table has none.
        features: the columns of a table that make a token: one of words, or any of numbers. By default one called
            "token", or else all measurements. For an annotation export, the field that holds the text. For a column
            file, the number of the tokens' column.
        covariates: the columns of a table of numbers that a model conditions on, and does not explain.
        missing: the cells of a table that mean no label, besides an empty one and "_". By default "NA" and the like.
        tokenize: how raw text is cut: into words and punctuation, at spaces only, into characters, or not at all.
        unmarked: what the text outside an export's spans is. It has no default.
        overlaps: what to do with spans that overlap: raise an error, or keep the longest.
        scheme: the one to rewrite span labels in. By default they stay as they are, and an export's are BIO.
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS}
    try:
        data = Document.load(path, format, **options).dataset()
    except InputError as error:
        flags = dict.fromkeys(re.findall(rf" --(format|{'|'.join(OPTIONS)})\b", str(error)))
        if flags:  # the advice is worded for the command
            error.args = (f"{error} (in Python: {', '.join(f'{name}=...' for name in flags)})",)
        raise
    return data.with_dictionary(dictionary)


def write(
    data: Dataset,
    path: PathLike,
    *,
    format: str | None = None,
    column: str = USUAL_COLUMN,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: str = ".",
    tokenize: Literal["words", "spaces", "characters", "none"] = "words",
) -> None:
    """Write tokens and labels so that `read`, with the same options, gives them back.

    What the format cannot hold is an error. A `.csv` file is a table of votes if the examples are single items.

    The formats "label-studio" and "doccano" are for those tools to import. They hold only the texts, and the labels as
    predictions to correct.
    """
    options = Options(column, encoding, delimiter, decimal, tokenize=tokenize)
    if format in TOOLS:
        return save(as_predictions(str(format), data, options), path, encoding)
    module = FORMATS.get(format or "") or EXTENSIONS[_extension(path, format)]
    if module is table and format != "table" and data.kind == "words" and (data.votes or (data.lengths == 1).all()):
        module = vote_table
    if not hasattr(module, "render"):
        raise InputError(f"{path}: exports and WRENCH's files are only read and filled in; write JSON Lines instead")
    if data.covariates is not None and (module is not table or data.kind != "numbers"):
        raise InputError(f"{path}: covariates are written to tables of numbers only")
    if module is not conllu and is_treebank(data):
        raise InputError(f"{path}: tags and heads are written to CoNLL-U files only")
    if module is not pairs and is_parallel(data):
        raise InputError(f"{path}: pairs of sequences are written to .pairs files only")
    if tokenize == "none" and module in (text, columns) and (data.lengths > 1).any():
        raise InputError(f"{data.where(int(data.lengths.argmax()))}: has several tokens, so tokenize cannot be none")
    rendered = module.render(data, options)
    if module is columns and roles.names_token_and_label(rendered.partition("\n")[0]):
        raise InputError(f"{path}: the first token and its label would be taken for a header; write JSON Lines instead")
    save(rendered, path, encoding)


def save(rendered: str, path: PathLike, encoding: str) -> None:
    try:
        content = rendered.encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(f"{path}: {encoding} cannot hold {error.object[error.start]!r}") from None
    Path(path).write_bytes(gzip.compress(content) if is_gzipped(path) else content)


def read_dictionary(path: PathLike, *, encoding: str = "utf-8", phrases: bool = False) -> dict[str, set[str]]:
    """Read a tag dictionary: word, tab, label on each line. Spaces will do for the tab, unless it lists `phrases`."""
    source, entries = Source(path, Options(encoding=encoding)), defaultdict(set)
    for number, line in enumerate(source.lines(), 1):
        cells = [unquoted(cell) or cell for cell in split(line)]  # two quotation marks are a word
        if (
            len(cells) == 2
            and cells[0]
            and (labels := alternatives(cells[1]))
            and ("\t" in line.strip() or not phrases)
        ):
            entries[cells[0]].update(labels)
        elif cells:
            raise source.error(
                number, f"expected a {'phrase' if phrases else 'word'}, a tab and a label, not {line[:60]!r}"
            )
    if not entries:
        raise InputError(f"{path}: the dictionary is empty")
    return dict(entries)


def suffix_of(path: PathLike) -> str:
    """The file's extension, under any .gz."""
    return Path(Path(path).stem if is_gzipped(path) else path).suffix.lower()[1:]


def _extension(path: PathLike, format: str | None) -> str:
    """The file's extension, or the one that `format` gives it."""
    extension = format or suffix_of(path)
    if extension in EXTENSIONS:
        return extension
    if format:
        raise InputError(unknown_name("format", format, [*FORMATS, *EXTENSIONS]))
    known = ", ".join(f".{extension}" for extension in EXTENSIONS)
    raise InputError(f"{path}: cannot tell the format from the extension; use one of {known}, or give --format")


def _by_content(source: Source, extension: str) -> ModuleType:
    """An extension says how a file is laid out. Its header or its fields say what it holds."""
    if extension == "txt":
        text.refuse_other_formats(source)
    if extension in ("csv", "tsv") and vote_table.is_vote_table(source, needs_header=extension == "tsv"):
        return vote_table
    if extension == "tsv" and roles.starts_with_header(source):
        return table
    if EXTENSIONS[extension] is columns and source.top and roles.names_token_and_label(source.top[0][1]):
        raise source.error(source.top[0][0], "looks like a header; remove it, or give --format table or columns")
    if extension in ("json", "jsonl") and exports.is_list(source):
        return items if items.holds_items(source) else exports
    if extension == "jsonl" and exports.is_export(source):
        return items if items.holds_items(source) else exports
    return EXTENSIONS[extension]
