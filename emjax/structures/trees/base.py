"""What projective and non-projective trees share: their labellings, and the graph that their kernels run on."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata

from emjax.module import PyTree
from emjax.structures import hardware, logspace
from emjax.structures.base import Structure

Result = TypeVar("Result")

MAX_WORDS = 512  # of a sentence that a parser takes: inference is cubic in them, and memory is quadratic
BLOCK_ARCS = 80_000  # enough for the lanes to fill a processor's vectors, and few enough for its cache


class Graph(NamedTuple):
    """The scores of T >= 1 words. Self-arcs and arcs that touch padding are -inf."""

    unary: Array  # [T, T + 1]
    length: Array
    stop: Array | None = None  # [T, side, valence], finite in the padding
    go: Array | None = None


class GraphMarginals(NamedTuple):
    """A log partition, and its gradient with respect to each part of a graph."""

    log_partition: Array
    unary: Array
    stop: Array | None = None
    go: Array | None = None


def offsets(words: int) -> np.ndarray:
    """[T, T + 1]: each arc's dependent's position less its head's, and 0 for an arc from the root."""
    dependent, head = np.ogrid[1 : words + 1, : words + 1]
    return np.where(head == 0, 0, dependent - head).astype(np.int32)


def in_blocks(kernel: Callable[[Graph, Array], Result]) -> Callable[[Graph], Result]:
    """A function of one graph whose `vmap` skips most of the padding. It has no reverse-mode derivative.

    Under plain `vmap`, a loop that stops at each sentence's length copies its whole state at every step. Here the
    sentences are sorted by length into blocks, and `kernel(block, longest)` gets one bound for all of a block.
    """

    def run(block: Graph) -> Result:
        return kernel(block, block.length.max(initial=0))

    @custom_vmap
    def batched(graphs: Graph) -> Result:
        count, words, _ = graphs.unary.shape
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

    return lambda graph: _take(batched(as_block(graph)), 0)


def fused_loop(count: Array, step: Callable[[Array, Result], Result], carry: Result) -> Result:
    """`fori_loop`, compiled for a processor into one function, as XLA does by itself for loops over tiny arrays.

    Otherwise each operation in it is compiled and launched apart, which costs several times its arithmetic. The step
    must change all of the carry, and may hold loops, slices and elementwise operations, but no reduction or scatter.
    """

    @jax.jit
    def loop(carry: Result) -> Result:
        return jax.lax.fori_loop(jnp.zeros_like(count), count, step, carry)

    # These only mark the call, so a version of XLA that ignored them would give the same results.
    return (
        set_xla_metadata(loop(carry), xla_cpu_small_call=True, inlineable=False) if hardware.is_cpu() else loop(carry)
    )


def as_block(graph: Graph) -> Graph:
    return jax.tree.map(lambda x: x[None], graph)


def _take(batch: PyTree, indices: Array | int) -> PyTree:
    return jax.tree.map(lambda x: x[indices], batch)


def _flatten(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch)


class DependencyTree(Structure):
    """A distribution over the dependency trees of one sentence in which exactly one word is attached to the root.

    A labelling gives each word's head as CoNLL-U does: 0 is the root and h is the h-th word. So a known head is a
    known label, and `clamp` and `add` mean what they do for a chain.

    Args:
        unary: [T, T + 1]; `unary[d, h]` scores word d + 1 taking head h. Self-arcs are ignored.
        length: how many words are real. The padding after them may hold anything, even NaN.
    """

    unary: Array
    length: Array | int | None = None

    @jax.jit
    def score(self, labels: Array) -> Array:
        return jnp.where(self.admits(labels), super().score(labels), -jnp.inf)

    @jax.jit
    def admits(self, labels: Array) -> Array:
        """Whether the heads form a tree of this kind, whatever its score."""
        heads, real = self._heads(labels), self._real()
        ancestors = jnp.pad(heads, (1, 0))
        for _ in range(len(heads).bit_length()):
            ancestors = ancestors[ancestors]
        in_range = (heads >= 0) & (heads <= real.sum())
        return in_range.all() & (ancestors == 0).all() & ((real & (heads == 0)).sum() <= 1)

    def _real(self) -> Array:
        """Which words [T] are not padding."""
        unary = self.scores.unary
        chex.assert_rank(unary, 2, custom_message="a tree is one sentence; use jax.vmap for several")
        chex.assert_shape(unary, (len(unary), len(unary) + 1))
        return jnp.arange(len(unary)) < (len(unary) if self.length is None else self.length)

    def _possible_arcs(self) -> Array:
        """The entries of `unary` that join two different words, or a word and the root."""
        real = self._real()
        is_head = jnp.pad(real, (1, 0), constant_values=True)
        return real[:, None] & is_head[None] & ~jnp.eye(len(real), len(real) + 1, 1, bool)

    def _heads(self, labels: Array) -> Array:
        labels, real = jnp.asarray(labels), self._real()
        chex.assert_shape(labels, real.shape)
        return jnp.where(real, labels, 0).astype(jnp.int32)

    def _arc_indicators(self, labels: Array) -> Array:
        chosen = self._heads(labels)[:, None] == jnp.arange(len(self._real()) + 1)[None]
        return (chosen & self._possible_arcs()).astype(self.scores.unary.dtype)

    def _graph(self) -> tuple[Graph, Array]:
        """The graph, and what its trees' scores lack: each word's best arc is shifted to 0, to keep sums small."""
        unary = jnp.where(self._possible_arcs(), self.scores.unary, -jnp.inf)
        if not len(unary):  # a kernel needs a word to index
            unary = jnp.full((1, 2), -jnp.inf, unary.dtype)
        shift = logspace.peak(unary, 1)
        return Graph(unary - shift, self._real().sum(dtype=jnp.int32)), shift.sum()

    def _arc_marginals(self, marginals: GraphMarginals) -> Array:
        words = len(self._real())
        return marginals.unary[:words, : words + 1]
