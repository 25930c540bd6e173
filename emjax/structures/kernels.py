"""Which kernel runs on a lattice, and what happens when the fast one cannot be trusted."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree
from emjax.structures import chunks, fast_kernel, log_kernel, paths
from emjax.structures.derivatives import differentiable
from emjax.structures.lanes import axes_of, in_groups, side_by_side
from emjax.structures.lattice import Lattice, Solution

LEAST_STEPS = 2**11  # a shorter lane does not repay the compiling of chunks
# Chunks trade the overhead of a narrow step for K times its arithmetic. They pay up to these lanes * K * K.
PRODUCT_LIMIT, LOG_LIMIT = 512, 128

Kernel = Callable[[Lattice], PyTree]


def solve(lattice: Lattice, fallback: bool = True) -> Solution:
    """What `log_kernel.solve` gives, to rounding. Without the fallback, a lane that needs it makes the result NaN."""
    in_lanes, chunked = (partial(kernel, fallback=fallback) for kernel in (_in_lanes, _in_chunks))
    plain = in_lanes if lattice.unary.shape[-1] > 1 else in_groups(in_lanes)
    return differentiable(partial(_faster, plain, chunked, PRODUCT_LIMIT), log_kernel.solve)(lattice)


def log_normalisers(lattice: Lattice) -> Array:
    """That part of a solution, [T, L], for which a forward pass is enough."""
    plain = side_by_side(lambda lattice: _guarded(lattice, lambda _, terms: terms, _exact_normalisers))
    fast = partial(_faster, plain, lambda lattice: _in_chunks(lattice, True).log_normalisers, PRODUCT_LIMIT)
    return differentiable(fast, _exact_normalisers)(lattice)


def filtered(lattice: Lattice) -> Array:
    """Filtered probabilities [T, K, L]."""
    fast = side_by_side(lambda lattice: _guarded(lattice, lambda filtered, _: filtered, _exact_filtered))
    return differentiable(fast, _exact_filtered)(lattice)


@side_by_side
def sample(lattice: Lattice, uniform: Array) -> Array:
    """What `paths.sample` gives, by forward filtering."""
    messages = _guarded(lattice, lambda filtered, _: jnp.log(filtered), lambda lattice: log_kernel.forward(lattice)[0])
    return paths.sample(lattice, messages, uniform)


def _faster(plain: Kernel, chunked: Kernel, limit: int, lattice: Lattice) -> PyTree:
    """Run the kernel that suits the lattice's shape. The examples of a `vmap` count as lanes."""
    steps, states, lanes = lattice.unary.shape[-3:]
    if steps < LEAST_STEPS or lanes * max(states, 4) ** 2 > limit:
        return plain(lattice)

    def batched(size: int, mapped: list[Lattice], lattices: Lattice) -> tuple[PyTree, PyTree]:
        axes = axes_of(mapped)
        results = _faster(jax.vmap(plain, axes), jax.vmap(chunked, axes), limit // max(size, 1), lattices)
        return results, jax.tree.map(lambda _: True, results)

    kernel = jax.custom_batching.custom_vmap(lambda lattice: chunked(lattice))
    kernel.def_vmap(batched)
    return kernel(lattice)


def _guarded(lattice: Lattice, fast: Callable[[Array, Array], Array], exact: Kernel) -> Array:
    """`fast` of what `fast_kernel.forward` finds; or `exact(lattice)`, in the lanes where that cannot be trusted."""
    *found, gap = fast_kernel.forward(lattice)
    trusted = fast_kernel.trusted(gap)

    def redo(carry: tuple) -> tuple:
        return jnp.where(trusted, carry[0], exact(_unhoisted(lattice, carry[1]))), False

    return jax.lax.while_loop(lambda carry: carry[1], redo, (fast(*found), ~trusted.all()))[0]


def _exact_normalisers(lattice: Lattice) -> Array:
    return log_kernel.forward(lattice)[1]


def _exact_filtered(lattice: Lattice) -> Array:
    return jnp.exp(log_kernel.forward(lattice)[0])


@partial(jax.jit, static_argnames="fallback", inline=True)  # so that a rule of `vmap` need not trace it again
def _in_lanes(lattice: Lattice, fallback: bool) -> Solution:
    solution, gap = fast_kernel.solve(lattice)
    untrusted = ~fast_kernel.trusted(gap)
    if not fallback:
        return _poisoned(solution, untrusted)

    def redo(carry: tuple) -> tuple:
        solution, pending = carry
        index = pending.argmax()
        exact = log_kernel.solve(_unhoisted(lattice.lane(index), pending[index]))
        repaired = Solution(
            jax.lax.dynamic_update_index_in_dim(solution.log_normalisers, exact.log_normalisers, index, 1),
            jax.lax.dynamic_update_index_in_dim(solution.unary, exact.unary, index, 2),
            solution.bank + exact.bank,
        )
        return repaired, pending.at[index].set(False)

    return jax.lax.while_loop(lambda carry: carry[1].any(), redo, (solution, untrusted))[0]


def _in_chunks(lattice: Lattice, fallback: bool) -> Solution:
    """A chunk cannot know what leaked in the others. So each assumes a bound, which their sum must then keep."""
    bound = float(jnp.finfo(lattice.unary.dtype).eps) ** 2
    solution, gap = chunks.solve(lattice, fast_kernel.advance, partial(fast_kernel.solve, outside_gap=bound))
    untrusted = ~(gap < bound)
    if not fallback:
        return _poisoned(solution, untrusted)

    def redo(carry: tuple) -> tuple:
        return _faster(log_kernel.solve, _in_log_chunks, LOG_LIMIT, _unhoisted(lattice, carry[1])), False

    return jax.lax.while_loop(lambda carry: carry[1], redo, (solution, untrusted))[0]


def _in_log_chunks(lattice: Lattice) -> Solution:
    return chunks.solve(lattice, log_kernel.advance, lambda group: (log_kernel.solve(group), jnp.zeros(())))[0]


def _unhoisted(lattice: Lattice, pending: Array) -> Lattice:
    """The lattice, made to depend on the state of a fallback's loop, or XLA would hoist the work out and always do it.

    A fallback is a loop because `cond` runs both branches under `vmap`.
    """
    return lattice._replace(unary=jnp.where(pending, lattice.unary, 0))


def _poisoned(solution: Solution, untrusted: Array) -> Solution:
    poison = jnp.where(untrusted, jnp.nan, 0)
    marginals = jax.lax.optimization_barrier(solution.unary + poison)  # fused into a transpose, they are slower
    return Solution(solution.log_normalisers + poison, marginals, solution.bank + poison.sum())
