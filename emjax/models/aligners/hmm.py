"""The HMM aligner, in both directions."""

from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.errors import InputError
from emjax.models.aligners.model1 import AlignerParams, IBMModel1
from emjax.module import static
from emjax.structures.alignment import Alignment, AlignmentScores

RAREST_JUMP = 1e-10  # of weights that sum to 1, so that the alignment mixes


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
