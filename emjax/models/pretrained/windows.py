"""The vectors of word pieces as a model's inputs, for layers that are still to be applied to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from emjax.data.layout import ByRow, fill_lanes, round_up
from emjax.models.pretrained.pieces import Text
from emjax.models.pretrained.transformer import ROW, Transformer, progress_bar


class Pieces(NamedTuple):
    """The windows that speak for a row of tokens, side by side in lanes [lanes, length]."""

    vectors: Any  # [lanes, length, width]
    segment: Any  # the window; -1 in padding
    position: Any  # of the token that the piece counts towards, in its row; or -1


@dataclass(frozen=True)
class Windows(ByRow):
    """Window `w` has the pieces `offsets[w]` to `offsets[w + 1]`."""

    vectors: np.ndarray  # [pieces, width]
    token: np.ndarray  # [pieces]; -1 for one that is only context
    offsets: np.ndarray
    counts: "scipy.sparse.csr_array"  # [tokens, windows]: how many of the token's pieces the window speaks for

    @classmethod
    def of(cls, transformer: Transformer, texts: Sequence[Text]) -> Self:
        parts = []
        with progress_bar(texts) as bar:
            for rows, vectors in transformer.outputs(texts, bar):
                real = rows.segment >= 0
                parts.append((vectors[real].astype(np.float16), rows.word[real], rows.position[real] == 0))
        vectors, token, opens = map(np.concatenate, zip(*parts, strict=True))
        owned = token >= 0
        counts = scipy.sparse.csr_array((np.ones(owned.sum()), (token[owned], opens.cumsum()[owned] - 1)))
        return cls(vectors, token, np.append(np.flatnonzero(opens), len(token)), counts)

    def __getitem__(self, tokens: np.ndarray) -> Pieces:
        rows, sizes = tokens.reshape(-1, tokens.shape[-1]), np.diff(self.offsets)
        needed = [np.unique(self.counts[row[row >= 0]].indices) for row in rows]
        needed = [windows[np.argsort(-sizes[windows], kind="stable")] for windows in needed]
        length = min(round_up(max(sizes[windows].sum() for windows in needed), 8, 1), ROW)
        places = [fill_lanes(sizes[windows], length, 1) for windows in needed]

        piece, segment, position = np.full((3, len(rows), round_up(max(n for *_, n in places)), length), -1, np.int32)
        position_of = np.full(self.counts.shape[0] + 1, -1, np.int32)  # the last entry serves the token -1
        for number, (row, windows, (lanes, starts, _)) in enumerate(zip(rows, needed, places, strict=True)):
            position_of[row[row >= 0]] = np.flatnonzero(row >= 0)
            for window, lane, start in zip(windows, lanes, starts, strict=True):
                slots, own = (number, lane, slice(start, start + sizes[window])), np.arange(*self.offsets[window:][:2])
                piece[slots], segment[slots], position[slots] = own, window, position_of[self.token[own]]
            position_of[row] = -1
        found = self.vectors[piece], segment, position
        return Pieces(*(part.reshape(*tokens.shape[:-1], *part.shape[1:]) for part in found))
