"""Scores of predicted labels against gold ones, from 0 to 1. Each takes one list of labels for each example.

A token whose gold label is not one known label is skipped.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.labels import Label
from emjax.errors import InputError

Labellings = Sequence[Sequence[Any]]


def accuracy(predicted: Labellings, gold: Labellings) -> float:
    guesses, truths = _scored(predicted, gold)
    return float(np.mean(guesses.array(str) == truths.array(str)))


def many_to_one(predicted: Labellings, gold: Labellings) -> float:
    """Accuracy after giving each predicted state the gold label that it meets most."""
    return float(_joint(predicted, gold).max(1).sum())


def v_measure(predicted: Labellings, gold: Labellings) -> float:
    """The harmonic mean of homogeneity and completeness (Rosenberg and Hirschberg 2007)."""
    joint = _joint(predicted, gold)
    separate = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
    return float(2 * (separate - _entropy(joint)) / separate) if separate > 1e-12 else 1.0


def span_scores(predicted: Labellings, gold: Labellings) -> dict[str, float]:
    """Precision, recall and F1 of exact spans. A span that unknown gold labels leave open is skipped."""
    _scored(predicted, gold)
    found = wanted = right = 0
    for guess, truth in zip(predicted, gold, strict=True):
        known = [_is_known(label) for label in truth]
        true = spans.find([label if ok else spans.OUTSIDE for label, ok in zip(truth, known, strict=True)])
        true, guessed = (
            {span for span in each if _is_decided(span, truth, known)} for each in (true, spans.find(guess))
        )
        found, wanted, right = found + len(guessed), wanted + len(true), right + len(guessed & true)
    return {
        "span F1": 2 * right / max(found + wanted, 1),
        "span precision": right / max(found, 1),
        "span recall": right / max(wanted, 1),
    }


def attachment_scores(predicted: Labellings, gold: Labellings, tags: Labellings | None = None) -> dict[str, float]:
    """The share of right heads among all words and among those not tagged PUNCT, and of sentences with none wrong."""
    scores = {"attachment": accuracy(predicted, gold)}
    if tags is not None:
        of_words = [
            [None if tag == "PUNCT" else head for head, tag in zip(*pair, strict=True)]
            for pair in zip(gold, tags, strict=True)
        ]
        if "PUNCT" in chain.from_iterable(tags) and any(map(_is_known, chain.from_iterable(of_words))):
            scores["no punctuation"] = accuracy(predicted, of_words)
    right = (
        [guess == truth for guess, truth in zip(*pair, strict=True) if _is_known(truth)]
        for pair in zip(predicted, gold, strict=True)
    )
    return scores | {"whole sentences": float(np.mean([all(sentence) for sentence in right if sentence]))}


def evaluate(predicted: Labellings, gold: Labellings, labels: Sequence[Label]) -> dict[str, float]:
    """The scores that fit a model with these labels, the most telling first."""
    _, truths = _scored(predicted, gold)
    clustering = {"many-to-one": many_to_one(predicted, gold), "V-measure": v_measure(predicted, gold)}
    if not set(map(str, truths.values)) & set(map(str, labels)):
        return clustering
    scores = {"accuracy": accuracy(predicted, gold)}
    if spans.parse(labels):
        return span_scores(predicted, gold) | scores
    # Numbered states may or may not have been tied to the gold ids.
    return scores | clustering if all(isinstance(label, int) for label in labels) else scores


def _entropy(probabilities: np.ndarray) -> float:
    return -probabilities[probabilities > 0] @ np.log(probabilities[probabilities > 0])


def _is_decided(span: tuple[int, int, str], truth: Sequence[Any], known: list[bool]) -> bool:
    start, end, _ = span
    may_start_earlier = start > 0 and not known[start - 1] and str(truth[start]).startswith(("I", "E", "L"))
    return all(known[start : end + 1]) and not may_start_earlier


def _is_known(label: Any) -> bool:
    return isinstance(label, str | int | np.integer)


def _scored(predicted: Labellings, gold: Labellings) -> tuple[Column, Column]:
    if [len(labels) for labels in predicted] != [len(labels) for labels in gold]:
        raise InputError("the predicted and the gold labels differ in number")
    truths = Column.of(label if _is_known(label) else None for label in chain.from_iterable(gold))
    known = truths.array(lambda label: label is not None, bool)
    if not known.any():
        raise InputError("there are no gold labels to score against")
    return Column.of(chain.from_iterable(predicted))[known], truths[known]


def _joint(predicted: Labellings, gold: Labellings) -> np.ndarray:
    guesses, truths = _scored(predicted, gold)
    width = len(truths.values)
    counts = np.bincount(guesses.ids * width + truths.ids, minlength=len(guesses.values) * width)
    return counts.reshape(-1, width) / len(truths)
