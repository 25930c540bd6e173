"""A CRF that also hears other models, and the votes of sources."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import as_json
from emjax.data.layout import Ragged
from emjax.models import sparse
from emjax.models.crf import CRF, CRFParams
from emjax.module import PyTree, host, static
from emjax.structures import Chain


class TaughtParams(NamedTuple):
    """Those of a `CRF`, and two more."""

    encoder: PyTree
    bias: Any
    transition: Any
    start: Any
    end: Any
    trust: Any  # [teachers]: how far each is from its prior, in units of `leeway`
    votes: Any  # [kinds of vote, K], or None


class TaughtCRF(CRF, kw_only=True):
    """A CRF whose score of label y at token t also has the terms

        sum_teacher trust[teacher] * log P_teacher(y_t = y | x)  +  sum_{vote at t} weight[vote, y].

    Trust is learned with the other weights, so the labels can overrule any teacher, and can show that one is worth
    nothing. `fit` makes this model, and trains its teachers, when there are labels and other supervision too.
    """

    teachers: Any = host()  # fitted models with the same labels, by name
    prior_trust: Any = None  # [teachers]
    leeway: Any = None  # [teachers]: 0 holds a teacher's trust at its prior
    vote_names: Any = host()  # a source and its vote for each row of weights; None if it reads no votes
    vote_rows: int = static(default=0, repr=False)
    vote_scale: Any = 1.0

    def hearing(self, data: Dataset) -> Self:
        """With a weight for each vote that a source casts in the data."""
        names = _vote_names(data).values
        return self.replace(vote_names=names, vote_rows=sparse.table_size(len(names)))

    def trust(self, params: TaughtParams) -> Array:
        """[teachers]."""
        return self.prior_trust + self.leeway * params.trust

    def settled(self, params: TaughtParams) -> tuple[Self, TaughtParams]:
        """The same distribution, in a form whose trust no further training can change."""
        model = self.replace(prior_trust=np.asarray(self.trust(params)), leeway=0 * self.leeway)
        return model, params._replace(trust=0 * params.trust)

    def opinions(self, data: Dataset) -> np.ndarray:
        """Probabilities [tokens, teachers, labels]. A column of the data with a teacher's name speaks for it."""
        found = np.zeros((data.token_count, len(self.teachers), len(self.task.label_names)), np.float32)
        for number, (name, teacher) in enumerate(self.teachers.items() if data.token_count else ()):
            known: Any = data.token_columns.get(name)
            found[:, number] = np.concatenate(opinion_of(teacher, data)) if known is None else known
        return found

    def encode(self, data: Dataset) -> tuple[PyTree, np.ndarray, Ragged | None]:
        scores = np.log(self.opinions(data) + tuned.LEAST_OPINION)
        votes = None if self.vote_names is None else self._encoded_votes(data)
        return super().encode(data), scores - scores.mean(2, keepdims=True), votes

    def init(self, key: Array, batch: Batch) -> TaughtParams:  # type: ignore[override]
        own = super().init(key, batch.replace(sample=batch.sample._replace(tokens=batch.sample.tokens[0])))
        votes = jnp.zeros((self.vote_rows, self.state_count)) if self.vote_rows else None
        return TaughtParams(*own, jnp.zeros(len(self.prior_trust)), votes)

    def structure(self, params: TaughtParams, inputs: Inputs) -> Chain:  # type: ignore[override]
        tokens, opinions, votes = inputs.tokens
        scores = self.task.to_states((self.trust(params)[:, None] * opinions).sum(1))
        if votes is not None:
            weights = self.vote_scale * votes.amount[:, None] * params.votes[votes.id]
            scores += self.pooled(jax.ops.segment_sum(weights, votes.position, len(scores)))
        return super().structure(CRFParams(*params[:-2]), inputs._replace(tokens=tokens)).add(scores)

    def _encoded_votes(self, data: Dataset) -> Ragged:
        row = {name: row for row, name in enumerate(self.vote_names)}
        rows = _vote_names(data).array(lambda name: row.get(name, -1), np.int32)
        offsets = np.searchsorted(data.cast_votes.token[rows >= 0], np.arange(data.token_count + 1))
        return Ragged(offsets, rows[rows >= 0], np.ones(offsets[-1]))


def opinion_of(teacher: Any, data: Dataset) -> list[np.ndarray]:
    """A fitted model's marginals. They are only an input here, so it does not matter if they are pruned."""
    quiet = teacher.precision._replace(exact=bool(teacher.precision.exact))  # only None warns
    return replace(teacher, precision=quiet).marginals(data)


def _vote_names(data: Dataset) -> Column:
    votes = data.cast_votes
    return votes.source.zip(votes.label).map(lambda pair: f"{pair[0]} votes {as_json(pair[1])}")
