"""The M-step of constraint-driven learning."""

from typing import Any, Self

import jax
import optax
from jax import Array

from emjax.data.batch import Blocks
from emjax.learners.e_steps import EStep
from emjax.learners.m_steps import Info, MStep
from emjax.models.base import Model, Params
from emjax.module import PyTree


class Blended(MStep):
    """Another M-step, whose result is mixed with the parameters that the learner started from."""

    inner: MStep
    supervised_weight: float = 0.1

    @property
    def packable(self) -> bool:
        return self.inner.packable

    @property
    def probabilistic(self) -> bool:
        return self.inner.probabilistic

    @property
    def iterations(self) -> int:
        return self.inner.iterations

    @property
    def minibatch_tokens(self) -> int | None:
        return self.inner.minibatch_tokens

    def suited_to(self, model: Model) -> Self:
        return self.replace(inner=self.inner.suited_to(model))

    def check(self, model: Model, batch: Blocks) -> None:
        self.inner.check(model, batch)

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        start, memory = self.inner.init(model, params, batch, complete, key)
        return start, (params, memory)

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Any
    ) -> tuple[Params, PyTree, Info]:
        supervised, memory = memory
        params, memory, info = self.inner.update(model, params, memory, batch, complete, key, iteration)
        return _mix(supervised, params, self.supervised_weight), (supervised, memory), info


_mix = jax.jit(optax.incremental_update)
