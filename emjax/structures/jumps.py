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
    summing = jnp.where(is_null[None], 1, matrix)  # no jump ends at NULL, so that column can sum the message

    def advance(leaving: Array, factor: Array) -> tuple:
        reached = jnp.matmul(leaving, summing, precision="highest")
        inverse = _inverse(reached[NULL])
        linked = jnp.where(is_null, 0, factor * (reached * inverse))
        return linked + factor[NULL] * inverse * leaving, (leaving, reached)

    def retreat(backward: Array, inputs: tuple) -> tuple:
        factor, inverse = inputs
        jumped = jnp.matmul(matrix, jnp.where(is_null, 0, factor * backward), precision="highest")
        return (jumped + factor[NULL] * backward) * inverse, backward

    last, (leaving, reached) = hardware.scan(advance, is_null.astype(unary.dtype), factors)
    totals, closed = reached[:, :1], (last * closing).sum()
    inverses, final = _inverse(totals), closing * _inverse(closed)
    _, backward = hardware.scan(retreat, final, (factors, inverses[:, 0]), reverse=True)
    arriving = jnp.where(is_null[None], 0, factors * backward * inverses)
    skipped = (leaving * backward).sum(1, keepdims=True) * factors[:, :1] * inverses
    counts = matrix * jnp.einsum("ti,tj->ij", leaving, arriving, precision="highest")
    log_partition = (logspace.log(totals) + shift).sum() + logspace.log(closed) + end_shift[0]
    return log_partition, jnp.where(is_null[None], skipped, reached * arriving), counts, last * final


def _inverse(total: Array) -> Array:
    return 1 / jnp.where(total == 0, 1, total)
