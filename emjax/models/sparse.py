"""Tables with a row for each word or feature. They are padded to a round size, so similar data compiles nothing new.

A minibatch reads only a few rows of a large table. A model marks the table in its parameters, and its lookups in
its inputs. A learner can then train on just those rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.layout import round_up
from emjax.errors import InputError
from emjax.module import PyTree

SMALL_TABLE = 2**13  # rows; up to here, spare ones cost next to nothing beside compiling for another size


class Table(NamedTuple):
    rows: Any  # [features, K]


class Rows(NamedTuple):
    """Lookups [T, ..., slots] in a `Table`. A negative id is an empty slot."""

    ids: Any
    values: Any = None  # what each row is multiplied by; None for ones


def table_size(rows: int) -> int:
    """Room for this many words or features, such that a similar vocabulary mostly gets the same."""
    return 256 if rows <= 256 else round_up(rows, least=1024, steps_an_octave=1 if rows <= SMALL_TABLE else 4)


def padded(table: Any, rows: int | None, size: int) -> Any:
    """The table filled out with zeros to `size`. How many `rows` it should have is not known under `jit`."""
    if np.ndim(table) == 2 and len(table) == size:
        return table
    rows = len(table) if rows is None else rows
    if np.ndim(table) != 2 or len(table) != rows:
        raise InputError(f"params.emission has shape {np.shape(table)}, but needs {rows} rows and a column a state")
    if isinstance(table, jax.core.Tracer):
        return jnp.pad(table, ((0, size - rows), (0, 0)))
    return jax.device_put(np.pad(np.asarray(table, float), ((0, size - rows), (0, 0))))


def unpadded(table: Any, rows: int) -> Any:
    return table if len(table) == rows else jax.device_put(np.asarray(table)[:rows])


def look_up(table: Table, rows: Rows) -> Array:
    """The sum over the slots, [T, ..., K]. It takes a slot at a time, as the rows of all would not fit the cache."""

    def add_slot(total: Array, slot: Rows) -> tuple[Array, None]:
        found = take(table.rows, slot.ids)
        return total + (found if slot.values is None else found * slot.values[..., None].astype(found.dtype)), None

    zeros = jnp.zeros((*rows.ids.shape[:-1], table.rows.shape[1]), table.rows.dtype)
    return jax.lax.scan(add_slot, zeros, jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), rows))[0]


def find(tree: PyTree, kind: type) -> list[Any]:
    return [node for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)) if isinstance(node, kind)]


def all_ids(inputs: PyTree) -> Array:
    return jnp.concatenate([rows.ids.ravel() for rows in find(inputs, Rows)])


def localise(inputs: PyTree, size: int, most_rows: int | None) -> tuple[PyTree, Array]:
    """Renumber the lookups in `inputs` for a small table of just the rows that they read.

    Returns the new inputs, and the row of the large table that each small one stands for, or -1.
    """
    ids = all_ids(inputs)
    places = jnp.arange(len(ids), dtype=ids.dtype)
    # Of the lookups that share a row, the one that wins a scatter stands for all. That needs no sort.
    winners = _put(jnp.full(size, -1, ids.dtype), ids, places)
    numbers = jnp.where(take(winners, ids, -1) == places, 1, 0).astype(ids.dtype)
    numbers = numbers * numbers.cumsum() - 1

    def renumber(node: Any) -> Any:
        return node._replace(ids=take(numbers, take(winners, node.ids, -1), -1)) if isinstance(node, Rows) else node

    local = jax.tree.map(renumber, inputs, is_leaf=lambda node: isinstance(node, Rows))
    return local, _put(jnp.full(min(most_rows or len(ids), len(ids)), -1, ids.dtype), numbers, ids)


def gather(tree: PyTree, ids: Array) -> PyTree:
    """`tree` with only these rows of every table in it, and any row in place of a negative id."""
    # Fused into the optimiser's arithmetic, a gather would keep that from being vectorised.
    return jax.lax.optimization_barrier(_map_tables(lambda t: Table(_any_rows(t.rows, ids)), lambda leaf: leaf, tree))


def scatter(tree: PyTree, ids: Array, gathered: PyTree) -> PyTree:
    """`gathered`, with its rows put back into the tables of `tree`."""

    def put(table: Table, small: Table) -> Table:
        return Table(_put(table.rows, ids, small.rows))

    return _map_tables(put, lambda _, new: new, tree, jax.lax.optimization_barrier(gathered))


def scale(tree: PyTree, factors: Array) -> PyTree:
    """`tree` with each row of its tables multiplied by a factor."""
    return _map_tables(lambda table: Table(table.rows * factors[:, None]), lambda leaf: leaf, tree)


def take(rows: Array, ids: Array, empty: int = 0) -> Array:
    """The rows with these ids, and `empty` for a negative id."""
    return jnp.asarray(rows).at[ids].get(mode="fill", fill_value=empty, wrap_negative_indices=False)


def _put(rows: Array, ids: Array, new: Array) -> Array:
    return rows.at[ids].set(new, mode="drop", wrap_negative_indices=False)


def _any_rows(rows: Array, ids: Array) -> Array:
    return jnp.asarray(rows).at[ids].get(mode="clip", wrap_negative_indices=False)


def _map_tables(on_table: Any, on_other: Any, *trees: PyTree) -> PyTree:
    def apply(*nodes: Any) -> Any:
        return on_table(*nodes) if isinstance(nodes[0], Table) else on_other(*nodes)

    return jax.tree.map(apply, *trees, is_leaf=lambda node: isinstance(node, Table))
