"""The alignments of a pair of sequences, in both directions at once."""

from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.errors import InputError
from emjax.module import static
from emjax.structures import hardware, logspace, paths, scaled
from emjax.structures.base import Positions, Scores, Structure, as_floats, differentiable
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.paths import Reduce, ReducingOperator

NULL = 0  # the label of a word that is linked to none
LINKED, SKIPPED = 0, 1  # the two kinds of state in its lattice


class AlignmentScores(NamedTuple):
    """The scores of an alignment, or its marginals. A part that is None is absent."""

    unary: Any = None
    jump: Any = None
    end: Any = None


class Alignment(Structure):
    """Every word of a pair chooses a word of the other side, counted from 1, or 0 for none.

    The source words have the first positions, and the target words those from `middle`. The two sides choose
    independently. Within one,

        score(y) = sum_t unary[t, y_t] + sum_{t: y_t > 0} jump[previous link, y_t] + end[last link],

    where the previous link skips null ones, and is 0 before the first (Vogel, Ney and Tillmann 1996; Och and Ney 2003).
    Without `jump` the words choose independently too, as in IBM Model 1.

    Args:
        unary: [T, W + 1], where neither side has more than W words.
        lengths: [2], the number of source words and of target words. The padding after each may hold anything.
        jump: [2, W + 1, W + 1], indexed [side that chooses, previous, next]; or None.
        end: [2, W + 1], or None. It needs `jump`.
        middle: the position of the first target word; by default half of T.
        mixes: a promise that a side's jump scores, and its end scores, are all within 25 of each other. Underflow is
            then harmless, so the marginals come from a faster kernel that has no guard.

    >>> alignment = Alignment(jnp.log(jnp.array([[1.0, 1, 6], [1, 3, 0], [3, 1, 0]])), jnp.array([1, 2]), middle=1)
    >>> alignment.argmax().tolist(), round(float(alignment.marginals().unary[0, 2]), 2)
    ([2, 1, 0], 0.75)
    """

    unary: Array
    lengths: Array
    jump: Array | None = None
    end: Array | None = None
    middle: int | None = static(default=None, kw_only=True)
    mixes: bool = static(default=False, kw_only=True)

    @property
    def scores(self) -> AlignmentScores:
        return as_floats(AlignmentScores(self.unary, self.jump, self.end))

    @jax.jit
    def infer(self) -> tuple[Array, AlignmentScores]:
        if self.jump is None:
            log_probabilities, terms = logspace.normalise(self._allowed())
            marginals = AlignmentScores(self.joined(jnp.exp(log_probabilities)))
        else:
            solve = differentiable(Alignment._mixing, Alignment._guarded) if self.mixes else Alignment._guarded
            terms, (unary, jump, end) = solve(self)
            marginals = AlignmentScores(self.joined(unary), jump, None if self.end is None else end)
        total = terms.sum()
        return total, jax.tree.map(lambda part: jnp.where(total == -jnp.inf, 0, part), marginals)

    @jax.jit
    def argmax(self) -> Array:
        if self.jump is None:
            return self.joined(self._allowed().argmax(-1))
        return self._labels(*jax.vmap(paths.best)(self._lattices()))

    @jax.jit
    def sample(self, key: Array) -> Array:
        if self.jump is None:
            return self.joined(jax.random.categorical(key, self._allowed()))
        return self._labels(*jax.vmap(paths.sample)(self._lattices(), jax.random.split(key)))

    def top_k(self, k: int) -> tuple[Array, Array]:
        raise InputError("an alignment has no list of the k best")

    @jax.jit
    def indicators(self, labels: Array) -> AlignmentScores:
        unary, jump, end = self.scores
        used = jax.nn.one_hot(labels, unary.shape[1], dtype=unary.dtype) * self.masks().weight[:, None]
        if jump is None:
            return AlignmentScores(used)

        def follow(previous: Array, links: Array) -> tuple[Array, Array]:
            return jnp.where(links == NULL, previous, links), previous

        links = self.by_side(jnp.asarray(labels)).T
        last, previous = jax.lax.scan(follow, jnp.zeros_like(links[0]), links)
        taken = jnp.zeros_like(jump).at[jnp.arange(2)[None], previous, links].add((links != NULL).astype(jump.dtype))
        ends = None if end is None else jax.nn.one_hot(last, unary.shape[1], dtype=unary.dtype)
        return AlignmentScores(used, taken, ends)

    def score(self, labels: Array) -> Array:
        links = self.by_side(jnp.asarray(labels))
        is_outside = (links < 0) | (links > jnp.asarray(self.lengths)[::-1, None])
        return jnp.where(is_outside.any(), -jnp.inf, super().score(labels))

    def add(self, scores: Scores | ArrayLike) -> Self:
        extra = self._as_record(scores)
        return super().add(extra).replace(mixes=self.mixes and extra.jump is None and extra.end is None)

    def scale(self, factor: ArrayLike) -> Self:
        return super().scale(factor).replace(mixes=False)

    def masks(self) -> Positions:
        unary, real = self.scores.unary, self.joined(self._is_real())
        number = real.cumsum()
        return Positions(real.astype(unary.dtype), real, real & (number == 1), real & (number == real.sum()))

    def by_side(self, values: Array) -> Array:
        """Values [T, ...] as [2, W, ...], with zeros in the padding."""
        width = self.scores.unary.shape[1] - 1
        if len(values) != 2 * width:
            places = joined(np.arange(2 * width).reshape(2, width), len(values), self.middle)
            values = jnp.zeros_like(values, shape=(2 * width, *values.shape[1:])).at[places].set(values)
        return self._masked(values.reshape(2, width, *values.shape[1:]))

    def joined(self, sides: Array) -> Array:
        """The inverse of `by_side`."""
        return joined(self._masked(sides), len(self.scores.unary), self.middle)

    def mirrored(self, values: Array) -> Array:
        """For each link [T, W + 1], the value that it has in the other direction; 0 for null links."""
        links = self.by_side(values)[..., 1:]
        return self.joined(jnp.pad(links[::-1].mT, ((0, 0), (0, 0), (1, 0))))

    def _is_real(self) -> Array:
        return jnp.arange(self.scores.unary.shape[1] - 1)[None] < jnp.asarray(self.lengths)[:, None]

    def _masked(self, sides: Array) -> Array:
        return jnp.where(jnp.expand_dims(self._is_real(), range(2, sides.ndim)), sides, jnp.zeros_like(sides))

    def _allowed(self) -> Array:
        """Unary scores [2, W, W + 1], in which no link passes the other side's end and padding is null."""
        unary, lengths = self.scores.unary, jnp.asarray(self.lengths)
        chex.assert_shape([unary, lengths], [(None, None), (2,)])
        if self.end is not None and self.jump is None:
            raise InputError("an alignment's end scores need jump scores")
        labels = jnp.arange(unary.shape[1])
        most = jnp.where(labels[None, 1:] <= lengths[:, None], lengths[::-1, None], NULL)
        return jnp.where(labels[None, None] <= most[..., None], self.by_side(unary), -jnp.inf)

    def _guarded(self) -> tuple[Array, AlignmentScores]:
        """Terms of the log partition, and the marginals by side."""
        terms, states, counts = jax.vmap(scaled.solve)(self._lattices())
        unary = states[:, :, LINKED].at[..., NULL].set(states[:, :, SKIPPED].sum(-1))
        jump = counts[:, 0].at[:, 0].add(states[:, 0, LINKED])
        return terms.sum(1), AlignmentScores(unary, jump, states[:, -1].sum(1))

    def _mixing(self) -> tuple[Array, AlignmentScores]:
        _, jump, end = self.scores
        terms, *marginals = jax.vmap(_solve_mixing)(self._allowed(), jump, 0 * jump[:, 0] if end is None else end)
        return terms, AlignmentScores(*marginals)

    def _lattices(self) -> Lattice:
        """One for each side, with the states [LINKED or SKIPPED, last link]."""
        unary, (_, jump, end) = self._allowed(), self.scores
        _, steps, states = unary.shape
        chex.assert_shape(jump, (2, states, states))
        step, last = jnp.arange(steps)[None, :, None], jnp.arange(states)[None, None]
        peak = logspace.peak(jump, (1, 2))  # null links bypass the matrix, so its highest score must be 0
        linked = jnp.where(last == NULL, -jnp.inf, unary + jnp.where(step == 0, jump[:, :1], peak))
        is_reached = (last <= jnp.asarray(self.lengths)[::-1, None, None]) & ((step > 0) | (last == 0))
        scores = jnp.stack([linked, jnp.where(is_reached, unary[..., :1], -jnp.inf)], 2)
        if end is not None:
            scores += jnp.where(step == steps - 1, end[:, None], 0)[:, :, None]
        link = jnp.broadcast_to(jnp.where(jnp.arange(steps) == 0, UNLINKED, 0), (2, steps))
        return Lattice(scores, (jump - peak)[:, None], Jumps(link), jnp.ones((2, steps), unary.dtype))

    def _labels(self, kind: Array, last: Array) -> Array:
        return self.joined(jnp.where(kind == LINKED, last, NULL))


def joined(sides: Any, steps: int, middle: int | None) -> Array:
    """Values [2, W, ...] as [steps, ...], where those of the target words start at `middle`."""
    width, middle = sides.shape[1], steps // 2 if middle is None else middle
    if not (0 <= middle <= width and 0 <= steps - middle <= width):
        raise InputError(f"sides of {middle} and {steps - middle} positions do not fit unary scores for {width} links")
    if steps == 2 * width:
        return sides.reshape(steps, *sides.shape[2:])
    return jnp.concatenate([sides[0, :middle], sides[1, : steps - middle]])


class Jumps(ReducingOperator):
    """On messages [2, W + 1]: a linked word jumps from the last link, and a skipped one remembers it."""

    def log_forward(self, message: Array, matrix: Array, reduce: Reduce = logspace.logsumexp) -> Array:
        last = reduce(message, 0)
        return jnp.stack([reduce(last[:, None] + matrix, 0), last])

    def forward(self, message: Array, bank: Array) -> Array:
        last = message[LINKED] + message[SKIPPED]
        return jnp.where(self.link == UNLINKED, 1, jnp.stack([jnp.matmul(last, bank[0], precision="highest"), last]))

    def backward(self, message: Array, bank: Array) -> Array:
        last = jnp.matmul(bank[0], message[LINKED], precision="highest") + message[SKIPPED]
        return jnp.where(self.link == UNLINKED, 1, jnp.stack([last, last]))

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        last = leaving[:, LINKED] + leaving[:, SKIPPED]
        return jnp.einsum("ti,tj->ij", last, arriving[:, LINKED], precision="highest")[None]


def _solve_mixing(unary: Array, jump: Array, end: Array) -> tuple[Array, Array, Array, Array]:
    """One side's log partition and the marginals of each argument, if no jump or end is much less likely than another.

    The futures of two states differ only in their first jump. So a state that underflows can never catch up, and no
    guard is needed. Both kinds of state with one last link have the same future, so they share one entry.
    """
    is_null = jnp.arange(unary.shape[1]) == NULL
    jump_shift, end_shift = logspace.peak(jump, (0, 1)), logspace.peak(end, 0)
    unary += jnp.where(is_null[None], 0, jump_shift)
    shift = logspace.peak(unary, 1)
    factors, matrix, closing = jnp.exp(unary - shift), jnp.exp(jump - jump_shift), jnp.exp(end - end_shift)
    summing = jnp.where(is_null[None], 1, matrix)  # no jump ends at NULL, so that column can sum the message

    def advance(leaving: Array, factor: Array) -> tuple:
        reached = jnp.matmul(leaving, summing, precision="highest")
        inverse = _inverse(reached[NULL])
        linked = jnp.where(is_null, 0, factor * (reached * inverse))
        return linked + factor[NULL] * inverse * leaving, (leaving, reached)

    def retreat(backward: Array, inputs: tuple) -> tuple:
        factor, inverse = inputs
        jumped = jnp.matmul(matrix, jnp.where(is_null, 0, factor * backward), precision="highest")
        return (jumped + factor[NULL] * backward) * inverse, backward

    last, (leaving, reached) = hardware.scan(advance, is_null.astype(unary.dtype), factors)
    totals, closed = reached[:, :1], (last * closing).sum()
    inverses, final = _inverse(totals), closing * _inverse(closed)
    _, backward = hardware.scan(retreat, final, (factors, inverses[:, 0]), reverse=True)
    arriving = jnp.where(is_null[None], 0, factors * backward * inverses)
    skipped = (leaving * backward).sum(1, keepdims=True) * factors[:, :1] * inverses
    counts = matrix * jnp.einsum("ti,tj->ij", leaving, arriving, precision="highest")
    log_partition = (logspace.log(totals) + shift).sum() + logspace.log(closed) + end_shift[0]
    return log_partition, jnp.where(is_null[None], skipped, reached * arriving), counts, last * final


def _inverse(total: Array) -> Array:
    return 1 / jnp.where(total == 0, 1, total)
