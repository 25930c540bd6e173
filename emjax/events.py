"""The probabilities of events that no one token's marginals give: a whole span, and the label of a whole example.

Each is stated as evidence, and its probability is the likelihood with that evidence over the likelihood without.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emjax import metrics
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, mentioned
from emjax.errors import InputError
from emjax.inference import Inference

APART = 16  # spans; under local rules, two that are so far apart are independent, and share a copy of their example

Implied = Sequence[tuple[Any, tuple]]  # each example label, and its rules


def span_probabilities(on: Inference, predicted: Sequence[Sequence[Label]]) -> list[np.ndarray]:
    """For each example, the probability of each span that its `predicted` labels mark.

    Each span is labelled in a copy of its example, with a boundary on each side. In IOB1 no labels of single tokens can
    state the first boundary, since it is a B or else a change of type. Its probability comes from the copy's marginals.
    """
    names, is_iob1 = on.model.task.label_names, getattr(on.model.task, "is_iob1", False)
    tags, is_local = spans.parse(names) or [], on.has_local_terms
    marked, copies, starts, openings = [spans.marked(own, names) for own in predicted], [], [], []
    labels: list[Annotation] = []
    beside = cache(lambda label, side: _beside(label, side, names))
    for example, (own, found) in enumerate(zip(predicted, marked, strict=True)):
        count = min(len(found), APART) if is_local else len(found)
        first_token = len(labels)
        copies += [example] * count
        labels += [None] * (count * len(own))
        for number, (first, last, kind) in enumerate(found):
            at = first_token + number % count * len(own)
            labels[at + first : at + last] = own[first:last]
            if first > 0 and is_iob1:
                labels[at + first] = frozenset(name for name, (_, of) in zip(names, tags, strict=True) if of == kind)
                openings.append((len(starts), at + first, kind))
            elif first > 0:
                labels[at + first - 1] = beside(own[first], -1)
            if last < len(own):
                labels[at + last] = beside(own[last - 1], 1)
            starts.append(at if number < count else at + first - 1)

    probabilities = np.zeros(len(starts))
    if copies:
        copied, order = on.data[copies], np.argsort(starts)
        labelled = replace(on, data=copied.replace(annotations=Column.of(labels).zip(copied.annotations).map(_both)))
        free = on.data.split(on.log_likelihood_terms())
        terms = labelled.log_likelihood_terms() - np.concatenate([free[each] for each in copies])
        probabilities[order] = np.exp(np.add.reduceat(terms, np.array(starts)[order]))
    if openings:
        marginals = labelled.marginals()
        for span, token, kind in openings:
            is_b, is_other = [tag == ("B", kind) for tag in tags], [of != kind for _, of in tags]
            probabilities[span] *= marginals[token] @ is_b + marginals[token - 1] @ is_other
    return np.split(probabilities.clip(0, 1), np.cumsum(list(map(len, marked))))[:-1]


def _beside(label: Label, side: int, names: Sequence[Label]) -> frozenset[Label]:
    """The labels that, before (-1) or after (1) this one, are not in its span."""

    def joins(other: Label) -> bool:
        return any(last - first == 2 for first, last, _ in spans.marked([label, other][::side], names))

    return frozenset(name for name in names if not joins(name))


def _both(pair: tuple[Annotation, Annotation]) -> Annotation:
    asked, given = pair
    if asked is None or given is None:
        return given if asked is None else asked
    known = set(map(str, mentioned(given)))
    return frozenset(label for label in mentioned(asked) if str(label) in known)


class Classification(NamedTuple):
    """An example's likeliest label, and why."""

    label: Any
    probability: float
    labels: list[Label]  # of the tokens, under the rule that the example's label implies
    log_probabilities: dict[Any, float]  # of every example label; they can rank examples that are all but certain


def classify(on: Inference, implied: Implied) -> list[Classification]:
    """P(label | x) is proportional to sum_y P(y | x) * rule_label(y). `on` holds the examples without any labels.

    A model that a margin trained has no probabilities to sum, so its best labelling under the rule stands for them all.
    """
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


def classification_report(on: Inference, implied: Implied, data: Dataset) -> metrics.Evaluation:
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
