"""Forward-backward for one direction of an alignment, where a null link remembers the last real one."""

import jax.numpy as jnp
from jax import Array

from emjax.structures import hardware, logspace
from emjax.structures.forward_backward import UNLINKED
from emjax.structures.paths import Reduce, ReducingOperator

NULL = 0  # the label of a word that is linked to none
LINKED, SKIPPED = 0, 1  # the two kinds of state in its lattice


class Jumps(ReducingOperator):
    """On messages [2, W + 1]: a linked word jumps from the last link, and a skipped one remembers it."""

    def log_forward(self, message: Array, matrix: Array, reduce: Reduce = logspace.logsumexp) -> Array:
        last = reduce(message, 0)
        return jnp.stack([reduce(last[:, None] + matrix, 0), last])

    def forward(self, message: Array, bank: Array) -> Array:
        last = message[LINKED] + message[SKIPPED]
        return jnp.where(self.link == UNLINKED, 1, jnp.stack([jnp.matmul(last, bank[0], precision="highest"), last]))

    def backward(self, message: Array, bank: Array) -> Array:
        last = jnp.matmul(bank[0], message[LINKED], precision="highest") + message[SKIPPED]
        return jnp.where(self.link == UNLINKED, 1, jnp.stack([last, last]))

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        last = leaving[:, LINKED] + leaving[:, SKIPPED]
        return jnp.einsum("ti,tj->ij", last, arriving[:, LINKED], precision="highest")[None]


def solve(unary: Array, jump: Array, end: Array) -> tuple[Array, Array, Array, Array]:
    """The log partition and the marginals of each argument, if no jump or end is much less likely than another.

    The futures of two states differ only in their first jump. So a state that underflows can never catch up, and no
    guard is needed. Both kinds of state with one last link have the same future, so they share one entry.
    """
    is_null = jnp.arange(unary.shape[1]) == NULL
    jump_shift, end_shift = logspace.peak(jump, (0, 1)), logspace.peak(end, 0)
    unary += jnp.where(is_null[None], 0, jump_shift)
    shift = logspace.peak(unary, 1)
    factors, matrix, closing = jnp.exp(unary - shift), jnp.exp(jump - jump_shift), jnp.exp(end - end_shift)

    def advance(previous: Array, factor: Array) -> tuple:
        linked = jnp.where(is_null, 0, factor * jnp.matmul(previous, matrix, precision="highest"))
        total = linked.sum() + factor[NULL]  # the previous message sums to 1
        inverse = 1 / jnp.where(total == 0, 1, total)
        return (linked + factor[NULL] * previous) * inverse, (previous, linked, inverse, total)

    def retreat(backward: Array, inputs: tuple) -> tuple:
        factor, previous, linked, inverse = inputs
        backward *= inverse
        arriving, skipped = jnp.where(is_null, 0, factor * backward), factor[NULL] * backward
        marginals = jnp.where(is_null, (previous * skipped).sum(), linked * backward)
        return jnp.matmul(matrix, arriving, precision="highest") + skipped, (marginals, arriving)

    last, (leaving, linked, inverses, totals) = hardware.scan(advance, is_null.astype(unary.dtype), factors)
    closed = (last * closing).sum()
    backward = closing / jnp.where(closed == 0, 1, closed)
    _, (marginals, arriving) = hardware.scan(retreat, backward, (factors, leaving, linked, inverses), reverse=True)
    counts = matrix * jnp.einsum("ti,tj->ij", leaving, arriving, precision="highest")
    log_partition = logspace.log(jnp.append(totals, closed)).sum() + shift.sum() + end_shift[0]
    return log_partition, marginals, counts, last * backward
