"""Predicting the label of a whole example, from the rule that each label implies:

    P(label | x) is proportional to sum_y P(y | x) * rule_label(y).

A model that a margin trained has no probabilities to sum, so its best labelling under the rule stands for them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emjax import metrics
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.errors import InputError
from emjax.inference import Inference

Implied = Sequence[tuple[Any, tuple]]  # each example label, and its rules


class Classification(NamedTuple):
    """An example's likeliest label, and why."""

    label: Any
    probability: float
    labels: list[Label]  # of the tokens, under the rule that the example's label implies
    log_probabilities: dict[Any, float]  # of every example label; they can rank examples that are all but certain


def classify(on: Inference, implied: Implied) -> list[Classification]:
    """`on` holds the examples without any labels."""
    candidates, table = _log_probabilities(on, implied)
    best = table.argmax(1)
    explanations = _assuming(on, candidates, best).labels(None)
    names = [label for label, _ in candidates]
    return [
        Classification(names[chosen], float(np.exp(row[chosen])), labels, dict(zip(names, row, strict=True)))
        for chosen, row, labels in zip(best.tolist(), table.tolist(), explanations, strict=True)
    ]


def has_example_labels(data: Dataset) -> bool:
    return "example_label" in data.example_columns and bool(data.example_columns["example_label"].given.any())


def report(on: Inference, implied: Implied, data: Dataset) -> metrics.Evaluation:
    """Scores against the example labels of `data`, of which `on` holds the examples."""
    candidates, table = _log_probabilities(on, implied)
    names = [label for label, _ in candidates]
    shown = {label: str(label) for label in names}  # so that 1 and True, which are equal, are one label
    gold = [
        [None if own is None else shown.get(own, str(own))] for own in data.example_columns["example_label"].tolist()
    ]
    predicted = [[shown[names[chosen]]] for chosen in table.argmax(1)]
    found = metrics.report(predicted, gold, list(shown.values()), named=True)
    return metrics.Evaluation({"example accuracy": found.summary["accuracy"]}, found.per_label)


def _log_probabilities(on: Inference, implied: Implied) -> tuple[Implied, np.ndarray]:
    """The labels with their rules, and a table [examples, labels]."""
    candidates = [pair for pair in implied if pair[0] is not None]
    if len(candidates) < 2:
        raise InputError("to predict an example's label, train on at least two `example_labels`, with `indirect`")
    each = (_assuming(on, candidates, np.full(len(on.data), number)) for number in range(len(candidates)))
    table = np.column_stack([own.best_scores() if on.decode == "viterbi" else own.log_likelihood() for own in each])
    if not (is_possible := table.max(1) > -np.inf).all():
        raise InputError(f"{on.data.where(int(is_possible.argmin()))}: fits the rule of no example label")
    return candidates, table - np.logaddexp.reduce(table, 1, keepdims=True)


def _assuming(on: Inference, candidates: Implied, chosen: np.ndarray) -> Inference:
    columns = on.data.example_columns | {"implied": Column(list(candidates), chosen)}
    return replace(on, data=on.data.replace(example_columns=columns))
