"""The pairs of words that meet in some pair of sentences. Only they get a row in an aligner's translation table.

Words are compared by their first letters, so that the forms of one word share their counts.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, filterfalse
from typing import Any, Self

import numpy as np
import scipy

from emjax import tuned
from emjax.data import pairs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.layout import ByRow
from emjax.models.encoders.vectors import Frozen
from emjax.module import Module, host, scratch, static
from emjax.tasks.aligning import MAX_WORDS

UNSEEN = 0  # the number of every word that training did not see
EMPTY = 1  # that of the empty word, which stands before each sentence, and which a null link chooses
RESERVED = ("UNSEEN", "EMPTY")  # no stem has capitals
NO_ROW = 0  # that of two unseen words, which stands for all that have not met
TRACE = 1e-30  # a count that only keeps its entry in a sparse matrix
LETTER = ".[\u0300-\u036f]*"  # with its accents
DIGIT = re.compile(r"\d")


def stem(word: str | None, letters: int | None) -> str:
    """Without case, and decomposed, so that a Korean syllable is several letters. A number is never cut.

    >>> [stem(word, 4) for word in ("Houses", "19870")], stem("세계는", 4) == stem("세계", 4)
    (['hous', '19870'], True)
    """
    word = unicodedata.normalize("NFD", (word or "").casefold())
    if letters is None or len(word) <= letters or DIGIT.search(word):
        return word
    return word[:letters] if word.isascii() else "".join(re.findall(LETTER, word)[:letters])


def enough_letters(data: Dataset) -> int:
    """The fewest that still tell enough of each side's words apart. More words, or prefixes, need more."""
    whole, side = data.words().map(lambda word: stem(word, None)), pairs.sides(data)
    vocabularies = [list(filterfalse(DIGIT.search, whole[side == own].values)) for own in range(2)]
    return next(
        letters
        for letters in count(tuned.FEWEST_STEM_LETTERS)
        if all(len({stem(word, letters) for word in own}) >= tuned.DISTINCT_STEMS * len(own) for own in vocabularies)
    )


class Cooccurrences(Module):
    """Both languages share one vocabulary. The rows are in order of their source word, and then their target word."""

    prefix: int | None = static()  # how many letters of a word count
    size: int = static(default=1)  # of the vocabulary
    words: Sequence[str] | None = host()
    pairs: Any = None  # [2, rows]: the source word and the target word
    listed: Any = None  # [rows]: whether a dictionary gives the pair as translations
    meetings: Any = scratch()  # [rows]: how often they met, each time as a share of all the meetings in that pair

    def including(self, data: Dataset) -> Self:
        """With the words and the pairs of this data too. The words that it has keep their numbers."""
        entries = [(word, str(each)) for word, entry in (data.dictionary or {}).items() for each in entry]
        listed = Column.of(stem(word, self.prefix) for entry in sorted(entries) for word in entry)
        stems = self.stems(data)
        words = list(dict.fromkeys([*(self.words or RESERVED), *stems.values, *listed.values]))
        grown, shape = self.replace(size=len(words), words=words), (len(words), len(words))

        old = np.zeros((2, 1), np.int32) if self.pairs is None else np.asarray(self.pairs)
        in_list = grown.ids(listed).reshape(-1, 2).T
        met = _meetings(data, grown.ids(stems), len(words)) + _sparse(TRACE, in_list, shape)
        met += _sparse(TRACE if self.meetings is None else np.asarray(self.meetings), old, shape)
        source = np.arange(len(words), dtype=np.int32).repeat(np.diff(met.indptr))
        grown = grown.replace(pairs=np.stack([source, met.indices.astype(np.int32)]), meetings=met.data)
        is_listed = np.zeros(met.nnz, bool)
        is_listed[grown.rows(in_list if self.listed is None else np.hstack([in_list, old[:, self.listed]]))] = True
        return grown.replace(listed=is_listed)

    def stems(self, data: Dataset) -> Column:
        return data.words().map(lambda word: stem(word, self.prefix))

    def ids(self, stems: Column) -> np.ndarray:
        """The number of each stem."""
        number = {word: place for place, word in enumerate(self.words or ())}
        return stems.array(lambda word: number.get(word, UNSEEN), np.int32)

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """The rows of pairs of words [2, n] that the table has."""
        return np.searchsorted(*(np.ravel_multi_index(tuple(own), (self.size,) * 2) for own in (self.pairs, wanted)))

    def grids(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[n, W, W]: the row of each of the source words [n, W] with each of its target words [n, W], or NO_ROW.

        It takes one source word at a time, whose rows can then be spread out over the vocabulary.
        """
        (source, target), targets, width = np.asarray(self.pairs), targets.astype(np.intp), sources.shape[1]
        order, words = np.argsort(sources, axis=None), np.setdiff1d(sources, UNSEEN).astype(np.int32)
        bounds = [own.searchsorted(words + end).tolist() for own in (source, sources.flat[order]) for end in (0, 1)]
        found, row_of = np.full((sources.size, width), NO_ROW, np.int32), np.full(self.size, NO_ROW, np.int32)
        for first_row, end_row, first_token, end_token in zip(*bounds, strict=True):
            met, tokens = target[first_row:end_row].astype(np.intp), order[first_token:end_token]
            row_of[met] = np.arange(first_row, end_row)
            found[tokens] = row_of.take(targets.take(tokens // width, 0))
            row_of[met] = NO_ROW
        return found.reshape(*sources.shape, -1)


def _meetings(data: Dataset, ids: np.ndarray, size: int) -> Any:
    """[source word, target word], with sorted entries."""
    lengths = pairs.side_lengths(data).ravel()
    sentence = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    is_kept = np.arange(len(ids)) - (lengths.cumsum() - lengths)[sentence] < MAX_WORDS
    roots = np.sqrt(data.weights).repeat(2)  # the two sides are multiplied
    shares = roots / lengths.clip(1, MAX_WORDS)
    bags = _sparse(shares[sentence[is_kept]], (sentence[is_kept], ids[is_kept]), shape := (len(lengths), size))
    bags += _sparse(tuned.NULL_LINK * roots, (np.arange(len(lengths)), np.full(len(lengths), EMPTY)), shape)
    return (bags[1::2].T.tocsr() @ bags[::2]).T.tocsr()  # transposing is the fastest way to sort


def _sparse(values: Any, places: Any, shape: tuple[int, int]) -> Any:
    return scipy.sparse.csr_array((np.full(len(places[0]), values, np.float32), tuple(places)), shape)


class Grid(Module):
    """Each side is the empty word, and then up to W words."""

    side: Any  # [T]: of each position, or -1 in the padding
    lengths: Any  # [2], without the empty word
    words: Any  # [2, W + 1]: their numbers in the table
    spellings: Any  # [2, W + 1]: numbers that tell unseen words apart too
    rows: Any  # [W + 1, W + 1]: of each source word and target word in the table
    similarity: Any = None  # [W + 1, W + 1]: a score for each link, from an encoder's vectors
    middle: int | None = static(default=None)  # as for `Alignment`


@dataclass(frozen=True)
class Grids(ByRow):
    """The grid of each row of a block. They are looked up as the blocks are made, so that they are held only once."""

    table: Cooccurrences
    ids: np.ndarray
    spellings: np.ndarray
    sides: np.ndarray
    vectors: np.ndarray | None

    @classmethod
    def of(cls, table: Cooccurrences, encoder: Frozen | None, data: Dataset) -> Self:
        stems, vectors = table.stems(data), None if encoder is None else encoder.encode(pairs.sentences(data))[0]
        return cls(table, table.ids(stems), stems.ids, pairs.sides(data), vectors)

    def __getitem__(self, tokens: np.ndarray) -> Grid | None:
        if tokens.ndim == 1:  # a sample of loose tokens, which make no pair
            return None
        flat = tokens.reshape(math.prod(tokens.shape[:-1]), tokens.shape[-1])
        side = np.where(flat < 0, -1, self.sides[flat]).astype(np.int8)
        lengths = np.stack([(side == 0).sum(1, np.int32), (side == 1).sum(1, np.int32)], 1)
        places = np.arange(max(flat.shape[1] // 2, lengths.max(), 1) + 1)
        is_real = (places > 0) & (places <= lengths[..., None])
        members = np.zeros(is_real.shape, np.int32)
        members[is_real] = flat[flat >= 0]
        words = np.where(is_real, self.ids[members], np.where(places == 0, EMPTY, UNSEEN).astype(np.int32))
        rows = self.table.grids(words[:, 0], words[:, 1])
        parts = [side, lengths, words, np.where(is_real, self.spellings[members], -1), rows]
        if self.vectors is not None:
            parts.append(scores := np.zeros(rows.shape, np.float32))
            for row in np.flatnonzero(lengths.all(1)):
                sides = (self.vectors[own[real]] for own, real in zip(members[row], is_real[row], strict=True))
                scores[row][np.ix_(*is_real[row])] = similarity(*sides)
        middle = None if flat.shape[1] == 2 * places[-1] else int(lengths[0, 0])  # a lone pair has no padding
        arrays: list[Any] = [part.reshape(tokens.shape[:-1] + part.shape[1:]) for part in parts]
        return Grid(*arrays).replace(middle=middle)


def similarity(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[source words, target words]: how far a pair's cosine stands out from those that each of its words has."""
    sources, targets = (own / np.linalg.norm(own, axis=1, keepdims=True).clip(1) for own in (sources, targets))
    scores = tuned.SIMILARITY_WEIGHT * sources @ targets.T
    return (scipy.special.log_softmax(scores, 0) + scipy.special.log_softmax(scores, 1) + np.log(scores.size)) / 2
