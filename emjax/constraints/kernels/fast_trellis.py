"""Forward-backward on a trellis by matrix products, with the chain's guard against underflow.

Each step leaks a little mass into every allowed arc, the backward pass measures what that changed, and an example where
it is not negligible is redone in log space.
"""

import jax
import jax.numpy as jnp
from jax import Array

from emjax.constraints.kernels import trellis as reference
from emjax.constraints.kernels.trellis import Flow, Trellis, pull, push
from emjax.structures import hardware, logspace
from emjax.structures.derivatives import differentiable
from emjax.structures.fast_kernel import FORBIDDEN
from emjax.structures.lattice import SMALL_BANK, UNLINKED


def solve(trellis: Trellis) -> Flow:
    """What `trellis.solve` gives, to rounding."""
    return differentiable(_guarded, reference.solve)(trellis)


def _guarded(trellis: Trellis) -> Flow:
    def redo(carry: tuple) -> tuple:
        # It is a loop because `cond` runs both branches under `vmap`. XLA would hoist work that ignored the flag.
        _, pending = carry
        return reference.solve(trellis._replace(arcs=jnp.where(pending, trellis.arcs, 0))), jnp.zeros_like(pending)

    return jax.lax.while_loop(lambda carry: carry[1], redo, _rescaled(trellis))[0]


def _rescaled(trellis: Trellis) -> tuple[Flow, Array]:
    """A solution, and whether it cannot be trusted."""
    limits = jnp.finfo(trellis.arcs.dtype)
    leak = 1e6 * limits.tiny
    arc_shift, bank_shift = logspace.peak(trellis.arcs, (1, 2)), logspace.peak(trellis.bank, (1, 2))
    factors = jnp.where(trellis.arcs == -jnp.inf, FORBIDDEN, jnp.exp(trellis.arcs - arc_shift))
    bank = jnp.exp(trellis.bank - bank_shift)

    def step_forward(previous: Array, inputs: tuple) -> tuple:
        factor, targets, link = inputs
        mass = jnp.where(factor == FORBIDDEN, 0, _propagate(bank, link, previous) * factor + leak)
        inverse_total = 1 / mass.sum()
        filtered = mass * inverse_total
        return push(filtered, targets), (previous, filtered, inverse_total)

    def step_backward(carry: tuple, inputs: tuple) -> tuple:
        following, sensitivity = carry
        factor, targets, link, inverse_total = inputs
        future = pull(following, targets)
        worth = jnp.where(factor == FORBIDDEN, 0, future * inverse_total)
        return (_propagate(bank.mT, link, worth * factor), sensitivity + worth), future

    ones, inputs = jnp.ones_like(factors[0]), (factors, trellis.next, trellis.link)
    _, (leaving, filtered, inverse_totals) = hardware.scan(step_forward, ones, inputs)
    (_, sensitivity), future = hardware.scan(step_backward, (ones, 0 * ones), (*inputs, inverse_totals), reverse=True)

    gap = leak * sensitivity.sum()
    marginals = filtered * future
    reachable = marginals > 2 * gap
    scale = 1 / marginals.sum((1, 2), keepdims=True)  # the sum is 1 but for drift over a long example
    arriving = jnp.where(reachable, future * factors * (inverse_totals[:, None, None] * scale), 0)
    counts = bank * _count_pairs(len(bank), trellis.link, leaving, arriving)
    counts = jnp.where(counts > 2 * gap * len(factors), counts, 0)

    link_shift = jnp.where(trellis.link == UNLINKED, 0, bank_shift[:, 0, 0][trellis.link])
    log_normalisers = arc_shift[:, 0, 0] - jnp.log(inverse_totals) + link_shift
    return Flow(log_normalisers, jnp.where(reachable, marginals * scale, 0), counts), ~(gap < 8 * limits.eps)


def _propagate(bank: Array, link: Array, messages: Array) -> Array:
    """Apply a step's matrix to the messages [S, K] of every automaton state. An unlinked step starts from ones."""
    if len(bank) > SMALL_BANK:
        return jnp.where(link == UNLINKED, 1, jnp.matmul(messages, bank[link], precision="highest"))
    result = jnp.ones_like(messages)
    for index in range(len(bank)):
        result = jnp.where(link == index, jnp.matmul(messages, bank[index], precision="highest"), result)
    return result


def _count_pairs(matrices: int, link: Array, leaving: Array, arriving: Array) -> Array:
    """For each matrix, the sum of outer products over the steps that use it."""
    if matrices > SMALL_BANK:
        pairs = jnp.einsum("tsi,tsj->tij", leaving, arriving, precision="highest")
        return jax.ops.segment_sum(pairs, link, matrices)
    used = (jnp.where(link[:, None, None] == matrix, arriving, 0) for matrix in range(matrices))
    return jnp.stack([jnp.einsum("tsi,tsj->ij", leaving, each, precision="highest") for each in used])
