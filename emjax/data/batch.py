"""A whole data set in blocks, and pure folds over it. `runtime` lays one out."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import layout
from emjax.data.block import Block, Bound, Example, Factor, Inputs
from emjax.data.dataset import Dataset
from emjax.module import Module, PyTree, host, static

SAMPLE_SIZE = 2048


class Attached(NamedTuple):
    """A factor, with its data."""

    factor: Factor
    per_token: PyTree  # arrays with an entry for each token of the data set
    per_example: Callable[[np.ndarray], PyTree] | None = None  # stacks the arrays of some examples of one group
    group: np.ndarray | None = None  # [examples]: only examples of one group have arrays of one shape
    packable: bool = False
    exact: bool = True
    width: int = 1  # how many automaton states it sets beside each of the model's


class Shape(NamedTuple):
    """How to lay a batch out."""

    packed: bool = False
    block_tokens: int | None = None  # about how many tokens a block holds; None lets speed decide
    states: int = 1
    with_words: bool = False
    slack: int = layout.SLACK  # the padding that is worth one compiled shape fewer
    place: Callable[..., Iterable[layout.Placement]] | None = None  # a task's own: from data, order and block_tokens


def with_weight(data: Dataset) -> Dataset:
    """The examples that count."""
    return data if data.weights.all() else data[data.weights > 0]


class Sample(NamedTuple):
    """A fixed number of tokens, from which a model can choose its starting point."""

    tokens: PyTree  # arrays [n, ...]
    weight: Any  # [n]
    labels: Any  # [n], -1 where not known


class Total(NamedTuple):
    """A sum of pytrees that keeps what rounding loses (Kahan 1965). A plain float32 count stops at 2**24."""

    value: PyTree
    lost: PyTree

    def add(self, term: PyTree) -> "Total":
        term = jax.tree.map(jnp.add, term, self.lost)
        value = jax.tree.map(jnp.add, self.value, term)
        lost = jax.tree.map(
            lambda t, new, old: jnp.where(jnp.isfinite(new), t - (new - old), 0), term, value, self.value
        )
        return Total(value, lost)

    @classmethod
    def over(cls, function: Callable[[PyTree], PyTree], stacks: Sequence[PyTree]) -> PyTree:
        """The sum of `function` over the leading axis of each of the stacks."""
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda part: part[0], stacks[0])))
        total = cls(zeros, zeros)
        for stack in stacks:
            total, _ = jax.lax.scan(lambda total, item: (total.add(function(item)), None), total, stack)
        return total.value


class Summary(NamedTuple):
    """What holds of all the blocks together."""

    tokens: Any  # the sum of weight times length
    blocks: int
    bounds: tuple[Bound, ...]
    supervised: bool  # whether there is any evidence about any label
    exact: bool  # False if some completions are approximate: pruned under rules, or fitted to soft labels
    examples: int  # the rows of a table with one for each example's index, or 0 if they are too many for that

    @classmethod
    def of_parts(cls, parts: Sequence["Summary"]) -> "Summary":
        tokens, blocks, bounds, supervised, exact, _ = zip(*parts, strict=True)
        total = np.sum(tokens, dtype=float).astype(tokens[0].dtype)
        return cls(total, sum(blocks), bounds[0], any(supervised), all(exact), examples=0)


class Blocks(Protocol):
    """What a learner needs of its data. `Batch` provides it purely; `fit` on threads, devices or disks.

    Each `function` is defined at the top level of a module and gets all it needs as arguments, so it compiles once.
    """

    @property
    def batch(self) -> "Batch":
        """The pure form: of all the data if that is in memory, else of a sample."""

    @property
    def summary(self) -> Summary: ...

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """The sum of `function(block, *args)` over the blocks."""

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`program(blocks, *args)`, which may call `blocks.sum` inside JAX's loops, as a line search does."""

    def repeat(self, step: Callable[[PyTree], PyTree], carry: PyTree, times: int) -> PyTree:
        """Apply `step`, which may call `sum`, this many times. Unlike `run`, it leaves each sum to use every core."""

    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        """Pass `carry` through `function(carry, block, *args)`, for every block in each epoch, in shuffled orders."""


class Batch(Module):
    """Examples bucketed by length. `emjax.prepare` makes one from a data set, and `from_padded` from arrays."""

    buckets: tuple[Block, ...]  # each with a leading axis of blocks
    sample: Sample
    orders: Any  # [n, blocks]: permutations for successive epochs
    tokens: Any  # the sum of weight times length
    examples: int = static()  # more than any example's index
    words: Any = None  # [tokens]: ids of the words, only if the E-step asks
    exact: bool = static(default=True)  # False if marginals under the rules come from a pruned pass
    placements: Any = host()

    @classmethod
    def from_padded(
        cls, tokens: PyTree, lengths: Array, labels: Array | None = None, weights: Array | None = None
    ) -> "Batch":
        """A batch of one block. This is pure, so the arrays may be traced.

        Args:
            tokens: arrays [examples, T, ...] in the form that the model's `encode` gives. Padding may hold anything.
            lengths: [examples].
            labels: [examples, T] label ids, -1 where not known.
            weights: [examples].
        """
        tokens, lengths = jax.tree.map(jnp.asarray, tokens), jnp.asarray(lengths)
        count, steps = jax.tree.leaves(tokens)[0].shape[:2]
        weights = jnp.ones(count) if weights is None else jnp.asarray(weights, float)
        real = jnp.arange(steps) < lengths[:, None]
        source = jnp.where(real, jnp.arange(real.size).reshape(real.shape), real.argmax())
        tokens = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[source], tokens)
        known = jnp.full(real.shape, -1) if labels is None else jnp.where(real, labels, -1)
        spread = jnp.searchsorted(real.cumsum(), (jnp.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE * real.sum())
        row, step = divmod(spread, steps)
        sample = Sample(jax.tree.map(lambda part: part[row, step], tokens), weights[row], known[row, step])
        examples = Example(Inputs(tokens, lengths), weights, jnp.arange(count), None if labels is None else known)
        bucket = jax.tree.map(lambda part: part[None], Block(examples))
        return cls((bucket,), sample, np.zeros((1, 1), np.int32), (weights * lengths).sum(), count)

    @property
    def batch(self) -> "Batch":
        return self

    @property
    def sizes(self) -> list[int]:
        """The number of blocks in each bucket."""
        return [len(bucket.examples.weight) for bucket in self.buckets]

    @property
    def summary(self) -> Summary:
        return Summary(
            self.tokens,
            sum(self.sizes),
            tuple(bound for factor in self.buckets[0].factors for bound in factor.bounds),
            supervised=any(bucket.factors or bucket.examples.labels is not None for bucket in self.buckets),
            exact=self.exact and all(bucket.examples.targets is None for bucket in self.buckets),
            examples=self.examples,
        )

    def block(self, bucket: int, index: Any) -> Block:
        return jax.tree.map(lambda blocks: blocks[index], self.buckets[bucket])

    def blocks(self) -> list[Block]:
        return [self.block(bucket, index) for bucket, size in enumerate(self.sizes) for index in range(size)]

    def order(self, iteration: Any, epochs: int) -> Any:
        """The numbers of the blocks, in the order in which an iteration visits them."""
        return self.orders[(iteration * epochs + np.arange(epochs)) % len(self.orders)].ravel()

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return Total.over(lambda block: function(block, *args), self.buckets)

    @partial(jax.jit, static_argnums=1)
    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return program(self, *args)

    def repeat(self, step: Callable[[PyTree], PyTree], carry: PyTree, times: int) -> PyTree:
        return jax.lax.fori_loop(0, times, lambda _, carry: step(carry), carry)

    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        traced, starts = jax.tree.map(jnp.asarray, self), np.cumsum([0, *self.sizes])

        def branch(bucket: int) -> Callable[..., PyTree]:
            return lambda carry, number: function(carry, traced.block(bucket, number - starts[bucket]), *args)

        def step(carry: PyTree, number: Array) -> tuple:
            branches = [branch(bucket) for bucket in range(len(self.buckets))]
            return jax.lax.switch((number >= starts[1:]).sum(), branches, carry, number), None

        return jax.lax.scan(step, carry, traced.order(iteration, epochs))[0]

    def per_token(self, results: list[np.ndarray], token_count: int) -> np.ndarray:
        """Put results [blocks, rows, T, ...], one for each bucket, back in the order of the data set's tokens.

        Where longer examples have more labels to choose from, the results of shorter ones are filled out with zeros.
        """
        flat = np.zeros((token_count + 1, *max(result.shape[3:] for result in results)), results[0].dtype)
        for placement, result in zip(self.placements, results, strict=True):
            # The padding goes to the spare entry. NumPy indexes twice as fast by integers of its own size.
            flat[placement.token.astype(np.intp), *map(slice, result.shape[3:])] = result
        return flat[:-1]
