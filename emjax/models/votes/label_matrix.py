"""Votes in numbers, on the host: who named which class where, and what that alone tells of spans and of sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from emjax import tuned
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Label, in_order, mentioned
from emjax.data.votes import members
from emjax.errors import InputError, unknown_name

CONTINUING = ("I", "M", "E", "L")
LAST = ("E", "L", "S", "U")


@dataclass(frozen=True)
class Classes:
    """What sources vote on: the labels themselves or, if those mark spans, `O` and the span types."""

    labels: Sequence[Label]
    are_plain: bool = False  # whatever they look like

    @cached_property
    def tags(self) -> list[spans.Tag] | None:
        return None if self.are_plain else spans.parse(self.labels)

    @cached_property
    def of_label(self) -> Column:
        return Column.of(map(str, self.labels) if self.tags is None else (kind for _, kind in self.tags))

    @property
    def membership(self) -> np.ndarray:
        """[labels, classes], 1 where a label has a class."""
        return np.eye(len(self), dtype=np.float32)[self.of_label.ids]

    @property
    def outside(self) -> int | None:
        """The class of tokens that are in no span."""
        return self.of_label.values.index("") if self.tags and "" in self.of_label.values else None

    def __len__(self) -> int:
        return len(self.of_label.values)

    def read(self, label: Label) -> tuple[str, int]:
        """A voted label's prefix and class, or -1. Sources may mark spans in any scheme."""
        prefix, name = "", str(label)
        if self.tags is not None and (tags := spans.parse([label, *self.labels])):
            prefix, name = tags[0]
        return prefix, self.of_label.values.index(name) if name in self.of_label.values else -1


@dataclass(frozen=True)
class LabelMatrix:
    """One entry for each class that a vote names, in order of token. A set shares one vote among its members."""

    token: np.ndarray
    source: np.ndarray
    voted: np.ndarray  # the class
    amount: np.ndarray
    continues: np.ndarray  # whether the source's span began before this token
    tokens: int
    sources: int
    classes: Classes

    @classmethod
    def of(cls, data: Dataset, sources: Sequence[str], classes: Classes) -> Self:
        """Sources that are not listed share one further number."""
        votes, number = data.cast_votes, {source: number for number, source in enumerate(sources)}
        named = []
        for index, vote in enumerate(votes.label.values):
            read = {label: classes.read(label) for label in in_order(mentioned(vote))}
            if strange := [str(label) for label, (_, found) in read.items() if found < 0]:
                first = votes.label.first(index)
                cause = unknown_name("label", strange[0], map(str, classes.labels))
                source = votes.sources[votes.source.ids[first]]
                raise InputError(f"{data.where_token(votes.token[first])}: source {source!r} votes for the {cause}")
            named.append({found: prefix for prefix, found in read.values()})
        sizes = np.array([len(classes) for classes in named], int)
        vote, member = (
            members(np.append([0], sizes.cumsum()), votes.label.ids)
            if (sizes > 1).any()
            else (np.s_[:], votes.label.ids)
        )
        token, voted = votes.token[vote], np.array([found for each in named for found in each], np.int32)[member]
        continues = np.zeros(len(token), bool)
        if classes.tags is not None and len(token):
            prefixes = Column([prefix for each in named for prefix in each.values()], member)
            continues = _continuing(data, token, votes.source.ids[vote] * len(classes) + voted, prefixes)
        source = votes.source.array(lambda name: number.get(name, len(sources)), np.int32)[vote]
        amount = np.repeat(1 / sizes, sizes).astype(float)[member]
        return cls(token, source, voted, amount, continues, data.token_count, len(sources) + 1, classes)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append([0], np.bincount(self.token, minlength=self.tokens).cumsum()).astype(np.int32)

    @cached_property
    def cell(self) -> np.ndarray:
        """Each entry's source and class in one number."""
        return self.source * len(self.classes) + self.voted

    @cached_property
    def sparse(self) -> "scipy.sparse.csr_array":
        """The amounts [tokens, cells]."""
        return scipy.sparse.csr_array(
            (self.amount, self.cell, self.offsets), (self.tokens, self.sources * len(self.classes))
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """[sources, classes]: how often each source names each class."""
        return self.sparse.sum(0).reshape(self.sources, -1)

    def tally(self, weights: np.ndarray) -> np.ndarray:
        """[tokens, classes]: the summed weights of the sources that name each class."""
        amounts = (self.amount * weights[self.source], self.voted, self.offsets)
        return scipy.sparse.csr_array(amounts, (self.tokens, len(self.classes))).toarray()

    def span_layout(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which tokens lie in no span, and which go on with the span of the token before.

        Overlapping spans form a run. A token of a run is left out if the sources that mark the run but skip the token
        clearly outweigh those that mark it.
        """
        inside = self.voted != self.classes.outside
        token, source = self.token[inside], self.source[inside]
        goes_on = np.bincount(self.token[self.continues], minlength=self.tokens) > 0
        run = np.cumsum(~goes_on)
        marking = np.bincount(token, (self.amount * weights[self.source])[inside], self.tokens)
        runs, takers = np.divmod(np.unique(run[token] * self.sources + source), self.sources)
        skipping = np.bincount(runs, weights[takers], self.tokens + 1)[run] - marking
        outside = (marking == 0) | (skipping - marking > tuned.OUTVOTED_BY + 1e-6)
        return outside, goes_on & ~np.roll(outside, 1)


def _continuing(data: Dataset, token: np.ndarray, cell: np.ndarray, prefixes: Column) -> np.ndarray:
    """Whether each vote goes on from its source's vote for that type on the token before. A stray I opens a span."""
    example = np.searchsorted(data.offsets, token, side="right")
    key = cell.astype(np.int64) * (data.token_count + len(data) + 1) + token + example
    is_open = ~prefixes.array(lambda prefix: prefix in LAST, bool)
    return prefixes.array(lambda prefix: prefix in CONTINUING, bool) & np.isin(key - 1, key[is_open])


def are_rules(matrix: LabelMatrix, polled: int) -> np.ndarray:
    """Whether each source keeps to a few classes, or never says `O`, though a worker with as many votes would not."""
    counts = matrix.counts
    overall, one_sided = counts.sum(0), (counts > 0).mean(1) <= 0.5
    if (outside := matrix.classes.outside) is not None:
        overall[outside] += polled - len(np.unique(matrix.token))
        one_sided |= counts[:, outside] == 0
    elif (unnamed := overall == 0).any():
        overall[unnamed] += (polled - len(np.unique(matrix.token))) / unnamed.sum()
    named = (counts > 0) @ overall / max(overall.sum(), 1)
    choices = scipy.special.comb(len(overall), (counts > 0).sum(1))  # any of these would have looked as odd
    return one_sided & (named ** counts.sum(1) < tuned.RULE_CHANCE / choices)


def starting_weights(matrix: LabelMatrix, is_rule: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """How much each source counts in the vote from which EM starts.

    Where a narrow rule meets a broad one, it is most often the exception to it, so a rule's weight falls with its
    coverage. Gold labels, as the classes that each token is `allowed`, multiply a source's weight by its odds on them.
    """
    cast = matrix.counts.sum(1) + 1
    weight = np.where(is_rule, np.median(cast[is_rule]) / cast, 1) if is_rule.any() else np.ones(len(cast))
    if allowed is None:
        return weight
    judged, right = matrix.amount * ~allowed[matrix.token].all(1), allowed[matrix.token, matrix.voted]
    hits, misses = (np.bincount(matrix.source, judged * outcome, len(weight)) for outcome in (right, ~right))
    return weight * (hits + 1) / (misses + 1)


def shared_weights(matrix: LabelMatrix, polled: int, threshold: float, is_rule: np.ndarray) -> np.ndarray:
    """One unit of weight for each source, which it shares with its near-copies.

    Rules that fire together are copies. Workers may instead be experts, who agree because they are right.
    """
    first, second = _close_pairs(matrix, polled, threshold)
    graph = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), (matrix.sources,) * 2)
    group = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    of_workers = np.setdiff1d(group[first], group[is_rule])
    of_experts = [each for each in of_workers if not _share_mistakes(matrix, group, each)]
    return 1 / (1 + np.bincount(first[~np.isin(group[first], of_experts)], minlength=matrix.sources))


def _close_pairs(matrix: LabelMatrix, polled: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The sources whose agreements, over the geometric mean of their vote counts, reach `threshold`.

    They must also agree well beyond chance (Cohen's kappa), since all agree when one class is nearly everything.
    """
    counts = matrix.counts
    choices, classes = matrix.sparse.sqrt(), len(matrix.classes)
    meetings = (choices.T @ choices).tocoo()
    same = meetings.row % classes == meetings.col % classes
    pairs = (meetings.row[same] // classes, meetings.col[same] // classes)
    agreements = scipy.sparse.csr_array((meetings.data[same], pairs), (matrix.sources,) * 2).tocoo()
    totals = counts.sum(1)
    # The extra vote keeps two workers who met once from being copies.
    most = np.sqrt(totals[agreements.row] * totals[agreements.col]) + 1
    close = (agreements.data >= threshold * most) & (agreements.row != agreements.col)
    first, second, agreed, most = agreements.row[close], agreements.col[close], agreements.data[close], most[close]
    by_chance = (counts[first] * counts[second]).sum(1) / max(polled, 1)
    beyond_chance = agreed - by_chance >= tuned.LEAST_KAPPA * (most - by_chance)
    return first[beyond_chance], second[beyond_chance]


def _share_mistakes(matrix: LabelMatrix, group: np.ndarray, suspect: int) -> bool:
    """Whether a group of sources is wrong together.

    Where it is unanimous and wrong, the other groups dissent together. Where it is right, they dissent independently.
    """
    classes = len(matrix.classes)
    token, entry = members(matrix.offsets, np.unique(matrix.token[group[matrix.source] == suspect]))
    source, voted = matrix.source[entry], matrix.voted[entry]
    own = group[source] == suspect
    tally = np.bincount((token * classes + voted)[own], minlength=(token[-1] + 1) * classes).reshape(-1, classes)
    verdict, unanimous = tally.argmax(1), (tally > 0).sum(1) == 1
    token, source, voted = (each[~own & unanimous[token]] for each in (token, source, voted))

    dissent, situation = voted != verdict[token], np.unique(source * classes + verdict[token], return_inverse=True)[1]
    surprise = dissent - (np.bincount(situation, dissent) / np.bincount(situation))[situation]
    by_group = scipy.sparse.csr_array((surprise, (token, group[source])), (len(tally), len(group)))
    together = by_group.sum(1) ** 2 - by_group.power(2).sum(1)
    evidence, error = together.sum(), np.linalg.norm(together)
    # Sources that never differ need less to convict them, and nothing if there are no others to ask.
    return bool(evidence >= error if unanimous.all() else evidence > tuned.COPY_EVIDENCE * error)
