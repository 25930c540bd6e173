"""The step operator of a chain: one of a bank of K x K matrices, applied to messages [K, lanes]."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import hardware, logspace
from emjax.structures.forward_backward import SMALL_BANK, UNLINKED, StepOperator
from emjax.structures.hardware import MANY_LANES

FEW_STATES = 8


class Transitions(StepOperator):
    """The lanes come last, so that any number of states vectorises. `forward` also takes [K, several, lanes]."""

    def log_forward(self, message: Array, matrix: Array) -> Array:
        return logspace.logsumexp(message[:, None] + matrix, 0)

    def forward(self, message: Array, bank: Array) -> Array:
        if len(bank) > SMALL_BANK:
            product = jnp.einsum("lji,i...l->j...l", bank[self.link], message, precision="highest")
            return jnp.where(self.link == UNLINKED, 1, product)
        result = jnp.ones_like(message)
        for index, product in enumerate(_products(bank, message)):
            result = jnp.where(self.link == index, product, result)
        return result

    backward = forward  # whose bank is the transpose

    def arranged(self, bank: Array) -> Array:
        return jax.lax.optimization_barrier(bank.mT)  # without the barrier, XLA transposes it again at every step

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        link, states = self.link[:, None], leaving.shape[1]
        if matrices > SMALL_BANK:
            pairs = jnp.einsum("til,tjl->tlij", leaving, jnp.where(link == UNLINKED, 0, arriving), precision="highest")
            return jnp.zeros((matrices, states, states), pairs.dtype).at[self.link].add(pairs)
        by_matrix = jnp.concatenate([jnp.where(link == index, arriving, 0) for index in range(matrices)], axis=1)
        return _outer_products(leaving, by_matrix).reshape(states, matrices, states).swapaxes(0, 1)


def next_links(link: Array) -> Array:
    """The matrix that leads out of each step, or UNLINKED where a chain ends."""
    return jnp.concatenate([link[1:], jnp.full_like(link[:1], UNLINKED)])


def _products(bank: Array, message: Array) -> Array:
    """Each matrix times the message. A small product is written out, since XLA fuses that with the rest of a step."""
    if len(message) > FEW_STATES or message[0].size >= MANY_LANES:
        return jnp.tensordot(bank, message, 1, precision="highest")
    columns = jnp.expand_dims(jnp.moveaxis(bank, 2, 0), range(3, message.ndim + 2))
    return reduce(jnp.add, (column * row[None, None] for column, row in zip(columns, message, strict=True)))


def _outer_products(left: Array, right: Array) -> Array:
    """einsum("til,tjl->ij"), in the order that is fastest for the shape and that keeps each sum short."""
    steps, states, lanes = left.shape
    # A product for each step needs no transpose, but pays only if there are lanes enough to sum over.
    if states <= lanes or (lanes >= MANY_LANES and not hardware.is_cpu()):
        return jnp.einsum("til,tjl->tij", left, right, precision="highest").sum(0)
    if lanes >= MANY_LANES:

        def add_step(total: Array, step: tuple) -> tuple:
            return total + jnp.matmul(step[0], step[1].T, precision="highest"), None

        return jax.lax.scan(add_step, jnp.zeros((states, right.shape[1]), right.dtype), (left, right))[0]
    run = min(max(steps, 1), logspace.LONGEST_SUM)
    padding = ((0, -steps % run), (0, 0), (0, 0))
    runs = (jnp.pad(part, padding).reshape(-1, run, *part.shape[1:]) for part in (left, right))
    return jnp.einsum("rtil,rtjl->rij", *runs, precision="highest").sum(0)
