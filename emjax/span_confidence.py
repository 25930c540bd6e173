"""The probability of a whole span: the likelihood of its labels, with a boundary on each side."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, mentioned

APART = 16  # spans; under local rules, two that are so far apart are independent, and share a copy of their example


def span_probabilities(
    data: Dataset,
    predicted: Sequence[Sequence[Label]],
    names: Sequence[Label],
    log_likelihood_terms: Callable[[Dataset], np.ndarray],
    are_terms_local: bool,
) -> list[np.ndarray]:
    """For each example, the probability of each span that its `predicted` labels mark.

    Each span is labelled in a copy of its example. The terms [tokens] sum to an example's log-likelihood; if they are
    local, each is that of its token given those before it. In IOB1, only the predicted way to open the span is counted.
    """
    marked, copies, starts = [spans.marked(own, names) for own in predicted], [], []
    labels: list[Annotation] = []
    beside = cache(lambda label, side: _beside(label, side, names))
    for example, (own, found) in enumerate(zip(predicted, marked, strict=True)):
        count = min(len(found), APART) if are_terms_local else len(found)
        first_token = len(labels)
        copies += [example] * count
        labels += [None] * (count * len(own))
        for number, (first, last, _) in enumerate(found):
            at = first_token + number % count * len(own)
            labels[at + first : at + last] = own[first:last]
            if first > 0:
                labels[at + first - 1] = beside(own[first], -1)
            if last < len(own):
                labels[at + last] = beside(own[last - 1], 1)
            starts.append(at if number < count else at + first - 1)

    probabilities = np.zeros(len(starts))
    if copies:
        copied, order = data[copies], np.argsort(starts)
        labelled = copied.replace(annotations=Column.of(labels).zip(copied.annotations).map(_both))
        free = data.split(log_likelihood_terms(data))
        terms = log_likelihood_terms(labelled) - np.concatenate([free[each] for each in copies])
        probabilities[order] = np.exp(np.add.reduceat(terms, np.array(starts)[order])).clip(0, 1)
    return np.split(probabilities, np.cumsum(list(map(len, marked))))[:-1]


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
