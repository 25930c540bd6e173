"""The linear chain, and many chains packed end to end.

No recursion is in this file. A method arranges the scores as a `Lattice`, passes that to a kernel for forward-backward
or to `decode` for Viterbi, and reshapes the result. `forward_backward` explains lanes, banks and links.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from jax import Array

from emjax.errors import InputError, unknown_name
from emjax.module import static
from emjax.structures import decode, forward_backward, lanes, logspace, matching
from emjax.structures.base import Positions, Structure, as_floats
from emjax.structures.forward_backward import UNLINKED, Lattice, Solution
from emjax.structures.transitions import Transitions


class Passes(NamedTuple):
    """The functions of a kernel, which is one implementation of forward-backward."""

    solve: Callable[[Lattice], Solution]
    log_normalisers: Callable[[Lattice], Array]
    filtered: Callable[[Lattice], Array]
    log_filtered: Callable[[Lattice], Array]


FAST = Passes(lanes.solve, lanes.log_normalisers, lanes.filtered, lanes.log_filtered)
KERNELS = {
    "log": Passes(
        forward_backward.solve,
        forward_backward.log_normalisers,
        forward_backward.filtered,
        forward_backward.log_filtered,
    ),
    "fast": FAST,
    # Internal: it saves compiling the log-space fallback. If it gives NaN, the runtime repeats the work with "fast".
    "fast or NaN": FAST._replace(solve=partial(lanes.solve, fallback=False)),
}


class ChainScores(NamedTuple):
    """The scores of a chain, or its marginals. A part that is None is absent."""

    unary: Any = None
    transition: Any = None
    start: Any = None
    end: Any = None


class Chain(Structure):
    """A distribution over label sequences, with

        score(y) = start[y_1] + sum_t unary[t, y_t] + sum_t transition[y_t-1, y_t] + end[y_T].

    Args:
        unary: [T, K].
        transition: [K, K] or [T-1, K, K], indexed [previous, next]; or a bank [M, K, K] with `transition_index`.
        start: [K], or None.
        end: [K], or None.
        length: how many steps are real. The padding after them may hold anything, even NaN.
        transition_index: [T-1], the matrix of the bank that each step uses.
        kernel: "fast", or "log" for the plain log-space scan. They agree to rounding.

    >>> chain = Chain(unary=jnp.array([[2.0, 0.0], [0.0, 1.0]]), transition=jnp.array([[0.0, -jnp.inf], [0.0, 0.0]]))
    >>> chain.argmax().tolist(), round(float(chain.log_partition()), 4)
    ([0, 0], 2.4076)
    """

    unary: Array
    transition: Array
    start: Array | None = None
    end: Array | None = None
    length: Array | int | None = None
    _: KW_ONLY
    transition_index: Array | None = None
    kernel: str = static(default="fast")

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS:
            raise InputError(unknown_name("kernel", self.kernel, KERNELS))

    @property
    def scores(self) -> ChainScores:
        return as_floats(ChainScores(self.unary, self.transition, self.start, self.end))

    @jax.jit
    def infer(self) -> tuple[Array, ChainScores]:
        solution = KERNELS[self.kernel].solve(self.lattice())
        log_partition = self._weighted_sum(self._from_lanes(solution.log_normalisers))
        return log_partition, self._as_marginals(self._from_lanes(solution.unary), solution.bank)

    @jax.jit
    def log_normalisers(self) -> Array:
        """Terms [T] that sum to the log partition."""
        return self._from_lanes(KERNELS[self.kernel].log_normalisers(self.lattice()))

    @jax.jit
    def filtered(self) -> Array:
        """The marginals [T, K] of each step given the steps up to it. End scores play no part."""
        filtered = KERNELS[self.kernel].filtered(self.replace(end=None).lattice())
        return jnp.where(self.masks().real[:, None], self._from_lanes(filtered), 0)

    @jax.jit
    def argmax(self) -> Array:
        return self._from_lanes(decode.best(jax.lax.stop_gradient(self.lattice())))

    @jax.jit
    def sample(self, key: Array) -> Array:
        lattice = jax.lax.stop_gradient(self.lattice())
        uniform = jax.random.uniform(key, lattice.link.shape, lattice.unary.dtype)
        return self._from_lanes(decode.sample(lattice, uniform, KERNELS[self.kernel].log_filtered))

    @partial(jax.jit, static_argnames="k")
    def top_k(self, k: int) -> tuple[Array, Array]:
        labels, scores = decode.top_k(self.lattice(), k)
        return labels[:, : len(self.scores.unary)], scores

    @jax.jit
    def match(self, targets: Array, membership: Array) -> Array:
        lattice = jax.lax.stop_gradient(self.lattice())
        targets = self._to_lanes(jnp.where(self.masks().real[:, None], targets, 0))
        return self._from_lanes(matching.multipliers(lattice, targets, membership))

    @jax.jit
    def indicators(self, labels: Array) -> ChainScores:
        lattice, labels = self.lattice(), jnp.asarray(labels)
        chex.assert_shape(labels, self.scores.unary.shape[:1])
        states, weight = lattice.bank.shape[1], self.masks().weight
        path = self._to_lanes(jnp.clip(labels, 0, states - 1))
        linked = jnp.where(lattice.link == UNLINKED, 0, lattice.weight)
        counts = jnp.zeros_like(lattice.bank).at[lattice.link[1:], path[:-1], path[1:]].add(linked[1:])
        return self._as_marginals(jax.nn.one_hot(labels, states, dtype=weight.dtype) * weight[:, None], counts)

    @jax.jit
    def score(self, labels: Array) -> Array:
        chex.assert_shape(labels := jnp.asarray(labels), self.scores.unary.shape[:1])
        clipped = jnp.clip(labels, 0, self.scores.unary.shape[1] - 1)
        score = self._weighted_sum(self._from_lanes(decode.terms(self.lattice(), self._to_lanes(clipped))))
        return jnp.where((self.masks().real & (labels != clipped)).any(), -jnp.inf, score)

    def masks(self) -> Positions:
        unary = self.scores.unary
        return Positions.up_to(len(unary) if self.length is None else self.length, unary)

    def add_transitions(self, matrix: Array, after: Array | None = None) -> Self:
        transition, index = self.scores.transition, self.transition_index
        if after is None:
            return self.replace(transition=transition + jnp.expand_dims(matrix, range(transition.ndim - 2)))
        applies = self._from_lanes(jnp.roll(self._to_lanes(after), 1, 0))[1:]
        if transition.ndim == 2:
            transition, index = transition[None], jnp.zeros(len(applies), int)
        elif index is None:
            return self.replace(transition=transition + jnp.where(applies[:, None, None], matrix[None], 0))
        bank = jnp.concatenate([transition, transition + matrix[None]])
        return self.replace(transition=bank, transition_index=index + len(transition) * applies)

    def lattice(self) -> Lattice:
        """The scores as the scans take them: any form of transitions as a bank, and start and end inside `unary`."""
        unary, transition, start, end = self._checked_scores()
        steps, states = unary.shape
        weight, real, first, last = self.masks()
        if transition.ndim == 2:
            bank, index = transition[None], jnp.zeros(steps, jnp.int32)
        elif self.transition_index is None:
            bank = jnp.concatenate([jnp.zeros((1, states, states), unary.dtype), transition])
            bank, index = jnp.where(real[:, None, None], bank, 0) if steps else bank, jnp.arange(steps, dtype=jnp.int32)
        else:
            bank, index = transition, jnp.pad(jnp.asarray(self.transition_index, jnp.int32), (1, 0))[:steps]
        link = self._to_lanes(jnp.where(real & ~first, index, UNLINKED), UNLINKED)

        unary = self._to_lanes(unary)
        for where, scores in ((first, start), (last, end)):
            if scores is not None:
                unary += jnp.where(self._to_lanes(where)[:, None], scores[None, :, None], 0)
        padding = logspace.forbid(jnp.arange(states) == 0)[None, :, None]  # one allowed state, so it adds 0 to log Z
        unary = jnp.where(self._to_lanes(real)[:, None], unary, padding)
        return Lattice(unary, bank, Transitions(link), self._to_lanes(weight))

    def _log_partition_alone(self) -> Array:
        return self._weighted_sum(self.log_normalisers())

    def _weighted_sum(self, terms: Array) -> Array:
        return logspace.times(self.masks().weight, terms).sum()

    def _to_lanes(self, values: Array, fill: int = 0) -> Array:
        """[T, ...] as [T, ..., lanes]. A scan needs a step, so an empty chain gets one."""
        return (values if len(values) else jnp.full((1, *values.shape[1:]), fill, values.dtype))[..., None]

    def _from_lanes(self, values: Array) -> Array:
        return values[: len(self.scores.unary), ..., 0]

    def _as_marginals(self, unary: Array, counts: Array) -> ChainScores:
        """A kernel's state marginals and the counts of its bank, in the shapes of this chain's scores."""
        _, _, first, last = self.masks()

        def total(where: Array, scores: Array | None) -> Array | None:
            if scores is None:
                return None
            # Summed in lanes, the marginals need no second transpose.
            return jnp.where(self._to_lanes(where)[:, None], self._to_lanes(unary), 0).sum((0, 2))

        if self.scores.transition.ndim == 2:
            counts = counts[0]
        elif self.transition_index is None:
            counts = counts[1:]
        return ChainScores(unary, counts, total(first, self.start), total(last, self.end))

    def _checked_scores(self) -> ChainScores:
        scores = self.scores
        chex.assert_rank(scores.unary, 2, custom_message="a Chain is one example; use jax.vmap for several")
        steps, states = scores.unary.shape
        links, matrix = max(steps - 1, 0), (states, states)
        if self.transition_index is None:
            chex.assert_shape(scores.transition, matrix if scores.transition.ndim < 3 else (links, *matrix))
        else:
            chex.assert_shape([scores.transition, jnp.asarray(self.transition_index)], [(None, *matrix), (links,)])
        for part in jax.tree.leaves((scores.start, scores.end)):
            chex.assert_shape(part, (states,))
        return scores


class PackedChains(Chain, kw_only=True):
    """Independent chains laid end to end in lanes, so that one compiled shape serves every length with little padding.

    They share their transition, start and end scores. Position `t * lanes + lane` is step `t` of a lane. The log
    partition, scores and marginals are sums over the chains, each times its weight, so a learner can treat the whole as
    one example.
    """

    positions: Positions
    lanes: int = static()

    def masks(self) -> Positions:
        return self.positions._replace(weight=self.positions.weight.astype(self.scores.unary.dtype))

    def top_k(self, k: int) -> tuple[Array, Array]:  # type: ignore[override]
        raise NotImplementedError("the k best labellings are defined for one example at a time")

    def _to_lanes(self, values: Array, fill: int = 0) -> Array:
        return jnp.moveaxis(values.reshape(-1, self.lanes, *values.shape[1:]), 1, -1)

    def _from_lanes(self, values: Array) -> Array:
        return jnp.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:-1])
