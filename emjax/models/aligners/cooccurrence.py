"""The pairs of words that meet in some pair of sentences. Only they get a row in a translation table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from emjax.data import pairs
from emjax.data.column import Column, KeyIndex
from emjax.data.dataset import Dataset
from emjax.data.layout import ByRow
from emjax.module import Module, host, static
from emjax.tasks.aligning import MAX_WORDS

UNSEEN = 0  # the number of every word that training did not see
CELLS_AT_ONCE = 2**18


class Cooccurrences(Module):
    """Both languages share one vocabulary. The rows are in order of their source word, and then their target word."""

    prefix: int | None = static()  # how many letters of a word count
    size: int = static(default=1)  # of the vocabulary
    words: Sequence[str] | None = host()
    pairs: Any = None  # [2, rows]: the source word and the target word
    listed: Any = None  # [rows]: whether a dictionary gives the pair as translations

    def including(self, data: Dataset) -> Self:
        """With the words and the pairs of this data too. The words that it has keep their numbers."""
        entries = [(word, str(each)) for word, entry in (data.dictionary or {}).items() for each in entry]
        listed = Column.of(self._stem(word) for entry in sorted(entries) for word in entry)
        stems = self.stems(data)
        words = list(dict.fromkeys([*(self.words or [""]), *stems.values, *listed.values]))
        grown = self.replace(size=len(words), words=words)
        ids, side = grown.ids(stems), pairs.sides(data)

        lengths = pairs.side_lengths(data).ravel()
        is_kept = np.arange(len(ids)) - (lengths.cumsum() - lengths).repeat(lengths) < MAX_WORDS
        example = np.arange(len(data), dtype=np.int32).repeat(data.lengths)
        source, target = (
            _marks(example[chosen], ids[chosen], (len(data), len(words)))
            for chosen in (is_kept & (side == 0), is_kept & (side == 1))
        )
        # A row of unseen words keeps the table from being empty.
        old = np.zeros((2, 1), np.int32) if self.pairs is None else np.asarray(self.pairs)
        met = source.T.tocsr() @ target
        in_list = grown.ids(listed).reshape(-1, 2).T
        in_list = in_list if self.listed is None else np.hstack([in_list, old[:, np.asarray(self.listed)]])
        others = np.hstack([old, in_list])
        met = met.T.tocsr().T.tocsr() + _marks(others[0], others[1], met.shape)  # transposing sorts fastest
        met.sort_indices()
        first = np.arange(len(words), dtype=np.int32).repeat(np.diff(met.indptr))
        grown = grown.replace(pairs=np.stack([first, met.indices.astype(np.int32)]))
        is_listed = np.zeros(met.nnz, bool)
        is_listed[grown.rows(*in_list)] = True
        return grown.replace(listed=is_listed)

    def stems(self, data: Dataset) -> Column:
        return data.words().map(self._stem)

    def ids(self, stems: Column) -> np.ndarray:
        """The number of each stem."""
        number = {word: place for place, word in enumerate(self.words or ())}
        return stems.array(lambda stem: number.get(stem, UNSEEN), np.int32)

    def rows(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The row of each pair of words, or -1."""
        return self._index.find(source * np.int64(self.size) + target)

    @cached_property
    def _index(self) -> KeyIndex:
        source, target = np.asarray(self.pairs)
        return KeyIndex(source * np.int64(self.size) + target)

    def _stem(self, word: str | None) -> str:
        return (word or "").casefold()[: self.prefix]


class Grid(NamedTuple):
    """One pair of sentences, neither of which has more than W words."""

    side: Any  # [T]
    lengths: Any  # [2]
    words: Any  # [2, W]
    rows: Any  # [W, W]: of each source word and target word in the table, or one of the marks below


NO_ROW, COPIED = -1, -2  # the second is for two words that have not met, but are spelled alike


@dataclass(frozen=True)
class Grids(ByRow):
    """The grid of each row of a block. They are looked up as the blocks are made, so that they are held only once."""

    table: Cooccurrences
    ids: np.ndarray
    spellings: np.ndarray
    sides: np.ndarray

    @classmethod
    def of(cls, table: Cooccurrences, data: Dataset) -> Self:
        stems = table.stems(data)
        return cls(table, table.ids(stems), stems.ids, pairs.sides(data))

    def __getitem__(self, tokens: np.ndarray) -> Grid | None:
        if tokens.ndim == 1:  # a sample of loose tokens, which make no pair
            return None
        flat = tokens.reshape(-1, tokens.shape[-1])
        side = np.where(flat < 0, -1, self.sides[flat]).astype(np.int8)
        lengths = np.stack([(side == 0).sum(1, np.int32), (side == 1).sum(1, np.int32)], 1)
        width = max(flat.shape[1] // 2, lengths.max(), 1)
        is_real = np.arange(width) < lengths[..., None]
        members = np.zeros(is_real.shape, np.int64)
        members[is_real] = flat[flat >= 0]
        words, spellings = np.where(is_real, self.ids[members], UNSEEN), self.spellings[members]

        rows = np.full((len(flat), width, width), NO_ROW, np.int32)
        for first in range(0, len(flat), count := max(CELLS_AT_ONCE // width**2, 1)):
            some = slice(first, first + count)
            cells = is_real[some, 0, :, None] & is_real[some, 1, None]
            source, target = np.broadcast_arrays(words[some, 0, :, None], words[some, 1, None])
            source, target = source[cells], target[cells]
            found = self.table.rows(source, target)
            found[source == UNSEEN] = NO_ROW
            rows[some][cells] = found
            if (found == NO_ROW).any():
                are_alike = spellings[some, 0, :, None] == spellings[some, 1, None]
                rows[some][cells & are_alike & (rows[some] == NO_ROW)] = COPIED
        return Grid(*(part.reshape(tokens.shape[:-1] + part.shape[1:]) for part in (side, lengths, words, rows)))


def _marks(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
