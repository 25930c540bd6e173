"""The folds of a `Batch` on several devices. They give what one device gives, to rounding."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from emjax.data.batch import Batch, Summary, Total
from emjax.data.block import AXIS, Block
from emjax.learners.processes import local_copy
from emjax.learners.runner import donatable
from emjax.module import Module, PyTree, static


class Dealt(Module):
    """A batch whose blocks are dealt out to the devices. Each sums its own, and one all-reduce adds the totals."""

    batch: Batch  # its buckets are filled up with copies, to a multiple of the devices
    real: tuple[Any, ...]  # for each bucket, which blocks are not those copies
    mesh: Mesh = static()

    @classmethod
    def of(cls, batch: Batch, mesh: Mesh) -> "Dealt":
        slots = [np.arange(size + -size % mesh.size) for size in batch.sizes]
        buckets = [batch.block(bucket, each % batch.sizes[bucket]) for bucket, each in enumerate(slots)]
        real = [each < size for each, size in zip(slots, batch.sizes, strict=True)]
        buckets, real = jax.device_put((buckets, real), NamedSharding(mesh, PartitionSpec(AXIS)))
        return cls(batch.replace(buckets=tuple(buckets)), tuple(real), mesh)

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        def own_total(buckets: tuple[Block, ...], real: tuple, args: tuple) -> PyTree:
            def term(block: tuple[Block, Any]) -> PyTree:
                return jax.tree.map(lambda part: jnp.where(block[1], part, 0), function(block[0], *args))

            return jax.lax.psum(Total.over(term, list(zip(buckets, real, strict=True))), AXIS)

        dealt, shared = PartitionSpec(AXIS), PartitionSpec()
        summed = jax.shard_map(
            own_total, mesh=self.mesh, in_specs=(dealt, dealt, shared), out_specs=shared, check_vma=False
        )
        return summed(self.batch.buckets, self.real, args)


class MeshRunner:
    """A sum gives each device whole blocks. A sweep must take the blocks in turn, so there each is split instead.

    Arguments and results are ordinary arrays on one device. A mesh that spans processes can only sweep.
    """

    def __init__(self, batch: Batch, mesh: Mesh) -> None:
        self.batch, self._mesh = batch, mesh

    @property
    def summary(self) -> Summary:
        return self.batch.summary

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return local_copy(_on(self._mesh, _sum)(function, self._dealt, self._replicated(args)))

    def run(self, program: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return local_copy(_on(self._mesh, _run)(program, self._dealt, self._replicated(args)))

    def sweep(
        self, function: Callable[..., PyTree], carry: PyTree, iteration: Any, epochs: int, *args: PyTree
    ) -> PyTree:
        carry, args = self._replicated((donatable(carry), args))
        for number in self.batch.order(int(iteration), epochs).tolist():
            # Waiting keeps the devices in step: on a CPU, collectives of different calls can starve each other.
            carry = jax.block_until_ready(_on(self._mesh, _advance, 1)(function, carry, self._split[number], args))
        return local_copy(carry)

    @cached_property
    def _dealt(self) -> Dealt:
        return Dealt.of(self.batch, self._mesh)

    @cached_property
    def _split(self) -> list[Block]:
        return [block.spread_over(self._mesh) for block in self.batch.blocks()]

    def _replicated(self, tree: PyTree) -> PyTree:
        """Every process has the same values already, so nothing crosses the network."""
        sharding = NamedSharding(self._mesh, PartitionSpec())

        def copies(leaf: Any) -> jax.Array:
            own = [jax.device_put(leaf, device) for device in self._mesh.local_devices]
            return jax.make_array_from_single_device_arrays(own[0].shape, sharding, own)

        return jax.tree.map(copies, tree)


@cache
def _on(mesh: Mesh, call: Callable[..., PyTree], *donated: int) -> Callable[..., PyTree]:
    return jax.jit(call, static_argnums=0, donate_argnums=donated, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _sum(function: Callable[..., PyTree], dealt: Dealt, args: tuple) -> PyTree:
    return dealt.sum(function, *args)


def _run(program: Callable[..., PyTree], dealt: Dealt, args: tuple) -> PyTree:
    return program(dealt, *args)


def _advance(function: Callable[..., PyTree], carry: PyTree, block: Block, args: tuple) -> PyTree:
    return function(carry, block, *args)
