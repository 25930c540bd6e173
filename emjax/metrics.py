"""Scores of predicted labels against gold ones, from 0 to 1. Each takes one list of labels for each example.

A token whose gold label is not one known label is skipped.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from emjax import display
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.labels import Label, is_known
from emjax.display import Records
from emjax.errors import InputError

Labellings = Sequence[Sequence[Any]]
Weights = Sequence[float] | np.ndarray | None


class LabelScores(NamedTuple):
    """How well one label, or one type of span, is found. A share of nothing is 0."""

    label: str
    precision: float
    recall: float
    F1: float
    gold: int
    predicted: int


class TagScores(NamedTuple):
    """The share of right heads among the words of one tag."""

    tag: str
    attachment: float
    words: int


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores of the whole, the most telling first, and a row for each label. It prints in percent."""

    summary: dict[str, float]
    per_label: Records

    @property
    def main(self) -> float:
        """The most telling score."""
        return next(iter(self.summary.values()))

    def as_dict(self) -> dict[str, Any]:
        """The summary's scores, and the rows by name under "per label"; fit for JSON."""
        return self.summary | {"per label": {row[0]: dict([*row._asdict().items()][1:]) for row in self.per_label}}

    def __repr__(self) -> str:
        lines = [f"{name:15} {100 * score:6.2f}" for name, score in self.summary.items()]
        return "\n".join([*lines, "", repr(self.per_label)] if self.per_label else lines)

    def _repr_html_(self) -> str:
        rows = [(name, f"{100 * score:.2f}") for name, score in self.summary.items()]
        return display.html_table((), rows) + self.per_label._repr_html_()


def report(
    predicted: Labellings,
    gold: Labellings,
    labels: Sequence[Label],
    *,
    named: bool | None = None,
    weights: Weights = None,
) -> Evaluation:
    """The scores that fit a model with these labels. The rows are for types of span if the labels mark spans.

    Args:
        named: whether anything told the model which label is which. If not, each of its own first becomes the gold
            label that it meets most. By default that is assumed of a model that has none of the gold labels.
        weights: how many times each example counts.
    """
    confusion = _Confusion.of(predicted, gold, weights)
    clustering = {"many-to-one": confusion.many_to_one(), "V-measure": confusion.v_measure()}
    if set(confusion.truths).isdisjoint(map(str, labels)) if named is None else not named:
        return Evaluation(clustering, confusion.mapped().tally().rows())
    tokens = confusion.tally()
    scores = {"accuracy": tokens.total().recall}
    if spans.parse(labels) and spans.parse([*labels, *confusion.truths]):
        types = _span_tally(predicted, gold, weights)
        return Evaluation(_span_summary(types) | scores, types.rows())
    may_be_clusters = named is None and all(isinstance(label, int) for label in labels)
    return Evaluation(scores | clustering if may_be_clusters else scores, tokens.rows())


def evaluate(predicted: Labellings, gold: Labellings, labels: Sequence[Label]) -> dict[str, float]:
    """The summary of `report`."""
    return report(predicted, gold, labels).summary


def accuracy(predicted: Labellings, gold: Labellings, *, weights: Weights = None) -> float:
    """The share of tokens whose label is right, where each example counts `weights` times."""
    return _Confusion.of(predicted, gold, weights).tally().total().recall


def many_to_one(predicted: Labellings, gold: Labellings) -> float:
    """Accuracy after giving each predicted state the gold label that it meets most."""
    return _Confusion.of(predicted, gold).many_to_one()


def as_gold_labels(predicted: Labellings, gold: Labellings) -> list[list[str]]:
    """The predictions as `many_to_one` scores them. A state that meets no gold label keeps its name."""
    confusion = _Confusion.of(predicted, gold)
    names = dict(zip(confusion.guesses, confusion.mapped().guesses, strict=True))
    return [[names.get(label, label) for label in map(str, labels)] for labels in predicted]


def v_measure(predicted: Labellings, gold: Labellings) -> float:
    """The harmonic mean of homogeneity and completeness (Rosenberg and Hirschberg 2007)."""
    return _Confusion.of(predicted, gold).v_measure()


def span_scores(predicted: Labellings, gold: Labellings) -> dict[str, float]:
    """Precision, recall and F1 of exact spans, as conlleval and seqeval count them.

    Each run of a label without a prefix, such as `GENE`, is a span. One that unknown gold labels leave open is skipped.
    """
    _check(predicted, gold)
    names = spans.with_prefixes({str(label) for label in chain(*predicted, *gold) if is_known(label)})
    predicted, gold = (
        [[names.get(str(label), label) if is_known(label) else label for label in labels] for labels in each]
        for each in (predicted, gold)
    )
    return _span_summary(_span_tally(predicted, gold))


def span_counts(predicted: Sequence[Any], gold: Sequence[Any]) -> tuple[int, ...]:
    """How many spans of one example are right, gold and predicted."""
    return tuple(counts.total() for counts in _span_tally([predicted], [gold]))


def scored_spans(predicted: Sequence[Any], gold: Sequence[Any]) -> list[set[tuple[int, int, str]]]:
    """One example's gold spans and its predicted ones, without those that unknown gold labels leave open."""
    known = [is_known(label) for label in gold]
    true = spans.find([label if ok else spans.OUTSIDE for label, ok in zip(gold, known, strict=True)])
    return [{span for span in each if _is_decided(span, gold, known)} for each in (true, spans.find(predicted))]


def attachment_scores(predicted: Labellings, gold: Labellings, tags: Labellings | None = None) -> dict[str, float]:
    """The share of right heads among all words and among those not tagged PUNCT, and of sentences with none wrong."""
    scores = {"attachment": accuracy(predicted, gold)}
    if tags is not None:
        of_words = [
            [None if tag == "PUNCT" else head for head, tag in zip(*pair, strict=True)]
            for pair in zip(gold, tags, strict=True)
        ]
        if "PUNCT" in chain.from_iterable(tags) and any(map(is_known, chain.from_iterable(of_words))):
            scores["no punctuation"] = accuracy(predicted, of_words)
    right = (
        [guess == truth for guess, truth in zip(*pair, strict=True) if is_known(truth)]
        for pair in zip(predicted, gold, strict=True)
    )
    return scores | {"whole sentences": float(np.mean([all(sentence) for sentence in right if sentence]))}


def attachment_report(predicted: Labellings, gold: Labellings, tags: Labellings) -> Evaluation:
    """`attachment_scores`, with a row for each tag."""
    summary, words, right = attachment_scores(predicted, gold, tags), Counter(), Counter()
    for guess, truth, tag in zip(*map(chain.from_iterable, (predicted, gold, tags)), strict=True):
        if tag is not None and is_known(truth):
            words[tag] += 1
            right[tag] += guess == truth
    return Evaluation(summary, Records(TagScores(tag, right[tag] / words[tag], words[tag]) for tag in sorted(words)))


def alignment_scores(predicted: Labellings, sure: Labellings, possible: Labellings | None = None) -> dict[str, float]:
    """The alignment error rate and its parts (Och and Ney 2003), from the links of each pair. Sure links are possible.

    >>> alignment_scores([[(0, 0), (1, 1)]], [[(0, 0), (2, 2)]], [[(1, 1)]])
    {'1 - AER': 0.75, 'AER': 0.25, 'precision': 1.0, 'recall': 0.5}
    """
    if not len(predicted) == len(sure) == len(possible or sure):
        raise InputError(f"there are predicted links for {len(predicted)} pairs, and gold ones for another number")
    found, needed, allowed = (
        {(number, *link) for number, links in enumerate(each) for link in links}
        for each in (predicted, sure, possible or ())
    )
    right, recalled = len(found & (needed | allowed)), len(found & needed)
    score = (right + recalled) / max(len(found) + len(needed), 1)
    shares = {"precision": right / max(len(found), 1), "recall": recalled / max(len(needed), 1)}
    return {"1 - AER": score, "AER": 1 - score} | shares


class _Tally(NamedTuple):
    """Counts of tokens for each label, or of spans for each type."""

    right: Counter
    gold: Counter
    predicted: Counter

    def rows(self) -> Records[LabelScores]:
        names = sorted(self.gold | self.predicted, key=lambda name: (len(name) * name.isdecimal(), name))
        return Records(_scores(name, *(counts[name] for counts in self)) for name in names)

    def total(self) -> LabelScores:
        return _scores("", *(counts.total() for counts in self))


class _Confusion(NamedTuple):
    """How often each predicted label meets each gold one. Labels are compared by name."""

    guesses: list[str]
    truths: list[str]
    counts: np.ndarray

    @classmethod
    def of(cls, predicted: Labellings, gold: Labellings, weights: Weights = None) -> "_Confusion":
        _check(predicted, gold)
        truths = Column.of(label if is_known(label) else None for label in chain.from_iterable(gold))
        known = truths.array(lambda label: label is not None, bool)
        guesses, truths = Column.of(chain.from_iterable(predicted))[known].map(str), truths[known].map(str)
        width = len(truths.values)
        of_tokens = None if weights is None else np.repeat(weights, list(map(len, gold)))[known]
        counts = np.bincount(guesses.ids * width + truths.ids, of_tokens, len(guesses.values) * width)
        if not counts.any():
            raise InputError("every example with gold labels has the weight 0")
        return cls(guesses.values, truths.values, counts.reshape(-1, width))

    def mapped(self) -> "_Confusion":
        return self._replace(guesses=[self.truths[truth] for truth in self.counts.argmax(1)])

    def tally(self) -> _Tally:
        tally = _Tally(Counter(), Counter(), Counter())
        for row, column in np.argwhere(self.counts).tolist():
            guess, truth, count = self.guesses[row], self.truths[column], self.counts[row, column].item()
            tally.right[truth] += count * (guess == truth)
            tally.gold[truth] += count
            tally.predicted[guess] += count
        return tally

    def many_to_one(self) -> float:
        return float(self.counts.max(1).sum() / self.counts.sum())

    def v_measure(self) -> float:
        joint = self.counts / self.counts.sum()
        separate = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
        return float(2 * (separate - _entropy(joint)) / separate) if separate > 1e-12 else 1.0


def _scores(name: str, right: int, gold: int, predicted: int) -> LabelScores:
    precision, recall = right / (predicted or 1), right / (gold or 1)
    return LabelScores(name, precision, recall, 2 * right / (gold + predicted or 1), gold, predicted)


def _span_tally(predicted: Labellings, gold: Labellings, weights: Weights = None) -> _Tally:
    tally = _Tally(Counter(), Counter(), Counter())
    for guess, truth, weight in zip(predicted, gold, [1] * len(gold) if weights is None else weights, strict=True):
        true, guessed = scored_spans(guess, truth)
        for counts, found in zip(tally, (true & guessed, true, guessed), strict=True):
            for _, _, kind in found:
                counts.update({kind: weight})
    return tally


def _span_summary(tally: _Tally) -> dict[str, float]:
    total = tally.total()
    return {"span F1": total.F1, "span precision": total.precision, "span recall": total.recall}


def _entropy(probabilities: np.ndarray) -> float:
    return -probabilities[probabilities > 0] @ np.log(probabilities[probabilities > 0])


def _is_decided(span: tuple[int, int, str], truth: Sequence[Any], known: list[bool]) -> bool:
    start, end, _ = span
    may_start_earlier = start > 0 and not known[start - 1] and str(truth[start]).startswith(("I", "M", "E", "L"))
    return all(known[start : end + 1]) and not may_start_earlier


def _check(predicted: Labellings, gold: Labellings) -> None:
    if [len(labels) for labels in predicted] != [len(labels) for labels in gold]:
        raise InputError("the predicted and the gold labels differ in number")
    if not any(map(is_known, chain.from_iterable(gold))):
        raise InputError("there are no gold labels to score against")
