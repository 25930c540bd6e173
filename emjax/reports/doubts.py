"""Which examples are most worth labelling next.

A label teaches the more, the more the model doubts it, and the more it doubts that word in the rest of the data:

    gain(example) = sum_word doubt(word in the example) * doubt(word in all examples) / tokens(example).

Each choice settles most of the doubt about its words, so the next is about others. That makes the gain of a batch
submodular, and it is maximised greedily.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from emjax import tuned
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.merging import NO_TEXT, fingerprints, labelled_texts
from emjax.data.words import WORD
from emjax.errors import InputError

USUAL_COUNT = 20


class Doubt(NamedTuple):
    """An example's number in its data set, and how many of its labels the model expects to get wrong."""

    example: int
    expected_errors: float


def most_doubtful(
    data: Dataset, marginals: np.ndarray, count: int | None, tokens: int | None = None, labelled: Any = None
) -> list[Doubt]:
    """A varied batch of `count` examples or `tokens` tokens, whichever comes first, in the order of choice.

    Args:
        labelled: the `labelled_texts` of other data, which need no labels here.
    """
    if min(count or 0, tokens or 0) < 0:
        raise InputError(f"the size of a batch is at least 0, not {min(count or 0, tokens or 0)}")
    count = USUAL_COUNT if count is None and tokens is None else count
    is_open = ~data.known
    errors = data.per_example(np.maximum(1 - marginals.max(1), 0) * is_open)
    is_wanted = (errors > 0) & _is_first_chance(data, labelled)
    doubts = np.maximum(1 - np.square(marginals, dtype=float).sum(1), 0)  # the chance that two draws differ
    doubts *= is_open & np.repeat(is_wanted, data.lengths)

    batch, size, lengths = [], 0, data.lengths
    for example in _by_gain(*_word_doubts(data, doubts), lengths, np.flatnonzero(is_wanted)):
        if len(batch) == count or (tokens is not None and size >= tokens):
            break
        batch.append(Doubt(example, float(errors[example])))
        size += lengths[example]
    return batch


def describe_doubts(data: Dataset, doubts: Sequence[Doubt]) -> str:
    """A line for each example: its expected errors, its place, and its text."""
    lines = ["expected errors  example"]
    for (example, errors), words in zip(doubts, words_of(data, [each.example for each in doubts]), strict=True):
        text = one_line(" ".join(filter(None, words)))
        lines.append(f"{errors:15.2f}  {data.where(example)}" + (f": {text}" if text else ""))
    return "\n".join(lines)


def words_of(data: Dataset, examples: Sequence[int]) -> list[list[str]]:
    """The tokens of some examples. One that is missing, or is no word, is empty."""
    some = data[np.array(examples, int)]
    return some.split((some.words() if data.kind == "words" else Column.full(some.token_count)).map(_or_empty).tolist())


def one_line(text: str) -> str:
    """Text that cannot break a line or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _or_empty(word: str | None) -> str:
    return word or ""


def _is_first_chance(data: Dataset, labelled: Any) -> np.ndarray:
    """For each example, whether no copy of its text has more labels, or has as many and comes before it."""
    texts, counts = fingerprints(data), data.per_example(data.known)
    elsewhere = labelled_texts(data[:0]) if labelled is None else np.asarray(labelled)
    every = np.concatenate([texts, elsewhere[:, 0]])
    order = np.argsort(-np.concatenate([counts, elsewhere[:, 1]]), kind="stable")
    is_first = np.zeros(len(every), bool)
    is_first[order[np.unique(every[order], return_index=True)[1]]] = True
    return is_first[: len(data)] | (texts == NO_TEXT)


def _word_doubts(data: Dataset, doubts: np.ndarray) -> tuple["scipy.sparse.csr_array", np.ndarray]:
    """The mean doubt about each word in each example [examples, words], and the sum for each word.

    A whole text shares its doubt out among its words. A token that is no word is like no other.
    """
    token = word = np.arange(data.token_count)
    if data.kind == "words":
        cut = WORD.findall if data.are_texts else str.split
        listed = data.words().map(lambda text: tuple(cut((text or "").lower()))).tolist()
        token = np.repeat(token, [len(words) or 1 for words in listed])
        word = Column.of(word for place, words in enumerate(listed) for word in words or (place,)).ids
    shares = doubts[token] / np.bincount(token)[token]
    cells, shape = (np.searchsorted(data.offsets, token, side="right") - 1, word), (len(data), word.max(initial=0) + 1)
    sums, counts = (scipy.sparse.csr_array((values, cells), shape) for values in (shares, np.ones(len(token))))
    sums.data /= counts.data
    return sums, np.bincount(word, shares, shape[1]).astype(float)


def _by_gain(
    own: "scipy.sparse.csr_array", at_stake: np.ndarray, costs: np.ndarray, examples: np.ndarray
) -> Iterator[int]:
    """Gains only fall, so one need be brought up to date only when it leads (Minoux 1978)."""
    waiting = list(zip((-(own @ at_stake)[examples] / costs[examples]).tolist(), examples.tolist(), strict=True))
    heapq.heapify(waiting)
    while waiting:
        _, example = heapq.heappop(waiting)
        row = slice(*own.indptr[example : example + 2])
        entry = (-float(own.data[row] @ at_stake[own.indices[row]]) / costs[example], example)
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            at_stake[own.indices[row]] *= tuned.DOUBT_LEFT
            yield example
