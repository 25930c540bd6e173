"""Models of the links between the words of two sentences: IBM Model 1 and the HMM, each in both directions."""

from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data import pairs
from emjax.data.batch import Batch, with_weight
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.cooccurrence import EMPTY, NO_ROW, UNSEEN, Cooccurrences, Grid, Grids, enough_letters
from emjax.models.encoders.vectors import Frozen
from emjax.module import static
from emjax.structures.alignment import NULL, Alignment, AlignmentScores, joined
from emjax.tasks.aligning import Aligning

__all__ = ["AlignerParams", "Cooccurrences", "HMMAligner", "IBMModel1"]

RAREST_JUMP = 1e-10  # of weights that sum to 1, so that the alignment mixes


class AlignerParams(NamedTuple):
    """Parameters, or their expected counts. An axis of 2 is the side whose words are drawn: source, then target."""

    translation: Any  # [rows of `model.table`, 2]: log P(that side's word | the other side's)
    unmet: Any = None  # [2, vocabulary]: given a word of the other side, log P(any one word that has no row with it)
    jump: Any = None  # [2, 2 * reach + 1]: an HMM's weights of the jumps from -reach to reach


class IBMModel1(Model, kw_only=True):
    """Each word is drawn from a word of the other side, chosen uniformly, or from none (Brown et al. 1993).

    It is two models, one for each direction. `learners.agreement` trains them to agree, and `em` trains them apart.

    Args:
        prefix: how many of a word's first letters count, or None for all. By default the vocabulary decides.
        null: the probability that a word has no link.
        prior: pseudo-counts for each pair of words.
        dictionary_prior: further pseudo-counts for a pair that the data's dictionary lists.
        threshold: a link is predicted if the mean of its probabilities in the two directions is higher.
        encoder: a multilingual `Pretrained`, or `Vectors`. Words whose vectors are alike are likelier to be linked.
    """

    starts_from_labels: ClassVar[bool] = True  # a link has no other name
    starts_from_sample: ClassVar[bool] = True
    grows_by_examples: ClassVar[bool] = True

    prefix: int | Literal["auto"] | None = static(default="auto")
    null: float = tuned.NULL_LINK
    prior: float = tuned.TRANSLATION_PRIOR
    dictionary_prior: float = tuned.LISTED_TRANSLATION
    threshold: float = static(default=tuned.LINK_THRESHOLD)
    encoder: Frozen | None = None
    table: Cooccurrences = None  # type: ignore[assignment]

    @property
    def task(self) -> Aligning:
        return Aligning(self.threshold)

    # EM

    def structure(self, params: AlignerParams, inputs: Inputs) -> Alignment:
        grid = inputs.tokens
        choice = jnp.broadcast_to(1 / jnp.maximum(grid.lengths[::-1, None], 1), grid.words.shape)
        return Alignment(self._unary(params, grid, choice), grid.lengths, middle=grid.middle)

    def statistics(self, params: AlignerParams, inputs: Inputs, marginals: AlignmentScores) -> AlignerParams:
        grid = inputs.tokens
        sides = marginals.unary.reshape(len(grid.rows), 2, -1, grid.rows.shape[-1])
        sides = jnp.pad(sides, ((0, 0), (0, 0), (1, 0), (0, 0)))  # the empty word chooses nothing
        links = jnp.stack([sides[:, 0], sides[:, 1].mT], -1)
        return AlignerParams(jnp.zeros_like(params.translation).at[grid.rows].add(links, wrap_negative_indices=False))

    def m_step(self, params: AlignerParams, statistics: AlignerParams) -> AlignerParams:
        size, given = self.table.size, self.table.pairs[::-1]
        counts = statistics.translation + self._further_counts()[:, None]
        totals = jnp.stack([jax.ops.segment_sum(counts[:, side], given[side], size) for side in range(2)])
        totals = jnp.log(totals + self.prior * size)
        translation = jnp.log(counts + self.prior) - jnp.stack([totals[side][given[side]] for side in range(2)], 1)
        return params._replace(translation=translation, unmet=jnp.log(self.prior) - totals)

    def log_prior(self, params: AlignerParams) -> Array:
        """Every pair of words has its term. Those that have a row then trade it for their own."""
        unmet = jnp.stack([params.unmet[side][words] for side, words in enumerate(self.table.pairs[::-1])], 1)
        of_rows = self.prior * (params.translation - unmet) + self._further_counts()[:, None] * params.translation
        return of_rows.sum() + self.prior * self.table.size * params.unmet.sum()

    def _further_counts(self) -> Array:
        """[rows]."""
        return jnp.where(self.table.listed, self.dictionary_prior, 0) + jnp.where(self._is_copy, tuned.COPY_PRIOR, 0)

    @property
    def _is_copy(self) -> Any:
        """[rows]. Names, numbers and punctuation are often their own translations."""
        source, target = self.table.pairs
        return (source == target) & (source > EMPTY)

    def _unary(self, params: AlignerParams, grid: Grid, choice: Array) -> Array:
        """[T, W + 1]. `choice` [2, W + 1] is a factor for being linked to each word of the other side."""
        found = jnp.asarray(params.translation).take(grid.rows, axis=0, mode="clip")
        unmet = jnp.take_along_axis(params.unmet, grid.words[::-1], 1)[:, None]
        unmet = jnp.where(grid.spellings[:, 1:, None] == grid.spellings[::-1, None], np.log(tuned.UNSEEN_COPY), unmet)
        scores = jnp.where(_both_ways(grid.rows, grid.rows) == NO_ROW, unmet, _both_ways(found[..., 0], found[..., 1]))
        is_null = jnp.arange(len(grid.rows))[None] == NULL
        scores += jnp.log(jnp.where(is_null, self.null, (1 - self.null) * choice))[:, None]
        scores += 0 if grid.similarity is None else _both_ways(grid.similarity, grid.similarity)
        return joined(scores, len(grid.side), grid.middle)

    # Before training

    def prepare(self, data: Dataset) -> Self:
        if self.states is not None or self.labels is not None or self.substates != 1 or not self.ordered:
            raise InputError("an aligner's labels are links, so it takes no labels, states, substates or `ordered`")
        if not (self.prefix in (None, "auto") or (isinstance(self.prefix, Integral) and self.prefix > 0)):
            raise InputError(f"`prefix` is a number of letters from 1 up, None or 'auto', not {self.prefix!r}")
        if not (0 < self.null < 1 and 0 <= self.threshold < 1):
            raise InputError("`null` and `threshold` are probabilities; `null` is over 0, and both are under 1")
        if not (0 < self.prior < np.inf and 0 <= self.dictionary_prior < np.inf):
            raise InputError("an aligner's `prior` is over 0, and its `dictionary_prior` at least 0")
        if not isinstance(self.encoder, Frozen | None):
            raise InputError("an aligner's encoder is a pretrained one or emjax.Vectors, since it is not trained")
        if not self.prepared:
            pairs.warn_unless_split(data)
            prefix = enough_letters(data) if self.prefix == "auto" else self.prefix
            encoder = self.encoder and self.encoder.replace(sparse=False).prepare(pairs.sentences(data))
            self = self.replace(encoder=encoder, table=Cooccurrences(prefix))
        return self.replace(table=self.table.including(with_weight(data)))

    @property
    def prepared(self) -> bool:
        return self.table is not None

    def encode(self, data: Dataset) -> Grids:
        return Grids.of(self.table, self.encoder, data)

    def init(self, key: Array, batch: Batch) -> AlignerParams:
        """When all translations are as likely, so are all links. So the meetings are a first E-step's counts."""
        meetings = jnp.zeros(len(self.table.listed)) if self.table.meetings is None else self.table.meetings
        statistics = AlignerParams(jnp.stack([meetings, meetings], 1, dtype=float))
        return IBMModel1.m_step(self, statistics, statistics)

    def adopt(self, previous: Self, params: AlignerParams) -> AlignerParams:
        """New words and pairs start with the probabilities that they had as unseen ones."""
        old = np.where(np.arange(self.table.size) < previous.table.size, np.arange(self.table.size), UNSEEN)
        unmet = np.asarray(params.unmet)[:, old]
        translation = np.take_along_axis(unmet, np.asarray(self.table.pairs)[::-1], 1).T.copy()
        translation[self._is_copy] = np.log(tuned.UNSEEN_COPY)
        translation[self.table.rows(np.asarray(previous.table.pairs))] = params.translation
        return params._replace(translation=translation, unmet=unmet)


class HMMAligner(IBMModel1, kw_only=True):
    """Model 1, in which a link depends on its distance from the one before (Vogel, Ney and Tillmann 1996).

    The probability of a jump is its weight over the sum for all the jumps that the sentence has room for. The first
    starts before the first word, and a last one goes past the end.

    Args:
        reach: all jumps of at least this many words in one direction have the same weight.
        prefix: as for `IBMModel1`, like its other settings.
    """

    reach: int = static(default=tuned.JUMP_REACH)

    def structure(self, params: AlignerParams, inputs: Inputs) -> Alignment:
        grid, weights = inputs.tokens, jnp.maximum(params.jump, RAREST_JUMP)
        places, others = np.arange(len(grid.rows)), grid.lengths[::-1, None]
        totals = (self._offered(places[None], others) * weights[:, None]).sum(-1)
        # Each link is left exactly once, so it pays for that jump's normaliser. All pairs then share one matrix.
        unary = self._unary(params, grid, 1 / totals)
        jump = weights[:, self._kind(places[None] - places[:, None])]
        end = jnp.take_along_axis(weights, self._kind(others + 1 - places[None]), 1) / totals[:, :1]
        return Alignment(unary, grid.lengths, jnp.log(jump), jnp.log(end), middle=grid.middle, mixes=True)

    def statistics(self, params: AlignerParams, inputs: Inputs, marginals: AlignmentScores) -> AlignerParams:
        """Those of the jumps are how often each was taken, and how often it was on offer over the offers' sum."""
        places, others = np.arange(marginals.end.shape[-1]), inputs.tokens.lengths[:, ::-1, None]
        kinds, last_kinds = self._kind(places[None] - places[:, None]), self._kind(others + 1 - places[None, None])
        counts = jnp.zeros_like(params.jump).at[:, kinds].add(marginals.jump.sum(0))
        counts = counts.at[np.arange(2)[None, :, None], last_kinds].add(marginals.end)
        offered = self._offered(places[None, None], others)
        totals = (offered * jnp.maximum(params.jump, RAREST_JUMP)[None, :, None]).sum(-1)
        offers = (offered * ((marginals.jump.sum(-1) + marginals.end) / totals)[..., None]).sum((0, 2))
        return super().statistics(params, inputs, marginals)._replace(jump=jnp.stack([counts, offers]))

    def m_step(self, params: AlignerParams, statistics: AlignerParams) -> AlignerParams:
        """The jumps have no formula. This step maximises a bound that touches their objective, so EM still climbs."""
        counts, offers = statistics.jump
        jump = (counts + tuned.JUMP_PRIOR) / (offers + tuned.JUMP_PRIOR * counts.shape[1])
        return super().m_step(params, statistics)._replace(jump=jump / jump.sum(1, keepdims=True))

    def log_prior(self, params: AlignerParams) -> Array:
        return super().log_prior(params) + tuned.JUMP_PRIOR * jnp.log(params.jump).sum()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.reach, Integral) or self.reach < 1:
            raise InputError(f"`reach` is a number of words from 1 up, not {self.reach!r}")

    def init(self, key: Array, batch: Batch) -> AlignerParams:
        """All jumps are as likely, so the first iteration is Model 1's, which favours no order of the words."""
        kinds = 2 * self.reach + 1
        return super().init(key, batch)._replace(jump=jnp.full((2, kinds), 1 / kinds, float))

    def _kind(self, distance: Any) -> Any:
        """Which weight a jump has."""
        return distance.clip(-self.reach, self.reach) + self.reach

    def _offered(self, place: Any, words: Array) -> Array:
        """[..., weights]: how many jumps of each weight lead from a place to one of so many words, or to their end."""
        jumps = jnp.expand_dims(jnp.arange(-self.reach, self.reach + 1), range(words.ndim))
        landing, end = place[..., None] + jumps, words[..., None] + 1
        first = jnp.where(jumps == -self.reach, 1, jnp.maximum(landing, 1))
        last = jnp.where(jumps == self.reach, end, jnp.minimum(landing, end))
        return jnp.maximum(last - first + 1, 0)


def _both_ways(of_sources: Array, of_targets: Array) -> Array:
    """[2, W, W + 1], for each side's words, from two grids [source, target]."""
    return jnp.stack([of_sources[1:], of_targets.T[1:]])
