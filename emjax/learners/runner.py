"""The folds of a `Batch`, driven from Python: one compiled program for each shape of block, on every core."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np

from emjax.data.batch import Batch, Total
from emjax.data.block import Block
from emjax.module import PyTree

RUN = 8  # blocks whose results are added without compensation


class Runner:
    """XLA keeps a scan of small steps on one core, so blocks go to threads. Use it as a context manager.

    The blocks are summed in runs that do not depend on the number of cores, so neither does the result.
    """

    def __init__(self, batch: Batch, pool: ThreadPoolExecutor | None = None) -> None:
        self.batch = batch
        self._buckets = [[batch.block(bucket, i) for i in range(size)] for bucket, size in enumerate(batch.sizes)]
        self._buckets = jax.device_put(self._buckets)
        self._blocks = [block for bucket in self._buckets for block in bucket]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        # Settings such as `jax.enable_x64` belong to a thread, so the workers must be told.
        self._x64 = jax.enable_x64.value
        self._pool = pool or ThreadPoolExecutor(cores if jax.default_backend() == "cpu" else 1)

    @cached_property
    def labelled(self) -> "Runner | None":
        return self.batch.labelled and Runner(self.batch.labelled, self._pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        args = jax.device_put(args)
        shapes = _call.eval_shape(function, self._blocks[0], args)

        def run(blocks: list[Block]) -> PyTree:
            total = _zeros(
                jax.tree.structure(shapes), tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(shapes))
            )
            for block in blocks:
                total = _accumulate(function, total, block, args)
            return total

        runs = min(len(self._blocks), 2 * -(-len(self._blocks) // (2 * RUN)))
        results = self._on_threads(run, [self._blocks[first::runs] for first in range(runs)])
        total = Total(next(results), None)
        for result in results:
            total = _merge(total, result)
        return total.value

    def sweep(
        self, function: Callable[..., PyTree], carry: PyTree, iteration: Any, epochs: int, *args: PyTree
    ) -> PyTree:
        carry, args = jax.device_put(carry, may_alias=False), jax.device_put(args)  # a copy, as it will be donated
        for number in self.batch.order(int(iteration), epochs).tolist():
            carry = _advance(function, carry, self._blocks[number], args)
        return carry

    def per_token(self, function: Callable[..., PyTree], token_count: int, *args: PyTree) -> PyTree:
        """The results [rows, T, ...] of `function(block, *args)`, as NumPy arrays in the order of the data's tokens."""
        args = jax.device_put(args)
        results = self._on_threads(lambda block: _call(function, block, args), self._blocks)
        stacked = [jax.tree.map(lambda *parts: np.stack(parts), *(next(results) for _ in b)) for b in self._buckets]
        return jax.tree.map(lambda *buckets: self.batch.per_token(list(buckets), token_count), *stacked)

    def _on_threads(self, work: Callable[[Any], PyTree], items: list) -> Iterator[PyTree]:
        def finish(item: Any) -> PyTree:
            with jax.enable_x64(self._x64):
                return jax.block_until_ready(work(item))

        if len(items) == 1:
            return iter([work(items[0])])
        return self._pool.map(finish, items)


@partial(jax.jit, static_argnums=0)
def _call(function: Callable[..., PyTree], block: Block, args: tuple) -> PyTree:
    return function(block, *args)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _accumulate(function: Callable[..., PyTree], total: PyTree, block: Block, args: tuple) -> PyTree:
    return jax.tree.map(jax.numpy.add, total, _call(function, block, args))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _advance(function: Callable[..., PyTree], carry: PyTree, block: Block, args: tuple) -> PyTree:
    return function(carry, block, *args)


@partial(jax.jit, static_argnums=(0, 1))
def _zeros(structure: Any, leaves: tuple) -> PyTree:
    return jax.tree.unflatten(structure, [jax.numpy.zeros(*leaf) for leaf in leaves])


@jax.jit
def _merge(total: Total, term: PyTree) -> Total:
    return total._replace(lost=jax.tree.map(jax.numpy.zeros_like, term) if total.lost is None else total.lost).add(term)
