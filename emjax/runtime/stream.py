"""The folds over batches that wait on disk, in this process or in others."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from emjax.data.batch import Batch, Summary, Total
from emjax.data.shards import Spool
from emjax.module import PyTree
from emjax.runtime import processes
from emjax.runtime.mesh import runner_on
from emjax.runtime.runner import Driver, donatable, host_zeros


class Stream(Driver):
    """The model that comes of it depends on the shards and their order, but not on which process holds which.

    In a sum each process folds its own batches, and one all-reduce adds the totals. A sweep must take the batches in
    turn, so the owner of each sends it to the others, and all their devices share every block.
    """

    def __init__(
        self,
        sample: Batch,
        spool: Spool[Batch],
        summaries: dict[int, Summary],
        devices: Sequence[jax.Device],
        pool: ThreadPoolExecutor,
        seed: int,
    ) -> None:
        """The spool and the devices are this process's. The summaries are of every process's batches, by number."""
        super().__init__(sample, Summary.of_parts(list(summaries.values())))
        self._spool, self._numbers, self._seed = spool, list(summaries), seed
        ids = set().union(*processes.gather(lambda: {device.id for device in devices}))
        everyones = [device for device in jax.devices(devices[0].platform) if device.id in ids]
        self._on_own, self._on_all = (partial(runner_on, each, pool, once=True) for each in (devices, everyones))

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        total = None
        with jax.disable_jit(False):
            own = self._read_ahead(list(self._spool.numbers))
            for _ in self._spool.numbers:
                term = self._on_own(next(own)).sum(function, *args)
                total = Total(term, host_zeros(term)) if total is None else _add(total, term)
            if total is None:  # there are more processes than shards
                return processes.total(host_zeros(jax.eval_shape(function, self.batch.block(0, 0), *args)))
            return processes.total(total.value)

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        with jax.disable_jit():  # so that its loops run in Python, and can wait for a pass over the disk
            return program(self, *args)

    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        carry = donatable(carry)  # each batch updates this copy in place
        for epoch in range(int(iteration) * epochs, (int(iteration) + 1) * epochs):
            order = np.random.default_rng([self._seed, epoch % 2**32]).permutation(self._numbers).tolist()
            own = self._read_ahead([number for number in order if number in self._spool.numbers])
            for number in order:
                batch = processes.from_process(processes.owner(number), partial(next, own))
                carry = jax.block_until_ready(self._on_all(batch).sweep(function, carry, epoch, 1, *args))
                del batch  # or three would be in memory while the next but one is read
        return carry

    def _read_ahead(self, numbers: list[int]) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as reader:
            coming = []
            for number in numbers:
                coming.append(reader.submit(self._spool.__getitem__, number))
                if len(coming) > 1:
                    yield coming.pop(0).result()
            if coming:
                yield coming.pop().result()


_add = jax.jit(Total.add)
