"""M-steps by gradient descent, with any optax optimiser."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax import optimisation
from emjax.data.batch import Blocks
from emjax.data.block import Block, Example
from emjax.errors import InputError
from emjax.learners import losses
from emjax.learners.e_steps import EStep, model_structure
from emjax.learners.losses import Completed, Loss
from emjax.learners.m_steps import Info, MStep, e_step, m_step
from emjax.models.base import Model, Params
from emjax.module import PyTree, static
from emjax.structures import Structure, logspace


class Pass(NamedTuple):
    """What stays the same during a pass over the data."""

    model: Model
    complete: EStep
    params: Params  # those at the start of the iteration
    key: Array


class Gradient(MStep):
    """Lower the sum of `loss` over the completed examples, plus l2 * |parameters|^2.

    Args:
        optimiser: any optax optimiser.
        loss: `loss(structure, completed)` for one example; by default the negative log-likelihood.
        l2: by default the model's own. A generative model has its priors instead.
        fixed_targets: whether the examples are completed once an iteration, as in EM and CCCP, or afresh for every
            update, which follows the gradient of the marginal likelihood itself.
    """

    optimiser: optimisation.Optimiser | None = static(default=None)
    _: KW_ONLY
    loss: Loss | None = static(default=None)
    l2: float | None = None
    fixed_targets: bool = static(default=False)

    @property
    def packable(self) -> bool:
        return self.loss in (None, losses.log_loss, losses.hinge, losses.perceptron)

    @property
    def probabilistic(self) -> bool:
        return self.loss not in (losses.hinge, losses.perceptron)

    def suited_to(self, model: Model) -> Self:
        return self if self.l2 is not None else self.replace(l2=0.0 if model.generative else model.descent.l2)

    def check(self, model: Model, batch: Blocks) -> None:
        name = type(model).__name__
        if model.generative and not self.probabilistic:
            raise InputError(f"a margin means nothing for {name}, whose scores are probabilities; use a CRF")
        if not model.generative and not batch.summary.supervised:
            advice = "use an HMM or another generative model"
            raise InputError(f"{name} models only the labels, and nothing here says anything about them; {advice}")

    def block_loss(
        self, trainable: PyTree, block: Block, context: Pass, whole: Block | None = None
    ) -> tuple[Array, Array]:
        """A block's loss, less the completions' entropy; and its term in the objective that the learner reports.

        If `block` has been renumbered for some rows of a table, `whole` is the original.
        """
        model, complete, start, key = context
        params = model.with_trainable(start, trainable)
        loss = self.loss or (losses.joint_log_loss if model.generative else losses.log_loss)

        def row(example: Example, original: Example, key: Array) -> tuple[Array, Array]:
            structure = model_structure(model, params, example.replace(inputs=example.inputs._replace(key=key)))
            judge = model_structure(model, start, original) if self.fixed_targets else jax.lax.stop_gradient(structure)
            marginals, value = complete(model, judge, example, block.factors)
            completed = Completed(marginals, _cost(model, judge, example), partial(_add_rule_cost, block, example))
            entropy = value - completed.expected_score(judge)
            current = loss(structure, completed) - entropy
            reported = loss(judge, completed) - entropy if self.fixed_targets else current
            return logspace.times(example.weight, current), logspace.times(example.weight, -reported)

        current, reported = block.map(row, (whole or block).examples, jax.random.split(key, len(block.examples.weight)))
        return current.sum(), reported.sum()

    def penalty(self, model: Model, params: Params, trainable: PyTree) -> Array:
        return self.l2 * optax.tree.norm(trainable, squared=True) - model.log_prior(
            model.with_trainable(params, trainable)
        )

    @jax.jit
    def info(self, model: Model, params: Params, total: Array, epochs: int) -> Info:
        data_term = total / epochs
        return Info(data_term - self.penalty(model, params, model.trainable(params)), data_term)


class FullBatch(Gradient, kw_only=True):
    """`steps` updates an iteration, each on all the data. The default optimiser is L-BFGS."""

    steps: int = static(default=10)

    def suited_to(self, model: Model) -> Self:
        return super().suited_to(model).replace(optimiser=self.optimiser or optimisation.shared("lbfgs"))

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        return params, self._fresh_state(model, params)

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        return batch.run(_descend, self, Pass(model, complete, params, key), memory)

    @jax.jit
    def _fresh_state(self, model: Model, params: Params) -> PyTree:
        assert self.optimiser is not None
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), self.optimiser.init(model.trainable(params)))


def _descend(batch: Blocks, step: FullBatch, context: Pass, memory: PyTree) -> tuple[Params, PyTree, Info]:
    assert step.optimiser is not None
    model, _, params, _ = context

    def value_and_gradient(trainable: PyTree) -> tuple[Array, PyTree]:
        data = batch.sum(loss_and_gradient, step, context, trainable)
        return optax.tree.add(data, jax.value_and_grad(step.penalty, 2)(model, params, trainable))

    # Curvature that was learned on other targets would mislead.
    memory = step._fresh_state(model, params) if step.fixed_targets else memory
    start = model.trainable(params)
    trainable, memory, loss = optimisation.minimise(value_and_gradient, start, step.optimiser, memory, step.steps)
    return model.with_trainable(params, trainable), memory, Info(-loss, step.penalty(model, params, start) - loss)


def loss_and_gradient(block: Block, step: Gradient, context: Pass, trainable: PyTree) -> tuple[Array, PyTree]:
    return jax.value_and_grad(lambda free: step.block_loss(free, block, context)[0])(trainable)


class Hybrid(MStep):
    """The formula for the parameters that have one, and `gradient` for the rest, on the same completions."""

    exact: ClassVar[bool] = False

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

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        closed, rest = _parts(model)
        statistics, info = e_step(closed, params, batch, complete)
        params, memory, _ = self.gradient.update(rest, params, memory, batch, complete, key, iteration)
        return m_step(closed, params, statistics), memory, info


def _parts(model: Model) -> tuple[Model, Model]:
    if (parts := model.split()) is None:
        raise InputError(f"this {type(model).__name__} has a closed form for all of its parameters or for none")
    return parts


def _cost(model: Model, structure: Structure, example: Example) -> Any:
    allowed = example.allowed(len(model.membership(structure)))
    unary = structure.scores.unary
    return jnp.zeros_like(unary) if allowed is None else (~model.to_states(allowed)).astype(unary.dtype)


def _add_rule_cost(block: Block, example: Example, structure: Structure) -> Structure:
    for factor, data in zip(block.factors, example.factor_data, strict=True):
        structure = factor.add_cost(structure, data)
    return structure
