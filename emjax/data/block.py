"""Examples as the device sees them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from emjax.data.ragged import Entries
from emjax.module import Module, PyTree, static
from emjax.structures import Chain, Structure
from emjax.structures.chain import Positions
from emjax.structures.packed import PackedChains

AXIS = "devices"  # the only axis of every mesh


class Inputs(NamedTuple):
    """What a model sees of an example."""

    tokens: PyTree  # what `Model.encode` made: arrays [T, ...]; padding holds copies of a real token
    length: Any
    key: Any = None  # set while a model is trained by gradient, for dropout


class Bound(NamedTuple):
    """at_least <= E[violations[rule]] / denominators[rule] <= at_most, in each example or in sums over the corpus."""

    rule: int
    at_least: float
    at_most: float
    per_example: bool


class Factor(Module, kw_only=True):
    """Evidence other than labels, such as rules. Its own arrays are shared by all examples.

    The first factor of a batch may have bounds for posterior regularization. The structures that it makes then have a
    part `violations` in their scores.
    """

    bounds: tuple[Bound, ...] = static(default=())

    def apply(self, structure: Structure, data: PyTree) -> Structure:
        """Multiply the factor in. `data` is the pair of an example's arrays: one entry a token, and its own."""
        raise NotImplementedError

    def add_cost(self, structure: Structure, data: PyTree) -> Structure:
        """If the factor is what was observed of this example, add up to 1 to a labelling's score for each violation."""
        return structure

    def denominators(self, structure: Structure, data: PyTree) -> Array:
        """What each rule's violations are averaged over in this example."""
        raise NotImplementedError


class Example(Module):
    """One example and its supervision. In a `Block`, every array has a leading axis of rows."""

    inputs: Inputs
    weight: Any
    index: Any = None  # its number in the data set, or -1 for an empty row
    labels: Any = None  # [T], -1 where not known
    label_sets: Any = None  # [T, bytes]: a bit for each allowed label
    targets: Any = None  # [T, labels]: the probabilities of soft labels, else zeros
    token: Any = None  # [T]: each position's number in the data set, or -1; only if the E-step asks
    factor_data: tuple[PyTree, ...] = ()
    positions: Positions | None = None  # set if this row is many examples, packed
    lanes: int | None = static(default=None)
    fallback: bool = static(default=True)  # if not, a packed row that needs the log-space kernel gives NaN
    fully_labelled: bool = static(default=False)

    @property
    def real(self) -> Array:
        """Which positions [T] are not padding."""
        if self.positions is not None:
            return self.positions.real
        return jnp.arange(len(jax.tree.leaves(self.inputs.tokens)[0])) < self.inputs.length

    @property
    def token_weight(self) -> Array:
        """[T]: the weight of each position's example, and 0 in padding."""
        return self.weight * self.real if self.positions is None else self.positions.weight

    def allowed(self, labels: int) -> Array | None:
        """Which of this many labels each position may take, or None if all may take any."""
        if self.label_sets is not None:
            return jnp.unpackbits(self.label_sets, axis=-1, count=labels).astype(bool)
        if self.labels is not None:
            return (self.labels[..., None] < 0) | (self.labels[..., None] == np.arange(labels))
        return None

    def lay_out(self, structure: Structure) -> Structure:
        """A model's structure for these inputs, cut into separate chains if the row is packed."""
        if self.positions is None or self.lanes is None:
            return structure
        assert isinstance(structure, Chain)
        kernel = "fast or NaN" if structure.kernel == "fast" and not self.fallback else structure.kernel
        return PackedChains(*structure.scores, kernel=kernel, positions=self.positions, lanes=self.lanes)


class Block(Module):
    """Rows of one length, which are processed together."""

    examples: Example
    factors: tuple[Factor, ...] = ()
    mesh: Mesh | None = static(default=None)  # the devices that share out the rows

    def map(self, function: Callable[..., PyTree], *per_row: PyTree) -> PyTree:
        """Apply `function(example, *per_row)` to every row."""
        if self.mesh is not None:
            return self._map_on(self.mesh, function, per_row)
        if len(self.examples.weight) > 1:
            return jax.vmap(function)(self.examples, *per_row)
        # An axis of size 1 would hide plain matrix products and real branches from XLA.
        result = function(*jax.tree.map(lambda rows: rows[0], (self.examples, *per_row)))
        return jax.tree.map(lambda row: jnp.asarray(row)[None], result)

    def spread_over(self, mesh: Mesh) -> "Block":
        """The same examples, for several devices to work on. A packed row becomes several, each of some lanes."""
        examples, lanes = self.examples, self.examples.lanes
        parts = jax.tree.leaves(examples.inputs.tokens, lambda part: isinstance(part, Entries))
        if lanes is None or any(isinstance(part, Entries) for part in parts):  # entries point into the whole row
            return self.replace(mesh=mesh)
        rows = lanes if lanes % mesh.size else mesh.size

        def cut(part: np.ndarray) -> np.ndarray:
            if part.ndim == 1:
                return part.repeat(rows)
            _, size, *rest = part.shape
            return (
                part.reshape(size // lanes, rows, lanes // rows, *rest)
                .swapaxes(0, 1)
                .reshape(rows, size // rows, *rest)
            )

        examples = jax.tree.map(cut, examples)
        inputs = examples.inputs._replace(length=examples.inputs.length // rows)
        return self.replace(examples=examples.replace(inputs=inputs, lanes=lanes // rows), mesh=mesh)

    def _map_on(self, mesh: Mesh, function: Callable[..., PyTree], per_row: tuple) -> PyTree:
        """The compiler then turns sums over the results' rows, and gradients, into all-reduces."""
        rows, dealt = len(self.examples.weight), NamedSharding(mesh, PartitionSpec(AXIS))
        filled = np.arange(rows + -rows % mesh.size) % rows  # with copies, whose results are dropped
        arguments = jax.tree.map(lambda part: part[filled], (self.examples, *per_row))
        results = jax.vmap(function)(*jax.lax.with_sharding_constraint(arguments, dealt))
        return jax.tree.map(lambda part: part[:rows], jax.lax.with_sharding_constraint(results, dealt))
