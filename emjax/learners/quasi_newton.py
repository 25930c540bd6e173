"""The M-step that takes a linear model to its optimum."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax import lbfgs, tuned
from emjax.data.batch import Batch, Blocks
from emjax.data.block import Block, Example
from emjax.learners.e_steps import EStep, model_structure
from emjax.learners.gradient import Gradient, Pass, loss_and_gradient
from emjax.learners.m_steps import Info
from emjax.learners.runner import donatable
from emjax.models.base import Model, Params
from emjax.module import PyTree, static
from emjax.structures import logspace
from emjax.structures.base import Scores

PROBES = 3


class Scaled(NamedTuple):
    """A search in units that give every parameter a similar curvature."""

    search: lbfgs.Search
    unit: PyTree
    trial: PyTree  # the search's, as trainable parameters


class QuasiNewton(Gradient, kw_only=True):
    """L-BFGS on all the data, with `steps` passes an iteration.

    One feature occurs once and another in every token, so each weight is measured in a unit of its own. That reaches
    the optimum of `FullBatch` in about a third of the passes.
    """

    steps: int = static(default=tuned.QUASI_NEWTON_STEPS)

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return params, self._begin(model, params, batch.sum(_sensitivity, model, params, key))

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        context = Pass(model, complete, params, key)

        def step(scaled: Scaled) -> Scaled:
            return self._advance(context, scaled, *batch.sum(loss_and_gradient, self, context, scaled.trial))

        # Curvature that was learned on other targets would mislead.
        before = self._at(model, params, memory.unit) if self.fixed_targets else memory
        scaled = step(donatable(before))
        info = self._info(model, params, before.search.lowest, scaled.search.lowest)
        if isinstance(batch, Batch):
            scaled = jax.lax.fori_loop(1, self.steps, lambda _, scaled: step(scaled), scaled)
        else:  # from Python, so that each pass can use every core, or wait for a disk
            for _ in range(1, self.steps):
                scaled = step(scaled)
        return self._best(model, params, scaled), scaled, info

    @jax.jit
    def _begin(self, model: Model, params: Params, sensitivity: PyTree) -> Scaled:
        def unit(squares: Array) -> Array:
            squares = squares.mean(-1, keepdims=True) if squares.ndim > 1 else squares  # labels share their features
            return (tuned.CURVATURE * squares + 2 * self.l2 + 1e-3) ** -0.5  # type: ignore[operator]

        return self._at(model, params, jax.tree.map(unit, sensitivity))

    @jax.jit
    def _at(self, model: Model, params: Params, unit: PyTree) -> Scaled:
        trainable = model.trainable(params)
        return Scaled(lbfgs.Search.at(optax.tree.div(trainable, unit)), unit, trainable)

    @jax.jit
    def _info(self, model: Model, params: Params, remembered: Array, first: Array) -> Info:
        """The loss at `params`: the search remembers it, unless it has only just begun."""
        loss = jnp.where(remembered < jnp.inf, remembered, first)
        return Info(-loss, self.penalty(model, params, model.trainable(params)) - loss)

    @partial(jax.jit, donate_argnums=2)
    def _advance(self, context: Pass, scaled: Scaled, loss: Array, gradient: PyTree) -> Scaled:
        penalty = jax.value_and_grad(self.penalty, 2)(context.model, context.params, scaled.trial)
        loss, gradient = optax.tree.add((loss, gradient), penalty)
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
