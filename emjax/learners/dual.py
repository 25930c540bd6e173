"""Minimising a convex function plus a simple one, from gradients alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax.module import PyTree

LONGEST_MOVE = 2.0  # nats; where the function is flat the step grows, and a longer move would overshoot the next bend


class Iterate(NamedTuple):
    point: PyTree
    gradient: PyTree
    step: Array
    growth: Array
    taken: Array


def minimise(
    gradient: Callable[[PyTree], PyTree],
    descend: Callable[[PyTree, PyTree, Array], PyTree],
    metric: PyTree,
    start: PyTree,
    tolerance: float,
    max_steps: int,
) -> PyTree:
    """Adaptive proximal gradient descent (Malitsky and Mishchenko 2024).

    It sets its step from the change in the gradient. A line search would compare values that, summed over a corpus,
    differ by less than float32 can tell.

    Args:
        gradient: of the smooth part, divided by `metric`.
        descend: `descend(point, gradient, step)` takes a step and then applies the simple part's proximal map.
        metric: for each coordinate, about how much curvature it has.
        tolerance: stop when a unit step would move no coordinate by more than this.
    """

    def squared_length(vector: PyTree) -> Array:
        return optax.tree.vdot(vector, optax.tree.mul(metric, vector))

    def longest_move(point: PyTree, slope: PyTree, step: Array) -> Array:
        move = optax.tree.sub(descend(point, slope, step), point)
        return jnp.stack([abs(part).max(initial=0) for part in jax.tree.leaves(move)]).max()

    def unfinished(iterate: Iterate) -> Array:
        is_far = longest_move(iterate.point, iterate.gradient, jnp.ones_like(iterate.step)) > tolerance
        return (iterate.taken == 0) | (is_far & (iterate.taken <= max_steps))

    def advance(iterate: Iterate) -> Iterate:
        old, old_slope, step, growth, count = iterate
        step *= jnp.minimum(1, LONGEST_MOVE / longest_move(old, old_slope, step))
        # The first round only takes the gradient, so that the function is compiled once.
        point = optax.tree.where(count == 0, old, descend(old, old_slope, step))
        slope = gradient(point)
        moved = jnp.maximum(squared_length(optax.tree.sub(point, old)), 1e-30)
        steepness = 2 * step**2 * squared_length(optax.tree.sub(slope, old_slope)) / moved - 1
        growth = jnp.where(count == 0, 1, jnp.minimum(jnp.sqrt(2 / 3 + growth), jnp.maximum(steepness, 1e-30) ** -0.5))
        return Iterate(point, slope, step * growth, growth, count + 1)

    one = jnp.ones(())
    return jax.lax.while_loop(
        unfinished, advance, Iterate(start, optax.tree.zeros_like(start), one, one, jnp.zeros((), int))
    ).point
