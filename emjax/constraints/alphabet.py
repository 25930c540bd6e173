"""What the names in a rule refer to."""

from collections.abc import Iterable

import numpy as np

from emjax.errors import InputError, unknown_name

OUTSIDE = "O"


class Alphabet:
    """The labels in order. A name is one of them, or a span type `X` that stands for `B-X` and `I-X`."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = tuple(labels)
        self._index = {label: index for index, label in enumerate(self.labels)}
        if isinstance(labels, str) or not self.labels or not all(isinstance(label, str) for label in self.labels):
            raise InputError(f"labels must be a list of names, not {labels!r}")
        if len(self._index) < len(self.labels):
            raise InputError(f"the label {max(self.labels, key=self.labels.count)!r} is listed twice")

    def __len__(self) -> int:
        return len(self.labels)

    def index(self, label: str) -> int:
        """The position of a label."""
        if label not in self._index:
            raise InputError(unknown_name("label", label, self.labels))
        return self._index[label]

    def mask(self, *names: str) -> np.ndarray:
        """Which labels [L] any of the names stands for."""
        mask = np.zeros(len(self), bool)
        for name in names:
            mask[self._members(name)] = True
        return mask

    def openers(self, name: str) -> np.ndarray:
        """Which labels [L] are one occurrence of a name: the label itself, or the first label of a span."""
        return np.arange(len(self)) == self._members(name)[0]

    def is_span_type(self, name: str) -> bool:
        return name not in self._index and f"B-{name}" in self._index

    def lift(self, state_labels: Iterable[int] | None) -> np.ndarray:
        """The label of each state [K], checked. By default the states are the labels."""
        if state_labels is None:
            return np.arange(len(self))
        labels = np.array(list(state_labels))
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(self))).any():
            raise InputError(f"state_labels must give each state a label index from 0 to {len(self) - 1}")
        return labels

    def _members(self, name: str) -> list[int]:
        if self.is_span_type(name):
            return [self._index[label] for label in (f"B-{name}", f"I-{name}") if label in self._index]
        if name not in self._index:
            span_types = [label[2:] for label in self.labels if label.startswith("B-")]
            raise InputError(unknown_name("label", name, [*span_types, *self.labels]))
        return [self._index[name]]
