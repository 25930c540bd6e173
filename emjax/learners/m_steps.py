"""M-steps in closed form, and the functional core around them."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from emjax.data.batch import Blocks
from emjax.data.block import Block, Example
from emjax.errors import InputError
from emjax.learners.e_steps import Completion, EStep, Soft, bound, conditioned, model_structure, weighted
from emjax.models.base import Model, Params, Statistics
from emjax.module import Module, PyTree, static
from emjax.structures import Structure, logspace


class Info(NamedTuple):
    """What a pass over the data saw, at the parameters that it started from."""

    objective: Array  # what the learner improves: `data_term` plus the log prior
    data_term: Array  # for soft EM, the log-likelihood


class MStep(Module):
    """An M-step drives the passes over the data, since some update after every block."""

    exact: ClassVar[bool] = False
    """Whether it is sure not to lower the objective."""

    @property
    def packable(self) -> bool:
        return True

    @property
    def probabilistic(self) -> bool:
        """Whether the marginals of the model that it trains mean anything."""
        return True

    @property
    def iterations(self) -> int:
        """How many `fit` runs at most, unless told otherwise."""
        return 100

    @property
    def minibatch_tokens(self) -> int | None:
        """About how many tokens it wants in a block, if that matters to it."""
        return None

    def suited_to(self, model: Model) -> Self:
        """The M-step with the settings that were left open chosen for this model."""
        return self

    def check(self, model: Model, batch: Blocks) -> None:
        """Raise InputError if it means nothing for this model and data."""

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        """The parameters to start from, and what it remembers between iterations."""
        return params, None

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        raise NotImplementedError


class ClosedForm(MStep):
    """Sum the expected statistics of all the data, then apply the model's formula."""

    exact: ClassVar[bool] = True

    def check(self, model: Model, batch: Blocks) -> None:
        if not model.closed_form:
            raise InputError(f"{type(model).__name__} has no closed-form M-step, so it needs a gradient learner")

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        statistics, info = e_step(model, params, batch, complete)
        return m_step(model, params, statistics), None, info


class RunningAverage(NamedTuple):
    statistics: Statistics
    updates: Array


class Stepwise(ClosedForm):
    """Move the statistics towards each minibatch's by (updates + 2) ** -decay (Cappé and Moulines 2009)."""

    exact: ClassVar[bool] = False

    decay: float = 0.7
    tokens: int = static(default=2048)

    @property
    def iterations(self) -> int:
        return 20

    @property
    def minibatch_tokens(self) -> int:
        return self.tokens

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        # Starting from zeros would forget the initial parameters of every word that the first minibatch lacks.
        return params, RunningAverage(e_step(model, params, batch, complete)[0], jnp.zeros((), jnp.int32))

    def update(
        self, model: Model, params: Params, memory: PyTree, batch: Blocks, complete: EStep, key: Array, iteration: Array
    ) -> tuple[Params, PyTree, Info]:
        carry = (params, memory, jnp.zeros(()))
        arguments = (self, model, complete, batch.summary.tokens, batch.summary.blocks)
        new_params, memory, data_term = batch.sweep(_stepwise_update, carry, iteration, 1, *arguments)
        return new_params, memory, _info(model, params, data_term)


def e_step(model: Model, params: Params, batch: Blocks, complete: EStep = Soft()) -> tuple[Statistics, Info]:
    """The expected sufficient statistics of a batch."""
    params = model.working(params)
    statistics, data_term = batch.sum(block_statistics, model, params, complete)
    return statistics, _info(model, params, data_term)


@jax.jit
def m_step(model: Model, params: Params, statistics: Statistics) -> Params:
    """The parameters that best explain the statistics."""
    return model.m_step(model.working(params), statistics)


def lower_bound(model: Model, params: Params, batch: Blocks, q: Params, tilt: Callable | None = None) -> Array:
    """F(params, Q) = sum_i E_Qi[log P(x_i, y)] + H(Q_i), which is at most the log-likelihood.

    Q is the posterior under the parameters `q`, so the bound is tight when they are `params`. Any other Q is reached
    with `tilt`, a function from that posterior to another structure.
    """
    return batch.sum(
        _block_bound, model, model.working(params), model.working(q), jax.tree_util.Partial(tilt or _unchanged)
    )


def block_statistics(block: Block, model: Model, params: Params, complete: EStep) -> tuple[Statistics, Array]:
    def row(example: Example) -> Completion:
        return weighted(complete(model, model_structure(model, params, example), example, block.factors), example)

    marginals, values = block.map(row)
    return model.statistics(params, block.examples.inputs, marginals), values.sum()


@jax.jit
def _info(model: Model, params: Params, data_term: Array) -> Info:
    return Info(data_term + model.log_prior(params), data_term)


def _stepwise_update(
    carry: tuple, block: Block, step: Stepwise, model: Model, complete: EStep, tokens: Any, blocks: Any
) -> tuple:
    params, (average, updates), data_term = carry
    statistics, value = block_statistics(block, model, params, complete)
    # A block counts in proportion to its weight, so a small one cannot swing the average.
    share = block.map(lambda example: example.token_weight).sum() / tokens
    rate = jnp.minimum((updates + 2.0) ** -step.decay * share * blocks, 0.9)
    average = jax.tree.map(lambda old, new: (1 - rate) * old + rate / share * new, average, statistics)
    new_params = model.m_step(params, average)
    return new_params, RunningAverage(model.recentre(average, params, new_params), updates + 1), data_term + value


def _block_bound(block: Block, model: Model, params: Params, q: Params, tilt: Callable) -> Array:
    def row(example: Example) -> Array:
        joint, posterior = (
            conditioned(model, model_structure(model, p, example), example, block.factors) for p in (params, q)
        )
        value = bound(joint, tilt(posterior))
        if not model.generative:
            value -= model_structure(model, params, example).log_partition()
        return logspace.times(example.weight, value)

    return block.map(row).sum()


def _unchanged(structure: Structure) -> Structure:
    return structure
