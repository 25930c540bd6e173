"""Several steps of any optax optimiser on one objective."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax.module import PyTree

Optimiser: TypeAlias = optax.GradientTransformation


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
