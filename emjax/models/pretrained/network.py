"""The transformer of BERT (Devlin et al. 2019), in flax. It is apart so that flax is imported late."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from emjax.models.pretrained.architecture import ACTIVATIONS, Architecture
from emjax.module import PyTree


class Dense(nn.Module):
    """Inputs are rounded to the type of the weights, and the sums are float32."""

    width: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        product = jnp.matmul(inputs.astype(kernel.dtype), kernel, precision="highest", preferred_element_type="float32")
        return product + bias[None]


class Layer(nn.Module):
    """Rows of pieces [rows, T, width]. A piece attends only to those of its own segment."""

    architecture: Architecture

    @nn.compact
    def __call__(self, hidden: Array, segments: Array) -> Array:
        sizes, shape = self.architecture, hidden.shape
        norm = partial(nn.LayerNorm, sizes.epsilon, use_fast_variance=False)
        hidden = hidden.reshape(-1, sizes.width)
        query, key, value = (
            Dense(sizes.width, name=name)(hidden).reshape(*shape[:2], sizes.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        attended = _attention(query, key, value, segments).swapaxes(1, 2)
        hidden += Dense(sizes.width, name="attended")(attended.reshape(hidden.shape))
        hidden = norm(name="first_norm")(hidden)
        inner = ACTIVATIONS[sizes.activation](Dense(sizes.inner_width, name="inner")(hidden))
        return norm(name="second_norm")(hidden + Dense(sizes.width, name="outer")(inner)).reshape(shape)


def _attention(query: Array, key: Array, value: Array, segments: Array) -> Array:
    """[rows, heads, T, size]. Dividing last makes this twice as fast on a CPU as flax's own."""
    scores = jnp.matmul(query * query.shape[-1] ** -0.5, key.swapaxes(2, 3), precision="highest")
    scores = jnp.where(segments[:, None, :, None] == segments[:, None, None, :], scores, -jnp.inf)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return jnp.matmul(weights, value, precision="highest") / weights.sum(-1, keepdims=True)


@jax.jit(static_argnums=0)
def embed(architecture: Architecture, norm: PyTree, pieces: Array, positions: Array) -> Array:
    """The first layer's input, from the rows of the two tables."""
    summed = pieces.astype(jnp.float32) + positions
    return jnp.asarray(nn.LayerNorm(architecture.epsilon, use_fast_variance=False).apply({"params": norm}, summed))


@jax.jit(static_argnums=0)
def apply_layer(architecture: Architecture, weights: PyTree, hidden: Array, segments: Array) -> Array:
    """One compiled program serves every layer."""
    return jnp.asarray(Layer(architecture).apply({"params": weights}, hidden, segments))


@jax.jit(static_argnums=0)
def joined(groups: tuple[tuple[int, ...], ...], hidden: list[Array]) -> Array:
    """The mean output of each group of layers, side by side."""
    return jnp.concatenate([sum(hidden[layer] for layer in group) / len(group) for group in groups], -1)
