"""Votes and text together: the model, and the weights that it gives to rules on items."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.crf import CRF
from emjax.models.taught import TaughtCRF
from emjax.models.votes.base import VotedTokens, Voting
from emjax.models.votes.label_matrix import LabelMatrix
from emjax.models.votes.model import VoteModel, VoteParams
from emjax.module import PyTree
from emjax.structures import Structure


class VotesAndTextParams(NamedTuple):
    votes: VoteParams
    text: Params


class VotesAndText(Model, kw_only=True):
    """P(y | text, votes) is proportional to P(y | text) * P(votes | y). Without votes it is the text model.

    `fit` trains it in two stages: the vote model first, then the text model with its posteriors as targets. The text
    labels what no source voted on and settles disputes. It may add, drop or reshape a span. On an item it may overrule
    broad rules, which it has learned already, but it keeps to the labels that workers voted for.

    Args:
        votes: the vote model.
        text: a conditional model of the labels given the tokens.
        labels: as for `Model`, like `states` and `substates`.
    """

    generative: ClassVar[bool] = False

    votes: VoteModel = VoteModel()
    text: Model = CRF()
    # [sources + 1]: what a rule's vote on an item adds to the scores, in place of its likelihood
    source_weights: Any = field(default=None, metadata={"formerly": "say"})
    span_trust: float = field(default=tuned.SPAN_TRUST, repr=False)  # multiplies the scores of votes on spans

    @classmethod
    def of(cls, votes: VoteModel, text: Model) -> Self:
        """From two prepared models with the same labels."""
        return cls(votes=votes, text=text).with_labels_of(text)

    def parts(self) -> tuple[VoteModel, Model]:
        """The two models to train, with this one's settings handed on to them."""
        votes, text = self.votes, self.text
        if text.generative or not isinstance(votes, VoteModel):
            raise InputError("VotesAndText needs a VoteModel, and a conditional model of the text such as a CRF")
        if self.prepared:
            return votes, text
        ordered = self.ordered and text.ordered
        text = text.replace(states=self.states or text.states, substates=max(self.substates, text.substates))
        votes = votes.replace(labels=self.labels or votes.labels or text.labels, ordered=ordered and votes.ordered)
        return votes, text.replace(ordered=ordered)

    def prepare(self, data: Dataset) -> Self:
        if not self.prepared:
            raise InputError("VotesAndText is trained in two stages, so give it to fit, with data that has votes")
        return self

    def encode(self, data: Dataset) -> tuple[PyTree, VotedTokens]:
        return self.text.encode(data), self.votes.encode(data)

    def structure(self, params: VotesAndTextParams, inputs: Inputs) -> Structure:
        text, votes = inputs.tokens
        scores = self.votes.log_prob(params.votes, votes)
        if self.votes.classes.outside is None:
            # Silence taught the text model, which alone can tell the items that the rules miss.
            cast = jnp.zeros(len(scores)).at[votes.entries.position].add(votes.entries.amount)
            scores = jnp.where(cast[:, None] > 0, scores + self.votes.fit_to_votes(votes), 0)
            scores = scores if self.source_weights is None else self._with_source_weights(scores, votes)
        else:
            scores = self.span_trust * (scores + self.votes.fit_to_votes(votes, unvoted_cost=0))
        return self.text.structure(params.text, inputs._replace(tokens=text)).add(self.task.to_states(scores))

    @property
    def packable(self) -> bool:
        return self.text.packable

    def _with_source_weights(self, scores: Array, votes: VotedTokens) -> Array:
        """The scores [T, classes], replaced wherever no worker voted."""
        position, cell, amount = votes.entries
        source, voted = jnp.divmod(cell, scores.shape[1])
        said = jnp.zeros_like(scores).at[position, voted].add(amount * jnp.asarray(self.source_weights)[source])
        workers = jnp.zeros(len(scores)).at[position].add(amount * ~jnp.asarray(self.votes.is_rule)[source])
        return jnp.where(workers[:, None] > 0, scores, said)


def reads_votes(model: Model) -> bool:
    return isinstance(model, Voting | VotesAndText) or (isinstance(model, TaughtCRF) and model.vote_names is not None)


def has_text(data: Dataset) -> bool:
    """Whether the tokens can say anything of the labels, as the names of items cannot."""
    if data.kind != "words":
        return True
    return len(data.words().values) > 1 and (data.lengths.max() > 1 or data.are_texts)


@dataclass(frozen=True)
class RuleVotes:
    """The votes on the training items, and the vote model's view of them.

    A rule is a function of the text, so its vote is not fresh evidence as a worker's is. The text model has mastered a
    broad rule, and has smoothed away its mistakes. It has barely met a narrow one, which is often the exception.
    """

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
        matrix, scores, targets = self.matrix, np.log(np.maximum(text, 1e-30)), self.posteriors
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
