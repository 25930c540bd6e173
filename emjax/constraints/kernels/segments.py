"""Exact inference on a product that is too long to hold.

Only the messages between segments of time are kept. A segment's trellis is built, and its messages are computed again,
each time that they are needed. So memory grows with the square root of the length.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from emjax.constraints.kernels import trellis
from emjax.constraints.kernels.problem import Problem
from emjax.constraints.kernels.trellis import Trellis
from emjax.module import PyTree
from emjax.structures import hardware, logspace, paths
from emjax.structures.lattice import UNLINKED


class Segments:
    """The product of a problem's chain and its automata, of which there are these `sizes`."""

    def __init__(self, problem: Problem, sizes: Sequence[int]) -> None:
        self._steps, labels = problem.unary.shape
        self._width, self._sizes = math.isqrt(self._steps), sizes
        extra = -self._steps % self._width
        padding = jnp.tile(logspace.forbid(jnp.arange(labels) == 0).astype(problem.unary.dtype), (extra, 1))
        parts = (
            jnp.concatenate([problem.unary, padding]),
            jnp.pad(problem.link, (0, extra), constant_values=UNLINKED),
            jnp.pad(problem.classes, ((0, extra), (0, 0))),
        )
        lengths = problem.length - jnp.arange(0, self._steps, self._width)
        self._segments = (*(part.reshape(-1, self._width, *part.shape[1:]) for part in parts), lengths)
        self._problem, self._no_message = problem, jnp.zeros((math.prod(sizes), labels), problem.unary.dtype)

    def forward(self) -> tuple[Array, Array]:
        """The filtered probability of each label [T, K], and each step's log normaliser [T]."""

        @jax.checkpoint
        def step(before: Array, segment: tuple) -> tuple:
            last, (filtered, log_normalisers) = trellis.advance(self._trellis(segment), before)
            return last, (jnp.exp(filtered).sum(1), log_normalisers)

        results = jax.lax.scan(step, self._no_message, self._segments)[1]
        return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[: self._steps], results)

    def top_k(self, k: int) -> tuple[Array, Array]:
        """The k best labellings [k, T], and which of them exist [k]."""
        return self._walk(trellis.best_move, k, None)

    def sample(self, key: Array) -> Array:
        shape = (len(self._segments[0]), self._width, 1, self._no_message.shape[1])
        return self._walk(trellis.all_moves, 1, jax.random.gumbel(key, shape, self._no_message.dtype))[0][0]

    def _walk(self, combine: Callable[[Array, Array], Array], k: int, noise: Array | None) -> tuple[Array, Array]:
        def step_back(after: Array, segment: tuple) -> tuple:
            return trellis.retreat(self._trellis(segment), combine, after)[0], after

        def scan(step: Callable[..., tuple], start: Any, inputs: PyTree) -> tuple:
            def through_segment(carry: Any, inputs: tuple) -> tuple:
                after, segment, noise = inputs
                worth = trellis.retreat(built := self._trellis(segment), combine, after)[1]
                return hardware.scan(step, carry, (worth if noise is None else worth + noise, built.next, built.link))

            end, history = jax.lax.scan(through_segment, start, inputs)
            return end, jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), history)

        afters = jax.lax.scan(step_back, self._no_message, self._segments, reverse=True)[1]
        labels, found = paths.best_walks(trellis.ways_on(self._problem.bank), (afters, self._segments, noise), k, scan)
        return labels[:, : self._steps], found

    def _trellis(self, segment: tuple) -> Trellis:
        unary, link, classes, length = segment
        return self._problem._replace(unary=unary, link=link, classes=classes, length=length).product(self._sizes)
