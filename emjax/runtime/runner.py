"""The folds of a `Batch`, driven from Python: one compiled program for each shape of block, on every core."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from itertools import islice
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from emjax.data.batch import Batch, Summary
from emjax.data.block import Block
from emjax.module import PyTree
from emjax.structures import hardware

RUN = 8  # blocks whose results are added in sequence; the runs are then added in pairs, which rounds less
TOTAL_BYTES = 2**18  # a run has a block for each so many of its total, which must be made and added


class Driver:
    """`Blocks` whose loops run in Python."""

    def __init__(self, batch: Batch, summary: Summary | None = None) -> None:
        self.batch, self.summary = batch, summary or batch.summary

    def repeat(self, step: Callable[[PyTree], PyTree], carry: PyTree, times: int) -> PyTree:
        for _ in range(times):
            carry = step(carry)
        return carry


def _redone_if_nan(fold: Callable[..., PyTree]) -> Callable[..., PyTree]:
    @wraps(fold)
    def careful(runner: "Runner", *args: Any) -> PyTree:
        result = fold(runner, *args)
        has_nan = runner._hopeful and any(np.isnan(np.asarray(leaf)).any() for leaf in jax.tree.leaves(result))
        return fold(runner, *args) if has_nan and runner.fall_back() else result

    return careful


class Runner(Driver):
    """XLA keeps a scan of small steps on one core, so blocks go to threads. Use it as a context manager.

    The blocks are summed in an order that does not depend on the number of cores.

    The fast kernel's log-space fallback is a third of the time that compiling takes, and is seldom needed. So packed
    blocks first run with a kernel that gives NaN instead, and a fold that ends in NaN is done again with the fallback.
    Not so on an accelerator, where looking for a NaN would stop the work in the middle of each iteration.
    """

    def __init__(self, batch: Batch, pool: ThreadPoolExecutor | None = None, *, once: bool = False) -> None:
        """One that folds just `once` leaves its blocks on the host, has the fallback, and may use up a carry."""
        super().__init__(batch)
        blocks = batch.blocks()
        self._once, self._hopeful = once, hardware.is_cpu() and not once and blocks[0].examples.lanes is not None
        self._blocks = blocks if once else jax.device_put(_with_fallback(blocks, not self._hopeful))
        self._pool = pool or thread_pool()
        self._compiled: set[Callable] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    @property
    def first_block(self) -> Block:
        """As it is run."""
        return self._blocks[0]

    def fall_back(self) -> bool:
        """Use the log-space fallback from now on. Whether that is a change."""
        was_hopeful, self._hopeful, self._blocks = self._hopeful, False, _with_fallback(self._blocks, True)
        return was_hopeful

    @_redone_if_nan
    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        if len(self._blocks) == 1:  # setting up a total would take as long as a small block does
            return _call(function, self._blocks[0], args)
        args = jax.device_put(args)
        zeros = host_zeros(_call.eval_shape(function, self._blocks[0], args))
        self._compile_together(function, lambda block: _accumulate.lower(function, donatable(zeros), block, args))

        def run(blocks: list[Block]) -> PyTree:
            total = donatable(zeros)
            for block in blocks:
                total = _accumulate(function, total, block, args)
            return total

        length = max(RUN, sum(leaf.nbytes for leaf in jax.tree.leaves(zeros)) // TOTAL_BYTES)
        runs = min(len(self._blocks), 2 * -(-len(self._blocks) // (2 * length)))
        return _pairwise_sum(self.on_threads(run, [self._blocks[first::runs] for first in range(runs)]), runs)

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return self.batch.run(program, *args)

    @_redone_if_nan
    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        carry, args = carry if self._once else donatable(carry), jax.device_put(args)
        self._compile_together(function, lambda block: _advance.lower(function, carry, block, args))
        for number in self.batch.order(int(iteration), epochs).tolist():
            carry = _advance(function, carry, self._blocks[number], args)
        return carry

    @_redone_if_nan
    def per_token(self, function: Callable[..., PyTree], token_count: int, *args: PyTree) -> PyTree:
        """The results [rows, T, ...] of `function(block, *args)`, as NumPy arrays in the order of the data's tokens."""
        args = jax.device_put(args)
        self._compile_together(function, lambda block: _call.lower(function, block, args))
        results = self.on_threads(lambda block: _call(function, block, args), self._blocks)
        stacked = [jax.tree.map(lambda *parts: np.stack(parts), *islice(results, size)) for size in self.batch.sizes]
        return jax.tree.map(lambda *buckets: self.batch.per_token(list(buckets), token_count), *stacked)

    def compile_sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """Compile `sum` for the first shape of block, and give the shapes of its result."""
        total = _call.eval_shape(function, self.first_block, args)
        program, inputs = (_call, ()) if len(self._blocks) == 1 else (_accumulate, (total,))
        program.lower(function, *inputs, self.first_block, args).compile()
        return total

    def _compile_together(self, function: Callable[..., PyTree], lower: Callable[[Block], jax.stages.Lowered]) -> None:
        """Compile for every shape of block at the same time. Met one by one, they would leave the other cores idle."""
        if len(self.batch.sizes) > 1 and function not in self._compiled:
            self._compiled.add(function)
            one_of_each = [self._blocks[end - 1] for end in np.cumsum(self.batch.sizes)]
            list(self.on_threads(lambda block: lower(block).compile(), one_of_each))

    def on_threads(self, work: Callable[[Any], PyTree], items: list) -> Iterator[PyTree]:
        """The result for each item, in order."""
        finish = in_this_precision(lambda item: jax.block_until_ready(work(item)))
        return self._pool.map(finish, items) if len(items) > 1 and hardware.is_cpu() else map(work, items)


def thread_pool() -> ThreadPoolExecutor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores)


def in_this_precision(work: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """For another thread. Whether floats have 64 bits is a setting of this one."""
    x64 = jax.enable_x64.value

    def told(*args: Any) -> PyTree:
        with jax.enable_x64(x64):
            return work(*args)

    return told


def _with_fallback(blocks: list[Block], wanted: bool) -> list[Block]:
    return [block.replace(examples=block.examples.replace(fallback=wanted)) for block in blocks]


def host_zeros(shapes: PyTree) -> PyTree:
    """Made by NumPy, so that nothing is compiled for them."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def donatable(tree: PyTree) -> PyTree:
    """A copy that a compiled program may use up."""
    return jax.device_put(tree, may_alias=False)


def _pairwise_sum(terms: Iterator[PyTree], count: int) -> PyTree:
    if count == 1:
        return next(terms)
    return _add(_pairwise_sum(terms, count // 2), _pairwise_sum(terms, count - count // 2))


@partial(jax.jit, static_argnums=0)
def _call(function: Callable[..., PyTree], block: Block, args: tuple) -> PyTree:
    """Its trace is shared by all that call it."""
    return function(block, *args)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _accumulate(function: Callable[..., PyTree], total: PyTree, block: Block, args: tuple) -> PyTree:
    return jax.tree.map(jnp.add, total, _call(function, block, args))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _advance(function: Callable[..., PyTree], carry: PyTree, block: Block, args: tuple) -> PyTree:
    return function(carry, block, *args)


@jax.jit
def _add(first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, first, second)
