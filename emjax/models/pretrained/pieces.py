"""From words to rows of word pieces: splitting, overlapping windows and packing."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.layout import fill_lanes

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
