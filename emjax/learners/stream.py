"""The folds over batches that wait on disk, in this process or in others."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from emjax.data.batch import Batch, Blocks, Summary, Total
from emjax.data.shards import Spool
from emjax.learners import processes
from emjax.learners.runner import donatable, host_zeros
from emjax.module import PyTree


@dataclass(frozen=True)
class Stream:
    """The model that comes of it depends on the shards and their order, but not on which process holds which.

    In a sum each process folds its own batches, and one all-reduce adds the totals. A sweep must take the batches in
    turn, so the owner of each sends it to the others, and all their devices share every block.
    """

    batch: Batch  # of a sample, from which a model starts
    summary: Summary
    spool: Spool[Batch]  # this process's
    numbers: Sequence[int]  # of the batches of all processes
    on_own_devices: Callable[[Batch], Blocks]
    on_all_devices: Callable[[Batch], Blocks]
    seed: int

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        total = None
        with jax.disable_jit(False):
            own = self._read_ahead(list(self.spool.numbers))
            for _ in self.spool.numbers:
                term = self.on_own_devices(next(own)).sum(function, *args)
                total = Total(term, host_zeros(term)) if total is None else _add(total, term)
            if total is None:  # there are more processes than shards
                return processes.total(host_zeros(jax.eval_shape(function, self.batch.block(0, 0), *args)))
            return processes.total(total.value)

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        with jax.disable_jit():  # so that its loops run in Python, and can wait for a pass over the disk
            return program(self, *args)

    def sweep(
        self, function: Callable[..., PyTree], carry: PyTree, iteration: Any, epochs: int, *args: PyTree
    ) -> PyTree:
        carry = donatable(carry)  # each batch updates this copy in place
        for epoch in range(int(iteration) * epochs, (int(iteration) + 1) * epochs):
            order = np.random.default_rng([self.seed, epoch % 2**32]).permutation(self.numbers).tolist()
            own = self._read_ahead([number for number in order if number in self.spool.numbers])
            for number in order:
                batch = processes.from_process(processes.owner(number), partial(next, own))
                carry = jax.block_until_ready(self.on_all_devices(batch).sweep(function, carry, epoch, 1, *args))
                del batch  # or three would be in memory while the next but one is read
        return carry

    def _read_ahead(self, numbers: list[int]) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as reader:
            coming = []
            for number in numbers:
                coming.append(reader.submit(self.spool.__getitem__, number))
                if len(coming) > 1:
                    yield coming.pop(0).result()
            if coming:
                yield coming.pop().result()


_add = jax.jit(Total.add)
