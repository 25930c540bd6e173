"""Gradient M-steps whose every update sees all the data."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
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

PROBES = 3


class FullBatch(Gradient, kw_only=True):
    """`steps` updates an iteration, each on all the data. The default optimiser is L-BFGS."""

    steps: int = static(default=10)

    def suited_to(self, model: Model) -> Self:
        return super().suited_to(model).replace(optimiser=self.optimiser or optimisation.shared("lbfgs"))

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
    """A search in units that give every parameter a similar curvature."""

    search: optimisation.Search
    unit: PyTree
    trial: PyTree  # the search's, as trainable parameters


class QuasiNewton(Gradient, kw_only=True):
    """L-BFGS on all the data, with `steps` passes an iteration.

    One feature occurs once and another in every token, so each weight is measured in a unit of its own. That reaches
    the optimum of `FullBatch` in about a third of the passes.
    """

    steps: int = static(default=tuned.QUASI_NEWTON_STEPS)

    def check(self, model: Model, batch: Blocks) -> None:
        super().check(model, batch)
        if self.optimiser is not None:
            raise InputError("QuasiNewton is its own optimiser; use one of optax's with FullBatch")

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return params, self._begin(model, params, batch.sum(_sensitivity, model, params, key))

    def update(self, context: Pass, optimiser_state: Scaled, batch: Blocks) -> Update:
        def step(scaled: Scaled) -> Scaled:
            return self._advance(context, scaled, *batch.sum(_loss_and_gradient, self, context, scaled.trial))

        # Curvature that was learned on other targets would mislead.
        model, params = context.model, context.params
        before = self._at(model, params, optimiser_state.unit) if self.fixed_targets else optimiser_state
        scaled = step(jax.device_put(before, may_alias=False))  # a copy, since each step uses up its state
        info = self._info(context, before.search.lowest, scaled.search.lowest)
        scaled = batch.repeat(step, scaled, self.steps - 1)
        return self._best(model, params, scaled), scaled, info

    @jax.jit
    def _begin(self, model: Model, params: Params, sensitivity: PyTree) -> Scaled:
        def unit(squares: Array) -> Array:
            assert self.l2 is not None
            squares = squares.mean(-1, keepdims=True) if squares.ndim > 1 else squares  # labels share their features
            return (tuned.CURVATURE * squares + 2 * self.l2 + 1e-3) ** -0.5

        return self._at(model, params, jax.tree.map(unit, sensitivity))

    @jax.jit
    def _at(self, model: Model, params: Params, unit: PyTree) -> Scaled:
        trainable = model.trainable(params)
        return Scaled(optimisation.Search.at(optax.tree.div(trainable, unit)), unit, trainable)

    @jax.jit
    def _info(self, context: Pass, remembered: Array, first: Array) -> Info:
        """The loss at the start of the iteration: the search remembers it, unless it has only just begun."""
        loss = jnp.where(remembered < jnp.inf, remembered, first)
        return Info(-loss, self.penalty(context.model.trainable(context.params), context) - loss)

    @partial(jax.jit, donate_argnums=2)
    def _advance(self, context: Pass, scaled: Scaled, loss: Array, gradient: PyTree) -> Scaled:
        loss, gradient = optax.tree.add((loss, gradient), jax.value_and_grad(self.penalty)(scaled.trial, context))
        search = scaled.search.advance(loss, optax.tree.mul(gradient, scaled.unit))
        return Scaled(search, scaled.unit, optax.tree.mul(search.trial, scaled.unit))

    @jax.jit
    def _best(self, model: Model, params: Params, scaled: Scaled) -> Params:
        return model.with_trainable(params, optax.tree.mul(scaled.search.best, scaled.unit))


def _sensitivity(block: Block, model: Model, params: Params, key: Array) -> PyTree:
    """For each parameter, the sum over tokens of its squared effect on their scores, estimated by random signs."""

    def scores(trainable: PyTree) -> Scores:
        def row(example: Example) -> Scores:
            unary, *shared = model_structure(model, model.with_trainable(params, trainable), example).scores
            size = jnp.sqrt(example.token_weight)
            shared = jax.tree.map(lambda part: part * jnp.linalg.norm(size) / len(part) ** 0.5, shared)
            return jax.tree.map(logspace.or_zero, (unary * size[:, None], shared))

        return block.map(row)

    found, backwards = jax.vjp(scores, model.trainable(params))

    def probe(key: Array) -> PyTree:
        signs = optax.tree.random_like(key, found, jax.random.rademacher)
        return jax.tree.map(jnp.square, backwards(signs)[0])

    return jax.tree.map(lambda squares: squares.mean(0), jax.lax.map(probe, jax.random.split(key, PROBES)))


class Hybrid(MStep):
    """The formula for the parameters that have one, and `gradient` for the rest, on the same completions."""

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
