"""A learner is an E-step and an M-step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch, Blocks
from emjax.errors import InputError
from emjax.learners.full_batch import Hybrid
from emjax.learners.methods.codl import Blended
from emjax.learners.methods.em import ClosedForm
from emjax.learners.minibatch import Minibatch
from emjax.learners.steps import EStep, Info, MStep, Pass, as_e_step
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import Module, PyTree, static


class State(NamedTuple):
    """All that is needed to continue training."""

    params: Params
    iteration: Any
    key: Any
    e_step: EStep
    memory: PyTree  # the M-step's optimiser state


class Learner(Module):
    """Complete the missing labels, then update. `init` and `step` are pure.

    Args:
        e_step: an `EStep`, or a function from an example's structure to a labelling or to another structure.
            If it needs a second argument, that is a random key, which is new for each example and iteration.
        m_step: by default `ClosedForm` if the model has a closed form, `Hybrid` if a part has, else `Minibatch`.
        iterations: the default limit on the iterations of `fit`. If None, the M-step sets it.
        supervised_weight: how much of the starting parameters to mix into every update. `fit` starts such a learner
            from the supervised model: one trained on just the labels.
    """

    e_step: EStep | Callable
    m_step: MStep | None = None
    iterations: int | None = static(default=None)
    supervised_weight: float = static(default=0.0)

    def init(self, key: Array, model: Model, batch: Blocks, params: Params = None) -> State:
        """The state before the first iteration, from `params` if they are given."""
        m_step = self.update_for(model)
        m_step.check(model, batch)
        if batch.summary.bounds and not self.completion.meets_bounds:
            raise InputError("only posterior regularization (the learner pr) can use C.expect")
        if params is None:
            params = model.working(initial_params(model, key, batch.batch))
        else:
            params = jax.device_put(model.working(params))
        e_step = jax.tree.map(jax.device_put, self.completion.with_key(key).init(model, batch))
        params, optimiser_state = m_step.init(model, params, batch, e_step, key)
        return State(params, np.int32(0), key, e_step, optimiser_state)

    def step(self, model: Model, state: State, batch: Blocks) -> tuple[State, Info]:
        """One iteration."""
        params, iteration, key, e_step, optimiser_state = state
        e_step = e_step.advance(model, params, batch, iteration)
        context = Pass(model, e_step, params, key, iteration)
        params, optimiser_state, info = self.update_for(model).update(context, optimiser_state, batch)
        return State(params, iteration + 1, key, e_step, optimiser_state), info

    @property
    def completion(self) -> EStep:
        """The E-step as an `EStep`, even if it was given as a function."""
        return as_e_step(self.e_step)

    def update_for(self, model: Model) -> MStep:
        """The M-step, with its defaults chosen for this model, and inside `Blended` if there is a supervised weight."""
        m_step = _usual_m_step(model) if self.m_step is None else self.m_step
        if not isinstance(m_step, MStep):
            raise InputError("expected an M-step; an optax optimiser goes inside one, as in Minibatch(optimiser)")
        m_step = m_step.suited_to(model)
        return Blended(m_step, self.supervised_weight) if self.supervised_weight else m_step


def _usual_m_step(model: Model) -> MStep:
    if model.closed_form:
        return ClosedForm()
    return Hybrid() if model.split() else Minibatch(fixed_targets=True, warm_up=tuned.WARM_UP)


def initial_params(model: Model, key: Array, batch: Batch, *, only_shapes: bool = False) -> Params:
    """`model.init`, compiled. Without the blocks, one program serves data of any size."""
    if model.starts_from_sample:
        batch = batch.replace(buckets=(), orders=None, examples=0, words=None)
    return (_init.eval_shape if only_shapes else _init)(model, key, batch)


@jax.jit
def _init(model: Model, key: Array, batch: Batch) -> Params:
    return model.init(key, batch)
