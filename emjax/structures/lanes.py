"""Running the scaled scan on chains with its lanes full.

The examples of a `vmap` become lanes, a cacheful at a time. A few long lanes are cut into `chunks`, which become lanes.
Neither has a reverse-mode derivative, so derivatives come from `forward_backward`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from emjax.module import PyTree
from emjax.structures import chunks, forward_backward, hardware, scaled
from emjax.structures.base import differentiable
from emjax.structures.forward_backward import Lattice, Solution
from emjax.structures.scaled import Kernel

CACHED_LANES = 64  # as many as keep a step's scores in a processor's cache
CACHED_SCORES = 2**18  # and as many as keep all the messages there

LEAST_STEPS = 2**11  # a shorter lane does not repay the compiling of chunks
# Chunks trade the overhead of a narrow step for K times its arithmetic. They pay up to these lanes * K * K.
SCALED_LIMIT, LOG_LIMIT = 512, 128


def solve(lattice: Lattice, fallback: bool = True) -> Solution:
    """Both passes. Without the fallback to log space, a lane that needs it makes the result NaN."""
    guarded, chunked = partial(scaled.guarded, fallback=fallback), partial(_in_chunks, fallback=fallback)
    whole = guarded if lattice.unary.shape[-1] > 1 else _in_groups(guarded)
    return differentiable(partial(_faster, whole, chunked, SCALED_LIMIT), forward_backward.solve)(lattice)


def log_normalisers(lattice: Lattice) -> Array:
    """That part of a solution, [T, L], for which a forward pass is enough."""

    def exact(lattice: Lattice) -> Array:
        return forward_backward.forward(lattice).log_normalisers

    whole = side_by_side(lambda lattice: scaled.guarded_forward(lattice, lambda _, terms: terms, exact))
    fast = partial(_faster, whole, lambda lattice: _in_chunks(lattice, True).log_normalisers, SCALED_LIMIT)
    return differentiable(fast, exact)(lattice)


def filtered(lattice: Lattice) -> Array:
    """Filtered probabilities [T, K, L]."""

    def exact(lattice: Lattice) -> Array:
        return jnp.exp(forward_backward.forward(lattice).filtered)

    fast = side_by_side(lambda lattice: scaled.guarded_forward(lattice, lambda filtered, _: filtered, exact))
    return differentiable(fast, exact)(lattice)


def _faster(whole: Kernel, chunked: Kernel, limit: int, lattice: Lattice) -> PyTree:
    """Run the kernel that suits the lattice's shape. The examples of a `vmap` count as lanes."""
    steps, states, lanes = lattice.unary.shape[-3:]
    if steps < LEAST_STEPS or lanes * max(states, 4) ** 2 > limit:
        return whole(lattice)

    def batched(size: int, mapped: list[Lattice], lattices: Lattice) -> tuple[PyTree, PyTree]:
        axes = _axes_of(mapped)
        results = _faster(jax.vmap(whole, axes), jax.vmap(chunked, axes), limit // max(size, 1), lattices)
        return results, jax.tree.map(lambda _: True, results)

    kernel = custom_vmap(lambda lattice: chunked(lattice))
    kernel.def_vmap(batched)
    return kernel(lattice)


def _in_chunks(lattice: Lattice, fallback: bool) -> Solution:
    """A chunk cannot know what leaked in the others. So each assumes a bound, which their sum must then keep."""
    bound = float(jnp.finfo(lattice.unary.dtype).eps) ** 2
    solution, gap = chunks.solve(lattice, scaled.forward, partial(scaled.attempt, outside_gap=bound))
    if not fallback:
        return scaled.poisoned(solution, ~(gap < bound))
    exact = partial(_faster, forward_backward.solve, _in_log_chunks, LOG_LIMIT)
    return scaled.redone_if(~(gap < bound), solution, exact, lattice)


def _in_log_chunks(lattice: Lattice) -> Solution:
    return chunks.solve(lattice, forward_backward.forward, lambda part: (forward_backward.solve(part), 0))[0]


def side_by_side(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Make a `vmap` run as the lanes of one lattice, for `kernel(lattice, *arrays)` with lanes last throughout.

    `vmap` puts its axis first, and leaves a kernel reducing over states with a single lane last: ten to forty times
    slower.
    """
    run = custom_vmap(kernel)

    @run.def_vmap
    def merged(size: int, mapped: list, *given: Any) -> tuple[Array, bool]:
        lattices = given[0]
        if mapped[0].bank or not size:  # lanes share their transitions
            return jax.vmap(kernel, _axes_of(tuple(mapped)))(*given), True

        lanes = lattices.unary.shape[-1]

        def in_lanes(group: list) -> Array:
            lattice, *arrays = jax.tree.map(lambda part: jax.lax.collapse(jnp.moveaxis(part, 0, -2), -2), group)
            result = run(lattice._replace(bank=lattices.bank), *arrays)
            return jnp.moveaxis(result.reshape(*result.shape[:-1], -1, lanes), -2, 0)

        without_bank = ([parts[0]._replace(bank=None), *parts[1:]] for parts in (given, mapped))
        parts = jax.tree.map(lambda x, has: x if has else jnp.broadcast_to(x, (size, *x.shape)), *without_bank)
        return _by_group(in_lanes, parts, size, size * lanes // CACHED_LANES), True

    return run


def _in_groups(kernel: Kernel) -> Kernel:
    """Make a `vmap` run a cacheful at a time, for a kernel whose result has a part that sums over lanes."""
    run = custom_vmap(kernel)

    @run.def_vmap
    def grouped(size: int, mapped: list[Lattice], lattices: Lattice) -> tuple[PyTree, PyTree]:
        def one(own: Lattice) -> PyTree:
            return kernel(jax.tree.map(lambda has, shared, part: part if has else shared, mapped[0], lattices, own))

        own = jax.tree.map(lambda has, part: part if has else None, mapped[0], lattices)
        scores = lattices.unary.size * (1 if mapped[0].unary else size)
        results = _by_group(jax.vmap(one), own, size, scores // CACHED_SCORES)
        return results, jax.tree.map(lambda _: True, results)

    return run


def _axes_of(mapped: PyTree) -> PyTree:
    """The `in_axes` for what a rule of `custom_vmap` is given."""
    return jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)


def _by_group(function: Callable[[PyTree], PyTree], examples: PyTree, size: int, cachefuls: int) -> PyTree:
    """`function(examples)`, where the arguments and the results have a leading axis of `size` examples."""
    if (most := hardware.groups(size, cachefuls)) == 1:
        return function(examples)
    # Groups that come out even need no copy of the examples, or of the results.
    groups = min(range(most // 2 + 1, most + 1), key=lambda count: (-size % count, -count))

    def cut(part: Array) -> Array:
        return jnp.concatenate([part, part[: -size % groups]]).reshape(groups, -1, *part.shape[1:])

    results = jax.lax.map(function, jax.tree.map(cut, examples))
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[:size], results)
