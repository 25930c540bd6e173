"""Forward-backward as matrix products on rescaled probabilities (Rabiner 1989), guarded against underflow.

With the exponentiated unary scores f_t and the step operator A,

    alpha_t = (f_t * A alpha_t-1 + leak) / c_t,        beta_t-1 = A' (f_t * beta_t / c_t),

and the marginals are alpha_t * beta_t. A rescaled message loses any state that falls far enough behind, and with
forbidden transitions that state may be the only way on. So each step leaks a little more mass into every allowed state
than underflow can take out. The true Z lies between the one without the leak and the one with it, and their gap is

    leak * d log Z / d leak = leak * sum_t sum_states beta_t / c_t.

A lane whose gap is more than rounding error is done again by `forward_backward`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree
from emjax.structures import forward_backward, hardware, logspace
from emjax.structures.base import differentiable
from emjax.structures.forward_backward import UNLINKED, Filtering, Lattice, Solution, StepOperator

FORBIDDEN = -1.0  # marks -inf among exponentiated scores, where 0 may be mere underflow

Kernel = Callable[[Lattice], PyTree]


def solve(lattice: Lattice) -> Solution:
    """What `forward_backward.solve` gives, to rounding, and with its derivatives."""
    return differentiable(guarded, forward_backward.solve)(lattice)


@partial(jax.jit, static_argnames="fallback", inline=True)  # so that a rule of `vmap` need not trace it again
def guarded(lattice: Lattice, fallback: bool = True) -> Solution:
    """The values of `solve`. Without the fallback, a lane that needs it makes the result NaN."""
    solution, gap = attempt(lattice)
    untrusted = ~_is_negligible(gap)
    if not fallback:
        return poisoned(solution, untrusted)
    if untrusted.size == 1:
        return redone_if(untrusted.any(), solution, forward_backward.solve, lattice)

    def redo_lane(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, pending = carry
        lane = pending.argmax()
        exact = forward_backward.solve(lattice.map(lambda part: jax.lax.dynamic_index_in_dim(part, lane, -1)))
        log_normalisers = jax.lax.dynamic_update_index_in_dim(solution.log_normalisers, exact.log_normalisers, lane, -1)
        unary = jax.lax.dynamic_update_index_in_dim(solution.unary, exact.unary, lane, -1)
        return Solution(log_normalisers, unary, solution.bank + exact.bank), pending.at[lane].set(False)

    return jax.lax.while_loop(lambda carry: carry[1].any(), redo_lane, (solution, untrusted))[0]


def guarded_forward(lattice: Lattice, read: Callable[[Array, Array], Array], exact: Kernel) -> Array:
    """`read(filtered probabilities, log normalisers)`, or `exact(lattice)` in the lanes where those cannot be trusted.

    It needs no backward pass. Nothing leaks into these messages, so an unreachable state has no mass.
    """
    factors, shift = _exponentiated(lattice)
    _, filtered, inverse_totals, sensitivity = _forward(factors, jnp.ones_like(factors.unary[0]), leak=0)
    found = read(filtered, _log_totals(inverse_totals, lattice) + shift)
    return redone_if(~_is_negligible(_gap(sensitivity, inverse_totals, lattice)), found, exact, lattice)


def forward(lattice: Lattice, before: Array) -> Filtering:
    """`forward_backward.forward`, but for terms that do not depend on `before` and for the leak. It has no guard."""
    last, filtered, inverse_totals, _ = _forward(_exponentiated(lattice)[0], jnp.exp(before), _leak(before))
    return Filtering(logspace.log(filtered), _log_totals(inverse_totals, lattice), logspace.log(last))


def attempt(lattice: Lattice, outside_gap: float = 0) -> tuple[Solution, Array]:
    """A solution, and for each lane the share of its Z that is due to the leak, or NaN.

    A lane where that is not negligible gets no marginals and adds no counts. If the lanes are parts of longer ones,
    `outside_gap` is the most that the leak may have added elsewhere.
    """
    factors, shift = _exponentiated(lattice)
    ones = jnp.ones_like(factors.unary[0])
    _, filtered, inverse_totals, _ = _forward(factors, ones, _leak(ones))
    backward, sensitivity = _backward(factors, inverse_totals)
    gap = _gap(sensitivity, inverse_totals, lattice)

    # A marginal within the gap may be nothing but leak. It is set to 0, so that an unreachable state has exactly none.
    marginals = filtered * backward
    reachable = marginals > jnp.where(_is_negligible(gap), 2 * (gap + outside_gap), jnp.inf)
    weight = jnp.expand_dims(lattice.weight, lattice.state_axes)
    if len(marginals) > logspace.LONGEST_SUM:
        weight /= marginals.sum(lattice.state_axes, keepdims=True)  # the sum is 1 but for drift

    leaving = jnp.where(reachable, filtered, 0)
    arriving = jnp.where(reachable, backward * factors.unary * (inverse_totals * weight), 0)
    later_steps = lattice.map(lambda part: part[1:]).steps
    counts = factors.bank * later_steps.count(leaving[:-1], arriving[1:], len(lattice.bank))
    log_normalisers = _log_totals(inverse_totals, lattice) + shift
    return Solution(log_normalisers, jnp.where(reachable, marginals * weight, 0), counts), gap


def _forward(factors: Lattice, before: Array, leak: float) -> tuple[Array, Array, Array, Array]:
    """The last alpha, every alpha, every 1 / c, and the sum over the steps of alpha's sensitivity to the leak.

    That sum stands in for the backward pass's measure of the gap. It is compiled only for a caller that reads it.
    """
    bank = factors.steps.arranged(factors.bank)

    def advance(carry: tuple, inputs: tuple[Array, StepOperator]) -> tuple:
        (previous, leaked, sensitivity), (factor, step) = carry, inputs
        mass = jnp.where(factor == FORBIDDEN, 0, step.forward(previous, bank) * factor + leak)
        inverse_total = 1 / mass.sum(factors.state_axes, keepdims=True)
        filtered = mass * inverse_total
        leaked = jnp.where(factor == FORBIDDEN, 0, (step.forward(leaked, bank) * factor + 1) * inverse_total)
        return (filtered, leaked, sensitivity + leaked), (filtered, inverse_total)

    zeros = jnp.zeros_like(before)
    (last, _, sensitivity), history = hardware.scan(advance, (before, zeros, zeros), (factors.unary, factors.steps))
    return last, *history, sensitivity


def _backward(factors: Lattice, inverse_totals: Array) -> tuple[Array, Array]:
    """Every beta, and the sum over the steps of log Z's sensitivity to the leak."""

    def retreat(carry: tuple, inputs: tuple[Array, StepOperator, Array]) -> tuple:
        (backward, sensitivity), (factor, step, inverse_total) = carry, inputs
        by_mass = jnp.where(factor == FORBIDDEN, 0, backward * inverse_total)  # d log Z / d mass
        return (step.backward(by_mass * factor, factors.bank), sensitivity + by_mass), backward

    ones, inputs = jnp.ones_like(factors.unary[0]), (factors.unary, factors.steps, inverse_totals)
    (_, sensitivity), backward = hardware.scan(retreat, (ones, jnp.zeros_like(ones)), inputs, reverse=True)
    return backward, sensitivity


def _exponentiated(lattice: Lattice) -> tuple[Lattice, Array]:
    """The scores as factors of at most 1, and the log [T, lanes] of what was taken out of each step."""
    unary_shift, bank_shift = logspace.peak(lattice.unary, lattice.state_axes), logspace.peak(lattice.bank, (1, 2))
    unary = jnp.where(lattice.unary == -jnp.inf, FORBIDDEN, jnp.exp(lattice.unary - unary_shift))
    link_shift = jnp.where(lattice.link == UNLINKED, 0, bank_shift[:, 0, 0][lattice.link])
    factors = lattice._replace(unary=unary, bank=jnp.exp(lattice.bank - bank_shift))
    return factors, unary_shift.squeeze(lattice.state_axes) + link_shift


def _log_totals(inverse_totals: Array, lattice: Lattice) -> Array:
    return -jnp.log(inverse_totals.squeeze(lattice.state_axes))


def _leak(like: Array) -> float:
    return 1e6 * jnp.finfo(like.dtype).tiny


def _gap(sensitivity: Array, inverse_totals: Array, lattice: Lattice) -> Array:
    """It is built from sums, since a jitted min or max may drop a NaN."""
    is_finite = jnp.isfinite(inverse_totals.sum((0, *lattice.state_axes)))
    return jnp.where(is_finite, _leak(sensitivity) * sensitivity.sum(lattice.state_axes), jnp.nan)


def _is_negligible(gap: Array) -> Array:
    return gap < 8 * jnp.finfo(gap.dtype).eps


def redone_if(untrusted: Array, result: PyTree, exact: Kernel, lattice: Lattice) -> PyTree:
    """The result, or `exact(lattice)` where it is untrusted. It is a loop, as `vmap` runs both sides of a `cond`."""

    def redo(carry: tuple) -> tuple:
        result, pending = carry
        # XLA would hoist work that did not depend on the loop's state, and always do it.
        redone = exact(lattice._replace(unary=jnp.where(pending, lattice.unary, 0)))
        return jax.tree.map(partial(jnp.where, untrusted), redone, result), False

    return jax.lax.while_loop(lambda carry: carry[1], redo, (result, untrusted.any()))[0]


def poisoned(solution: Solution, untrusted: Array) -> Solution:
    """The solution with NaN where it is untrusted, for a caller that runs the fallback itself."""
    poison = jnp.where(untrusted, jnp.nan, 0)
    marginals = jax.lax.optimization_barrier(solution.unary + poison)  # fused into a transpose, they are slower
    return Solution(solution.log_normalisers + poison, marginals, solution.bank + poison.sum())
