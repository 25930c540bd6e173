"""The processes that `jax.distributed` has joined. All of them must make these calls, in the same order."""

import pickle
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from emjax.data.layout import round_up
from emjax.errors import InputError
from emjax.module import PyTree

AXIS = "devices"  # the only axis of every mesh

Result = TypeVar("Result")


def owner(shard: int) -> int:
    """The process that reads this shard."""
    return shard % jax.process_count()


def gather(work: Callable[[], Result]) -> list[Result]:
    """What `work` gives in each process."""
    outcome = _attempt(work)
    return [from_process(process, partial(_unwrap, outcome)) for process in range(jax.process_count())]


def for_each_shard(count: int, work: Callable[[int], Result]) -> list[Result]:
    """What `work` gives for the number of each shard, in the process that owns it."""
    own = [number for number in range(count) if owner(number) == jax.process_index()]
    shares = gather(lambda: {number: work(number) for number in own})
    return [shares[owner(number)][number] for number in range(count)]


def in_each(work: Callable[[], Result]) -> Result:
    """What `work` gives here, once it has succeeded in every process."""
    results: list[Result] = []
    gather(lambda: results.append(work()))
    return results[0]


def from_process(process: int, work: Callable[[], Result]) -> Result:
    """What `work` gives in that one process. An error there is raised in all, so that none is left waiting."""
    if jax.process_count() == 1:
        return work()
    is_source = process == jax.process_index()
    message = np.frombuffer(cloudpickle.dumps(_attempt(work)) if is_source else b"", np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(message)), is_source))
    padded = np.pad(message, (0, round_up(length, 1024, 1) - len(message)))  # each size compiles
    received = multihost_utils.broadcast_one_to_all(padded.view(np.int32), is_source)
    return _unwrap(pickle.loads(received.tobytes()))


def total(tree: PyTree) -> PyTree:
    """The sum of each process's arrays."""
    if jax.process_count() == 1:
        return tree
    one_each = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    sharding = NamedSharding(Mesh(np.array(one_each), (AXIS,)), PartitionSpec(AXIS))
    stacked = jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)[None]), tree)
    return local_copy(_sum_over(sharding.mesh, stacked))


def local_copy(replicated: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), replicated)


@partial(jax.jit, static_argnums=0)
def _sum_over(mesh: Mesh, stacked: PyTree) -> PyTree:
    def summed(own: PyTree) -> PyTree:
        return jax.lax.psum(jax.tree.map(lambda leaf: leaf[0], own), AXIS)

    return jax.shard_map(summed, mesh=mesh, in_specs=PartitionSpec(AXIS), out_specs=PartitionSpec())(stacked)


def _attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        if jax.process_count() == 1:
            raise
        if isinstance(error, InputError):
            return error
        traceback.print_exc()
        return InputError(f"process {jax.process_index()} failed: {error!r}")


def _unwrap(outcome: Any) -> Any:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome
