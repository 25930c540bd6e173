"""The form in which the kernels see a sentence, and how they are run on many."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from emjax.module import PyTree
from emjax.structures import hardware

Result = TypeVar("Result")

BLOCK_ARCS = 25_000  # as many as keep a block's working set in a processor's cache


class Graph(NamedTuple):
    """The scores of T >= 1 words, counted from 0. Self-arcs and arcs that touch padding are -inf."""

    arcs: Array  # [T, T], indexed [dependent, head]
    root: Array  # [T]
    length: Array
    stop: Array | None = None  # [T, side, valence], finite in the padding
    go: Array | None = None


class GraphMarginals(NamedTuple):
    """A log partition, and its gradient with respect to each part of a graph."""

    log_partition: Array
    arcs: Array
    root: Array
    stop: Array | None = None
    go: Array | None = None


def in_blocks(kernel: Callable[[Graph, Array], Result]) -> Callable[[Graph], Result]:
    """A function of one graph whose `vmap` skips most of the padding. It has no reverse-mode derivative.

    Under plain `vmap`, a loop that stops at each sentence's length copies its whole state at every step. Here the
    sentences are sorted by length into blocks, and `kernel(block, longest)` gets one bound for all of a block.
    """

    def run(block: Graph) -> Result:
        return kernel(block, block.length.max(initial=0))

    @custom_vmap
    def batched(graphs: Graph) -> Result:
        count, words = graphs.root.shape
        blocks = hardware.groups(count, count * words**2 // BLOCK_ARCS)
        if blocks == 1:
            return run(graphs)
        order, spare = jnp.argsort(graphs.length), -count % blocks
        members = jnp.pad(order, (spare, 0), "edge").reshape(blocks, -1)
        results = jax.lax.map(lambda indices: run(_take(graphs, indices)), members)
        return _take(_flatten(results), jnp.argsort(order) + spare)

    @batched.def_vmap
    def merge_axes(size: int, mapped: list[Graph], graphs: Graph) -> tuple[Result, PyTree]:
        graphs = jax.tree.map(lambda x, has: x if has else jnp.broadcast_to(x, (size, *x.shape)), graphs, mapped[0])
        results = jax.tree.map(lambda x: x.reshape(graphs.length.shape + x.shape[1:]), batched(_flatten(graphs)))
        return results, jax.tree.map(lambda _: True, results)

    return lambda graph: _take(batched(jax.tree.map(lambda x: x[None], graph)), 0)


def _take(batch: PyTree, indices: Array | int) -> PyTree:
    return jax.tree.map(lambda x: x[indices], batch)


def _flatten(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch)
