"""Votes and text together."""

from dataclasses import field
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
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
