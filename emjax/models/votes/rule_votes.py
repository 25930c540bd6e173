"""Weighing rules on items against a model of the text that learned from them.

A rule is a function of the text, so its vote is not fresh evidence as a worker's is. The text model has mastered a
broad rule, and has smoothed away its mistakes. It has barely met a narrow one, which is often the exception.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from emjax import tuned
from emjax.data.dataset import Dataset
from emjax.models.votes.label_matrix import LabelMatrix
from emjax.models.votes.model import VoteModel


@dataclass(frozen=True)
class RuleVotes:
    """The votes on the training items, and the vote model's view of them."""

    matrix: LabelMatrix
    is_rule: np.ndarray  # [sources]
    shares: np.ndarray  # [sources]: under 1 for near-copies
    weights: np.ndarray  # [items]
    posteriors: np.ndarray  # [items, classes]
    annotated: np.ndarray  # [items]
    is_silent: np.ndarray  # [items]: whether the silence of all sources counts as a vote
    whole: "RuleVotes | None" = None  # if these items are one shard: a sample of all, which says how broad a rule is

    @classmethod
    def of(cls, model: VoteModel, data: Dataset, posteriors: np.ndarray, whole: "RuleVotes | None" = None) -> Self:
        sources = np.asarray(model.is_rule), np.asarray(model.weights)
        matrix = model.label_matrix(data)
        is_silent = data.cast_votes.polled & (np.diff(matrix.offsets) == 0) & (model.silent_vote is not None)
        return cls(matrix, *sources, data.weights, posteriors, data.annotated, is_silent, whole)

    @property
    def have_the_last_word(self) -> bool:
        """Whether some items that count have votes from rules alone, and no label."""
        return bool(self.weights @ (self.only_rules & ~self.annotated) > 0)

    @cached_property
    def only_rules(self) -> np.ndarray:
        """[items]: whether a rule voted on it, and no worker."""
        return np.asarray(self.matrix.tally(1.0 * self.is_rule).any(1) & ~self.matrix.tally(1.0 * ~self.is_rule).any(1))

    def emphasis(self, evenly: bool = False) -> np.ndarray:
        """[items]: weights that keep the items of broad rules from drowning those of narrow ones.

        An item counts only as far as the votes settle it, so that the text model can settle the rest. If
        `evenly`, all rules weigh the same, which suits a model that can generalise from a few items.
        """
        whole = self.whole or self
        per_vote = self.shares * whole._cast ** (-1 if evenly else -0.5)
        usual = np.average(whole.matrix.tally(per_vote).sum(1), weights=whole.weights * whole.only_rules)
        ranked = np.sort(np.pad(self.posteriors, ((0, 0), (1, 0))))
        margin = np.maximum(ranked[:, -1] - ranked[:, -2], 0.01)
        emphasis = np.where(self.only_rules, margin * self.matrix.tally(per_vote).sum(1) / usual, 1)
        return np.where(self.annotated, 1, np.where(self.is_silent, whole._weight_of_silence, emphasis))

    @cached_property
    def _weight_of_silence(self) -> float:
        """Rules miss many items of their classes, so a class without a rule gets no more weight than one with."""
        named, silent = (self.matrix.counts.sum(0) > 0).sum(), self.weights @ self.is_silent
        return min(self.weights @ self.only_rules * (len(self.matrix.classes) - named) / (named * max(silent, 1e-9)), 1)

    def source_weights(self, text: np.ndarray) -> np.ndarray:
        """[sources]: the nats that a rule's vote adds to the scores of the text model, whose marginals are `text`."""
        matrix, scores, targets = self.matrix, _log(text), self.posteriors
        doubt = scores.max(1) - scores[np.arange(len(scores)), targets.argmax(1)]
        counted = self.weights[matrix.token] > 0
        unlearned = np.zeros(matrix.sources)
        for rule in np.intersect1d(np.flatnonzero(self.is_rule), matrix.source[counted]):
            unlearned[rule] = np.quantile(doubt[matrix.token[counted & (matrix.source == rule)]], tuned.RULE_KEPT)
        return self.shares * unlearned + self.spread(tuned.RULE_EVIDENCE)

    def spread(self, evidence: float) -> np.ndarray:
        """[sources]: what a vote adds if each rule has this many nats for all its votes, as far as it is believed."""
        believed = (self._per_source(self.posteriors[self.matrix.token, self.matrix.voted]) + 1) / self._cast
        return self.shares * believed * evidence / self._cast

    @cached_property
    def _cast(self) -> np.ndarray:
        return self._per_source(1) + 1

    def _per_source(self, per_vote: np.ndarray | float) -> np.ndarray:
        matrix = self.matrix
        return np.bincount(matrix.source, per_vote * matrix.amount * self.weights[matrix.token], matrix.sources)


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-30))
