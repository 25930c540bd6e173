"""Losses on one completed example. A user's own has the same signature."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from emjax.structures import Structure, logspace
from emjax.structures.base import Scores


class Completed(NamedTuple):
    """An example after the E-step. No gradient flows into it."""

    marginals: Scores  # of Q; for a hard completion, the indicators of one labelling
    cost: Array  # [T, K]: 1 where a state goes against an observed label, and 0 wherever the label was completed
    add_rule_cost: Callable[[Structure], Structure]  # what breaking the example's own rules costs

    @property
    def labels(self) -> Array:
        """The likeliest state at each position, [T]."""
        return self.marginals.unary.argmax(1)

    def expected_score(self, structure: Structure) -> Array:
        return logspace.inner(self.marginals[: len(structure.scores)], tuple(structure.scores))


Loss = Callable[[Structure, Completed], Array]


def log_loss(structure: Structure, completed: Completed) -> Array:
    """-E_Q[log P(y | x)]."""
    return structure.log_partition() - completed.expected_score(structure)


def joint_log_loss(structure: Structure, completed: Completed) -> Array:
    """-E_Q[log P(x, y)], for a model whose scores are log-probabilities."""
    return -completed.expected_score(structure)


def hinge(structure: Structure, completed: Completed) -> Array:
    """max_y [score(y) + cost(y)] - score(completion): the structured SVM's loss, with the margin rescaled.

    The cost counts the observed labels that y gets wrong, and its violations of the example's own rules.
    """
    return _best_score(completed.add_rule_cost(structure.add(completed.cost))) - completed.expected_score(structure)


def perceptron(structure: Structure, completed: Completed) -> Array:
    """max_y score(y) - score(completion)."""
    return _best_score(structure) - completed.expected_score(structure)


def _best_score(structure: Structure) -> Array:
    return structure.score(jax.lax.stop_gradient(structure).argmax())
