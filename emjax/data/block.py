"""Examples as the device sees them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.module import Module, PyTree, static
from emjax.structures import Chain, Structure, logspace
from emjax.structures.base import Positions
from emjax.structures.chain import PackedChains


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
    """One example and its supervision. In a `Block`, every array has a leading axis of rows.

    A packed row is many examples that pass for one. Only these methods tell the two apart.
    """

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

    def weighted(self, results: PyTree) -> PyTree:
        """Its structure's marginals or scores, times its weight. Those of packed chains are so already."""
        return results if self.positions is not None else jax.tree.map(partial(logspace.times, self.weight), results)

    def probabilities(self, marginals: Array) -> Array:
        """Its structure's marginals [T, ...], without any weight."""
        return marginals if self.positions is None else marginals / jnp.where(self.real, self.token_weight, 1)[:, None]

    def log_partition_terms(self, structure: Any) -> Array:
        """Terms [T] that sum, over an example's tokens, to its log partition."""
        if self.positions is not None:
            return structure.log_normalisers()
        return logspace.times(jnp.arange(len(self.real)) == 0, structure.log_partition())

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

    @property
    def tokens(self) -> Array:
        """The sum of weight times length."""
        return self.map(lambda example: example.token_weight).sum()

    def map(self, function: Callable[..., PyTree], *per_row: PyTree) -> PyTree:
        """Apply `function(example, *per_row)` to every row."""
        if len(self.examples.weight) > 1:
            return jax.vmap(function)(self.examples, *per_row)
        # An axis of size 1 would hide plain matrix products and real branches from XLA.
        result = function(*jax.tree.map(lambda rows: rows[0], (self.examples, *per_row)))
        return jax.tree.map(lambda row: jnp.asarray(row)[None], result)
