"""Sentences whose labels are heads: 0 for the root, and h for the sentence's h-th word."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import UNKNOWN
from emjax.errors import InputError

TAGS = "tags"  # the token column that holds the parts of speech, and so marks a data set's labels as heads


def treebank(
    sentences: Sequence[Any], tags: Sequence[Sequence[str | None]] | None = None, heads: Any = None, **options: Any
) -> Dataset:
    """A data set for a parser. `options` are those of `Dataset`.

    Args:
        tags: each word's part of speech, or None.
        heads: each word's head, a set of heads, or None if it is not known; None for a sentence that has none.

    >>> data = treebank([["dogs", "bark", "loudly"]], [["NOUN", "VERB", "ADV"]], [[2, None, {1, 2}]])
    >>> data.labels(), tags_of(data).tolist()
    ([[2, None, [1, 2]]], ['NOUN', 'VERB', 'ADV'])
    """
    data = Dataset(sentences, heads, **options)
    tags = [[None] * length for length in data.lengths] if tags is None else tags
    if len(tags) != len(data):
        raise InputError(f"{len(data)} sentences, but tags for {len(tags)}")
    for number, (given, length) in enumerate(zip(tags, data.lengths, strict=True)):
        is_list = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
        if not is_list or len(given) != length or not all(isinstance(tag, str | None) for tag in given):
            raise InputError(f"{data.where(number)}: expected a list of {length} tags, each a string or None")
    return with_tags(data, Column.of(chain.from_iterable(tags)))


def with_tags(data: Dataset, tags: Column) -> Dataset:
    known = tags.map(lambda tag: None if tag in (None, "", UNKNOWN) else str(tag))
    return data.replace(token_columns=data.token_columns | {TAGS: known})


def is_treebank(data: Dataset) -> bool:
    return TAGS in data.token_columns


def tags_of(data: Dataset) -> Column:
    return data.token_columns[TAGS] if is_treebank(data) else Column.full(data.token_count)


def tag_ids(data: Dataset, names: Sequence[str]) -> np.ndarray:
    """Each token's place in `names`. Any other tag, or none, comes after them."""
    number = {name: place for place, name in enumerate(names)}
    return tags_of(data).array(lambda tag: number.get(tag, len(names)), np.int32)


def known_heads(data: Dataset) -> np.ndarray:
    """Each token's head, or -1 unless it is one known head."""
    return data.annotations.array(lambda head: head if isinstance(head, int) else -1, np.int64)


def sentence_starts(data: Dataset) -> np.ndarray:
    """For each token, the number in the data set of its sentence's first."""
    return np.repeat(data.offsets[:-1], data.lengths)
