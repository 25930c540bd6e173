"""L-BFGS (Liu and Nocedal 1989), one evaluation at a time.

A move that does not lower the loss is shortened and tried again. So the caller owns the loop, and the loss is compiled
once, where a line search would hold several copies of it. The loss should have a curvature of about 1 everywhere.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax.module import PyTree

DIRECTIONS = optax.scale_by_lbfgs(memory_size=5)
SUFFICIENT = 0.25  # the share of its promised fall that a move must deliver (Armijo's rule)


class Search(NamedTuple):
    """The best point so far, and the move from it that is to be tried next."""

    best: PyTree
    lowest: Array  # the loss there
    move: PyTree  # to be subtracted
    slope: Array  # the fall in the loss that the gradient promises for the move
    curvature: optax.OptState

    @classmethod
    def at(cls, start: PyTree) -> Self:
        zero = jnp.zeros((), jax.tree.leaves(start)[0].dtype)
        return cls(start, zero + jnp.inf, optax.tree.zeros_like(start), zero, DIRECTIONS.init(start))

    @property
    def trial(self) -> PyTree:
        """Where the loss and its gradient are wanted next."""
        return optax.tree.sub(self.best, self.move)

    def advance(self, loss: Array, gradient: PyTree) -> "Search":
        """Take in the loss and the gradient at `trial`."""
        return jax.lax.cond(
            loss <= self.lowest - SUFFICIENT * self.slope, Search._accepted, Search._shortened, self, loss, gradient
        )

    def _accepted(self, loss: Array, gradient: PyTree) -> "Search":
        move, curvature = DIRECTIONS.update(gradient, self.curvature, self.trial)
        slope = optax.tree.vdot(move, gradient)
        # Where the loss is not convex, as with missing labels, the move may point uphill.
        return Search(self.trial, loss, optax.tree.scale(jnp.sign(slope), move), abs(slope), curvature)

    def _shortened(self, loss: Array, _: PyTree) -> "Search":
        """To the bottom of the parabola that fits what is known of the loss along the move."""
        share = jnp.clip(jnp.nan_to_num(self.slope / (2 * (loss - self.lowest + self.slope))), 0.05, 0.5)
        return self._replace(move=optax.tree.scale(share, self.move), slope=share * self.slope)


def minimise(loss: Callable[[PyTree], Array], start: PyTree, steps: int) -> PyTree:
    """The best of `steps` points that L-BFGS tries."""

    def step(_: Array, search: Search) -> Search:
        return search.advance(*jax.value_and_grad(loss)(search.trial))

    return jax.lax.fori_loop(0, steps + 1, step, Search.at(start)).best
