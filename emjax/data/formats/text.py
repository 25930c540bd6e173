"""Plain text with one example a line. It has no place for labels, so a prediction comes out as a column file."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count, pairwise

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.character_spans import CutText
from emjax.data.formats.column_layout import NEW_DOCUMENT
from emjax.data.formats.lines import REMEMBERED_LINES, check_writable, origins
from emjax.data.formats.prediction import Prediction
from emjax.data.formats.source import Options, Source
from emjax.data.tokenisation import token_pattern
from emjax.errors import InputError

ENOUGH_LINES = 5  # to tell a table from text


def parse(source: Source) -> Dataset:
    pattern, words = token_pattern(source.options.tokenize), defaultdict[str, int](count().__next__)
    cut = lru_cache(REMEMBERED_LINES)(lambda chunk: [words[word] for word in pattern.findall(chunk)])
    ids, ends = array("i"), array("q")
    for line in source.lines():
        chunks = [" ".join(line.split())] if source.options.tokenize == "none" else line.split()
        ids.extend(chain.from_iterable(map(cut, chunks)))
        ends.append(len(ids))
    lengths = np.diff(np.asarray(ends), prepend=0)
    places = origins(source, np.flatnonzero(lengths) + 1)
    data = Dataset(Column(list(words), np.asarray(ids)), lengths=lengths[lengths > 0], example_columns=places)
    return data.replace(reading={"tokenize": source.options.tokenize})


def texts(source: Source) -> Iterator[CutText]:
    return (CutText.of(line, source.options.tokenize) for line in source.lines() if line.strip())


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    new = prediction.by_token()
    for words in parse(source).tokens():
        yield "".join(["\t".join([word, *next(new)[::-1]]) + "\n" for word in words]) + "\n"


def render(data: Dataset, options: Options) -> str:
    pattern, pairs = token_pattern(options.tokenize), data.words().zip(data.annotations)
    fits = [label is None and pattern.findall(" ".join((word or "").split())) == [word] for word, label in pairs.values]
    check_writable(data, pairs, np.array(fits, bool))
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
