"""A check that a user's emission scores each token by itself."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.emissions.base import Emission, Start


def check_order_free(emission: Emission, data: Dataset, states: int) -> None:
    """Refuse a `log_prob` that reads a token's neighbours: which tokens those are depends on the layout."""
    if not (names := " or ".join(dict.fromkeys(_users_parts(emission)))):
        return
    random, count = np.random.default_rng(0), 64
    chosen = random.integers(data.token_count, size=count)
    tokens = jax.tree.map(lambda part: jnp.asarray(part[chosen]), emission.encode(data))
    start = Start(tokens, jnp.ones(count), jnp.ones((count, states), bool))
    shapes = jax.eval_shape(emission.init, jax.random.key(0), start)
    params = jax.tree.map(partial(_plausible, random), shapes)
    others, log_prob = random.integers(count, size=count), jax.jit(type(emission).log_prob)
    moved = log_prob(emission, params, jax.tree.map(lambda part: part[others], tokens))
    if not np.allclose(moved, np.asarray(log_prob(emission, params, tokens))[others], 1e-4, 1e-4, equal_nan=True):
        raise InputError(
            f"{names}.log_prob reads other tokens than the one it scores, but they come in no "
            "particular order; give each token its neighbours in `encode`"
        )


def _plausible(random: np.random.Generator, like: jax.ShapeDtypeStruct) -> np.ndarray:
    """Values that could be probabilities, scales or covariances. Scores that are all NaN would pass any check."""
    values = random.uniform(0.2, 0.8, like.shape)
    if like.ndim > 1 and (size := like.shape[-1]) == like.shape[-2]:
        values = np.where(np.eye(size), values, values / (4 * size))
    return values.astype(like.dtype)


def _users_parts(emission: Emission) -> Iterator[str]:
    if not type(emission).log_prob.__module__.startswith("emjax."):
        yield type(emission).__name__
    for part in jax.tree.leaves(emission, lambda node: node is not emission and isinstance(node, Emission)):
        if isinstance(part, Emission):
            yield from _users_parts(part)
