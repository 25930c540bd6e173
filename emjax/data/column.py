"""Values by number: a long sequence with few distinct ones, and an index of many integers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count
from typing import Any

import numpy as np

from emjax.errors import InputError

Locate = Callable[[int], str]
"""From the number of a token, an example or a value to its place, for an error message."""


@dataclass(frozen=True)
class Column:
    """Item `i` is `values[ids[i]]`. Work on words or labels is done once per distinct value, then gathered."""

    values: list[Any]
    ids: np.ndarray
    cache: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # of what follows from the values

    @classmethod
    def of(cls, items: Iterable[Any]) -> "Column":
        """Number hashable items in order of first appearance."""
        index = numbering()
        ids = np.fromiter(map(index.__getitem__, items), np.int32)
        return cls(list(index), ids)

    @classmethod
    def of_any(cls, items: Any) -> "Column":
        """From a user's list or array. Sets and dicts cannot be compared until they are checked, so each is a value."""
        if hasattr(items, "__array__"):
            array = np.asanyarray(items)
            is_of_integers = array.ndim == 1 and array.size and array.dtype.kind in "iu" and not np.ma.is_masked(array)
            if is_of_integers and 0 <= array.min() <= array.max() < 8 * len(array):
                return cls._of_small_integers(array)
            items = array.tolist()
        try:
            return cls.of(items)
        except TypeError:
            return cls(list(items), np.arange(len(items)))

    @classmethod
    def _of_small_integers(cls, items: np.ndarray) -> "Column":
        """`of`, without a Python loop."""
        first = cls([None] * (int(items.max()) + 1), items).firsts()
        distinct = np.argsort(first)[: (first < len(items)).sum()]
        first[distinct] = np.arange(len(distinct))
        return cls(distinct.tolist(), first.astype(np.int32)[items])

    @classmethod
    def full(cls, length: int, value: Any = None) -> "Column":
        return cls([value], np.zeros(length, np.int32))

    @classmethod
    def concatenate(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        merged = cls.of(chain.from_iterable(column.values for column in columns))
        starts = np.cumsum([0] + [len(column.values) for column in columns])
        parts = [merged.ids[start:].take(column.ids) for start, column in zip(starts, columns, strict=False)]
        return cls(merged.values, np.concatenate(parts))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, positions: np.ndarray | slice) -> "Column":
        """The chosen items, without the values that no longer occur."""
        ids = self.ids[positions]
        used = np.bincount(ids, minlength=len(self.values)) > 0
        return Column(list(compress(self.values, used.tolist())), (used.cumsum(dtype=np.int32) - 1).take(ids))

    def masked(self, where: np.ndarray, value: Any = None) -> "Column":
        """With the value in place of the items where the mask is true."""
        return Column([*self.values, value], np.where(where, len(self.values), self.ids))[:]

    def map(self, function: Callable[[Any], Any]) -> "Column":
        return Column.of(map(function, self.values))._at(self.ids)

    def checked(self, function: Callable[[Any], Any], locate: Locate) -> "Column":
        """`map`, where a ValueError becomes an InputError at the first item that has the value."""
        return Column.of(checked(function, self.values, lambda value: locate(self.first(value))))._at(self.ids)

    def _at(self, positions: np.ndarray) -> "Column":
        """The chosen items of a column from `of`. If none of its items repeats, their ids are their positions."""
        is_distinct = len(self.values) == len(self)
        return Column(self.values, positions.astype(np.int32, copy=False) if is_distinct else self.ids.take(positions))

    @property
    def given(self) -> np.ndarray:
        """Which items are not None."""
        return self.array(lambda value: value is not None, bool)

    def equals(self, value: Any) -> np.ndarray:
        """Which items are this value."""
        return self.ids == (self.values.index(value) if value in self.values else -1)

    def array(self, function: Callable[[Any], Any], dtype: Any = None) -> np.ndarray:
        """`function` of every item, as an array."""
        return np.array([function(value) for value in self.values], dtype).take(self.ids, 0)

    def zip(self, other: "Column") -> "Column":
        """The items of two columns, in pairs."""
        width = len(other.values)
        every = self.ids * np.int64(width)
        every += other.ids
        keys = np.unique(every)  # asking for the inverse too would take five times the memory
        pairs = [(self.values[key // width], other.values[key % width]) for key in keys.tolist()]
        return Column(pairs, np.searchsorted(keys, every).astype(np.int32))

    def counts(self) -> np.ndarray:
        """How often each value occurs."""
        return np.bincount(self.ids, minlength=len(self.values))

    def first(self, value: int) -> int:
        """Where `values[value]` first occurs."""
        return int((self.ids == value).argmax())

    def firsts(self) -> np.ndarray:
        """Where each value first occurs, or the length if it does not."""
        first = np.full(len(self.values), len(self))
        np.minimum.at(first, self.ids, np.arange(len(self)))
        return first

    def tolist(self) -> list[Any]:
        return np.fromiter(self.values, object, len(self.values))[self.ids].tolist()


def numbering() -> dict[Any, int]:
    """A dict that gives each new key the next number."""
    return defaultdict(count().__next__)


def checked(function: Callable[[Any], Any], values: Iterable[Any], locate: Locate) -> Iterator[Any]:
    """`function` of each value. Its ValueError becomes an InputError that names the value's place."""
    for number, value in enumerate(values):
        try:
            yield function(value)
        except ValueError as error:
            raise InputError(f"{locate(number)}: {error}") from None
