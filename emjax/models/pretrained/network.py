"""The transformer of BERT (Devlin et al. 2019): its sizes, and its layers as functions of their weights."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from emjax.errors import InputError
from emjax.module import PyTree

FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")
ACTIVATIONS: dict[str, Callable] = {
    "gelu": lambda inputs: 0.5 * inputs * (1 + jax.lax.erf(inputs * 0.5**0.5)),  # twice as fast as JAX's own
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
}
DISTILBERT_SETTINGS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}


class Architecture(NamedTuple):
    width: int
    inner_width: int
    heads: int
    depth: int
    activation: str
    epsilon: float
    first_position: int  # RoBERTa counts from after its padding's id

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        if (family := config.get("model_type")) not in FAMILIES:
            raise InputError(f"its architecture is {family!r}, and emjax reads only {', '.join(FAMILIES)}")
        config = {DISTILBERT_SETTINGS.get(name, name): value for name, value in config.items()}
        supported: dict[str, list] = {
            "hidden_act": [*ACTIVATIONS],
            "position_embedding_type": ["absolute"],
            "is_decoder": [False],
        }
        for setting, values in supported.items():
            if config.setdefault(setting, values[0]) not in values:
                raise InputError(f"its {setting} is {config[setting]!r}, which emjax does not support")
        if "auto_map" in config:
            raise InputError("it needs code from its repository, which emjax never runs")
        return cls(
            width=config["hidden_size"],
            inner_width=config["intermediate_size"],
            heads=config["num_attention_heads"],
            depth=config["num_hidden_layers"],
            activation=config["hidden_act"],
            epsilon=config.get("layer_norm_eps", 1e-12),
            first_position=0 if family in ("bert", "distilbert") else config.get("pad_token_id", 1) + 1,
        )


@jax.jit(static_argnums=0)
def embed(architecture: Architecture, norm: PyTree, pieces: Array, positions: Array) -> Array:
    """The first layer's input, from the rows of the two tables."""
    return _normalised(norm, pieces.astype(jnp.float32) + positions, architecture.epsilon)


@jax.jit(static_argnums=0)
def apply_layer(architecture: Architecture, weights: PyTree, hidden: Array, segments: Array) -> Array:
    """On rows of pieces [rows, T, width]. One compiled program serves every layer."""
    shape, hidden = hidden.shape, hidden.reshape(-1, architecture.width)
    query, key, value = (
        _dense(weights[name], hidden).reshape(*shape[:2], architecture.heads, -1).swapaxes(1, 2)
        for name in ("query", "key", "value")
    )
    attended = _attention(query, key, value, segments).swapaxes(1, 2).reshape(hidden.shape)
    hidden = _normalised(weights["first_norm"], hidden + _dense(weights["attended"], attended), architecture.epsilon)
    inner = ACTIVATIONS[architecture.activation](_dense(weights["inner"], hidden))
    hidden = _normalised(weights["second_norm"], hidden + _dense(weights["outer"], inner), architecture.epsilon)
    return hidden.reshape(shape)


@jax.jit(static_argnums=0)
def joined(groups: tuple[tuple[int, ...], ...], hidden: list[Array]) -> Array:
    """The mean output of each group of layers, side by side."""
    return jnp.concatenate([sum(hidden[layer] for layer in group) / len(group) for group in groups], -1)


def _attention(query: Array, key: Array, value: Array, segments: Array) -> Array:
    """[rows, heads, T, size], within each segment. Dividing last makes this twice as fast on a CPU as flax's."""
    scores = jnp.matmul(query * query.shape[-1] ** -0.5, key.swapaxes(2, 3), precision="highest")
    scores = jnp.where(segments[:, None, :, None] == segments[:, None, None, :], scores, -jnp.inf)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return jnp.matmul(weights, value, precision="highest") / weights.sum(-1, keepdims=True)


def _dense(weights: PyTree, inputs: Array) -> Array:
    """Inputs are rounded to the type of the weights, and the sums are float32."""
    kernel = weights["kernel"]
    product = jnp.matmul(inputs.astype(kernel.dtype), kernel, precision="highest", preferred_element_type="float32")
    return product + weights["bias"][None]


def _normalised(weights: PyTree, inputs: Array, epsilon: float) -> Array:
    centred = inputs - inputs.mean(-1, keepdims=True)
    standard = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + epsilon)
    return standard * weights["scale"] + weights["bias"]
