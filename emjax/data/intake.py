"""From what a user gives `Dataset` to what it stores."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from emjax.data import observations
from emjax.data.column import Column, checked
from emjax.data.labels import Label, annotation, frozen_labels, mentioned
from emjax.data.observations import Observations
from emjax.data.votes import Votes
from emjax.errors import InputError

Dictionary = Mapping[str, Collection[Label]]

ONE_LABEL_EACH = "an array holds one label for each token; give probabilities as dicts, not as rows"


class Examples(Protocol):
    """The data set that is being built, as far as the checks need it: its sizes, and its places for errors."""

    offsets: np.ndarray
    observations: Observations
    annotations: Column
    reading: dict[str, Any] | None

    def __len__(self) -> int: ...
    def where(self, example: int) -> str: ...
    def where_token(self, token: int) -> str: ...

    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def token_count(self) -> int: ...


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.asarray(lengths, np.int64))])


def take_examples(data: Examples, examples: Any, labels: Any, lengths: Any) -> None:
    """Set the offsets, the observations and the annotations, in that order, so that each may name the others."""
    names = column_names(examples)
    if hasattr(examples, "__array__"):
        examples = _as_array(examples)
    is_array = isinstance(examples, np.ndarray) and examples.dtype != object
    if lengths is not None or (is_array and examples.ndim < 3):
        _take_flat(data, examples, labels, [len(examples)] if lengths is None else lengths)
    else:
        names = _align_frames(data, examples := list(examples))
        _take_nested(data, examples, labels)
    if names is not None and observations.kind_of(data.observations) == "numbers":
        data.reading = {"features": names}


def _as_array(given: Any) -> np.ndarray:
    """In a data frame NaN is how a gap is written, so it is masked. In any other array it may be an accident."""
    values = np.asanyarray(given)
    has_gaps = hasattr(given, "columns") and values.dtype.kind == "f" and np.isnan(values).any()
    return np.ma.masked_array(values, np.isnan(values)) if has_gaps else values


def column_names(frame: Any) -> list[str] | None:
    """Those of a data frame, unless its columns are merely numbered."""
    names = list(getattr(frame, "columns", ()))
    return list(map(str, names)) if any(isinstance(name, str) for name in names) else None


def _align_frames(data: Examples, examples: list[Any]) -> list[str] | None:
    """If the examples are data frames, put their columns in the order of the first, and give their names."""
    if (names := next(filter(None, map(column_names, examples)), None)) is None:
        return None
    for number, example in enumerate(examples):
        if (own := column_names(example) or names) != names:
            if len(own) != len(names):
                raise InputError(f"{data.where(number)}: has the columns {own}, but an earlier example has {names}")
            examples[number] = _as_array(example)[:, column_places(own, names, data.where(number))]
    return names


def places_of(name: str, headings: Sequence[str]) -> list[int]:
    """The columns of this name. Case matters only between headings that differ in nothing else."""
    if headings.count(name) == 1:
        return [headings.index(name)]
    return [place for place, heading in enumerate(headings) if heading.casefold() == name.casefold()]


def column_places(own: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    """Where each of the names is among a table's own."""
    places = [places_of(name, own) for name in names]
    if [] in places:
        raise InputError(f"{where}: needs a column {names[places.index([])]!r}, but has {', '.join(own)}")
    return [found[0] for found in places]


def _take_flat(data: Examples, tokens: Any, labels: Any, lengths: Any) -> None:
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise InputError("lengths must be a list of whole numbers")
    data.offsets = offsets_of(lengths)
    if (wrong := (lengths < 0) | (data.offsets[1:] > len(tokens))).any() or data.token_count != len(tokens):
        place = data.where(int(wrong.argmax()) if wrong.any() else len(data) - 1)
        raise InputError(f"{place}: the lengths must be at least 0 and sum to {len(tokens)}, not {data.token_count}")
    if labels is not None and len(labels) != len(tokens):
        raise InputError(f"{len(labels)} labels for {len(tokens)} tokens; beside one array they are one flat list")
    data.observations = tokens if isinstance(tokens, Column) else observations.flatten([tokens], data.where_token)
    data.annotations = checked_annotations(data, labels)


def _take_nested(data: Examples, examples: list[Any], labels: Any) -> None:
    for number, example in enumerate(examples):
        if hasattr(example, "__array__"):
            examples[number] = example = _as_array(example)
        if not isinstance(example, Sequence | np.ndarray) or getattr(example, "ndim", 1) == 0:
            raise InputError(f"{data.where(number)}: an example is a sequence of tokens, not {example!r}")
        if isinstance(example, str) and " " in example:
            raise InputError(f"{data.where(number)}: split this text into a list of words or characters")
    data.offsets = offsets_of([len(example) for example in examples])
    data.observations = observations.flatten(examples, data.where_token)
    data.annotations = checked_annotations(data, flat_labels(data, labels))


def flat_labels(data: Examples, labels: Any) -> list[Any] | None:
    if labels is None:
        return None
    if len(labels) != len(data):
        raise InputError(f"{len(data)} examples, but labels for {len(labels)}")
    flat: list[Any] = []
    for number, (given, length) in enumerate(zip(labels, data.lengths.tolist(), strict=True)):
        if given is not None and not (isinstance(given, Sequence) or hasattr(given, "__array__")):
            raise InputError(f"{data.where(number)}: expected a list with a label for each token, not {given!r}")
        if given is not None and len(given) != length:
            raise InputError(f"{data.where(number)}: {length} tokens, but {len(given)} labels")
        if math.prod(getattr(given, "shape", ())[1:]) > 1:
            raise InputError(f"{data.where(number)}: {ONE_LABEL_EACH}")
        flat += [None] * length if given is None else given.tolist() if hasattr(given, "tolist") else given
    return flat


def checked_annotations(data: Examples, flat: Any) -> Column:
    if flat is None:
        return Column.full(data.token_count)
    if math.prod(getattr(flat, "shape", ())[1:]) > 1:
        raise InputError(ONE_LABEL_EACH)
    return (flat if isinstance(flat, Column) else Column.of_any(flat)).checked(annotation, data.where_token)


def checked_votes(data: Examples, votes: Any) -> Votes | None:
    if isinstance(votes, Votes):
        if len(votes.polled) != data.token_count:
            raise InputError(f"{data.token_count} tokens, but votes on {len(votes.polled)}")
        return votes
    if votes is None or all(given is None for given in votes):
        return None
    return Votes.of(votes, data.offsets, data.where, data.where_token)


def checked_example_column(data: Examples, name: str, values: Sequence[Any]) -> Column:
    if len(values) != len(data):
        raise InputError(f"{len(data)} examples, but {name} for {len(values)}")

    def hashable(value: Any) -> Any:
        try:
            hash(frozen := frozen_labels(value) if name == "kinds" and value is not None else value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{value!r} will not do as {name}: {error}") from None
        return frozen

    return Column.of(checked(hashable, values, data.where))


def checked_weights(data: Examples, weights: Any) -> np.ndarray:
    weights = np.ones(len(data)) if weights is None else np.asarray(weights, float)
    if weights.shape != (len(data),):
        raise InputError(f"{len(data)} examples, but weights of shape {weights.shape}")
    if (wrong := ~((weights >= 0) & (weights < observations.LARGEST))).any():
        number = int(wrong.argmax())
        raise InputError(f"{data.where(number)}: a weight must be finite and at least 0, not {weights[number]}")
    return weights


def checked_dictionary(dictionary: Dictionary | None) -> dict[str, frozenset[Label]] | None:
    if dictionary is None:
        return None
    if not isinstance(dictionary, Mapping):
        raise InputError("a dictionary maps each word to its labels; read a file of one with emjax.read_dictionary")
    entries = checked(annotation, dictionary.values(), lambda number: f"dictionary entry {list(dictionary)[number]!r}")
    pairs = zip(dictionary, entries, strict=True)
    return {word: frozenset(mentioned(entry)) for word, entry in pairs if mentioned(entry)}


def checked_covariates(data: Examples, given: Any) -> tuple[np.ndarray, list[str] | None]:
    """The covariates [tokens, columns], and their names if they came in data frames."""
    is_flat = hasattr(given, "__array__") and np.ndim(given) < 3 and np.asarray(given).dtype != object
    if is_flat or hasattr(given, "columns") or (len(data) == 1 and len(given) == data.token_count > 1):
        values, names = _covariate_columns(given, data.where(0) if len(data) else "the data")
        if len(values) != data.token_count:
            place = data.where(min(int(np.searchsorted(data.offsets[1:], len(values), "right")), len(data) - 1))
            raise InputError(f"{place}: the data has {data.token_count} steps, but covariates for {len(values)}")
    else:
        if len(given) != len(data):
            raise InputError(f"{len(data)} examples, but covariates for {len(given)}")
        parts = [_covariate_columns(own, data.where(number)) for number, own in enumerate(given)]
        for number, ((values, _), length) in enumerate(zip(parts, data.lengths, strict=True)):
            if len(values) != length:
                raise InputError(f"{data.where(number)}: {length} steps, but covariates for {len(values)}")
        values, names = joined_covariates([(*part, data.where(number)) for number, part in enumerate(parts)])
    check_covariates(data, values, names)
    return values, names


def check_covariates(data: Examples, values: np.ndarray, names: Sequence[str] | None) -> None:
    if (wrong := ~(abs(values) < observations.LARGEST)).any():
        token, column = map(int, np.argwhere(wrong)[0])
        cause = "is missing; covariates can have no gaps" if np.isnan(values[token, column]) else "is not under 1e18"
        raise InputError(f"{data.where_token(token)}: the covariate {names[column] if names else column!r} {cause}")


def joined_covariates(parts: Sequence[tuple[np.ndarray, list[str] | None, str]]) -> tuple[np.ndarray, list[str] | None]:
    """Covariates end to end, in the order of the first names. Each part comes with its names and its place."""
    parts = [part for part in parts if len(part[0])] or parts[:1]
    names = next((own for _, own, _ in parts if own), None)
    aligned = []
    for values, own, place in parts:
        if values.shape[1] != (width := parts[0][0].shape[1]):
            raise InputError(f"{place}: has {values.shape[1]} covariate(s), but {parts[0][2]} has {width}")
        aligned.append(values[:, column_places(own, names, place)] if own and names else values)
    return (np.concatenate(aligned) if aligned else np.zeros((0, 0))), names


def _covariate_columns(given: Any, place: str) -> tuple[np.ndarray, list[str] | None]:
    if given is None:
        raise InputError(f"{place}: has no covariates, though other examples do")
    names = [given.name] if isinstance(getattr(given, "name", None), str) and np.ndim(given) == 1 else None
    try:
        values = np.ma.filled(np.asanyarray(given).astype(float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{place}: covariates must be numbers, as many at each step; code categories as 0/1") from None
    if values.ndim not in (1, 2):
        raise InputError(f"{place}: expected covariates [steps] or [steps, columns], not of shape {values.shape}")
    return values[:, None] if values.ndim == 1 else values, names or column_names(given)
