"""Calling NumPy code on one example at a time, from inside `jit` and `vmap`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from emjax.errors import InputError
from emjax.module import PyTree


def call_on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *arguments: PyTree) -> Array:
    """The integers of this shape that `function(*arguments)` returns. It sees NumPy arrays, with floats in float64."""
    leaves, layout = jax.tree.flatten(jax.lax.stop_gradient(arguments))
    first_rank, result = jnp.ndim(leaves[0]), jax.ShapeDtypeStruct(shape, jnp.int32)

    def on_rows(*buffers: Any) -> np.ndarray:
        arrays = [np.asarray(buffer) for buffer in buffers]
        arrays = [array.astype(float if array.dtype.kind == "f" else array.dtype) for array in arrays]
        depth = arrays[0].ndim - first_rank  # each `vmap` adds an axis, of size 1 to what it does not map
        rows = np.broadcast_shapes(*(array.shape[:depth] for array in arrays))
        arrays = [np.broadcast_to(array, rows + array.shape[depth:]) for array in arrays]
        found = [function(*jax.tree.unflatten(layout, [array[row] for array in arrays])) for row in np.ndindex(rows)]
        return np.array(found, np.int32).reshape(*rows, *shape)

    def in_place(_context: Any, output: Any, *buffers: Any) -> None:
        np.asarray(output)[...] = on_rows(*buffers)

    # On a CPU, `pure_callback` copies large arguments on the very threads that wait for it, which can deadlock.
    return jax.lax.platform_dependent(
        *leaves,
        cpu=buffer_callback(in_place, result, vmap_method="expand_dims"),
        default=lambda *leaves: jax.pure_callback(on_rows, result, *leaves, vmap_method="expand_dims"),
    )


@contextmanager
def plain_refusals() -> Iterator[None]:
    """An InputError that is raised on the host comes back inside an error of JAX's. Raise it as itself."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if refusal := re.search(r"InputError: (.+)", str(error)):
            raise InputError(refusal[1]) from None
        raise
