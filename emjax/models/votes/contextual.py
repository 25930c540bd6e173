"""A vote model whose trust in a source depends on the text."""

from dataclasses import field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.encoders import Encoder
from emjax.models.encoders.features import usual_encoder
from emjax.models.starts import short_example
from emjax.models.votes.base import VotedTokens
from emjax.models.votes.model import VoteModel
from emjax.module import PyTree

FIRST_TRUST = 1.0  # log-odds; nearer to certainty the gradient would vanish


class ContextualVoteParams(NamedTuple):
    """Those of a `VoteModel`, which describe a source where it is trusted, and two more."""

    start: Any
    transition: Any
    confusion: Any
    firing: Any
    encoder: PyTree
    bias: Any  # [sources + 1]


class ContextualVoteModel(VoteModel, kw_only=True):
    """A `VoteModel` in which a source may be reliable on some text and not on other text (Li et al. 2021, 2022):

        P(vote | class, x) = trust * P(vote | class) + (1 - trust) * P(vote),
        trust = sigmoid(encoder(x)[t, source] + bias[source]).

    Where it is not trusted, a source votes at its usual rates, whatever the class (Hovy et al. 2013). On spans the
    doubt is of the type alone. EM has a formula for the tables, and takes gradient steps for the encoder.

    Args:
        encoder: one whose scores are local to a token, such as `Pretrained`; by default the one that a `CRF` would use.
        l2: the penalty on the encoder's weights.
        prior: as for `VoteModel`, like the other settings.
    """

    encoder: Encoder = None  # type: ignore[assignment]
    l2: float = 1.0
    chance: Any = field(default=None, repr=False)  # log P(vote), for each row of the confusion tables

    def prepare(self, data: Dataset) -> Self:
        encoder = self.encoder or usual_encoder(data)
        if not isinstance(encoder, Encoder) or not encoder.local or not 0 <= self.l2 < np.inf:
            raise InputError("`encoder` must score each token alone, as Features and Pretrained do, and `l2` be from 0")
        model = super().prepare(data).replace(encoder=encoder.prepare(data))
        if model.chance is not None:
            return model
        counts = model.label_matrix(data).counts + 1 / len(model.classes)
        occasions = np.where(model.is_rule, model.first_counts.heard @ model._is_doubted + 1, counts.sum(1))
        return model.replace(chance=np.log(counts / occasions[:, None])[model._rows])

    def encode(self, data: Dataset) -> VotedTokens:
        return super().encode(data)._replace(context=self.encoder.encode(data))

    def init(self, key: Array, batch: Batch) -> Any:
        example, sources = short_example(batch), len(self.weights)
        encoder = self.encoder.init(key, example._replace(tokens=example.tokens.context), sources)
        return ContextualVoteParams(*super().init(key, batch), encoder, jnp.full(sources, FIRST_TRUST))

    def log_prob(self, params: Any, tokens: VotedTokens) -> Array:
        position, cell, amount = tokens.entries
        log_trust, odds = self._trust(params, tokens)
        weights = amount * jnp.asarray(self.weights)[cell // len(self.classes)]
        # The plain model has counted log P(vote | class) already.
        change = weights[:, None] * (log_trust - jax.nn.log_sigmoid(odds))
        change = jax.ops.segment_sum(change, position, len(tokens.heard))[:, self.classes.of_label.ids]
        return super().log_prob(params, tokens) + change

    def log_prior(self, params: Any) -> Array:
        return super().log_prior(params) - self.l2 * optax.tree.norm(params.encoder, squared=True)

    @property
    def subcomponents(self) -> dict[str, Encoder]:
        return {"encoder": self.encoder}

    @property
    def closed_form(self) -> bool:
        return False

    def split(self) -> tuple[Self, Self]:
        return self, self  # `m_step` and `trainable` each keep to their own parameters

    def trainable(self, params: ContextualVoteParams) -> PyTree:
        return params.encoder, params.bias

    def with_trainable(self, params: ContextualVoteParams, trainable: PyTree) -> ContextualVoteParams:
        return params._replace(encoder=trainable[0], bias=trainable[1])

    @property
    def _is_doubted(self) -> np.ndarray:
        """[classes]. Any vote tells a span from `O` so well that, if that counted, no source would ever be doubted."""
        return np.arange(len(self.classes)) != self.classes.outside

    def _counted(self, params: Any, tokens: VotedTokens) -> Array:
        return super()._counted(params, tokens) * jax.nn.sigmoid(self._trust(params, tokens)[1])

    def _trust(self, params: Any, tokens: VotedTokens) -> tuple[Array, Array]:
        """For each vote and class: log trust, and its log-odds given the vote."""
        position, cell, _ = tokens.entries
        scores = self.encoder.apply(params.encoder, Inputs(tokens.context, len(tokens.heard))) + params.bias[None]
        odds = jnp.where(self._is_doubted[None], scores[position, cell // len(self.classes), None], jnp.inf)
        table, silent = self._vote_scores(params)
        evidence = table + silent[self._rows[0]] - self.chance[:, None]  # trusted or not, the source was not silent
        return jax.nn.log_sigmoid(odds), odds + evidence[self._row_of(cell)]
