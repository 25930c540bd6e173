"""Votes in numbers, on the host: who named which class where, and how spans hang together."""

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
