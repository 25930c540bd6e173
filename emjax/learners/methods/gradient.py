"""Marginal likelihood, and EM for models without a closed-form M-step, such as CRFs. Both follow

    gradient of log P(evidence | x) = E_Q[gradient of score] - E_P[gradient of score],

where Q is the posterior given the evidence, and P is the model's own distribution.

E-step: Q is that posterior (`Soft`). No gradient flows into it.

M-step: an optimiser lowers -E_Q[log P(y | x)] (`log_loss`), or any other loss on the completed examples.

The two differ only in when Q is computed. Marginal likelihood computes it for every update. EM holds it fixed for an
iteration of many updates (`fixed_targets`). Both steps are in `Gradient.block_loss`. The subclasses that minimise it
are `Minibatch`, in `learners/minibatch.py`, and `FullBatch` and `QuasiNewton`, in `learners/full_batch.py`.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Self

import jax
import optax
from jax import Array

from emjax import optimisation
from emjax.data.batch import Blocks
from emjax.data.block import Block, Example
from emjax.errors import InputError
from emjax.learners.methods.latent_svm import add_rule_cost, hinge, perceptron
from emjax.learners.steps import Completed, MStep, Pass, model_structure
from emjax.models.base import Model
from emjax.module import PyTree, static
from emjax.structures import Structure

Loss = Callable[[Structure, Completed], Array]


# The E-step


def complete(context: Pass, frozen: Structure, example: Example, factors: tuple) -> tuple[Completed, Array]:
    """The example completed under scores that carry no gradient, and the entropy of its Q."""
    marginals, value = context.complete(context.model, frozen, example, factors)
    cost = context.model.task.cost(frozen, example)
    completed = Completed(marginals, cost, partial(add_rule_cost, example, factors))
    return completed, value - completed.expected_score(frozen)


# The M-step


def log_loss(structure: Structure, completed: Completed) -> Array:
    """-E_Q[log P(y | x)]."""
    return structure.log_partition() - completed.expected_score(structure)


def joint_log_loss(structure: Structure, completed: Completed) -> Array:
    """-E_Q[log P(x, y)], for a model whose scores are log-probabilities."""
    return -completed.expected_score(structure)


class Gradient(MStep):
    """Minimise the sum of `loss` over the completed examples, plus l2 * |parameters|^2.

    Args:
        optimiser: any optax optimiser.
        loss: `loss(structure, completed)` for one example; by default the negative log-likelihood.
        l2: by default the model's own. A generative model has its priors instead.
        fixed_targets: whether the examples are completed once an iteration, as in EM and the latent SVM, or afresh for
            every update, which follows the gradient of the marginal likelihood itself.
    """

    optimiser: optimisation.Optimiser | None = static(default=None)
    _: KW_ONLY
    loss: Loss | None = static(default=None)
    l2: float | None = None
    fixed_targets: bool = static(default=False)

    def block_loss(
        self, trainable: PyTree, block: Block, context: Pass, whole: Block | None = None
    ) -> tuple[Array, Array]:
        """A block's loss at `trainable`, and its term in the objective that the learner reports.

        The entropy of Q is subtracted from the loss. That changes no gradient, and makes `log_loss` equal the negative
        marginal log-likelihood at the parameters that gave Q.

        For a sparse update, `trainable` has only some rows of a feature table, and the ids in `block` refer to those.
        `whole` is then the block with its original ids.
        """
        model, start = context.model, context.params
        params = model.with_trainable(start, trainable)
        loss = self.loss or (joint_log_loss if model.generative else log_loss)

        def row(example: Example, original: Example, key: Array) -> tuple[Array, Array]:
            structure = model_structure(model, params, example.replace(inputs=example.inputs._replace(key=key)))
            # Fixed targets are not stored: they are computed again from the parameters that the iteration began with.
            frozen = model_structure(model, start, original) if self.fixed_targets else jax.lax.stop_gradient(structure)
            completed, entropy = complete(context, frozen, example, block.factors)
            current = loss(structure, completed) - entropy
            reported = loss(frozen, completed) - entropy if self.fixed_targets else current
            return example.weighted((current, -reported))

        keys = jax.random.split(context.key, len(block.examples.weight))
        current, reported = block.map(row, (whole or block).examples, keys)
        return current.sum(), reported.sum()

    def penalty(self, trainable: PyTree, context: Pass) -> Array:
        log_prior = context.model.log_prior(context.model.with_trainable(context.params, trainable))
        return self.l2 * optax.tree.norm(trainable, squared=True) - log_prior

    @property
    def packable(self) -> bool:
        return self.loss in (None, log_loss, hinge, perceptron)

    @property
    def probabilistic(self) -> bool:
        return self.loss not in (hinge, perceptron)

    def suited_to(self, model: Model) -> Self:
        return self if self.l2 is not None else self.replace(l2=0.0 if model.generative else model.descent.l2)

    def check(self, model: Model, batch: Blocks) -> None:
        name = type(model).__name__
        if model.generative and not self.probabilistic:
            raise InputError(f"a margin means nothing for {name}, whose scores are probabilities; use a CRF")
        if not model.generative and not batch.summary.supervised:
            advice = "use an HMM or another generative model"
            raise InputError(f"{name} models only the labels, and nothing here says anything about them; {advice}")
