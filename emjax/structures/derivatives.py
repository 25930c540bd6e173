"""Derivatives for fast kernels, which have none of their own."""

from collections.abc import Callable
from typing import TypeVar

import jax

Problem = TypeVar("Problem")
Result = TypeVar("Result")


def differentiable(
    fast: Callable[[Problem], Result], reference: Callable[[Problem], Result]
) -> Callable[[Problem], Result]:
    """The values of `fast`, with the derivatives of `reference` to any order."""
    solve = jax.custom_jvp(lambda problem: fast(problem))

    @solve.defjvp
    def solve_jvp(primals: tuple[Problem], tangents: tuple[Problem]) -> tuple[Result, Result]:
        # The values come from `solve` itself: under `vmap` they must have their batch axis where it put it.
        return sealed(solve)(*primals), jax.jvp(reference, primals, tangents)[1]

    return solve


def sealed(function: Callable[[Problem], Result]) -> Callable[[Problem], Result]:
    """For a call inside a rule of differentiation, so that the rules within it are still there for the next order.

    When JAX hoists work out of a scan, it opens every `custom_jvp` that is not inside a checkpoint. Taking the first
    derivative has removed one checkpoint by then, so there are two.
    """
    return jax.checkpoint(jax.checkpoint(function, prevent_cse=False), prevent_cse=False)
