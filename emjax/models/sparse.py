"""A large table of weights of which a minibatch reads only a few rows.

A model marks the table in its parameters, and its lookups in its inputs. A learner can then train on just those rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import PyTree


class Table(NamedTuple):
    rows: Any  # [features, K]


class Rows(NamedTuple):
    """Lookups [T, ..., slots] in a `Table`. A negative id is an empty slot."""

    ids: Any
    values: Any = None  # what each row is multiplied by; None for ones


def look_up(table: Table, rows: Rows) -> Array:
    """The sum over the slots, [T, ..., K]."""
    found = take(table.rows, rows.ids)
    return (found if rows.values is None else found * rows.values[..., None]).sum(-2)


def find(tree: PyTree, kind: type) -> list[Any]:
    return [node for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)) if isinstance(node, kind)]


def localise(inputs: PyTree, size: int) -> tuple[PyTree, Array]:
    """Renumber the lookups in `inputs` for a small table that has a row for each of them.

    Returns the new inputs, and the row of the large table that each small one stands for. That is -1 for all but one of
    the lookups that share a row; electing the one by a scatter needs no sort.
    """
    ids = jnp.concatenate([rows.ids.ravel() for rows in find(inputs, Rows)])
    places = jnp.arange(len(ids), dtype=ids.dtype)
    elected = jnp.full(size, -1, ids.dtype).at[ids].set(places, mode="drop", wrap_negative_indices=False)

    def renumber(node: Any) -> Any:
        return node._replace(ids=take(elected, node.ids, -1)) if isinstance(node, Rows) else node

    local = jax.tree.map(renumber, inputs, is_leaf=lambda node: isinstance(node, Rows))
    return local, jnp.where(take(elected, ids, -1) == places, ids, -1)


def gather(tree: PyTree, ids: Array) -> PyTree:
    """`tree` with only these rows of every table in it."""
    return _map_tables(lambda table: Table(take(table.rows, ids)), lambda leaf: leaf, tree)


def scatter(tree: PyTree, ids: Array, gathered: PyTree) -> PyTree:
    """`gathered`, with its rows put back into the tables of `tree`."""

    def put(table: Table, small: Table) -> Table:
        return Table(table.rows.at[ids].set(small.rows, mode="drop", wrap_negative_indices=False))

    return _map_tables(put, lambda _, new: new, tree, gathered)


def scale(tree: PyTree, factors: Array) -> PyTree:
    """`tree` with each row of its tables multiplied by a factor."""
    return _map_tables(lambda table: Table(table.rows * factors[:, None]), lambda leaf: leaf, tree)


def _map_tables(on_table: Any, on_other: Any, *trees: PyTree) -> PyTree:
    def apply(*nodes: Any) -> Any:
        return on_table(*nodes) if isinstance(nodes[0], Table) else on_other(*nodes)

    return jax.tree.map(apply, *trees, is_leaf=lambda node: isinstance(node, Table))


def take(rows: Array, ids: Array, empty: int = 0) -> Array:
    """The rows with these ids, and `empty` for a negative id."""
    return jnp.asarray(rows).at[ids].get(mode="fill", fill_value=empty, wrap_negative_indices=False)
