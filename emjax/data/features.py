"""Sparse features of tokens, as ids [tokens, slots] into one table, with -1 for an empty slot."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from emjax.data import words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.observations import feature_pairs
from emjax.errors import InputError, unknown_name

EDGE = "\t"  # what lies beyond an example's ends

TEXT_TEMPLATES = (
    *("word", "lower", "shape", "suffix1", "suffix2", "suffix3", "suffix4", "prefix1", "prefix2", "prefix3"),
    *("lower-2", "lower-1", "lower+1", "lower+2", "shape-1", "shape+1", "suffix3-1", "suffix3+1"),
    *("lower-1 lower", "lower lower+1"),
)
"""A template is one or two views of a word, each with an optional offset."""


class TemplateIndex(NamedTuple):
    """The features that some templates have in a text. Strings are made for each distinct word, not each token."""

    templates: tuple[str, ...]
    views: dict[str, list[str]]  # each view's values
    keys: list[np.ndarray]  # for each template its features, sorted: a view's value, or two in one number

    @classmethod
    def empty(cls, templates: Sequence[str]) -> Self:
        used = dict.fromkeys(view for template in templates for view, _ in _parts(template))
        return cls(tuple(templates), {view: [EDGE] for view in used}, [np.zeros(0, np.int64) for _ in templates])

    @property
    def size(self) -> int:
        return sum(map(len, self.keys))

    def grown(self, data: Dataset) -> Self:
        """With the features of `data` too. A pair must occur twice, since most occur once and say little."""
        found_values = {view: words.viewed(data.words(), view).values for view in self.views}
        views = {
            view: [value for value in dict.fromkeys(chain(known, found_values[view])) if value is not None]
            for view, known in self.views.items()
        }
        grown, keys = self._replace(views=views), []
        for template, known, found in zip(self.templates, self.keys, grown._token_keys(data), strict=True):
            found = found[found >= 0]
            if len(_parts(template)) == 1:
                keys.append(np.union1d(known, np.flatnonzero(np.bincount(found))))
            else:
                distinct, counts = np.unique(found, return_counts=True)
                keys.append(np.union1d(known, distinct[counts > 1]))
        return grown._replace(keys=keys)

    def ids(self, data: Dataset) -> np.ndarray:
        ids, start = np.empty((len(self.templates), data.token_count), np.int32), 0
        for row, template, known, found in zip(ids, self.templates, self.keys, self._token_keys(data), strict=True):
            if len(parts := _parts(template)) == 1:
                table = np.full(len(self.views[parts[0][0]]) + 1, -1, np.int32)
                table[known] = np.arange(start, start + len(known))
                table.take(found, out=row, mode="wrap")
            else:
                place = np.searchsorted(known, found)
                row[:] = np.where(np.append(known, [-2])[place] == found, start + place, -1)
            start += len(known)
        return ids.T

    def names(self) -> list[str]:
        def name(template: str, views: list[list[str]], key: int) -> str:
            values = [view[number] for view, number in zip(views, divmod(key, 2**31)[-len(views) :], strict=True)]
            return f"{template}={' '.join('<edge>' if value == EDGE else value for value in values)}"

        names = []
        for template, keys in zip(self.templates, self.keys, strict=True):
            views = [self.views[view] for view, _ in _parts(template)]
            names += [name(template, views, key) for key in keys.tolist()]
        return names

    def _token_keys(self, data: Dataset) -> Iterator[np.ndarray]:
        """For each template the key of every token, negative if it has a value that is not known."""
        if not self.templates:
            return
        column, numbered = data.words(), {}
        for view, values in self.views.items():
            number, seen = dict(zip(values, range(len(values)), strict=True)), words.viewed(column, view)
            numbers = np.fromiter(map(number.get, seen.values, repeat(-1)), np.int32)
            numbered[view] = np.append(numbers[seen.ids], np.int32(0))
        offsets = {offset for template in self.templates for _, offset in _parts(template)}
        shifted = {offset: words.neighbours(column.ids, data.offsets, offset, len(column.values)) for offset in offsets}
        for template in self.templates:
            first, *second = (numbered[view].take(shifted[offset]) for view, offset in _parts(template))
            yield (
                np.where((first < 0) | (second[0] < 0), -1, first.astype(np.int64) * 2**31 + second[0])
                if second
                else first
            )


def _parts(template: str) -> list[tuple[str, int]]:
    parts = []
    for part in template.split():
        view = part.replace("-", "+").partition("+")[0]
        if view not in words.VIEWS:
            raise InputError(unknown_name("view", view, words.VIEWS))
        if (offset := part[len(view) :]) and not offset[1:].isdecimal():
            raise InputError(f"the offset in the template {template!r} is not a number")
        parts.append((view, int(offset or 0)))
    if len(parts) not in (1, 2):
        raise InputError(f"a template has one or two views, not {template!r}")
    return parts


def listed_features(data: Dataset, function: Callable[[list[Any], int], Any] | None) -> Column:
    """Each token's (name, value) pairs: those that `function(tokens, position)` gives, or else the token itself."""
    if function is None:
        if isinstance(data.observations, Column) and data.observations.values in ([], [None]):
            return Column.full(data.token_count, ())
        if not isinstance(data.observations, Column) or data.kind != "features":
            raise InputError(f"{data.where(0)}: expected a list or dict of features for each token, not {data.kind}")
        return data.observations
    found: list[tuple] = []
    for tokens in data.tokens():
        for position in range(len(tokens)):
            try:
                found.append(tuple(feature_pairs(function(tokens, position))))
            except Exception as error:
                raise InputError(f"{data.where_token(len(found))}: the feature function failed: {error!r}") from error
    return Column(found, np.arange(len(found)))


def listed_ids(features: Column, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ids in `names` of each token's features, and their values."""
    index = dict(zip(names, range(len(names)), strict=True))
    pairs = list(chain.from_iterable(features.values))
    flat = np.array([index.get(name, -1) for name, _ in pairs], np.int32)
    row = np.repeat(np.arange(len(features.values)), [len(token) for token in features.values])[flat >= 0]
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    ids = np.full((len(features.values), slot.max(initial=0) + 1), -1, np.int32)
    values = np.zeros(ids.shape)
    ids[row, slot], values[row, slot] = flat[flat >= 0], np.array([value for _, value in pairs])[flat >= 0]
    return ids[features.ids], values[features.ids]
