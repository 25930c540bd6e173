"""A learner is an E-step and an M-step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch, Blocks
from emjax.errors import InputError
from emjax.learners.blending import Blended
from emjax.learners.e_steps import Custom, EStep
from emjax.learners.gradient import Hybrid
from emjax.learners.m_steps import ClosedForm, Info, MStep
from emjax.learners.minibatch import Minibatch
from emjax.models.base import Model, Params
from emjax.module import Module, PyTree, static


class State(NamedTuple):
    """All that is needed to go on."""

    params: Params
    iteration: Any
    key: Array
    e_step: EStep
    memory: PyTree  # the M-step's


class Learner(Module):
    """Complete the missing labels, then update. `init` and `step` are pure.

    Args:
        e_step: an `EStep`, or a function from an example's structure to a labelling or to another structure.
        m_step: by default the model's formula as far as it has one, else minibatch gradient descent.
        iterations: how many `fit` runs at most, unless told otherwise; by default the M-step's own number.
        supervised_weight: how much of the starting parameters to mix into every update. `fit` starts such a learner
            from the supervised model: one trained on just the labels.
    """

    e_step: EStep | Callable
    m_step: MStep | None = None
    iterations: int | None = static(default=None)
    supervised_weight: float = static(default=0.0)

    @property
    def completion(self) -> EStep:
        return self.e_step if isinstance(self.e_step, EStep) else Custom(self.e_step)

    def update_for(self, model: Model) -> MStep:
        """The M-step, with whatever was left open chosen for this model."""
        if not isinstance(self.m_step, MStep | None):
            raise InputError("expected an M-step; an optax optimiser goes inside one, as in Minibatch(optimiser)")
        if self.m_step is not None:
            m_step = self.m_step
        elif model.closed_form:
            m_step = ClosedForm()
        else:
            m_step = Hybrid() if model.split() else Minibatch(fixed_targets=True, warm_up=tuned.WARM_UP)
        return (Blended(m_step, self.supervised_weight) if self.supervised_weight else m_step).suited_to(model)

    def init(self, key: Array, model: Model, batch: Blocks, params: Params = None) -> State:
        """The state before the first iteration, from `params` if they are given."""
        m_step = self.update_for(model)
        m_step.check(model, batch)
        if batch.summary.bounds and not self.completion.meets_bounds:
            raise InputError("only posterior regularization (the learner pr) can use C.expect")
        params = initial_params(model, key, what_init_reads(model, batch.batch)) if params is None else params
        params, e_step = jax.device_put((model.working(params), self.completion.init(model, batch)))
        params, memory = m_step.init(model, params, batch, e_step, key)
        return State(params, np.int32(0), key, e_step, memory)

    def step(self, model: Model, state: State, batch: Blocks) -> tuple[State, Info]:
        """One iteration."""
        params, iteration, key, e_step, memory = state
        e_step = e_step.advance(model, params, batch, iteration)
        params, memory, info = self.update_for(model).update(model, params, memory, batch, e_step, key, iteration)
        return State(params, iteration + 1, key, e_step, memory), info


def what_init_reads(model: Model, batch: Batch) -> Batch:
    if not model.starts_from_sample(batch):
        return batch
    return batch.replace(buckets=(), orders=None, examples=0, words=None)


@jax.jit
def initial_params(model: Model, key: Array, batch: Batch) -> Params:
    return model.init(key, batch)
