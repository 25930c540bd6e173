"""What may be known of one token's label: nothing, the label, a set that holds it, or its probabilities."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column, Locate
from emjax.errors import InputError, unknown_name

Label = str | int
UNKNOWN = "_"


@dataclass(frozen=True)
class Probabilities:
    """A soft label."""

    labels: tuple[Label, ...]
    values: tuple[float, ...]


Annotation = Label | frozenset[Label] | Probabilities | None


class Evidence(NamedTuple):
    """A data set's annotations in numbers: a table with a row for each distinct one, and each token's row."""

    allowed: np.ndarray  # [rows, labels], bool
    targets: np.ndarray  # [rows, labels]; zeros unless the label is soft
    row: np.ndarray  # [tokens]

    @classmethod
    def of(cls, rows: Column, labels: Sequence[Label], locate: Locate) -> "Evidence":
        """From each token's pair of its annotation and its word's entry in a dictionary."""
        index = {str(label): position for position, label in enumerate(labels)}
        allowed, targets = np.ones((len(rows.values), len(labels)), bool), np.zeros((len(rows.values), len(labels)))

        def spread(said: Annotation, row: int, source: str = "") -> np.ndarray:
            vector = np.full(len(labels), float(said is None))
            names = [str(label) for label in mentioned(said)]
            if strange := [name for name in names if name not in index]:
                raise InputError(f"{locate(rows.first(row))}: {source}{unknown_name('label', strange[0], index)}")
            vector[[index[name] for name in names]] = said.values if isinstance(said, Probabilities) else 1
            return vector

        for row, (given, entry) in enumerate(rows.values):
            vector = spread(given, row) * spread(entry, row, "the dictionary has the ")
            if not vector.any():
                cause = f"is labelled {as_json(given)}, but the dictionary allows only {as_json(entry)}"
                raise InputError(f"{locate(rows.first(row))}: {cause}")
            allowed[row] = vector > 0
            if isinstance(given, Probabilities) and allowed[row].sum() > 1:
                targets[row] = vector / vector.sum()
        return cls(allowed, targets, rows.ids)

    @property
    def known(self) -> np.ndarray:
        """Each row's label if only one is allowed, else -1."""
        return np.where(self.allowed.sum(1) == 1, self.allowed.argmax(1), -1).astype(np.int32)

    @property
    def informative(self) -> np.ndarray:
        """The rows that say anything."""
        return np.logical_or(~self.allowed.all(1), self.targets.any(1))

    @property
    def shares(self) -> np.ndarray:
        """Counts [rows, labels] to start from. A set gives little, since few of its labels are right."""
        even = self.allowed / self.allowed.sum(1, keepdims=True) ** 2 * self.informative[:, None]
        return np.where(self.targets.any(1, keepdims=True), self.targets, even).astype(np.float32)


def annotation(given: Any) -> Annotation:
    """The hashable form of a label as a user writes it. Raises ValueError with the cause."""
    if isinstance(given, Probabilities):
        return given
    if isinstance(given, Mapping):
        if not all(isinstance(p, Real) and 0 <= float(p) <= 1 for p in given.values()):
            raise ValueError(f"label probabilities must be numbers from 0 to 1, not {dict(given)}")
        if abs((total := sum(given.values())) - 1) > 0.02:  # allows for rounding to two decimals
            raise ValueError(f"label probabilities sum to {total:.3g}, not 1")
        return Probabilities(tuple(map(_label, given)), tuple(float(p / total) for p in given.values()))
    if isinstance(given, Collection) and not isinstance(given, str):
        labels = frozen_labels(given)
        if not labels:
            raise ValueError("an empty set of labels allows nothing")
        return labels if len(labels) > 1 else next(iter(labels))
    is_unknown = given is None or (isinstance(given, str | Real) and given in (UNKNOWN, -1))
    return None if is_unknown else _label(given)


def frozen_labels(given: Any) -> frozenset[Label]:
    if isinstance(given, str) or not isinstance(given, Collection):
        raise ValueError("expected a list of labels")
    return frozenset(map(_label, given))


def distinct_labels(given: Collection[Any]) -> list[Label]:
    """A model's labels, in the user's order."""
    try:
        labels = list(map(_label, given))
    except ValueError as error:
        raise InputError(f"labels: {error}") from None
    if not labels or len(in_order(labels)) < len(labels):
        raise InputError(f"the labels must be distinct, and at least one: {labels}")
    return labels


def _label(given: Any) -> Label:
    if isinstance(given, str) and given.strip() and given != UNKNOWN:
        return str(given)
    if isinstance(given, Integral) and int(given) >= 0:
        return int(given)
    raise ValueError(f"{given!r} is not a label; use a name or an id from 0 up")


def is_known(label: Any) -> bool:
    """Whether an annotation, in either form, is exactly one label."""
    return isinstance(label, str | int | np.integer)


def as_json(annotation: Annotation) -> Any:
    """An annotation as JSON holds it."""
    if isinstance(annotation, Probabilities):
        return dict(zip(annotation.labels, annotation.values, strict=True))
    return in_order(annotation) if isinstance(annotation, frozenset) else annotation


def mentioned(annotation: Annotation) -> Collection[Label]:
    """The labels that an annotation names."""
    if isinstance(annotation, Probabilities):
        return annotation.labels
    return () if annotation is None else annotation if isinstance(annotation, frozenset) else (annotation,)


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Distinct labels, ids first. An id and its digits, as a file holds it, are one label."""
    distinct = {str(label): label for label in labels}
    return sorted(distinct.values(), key=lambda label: (isinstance(label, str), label))
