"""What is written into a file: a prediction, or a data set if the format can hold it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, Probabilities, in_order, mentioned
from emjax.errors import InputError

DIGITS = 4
CONFIDENCE_CELL = re.compile(rf"0\.\d{{{DIGITS}}}|1\.0{{{DIGITS}}}")  # as `by_token` writes one
PLACES = {"file", "line", "number", "item"}  # the example columns that only say where an example came from

Record = dict[str, Any]  # a JSON object


class Prediction(NamedTuple):
    """For each example its labels and, if they were asked for, their probabilities and the likeliest labellings."""

    names: Sequence[Label]  # all that the model has
    labels: Sequence[Sequence[Label]]
    confidences: Sequence[np.ndarray] | None = None
    top_k: Sequence[Sequence[tuple[Sequence[Label], float]]] | None = None
    of_spans: Callable[[], Sequence[np.ndarray]] | None = None  # their probabilities, which only some formats need

    def in_scheme(self, scheme: str) -> "Prediction":
        """With any span labels rewritten."""

        def rewritten(labellings: Sequence[Sequence[Label]]) -> list[list[Label]]:
            return spans.converted(Dataset([[None] * len(each) for each in labellings], labellings), scheme).labels()

        ranked = iter(rewritten([labels for own in self.top_k or () for labels, _ in own]))
        top_k = self.top_k and [[(next(ranked), probability) for _, probability in own] for own in self.top_k]
        return self._replace(labels=rewritten(self.labels), top_k=top_k)

    def by_token(self) -> Iterator[tuple[str, ...]]:
        """The cells of each token: its label, and perhaps its confidence."""
        labels = map(str, chain.from_iterable(self.labels))
        if self.confidences is None:
            return zip(labels)
        return zip(labels, map(f"{{:.{DIGITS}f}}".format, chain.from_iterable(self.confidences)), strict=True)

    def into(
        self, record: Record, example: int, name: str, shaped: Callable[[Any], Any] = list, as_spans: bool = False
    ) -> Record:
        """A JSON object with an example's labels under `name`, in the form that `shaped` gives.

        The probabilities of an earlier prediction would not fit the new labels, so they go.
        """
        record = {field: value for field, value in record.items() if field not in ("confidences", "top_k")}
        record[name] = shaped(self.labels[example])
        if self.confidences is not None:
            own = self.confidences[example]
            record["confidences"] = self.span_confidences(example) if as_spans else list(map(rounded, own))
        if self.top_k is not None:
            record["top_k"] = [{name: shaped(labels), "probability": rounded(p)} for labels, p in self.top_k[example]]
        return record

    def span_confidences(self, example: int) -> list[float]:
        """The probability of each of its spans."""
        return [] if self.of_spans is None else list(map(rounded, self.of_spans()[example]))


def rounded(probability: float) -> float:
    """To significant digits, since a long example's labellings are all improbable."""
    return float(f"{probability:.{DIGITS}g}")


def check_writable(data: Dataset, column: Column, fits: Callable[[Any], bool]) -> None:
    """Refuse to lose anything. `fits` says whether a line can hold a value of the column."""
    advice = "this format cannot hold {}; write JSON Lines instead"
    if not (are_held := column.array(fits, bool)).all():
        raise InputError(f"{data.where_token(int(are_held.argmin()))}: {advice.format('this token or label')}")
    if (lost := (data.weights != 1) | (data.lengths == 0)).any():
        raise InputError(f"{data.where(int(lost.argmax()))}: {advice.format('a weight or an empty example')}")
    if data.votes is not None:
        raise InputError(advice.format("votes"))
    if other := sorted(data.example_columns.keys() - PLACES):
        raise InputError(advice.format(other[0]))


def is_cell(text: object) -> bool:
    """Whether text comes back from between two tabs as it went in."""
    return isinstance(text, str) and text == text.strip(" ") != "" and not set(text) & set("\t\r\n\0")


def label_cell(annotation: Annotation) -> str:
    """A label, or a set as `NOUN|VERB`."""
    return "|".join(map(str, in_order(mentioned(annotation))))


def fits_cell(annotation: Annotation) -> bool:
    names = [str(label) for label in mentioned(annotation)]
    return not isinstance(annotation, Probabilities) and all(is_cell(name) and "|" not in name for name in names)
