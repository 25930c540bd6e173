"""The latent structured SVM (Yu and Joachims 2009). With y_i the observed labels and h the hidden ones, it minimises

    l2 * |w|^2 + sum_i max_{y, h} [score(y, h) + cost(y_i, y)] - sum_i max_h score(y_i, h).

That is a difference of two convex functions of w, so the concave-convex procedure applies.

E-step: impute h_i = argmax_h score(y_i, h), the best labelling that fits the example (`Hard`).

M-step: with the h_i held fixed, what is left is an ordinary structured SVM. Any optimiser can minimise its `hinge`.

Each iteration of the learner is one round of these two steps. `Gradient.block_loss`, in `gradient.py`, runs them.

The cost must not depend on the h_i, which change with w, so it counts only what was observed. The latent perceptron
(Sun et al. 2009) has no cost and no penalty, and imputes afresh for every update.
"""

import jax
from jax import Array

from emjax.data.block import Example, Factor
from emjax.learners.methods.em import Hard
from emjax.learners.steps import Completed, MStep
from emjax.structures import Structure


def concave_convex(solver: MStep) -> tuple[Hard, MStep]:
    """The E-step and the M-step. `solver` is a gradient M-step, and `fixed_targets` fixes the h_i for an iteration."""
    return Hard(), solver.replace(loss=hinge, fixed_targets=True)


def hinge(structure: Structure, completed: Completed) -> Array:
    """max_y [score(y) + cost(y)] - score(completion): the structured hinge loss, with margin rescaling.

    The cost counts the observed labels that y gets wrong, and its violations of the example's own rules.
    """
    return _best_score(completed.add_rule_cost(structure.add(completed.cost))) - completed.expected_score(structure)


def perceptron(structure: Structure, completed: Completed) -> Array:
    """max_y score(y) - score(completion)."""
    return _best_score(structure) - completed.expected_score(structure)


def add_rule_cost(example: Example, factors: tuple[Factor, ...], structure: Structure) -> Structure:
    """Add to each labelling's score up to 1 for every violation of the example's own rules."""
    for factor, data in zip(factors, example.factor_data, strict=True):
        structure = factor.add_cost(structure, data)
    return structure


def _best_score(structure: Structure) -> Array:
    """max_y score(y). Its subgradient is the gradient of the best labelling's score."""
    return structure.score(jax.lax.stop_gradient(structure).argmax())
