"""What the names in a rule refer to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from emjax.errors import InputError, unknown_name

OUTSIDE = "O"
OPENING, CONTINUING = "BSU", "IMEL"  # the prefixes of span labels in BIO, BIOES, BILOU and BMES

Labels: TypeAlias = "Sequence[str] | Alphabet"


@dataclass(frozen=True)
class Alphabet:
    """The labels in order. A name is one of them, or a span type `X` that stands for `B-X`, `I-X` and their like."""

    labels: tuple[str, ...]
    iob1: bool = False  # whether a span opens with `I-X`, unless it follows another of its type

    @classmethod
    def of(cls, labels: Labels) -> "Alphabet":
        """From a user's list, checked."""
        if isinstance(labels, Alphabet):
            return labels
        names = tuple(labels)
        if isinstance(labels, str) or not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"labels must be a list of names, not {labels!r}")
        if len(set(names)) < len(names):
            raise InputError(f"the label {max(names, key=names.count)!r} is listed twice")
        return cls(names)

    def __len__(self) -> int:
        return len(self.labels)

    def index(self, label: str) -> int:
        """The position of a label."""
        if label not in self._index:
            raise _unknown(label, self.labels)
        return self._index[label]

    def mask(self, *names: str) -> np.ndarray:
        """Which labels [L] any of the names stands for."""
        mask = np.zeros(len(self), bool)
        for name in names:
            mask[self._members(name)] = True
        return mask

    def openers(self, name: str) -> np.ndarray:
        """Which labels [L] are always one occurrence of a name: the label itself, or the first label of a span."""
        return self.mask(*self._span_labels(name, OPENING)) if self.is_span_type(name) else self.mask(name)

    def is_span_type(self, name: str) -> bool:
        return name not in self._index and bool(self._span_labels(name))

    def opens_inside(self, name: str) -> bool:
        """Whether spans of a type also open where `I-X` follows no label of that type."""
        return self.is_span_type(name) and (self.iob1 or not self._span_labels(name, OPENING))

    def lift(self, state_labels: Iterable[int] | None) -> np.ndarray:
        """The label of each state [K], checked. By default the states are the labels."""
        if state_labels is None:
            return np.arange(len(self))
        labels = np.array(list(state_labels))
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(self))).any():
            raise InputError(f"state_labels must give each state a label index from 0 to {len(self) - 1}")
        return labels

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def _span_labels(self, name: str, prefixes: str = OPENING + CONTINUING) -> list[str]:
        return [f"{prefix}-{name}" for prefix in prefixes if f"{prefix}-{name}" in self._index]

    def _members(self, name: str) -> list[int]:
        if not (members := [name] if name in self._index else self._span_labels(name)):
            span_types = [label[2:] for label in self.labels if self.is_span_type(label[2:])]
            raise _unknown(name, [*span_types, *self.labels])
        return [self._index[label] for label in members]


def _unknown(name: str, known: Iterable[str]) -> InputError:
    advice = "to train with a label that the data lacks, list them all in --labels or the model's `labels`"
    return InputError(f"{unknown_name('label', name, known)} ({advice})")
