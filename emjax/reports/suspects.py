"""Which of the given labels are probably wrong, judged by models that have not seen them.

A given label is the true one, passed through noise:

    P(true = k | x, given)  is proportional to  P(k | x) * P(given | k).

EM finds the rate of each kind of slip. People drop a span far more often than they invent one, whereas a model often
misses a span, so for spans these rates decide much of the ranking.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emjax import tuned
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.formats.writing import rounded
from emjax.data.labels import Label
from emjax.data.words import neighbours
from emjax.reports.doubts import one_line, words_of

RIGHT, OTHER_TYPE, OTHER_EDGE, INVENTED, DROPPED = SLIPS = range(5)
CONTEXT = 8  # tokens that are printed on each side
ITERATIONS = 30


class Correction(NamedTuple):
    """The tokens from `start` up to `end` of an example, the labels that they have, and those that are likelier."""

    start: int
    end: int
    given: list[Label]
    likelier: list[Label]
    suspicion: float


class Suspect(NamedTuple):
    """An example whose labels may be wrong.

    Attributes:
        example: its number in the data set, from 0.
        suspicion: the estimated probability that its most suspect label is wrong.
        corrections: for that label, and then for any other that is more likely wrong than right. Each has a `start`
            and an `end` in tokens, the `given` and the `likelier` labels of those tokens, and its own `suspicion`.
    """

    example: int
    suspicion: float
    corrections: list[Correction]


class Evidence(NamedTuple):
    """For every token, by the numbers of the labels."""

    given: np.ndarray  # -1 where there is no label to judge
    probabilities: np.ndarray  # [tokens, labels], out of fold
    predicted: np.ndarray  # out of fold too


def suspects(data: Dataset, labels: Sequence[Label], evidence: Evidence) -> Iterator[Suspect]:
    """Every example that has a label to judge, most suspect first. None may be empty."""
    given, _, predicted = evidence
    alternatives = _posterior_of_others(labels, evidence)
    suspicion = np.where(given >= 0, alternatives.sum(1), -1)
    # A span is corrected whole: as far as the prediction differs from the given labels without a break.
    differs = (predicted != given) & (given >= 0) & (spans.parse(labels) is not None)
    for side in (-1, 1):  # a label that the prediction confirms is suspect only for its neighbour's fault
        blame = np.where(~differs & neighbours(differs, data.offsets, side, edge=False), suspicion.clip(0), 0)
        suspicion = np.where(differs, np.maximum(suspicion, np.roll(blame, side)), suspicion - blame)
    likelier = np.where(differs, predicted, alternatives.argmax(1))
    starts = np.flatnonzero(~(differs & neighbours(differs, data.offsets, -1, edge=False)))
    ends, of_stretch = np.append(starts[1:], len(given)), np.maximum.reduceat(suspicion, starts)
    firsts = np.searchsorted(starts, data.offsets)
    worst = np.maximum.reduceat(of_stretch, firsts[:-1])

    def correction(stretch: int, offset: int) -> Correction:
        start, end = int(starts[stretch]), int(ends[stretch])
        old, new = ([labels[number] for number in each[start:end]] for each in (given, likelier))
        return Correction(start - offset, end - offset, old, new, float(of_stretch[stretch]))

    for example in np.argsort(-worst, kind="stable")[: (worst >= 0).sum()].tolist():
        first, last = firsts[example : example + 2]
        top, *others = first + np.argsort(-of_stretch[first:last], kind="stable")
        shown = [top, *(stretch for stretch in others if of_stretch[stretch] > 0.5)]
        yield Suspect(example, float(worst[example]), [correction(each, int(data.offsets[example])) for each in shown])


def describe_suspects(data: Dataset, found: Sequence[Suspect]) -> str:
    """For each example its place, and under it each correction with the words around it."""
    lines = ["suspicion  example"]
    for suspect, words in zip(found, words_of(data, [each.example for each in found]), strict=True):
        lines.append(f"{suspect.suspicion:9.3f}  {data.where(suspect.example)}")
        for start, end, given, likelier, _ in suspect.corrections:
            before = ["..."] * (start > CONTEXT) + words[max(start - CONTEXT, 0) : start]
            after = words[end : end + CONTEXT] + ["..."] * (end + CONTEXT < len(words))
            text = " ".join([*before, f"[{' '.join(words[start:end])}]", *after]) if any(words) else f"step {start + 1}"
            change = " -> ".join(" ".join(map(str, labels)) for labels in (given, likelier))
            lines.append(f"{'':11}{change}: {text}")
    return "\n".join(map(one_line, lines))


def as_records(data: Dataset, found: Sequence[Suspect]) -> Iterator[dict[str, Any]]:
    """Objects for JSON, which also say where each example is, and what its words are."""
    for (example, suspicion, corrections), words in zip(found, words_of(data, [s.example for s in found]), strict=True):
        changes = [
            each._asdict() | {"suspicion": rounded(each.suspicion), "text": " ".join(words[each.start : each.end])}
            for each in corrections
        ]
        place, text = data.where(example), " ".join(filter(None, words))
        yield {
            "example": example,
            "place": place,
            "suspicion": rounded(suspicion),
            "text": text,
            "corrections": changes,
        }


def _posterior_of_others(labels: Sequence[Label], evidence: Evidence) -> np.ndarray:
    """[tokens, labels]: the probability that each label is the true one, with 0 for the given one."""
    is_judged, slips = evidence.given >= 0, _slips(labels)
    prior, slip = evidence.probabilities[is_judged], slips.T[evidence.given[is_judged]]
    by_slip = np.stack([(prior * (slip == kind)).sum(1) for kind in SLIPS], 1)
    chances = np.bincount(slips.ravel(), prior.sum(0).repeat(len(labels)), len(SLIPS))
    rates = np.where(np.array(SLIPS) == RIGHT, 1, tuned.SLIP_RATE)
    for _ in range(ITERATIONS):
        counts = rates * (by_slip / (by_slip @ rates)[:, None]).sum(0)
        rates[1:] = ((counts + 1) / (chances + 1 / tuned.SLIP_RATE))[1:]  # as if one slip of each kind had been seen
    posterior = np.zeros(evidence.probabilities.shape)
    posterior[is_judged] = prior * rates[slip] * (slip != RIGHT) / (by_slip @ rates)[:, None]
    return posterior


def _slips(labels: Sequence[Label]) -> np.ndarray:
    """[true, given]: the kind of each mistake. A rate for every pair would take a model's own confusions for noise."""
    kinds = np.array([kind for _, kind in spans.parse(labels) or [("", str(label)) for label in labels]])
    true, given = kinds[:, None], kinds[None]
    cases = [np.eye(len(labels), dtype=bool), true == given, true == "", given == ""]
    return np.select(cases, [RIGHT, OTHER_EDGE, INVENTED, DROPPED], OTHER_TYPE)
