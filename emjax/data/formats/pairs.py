"""Pairs of sentences, one a line: `source words ||| target words`, and perhaps `||| 0-0 1?2`, the given links."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from emjax.data import pairs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import Options, Source
from emjax.data.formats.writing import DIGITS, PLACES, Prediction
from emjax.data.pairs import Link
from emjax.errors import InputError

SEPARATOR = "|||"
LINK = re.compile(r"([0-9]{1,9})([-?p])([0-9]{1,9})")


def parse(source: Source) -> Dataset:
    lengths, sure, possible = [], [], []

    def sentences() -> Iterator[list[str]]:
        for number, (source_words, target_words, given) in _lines(source):
            lengths.append((len(source_words), len(target_words)))
            found = _links(source, number, given if source.options.labelled else [])
            sure.append([link for link, is_sure in found if is_sure] if found else None)
            possible.append([link for link, _ in found] or None)
            yield source_words + target_words

    words, sides = Column.of(chain.from_iterable(sentences())), np.array(lengths, int).reshape(-1, 2)
    data = Dataset(words, lengths=sides.sum(1), example_columns=source.at_lines(np.arange(len(sides)) + 1))
    return pairs.with_sides(data, sides, sure, possible)


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    """A line of links for each pair, as other aligners write them."""
    for number, (line, labels) in enumerate(zip(source.lines(), prediction.labels, strict=True)):
        words = pairs.chosen_links(labels, len(_words(line.partition(SEPARATOR)[0])))
        if prediction.confidences is None:
            yield " ".join([f"{i}-{j}" for i, j in sorted(words)]) + "\n"
        else:
            own = prediction.confidences[number]
            yield " ".join([f"{i}-{j}:{own[word]:.{DIGITS}f}" for (i, j), word in sorted(words.items())]) + "\n"


def render(data: Dataset, options: Options) -> str:
    fits = data.words().array(_is_one_word, bool)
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


def _is_one_word(word: str | None) -> bool:
    return bool(word and SEPARATOR not in word and not set(word) & set(" \t\r\n\0"))


def _words(field: str) -> list[str]:
    """A no-break space stays inside its word, as it does for other aligners."""
    return list(filter(None, field.replace("\t", " ").split(" ")))


def _lines(source: Source) -> Iterator[tuple[int, list[list[str]]]]:
    """Each line's number and its three fields. A blank line is an empty pair, so that the output keeps in step."""
    for number, line in enumerate(source.lines(), 1):
        fields = list(map(_words, line.split(SEPARATOR)))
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
