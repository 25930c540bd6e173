"""How each source behaves, and which examples are most worth labelling by hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.errors import InputError
from emjax.models.votes.ballots import Ballots, Classes


class SourceRow(NamedTuple):
    """One source, in tokens. A span label is right if its type is. A share of nothing is NaN."""

    source: str
    votes: int
    coverage: float  # the share of the polled tokens that it votes on
    overlap: float  # the share of its votes that meet another source's
    conflict: float  # and that meet a different one
    precision: float  # the share of its votes that the model believes
    recall: float  # of the tokens in the classes that it ever names, the share that it finds
    gold_precision: float  # the same two by the labels in the data
    gold_recall: float


class SourceTable(tuple[SourceRow, ...]):
    """Rows that print as a table. `pandas.DataFrame(table)` works too."""

    def __repr__(self) -> str:
        has_gold = any(row.gold_recall >= 0 or row.gold_precision >= 0 for row in self)
        fields = SourceRow._fields[2 : None if has_gold else -2]
        lines = [["source", "votes", *(field.replace("_", " ") for field in fields)]]
        for row in self:
            shares = ("-" if np.isnan(share) else f"{100 * share:.1f}" for share in row[2 : 2 + len(fields)])
            lines.append([row.source if row.source.isprintable() else repr(row.source), f"{row.votes:,}", *shares])
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)


class Doubt(NamedTuple):
    example: int
    expected_errors: float


def source_table(data: Dataset, labels: Sequence[Label], marginals: np.ndarray) -> SourceTable:
    """The table for the data's votes, given a model's `marginals` [tokens, labels]."""
    if not (votes := data.votes):
        raise InputError("there are no votes to describe")
    names, classes = sorted(votes.sources), Classes(labels)
    ballots, evidence = Ballots.of(data, names, classes), data.replace(dictionary=None).evidence(labels)
    membership = classes.membership
    gold = np.where(evidence.known[:, None] >= 0, membership[evidence.known], 0)[evidence.row]
    named = ballots.counts > 0

    def per_source(values: np.ndarray) -> np.ndarray:
        return np.bincount(ballots.source, ballots.amount * values, ballots.sources)

    def judged(truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A set is right if it holds the truth, so its members count in full.
        right = np.bincount(ballots.source, truth[ballots.token, ballots.voted], ballots.sources)
        return right / per_source(truth.sum(1)[ballots.token]), right / (named @ truth[votes.polled].sum(0))

    tally = ballots.tally(np.ones(ballots.sources))
    voters, cast = tally.sum(1)[ballots.token], per_source(np.ones(len(ballots.token)))
    disputed = voters - tally[ballots.token, ballots.voted] > 1 - ballots.amount + 1e-6
    with np.errstate(invalid="ignore"):
        meetings = [per_source(voters > 1.5) / cast, per_source(disputed) / cast]
        shares = np.transpose([cast / votes.polled.sum(), *meetings, *judged(marginals @ membership), *judged(gold)])
    return SourceTable(SourceRow(name, round(cast[i]), *shares[i].tolist()) for i, name in enumerate(names))


def most_doubtful(data: Dataset, marginals: np.ndarray, count: int) -> list[Doubt]:
    """The examples with the most expected errors among their unlabelled tokens, worst first."""
    if count < 0:
        raise InputError(f"the number of examples is at least 0, not {count}")
    errors = data.per_example(np.maximum(1 - marginals.max(1), 0) * ~data.annotated)
    return [Doubt(int(i), float(errors[i])) for i in np.argsort(-errors, kind="stable")[:count] if errors[i] > 0]


def describe_doubts(data: Dataset, doubts: Sequence[Doubt]) -> str:
    """A line for each example: its expected errors, its place, and how it begins."""
    lines = ["expected errors  example"]
    for example, errors in doubts:
        words = data[[example]].tokens()[0] if data.kind == "words" else []
        text = "".join(c if c.isprintable() else " " for c in " ".join(filter(None, words))[:80])
        lines.append(f"{errors:15.2f}  {data.where(example)}" + (f": {text}" if text else ""))
    return "\n".join(lines)
