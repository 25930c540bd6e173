"""The folds of a `Batch` on several devices. They give what one device gives, to rounding."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from emjax.data.batch import Batch, Blocks, Total
from emjax.data.block import Block
from emjax.data.layout import Entries
from emjax.module import Module, PyTree, static
from emjax.runtime.processes import AXIS, local_copy
from emjax.runtime.runner import Driver, Runner, donatable

DEALT, SHARED = PartitionSpec(AXIS), PartitionSpec()


def runner_on(devices: Sequence[jax.Device], pool: ThreadPoolExecutor, batch: Batch, *, once: bool = False) -> Blocks:
    if len(devices) > 1 or devices[0] != jax.local_devices()[0]:
        return MeshRunner(batch, Mesh(np.array(devices), (AXIS,)))
    return Runner(batch, pool, once=once)


class MeshRunner(Driver):
    """A sum gives each device whole blocks. A sweep must take the blocks in turn, so there each is split instead.

    Arguments and results are ordinary arrays on one device. A mesh that spans processes can only sweep.
    """

    def __init__(self, batch: Batch, mesh: Mesh) -> None:
        super().__init__(batch)
        self._mesh = mesh

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return self.run(Dealt.sum, jax.tree_util.Partial(function), *args)

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return local_copy(_compiled(self._mesh, program)(self._dealt, *self._replicated(args)))

    def sweep(self, function: Callable, carry: PyTree, iteration: Any, epochs: int, *args: PyTree) -> PyTree:
        carry, args = self._replicated((donatable(carry), args))
        for number in self.batch.order(int(iteration), epochs).tolist():
            # Waiting keeps the devices in step: on a CPU, collectives of different calls can starve each other.
            carry = jax.block_until_ready(_compiled(self._mesh, function, 0)(carry, self._split[number], *args))
        return local_copy(carry)

    @cached_property
    def _dealt(self) -> "Dealt":
        return Dealt.of(self.batch, self._mesh)

    @cached_property
    def _split(self) -> list[Block]:
        return [Split.of(block, self._mesh) for block in self.batch.blocks()]

    def _replicated(self, tree: PyTree) -> PyTree:
        """Every process has the same values already, so nothing crosses the network."""

        def copies(leaf: Any) -> jax.Array:
            own = [jax.device_put(leaf, device) for device in self._mesh.local_devices]
            return jax.make_array_from_single_device_arrays(own[0].shape, NamedSharding(self._mesh, SHARED), own)

        return jax.tree.map(copies, tree)


class Dealt(Module):
    """A batch whose blocks are dealt out to the devices. Each sums its own, and one all-reduce adds the totals."""

    batch: Batch  # its buckets are filled up with copies, to a multiple of the devices
    real: tuple[Any, ...]  # for each bucket, which blocks are not those copies
    mesh: Mesh = static()

    @classmethod
    def of(cls, batch: Batch, mesh: Mesh) -> Self:
        slots = [np.arange(size + -size % mesh.size) for size in batch.sizes]
        buckets = [batch.block(bucket, each % batch.sizes[bucket]) for bucket, each in enumerate(slots)]
        real = [each < size for each, size in zip(slots, batch.sizes, strict=True)]
        buckets, real = jax.device_put((buckets, real), NamedSharding(mesh, DEALT))
        return cls(batch.replace(buckets=tuple(buckets)), tuple(real), mesh)

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        @jax.shard_map(mesh=self.mesh, in_specs=(DEALT, DEALT, SHARED), out_specs=SHARED, check_vma=False)
        def summed(buckets: tuple[Block, ...], real: tuple, args: tuple) -> PyTree:
            def term(block: tuple[Block, Any]) -> PyTree:
                return jax.tree.map(lambda part: jnp.where(block[1], part, 0), function(block[0], *args))

            return jax.lax.psum(Total.over(term, list(zip(buckets, real, strict=True))), AXIS)

        return summed(self.batch.buckets, self.real, args)


class Split(Block, kw_only=True):
    """A block whose rows the devices share. The compiler turns sums over them, and gradients, into all-reduces."""

    mesh: Mesh = static()

    @classmethod
    def of(cls, block: Block, mesh: Mesh) -> Self:
        """A packed row becomes several, each of some lanes."""
        examples, lanes = block.examples, block.examples.lanes
        parts = jax.tree.leaves(examples.inputs.tokens, lambda part: isinstance(part, Entries))
        if lanes is None or any(isinstance(part, Entries) for part in parts):  # entries point into the whole row
            return cls(examples, block.factors, mesh=mesh)
        rows = lanes if lanes % mesh.size else mesh.size

        def cut(part: np.ndarray) -> np.ndarray:
            if part.ndim == 1:
                return part.repeat(rows)
            _, size, *rest = part.shape
            by_row = part.reshape(size // lanes, rows, lanes // rows, *rest).swapaxes(0, 1)
            return by_row.reshape(rows, size // rows, *rest)

        examples = jax.tree.map(cut, examples)
        inputs = examples.inputs._replace(length=examples.inputs.length // rows)
        return cls(examples.replace(inputs=inputs, lanes=lanes // rows), block.factors, mesh=mesh)

    def map(self, function: Callable[..., PyTree], *per_row: PyTree) -> PyTree:
        rows, dealt = len(self.examples.weight), NamedSharding(self.mesh, DEALT)
        filled = np.arange(rows + -rows % self.mesh.size) % rows  # with copies, whose results are dropped
        arguments = jax.tree.map(lambda part: part[filled], (self.examples, *per_row))
        results = jax.vmap(function)(*jax.lax.with_sharding_constraint(arguments, dealt))
        return jax.tree.map(lambda part: part[:rows], jax.lax.with_sharding_constraint(results, dealt))


@cache
def _compiled(mesh: Mesh, function: Callable[..., PyTree], *donated: int) -> Callable[..., PyTree]:
    return jax.jit(function, donate_argnums=donated, out_shardings=NamedSharding(mesh, SHARED))
