"""What the models of votes share, and the simplest of them."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import spans
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Label, in_order
from emjax.data.layout import Ragged
from emjax.data.merging import refuse_split_items
from emjax.errors import InputError
from emjax.models.base import ChainModel
from emjax.models.votes.label_matrix import CONTINUING, Classes, LabelMatrix
from emjax.module import host, static
from emjax.structures import Chain, ChainScores

# Both costs are finite, so that a gold label or a constraint can always overrule the votes.
UNVOTED_COST = 30.0
BOUNDARY_COST = 10.0
FREE, OPENS, GOES_ON = range(3)


class VotedTokens(NamedTuple):
    """An example's votes, on the device."""

    heard: Any  # [T]: whether the votes, or the lack of them, say anything of the token
    candidates: Any  # [T, classes]: the classes that the votes leave open
    boundary: Any  # [T]: FREE, OPENS or GOES_ON; None unless the labels mark spans
    entries: Any  # ids are source * classes + voted class
    context: Any = None  # the encoded text, for a model that reads it


class Voting(ChainModel, kw_only=True):
    """A chain over the labels, whose scores come from the votes and not from the text."""

    starts_from_labels: ClassVar[bool] = True

    sources: Any = host()
    weights: Any = None  # [sources + 1]; the last source stands for any that training did not see
    silence_is_outside: bool = static(default=True, repr=False)  # unless all sources say `O` when they mean it
    silent_vote: Any = None  # [classes]: if the labels mark no spans, what it says of a token that no source voted

    def prepare(self, data: Dataset) -> Self:
        if self.sources is not None:
            return self
        if not data.votes:
            raise InputError(f"{type(self).__name__} learns from votes, and no source has cast one")
        if not self.prepared and (self.states is not None or self.substates > 1):
            raise InputError(f"{type(self).__name__} has one state for each label, so give no number of states")
        refuse_split_items(data)
        sources = sorted(data.votes.sources)
        say_outside = data.votes.source[data.votes.label.array(lambda vote: vote == spans.OUTSIDE)].values
        model = super().prepare(data).replace(sources=sources, weights=np.ones(len(sources) + 1))
        return model.replace(silence_is_outside=len(say_outside) < len(sources))

    @property
    def classes(self) -> Classes:
        """A saved model may have taken labels such as `M-x` for plain tags, and so has no allowed transitions."""
        return Classes(
            self.task.label_names, are_plain=self.prepared and self.ordered and self.allowed_transitions is None
        )

    @property
    def packable(self) -> bool:
        return True

    def label_matrix(self, data: Dataset) -> LabelMatrix:
        return LabelMatrix.of(data, self.sources, self.classes)

    def encode(self, data: Dataset) -> VotedTokens:
        if new := sorted(set(data.cast_votes.sources) - set(self.sources)):
            names = ", ".join(map(repr, new[:3])) + (", ..." if new[3:] else "")
            warnings.warn(f"{len(new)} source(s) cast no vote in training, and count as average: {names}", stacklevel=2)
        matrix = self.label_matrix(data)
        tally, boundary = self.tally(data, matrix)
        heard, entries = tally @ np.ones(tally.shape[1]) > 0, Ragged(matrix.offsets, matrix.cell, matrix.amount)
        return VotedTokens(heard, self.candidates(tally) | ~heard[:, None], boundary, entries)

    def tally(self, data: Dataset, matrix: LabelMatrix, scale: Any = 1) -> tuple[np.ndarray, np.ndarray | None]:
        """The weighted vote [tokens, classes], in which silence is a vote too; and the boundaries of spans."""
        weights, classes = np.asarray(self.weights), matrix.classes
        tally = matrix.tally(weights * scale)
        if classes.tags is None:
            if self.silent_vote is not None:
                tally[data.cast_votes.polled & (np.diff(matrix.offsets) == 0)] = self.silent_vote
            return tally, None
        outside, goes_on = matrix.span_layout(weights)
        if classes.outside is not None:
            judged = data.cast_votes.polled if self.silence_is_outside else tally.any(1)
            tally[outside & judged] = np.arange(len(classes)) == classes.outside
        if self.task.is_iob1:  # where only a span that touches another of its type opens with B
            kind = np.where(outside, -1, tally.argmax(1))
            goes_on |= kind != np.roll(kind, 1)
            goes_on[data.offsets[:-1][data.lengths > 0]] = True
        return tally, np.where(outside, FREE, np.where(goes_on, GOES_ON, OPENS)).astype(np.int8)

    def candidates(self, tally: np.ndarray) -> np.ndarray:
        """Which classes [tokens, classes] each token may have."""
        raise NotImplementedError

    def fit_to_votes(self, tokens: VotedTokens, unvoted_cost: float = UNVOTED_COST) -> Array:
        """Scores [T, labels] against classes that are not candidates, and boundaries that no source draws."""
        classes = self.classes
        scores = jnp.where(tokens.candidates, 0.0, -unvoted_cost)[:, classes.of_label.ids]
        if classes.tags is None:
            return scores
        wrong = [FREE if not kind else OPENS if prefix in CONTINUING else GOES_ON for prefix, kind in classes.tags]
        is_wrong = (tokens.boundary[:, None] == np.array([wrong])) & (tokens.boundary[:, None] != FREE)
        return scores - BOUNDARY_COST * is_wrong

    def _choose_labels(self, data: Dataset) -> Sequence[Label]:
        """Each voted type of span gets the prefixes of the gold labels' scheme, else of all the votes', else BIO."""
        labels = super()._choose_labels(data)
        if self.labels is not None or not (tags := spans.parse(labels)) or "B" in labels:
            return labels
        prefixes = {*spans.PREFIXES[spans.apparent_scheme(data) or "BIO"]}
        prefixes |= {str(label)[0] for label in data.with_votes(None).label_names} - {spans.OUTSIDE}
        return in_order([spans.OUTSIDE, *(f"{prefix}-{kind}" for _, kind in tags if kind for prefix in prefixes)])


class MajorityVote(Voting, kw_only=True):
    """The baseline: the class that most sources name, with ties sharing the probability. It has nothing to learn."""

    def candidates(self, tally: np.ndarray) -> np.ndarray:
        return tally >= tally.max(1, keepdims=True) - 1e-6

    def init(self, key: Array, batch: Batch) -> tuple[()]:
        return ()

    def structure(self, params: tuple[()], inputs: Inputs) -> Chain:
        scores = jax.nn.log_softmax(self.fit_to_votes(inputs.tokens))
        return self.chain(scores, jnp.zeros((self.state_count,) * 2), length=inputs.length)

    def statistics(self, params: tuple[()], inputs: Inputs, marginals: ChainScores) -> tuple[()]:
        return ()

    def m_step(self, params: tuple[()], statistics: tuple[()]) -> tuple[()]:
        return ()
