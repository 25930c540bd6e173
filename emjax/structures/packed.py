"""Many chains laid end to end, so that one compiled shape serves every length with next to no padding."""

import jax.numpy as jnp
from jax import Array

from emjax.module import static
from emjax.structures.chain import Chain, Positions


class PackedChains(Chain, kw_only=True):
    """The product of independent chains that share their transition, start and end scores.

    Position `t * lanes + lane` is step `t` of a lane. The log partition, scores and marginals are sums over the
    chains, each times its weight, so a learner can treat the whole as one example.
    """

    positions: Positions
    lanes: int = static()

    def _positions(self) -> Positions:
        return self.positions._replace(weight=self.positions.weight.astype(self.scores.unary.dtype))

    def _to_lanes(self, values: Array, fill: int = 0) -> Array:
        return jnp.moveaxis(values.reshape(-1, self.lanes, *values.shape[1:]), 1, -1)

    def _from_lanes(self, values: Array) -> Array:
        return jnp.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:-1])

    def top_k(self, k: int) -> tuple[Array, Array]:  # type: ignore[override]
        raise NotImplementedError("the k best labellings are defined for one example at a time")
