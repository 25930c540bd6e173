"""The sizes of a transformer, from its `config.json`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax

from emjax.errors import InputError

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
