"""The "fast" kernel of a chain. It only arranges the work of `scaled`, whose scan is fastest with many lanes.

The examples of a `vmap` run side by side, in groups that fit the processor's cache. If there are only a few long lanes,
`chunks` cuts them into pieces of time, which become lanes. Neither arrangement has a reverse-mode derivative, so
derivatives come from `forward_backward`.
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
from emjax.structures.forward_backward import Filtering, Lattice, Solution
from emjax.structures.scaled import Kernel

STEP_SCORES = 2**12  # states times lanes in a group, so that one step's messages fit a processor's cache
CACHED_SCORES = 2**18  # steps times states times lanes in a group, so that all its messages do

LEAST_STEPS = 2**15  # on a processor, a shorter lane is as fast whole, and compiles in a quarter of the time
# Chunks save the overhead of small steps, but do K times the arithmetic. They are faster up to these lanes * K * K.
SCALED_LIMIT, LOG_LIMIT = 512, 128


def solve(lattice: Lattice, fallback: bool = True) -> Solution:
    """Both passes. Without the fallback to log space, a lane that needs it makes the result NaN."""
    guarded, chunked = partial(scaled.guarded, fallback=fallback), partial(_in_chunks, fallback=fallback)
    whole = guarded if lattice.unary.shape[-1] > 1 else _in_groups(guarded)
    return differentiable(partial(_faster, whole, chunked, SCALED_LIMIT), forward_backward.solve)(lattice)


def log_normalisers(lattice: Lattice) -> Array:
    """The terms [T, L] of log Z, for L lanes. They need only a forward pass."""
    exact = forward_backward.log_normalisers
    whole = side_by_side(lambda lattice: scaled.guarded_forward(lattice, lambda _, terms: terms, exact))
    fast = partial(_faster, whole, lambda lattice: _in_chunks(lattice, True).log_normalisers, SCALED_LIMIT)
    return differentiable(fast, exact)(lattice)


def filtered(lattice: Lattice) -> Array:
    """Filtered probabilities [T, K, L]."""
    exact = forward_backward.filtered
    fast = side_by_side(lambda lattice: scaled.guarded_forward(lattice, lambda filtered, _: filtered, exact))
    return differentiable(fast, exact)(lattice)


def log_filtered(lattice: Lattice) -> Array:
    """Log filtered probabilities, without a derivative. An unlikely state that matters later does not underflow."""
    return scaled.guarded_forward(lattice, lambda filtered, _: jnp.log(filtered), forward_backward.log_filtered)


def _faster(whole: Kernel, chunked: Kernel, limit: int, lattice: Lattice) -> PyTree:
    """Run the kernel that suits the lattice's shape. The examples of a `vmap` count as lanes."""
    steps, states, lanes = lattice.unary.shape[-3:]
    if hardware.widened(steps) < LEAST_STEPS or lanes * max(states, 4) ** 2 > limit:
        return whole(lattice)

    def batched(size: int, mapped: list[Lattice], lattices: Lattice) -> tuple[PyTree, PyTree]:
        axes = _axes_of(mapped)
        results = _faster(jax.vmap(whole, axes), jax.vmap(chunked, axes), limit // max(size, 1), lattices)
        return results, jax.tree.map(lambda _: True, results)

    kernel = custom_vmap(lambda lattice: chunked(lattice))
    kernel.def_vmap(batched)
    return kernel(lattice)


def _in_chunks(lattice: Lattice, fallback: bool) -> Solution:
    """Each chunk assumes that the others' gaps sum to under `bound`. If not, the lattice is solved in log space."""
    bound = float(jnp.finfo(lattice.unary.dtype).eps) ** 2
    solution, gap = chunks.solve(lattice, scaled.forward, partial(scaled.attempt, outside_gap=bound))
    exact = partial(_faster, forward_backward.solve, _in_log_chunks, LOG_LIMIT) if fallback else scaled.unsolved
    return scaled.redone_if(~(gap < bound), solution, exact, lattice)


def _in_log_chunks(lattice: Lattice) -> Solution:
    forward = jax.vmap(forward_backward.forward, (None, 1), Filtering(2, 1, 1))  # type: ignore[arg-type]
    return chunks.solve(lattice, forward, lambda part: (forward_backward.solve(part), 0))[0]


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
        groups = _group_count(size, size * lanes * lattices.bank.shape[-1] // STEP_SCORES)

        def in_lanes(part: Array, is_mapped: bool) -> Array:
            part = _cut(part if is_mapped else jnp.broadcast_to(part, (size, *part.shape)), groups)
            return jax.lax.collapse(jnp.moveaxis(part, 1, -2), -2)

        without_bank = ([parts[0]._replace(bank=None), *parts[1:]] for parts in (given, mapped))
        parts = jax.tree.map(in_lanes, *without_bank)
        result = _map(lambda group: run(group[0]._replace(bank=lattices.bank), *group[1:]), parts, groups)
        return _joined(jnp.moveaxis(result.reshape(*result.shape[:-1], -1, lanes), -2, 1), size), True

    return run


def _in_groups(kernel: Kernel) -> Kernel:
    """Make a `vmap` run in groups that fit the cache. Unlike `side_by_side`, it keeps each example's counts apart."""
    run = custom_vmap(kernel)

    @run.def_vmap
    def grouped(size: int, mapped: list[Lattice], lattices: Lattice) -> tuple[PyTree, PyTree]:
        def one(own: Lattice) -> PyTree:
            return kernel(jax.tree.map(lambda has, shared, part: part if has else shared, mapped[0], lattices, own))

        own = jax.tree.map(lambda has, part: part if has else None, mapped[0], lattices)
        scores = lattices.unary.size * (1 if mapped[0].unary else size)
        groups = _group_count(size, scores // CACHED_SCORES)
        results = _map(jax.vmap(one), jax.tree.map(partial(_cut, groups=groups), own), groups)
        return jax.tree.map(partial(_joined, size=size), results), jax.tree.map(lambda _: True, results)

    return run


def _axes_of(mapped: PyTree) -> PyTree:
    """The `in_axes` for what a rule of `custom_vmap` is given."""
    return jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)


def _group_count(size: int, cachefuls: int) -> int:
    """Prefer a count that divides `size`, since padding the groups would copy the examples and the results."""
    most = hardware.groups(size, cachefuls)
    return min(range(most // 2 + 1, most + 1), key=lambda count: (-size % count, -count))


def _cut(examples: Array, groups: int) -> Array:
    filled = jnp.concatenate([examples, examples[: -len(examples) % groups]])
    return filled.reshape(groups, len(filled) // groups, *examples.shape[1:])


def _joined(results: Array, size: int) -> Array:
    return jax.lax.collapse(results, 0, 2)[:size]


def _map(function: Callable[[PyTree], PyTree], parts: PyTree, groups: int) -> PyTree:
    if groups > 1:
        return jax.lax.map(function, parts)
    return jax.tree.map(lambda part: part[None], function(jax.tree.map(lambda part: part[0], parts)))
