"""The HMM aligner, in both directions."""

from numbers import Integral

import jax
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
        grid = inputs.tokens
        width, others = len(grid.rows), grid.lengths[::-1]
        weights, totals = self._weights(params.jump, width), self._totals(params.jump, width, others)
        # Each link is left exactly once, so it pays for that jump's normaliser. All pairs then share one matrix.
        unary = self._unary(params, grid, 1 / totals[:, 1:])
        end = jnp.take_along_axis(weights, others[:, None, None] + 1, 2)[..., 0] / totals[:, :1]
        return Alignment(unary, grid.lengths, jnp.log(weights[..., :-1]), jnp.log(end), mixes=True)

    def statistics(self, params: AlignerParams, inputs: Inputs, marginals: AlignmentScores) -> AlignerParams:
        """Those of the jumps are how often each was taken, and how often it was on offer over the offers' sum."""
        width, others = inputs.tokens.rows.shape[1], inputs.tokens.lengths[:, ::-1]
        departures = marginals.jump.sum(-1) + marginals.end
        ends = jnp.einsum("rsi,rsj->sij", marginals.end, jax.nn.one_hot(others + 1, width + 2), precision="highest")
        taken = ends.at[..., :-1].add(marginals.jump.sum(0))

        def log_totals(jump: Array) -> Array:
            return (departures * jnp.log(jax.vmap(lambda own: self._totals(jump, width, own))(others))).sum()

        counts = jnp.zeros_like(params.jump).at[:, self._kinds(width)].add(taken)
        offers = jax.grad(log_totals)(params.jump)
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
        return self.from_model1(super().init(key, batch))

    def from_model1(self, params: AlignerParams) -> AlignerParams:
        """Model 1's parameters, with jumps that are all as likely."""
        return params._replace(jump=jnp.full((2, 2 * self.reach + 1), 1 / (2 * self.reach + 1), float))

    def _kinds(self, width: int) -> np.ndarray:
        """[W + 1, W + 2]: which weight the jump from one place to another has."""
        previous, following = np.ogrid[: width + 1, : width + 2]
        return np.clip(following - previous, -self.reach, self.reach) + self.reach

    def _weights(self, jump: Array, width: int) -> Array:
        return jnp.maximum(jump, RAREST_JUMP)[:, self._kinds(width)]

    def _totals(self, jump: Array, width: int, others: Array) -> Array:
        """[2, W + 1]: the sum of the weights from each place, if the other sides have this many words."""
        places = jnp.arange(width + 2)[None]
        has_room = ((places > 0) & (places <= others[:, None] + 1)).astype(jump.dtype)
        return jnp.einsum("sij,sj->si", self._weights(jump, width), has_room, precision="highest")
