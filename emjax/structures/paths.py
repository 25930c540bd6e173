"""Single paths through a lattice of one lane, whatever its step operator. `decode` does this faster for chains.

The derivative of a step's logsumexp is the distribution over the states that led to a given one, and that of its
maximum points to the best of them. So an operator need not say how to step back.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace
from emjax.structures.forward_backward import UNLINKED, Lattice, StepOperator

Reduce = Callable[[Array, int], Array]
"""How alternatives along an axis combine: by `logspace.logsumexp`, or by `jnp.max`."""


class ReducingOperator(StepOperator):
    """An operator whose map in log space can also take the best alternative in place of their sum."""

    def log_forward(self, message: Array, matrix: Array, reduce: Reduce = logspace.logsumexp) -> Array:
        raise NotImplementedError


def best(lattice: Lattice) -> tuple[Array, ...]:
    """The Viterbi path: for each axis of the states, the index [T] at each step."""
    return _walk(lattice, jnp.max, jnp.zeros(lattice.unary.shape, lattice.unary.dtype))


def sample(lattice: Lattice, key: Array) -> tuple[Array, ...]:
    """A random path, in the form that `best` gives."""
    return _walk(lattice, logspace.logsumexp, jax.random.gumbel(key, lattice.unary.shape, lattice.unary.dtype))


def _walk(lattice: Lattice, reduce: Reduce, noise: Array) -> tuple[Array, ...]:
    lattice = jax.lax.stop_gradient(lattice)
    shape, dtype = lattice.unary.shape[1:], lattice.unary.dtype

    def incoming(step: ReducingOperator, previous: Array) -> Array:
        return step.log_forward(previous, lattice.matrix(step.link), reduce)

    def advance(previous: Array, inputs: tuple) -> tuple[Array, Array]:
        unary, step = inputs
        scores = jnp.where(step.link == UNLINKED, 0, incoming(step, previous)) + unary
        return scores - logspace.peak(scores, lattice.state_axes), previous

    def retreat(scores: Array, inputs: tuple) -> tuple[Array, Array]:
        previous, step, noise = inputs
        state = (scores + noise).argmax()
        chosen = jax.nn.one_hot(state, scores.size, dtype=dtype).reshape(shape)
        (origins,) = jax.vjp(lambda message: incoming(step, message), previous)[1](chosen)
        return jnp.where(step.link == UNLINKED, previous, logspace.log(origins)), state

    last, messages = jax.lax.scan(advance, jnp.zeros(shape, dtype), (lattice.unary, lattice.steps))
    return jnp.unravel_index(jax.lax.scan(retreat, last, (messages, lattice.steps, noise), reverse=True)[1], shape)
