"""Users' tokens, numbers and feature lists, as the flat columns that a data set stores."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from numbers import Real
from typing import Any, Literal

import numpy as np

from emjax.data.column import Column, Locate, checked
from emjax.errors import InputError

Observations = Column | np.ndarray
"""Words or feature tuples in a `Column`, with None where missing; or numbers [tokens, ...], with NaN where missing."""

Kind = Literal["words", "features", "numbers"]
LARGEST = 1e18  # the square of anything larger overflows float32
NUMBERS = re.compile(r"(?:[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?(?: +|$))+")


def kind_of(observations: Observations) -> Kind:
    if isinstance(observations, np.ndarray):
        return "numbers"
    return "features" if any(isinstance(value, tuple) for value in observations.values[:2]) else "words"


def flatten(examples: Sequence[Any], locate: Locate) -> Observations:
    """All the tokens of `examples`, checked. `locate` describes a token for an error."""
    if examples and all(isinstance(e, np.ndarray) and e.dtype.kind in "biuf" for e in examples):
        return _numbers([example for example in examples if len(example)] or examples[:1], locate)
    first = next((t for t in chain.from_iterable(examples) if t is not None and not _is_empty_list(t)), None)
    if first is None:
        first = {} if any(map(_is_empty_list, chain.from_iterable(examples))) else ""
    if isinstance(first, str):
        return _words(examples, locate)
    if isinstance(first, Mapping) or (isinstance(first, list | tuple) and isinstance(first[0], str)):
        return Column.of(checked(_features, chain.from_iterable(examples), locate))
    return _numbers([_masked(list(chain.from_iterable(examples)), np.array(first, object).shape, locate)], locate)


def concatenate(parts: Sequence[Observations], locate: Locate) -> Observations:
    """End to end. `locate` describes a part. One whose tokens are all missing takes the others' kind."""
    forms = [_form(part) for part in parts]
    first = next((number for number, form in enumerate(forms) if form), 0)
    for number, form in enumerate(forms):
        if form and form != forms[first]:
            raise InputError(f"{locate(number)}: its tokens differ in kind or shape from those of {locate(first)}")
    kind, shape = forms[first] or ("words", ())

    def missing(count: int) -> Any:
        if kind == "numbers":
            return np.full((count, *shape), np.nan) if count else parts[first][:0]
        return Column.full(count, () if kind == "features" else None)[:]

    alike = [part if form else missing(len(part)) for part, form in zip(parts, forms, strict=True)]
    return np.concatenate(alike) if kind == "numbers" else Column.concatenate(alike)  # type: ignore[arg-type]


def _form(observations: Observations) -> tuple[Kind, tuple[int, ...]] | None:
    if isinstance(observations, np.ndarray):
        return "numbers", observations.shape[1:]
    return None if observations.values in ([], [None]) else (kind_of(observations), ())


def are_decimals(observations: Observations) -> bool:
    """Whether words are all numbers, and not all whole ones: measurements that came in a column file."""
    if isinstance(observations, np.ndarray) or kind_of(observations) != "words":
        return False
    words = [word for word in observations.values if word not in (None, "_")]
    return all(map(NUMBERS.fullmatch, words)) and any("." in word for word in words)


def as_numbers(observations: Observations, locate: Locate) -> np.ndarray:
    """Numbers, parsed if they came as text: those of one token are separated by spaces."""
    if isinstance(observations, np.ndarray):
        return observations

    def parse(word: Any) -> list[float] | None:
        try:
            return None if word in (None, "_") else [float(part) for part in word.split()]
        except (ValueError, AttributeError):
            raise ValueError("not a number") from None

    def locate_value(index: int) -> str:
        return locate(observations.first(index))

    rows = list(checked(parse, observations.values, locate_value))
    shape = np.shape(next((row for row in rows if row is not None), [0]))
    return _numbers([_masked(rows, shape, locate_value)], locate_value)[observations.ids]


def _is_empty_list(token: Any) -> bool:
    return isinstance(token, list | tuple) and not token


def _words(examples: Sequence[Any], locate: Locate) -> Column:
    def is_word(token: Any) -> bool:
        return token is None or isinstance(token, str)

    try:
        words = Column.of(chain.from_iterable(examples))
        if all(map(is_word, words.values)):
            return Column([word if word is None else str(word) for word in words.values], words.ids)
    except TypeError:  # an unhashable token, which is named below
        pass
    index, token = next(pair for pair in enumerate(chain.from_iterable(examples)) if not is_word(pair[1]))
    raise InputError(f"{locate(index)}: expected a string like the other tokens, not {token!r}")


def feature_pairs(token: Any, prefix: str = "") -> list[tuple[str, float]]:
    """CRFsuite's convention: a list of names, or a dict of numbers, booleans, strings, lists and further dicts."""
    if isinstance(token, str):
        return [(prefix + token, 1.0)]
    if isinstance(token, Mapping):
        pairs = []
        for name, value in token.items():
            if isinstance(value, Real | np.bool_):
                if not np.isfinite(float(value)):
                    raise ValueError(f"feature {name!r} is {value}")
                pairs.append((f"{prefix}{name}", float(value)))
            elif value is not None:
                pairs += feature_pairs(value, f"{prefix}{name}:")
        return pairs
    if isinstance(token, list | tuple | set | frozenset) and all(isinstance(name, str) for name in token):
        # The order of a set changes from one process to the next.
        return [(prefix + name, 1.0) for name in (token if isinstance(token, Sequence) else sorted(token))]
    raise ValueError(f"expected a list of feature names or a dict, not {token!r}")


def _features(token: Any) -> tuple[tuple[str, float], ...]:
    return () if token is None else tuple(feature_pairs(token))


def _masked(tokens: list[Any], shape: tuple[int, ...], locate: Locate) -> np.ndarray:
    """Nested lists of numbers as an array that is masked at each None."""
    with suppress(ValueError):  # uneven lists, which are named below
        if (values := np.array(tokens)).dtype.kind in "biuf":
            return values
    cells = np.empty((len(tokens), *shape), object)
    for index, token in enumerate(tokens):
        if token is None:
            continue
        row = np.array(token, object)
        if row.shape != shape or not all(cell is None or isinstance(cell, Real | np.bool_) for cell in row.flat):
            wanted = f"numbers of shape {shape}" if shape else "a number"
            raise InputError(f"{locate(index)}: expected {wanted} like the first token, not {token!r:.100}")
        cells[index] = row[()]
    missing = np.equal(cells, np.array(None))
    values = np.array(np.where(missing, 0, cells).tolist())
    return np.ma.masked_array(values.astype(float) if values.dtype == object else values, missing)


def _numbers(arrays: Sequence[np.ndarray], locate: Locate) -> np.ndarray:
    start = 0
    for array in arrays:
        if array.shape[1:] != arrays[0].shape[1:]:
            raise InputError(
                f"{locate(start)}: has shape {array.shape[1:]}, but earlier ones have {arrays[0].shape[1:]}"
            )
        start += len(array)
    values = np.concatenate([np.ma.filled(array, 0) for array in arrays])
    if values.dtype.kind == "f" and not (usable := abs(values) < np.float64(LARGEST)).all():
        place = tuple(np.argwhere(~usable)[0])
        advice = "; mark a missing value with None or a masked array" if np.isnan(values[place]) else ""
        raise InputError(f"{locate(int(place[0]))}: {values[place]} is not a finite number under 1e18{advice}")
    if any(np.ma.is_masked(array) for array in arrays):
        return np.where(np.concatenate([np.ma.getmaskarray(array) for array in arrays]), np.nan, values)
    return values
