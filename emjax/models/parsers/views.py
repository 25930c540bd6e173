"""What arc features see of each word, as hashes.

Beside its tag and its spellings, a word has three views that stand in for the phrase around it, which a model of single
arcs cannot see: the nearest function word or verb before it (`opener`), that after it (`closer`), and its `place` among
the sentence's words with its tag.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from emjax.data import words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.parsing import sentence_starts, tags_of

ROOT, EDGE = 1, 2  # as hashes
MARKERS = ("ADP", "AUX", "CCONJ", "PART", "PUNCT", "SCONJ")  # under other tag sets, no word has an opener or a closer


def stable_hash(text: str) -> int:
    """Saved weights depend on this function, so it must give the same on every machine and for good."""
    return zlib.crc32(text.encode(errors="surrogatepass"))


def hashes(data: Dataset, views: Sequence[tuple[str, int]]) -> np.ndarray:
    """[tokens, views], where a view is a name and the offset of the word that it looks at."""
    plain = {name: _VIEWS[name](data) for name in {name for name, _ in views}}
    found = np.zeros((data.token_count, len(views)), np.uint32)
    for column, (name, offset) in zip(found.T, views, strict=True):
        column[:] = words.neighbours(plain[name], data.offsets, offset, EDGE)
    return found


def _hashed(column: Column, see: Callable[[str], str] = str) -> np.ndarray:
    return column.array(lambda text: stable_hash(see(text or "")), np.uint32)


def _spelling(name: str, data: Dataset) -> np.ndarray:
    return _hashed(data.words(), words.VIEWS[name])


def _nearest_marker(step: int, data: Dataset) -> np.ndarray:
    tags, tokens, start = tags_of(data), np.arange(data.token_count), sentence_starts(data)
    is_verb, is_marker = (tags.array(chosen.__contains__, bool) for chosen in (("VERB",), MARKERS))
    marks = np.flatnonzero(is_verb | is_marker)
    nearest = np.append(marks, [-1])[np.searchsorted(marks, tokens + (step > 0)) - (step < 0)]
    seen = np.where(is_verb, _hashed(tags), _spelling("lower", data))
    return np.where((nearest >= 0) & (start[nearest] == start), seen[nearest], EDGE)


def _place(data: Dataset) -> np.ndarray:
    """Whether no, one or more earlier words of the sentence have the same tag, and whether any later one has."""
    group = sentence_starts(data) * len(tags_of(data).values) + tags_of(data).ids
    order = np.argsort(group, kind="stable")
    rank = np.argsort(order)
    first, end = (np.searchsorted(group[order], group, side) for side in ("left", "right"))  # type: ignore[call-overload]
    return (EDGE + 1 + 2 * np.minimum(rank - first, 2) + (rank + 1 < end)).astype(np.uint32)


_VIEWS: dict[str, Callable[[Dataset], np.ndarray]] = {
    "tag": lambda data: _hashed(tags_of(data)),
    "opener": partial(_nearest_marker, -1),
    "closer": partial(_nearest_marker, 1),
    "place": _place,
    **{name: partial(_spelling, name) for name in words.VIEWS},
}
NAMES = tuple(_VIEWS)
