"""Tables with a row for each word or feature. They work at a round size, so that similar data compiles nothing new."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emjax.errors import InputError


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
