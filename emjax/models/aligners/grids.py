"""A pair of sentences as an aligner sees it: a grid of its source words by its target words."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from emjax import tuned
from emjax.data import pairs
from emjax.data.dataset import Dataset
from emjax.data.layout import ByRow
from emjax.models.aligners.cooccurrence import EMPTY, UNSEEN, Cooccurrences
from emjax.models.encoders.vectors import Frozen
from emjax.module import Module, static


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
        flat = tokens.reshape(-1, tokens.shape[-1])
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
