"""Where a model's predictions differ from the labels, and which sources voted there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from emjax import metrics
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.formats.text import CutText, gaps_of
from emjax.data.labels import UNKNOWN, Label, is_known
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank, tags_of
from emjax.errors import InputError

CONTEXT = 8  # tokens on each side
Span = tuple[int, int, str]
Difference = tuple[str, str, list[Span], list[Span]]  # the kind, the group, what is gold and what is predicted


class Marked(NamedTuple):
    """A label on the tokens from `start` up to `end`."""

    label: str
    text: str
    start: int
    end: int


class Mistake(NamedTuple):
    """One stretch of an example, the tokens from `start` up to `end`, on which the model is wrong."""

    kind: str  # for spans "missed", "false", "mistyped" or "boundary"; for other labels "wrong"
    group: str  # the kind with its labels, such as "missed PER" or "LOC taken for ORG"
    example: int
    place: str
    start: int
    end: int
    before: str
    text: str
    after: str
    gold: list[Marked]
    predicted: list[Marked]
    votes: dict[str, list[Marked]]  # of each source that voted on any of these tokens


def find(predicted: Sequence[Sequence[Label]], data: Dataset, scores: metrics.Evaluation) -> list[Mistake]:
    """The mistakes that `scores` counts. The commonest kind comes first, and in it the commonest group and text."""
    if is_parallel(data):
        raise InputError("mistakes are listed for taggers and parsers, not for aligners")
    gold, are_spans = data.labels(), "span F1" in scores.summary
    if "many-to-one" in scores.summary and "accuracy" not in scores.summary:
        predicted = _as_gold_labels(predicted, gold)
    found, tags = [], data.split(tags_of(data).tolist())
    examples = zip(predicted, gold, texts_of(data), data.cast_votes.records(data.offsets), strict=True)
    for number, (guess, truth, cut, votes) in enumerate(examples):
        if is_treebank(data):
            differences = _wrong_heads(guess, truth, cut.words(), tags[number])
        else:
            differences = _wrong_spans(guess, truth) if are_spans else _wrong_runs(guess, truth)
        if listed := list(differences):
            voted = {source: _voted(cast, are_spans) for source, cast in sorted((votes or {}).items())}
            found += [_mistake(each, number, data.where(number), cut, voted) for each in listed]
    kinds, groups = Counter(each.kind for each in found), Counter(each.group for each in found)
    texts = Counter((each.group, each.text) for each in found)
    return sorted(
        found, key=lambda m: (-kinds[m.kind], m.kind, -groups[m.group], m.group, -texts[m.group, m.text], m.text)
    )


def texts_of(data: Dataset) -> list[CutText]:
    """Each example as it was written, as far as that is known. A token that is no word is shown as its position."""
    if data.kind == "words":
        words = data.words().map(lambda word: UNKNOWN if word is None else word).tolist()
    else:
        words = list(map(str, np.arange(data.token_count) - np.repeat(data.offsets[:-1], data.lengths)))
    gaps = gaps_of(data).map(lambda gap: " " if gap is None else gap).tolist()
    return [CutText.joining(own, between[1:]) for own, between in zip(data.split(words), data.split(gaps), strict=True)]


def _wrong_spans(guess: Sequence[Label], truth: Sequence[Any]) -> Iterator[Difference]:
    """Wrong spans that overlap are one mistake."""
    true, guessed = metrics.scored_spans(guess, truth)
    clusters: list[list[Span]] = []
    for span in sorted(true ^ guessed):
        if not clusters or span[0] >= max(end for _, end, _ in clusters[-1]):
            clusters.append([])
        clusters[-1].append(span)
    for cluster in clusters:
        gold, predicted = ([span for span in cluster if span in side] for side in (true, guessed))
        if not gold or not predicted:
            kind = "missed" if gold else "false"
            yield kind, f"{kind} {cluster[0][2]}", gold, predicted
        elif len({span[:2] for span in cluster}) == 1:
            yield "mistyped", f"{gold[0][2]} taken for {predicted[0][2]}", gold, predicted
        else:
            yield "boundary", f"wrong boundary of {gold[0][2]}", gold, predicted


def _wrong_runs(guess: Sequence[Label], truth: Sequence[Any]) -> Iterator[Difference]:
    """Neighbouring tokens that are wrong in the same way are one mistake."""
    pairs = ((str(right), str(own)) if is_known(right) else None for right, own in zip(truth, guess, strict=True))
    for start, end, (right, own) in _runs(pairs):
        if right != own:
            yield "wrong", f"{right} taken for {own}", [(start, end, right)], [(start, end, own)]


def _wrong_heads(guess: Sequence[Any], truth: Sequence[Any], words: list[str], tags: list[Any]) -> Iterator[Difference]:
    heads = ["root", *(f"{word} ({number})" for number, word in enumerate(words, 1))]
    for at, (right, own, tag) in enumerate(zip(truth, guess, tags, strict=True)):
        if is_known(right) and right != own:
            yield "wrong", f"wrong head of {tag or 'a word'}", [(at, at + 1, heads[right])], [(at, at + 1, heads[own])]


def _as_gold_labels(predicted: Sequence[Sequence[Label]], gold: Sequence[Sequence[Any]]) -> list[list[Label]]:
    """Each cluster is called by the label that it meets most."""
    met: dict[Label, Counter] = defaultdict(Counter)
    for pair in zip(predicted, gold, strict=True):
        for own, right in zip(*pair, strict=True):
            met[own][right if is_known(right) else UNKNOWN] += is_known(right)
    names = {own: counts.most_common(1)[0][0] for own, counts in met.items()}
    return [[names[own] for own in labels] for labels in predicted]


def _voted(cast: Sequence[Any], are_spans: bool) -> list[Span]:
    """A source's votes on one example as spans or runs. A vote for a set has its labels joined by bars."""
    sets = [[] if vote is None else list(map(str, vote if isinstance(vote, list) else [vote])) for vote in cast]
    if not are_spans:
        return list(_runs("|".join(names) or None for names in sets))
    sets = [[name for name in names if name != spans.OUTSIDE] for names in sets]
    types = ("|".join(dict.fromkeys(name[2:] for name in names)) for names in sets)
    return sorted(
        spans.find([own[0][:2] + kind if own else spans.OUTSIDE for own, kind in zip(sets, types, strict=True)])
    )


def _runs(values: Iterable[Any]) -> Iterator[tuple[int, int, Any]]:
    """The runs (start, end, value) of equal values other than None."""
    end = 0
    for value, run in groupby(values):
        start, end = end, end + len(list(run))
        if value is not None:
            yield start, end, value


def _mistake(difference: Difference, example: int, place: str, cut: CutText, votes: dict[str, list[Span]]) -> Mistake:
    kind, group, gold, predicted = difference
    start, end = min(span[0] for span in gold + predicted), max(span[1] for span in gold + predicted)
    tokens = cut.tokens

    def marked(listed: list[Span]) -> list[Marked]:
        near = (span for span in listed if span[0] < end and start < span[1])
        return [
            Marked(label, cut.text[tokens[first][0] : tokens[last - 1][1]], first, last) for first, last, label in near
        ]

    left, right = tokens[start][0], tokens[end - 1][1]
    before = "... " * (start > CONTEXT) + cut.text[tokens[max(start - CONTEXT, 0)][0] : left]
    after = cut.text[right : tokens[min(end + CONTEXT, len(tokens)) - 1][1]] + " ..." * (end + CONTEXT < len(tokens))
    voted = {source: near for source, listed in votes.items() if (near := marked(listed))}
    texts = before, cut.text[left:right], after
    return Mistake(kind, group, example, place, start, end, *texts, marked(gold), marked(predicted), voted)
