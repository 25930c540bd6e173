"""Data in parts, of which only one need be in memory.

A model never sees such data whole. It is prepared on a sample of the examples and on a list of the words.
"""

import glob
import os
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from threading import Lock
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from emjax.data import formats, spans
from emjax.data.batch import with_weight
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import PathLike
from emjax.data.labels import mentioned
from emjax.data.observations import are_decimals
from emjax.data.parsing import is_treebank, tags_of
from emjax.errors import InputError

Item = TypeVar("Item")

SAMPLE_TOKENS = 2**19  # of each kind of example: unlabelled, with votes alone, and with labels
PIECE = 1024  # tokens; longer examples are sampled in pieces


class Shards(Sequence[Dataset]):
    """A data set that `fit` reads one part at a time, and that the processes of a cluster share out between them.

    Args:
        sources: paths, or one pattern such as "corpus/*.conll", or whatever else `read` takes. Parts of about a million
            tokens work best.
        read: from a source to its `Dataset`; by default `emjax.read`. `fit` calls it once for each source.

    >>> shards = Shards(["a b", "c"], lambda text: Dataset([text.split()]))
    >>> len(shards), shards[0].tokens()
    (2, [['a', 'b']])
    """

    def __init__(self, sources: Iterable[Any] | PathLike, read: Callable[[Any], Dataset] = formats.read):
        if isinstance(sources, str | os.PathLike):
            pattern, sources = sources, sorted(glob.glob(os.fspath(sources), recursive=True))
            if not sources:
                raise InputError(f"{pattern}: no file matches")
        self.sources, self.read = list(sources), read
        if not self.sources:
            raise InputError("there must be at least one shard")

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return Shards(self.sources[number], self.read)
        source = self.sources[number]
        try:
            data = source if isinstance(source, Dataset) else self.read(source)
        except IndexError as error:  # which would end a loop over the shards early, in silence
            raise InputError(f"shard {number}: reading failed: {error!r}") from error
        if not isinstance(data, Dataset):
            raise InputError(f"shard {number}: `read` must return an emjax.Dataset, not {type(data).__name__}")
        return data

    def __repr__(self) -> str:
        return f"Shards({len(self):,} parts)"


class Spool(Generic[Item]):
    """Numbered objects in a temporary file that has no name: nobody else can open it, and no crash leaves it behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._starts: dict[int, int] = {}
        self._lock = Lock()

    def __setitem__(self, number: int, item: Item) -> None:
        try:
            with self._lock:
                self._starts[number] = self._file.seek(0, os.SEEK_END)
                cloudpickle.dump(item, self._file, protocol=5)
                self._file.flush()
        except OSError as error:
            cause = f"{tempfile.gettempdir()}: cannot keep the shards there ({error.strerror})"
            raise InputError(f"{cause}; set TMPDIR to a folder with room") from None

    def __getitem__(self, number: int) -> Item:
        with self._lock:
            self._file.seek(self._starts[number])
            return pickle.load(self._file)

    @property
    def numbers(self) -> Collection[int]:
        return self._starts.keys()

    def close(self) -> None:
        self._file.close()


def sizes(shard: Dataset) -> np.ndarray:
    """The number of tokens in unlabelled examples, in those with votes alone, and in those with labels or rules."""
    return np.bincount(_kinds_of_example(shard), shard.lengths, 3)


def sample(shard: Dataset, number: int, totals: np.ndarray) -> Dataset:
    """The shard's part of a sample, weighted to stand for all of it. `totals` is the sum of all `sizes`.

    Labelled examples are drawn apart from unlabelled ones, so a few among very many are all kept.
    """
    if is_whole(totals) or not shard.token_count:
        return shard
    shard = shard if is_treebank(shard) else _in_pieces(shard)
    chance = (SAMPLE_TOKENS / np.maximum(totals, SAMPLE_TOKENS))[_kinds_of_example(shard)]
    chance[np.searchsorted(shard.offsets, list(_landmark_tokens(shard)), side="right") - 1] = 1
    for name in shard.example_columns.keys() & {"kinds", "implied"}:
        chance[_first_of_each(shard.example_columns[name])] = 1
    return shard.replace(weights=shard.weights / chance)[np.random.default_rng(number).random(len(shard)) < chance]


def is_whole(totals: np.ndarray) -> bool:
    """Whether the sample is all of the data."""
    return totals.max() <= SAMPLE_TOKENS


def has_every_label(totals: np.ndarray) -> bool:
    """Whether the sample has all the examples that have labels or rules."""
    return totals[-1] <= SAMPLE_TOKENS


def vocabulary(shard: Dataset) -> set[Any]:
    """The distinct words, or each feature as a token of its own. Measurements have none."""
    tokens = with_weight(shard).observations
    if not isinstance(tokens, Column) or are_decimals(tokens) or is_treebank(shard):
        return set()
    if shard.kind == "features":
        return {((name, 1.0),) for token in tokens.values for name, _ in token}
    return set(tokens.values) - {None}


def word_list(tokens: set[Any]) -> Dataset:
    """An example for each token, in an order that does not depend on who read what."""
    return Dataset(Column.of(sorted(tokens)), lengths=np.ones(len(tokens), int))


def _kinds_of_example(shard: Dataset) -> np.ndarray:
    return 2 - shard.is_plain - shard.replace(votes=None).is_plain


def _in_pieces(shard: Dataset) -> Dataset:
    """Long examples cut up, but never within a span, where the labels would then be ill formed."""
    if shard.lengths.max() <= 2 * PIECE:
        return shard
    is_free = shard.annotations.array(lambda given: not any(spans.parse([name]) for name in mentioned(given)), bool)
    cuts = np.flatnonzero(is_free & np.repeat(shard.lengths > 2 * PIECE, shard.lengths))[::PIECE]
    offsets = np.union1d(shard.offsets, cuts)
    whole = np.searchsorted(shard.offsets, offsets[:-1], side="right") - 1
    return shard.regrouped(np.arange(shard.token_count), offsets, whole)


def _landmark_tokens(shard: Dataset) -> Iterator[Any]:
    """Tokens that between them show every label, tag and source, and the largest number of each column."""
    votes = shard.cast_votes
    for column in (shard.annotations.map(lambda given: frozenset(mentioned(given))), tags_of(shard)):
        yield from _first_of_each(column)
    for column in (votes.source, votes.label):
        yield from votes.token[_first_of_each(column)]
    if shard.kind == "numbers":
        yield from np.nan_to_num(shard.numbers()).argmax(0)


def _first_of_each(column: Column) -> list[int]:
    """Where each value first occurs; of sets, just those that have a new member."""
    found: dict[Any, int] = {}
    for value, place in zip(column.values, column.firsts().tolist(), strict=True):
        for member in value if isinstance(value, frozenset) and value else [value]:
            found[member] = min(place, found.get(member, place))
    return [place for place in found.values() if place < len(column)]
