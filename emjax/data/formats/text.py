"""Raw text with the places of its tokens, and files that hold one example of it a line.

Those have no place for labels, so a prediction comes out as a column file.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, count, pairwise
from typing import NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import NEW_DOCUMENT, REMEMBERED_LINES, Options, Source, remembering
from emjax.data.formats.writing import Prediction, check_writable
from emjax.data.labels import UNKNOWN, Label
from emjax.data.words import token_pattern
from emjax.errors import InputError

ENOUGH_LINES = 5  # to tell a table from text
Extent = tuple[int, int]


class TextSpan(NamedTuple):
    """An entity or a field. `text` is the characters from `start` up to `end` of its example."""

    label: str
    text: str
    start: int
    end: int


class CutText(NamedTuple):
    """A text, and where its tokens are."""

    text: str
    tokens: list[Extent]

    @classmethod
    def of(cls, text: str, tokenize: str) -> "CutText":
        return cls(text, [match.span() for match in token_pattern(tokenize).finditer(text)])

    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.tokens]

    def spans(self, labels: Sequence[Label], names: Sequence[Label]) -> list[TextSpan]:
        """The spans that a label on each token marks, for a model whose labels are `names`."""
        marked = spans.marked(labels, names)
        found = ((kind, self.tokens[first][0], self.tokens[last - 1][1]) for first, last, kind in marked)
        return [TextSpan(kind, self.text[start:end], start, end) for kind, start, end in found]


def joined(data: Dataset, tokenize: str) -> list[CutText]:
    """A text for each example that has only tokens: a space stands between them, unless they are characters."""
    gap, texts = "" if tokenize == "characters" else " ", []
    for words in data.split(data.words().map(lambda word: UNKNOWN if word is None else word).tolist()):
        starts = accumulate((len(word) + len(gap) for word in words), initial=0)
        texts.append(CutText(gap.join(words), [(at, at + len(word)) for word, at in zip(words, starts, strict=False)]))
    return texts


def parse(source: Source) -> Dataset:
    pattern, words = token_pattern(source.options.tokenize), defaultdict[str, int](count().__next__)
    cut = lru_cache(REMEMBERED_LINES)(lambda chunk: [words[word] for word in pattern.findall(chunk)])
    ids, ends = array("i"), array("q")
    for line in source.lines():
        chunks = [" ".join(line.split())] if source.options.tokenize == "none" else line.split()
        ids.extend(chain.from_iterable(map(cut, chunks)))
        ends.append(len(ids))
    lengths = np.diff(np.asarray(ends), prepend=0)
    places = source.at_lines(np.flatnonzero(lengths) + 1)
    data = Dataset(Column(list(words), np.asarray(ids)), lengths=lengths[lengths > 0], example_columns=places)
    return remembering(data, tokenize=source.options.tokenize)


def texts(source: Source) -> Iterator[CutText]:
    return (CutText.of(line, source.options.tokenize) for _, line in source.filled_lines())


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    new = prediction.by_token()
    for words in parse(source).tokens():
        yield "".join(["\t".join([word, *next(new)[::-1]]) + "\n" for word in words]) + "\n"


def render(data: Dataset, options: Options) -> str:
    pattern = token_pattern(options.tokenize)
    check_writable(data, data.words(), lambda word: pattern.findall(" ".join((word or "").split())) == [word])
    check_writable(data, data.annotations, lambda label: label is None)
    return "".join(" ".join(words) + "\n" for words in data.tokens())


def refuse_other_formats(source: Source) -> None:
    """Tables and column files are often called .txt too, and would be read as nonsense."""
    numbers, lines = [number for number, _ in source.top], [line.strip() for _, line in source.top]

    def are_alike(separator: str, skip: int = 0) -> bool:
        counts = {len(re.findall(separator, line)) for line in lines[skip:]}
        return len(counts) == 1 and counts != {0}

    gaps = [after - before > 1 for before, after in pairwise(numbers)]
    has_sentences = len(lines) >= ENOUGH_LINES and 0 < sum(gaps) < len(gaps) / 2 and len(lines[0].split()) < 5
    if lines and (lines[0].startswith(NEW_DOCUMENT) or are_alike("\t") or (has_sentences and are_alike(r"\S+"))):
        kind = "columns"
    elif len(lines) >= ENOUGH_LINES and (are_alike(r",(?! )", skip=1) or are_alike(r";(?! )", skip=1)):
        kind = "csv"
    else:
        return
    raise InputError(f"{source}: looks like columns, not one example a line; give --format {kind}, or --format text")
