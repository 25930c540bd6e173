"""A learner is an E-step and an M-step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.data.batch import Batch, Blocks
from emjax.learners.e_steps import Custom, EStep
from emjax.learners.gradient import Hybrid
from emjax.learners.m_steps import ClosedForm, Info, MStep
from emjax.learners.minibatch import Minibatch
from emjax.models.base import Model, Params
from emjax.module import Module, PyTree, static

WARM_UP = 3


class State(NamedTuple):
    """All that is needed to go on."""

    params: Params
    iteration: Array
    key: Array
    e_step: EStep
    memory: PyTree  # the M-step's


class Learner(Module):
    """Complete the missing labels, then update. `init` and `step` are pure.

    Args:
        e_step: an `EStep`, or a function from an example's structure to a labelling or to another structure.
        m_step: by default the model's formula as far as it has one, else minibatch gradient descent.
        iterations: how many `fit` runs at most, unless told otherwise; by default the M-step's own number.
    """

    e_step: EStep | Callable
    m_step: MStep | None = None
    iterations: int | None = static(default=None)

    @property
    def completion(self) -> EStep:
        return self.e_step if isinstance(self.e_step, EStep) else Custom(self.e_step)

    def update_for(self, model: Model) -> MStep:
        """The M-step, with whatever was left open chosen for this model."""
        if self.m_step is not None:
            return self.m_step.suited_to(model)
        if model.closed_form:
            return ClosedForm()
        return (Hybrid() if model.split() else Minibatch(fixed_targets=True, warm_up=WARM_UP)).suited_to(model)

    def init(self, key: Array, model: Model, batch: Blocks, params: Params = None) -> State:
        """The state before the first iteration, from `params` if they are given."""
        m_step = self.update_for(model)
        m_step.check(model, batch)
        params = _initial_params(model, key, batch.batch) if params is None else params
        params, e_step = jax.tree.map(jnp.asarray, (params, self.completion.init(model, batch)))
        params, memory = m_step.init(model, params, batch, e_step, key)
        return State(params, jnp.zeros((), jnp.int32), key, e_step, memory)

    def step(self, model: Model, state: State, batch: Blocks) -> tuple[State, Info]:
        """One iteration."""
        params, iteration, key, e_step, memory = state
        e_step = e_step.advance(model, params, batch, iteration)
        params, memory, info = self.update_for(model).update(model, params, memory, batch, e_step, key, iteration)
        return State(params, iteration + 1, key, e_step, memory), info


@jax.jit
def _initial_params(model: Model, key: Array, batch: Batch) -> Params:
    return model.init(key, batch)
