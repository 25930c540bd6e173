"""A pretrained transformer whose top layers are trained."""

from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import tuned
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder
from emjax.models.encoders.neural import NeuralParams
from emjax.models.pretrained import checked_name, load
from emjax.models.pretrained.network import Architecture, apply_layer
from emjax.models.pretrained.pieces import Windows
from emjax.module import host, static


class FineTuned(Encoder):
    """A pretrained transformer whose `top` layers are trained, with a linear layer on the mean of each word's pieces.

    The layers below stay frozen, and run only when the data is encoded. The parameters are the changes to the
    pretrained weights, so a penalty draws the layers back to those (Li et al. 2018).

    Args:
        name: as for `Pretrained`, like `dtype`. The trained layers compute in float32.
        top: how many layers are trained.
    """

    descent: ClassVar[Descent] = Encoder.descent._replace(iterations=tuned.FINE_TUNING_PASSES)
    local: ClassVar[bool] = True  # a token's encoding holds its whole window

    name: str = static(default="")
    _: KW_ONLY
    top: int = static(default=2)
    dtype: str = static(default="bfloat16")
    transformer: Any = host()  # which gives the input of the trained layers
    architecture: Architecture = static(default=None, repr=False)
    pretrained: Any = field(default=None, repr=False)  # the weights from which those start

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", checked_name(self.name, self.dtype))
        if not isinstance(self.top, Integral) or self.top < 1:
            raise InputError(f"the number of layers to fine-tune is a whole number from 1, not {self.top!r}")

    def prepare(self, data: Dataset) -> Self:
        data.words()
        if self.transformer is not None:
            return self
        whole = load(self.name, [-1], self.dtype)
        if (frozen := whole.architecture.depth - self.top) < 0:
            raise InputError(f"encoder {self.name}: it has {whole.architecture.depth} layers, not {self.top} to train")
        lower, upper = whole.replace(layers=((frozen,),)), whole.weights["layers"][frozen:]
        return self.replace(transformer=lower, architecture=whole.architecture, pretrained=upper)

    def encode(self, data: Dataset) -> tuple[np.ndarray, Windows | None]:
        if not data.token_count:
            return np.zeros(0), None
        windows = self.transformer.windows(data.split(data.words().tolist()))
        return windows.counts.sum(1), windows

    def init(self, key: Array, inputs: Inputs, outputs: int) -> NeuralParams:
        return NeuralParams(
            optax.tree.zeros_like(self.pretrained, float), jnp.zeros((self.architecture.width, outputs))
        )

    def apply(self, params: NeuralParams, inputs: Inputs) -> Array:
        counts, (vectors, segment, position) = inputs.tokens
        hidden = vectors.astype(jnp.float32)
        for start, change in zip(optax.tree.cast(self.pretrained, jnp.float32), params.module, strict=True):
            weights = optax.tree.add_scale(start, tuned.FINE_TUNING_STEP, optax.tree.cast(change, jnp.float32))
            hidden = apply_layer(self.architecture, weights, hidden, segment)
        scores = jnp.matmul(jax.lax.collapse(hidden, 0, 2), params.head, precision="highest")
        return jax.ops.segment_sum(scores, position.ravel(), len(counts)) / counts[:, None]
