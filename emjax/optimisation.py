"""Minimisers that know nothing of models or data: any of optax's, a lean L-BFGS, and proximal gradient descent."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from emjax.module import PyTree

Optimiser: TypeAlias = optax.GradientTransformation

DIRECTIONS = optax.scale_by_lbfgs(memory_size=5)
SMALL_LEAF = 2**12  # numbers; joining larger arrays costs more in each step than it saves in compiling
SUFFICIENT = 0.25  # the share of its promised fall that a move must deliver (Armijo's rule)
LONGEST_MOVE = 2.0  # nats; where the function is flat the step grows, and a longer move would overshoot the next bend


@cache
def shared(name: str, *arguments: Any, **options: Any) -> Optimiser:
    """The optax optimiser of this name. Each one compiles anew, so defaults are made only once."""
    return getattr(optax, name)(*arguments, **options)


def minimise(
    value_and_gradient: Callable[[PyTree], tuple[Array, PyTree]],
    params: PyTree,
    optimiser: Optimiser,
    state: optax.OptState,
    steps: int,
) -> tuple[PyTree, optax.OptState, Array]:
    """The parameters and the optimiser's state after `steps` updates, and the value before the first."""

    @jax.custom_jvp
    def value(params: PyTree) -> Array:
        return value_and_gradient(params)[0]

    @value.defjvp
    def value_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        loss, gradient = value_and_gradient(primals[0])
        return loss, optax.tree.vdot(gradient, tangents[0])

    def step(carry: tuple, number: Array) -> tuple:
        params, state = carry
        # A line search leaves the next value and gradient in its state, but the objective may be new at the first step.
        cached = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        if cached[1] is None:
            loss, gradient = value_and_gradient(params)
        else:
            loss, gradient = jax.lax.cond(number == 0, value_and_gradient, lambda _: cached, params)
        updates, state = optax.with_extra_args_support(optimiser).update(
            gradient, state, params, value=loss, grad=gradient, value_fn=value
        )
        return (optax.apply_updates(params, updates), state), loss

    (params, state), losses = jax.lax.scan(step, (params, state), jnp.arange(steps))
    return params, state, losses[0]


class Search(NamedTuple):
    """L-BFGS (Liu and Nocedal 1989), one evaluation at a time, for a loss whose curvature is about 1 everywhere.

    A move that does not lower the loss is shortened and tried again. So the caller owns the loop, and the loss is
    compiled once, where a line search would hold several copies of it.
    """

    best: PyTree
    lowest: Array  # the loss there
    move: PyTree  # to be subtracted from it next
    slope: Array  # the fall in the loss that the gradient promises for the move
    curvature: optax.OptState

    @classmethod
    def at(cls, start: PyTree) -> Self:
        zero = jnp.zeros((), jax.tree.leaves(start)[0].dtype)
        return cls(start, zero + jnp.inf, optax.tree.zeros_like(start), zero, DIRECTIONS.init(start))

    @property
    def trial(self) -> PyTree:
        """Where the loss and its gradient are wanted next."""
        return optax.tree.sub(self.best, self.move)

    def advance(self, loss: Array, gradient: PyTree) -> "Search":
        """Take in the loss and the gradient at `trial`."""
        return jax.lax.cond(
            loss <= self.lowest - SUFFICIENT * self.slope, Search._accepted, Search._shortened, self, loss, gradient
        )

    def _accepted(self, loss: Array, gradient: PyTree) -> "Search":
        move, curvature = DIRECTIONS.update(gradient, self.curvature, self.trial)
        slope = optax.tree.vdot(move, gradient)
        # Where the loss is not convex, as with missing labels, the move may point uphill.
        return Search(self.trial, loss, optax.tree.scale(jnp.sign(slope), move), abs(slope), curvature)

    def _shortened(self, loss: Array, _: PyTree) -> "Search":
        """To the bottom of the parabola that fits what is known of the loss along the move."""
        share = jnp.clip(jnp.nan_to_num(self.slope / (2 * (loss - self.lowest + self.slope))), 0.05, 0.5)
        return self._replace(move=optax.tree.scale(share, self.move), slope=share * self.slope)


def few_leaves(tree: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """The tree with its small arrays joined into one, and the way back. A search is compiled once for each leaf."""
    leaves, structure = jax.tree.flatten(tree)
    large = {place: leaf for place, leaf in enumerate(leaves) if leaf.size > SMALL_LEAF}
    small, split = ravel_pytree({place: leaf for place, leaf in enumerate(leaves) if place not in large})

    def restore(few: PyTree) -> PyTree:
        return jax.tree.unflatten(structure, jax.tree.leaves(few[0] | split(few[1])))

    return (large, small if small.size else None), restore


def lbfgs(loss: Callable[[PyTree], Array], start: PyTree, steps: int) -> PyTree:
    """The best of `steps` points that L-BFGS tries."""

    def step(_: Array, search: Search) -> Search:
        return search.advance(*jax.value_and_grad(loss)(search.trial))

    return jax.lax.fori_loop(0, steps + 1, step, Search.at(start)).best


class Iterate(NamedTuple):
    point: PyTree
    gradient: PyTree
    step: Array
    growth: Array
    taken: Array


def proximal_descent(
    gradient: Callable[[PyTree], PyTree],
    descend: Callable[[PyTree, PyTree, Array], PyTree],
    metric: PyTree,
    start: PyTree,
    tolerance: float,
    max_steps: int,
) -> PyTree:
    """Minimise a smooth convex function plus a simple one, from gradients alone (Malitsky and Mishchenko 2024).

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
    first = Iterate(start, optax.tree.zeros_like(start), one, one, jnp.zeros((), int))
    return jax.lax.while_loop(unfinished, advance, first).point
