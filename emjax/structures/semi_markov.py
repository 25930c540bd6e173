"""The semi-Markov chain: a chain that also scores whole segments."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.errors import InputError
from emjax.module import static
from emjax.structures import logspace, paths, scaled
from emjax.structures.base import Positions, Structure, as_floats
from emjax.structures.chain import Chain
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.paths import Reduce, ReducingOperator

Continuations = tuple[tuple[int, int], ...] | None

GOES_ON, CLOSES = 0, 1  # the two kinds of state in its lattice


class SemiMarkovScores(NamedTuple):
    """The scores of a semi-Markov chain, or its marginals. A part that is None is absent."""

    unary: Any = None
    transition: Any = None
    segment: Any = None
    start: Any = None
    end: Any = None


class SemiMarkov(Structure):
    """A distribution over label sequences, which scores each as a `Chain` does, and each of its segments too:

        score(y) = chain's score(y) + sum over segments of segment[last step, label there, length - 1].

    A segment is a run of one label, unless `continuations` says otherwise. Time and memory are linear in the longest.

    Args:
        unary: [T, K].
        transition: [K, K], between neighbouring steps, in one segment or not. Or a bank, as for `Chain`.
        segment: [T, K, D], or [K, D] if it is the same at every step. No segment is longer than D.
        start: as for `Chain`, like `end`, `length` and `transition_index`.
        continuations: the pairs of labels (previous, next) that stay in one segment, such as those of B-PER, I-PER.
        open_ended: whether longer segments are allowed after all, and score as those of length D do.

    >>> twos = SemiMarkov(jnp.zeros((4, 2)).at[0, 1].set(1), jnp.zeros((2, 2)), jnp.array([[-jnp.inf, 0]] * 2))
    >>> twos.argmax().tolist()
    [1, 1, 0, 0]
    """

    unary: Array
    transition: Array
    segment: Array
    start: Array | None = None
    end: Array | None = None
    length: Array | int | None = None
    _: KW_ONLY
    transition_index: Array | None = None
    continuations: Continuations = static(default=None)
    open_ended: bool = static(default=False)

    @classmethod
    def over(cls, chain: Chain, segment: Array, **options: Any) -> Self:
        """A chain, with scores for its segments."""
        unary, transition, start, end = chain.scores
        return cls(
            unary, transition, segment, start, end, chain.length, transition_index=chain.transition_index, **options
        )

    @property
    def scores(self) -> SemiMarkovScores:
        return as_floats(SemiMarkovScores(self.unary, self.transition, self.segment, self.start, self.end))

    @jax.jit
    def infer(self) -> tuple[Array, SemiMarkovScores]:
        terms, states, counts = scaled.solve(self._lattice())
        steps = len(self.scores.unary)
        chain = self._chain()._as_marginals(states[:steps].sum((1, 3)), counts)
        return terms.sum(), self._with_segments(chain, states[:steps, CLOSES])

    @jax.jit
    def argmax(self) -> Array:
        return paths.best(self._lattice())[1][: len(self.scores.unary)]

    @jax.jit
    def sample(self, key: Array) -> Array:
        return paths.sample(self._lattice(), key)[1][: len(self.scores.unary)]

    def top_k(self, k: int) -> tuple[Array, Array]:
        raise InputError("a semi-Markov chain has no list of the k best")

    def filtered(self) -> Array:
        raise InputError("a semi-Markov chain has no filtered states, which forecasts and residuals need too")

    @jax.jit
    def indicators(self, labels: Array) -> SemiMarkovScores:
        chain, longest = self._chain().indicators(labels), self.scores.segment.shape[-1]
        closes, ages = self._segments(labels)
        lengths = jax.nn.one_hot(jnp.where(closes, ages.clip(max=longest - 1), -1), longest, dtype=chain.unary.dtype)
        return self._with_segments(chain, chain.unary[..., None] * lengths[:, None])

    @jax.jit
    def score(self, labels: Array) -> Array:
        closes, ages = self._segments(labels)
        is_too_long = (closes & (ages >= self.scores.segment.shape[-1])).any() & (not self.open_ended)
        segments = logspace.inner(self.indicators(labels).segment, self.scores.segment)
        return jnp.where(is_too_long, -jnp.inf, self._chain().score(labels) + segments)

    def masks(self) -> Positions:
        return self._chain().masks()

    def add_transitions(self, matrix: Array, after: Array | None = None) -> Self:
        chain = self._chain().add_transitions(matrix, after)
        return self.replace(transition=chain.transition, transition_index=chain.transition_index)

    def _chain(self) -> Chain:
        unary, transition, _, start, end = self.scores
        return Chain(unary, transition, start, end, self.length, transition_index=self.transition_index)

    def _with_segments(self, chain: Any, segment: Array) -> SemiMarkovScores:
        segment = segment if self.scores.segment.ndim == 3 else segment.sum(0)
        return SemiMarkovScores(segment=segment, **chain._asdict())

    def _segments(self, labels: Array) -> tuple[Array, Array]:
        """Whether a segment closes at each step [T], and how many of its steps came before."""
        labels, (_, real, first, last) = jnp.asarray(labels), self.masks()
        stays = jnp.asarray(_stays(self.continuations, self.scores.unary.shape[1]))
        opens, steps = first | ~stays[jnp.roll(labels, 1), labels], jnp.arange(len(labels))
        return real & (last | jnp.roll(opens, -1)), steps - jax.lax.cummax(jnp.where(opens, steps, 0))

    def _lattice(self) -> Lattice:
        """The chain's, with the states [GOES_ON or CLOSES, label, steps of the segment so far - 1]."""
        chain, segment = self._chain().lattice(), self.scores.segment
        (steps, states), longest = self.scores.unary.shape, segment.shape[-1]
        chex.assert_shape(segment, (steps, states, longest)[-max(segment.ndim, 2) :])
        link, weight = chain.link[:, 0], chain.weight[:, 0]
        is_first, is_last = ((part == UNLINKED)[:, None, None] for part in (link, jnp.roll(link, -1)))
        unary = jnp.where(is_first & (jnp.arange(longest) > 0)[None, None], -jnp.inf, chain.unary)
        closing = jnp.where(weight[:, None, None] > 0, segment.reshape(-1, states, longest), 0) if steps else 0
        scores = jnp.stack([jnp.where(is_last, -jnp.inf, unary), unary + closing], 1)
        return Lattice(scores, chain.bank, Segments(link, self.continuations, self.open_ended), weight)


class Segments(ReducingOperator):
    """On messages [2, K, D]: a closed segment leads to the first step of another, and any other grows by a step."""

    continuations: Continuations = static()
    open_ended: bool = static()

    def log_forward(self, message: Array, matrix: Array, reduce: Reduce = logspace.logsumexp) -> Array:
        stays = _stays(self.continuations, len(matrix))
        opened = reduce(reduce(message[CLOSES], 1)[:, None] + jnp.where(stays, -jnp.inf, matrix), 0)
        if self.continuations is None:
            grown = message[GOES_ON] + matrix.diagonal()[:, None]
        else:
            grown = reduce(message[GOES_ON][:, None] + jnp.where(stays, matrix, -jnp.inf)[..., None], 0)
        ages = jnp.column_stack([opened, grown])
        oldest = reduce(ages[:, -2:], 1) if self.open_ended else ages[:, -2]
        return jnp.stack([jnp.column_stack([ages[:, :-2], oldest])] * 2)

    def forward(self, message: Array, bank: Array) -> Array:
        matrix = self._matrix(bank).T
        stays = _stays(self.continuations, len(matrix)).T
        opened = jnp.matmul(jnp.where(stays, 0, matrix), message[CLOSES].sum(1), precision="highest")
        grown = self._within(matrix, stays, message[GOES_ON])
        ages = jnp.column_stack([opened, grown[:, :-1]])
        ages = ages.at[:, -1].add(grown[:, -1]) if self.open_ended else ages
        return jnp.where(self.link == UNLINKED, 1, jnp.stack([ages, ages]))

    def backward(self, message: Array, bank: Array) -> Array:
        matrix, (opening, growing) = self._matrix(bank), self._by_origin(message)
        stays = _stays(self.continuations, len(matrix))
        closed = jnp.matmul(jnp.where(stays, 0, matrix), opening, precision="highest")
        origins = jnp.stack([self._within(matrix, stays, growing), jnp.broadcast_to(closed[:, None], growing.shape)])
        return jnp.where(self.link == UNLINKED, 1, origins)

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        opening, growing = jax.vmap(self._by_origin)(arriving)
        between = leaving[:, CLOSES].sum(-1)[:, :, None] * opening[:, None]
        if self.continuations is None:
            within = (leaving[:, GOES_ON] * growing).sum(-1, keepdims=True)
        else:
            within = jnp.einsum("tid,tjd->tij", leaving[:, GOES_ON], growing, precision="highest")
        pairs = jnp.where(_stays(self.continuations, between.shape[1])[None], within, between)
        if matrices == 1:
            return jnp.where(self.link[:, None, None] == UNLINKED, 0, pairs).sum(0, keepdims=True)
        return jax.ops.segment_sum(pairs, self.link, matrices)  # which skips the unlinked steps

    def _matrix(self, bank: Array) -> Array:
        return bank[0] if len(bank) == 1 else bank[self.link]

    def _within(self, matrix: Array, stays: np.ndarray, message: Array) -> Array:
        if self.continuations is None:
            return matrix.diagonal()[:, None] * message
        return jnp.matmul(jnp.where(stays, matrix, 0), message, precision="highest")

    def _by_origin(self, message: Array) -> tuple[Array, Array]:
        """What a segment gets by opening [K], and by growing from each age [K, D]."""
        ages = message[GOES_ON] + message[CLOSES]
        return ages[:, 0], jnp.column_stack(
            [ages[:, 1:], ages[:, -1] if self.open_ended else jnp.zeros_like(ages[:, 0])]
        )


def _stays(continuations: Continuations, states: int) -> np.ndarray:
    """[K, K]: whether the next label is in the previous one's segment."""
    if continuations is None:
        return np.eye(states, dtype=bool)
    stays = np.zeros((states, states), bool)
    stays[tuple(np.array(continuations, int).reshape(-1, 2).T)] = True
    return stays
