"""Column files: token first, label last, a blank line between examples. A layout that looks unusual is refused."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column, numbering
from emjax.data.dataset import Dataset
from emjax.data.formats.sheet import unquoted
from emjax.data.formats.source import (
    NEW_DOCUMENT,
    NUMBER,
    REMEMBERED_LINES,
    Options,
    PathLike,
    Source,
    alternatives,
    remembering,
    steps_within,
)
from emjax.data.formats.writing import CONFIDENCE_CELL, Prediction, check_writable, fits_cell, is_cell, label_cell
from emjax.data.labels import UNKNOWN
from emjax.data.observations import NUMBERS
from emjax.errors import InputError

COMMENT = re.compile(r"#+[ \t]+\S|#\S*=")  # or a token's line, as only the rest of the file can tell
POSITION = re.compile(r"\d+([-.]\d+)?")
LAST_NUMBER = re.compile(r"[0-9]{1,15}\Z")
LINES_AT_ONCE = 2**18
MANY_LABELS = 10
MANY_LABELS_OF_CHARACTERS = 200  # a few letters or symbols may well have more labels than there are of them
PICK = "number the columns of the tokens and the labels, as in --features {} --column {}"


class Row(NamedTuple):
    """What matters of a line beside its token. A file has few distinct ones."""

    width: int  # 0 between examples
    label: str | None
    ends_in_tab: bool
    comment: str | None  # the whole line, if it may be one


class Layout(NamedTuple):
    is_token: np.ndarray  # for each line
    tokens: Column
    labels: Column
    width: int


def parse(source: Source) -> Dataset:
    token, label = _given_places(source.options)
    is_token, tokens, labels, width = layout = _layout_of(source, token, label)
    if width > 1 and token != 0:
        _refuse_labels_as_tokens(source, layout, token)
    if width > 1 and token is None and source.options.tokenize != "none":
        _refuse_numbers_as_tokens(source, layout)
    if width > 2 and label is None:
        _refuse_numbers_as_labels(source, layout)
    lengths, starts = _sentences(is_token)
    if source.options.tokenize == "none":
        lengths, starts = np.ones(len(tokens), int), np.flatnonzero(is_token) + 1
    data = Dataset(tokens, labels.map(alternatives), lengths=lengths, example_columns=source.at_lines(starts))
    data = data.replace(column=None if label is None else source.options.column)
    return remembering(data, features=None if token is None else [str(token + 1)])


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    """A confidence goes before the label, which must be last, or at the end if --column says where the label is."""
    token, label = _given_places(source.options)
    is_token, _, _, width = _layout_of(source, token, label)
    is_last = label is None or width == 1
    if label is None or width == 1:
        label = width - 1 if width > (token or 0) + 1 else width
    rated = width - 1 - is_last
    has_confidences = width > 2 and rated not in (token or 0, label)
    has_confidences = has_confidences and all(
        len(cells) == width and CONFIDENCE_CELL.fullmatch(cells[rated])
        for cells in map(split, compress(source.lines(), is_token))
    )

    @lru_cache(REMEMBERED_LINES)
    def around_label(line: str) -> tuple[str, str]:
        """What a token's line has before its label and after it, without an earlier confidence."""
        line = line.rstrip(" \t")
        cells = [cell.span() for cell in re.finditer(r"(?:^|(?<=\t))[^\t]*" if "\t" in line else "[^ ]+", line)]
        if label >= len(cells):
            return line + ("\t" if "\t" in line or len(cells) == 1 else " "), ""
        if is_last:
            return line[: cells[label - has_confidences][0]], ""
        return line[: cells[label][0]], line[cells[label][1] : cells[-1 - has_confidences][1]]

    new = prediction.by_token()
    for line, is_changed in zip(source.lines(), is_token.tolist(), strict=False):
        if not is_changed:
            yield f"{line}\n"
            continue
        (before, after), (name, *confidence) = around_label(line), next(new)
        separator = "\t" if "\t" in before + after else " "
        if separator == " " and " " in name:  # such a label would be read as two columns
            before, after, separator = "\t".join([*split(before), ""]), "\t".join(["", *split(after)]), "\t"
        yield before + separator.join([*confidence, name] if is_last else [name + after, *confidence]) + "\n"


def render(data: Dataset, options: Options) -> str:
    check_writable(data, data.words(), lambda word: is_cell(word) and not word.startswith(NEW_DOCUMENT))
    check_writable(data, data.annotations, fits_cell)
    lines = data.words().zip(data.annotations).map(lambda pair: f"{pair[0]}\t{label_cell(pair[1]) or UNKNOWN}\n")
    return "".join("".join(example) + "\n" for example in data.split(lines.tolist()))


def read_dictionary(path: PathLike, *, encoding: str = "utf-8", phrases: bool = False) -> dict[str, set[str]]:
    """Read a tag dictionary: word, tab, label on each line. Spaces will do for the tab, unless it lists `phrases`."""
    source, entries = Source(path, Options(encoding=encoding)), defaultdict(set)
    for number, line in enumerate(source.lines(), 1):
        cells = [unquoted(cell) or cell for cell in split(line)]  # two quotation marks are a word
        is_entry = len(cells) == 2 and cells[0] and ("\t" in line.strip() or not phrases)
        if is_entry and (labels := alternatives(cells[1])):
            entries[cells[0]].update(labels)
        elif cells:
            entry = "phrase" if phrases else "word"
            raise source.error(number, f"expected a {entry}, a tab and a label, not {line[:60]!r}")
    if not entries:
        raise InputError(f"{path}: the dictionary is empty")
    return dict(entries)


def split(line: str) -> list[str]:
    """A line's cells. Tabs win over spaces, so that a token may hold a space."""
    if "\t" not in line:
        return list(filter(None, line.split(" ")))
    cells = line.split("\t") if (line := line.rstrip(" \t")) else []
    return [cell.strip(" ") for cell in cells] if " " in line else cells


def _given_places(options: Options) -> tuple[int | None, int | None]:
    """The columns of the token and the label, from 0, where the options number them. Names are for other formats."""
    names = (",".join(options.features or ()), options.column)
    token, label = (int(name) - 1 if re.fullmatch(r"[1-9][0-9]{0,5}", name) else None for name in names)
    return 1 if token is None and label == 0 else token, label


def _layout_of(source: Source, token: int | None, label: int | None) -> Layout:
    if token is not None and token == label:
        raise InputError(f"{source}: --features and --column both pick column {token + 1}")
    tokens, rows = _read_lines(source, token := token or 0, label)
    is_token = rows.array(lambda row: row.width > 0, bool)
    if source.options.tokenize != "none":
        is_token[_comments(rows, is_token)] = False
    tokens, rows = tokens[is_token], rows[is_token]
    width = max((row.width for row in rows.values), default=0)

    def first_line(is_wrong: np.ndarray) -> int:
        return int(np.flatnonzero(is_token)[is_wrong.argmax()]) + 1

    # A spreadsheet saves an unknown label as an empty last cell.
    if (is_short := rows.array(lambda row: row.width + row.ends_in_tab < width, bool)).any():
        widths = rows.array(lambda row: row.width)
        cause = f"{widths[is_short.argmax()]} column(s), but line {first_line(widths == width)} has {width}"
        advice = f"separate columns with tabs and write {UNKNOWN} for an unknown label"
        raise source.error(first_line(is_short), f"{cause}; {advice}")
    if (is_empty := tokens.equals("")).any():
        raise source.error(
            first_line(is_empty), "the token is empty" if token < width else f"has no column {token + 1}"
        )
    if label is not None and label > width > 1:  # the one after the last is where `predict` adds them
        raise InputError(f"{source}: has {width} columns, so --column cannot be {label + 1}")
    if width > 1 and label is None and all(row.ends_in_tab and row.width == width for row in rows.values):
        raise InputError(f"{source}: every line ends in a tab; remove those, or write {UNKNOWN} for the unknown labels")
    is_last = label is None and token < width - 1
    return Layout(is_token, tokens, rows.map(lambda row: None if is_last and row.width < width else row.label), width)


def _read_lines(source: Source, token: int, label: int | None) -> tuple[Column, Column]:
    """Each line's token and `Row`. Most lines repeat an earlier one, or differ from one only in a first word."""
    words, rows = {}, numbering()

    @lru_cache(REMEMBERED_LINES)
    def after_word(rest: str) -> int:
        return rows[_read_line(f"word{rest}", token, label)[1]]

    lines, ids = source.lines(), bytearray()
    while batch := Column.of(islice(lines, LINES_AT_ONCE)):
        pairs: list[int] = []
        for line in batch.values:
            word, gap, rest = line.partition("\t" if "\t" in line else " ")
            if not token and word[:1] not in " #-":  # so it is not empty, a comment or a new document
                pairs += words.setdefault(word.rstrip(" "), len(words)), after_word(gap + rest)
            else:
                word, row = _read_line(line, token, label)
                pairs += words.setdefault(word, len(words)), rows[row]
        ids += np.array(pairs, np.int32).reshape(-1, 2).take(batch.ids, 0).data
    word_ids, row_ids = np.frombuffer(ids, np.int32).reshape(-1, 2).T
    return Column(list(words), word_ids), Column(list(map(Row._make, rows)), row_ids)


def _read_line(line: str, token: int, label: int | None) -> tuple[str, tuple]:
    """The line's token, and the fields of its `Row`."""
    cells = split(line)
    width, ends_in_tab = len(cells), line.rstrip(" ")[-1:] == "\t"
    word = cells[token] if token < width else ""
    place = width - 1 if label is None else label
    name = cells[place] or None if token != place and 0 <= place < width else None
    if width == 1 and not ends_in_tab:  # a file of tokens alone, whatever the options say of others
        word, name = cells[0], None
    if word == NEW_DOCUMENT or line.startswith(NEW_DOCUMENT):
        width = 0
    return word, (width, name, ends_in_tab, line if "#" in line and COMMENT.match(line) else None)


def _sentences(is_token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the runs of token lines, and the number of the line where each starts."""
    starts, ends = np.flatnonzero(np.diff(is_token, prepend=False, append=False)).reshape(-1, 2).T
    return ends - starts, starts + 1


def _comments(lines: Column, is_filled: np.ndarray) -> np.ndarray:
    """The lines above an example that start with # and could not be one of this file's tokens."""
    tokens = [row for row in lines.values if row.width and not row.comment]
    if not tokens or not any(row.comment for row in lines.values):
        return np.zeros(0, int)
    lengths, numbers = _sentences(lines.array(lambda row: bool(row.comment), bool))
    runs = zip(numbers - 1, lengths, strict=True)
    on_top = [range(start, start + length) for start, length in runs if not start or not is_filled[start - 1]]
    is_comment = _comment_test(tokens, is_habit=2 * len(on_top) > max(len(_sentences(is_filled)[0]), 2))
    return np.array([line for run in on_top for line in run if is_comment(lines.values[lines.ids[line]])], int)


def _comment_test(tokens: list[Row], is_habit: bool) -> Callable[[Row], bool]:
    narrowest, widest = max(row.width for row in tokens), max(row.width + row.ends_in_tab for row in tokens)
    known = _names(row.label for row in tokens)
    mark_spans = spans.are_prefixed(known)

    def is_comment(row: Row) -> bool:
        if row.width + row.ends_in_tab < narrowest or row.width > widest:
            return True
        if (own := _names([row.label])) <= known:
            return False
        if mark_spans:
            return not spans.are_prefixed(known | own)
        return is_habit or re.search("[=:]", row.comment or "") is not None

    return is_comment


def _refuse_labels_as_tokens(source: Source, layout: Layout, token: int | None) -> None:
    tokens, labels = layout.tokens.values, _names(layout.labels.values)
    if spans.are_prefixed(labels) or len(tokens) > max(len(labels), MANY_LABELS_OF_CHARACTERS):
        return
    names = _names(tokens)
    many = MANY_LABELS if any(len(name) > 1 for name in names) else MANY_LABELS_OF_CHARACTERS
    are_too_many = len(labels) > max(2 * len(names), many)
    # A small file has too few words for that. But words seldom repeat, and tags are no numbers and often in capitals.
    are_words = 2 * len(labels) > max(len(layout.labels), 4) and not "".join(labels).isupper()
    are_words &= many == MANY_LABELS and not any(map(NUMBER.match, names))
    are_words &= len(labels) >= len(names) + (0 if "".join(names).isupper() else 2)
    are_all_outside = names <= {spans.OUTSIDE} and len(labels) > 2
    if (token is None and (are_too_many or are_words)) or are_all_outside or spans.are_prefixed(names):
        cause = f"column {(token or 0) + 1} looks like labels, not tokens"
        advice = PICK.format(1, layout.width) if token else PICK.format(layout.width, 1)
        raise InputError(f"{source}: {cause}; {advice}")


def _refuse_numbers_as_tokens(source: Source, layout: Layout) -> None:
    (_, tokens, labels, width), (lengths, _) = layout, _sentences(layout.is_token)
    is_numeric = all(map(NUMBERS.fullmatch, tokens.values))
    top = (split(line) for number, line in source.top if layout.is_token[number - 1])
    ends_in_decimal = (label and "." in label and NUMBERS.fullmatch(label) for label in labels.values)
    if is_numeric and (
        all(NUMBERS.fullmatch(" ".join(row[:-1])) for row in top) if width > 2 else any(ends_in_decimal)
    ):
        advice = f"separate a token's numbers by spaces, then add a tab and its label or {UNKNOWN}"
        cause = "has several columns of numbers, of which only the first would be read"
        raise InputError(f"{source}: {cause}; {advice}, or add a header and use --format csv, or give --features 1")
    is_bookkeeping = width > 2 and all(map(POSITION.fullmatch, tokens.values))
    if lengths.max() > 2:
        is_bookkeeping |= width > 2 and not steps_within(tokens.ids, lengths).any()  # they name the examples
        if all(map(LAST_NUMBER.search if width > 2 else LAST_NUMBER.match, tokens.values)):
            numbers = tokens.array(lambda token: int(LAST_NUMBER.findall(token)[0]), int)
            is_bookkeeping |= bool((steps_within(numbers, lengths) == 1).all())  # else they may be counts
    if is_bookkeeping:
        raise InputError(f"{source}: column 1 looks like positions or ids, not tokens; {PICK.format(2, max(width, 3))}")


def _refuse_numbers_as_labels(source: Source, layout: Layout) -> None:
    """Many tools write each token's score or offsets after its label."""
    labels = layout.labels.map(lambda label: label or "")
    if len(labels.values) <= MANY_LABELS or not all(map(NUMBER.fullmatch, labels.values)):
        return
    numbers = labels.array(lambda label: float(label.replace(",", ".")), float)
    steps = steps_within(numbers, _sentences(layout.is_token)[0])
    if (numbers % 1).any() or (len(steps) > MANY_LABELS and (steps > 0).all()):
        cause = f"column {layout.width} looks like scores or offsets, not labels"
        raise InputError(f"{source}: {cause}; give the number of the labels' column as --column")


def _names(cells: Iterable[str | None]) -> set[str]:
    return {name for cell in set(cells) for name in alternatives(cell) or ()}
