"""Reading and writing files. This module finds a file's format, and the others each hold one or two formats."""

import gzip
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.dataset import Dataset, Dictionary
from emjax.data.formats import columns, conllu, exports, jsonl, pairs, roles, table, text, votes
from emjax.data.formats.columns import read_dictionary as read_dictionary
from emjax.data.formats.source import OPTIONS, USUAL_COLUMN, Options, PathLike, Source, is_gzipped, remembering
from emjax.data.formats.writing import PLACES, Prediction
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.errors import InputError, unknown_name


class Format(NamedTuple):
    parse: Callable[[Source], Dataset]
    fill: Callable[[Source, Prediction], Iterator[str]]  # the file's own text, with a prediction in it
    render: Callable[[Dataset, Options], str] | None = None  # a new file


FORMATS = {
    "columns": Format(columns.parse, columns.fill, columns.render),
    "conllu": Format(conllu.parse, conllu.fill, conllu.render),
    "jsonl": Format(jsonl.parse, jsonl.fill, jsonl.render),
    "text": Format(text.parse, text.fill, text.render),
    "items": Format(jsonl.parse_items, jsonl.fill_items),
    "spans": Format(exports.parse, exports.fill),
    "table": Format(table.parse, table.fill, table.render),
    "votes": Format(votes.parse_table, votes.fill_table, votes.render_table),
    "wrench": Format(votes.parse_wrench, votes.fill_wrench),
    "pairs": Format(pairs.parse, pairs.fill, pairs.render),
}
EXTENSIONS = dict.fromkeys(("conll", "tsv", "iob", "bio"), "columns")
EXTENSIONS |= {"conllu": "conllu", "jsonl": "jsonl", "json": "wrench", "txt": "text", "csv": "table", "pairs": "pairs"}
HOLD_TOP_K = ("jsonl", "items", "spans", "wrench")
HAVE_NAMED_COLUMNS = ("conllu", "items", "spans", "table", "votes")
HOLD_RAW_TEXT = {"text": text.texts, "spans": exports.texts}
ABOVE_TOKENS = re.compile(r"#|\d+[-.]\d+\t")  # a comment, or in CoNLL-U a token of several words
HABITS = ("encoding", "delimiter", "decimal", "unmarked", "overlaps")  # options that the next file may or may not need


class Document(NamedTuple):
    """A file that can be read, and given back with only its labels changed."""

    source: Source
    format: str  # one of `FORMATS`

    @classmethod
    def load(cls, path: PathLike, format: str | None = None, **options: Any) -> "Document":
        return cls.of(Source(path, Options(**options)), format)

    @classmethod
    def of(cls, source: Source, format: str | None = None) -> "Document":
        if format not in FORMATS or format in EXTENSIONS:
            format = _by_content(source, _extension(source.path, format))
        if source.options.column == "head" and format != "conllu":
            raise InputError(f"{source}: heads are read from CoNLL-U files only")
        return cls(source, str(format))

    def dataset(self) -> Dataset:
        data = FORMATS[self.format].parse(self.source)
        if not data.token_count and self.format != "conllu":  # whose standard allows an empty file
            raise InputError(f"{self.source}: the file has no examples")
        options = self.source.options
        habits = {name: value for name in HABITS if (value := getattr(options, name)) != getattr(Options, name)}
        data = remembering(data, **habits)
        return data if options.scheme is None else spans.converted(spans.well_formed(data), options.scheme)

    def texts(self, data: Dataset) -> Iterable[text.CutText]:
        """The text of each example of this file's `data`: as it stands in the file, or else made of its tokens."""
        if self.format in HOLD_RAW_TEXT:
            return HOLD_RAW_TEXT[self.format](self.source)
        return text.joined(data, self.source.options.tokenize)

    def fill(self, prediction: Prediction) -> Iterator[str]:
        """The file's text with the prediction in it, a piece at a time."""
        return FORMATS[self.format].fill(self.source, prediction)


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
    is_tsv = _suffix(path) == "tsv"
    options = Options(column, encoding, delimiter or ("\t" if is_tsv else None), decimal, tokenize=tokenize)
    if format in exports.TOOLS:
        return _save(exports.as_predictions(str(format), data, options), path, encoding)
    name = str(format) if format in FORMATS else EXTENSIONS[_extension(path, format)]
    are_items = data.kind == "words" and (data.votes or (data.lengths == 1).all())
    if name == "table" and format != "table" and are_items:
        name = "votes"
    if (render := FORMATS[name].render) is None:
        raise InputError(f"{path}: exports and WRENCH's files are only read and filled in; write JSON Lines instead")
    if data.covariates is not None and (name != "table" or data.kind != "numbers"):
        raise InputError(f"{path}: covariates are written to tables of numbers only")
    if name != "conllu" and is_treebank(data):
        raise InputError(f"{path}: tags and heads are written to CoNLL-U files only")
    if name != "pairs" and is_parallel(data):
        raise InputError(f"{path}: pairs of sequences are written to .pairs files only")
    if tokenize == "none" and name in ("text", "columns") and (data.lengths > 1).any():
        raise InputError(f"{data.where(int(data.lengths.argmax()))}: has several tokens, so tokenize cannot be none")
    rendered = render(data, options)
    if name == "columns" and roles.names_token_and_label(rendered.partition("\n")[0]):
        raise InputError(f"{path}: the first token and its label would be taken for a header; write JSON Lines instead")
    _save(rendered, path, encoding)


def write_batch(
    document: Document, data: Dataset, prediction: Prediction, chosen: Sequence[int], path: PathLike, tool: str | None
) -> None:
    """Write some examples of the document's `data`, in its order and with the prediction, for people to correct.

    The file is for the tool to import, or else in the format of the path's extension.
    """
    chosen, options = sorted(chosen), document.source.options
    own = Prediction(prediction.names, [prediction.labels[number] for number in chosen])
    if tool is not None:
        exports.check_has_text(data[chosen])
        cuts, are_whole = list(document.texts(data)), options.tokenize == "none" or bool((data.lengths == 1).all())
        return _save(exports.for_tool(tool, [cuts[n] for n in chosen], own, options, are_whole), path, "utf-8")
    is_alike = _suffix(path) == _suffix(document.source.path)
    if is_alike and (excerpt := _excerpt(document, data, prediction, chosen)) is not None:
        return _save(excerpt, path, options.encoding)
    if _suffix(path) in ("txt", "json"):
        advice = "name the batch .conll, .csv or .jsonl, or choose a tool with --to"
        raise InputError(f"{path}: these labels cannot be written in such a file; {advice}")
    batch = data[chosen].with_labels(own.labels)
    if _suffix(path) != "jsonl":  # only that holds everything; the votes return when the files are merged
        places = {name: column for name, column in batch.example_columns.items() if name in PLACES}
        batch = batch.replace(votes=None, weights=np.ones(len(batch)), example_columns=places)
    shared = {name: getattr(options, name) for name in ("column", "encoding", "delimiter", "decimal", "tokenize")}
    if is_alike:
        shared["format"] = "votes" if document.format == "votes" else "table"
    write(batch, path, **shared)


def _suffix(path: PathLike) -> str:
    """The file's extension, under any .gz."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1][1:]


def _extension(path: PathLike, format: str | None) -> str:
    """The file's extension, or the one that `format` gives it."""
    extension = format or _suffix(path)
    if extension in EXTENSIONS:
        return extension
    if format:
        raise InputError(unknown_name("format", format, [*FORMATS, *EXTENSIONS]))
    known = ", ".join(f".{extension}" for extension in EXTENSIONS)
    raise InputError(f"{path}: cannot tell the format from the extension; use one of {known}, or give --format")


def _by_content(source: Source, extension: str) -> str:
    """An extension says how a file is laid out. Its header or its fields say what it holds."""
    if extension == "txt":
        text.refuse_other_formats(source)
    if extension in ("csv", "tsv") and votes.is_vote_table(source, needs_header=extension == "tsv"):
        return "votes"
    if extension == "tsv" and roles.starts_with_header(source):
        return "table"
    if EXTENSIONS[extension] == "columns" and source.top and roles.names_token_and_label(source.top[0][1]):
        raise source.error(source.top[0][0], "looks like a header; remove it, or give --format table or columns")
    is_list = extension in ("json", "jsonl") and jsonl.is_list(source)
    if is_list or (extension == "jsonl" and exports.is_export(source)):
        return "items" if exports.holds_items(source) else "spans"
    return EXTENSIONS[extension]


def _excerpt(document: Document, data: Dataset, prediction: Prediction, chosen: Sequence[int]) -> str | None:
    """The examples as `predict` would write them, with their other columns. None if they are not in one piece."""
    source, format = document
    if format == "spans":
        return "".join(exports.fill(source, prediction, set(chosen)))
    if format in ("text", "votes") or (format == "table" and data.kind != "words"):
        return None
    filled = "".join(document.fill(prediction))
    if format == "wrench":
        records = list(json.loads(filled).items())
        return jsonl.dumped(dict(records[number] for number in chosen))
    if format == "items" and jsonl.is_list(source):
        records = json.loads(filled)
        return jsonl.dumped([records[number] for number in chosen])
    lines = [f"{line}\n" for line in filled.removesuffix("\n").split("\n")]
    if format not in ("columns", "conllu", "table"):  # a line for each example
        return "".join(lines[number] for number in chosen)
    starts = [line - 1 for line in data.example_columns["line"].tolist()]
    for number, previous in enumerate([-1, *starts[:-1]] if format != "table" else ()):
        while starts[number] - 1 > previous and ABOVE_TOKENS.match(lines[starts[number] - 1]):
            starts[number] -= 1
    examples, header = list(pairwise([*starts, len(lines)])), lines[: starts[0]] if format == "table" else []
    return "".join([*header, *(line for number in chosen for line in lines[slice(*examples[number])])])


def _save(rendered: str, path: PathLike, encoding: str) -> None:
    try:
        content = rendered.encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(f"{path}: {encoding} cannot hold {error.object[error.start]!r}") from None
    Path(path).write_bytes(gzip.compress(content) if is_gzipped(path) else content)
