"""What each source of supervision is worth: by validation during a fit, and by its votes on any data."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.display import Records, counted
from emjax.errors import InputError
from emjax.models.votes.label_matrix import Classes, LabelMatrix


class Trial(NamedTuple):
    """One way of training, and its score on labels that it had not seen."""

    name: str  # a name that begins with "+" adds that source to the last trial that was kept
    score: float
    kept: bool


class Assessment(NamedTuple):
    """What each source of supervision was worth, and the score to expect on new data like the labelled data."""

    measure: str  # "accuracy" or "span F1"
    expected: float
    error: float  # the standard error of `expected`
    tokens: int  # how many labels were held out
    trials: Sequence[Trial]

    def __repr__(self) -> str:
        lines, best = [f"{self.measure} on {counted(self.tokens, 'held-out label')}:"], None
        width = max(len(trial.name) for trial in self.trials)
        for name, score, kept in self.trials:
            gain = "" if best is None else f"  {100 * (score - best):+5.1f}"
            lines.append(f"  {name:{width}}  {100 * score:5.1f}{gain}{'' if kept else '  not used'}")
            best = score if kept else best
        lines.append(f"expected {self.measure} on new data: {100 * self.expected:.1f} +/- {100 * self.error:.1f}")
        return "\n".join(lines)


class SourceRow(NamedTuple):
    """One source, in tokens. A span label is right if its type is. A share of nothing is NaN."""

    source: str
    votes: int
    coverage: float  # the share of the polled tokens that it votes on
    overlap: float  # the share of its votes that meet another source's
    conflict: float  # and that meet a different one
    precision: float  # the share of its votes that are right, judged by those that meet a label or another source
    recall: float  # of the tokens in the classes that it ever names, the share that it finds; judged likewise
    gold_precision: float  # the same two, counted on the labels alone
    gold_recall: float
    score_without: float = math.nan  # the model's main score on the labels, if it does not hear this source
    worth: float = math.nan  # how much higher the score is with it

    unprinted = ("gold_precision", "gold_recall")  # type: ignore[misc]


def source_table(data: Dataset, labels: Sequence[Label], marginals: np.ndarray) -> Records[SourceRow]:
    """The table for the data's votes, given a model's `marginals` [tokens, labels]."""
    if not (votes := data.votes):
        raise InputError("there are no votes to describe")
    # A few lists seldom cover every type that the data's labels have.
    known = set(map(str, labels))
    others = [label for label in data.replace(dictionary=None, votes=None).label_names if str(label) not in known]
    labels, marginals = [*labels, *others], np.pad(marginals, ((0, 0), (0, len(others))))
    names, classes = sorted(votes.sources), Classes(labels)
    matrix, evidence = LabelMatrix.of(data, names, classes), data.replace(dictionary=None).evidence(labels)
    membership = classes.membership
    gold = np.where(evidence.known[:, None] >= 0, membership[evidence.known], 0)[evidence.row]
    named = matrix.counts > 0

    def per_source(values: np.ndarray) -> np.ndarray:
        return np.bincount(matrix.source, matrix.amount * values, matrix.sources)

    def right_out_of(truth: np.ndarray, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For precision and for recall [2, sources]: how many are right, and out of how many."""
        right = np.bincount(matrix.source, truth[matrix.token, matrix.voted] * judged, matrix.sources)
        cast = per_source(truth.sum(1)[matrix.token] * judged)
        found_alone = per_source((truth[matrix.token] * named[matrix.source]).sum(1) * ~judged)
        to_find = named @ truth[votes.polled & (has_gold | tally.any(1))].sum(0) - found_alone
        return np.array([right, right]), np.array([cast, to_find.round(6)])

    tally = matrix.tally(np.ones(matrix.sources))
    voters, cast = tally.sum(1)[matrix.token], per_source(np.ones(len(matrix.token)))
    disputed = voters - tally[matrix.token, matrix.voted] > 1 - matrix.amount + 1e-6
    has_gold = gold.any(1)
    # The model believes any vote that stands alone, so a source is judged only where something else speaks.
    can_be_judged = (voters > 1.5) | has_gold[matrix.token]
    believed = right_out_of(np.where(has_gold[:, None], gold, marginals @ membership), can_be_judged)
    hits, trials = right_out_of(gold, can_be_judged)
    with np.errstate(invalid="ignore"):
        meetings = [per_source(voters > 1.5) / cast, per_source(disputed) / cast]
        estimates = np.clip(np.divide(*believed), *_plausible(hits, trials))
        shares = np.transpose([cast / votes.polled.sum(), *meetings, *estimates, *(hits / trials)])
    return Records(SourceRow(name, round(cast[i]), *shares[i].tolist()) for i, name in enumerate(names))


def with_worth(rows: Records[SourceRow], data: Dataset, score: Callable[[Dataset], float]) -> Records[SourceRow]:
    """The table with the score of the data, as each source's votes in turn are taken out of it."""
    votes, whole = data.cast_votes, score(data)
    without = [
        score(data.with_votes(votes.without([row.source]))) if row.source in votes.sources else whole for row in rows
    ]
    return Records(row._replace(score_without=own, worth=whole - own) for row, own in zip(rows, without, strict=True))


def _plausible(hits: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares that lie within one standard error of what was counted (Wilson's interval)."""
    centre, spread = hits + 0.5, np.sqrt(np.maximum(hits * (trials - hits), 0) / np.maximum(trials, 1e-9) + 0.25)
    return (centre - spread) / (trials + 1), (centre + spread) / (trials + 1)
