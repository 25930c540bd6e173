"""An M-step for parameters that have no formula: one step of Newton's method, as in the EM gradient algorithm.

The gradient and the curvature of the expected log-likelihood add up over blocks, as counts do. So they serve as the
statistics, and every learner that needs a closed form takes these components too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.errors import InputError


class Coefficients(NamedTuple):
    """Parameters that are free of constraints and of units."""

    values: Any  # [..., Q]: the leading axes are separate problems, such as states


class Quadratic(NamedTuple):
    """The expected log-likelihood near the current coefficients."""

    gradient: Array  # [..., Q]
    curvature: Array  # [..., Q, Q]: minus the Hessian


class Newton:
    """What a component with `Coefficients` and a `Quadratic` for statistics need not write.

    A step may overshoot. `fit` then goes back part of the way, so that batch EM still never loses.
    """

    prior: float  # the precision of a normal prior on each coefficient

    def m_step(self, params: Coefficients, statistics: Quadratic) -> Coefficients:
        return Coefficients(params.values + self.newton_step(params, statistics))

    def newton_step(self, params: Coefficients, statistics: Quadratic) -> Array:
        gradient = statistics.gradient - self.prior * params.values
        curvature = statistics.curvature + self.prior * jnp.eye(gradient.shape[-1])
        unit = (abs(jnp.diagonal(curvature, axis1=-2, axis2=-1)) + 1e-6) ** -0.5
        sizes, axes = jnp.linalg.eigh(curvature * unit[..., None] * unit[..., None, :])
        # Where the function bends upwards, the size of the bend still says how far to go.
        along = (axes * (unit * gradient)[..., None]).sum(-2) / jnp.maximum(abs(sizes), 1e-5)
        step = unit * (axes * along[..., None, :]).sum(-1)
        # With a log or logit link the curvature may grow exponentially along a step, so a long one is cut to its log.
        length = jnp.sqrt((step**2).sum(-1, keepdims=True) + 1e-12)
        return step * jnp.log1p(length) / length

    def recentre(self, statistics: Quadratic, old: Coefficients, new: Coefficients) -> Quadratic:
        change = (statistics.curvature * (new.values - old.values)[..., None, :]).sum(-1)
        return statistics._replace(gradient=statistics.gradient - change)

    def log_prior(self, params: Coefficients) -> Array:
        return -0.5 * self.prior * (params.values**2).sum()

    def trainable(self, params: Coefficients) -> Coefficients:
        return params

    def shifted(self, params: Coefficients, steps: Coefficients) -> Coefficients:
        return Coefficients(params.values + steps.values)


def refuse_tracers(*trees: Any) -> None:
    """Parameters in the data's units are converted on the host, in float64."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees)):
        raise InputError("these parameters are in the data's units; trace model.working(params) instead")
