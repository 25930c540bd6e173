"""From words to rows of word pieces: splitting, overlapping windows and packing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from emjax.data.column import Column
from emjax.data.layout import ByRow, fill_lanes, round_up

ROW = 128  # pieces; sentences share a row, and a longer text is read in windows

Text = Sequence[str | None]


class Rows(NamedTuple):
    """Windows side by side, [rows, T]."""

    piece: np.ndarray
    position: np.ndarray  # in its window
    segment: np.ndarray  # the window; -1 in padding
    word: np.ndarray  # whose vector it counts towards, among all the texts' words; -1 if it is only context


class Splitter:
    """A model's tokenizer. It splits each distinct word once, as if a space came before it."""

    def __init__(self, description: str) -> None:
        from tokenizers import Tokenizer

        try:
            tokenizer: Any = Tokenizer.from_str(description)
        except Exception as error:  # before version 1 the library raises nothing narrower
            raise ValueError(f"tokenizer.json: {error}") from None
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        if len(marks := list(self._tokenizer.encode("").ids)) != 2:
            raise ValueError("tokenizer.json must put one mark before a text and one after it")
        self._opening, self._closing = marks
        unknown = (self._tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>"))
        self._unknown = next((piece for piece in unknown if piece is not None), self._closing)
        self.size: int = self._tokenizer.get_vocab_size()

    def split(self, words: Text) -> list[Sequence[int]]:
        """At least one piece for each word."""
        distinct = Column.of(words)
        spaced = [" " + (word or "").encode(errors="replace").decode() for word in distinct.values]
        found = self._tokenizer.encode_batch(spaced, add_special_tokens=False)
        return Column([list(each.ids) or [self._unknown] for each in found], distinct.ids).tolist()

    def rows(self, texts: Sequence[Text], length: int) -> Rows:
        """The texts in rows of this many pieces. Every piece of every word counts in exactly one window."""
        split = self.split(list(chain.from_iterable(texts)))
        pieces, counts = np.fromiter(chain.from_iterable(split), np.int32), list(map(len, split))
        owners = np.repeat(np.arange(len(split)), counts)
        edges = np.cumsum([0, *counts])[np.cumsum([0, *map(len, texts)])].tolist()
        found = [window for start, end in pairwise(edges) for window in windows(start, end, length - 2)]
        found.sort(key=lambda window: -len(window[0]))
        row_of, start_of, count = fill_lanes(np.array([len(seen) + 2 for seen, _ in found]), length, 1)

        rows = Rows(*(np.full((count, length), empty, np.int32) for empty in (self._closing, 0, -1, -1)))
        for number, ((seen, kept), row, start) in enumerate(zip(found, row_of, start_of, strict=True)):
            slots = row, slice(start, start + len(seen) + 2)
            rows.piece[slots] = [self._opening, *pieces[seen], self._closing]
            rows.position[slots], rows.segment[slots] = np.arange(len(seen) + 2), number
            rows.word[slots][1 + kept.start - seen.start :][: len(kept)] = owners[kept]
        return rows


def windows(start: int, end: int, size: int) -> Iterator[tuple[range, range]]:
    """The pieces that each window sees, and those that it speaks for, which have context on both sides.

    >>> list(windows(0, 14, 8))
    [(range(0, 8), range(0, 7)), (range(6, 14), range(7, 14))]
    """
    margin, done = size // 8, start
    while done < end:
        first = max(start, min(done - margin, end - size))
        last = min(first + size, end)
        yield range(first, last), range(done, done := end if last == end else last - margin)


class Pieces(NamedTuple):
    """The windows that speak for a row of tokens, side by side in lanes [lanes, length]."""

    vectors: Any  # [lanes, length, width]
    segment: Any  # the window; -1 in padding
    position: Any  # of the token that the piece counts towards, in its row; or -1


@dataclass(frozen=True)
class Windows(ByRow):
    """The vectors of pieces as a model's inputs, for layers that are still to be applied to them."""

    vectors: np.ndarray  # [pieces, width]
    token: np.ndarray  # [pieces]; -1 for one that is only context
    offsets: np.ndarray  # of each window's pieces
    counts: "scipy.sparse.csr_array"  # [tokens, windows]: how many of the token's pieces the window speaks for

    @classmethod
    def of(cls, outputs: Iterable[tuple[Rows, np.ndarray]]) -> Self:
        """From rows of pieces and their vectors."""
        parts = []
        for rows, vectors in outputs:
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
