"""Pairs of sentences, one a line: `source words ||| target words`, and perhaps `||| 0-0 1?2`, the given links."""

import re
import sys
from collections.abc import Iterator

import numpy as np

from emjax.data import pairs
from emjax.data.dataset import Dataset
from emjax.data.formats.source import Options, Source
from emjax.data.formats.writing import DIGITS, PLACES, Prediction
from emjax.data.pairs import Link
from emjax.errors import InputError

SEPARATOR = "|||"
WORD = re.compile(r"[^ \t]+")  # a no-break space stays inside its word, as it does for other aligners
LINK = re.compile(r"([0-9]{1,9})([-?p])([0-9]{1,9})")


def parse(source: Source) -> Dataset:
    sources, targets, sure, possible = [], [], [], []
    for number, (source_words, target_words, given) in _lines(source):
        sources.append(list(map(sys.intern, source_words)))
        targets.append(list(map(sys.intern, target_words)))
        found = _links(source, number, given if source.options.labelled else [])
        sure.append([link for link, is_sure in found if is_sure] if found else None)
        possible.append([link for link, _ in found] or None)
    return pairs.parallel(sources, targets, sure, possible, example_columns=source.at_lines(np.arange(len(sure)) + 1))


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    """A line of links for each pair, as other aligners write them."""
    for number, (source_words, _, _) in _lines(source):
        words = {link: word for word, link in pairs.chosen_links(prediction.labels[number - 1], len(source_words))}
        cells = {link: f"{link[0]}-{link[1]}" for link in sorted(words)}
        if prediction.confidences is not None:
            own = prediction.confidences[number - 1]
            cells = {link: f"{cell}:{own[words[link]]:.{DIGITS}f}" for link, cell in cells.items()}
        yield " ".join(cells.values()) + "\n"


def render(data: Dataset, options: Options) -> str:
    fits = data.words().array(lambda word: bool(WORD.fullmatch(word or "")) and _is_one_word(word), bool)
    if not fits.all():
        raise InputError(f"{data.where_token(int(fits.argmin()))}: a .pairs file cannot hold this word")
    if (data.weights != 1).any() or data.votes is not None or data.example_columns.keys() - PLACES - {pairs.LINKS}:
        raise InputError("a .pairs file holds only words and links")
    lines, lengths = [], pairs.side_lengths(data)[:, 0]
    for words, length, given in zip(data.tokens(), lengths, pairs.given_links(data), strict=True):
        cells = [*words[:length], SEPARATOR, *words[length:]]
        if given and given.possible:
            cells += [SEPARATOR, *(f"{i}{'-' if (i, j) in given.sure else '?'}{j}" for i, j in sorted(given.possible))]
        lines.append(" ".join(cells) + "\n")
    return "".join(lines)


def _is_one_word(word: str) -> bool:
    return SEPARATOR not in word and not set(word) & set("\r\n\0")


def _lines(source: Source) -> Iterator[tuple[int, list[list[str]]]]:
    """Each line's number and its three fields. A blank line is an empty pair, so that the output keeps in step."""
    for number, line in enumerate(source.lines(), 1):
        fields = [WORD.findall(field) for field in line.split(SEPARATOR)]
        if line.strip() and not 2 <= len(fields) <= 3:
            found = "no separator" if len(fields) == 1 else f"{len(fields) - 1} separators"
            raise source.error(number, f"expected `source words ||| target words`, but {line[:40]!r} has {found}")
        yield number, [*fields, [], []][:3] if line.strip() else [[], [], []]


def _links(source: Source, number: int, cells: list[str]) -> list[tuple[Link, bool]]:
    """Each link, and whether it is sure."""
    found = []
    for cell in cells:
        if not (match := LINK.fullmatch(cell)):
            raise source.error(number, f"expected a link such as 0-1, or 0?1 for a possible one, not {cell[:40]!r}")
        found.append(((int(match[1]), int(match[3])), match[2] == "-"))
    return found
