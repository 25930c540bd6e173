"""Forward-backward as matrix products on rescaled probabilities (Rabiner 1989), guarded against underflow.

With the exponentiated unary scores f_t, the step operator A and its transpose A',

    alpha_t = (f_t * A alpha_t-1 + leak) / c_t,        beta_t-1 = A' (f_t * beta_t / c_t),

and the marginals are alpha_t * beta_t. A state that is far less likely than the best one underflows to 0, and with
forbidden transitions it may be the only one that can continue. So each step adds to every allowed state a tiny mass,
the *leak*, which is more than underflow can remove. The true Z then lies between the Z computed without the leak and
the Z computed with it. The relative *gap* between those two is

    leak * d log Z / d leak = leak * sum_t sum_states beta_t / c_t.

Where there is no backward pass, the forward pass runs both with the leak and without. A lane whose gap is more than
rounding error is done again by `forward_backward`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from emjax.module import PyTree
from emjax.structures import forward_backward, hardware, logspace
from emjax.structures.base import differentiable
from emjax.structures.forward_backward import UNLINKED, Filtering, Lattice, Solution, StepOperator

FORBIDDEN = -1.0  # marks -inf among exponentiated scores, where 0 may be mere underflow

Kernel = Callable[[Lattice], PyTree]


class Forward(NamedTuple):
    """The result of the forward pass. XLA does not compute the fields that a caller ignores."""

    factors: Lattice  # f and A
    filtered: Array  # alpha
    last: Array
    inverse_totals: Array  # 1 / c
    shift: Array  # [T, lanes]: what was subtracted from each step's scores before they were exponentiated


def solve(lattice: Lattice) -> Solution:
    """What `forward_backward.solve` gives, to rounding, and with its derivatives."""
    return differentiable(guarded, forward_backward.solve)(lattice)


@partial(jax.jit, static_argnames="fallback", inline=True)  # so that a rule of `vmap` need not trace it again
def guarded(lattice: Lattice, fallback: bool = True) -> Solution:
    """The values of `solve`. Without the fallback, a lane that needs it makes the result NaN."""
    solution, gap = attempt(lattice)
    untrusted = ~_is_negligible(gap)
    if untrusted.size == 1 or not fallback:
        return redone_if(untrusted.any(), solution, forward_backward.solve if fallback else unsolved, lattice)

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

    The lattice needs a lane axis. The probabilities are those without the leak, so an unreachable state has none.
    """
    leaks = jnp.array([[0], [_leak(lattice.unary)]], lattice.unary.dtype)
    before = jnp.ones_like(lattice.unary[0, ..., None, :] * leaks)
    run = _forward(lattice, before, leaks, keep=lambda filtered: filtered[..., 0, :])
    without, leaky = jnp.unstack(run.inverse_totals, axis=1)
    gap = abs((without - leaky) / leaky).sum(0)
    return redone_if(~_is_negligible(gap), read(run.filtered, run.shift - jnp.log(without)), exact, lattice)


def forward(lattice: Lattice, before: Array) -> Filtering:
    """`forward_backward.forward` with the leak and no check of it. Its log normalisers leave out `Forward.shift`."""
    run = _forward(lattice, jnp.exp(before), _leak(before))
    return Filtering(logspace.log(run.filtered), -jnp.log(run.inverse_totals), logspace.log(run.last))


def attempt(lattice: Lattice, outside_gap: float = 0) -> tuple[Solution, Array]:
    """A solution, and for each lane the share of its Z that is due to the leak, or NaN.

    A lane where that is not negligible gets no marginals and adds no counts. If the lanes are parts of longer ones,
    `outside_gap` is the most that the leak may have added elsewhere.
    """
    factors, filtered, _, inverse_totals, shift = _forward(
        lattice, jnp.ones_like(lattice.unary[0]), _leak(lattice.unary)
    )
    log_normalisers = shift - jnp.log(inverse_totals)
    inverse_totals = jnp.expand_dims(inverse_totals, lattice.state_axes)
    backward, sensitivity = _backward(factors, inverse_totals)
    # The gap is built from sums, since a jitted min or max may drop a NaN.
    is_finite = jnp.isfinite(inverse_totals.sum((0, *lattice.state_axes)))
    gap = jnp.where(is_finite, _leak(sensitivity) * sensitivity.sum(lattice.state_axes), jnp.nan)

    # A marginal within the gap may be nothing but leak. It is set to 0, so that an unreachable state has exactly none.
    marginals = filtered * backward
    reachable = marginals > jnp.where(_is_negligible(gap), 2 * (gap + outside_gap), jnp.inf)
    weight = jnp.expand_dims(lattice.weight, lattice.state_axes)
    if len(marginals) > logspace.LONGEST_SUM:
        weight /= marginals.sum(lattice.state_axes, keepdims=True)  # the sum is 1 up to rounding

    leaving = jnp.where(reachable, filtered, 0)
    arriving = jnp.where(reachable, backward * factors.unary * (inverse_totals * weight), 0)
    later_steps = lattice.map(lambda part: part[1:]).steps
    counts = factors.bank * later_steps.count(leaving[:-1], arriving[1:], len(lattice.bank))
    return Solution(log_normalisers, jnp.where(reachable, marginals * weight, 0), counts), gap


def _forward(lattice: Lattice, before: Array, leak: ArrayLike, keep: Callable = lambda filtered: filtered) -> Forward:
    """`before` may be several messages, on an axis before the lanes. `keep` says what to keep of each alpha."""
    axes, bank_shift = tuple(range(len(lattice.state_axes))), logspace.peak(lattice.bank, (1, 2))
    bank = jnp.exp(lattice.bank - bank_shift)
    arranged = lattice.steps.arranged(bank)

    # With many lanes, each step exponentiates its scores while they are in the cache. With few, that would not
    # vectorise, so it is done for all steps beforehand.
    is_wide = math.prod(lattice.link.shape[1:]) >= hardware.MANY_LANES

    def advance(previous: Array, inputs: tuple[PyTree, StepOperator]) -> tuple:
        scores, step = inputs
        factor, shift = _exponentiated(scores, lattice.state_axes) if is_wide else scores
        each = factor[..., None, :] if previous.ndim > factor.ndim else factor
        mass = jnp.where(each == FORBIDDEN, 0, step.forward(previous, arranged) * each + leak)
        inverse_total = 1 / mass.sum(axes)
        filtered = mass * jnp.expand_dims(inverse_total, axes)
        return filtered, (factor, keep(filtered), inverse_total, shift)

    scores = lattice.unary if is_wide else _exponentiated(lattice.unary, lattice.state_axes)
    last, (unary, filtered, inverse_totals, shift) = hardware.scan(advance, before, (scores, lattice.steps))
    shift += jnp.where(lattice.link == UNLINKED, 0, bank_shift[:, 0, 0][lattice.link])
    return Forward(lattice._replace(unary=unary, bank=bank), filtered, last, inverse_totals, shift)


def _backward(factors: Lattice, inverse_totals: Array) -> tuple[Array, Array]:
    """Every beta, and the sum over the steps of log Z's sensitivity to the leak."""

    def retreat(carry: tuple, inputs: tuple[Array, StepOperator, Array]) -> tuple:
        (backward, sensitivity), (factor, step, inverse_total) = carry, inputs
        by_mass = jnp.where(factor == FORBIDDEN, 0, backward * inverse_total)  # d log Z / d mass
        return (step.backward(by_mass * factor, factors.bank), sensitivity + by_mass), backward

    ones, inputs = jnp.ones_like(factors.unary[0]), (factors.unary, factors.steps, inverse_totals)
    (_, sensitivity), backward = hardware.scan(retreat, (ones, jnp.zeros_like(ones)), inputs, reverse=True)
    return backward, sensitivity


def _exponentiated(unary: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """exp(unary - shift), which is at most 1, and that shift."""
    centred, shift = logspace.centre(unary, axes)
    return jnp.where(unary == -jnp.inf, FORBIDDEN, jnp.exp(centred)), shift


def _leak(like: Array) -> float:
    return 1e6 * jnp.finfo(like.dtype).tiny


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


def unsolved(lattice: Lattice) -> Solution:
    """All NaN: it stands in for the fallback, if the caller runs that itself."""
    return Solution(*(jnp.full_like(part, jnp.nan) for part in (lattice.weight, lattice.unary, lattice.bank)))
