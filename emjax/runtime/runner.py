"""The folds of a `Batch`, driven from Python: one compiled program for each shape of block, on every core."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial, wraps
from itertools import islice
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from emjax.data.batch import Batch, Summary
from emjax.data.block import Block
from emjax.module import PyTree
from emjax.structures import hardware

RUN = 8  # blocks that one launch adds in sequence; the runs are then added in pairs, which rounds less
STACKED_BYTES = 2**19  # a larger block runs faster in a launch of its own
TOTAL_BYTES = 2**18  # a total gets a block for each so many of its bytes, since it must be made and added


class Driver:
    """`Blocks` whose loops run in Python."""

    def __init__(self, batch: Batch, summary: Summary | None = None) -> None:
        self.batch, self.summary = batch, summary or batch.summary

    def repeat(self, step: Callable[[PyTree], PyTree], carry: PyTree, times: int) -> PyTree:
        for _ in range(times):
            carry = step(carry)
        return carry


class Run(NamedTuple):
    """Some blocks, in a stack. Copies fill it up, so that one program serves any number."""

    stack: Block
    blocks: int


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
        is_packed = batch.buckets[0].examples.lanes is not None
        self._once, self._hopeful = once, hardware.is_cpu() and not once and is_packed
        self._pool = pool or thread_pool()
        self._compiled: set[Callable] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    @cached_property
    def first_block(self) -> Block:
        """As it is run."""
        return self._placed(self.batch.block(0, 0))

    def fall_back(self) -> bool:
        """Use the log-space fallback from now on. Whether that is a change."""
        was_hopeful, self._hopeful = self._hopeful, False
        for placed in ("first_block", "_blocks", "_runs"):
            vars(self).pop(placed, None)
        return was_hopeful

    @_redone_if_nan
    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        if self.summary.blocks == 1:  # setting up a total would take as long as a small block does
            return _call(function, self.first_block, args)
        args, runs = jax.device_put(args), [run for bucket in self._runs for run in bucket]
        zeros = host_zeros(_call.eval_shape(function, self.first_block, args))
        self._compile_together(_accumulate, function, [(zeros, bucket[0], args) for bucket in self._runs])

        def add_up(runs: list[Run]) -> PyTree:
            total = donatable(zeros)
            for run in runs:
                total = _accumulate(function, total, run, args)
            return total

        least = max(RUN, sum(leaf.nbytes for leaf in jax.tree.leaves(zeros)) // TOTAL_BYTES)
        totals = min(len(runs), _even_parts(self.summary.blocks, least))
        return _pairwise_sum(self.on_threads(add_up, [runs[first::totals] for first in range(totals)]), totals)

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return self.batch.run(program, *args)

    @_redone_if_nan
    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        carry, args = carry if self._once else donatable(carry), jax.device_put(args)
        self._compile_together(_advance, function, [(carry, block, args) for block in self._one_of_each(self._blocks)])
        for number in self.batch.order(int(iteration), epochs).tolist():
            carry = _advance(function, carry, self._blocks[number], args)
        return carry

    @_redone_if_nan
    def per_token(self, function: Callable[..., PyTree], token_count: int, *args: PyTree) -> PyTree:
        """The results [rows, T, ...] of `function(block, *args)`, as NumPy arrays in the order of the data's tokens."""
        blocks = list(map(self._as_run, self.batch.blocks()))  # each is read once, so they stay on the host
        args = jax.device_put(args) if len(blocks) > 1 else args
        self._compile_together(_call, function, [(block, args) for block in self._one_of_each(blocks)])
        results = self.on_threads(lambda block: _call(function, block, args), blocks)
        stacked = [jax.tree.map(lambda *parts: np.stack(parts), *islice(results, size)) for size in self.batch.sizes]
        return jax.tree.map(lambda *buckets: self.batch.per_token(list(buckets), token_count), *stacked)

    def compile_sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """Compile `sum` for the first shape of block, and give the shapes of its result."""
        total = _call.eval_shape(function, self.first_block, args)
        if self.summary.blocks == 1:
            _call.lower(function, self.first_block, args).compile()
        else:
            _accumulate.lower(function, total, self._runs[0][0], args).compile()
        return total

    def on_threads(self, work: Callable[[Any], PyTree], items: list) -> Iterator[PyTree]:
        """The result for each item, in order."""
        finish = in_this_precision(lambda item: jax.block_until_ready(work(item)))
        return self._pool.map(finish, items) if len(items) > 1 and hardware.is_cpu() else map(work, items)

    def _compile_together(self, program: Any, function: Callable[..., PyTree], arguments: list[tuple]) -> None:
        """Compile for every shape of block at the same time. Met one by one, they would leave the other cores idle."""
        if len(arguments) > 1 and function not in self._compiled:
            self._compiled.add(function)
            list(self.on_threads(lambda each: program.lower(function, *each).compile(), arguments))

    @cached_property
    def _blocks(self) -> list[Block]:
        vars(self).pop("_runs", None)  # most learners that sweep need a sum only to start, so that copy can go
        return [self._placed(block) for block in self.batch.blocks()]

    @cached_property
    def _runs(self) -> list[list[Run]]:
        """For each bucket. A launch for each small block would keep the threads waiting for each other."""

        def runs(bucket: int, size: int) -> Iterator[Run]:
            block_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.batch.buckets[bucket])) // size
            height = RUN if block_bytes <= STACKED_BYTES else 1
            for numbers in np.array_split(np.arange(size), min(_even_parts(size, height), size)):
                yield Run(self._placed(self.batch.block(bucket, np.resize(numbers, height))), len(numbers))

        return [list(runs(bucket, size)) for bucket, size in enumerate(self.batch.sizes)]

    def _one_of_each(self, blocks: list[Block]) -> list[Block]:
        return [blocks[end - 1] for end in np.cumsum(self.batch.sizes)]

    def _placed(self, block: Block) -> Block:
        return block if self._once else jax.device_put(self._as_run(block))

    def _as_run(self, block: Block) -> Block:
        return block.replace(examples=block.examples.replace(fallback=not self._hopeful))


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


def _even_parts(count: int, most: int) -> int:
    """Into how many parts of at most this size to cut so many things. An even number keeps two cores busy."""
    return 2 * -(-count // (2 * most))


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
def _accumulate(function: Callable[..., PyTree], total: PyTree, run: Run, args: tuple) -> PyTree:
    def add_block(number: Any, total: PyTree) -> PyTree:
        return jax.tree.map(jnp.add, total, _call(function, jax.tree.map(lambda part: part[number], run.stack), args))

    is_alone = len(run.stack.examples.weight) == 1
    return add_block(0, total) if is_alone else jax.lax.fori_loop(0, run.blocks, add_block, total)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _advance(function: Callable[..., PyTree], carry: PyTree, block: Block, args: tuple) -> PyTree:
    return function(carry, block, *args)


@jax.jit
def _add(first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, first, second)
