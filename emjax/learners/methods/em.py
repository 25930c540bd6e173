"""EM (Dempster, Laird and Rubin 1977), which for an HMM is Baum-Welch. It is coordinate ascent on a lower bound,

    F(params, Q) = sum_i E_Qi[log P(x_i, y)] + H(Q_i)  <=  sum_i log sum_y P(x_i, y).

E-step: Q_i is the posterior, which makes the bound tight (`Soft`). Viterbi EM takes the best labelling instead
(`Hard`), and annealed EM the posterior at a falling temperature (`Annealed`).

M-step: `model.m_step` maximises F in closed form, from the sufficient statistics that are expected under Q
(`ClosedForm`). Online EM applies it after each minibatch, to a running average of the statistics (`Stepwise`).

One iteration of plain EM is `ClosedForm.update`. It calls `e_step`, which sums `block_statistics`, and then `m_step`.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from emjax.data.batch import Blocks
from emjax.data.block import Block, Example
from emjax.errors import InputError
from emjax.learners.steps import (
    Completion,
    EStep,
    Info,
    MStep,
    Pass,
    Update,
    as_e_step,
    certain,
    jensen_bound,
    model_structure,
    posterior,
)
from emjax.models.base import Model
from emjax.models.component import Params, Statistics
from emjax.module import PyTree, static
from emjax.structures import Structure, logspace

# The E-step


class Soft(EStep):
    """Q is the posterior raised to 1 / temperature. It maximises E_Q[score] + temperature * H(Q)."""

    temperature: Any = None  # None is 1: plain EM

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        if self.temperature is None:
            return posterior(model, structure, example)
        marginals, value = posterior(model, structure.scale(1 / self.temperature), example)
        return Completion(marginals, self.temperature * value)


class Hard(EStep):
    """Q puts all its mass on the best labelling, which is the limit at temperature 0."""

    uses_marginals: ClassVar[bool] = False

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        if example.targets is None:
            return certain(structure, structure.argmax())
        # Tokens whose labels are given as probabilities keep those. The others are clamped to the best labelling.
        best = structure.add(logspace.or_zero(logspace.log(model.task.to_states(example.targets)))).argmax()
        return posterior(model, structure.clamp(jnp.where(example.targets.any(1), -1, best)), example)


class Annealed(Soft, kw_only=True):
    """Soft completion at `temperatures[iteration]`, and at the last of them from then on."""

    temperatures: Any

    def init(self, model: Model, batch: Blocks) -> Self:
        return self.replace(temperature=jnp.asarray(self.temperatures)[0])

    def advance(self, model: Model, params: Params, batch: Blocks, iteration: Array) -> Self:
        return self.replace(temperature=jnp.take(self.temperatures, iteration, mode="clip"))

    @property
    def unsettled(self) -> int:
        return len(self.temperatures) - 1


class Confident(EStep):
    """Self-training: Q is the posterior, clamped to the best labelling where its marginal reaches `threshold`."""

    exact: ClassVar[bool] = False

    threshold: float = 0.9

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        best = structure.argmax()
        label_marginals = model.task.to_states(model.task.to_labels(structure.marginals().unary))
        confidence = jnp.take_along_axis(label_marginals, best[:, None], 1)[:, 0]
        sure = confidence >= self.threshold
        if example.targets is not None:
            sure &= ~example.targets.any(1)
        marginals, value = posterior(model, structure.clamp(jnp.where(sure, best, -1)), example)
        return Completion(marginals, value + 0 * confidence.sum())  # passes on a NaN, which `>=` would hide


def e_step(
    model: Model, params: Params, batch: Blocks, complete: EStep | Callable = Soft(), key: Array | None = None
) -> tuple[Statistics, Info]:
    """The expected sufficient statistics of a batch. `complete` is the E-step, and `key` is for a random one."""
    params, complete = model.working(params), as_e_step(complete)
    complete = complete if key is None else complete.with_key(key)
    statistics, data_term = batch.sum(block_statistics, model, params, complete)
    return statistics, _info(model, params, data_term)


def block_statistics(block: Block, model: Model, params: Params, complete: EStep) -> tuple[Statistics, Array]:
    """Complete each example of a block. Returns their summed statistics, and their term in the objective."""

    def row(example: Example) -> Completion:
        return example.weighted(complete(model, model_structure(model, params, example), example, block.factors))

    marginals, values = block.map(row)
    return model.statistics(params, block.examples.inputs, marginals), values.sum()


@jax.jit
def _info(model: Model, params: Params, data_term: Array) -> Info:
    return Info(data_term + model.log_prior(params), data_term)


# The M-step


@jax.jit
def m_step(model: Model, params: Params, statistics: Statistics) -> Params:
    """The parameters that best explain the statistics."""
    return model.m_step(model.working(params), statistics)


class ClosedForm(MStep):
    """Sum the expected statistics of all the data, then apply the model's closed-form `m_step`."""

    exact: ClassVar[bool] = True

    def check(self, model: Model, batch: Blocks) -> None:
        if not model.closed_form:
            raise InputError(f"{type(model).__name__} has no closed-form M-step, so it needs a gradient learner")

    def update(self, context: Pass, optimiser_state: None, batch: Blocks) -> Update:
        statistics, info = e_step(context.model, context.params, batch, context.complete)
        return m_step(context.model, context.params, statistics), None, info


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

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        model, complete, start, _, iteration = context
        arguments = (self.decay, model, complete, batch.summary.tokens, batch.summary.blocks)
        carry = (start, optimiser_state, jnp.zeros(()))
        params, average, data_term = batch.sweep(_online_update, carry, iteration, 1, *arguments)
        return params, average, _info(model, start, data_term)


def _online_update(
    carry: tuple, block: Block, decay: Array, model: Model, complete: EStep, tokens: Array, blocks: Array
) -> tuple:
    params, (average, updates), data_term = carry
    statistics, value = block_statistics(block, model, params, complete)
    # The rate is in proportion to the block's tokens, so a small block cannot swing the average. Dividing by `share`
    # scales its statistics up to the size of the whole data.
    share = block.tokens / tokens
    rate = jnp.minimum((updates + 2.0) ** -decay * share * blocks, 0.9)
    average = jax.tree.map(lambda old, new: (1 - rate) * old + rate / share * new, average, statistics)
    new_params = model.m_step(params, average)
    return new_params, RunningAverage(model.recentre(average, params, new_params), updates + 1), data_term + value


# The objective and its bound


def log_likelihood(model: Model, params: Params, batch: Blocks) -> Array:
    """sum_i log P(x_i, evidence_i), or for a conditional model log P(evidence_i | x_i), each times its weight.

    The labels and rules of the batch are the evidence. No prior or penalty is added.
    """
    return batch.sum(_block_likelihood, model, model.working(params))


def lower_bound(model: Model, params: Params, batch: Blocks, q: Params, tilt: Callable | None = None) -> Array:
    """F(params, Q) = sum_i E_Qi[log P(x_i, y)] + H(Q_i), which is at most the log-likelihood.

    Q is the posterior under the parameters `q`, so the bound is tight when they are `params`. For another Q, give
    `tilt`, a function from that posterior to the structure to use as Q.
    """
    tilt = tilt and jax.tree_util.Partial(tilt)
    return batch.sum(_block_bound, model, model.working(params), model.working(q), tilt)


def _block_likelihood(block: Block, model: Model, params: Params) -> Array:
    def row(example: Example) -> Array:
        structure = model_structure(model, params, example)
        joint = model.task.condition(structure, example, block.factors)
        return example.weighted(joint.log_partition() - _log_normaliser(model, structure))

    return block.map(row).sum()


def _block_bound(block: Block, model: Model, params: Params, q_params: Params, tilt: Callable | None) -> Array:
    def row(example: Example) -> Array:
        structure = model_structure(model, params, example)
        joint = model.task.condition(structure, example, block.factors)
        q = model.task.condition(model_structure(model, q_params, example), example, block.factors)
        return example.weighted(jensen_bound(joint, tilt(q) if tilt else q) - _log_normaliser(model, structure))

    return block.map(row).sum()


def _log_normaliser(model: Model, structure: Structure) -> Array | float:
    """A generative model's scores are log-probabilities already."""
    return 0.0 if model.generative else logspace.or_zero(structure.log_partition())
