"""Gradient M-steps whose every update sees all the data."""

from dataclasses import fields
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import optimisation, tuned
from emjax.data.batch import Blocks
from emjax.data.block import Block, Example
from emjax.errors import InputError
from emjax.learners.methods.em import e_step, m_step
from emjax.learners.methods.gradient import Gradient
from emjax.learners.steps import EStep, Info, MStep, Pass, Update, model_structure
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import PyTree, static
from emjax.structures import logspace
from emjax.structures.base import Scores

PROBES = 3  # random sign vectors in the estimate of `_sensitivity`
MIXER = np.uint32(0x9E3779B1)  # the multiplier of the hash in `_signs`: 2**32 over the golden ratio


class FullBatch(Gradient, kw_only=True):
    """`steps` updates an iteration, each on all the data.

    Without an optimiser it runs `QuasiNewton` for `2 * steps` passes, since a line search may need two for a step.
    """

    steps: int = static(default=10)

    def suited_to(self, model: Model) -> Gradient:  # type: ignore[override]
        if self.optimiser is not None:
            return super().suited_to(model)
        settings = {field.name: getattr(self, field.name) for field in fields(Gradient)}
        return QuasiNewton(**settings, steps=2 * self.steps, afresh=True).suited_to(model)

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return params, self._fresh_state(model, params)

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        return batch.run(_descend, self, context, optimiser_state)

    @jax.jit
    def _fresh_state(self, model: Model, params: Params) -> PyTree:
        assert self.optimiser is not None
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), self.optimiser.init(model.trainable(params)))


def _descend(batch: Blocks, step: FullBatch, context: Pass, state: PyTree) -> Update:
    assert step.optimiser is not None
    model, params = context.model, context.params

    def value_and_gradient(trainable: PyTree) -> tuple[Array, PyTree]:
        data = batch.sum(_loss_and_gradient, step, context, trainable)
        return optax.tree.add(data, jax.value_and_grad(step.penalty)(trainable, context))

    # Curvature that was learned on other targets would mislead.
    state = step._fresh_state(model, params) if step.fixed_targets else state
    start = model.trainable(params)
    trainable, state, loss = optimisation.minimise(value_and_gradient, start, step.optimiser, state, step.steps)
    return model.with_trainable(params, trainable), state, Info(-loss, step.penalty(start, context) - loss)


def _loss_and_gradient(block: Block, step: Gradient, context: Pass, trainable: PyTree) -> tuple[Array, PyTree]:
    return jax.value_and_grad(lambda free: step.block_loss(free, block, context)[0])(trainable)


class Scaled(NamedTuple):
    """The state of preconditioned L-BFGS. It searches over parameters / `unit`, which have similar curvatures."""

    search: optimisation.Search
    unit: PyTree
    trial: PyTree  # the point to evaluate next, as trainable parameters
    first: Array  # the loss where the search began, or inf until that has been computed


class QuasiNewton(Gradient, kw_only=True):
    """L-BFGS on all the data, with `steps` passes an iteration.

    Rare and frequent features have very different curvatures, so it rescales each weight (a diagonal preconditioner).
    That reaches the optimum in about a third of the passes.

    Args:
        afresh: whether each iteration begins a new search. It must if anything else changes the parameters or the
            objective in between, as blending and annealing do.
    """

    steps: int = static(default=tuned.QUASI_NEWTON_STEPS)
    afresh: bool = static(default=False)

    def check(self, model: Model, batch: Blocks) -> None:
        super().check(model, batch)
        if self.optimiser is not None:
            raise InputError("QuasiNewton is its own optimiser; use one of optax's with FullBatch")

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return params, self._begin(model, params, batch.sum(_sensitivity, model, params))

    def update(self, context: Pass, optimiser_state: Scaled, batch: Blocks) -> Update:
        def step(scaled: Scaled) -> Scaled:
            return self._advance(context, scaled, *batch.sum(_loss_and_gradient, self, context, scaled.trial))

        model, params = context.model, context.params
        is_new = self.afresh or self.fixed_targets  # curvature that was learned on other targets would mislead
        before = self._at(model, params, optimiser_state.unit) if is_new else optimiser_state
        scaled = batch.repeat(step, jax.device_put(before, may_alias=False), self.steps)  # a copy, as `step` donates it
        params, info = self._result(context, before.search.lowest, scaled)
        return params, scaled, info

    @jax.jit
    def _begin(self, model: Model, params: Params, sensitivity: PyTree) -> Scaled:
        def unit(squares: Array) -> Array:
            assert self.l2 is not None
            shared = squares.mean(-1, keepdims=True) if squares.ndim > 1 else squares  # labels share their features
            return jnp.broadcast_to((tuned.CURVATURE * shared + 2 * self.l2 + 1e-3) ** -0.5, squares.shape)

        return self._at(model, params, optimisation.few_leaves(jax.tree.map(unit, sensitivity))[0])

    @jax.jit
    def _at(self, model: Model, params: Params, unit: PyTree) -> Scaled:
        start, _ = optimisation.few_leaves(trainable := model.trainable(params))
        search = optimisation.Search.at(optax.tree.div(start, unit))
        return Scaled(search, unit, trainable, search.lowest)

    @partial(jax.jit, donate_argnums=2)
    def _advance(self, context: Pass, scaled: Scaled, loss: Array, gradient: PyTree) -> Scaled:
        loss, gradient = optax.tree.add((loss, gradient), jax.value_and_grad(self.penalty)(scaled.trial, context))
        gradient, restore = optimisation.few_leaves(gradient)
        search = scaled.search.advance(loss, optax.tree.mul(gradient, scaled.unit))
        first = jnp.where(scaled.first < jnp.inf, scaled.first, loss)
        return Scaled(search, scaled.unit, restore(optax.tree.mul(search.trial, scaled.unit)), first)

    @jax.jit
    def _result(self, context: Pass, remembered: Array, scaled: Scaled) -> tuple[Params, Info]:
        """`remembered` is the loss at the start of the iteration, or inf if the search began in this iteration."""
        model, start, loss = context.model, context.params, jnp.where(remembered < jnp.inf, remembered, scaled.first)
        best = optimisation.few_leaves(scaled.trial)[1](optax.tree.mul(scaled.search.best, scaled.unit))
        return model.with_trainable(start, best), Info(-loss, self.penalty(model.trainable(start), context) - loss)


def _sensitivity(block: Block, model: Model, params: Params) -> PyTree:
    """For each parameter, the sum over tokens of its squared effect on their scores, estimated by random signs."""

    def scores(trainable: PyTree) -> Scores:
        def row(example: Example) -> Scores:
            unary, *shared = model_structure(model, model.with_trainable(params, trainable), example).scores
            size = jnp.sqrt(example.token_weight)
            shared = jax.tree.map(lambda part: part * jnp.linalg.norm(size) / len(part) ** 0.5, shared)
            return jax.tree.map(logspace.or_zero, (unary * size[:, None], shared))

        return block.map(row)

    found, backwards = jax.vjp(scores, trainable := model.trainable(params))

    def probe(number: Array, total: PyTree) -> PyTree:
        (effect,) = backwards(jax.tree.map(partial(_signs, number), found))
        return jax.tree.map(lambda total, effect: total + effect**2 / PROBES, total, effect)

    return jax.lax.fori_loop(0, PROBES, probe, optax.tree.zeros_like(trainable))


def _signs(draw: Array, like: Array) -> Array:
    """1 or -1, by a hash of each place. JAX's own generator would take longer to compile than all the rest."""
    bits = (jnp.arange(like.size, dtype=jnp.uint32) * PROBES + draw.astype(jnp.uint32)) * MIXER
    return jnp.where((bits ^ (bits >> 15)) * MIXER >> 31, 1, -1).astype(like.dtype).reshape(like.shape)


class Hybrid(MStep):
    """The closed form for the parameters that have one, and `gradient` for the rest, on the same completions."""

    gradient: Gradient = FullBatch(fixed_targets=True, steps=5)

    @property
    def minibatch_tokens(self) -> int | None:
        return self.gradient.minibatch_tokens

    @property
    def packable(self) -> bool:
        return self.gradient.packable

    def suited_to(self, model: Model) -> Self:
        return self.replace(gradient=self.gradient.suited_to(model))

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return self.gradient.init(_parts(model)[1], params, batch, complete, key)

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        closed, rest = _parts(context.model)
        statistics, info = e_step(closed, context.params, batch, context.complete)
        params, optimiser_state, _ = self.gradient.update(context._replace(model=rest), optimiser_state, batch)
        return m_step(closed, params, statistics), optimiser_state, info


def _parts(model: Model) -> tuple[Model, Model]:
    if (parts := model.split()) is None:
        raise InputError(f"this {type(model).__name__} has a closed form for all of its parameters or for none")
    return parts
