"""IBM Model 1, in both directions. Its translation tables are those of the HMM aligner too."""

from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch, with_weight
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.aligners.cooccurrence import COPIED, UNSEEN, Cooccurrences, Grid, Grids
from emjax.models.base import Model
from emjax.module import static
from emjax.structures import logspace
from emjax.structures.alignment import NULL, Alignment, AlignmentScores, joined
from emjax.tasks.aligning import Aligning


class AlignerParams(NamedTuple):
    """Probabilities, or their expected counts. An axis of 2 is the side whose words are drawn: source, then target."""

    translation: Any  # [rows of `model.table`, 2]: P(that side's word | the other side's)
    unmet: Any  # [2, vocabulary]: given a word of the other side, P(any one word that has no row with it)
    null: Any  # [2, vocabulary]: P(word | no link)
    jump: Any = None  # [2, 2 * reach + 1]: an HMM's weights of the jumps from -reach to reach


class IBMModel1(Model, kw_only=True):
    """Each word is drawn from a word of the other side, chosen uniformly, or from none (Brown et al. 1993).

    It is two models, one for each direction. `learners.agreement` trains them to agree, and `em` trains them apart.

    Args:
        prefix: how many of a word's first letters count, or None for all. Case never counts.
        null: the probability that a word has no link.
        prior: pseudo-counts for each pair of words.
        dictionary_prior: further pseudo-counts for a pair that the data's dictionary lists.
        threshold: a link is predicted if the mean of its probabilities in the two directions is higher.
    """

    starts_from_labels: ClassVar[bool] = True  # a link has no other name
    starts_from_sample: ClassVar[bool] = True
    grows_by_examples: ClassVar[bool] = True

    prefix: int | None = static(default=tuned.STEM_LETTERS)
    null: float = tuned.NULL_LINK
    prior: float = tuned.TRANSLATION_PRIOR
    dictionary_prior: float = tuned.LISTED_TRANSLATION
    threshold: float = static(default=tuned.LINK_THRESHOLD)
    table: Cooccurrences = None  # type: ignore[assignment]

    @property
    def task(self) -> Aligning:
        return Aligning(self.threshold)

    # EM

    def structure(self, params: AlignerParams, inputs: Inputs) -> Alignment:
        grid = inputs.tokens
        return Alignment(self._unary(params, grid, 1 / jnp.maximum(grid.lengths[::-1, None], 1)), grid.lengths)

    def statistics(self, params: AlignerParams, inputs: Inputs, marginals: AlignmentScores) -> AlignerParams:
        grid = inputs.tokens
        sides = jax.vmap(lambda unary, lengths: Alignment(unary, lengths).by_side(unary))(marginals.unary, grid.lengths)
        links = jnp.stack([sides[:, 0, :, 1:], sides[:, 1, :, 1:].mT], -1)
        translation = jnp.zeros_like(params.translation).at[grid.rows].add(links, wrap_negative_indices=False)
        null = jnp.zeros_like(params.null).at[np.arange(2)[None, :, None], grid.words].add(sides[..., NULL])
        return AlignerParams(translation, None, null)

    def m_step(self, params: AlignerParams, statistics: AlignerParams) -> AlignerParams:
        size, given = self.table.size, self.table.pairs[::-1]
        counts = statistics.translation + self._further_counts()[:, None]
        totals = jnp.stack([jax.ops.segment_sum(counts[:, side], given[side], size) for side in range(2)])
        totals += self.prior * size
        translation = (counts + self.prior) / jnp.stack([totals[side][given[side]] for side in range(2)], 1)
        null = statistics.null + self.prior
        return params._replace(translation=translation, unmet=self.prior / totals, null=null / null.sum(1)[:, None])

    def log_prior(self, params: AlignerParams) -> Array:
        size = self.table.size
        unmet = size - jnp.stack([jnp.bincount(words, length=size) for words in self.table.pairs[::-1]])
        of_rows = ((self.prior + self._further_counts()[:, None]) * jnp.log(params.translation)).sum()
        return of_rows + self.prior * (unmet * jnp.log(params.unmet) + jnp.log(params.null)).sum()

    def _further_counts(self) -> Array:
        """[rows]. Names, numbers and punctuation are often their own translations."""
        source, target = self.table.pairs
        is_copy = (source == target) & (source != UNSEEN)
        return jnp.where(self.table.listed, self.dictionary_prior, 0) + jnp.where(is_copy, tuned.COPY_PRIOR, 0)

    def _unary(self, params: AlignerParams, grid: Grid, choice: Array) -> Array:
        """[T, W + 1]. `choice` [2, W or 1] is a factor for being linked to each word of the other side."""
        found = jnp.asarray(params.translation).take(grid.rows, axis=0, mode="clip")
        unmet = jnp.take_along_axis(params.unmet, grid.words[::-1], 1)
        rows = jnp.stack([grid.rows, grid.rows.T])
        links = jnp.where(rows == COPIED, tuned.UNSEEN_COPY, unmet[:, None])
        links = jnp.where(rows < 0, links, jnp.stack([found[..., 0], found[..., 1].T]))
        null = self.null * jnp.take_along_axis(params.null, grid.words, 1)
        sides = jnp.concatenate([null[..., None], (1 - self.null) * choice[:, None] * links], -1)
        return joined(logspace.log(sides), grid.lengths, len(grid.side))

    # Before training

    def prepare(self, data: Dataset) -> Self:
        if self.states is not None or self.labels is not None or self.substates != 1 or not self.ordered:
            raise InputError("an aligner's labels are links, so it takes no labels, states, substates or `ordered`")
        if not (self.prefix is None or (isinstance(self.prefix, Integral) and self.prefix > 0)):
            raise InputError(f"`prefix` is a number of letters from 1 up, or None, not {self.prefix!r}")
        if not (0 < self.null < 1 and 0 <= self.threshold < 1):
            raise InputError("`null` and `threshold` are probabilities; `null` is over 0, and both are under 1")
        if not (0 < self.prior < np.inf and 0 <= self.dictionary_prior < np.inf):
            raise InputError("an aligner's `prior` is over 0, and its `dictionary_prior` at least 0")
        return self.replace(table=(self.table or Cooccurrences(self.prefix)).including(with_weight(data)))

    @property
    def prepared(self) -> bool:
        return self.table is not None

    def encode(self, data: Dataset) -> Grids:
        return Grids.of(self.table, data)

    def init(self, key: Array, batch: Batch) -> AlignerParams:
        """Uniform. The likelihood is concave, so the start hardly matters."""
        uniform = jnp.full((2, self.table.size), 1 / self.table.size, float)
        return AlignerParams(jnp.full((len(self.table.listed), 2), 1 / self.table.size, float), uniform, uniform)

    def adopt(self, previous: Self, params: AlignerParams) -> AlignerParams:
        """New words and pairs start with the probabilities that they had as unseen ones."""
        old = np.where(np.arange(self.table.size) < previous.table.size, np.arange(self.table.size), UNSEEN)
        unmet, null = np.asarray(params.unmet)[:, old], np.asarray(params.null)[:, old]
        translation = np.take_along_axis(unmet, np.asarray(self.table.pairs)[::-1], 1).T.copy()
        translation[self.table.rows(*np.asarray(previous.table.pairs))] = params.translation
        return params._replace(translation=translation, unmet=unmet, null=null)
