"""Forward-backward as matrix products on rescaled messages, guarded against underflow.

A rescaled message loses any state that falls far enough behind, and with forbidden moves that state may be the only
way on. So each step leaks a little mass into every allowed state. The true partition function lies between the flushed
and the leaky one, the backward pass measures that gap, and a lane where it is not negligible is redone in log space.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import log_kernel, logspace
from emjax.structures.lattice import UNLINKED, Lattice, Solution, propagate

FORBIDDEN = -1.0  # marks -inf among exponentiated scores, where 0 may be mere underflow
MANY_LANES = 32
LONGEST_PRODUCT = 1024  # steps; a matrix product adds in sequence, so its rounding error grows with its length


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def solve(lattice: Lattice, fallback: bool = True) -> Solution:
    """What `log_kernel.solve` gives, to rounding. Without the fallback, a lane that needs it makes the result NaN."""
    solution, untrusted = _rescaled(lattice)
    if fallback:
        return _repair(lattice, solution, untrusted)
    poison = jnp.where(untrusted, jnp.nan, 0)
    marginals = jax.lax.optimization_barrier(solution.unary + poison)  # fused into a transpose, they are slower
    return Solution(solution.log_normalisers + poison, marginals, solution.bank + poison.sum())


@solve.defjvp
def _solve_jvp(fallback: bool, primals: tuple[Lattice], tangents: tuple[Lattice]) -> tuple[Solution, Solution]:
    # The values come from `solve` itself: under `vmap` they must have their batch axis where it put it.
    return solve(*primals, fallback), jax.jvp(log_kernel.solve, primals, tangents)[1]


def _rescaled(lattice: Lattice) -> tuple[Solution, Array]:
    """A solution, and the lanes [L] in which it cannot be trusted. Those add nothing to its transition counts."""
    limits = jnp.finfo(lattice.unary.dtype)
    leak = 1e6 * limits.tiny
    unary_shift, bank_shift = logspace.peak(lattice.unary, 1), logspace.peak(lattice.bank, (1, 2))
    factors = jnp.where(lattice.unary == -jnp.inf, FORBIDDEN, jnp.exp(lattice.unary - unary_shift))
    bank = jnp.exp(lattice.bank - bank_shift)
    forwards = jax.lax.optimization_barrier(bank.mT)  # or XLA transposes it again at every step

    def step_forward(previous: Array, inputs: tuple) -> tuple:
        factor, link = inputs
        mass = jnp.where(factor == FORBIDDEN, 0, propagate(forwards, link, previous) * factor + leak)
        inverse_total = 1 / mass.sum(0, keepdims=True)
        filtered = mass * inverse_total
        return filtered, (filtered, inverse_total)

    def step_backward(carry: tuple, inputs: tuple) -> tuple:
        future, sensitivity = carry
        factor, link, inverse_total = inputs
        worth = jnp.where(factor == FORBIDDEN, 0, future * inverse_total)
        return (propagate(bank, link, worth * factor), sensitivity + worth), future

    ones = jnp.ones_like(factors[0])
    _, (filtered, inverse_totals) = jax.lax.scan(step_forward, ones, (factors, lattice.link))
    (_, sensitivity), future = jax.lax.scan(
        step_backward, (ones, jnp.zeros_like(ones)), (factors, lattice.link, inverse_totals), reverse=True
    )

    # Built from sums, since a jitted min or max may drop a NaN.
    gap = leak * sensitivity.sum(0)
    trusted = (gap < 8 * limits.eps) & jnp.isfinite(inverse_totals.sum((0, 1)))
    marginals = filtered * future
    reachable = marginals > jnp.where(trusted, 2 * gap, jnp.inf)
    weight = lattice.weight[:, None]
    if len(marginals) > LONGEST_PRODUCT:
        weight /= marginals.sum(1, keepdims=True)  # the sum is 1 but for drift

    def arriving(chosen: Array) -> Array:
        return jnp.where(trusted, future * jnp.maximum(factors, 0) * (inverse_totals * weight * chosen[:, None]), 0)[1:]

    counts = bank * _count_pairs(lattice, jnp.where(reachable, filtered, 0)[:-1], arriving)

    link_shift = jnp.where(lattice.link == UNLINKED, 0, bank_shift[:, 0, 0][lattice.link])
    log_normalisers = (unary_shift - jnp.log(inverse_totals))[:, 0] + link_shift
    return Solution(log_normalisers, jnp.where(reachable, marginals * weight, 0), counts), ~trusted


def _count_pairs(lattice: Lattice, leaving: Array, arriving: Callable[[Array], Array]) -> Array:
    """For each matrix, the sum of outer products over the steps that use it. `arriving` is 0 at steps not chosen."""
    if not lattice.small_bank:
        pairs = jnp.einsum("til,tjl->tlij", leaving, arriving(lattice.link != UNLINKED))
        return jnp.zeros_like(lattice.bank).at[lattice.link[1:]].add(pairs)

    steps, states, lanes = leaving.shape
    used = jnp.concatenate([arriving(lattice.link == matrix) for matrix in range(len(lattice.bank))], axis=1)
    # A product for each step needs no transpose, but pays only if there are lanes enough to sum over.
    if states <= lanes:
        counts = jnp.einsum("til,tjl->tij", leaving, used, precision="highest").sum(0)
    elif lanes >= MANY_LANES:

        def add_step(total: Array, step: tuple) -> tuple:
            return total + jnp.matmul(step[0], step[1].T, precision="highest"), None

        counts = jax.lax.scan(add_step, jnp.zeros((states, used.shape[1]), used.dtype), (leaving, used))[0]
    else:
        run = min(max(steps, 1), LONGEST_PRODUCT)
        padding = ((0, -steps % run), (0, 0), (0, 0))
        runs = (jnp.pad(part, padding).reshape(-1, run, *part.shape[1:]) for part in (leaving, used))
        counts = jnp.einsum("rtil,rtjl->rij", *runs, precision="highest").sum(0)
    return counts.reshape(states, -1, states).swapaxes(0, 1)


def _repair(lattice: Lattice, solution: Solution, pending: Array) -> Solution:
    """Redo the pending lanes in log space. It is a loop because `cond` runs both branches under `vmap`."""

    def redo(carry: tuple) -> tuple:
        solution, pending = carry
        index = pending.argmax()
        lane = lattice.lane(index)
        # Unless the work depends on the loop's state, XLA hoists it out of the loop and it always runs.
        exact = log_kernel.solve(lane._replace(unary=jnp.where(pending[index], lane.unary, 0)))
        repaired = Solution(
            jax.lax.dynamic_update_index_in_dim(solution.log_normalisers, exact.log_normalisers, index, 1),
            jax.lax.dynamic_update_index_in_dim(solution.unary, exact.unary, index, 2),
            solution.bank + exact.bank,
        )
        return repaired, pending.at[index].set(False)

    return jax.lax.while_loop(lambda carry: carry[1].any(), redo, (solution, pending))[0]
