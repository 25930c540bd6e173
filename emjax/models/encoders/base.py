"""What an encoder is, and the simplest one."""

from dataclasses import field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.models import measurements
from emjax.models.component import Component, Descent, Params
from emjax.module import PyTree


class Encoder(Component):
    """From an example's tokens to a CRF's unary scores. A new encoder defines `init` and `apply`."""

    descent: ClassVar[Descent] = Descent("adam", 3e-3, l2=0.0, iterations=15, linear=False)
    """Its own optimiser, penalty and number of iterations."""

    local: ClassVar[bool] = False
    """Whether a token's scores depend only on its own encoding."""

    reads_vectors: ClassVar[bool] = False
    """Whether its encoding starts with frozen vectors, which know more of words than the training text says."""

    def prepare(self, data: Dataset) -> Self:
        """Fix whatever depends on the training data, such as a vocabulary. It runs on the host."""
        if data.kind == "numbers" and type(self).encode is Encoder.encode:
            measurements.check_precision(data, data.numbers(), type(self).__name__)
        return self

    def init(self, key: Array, inputs: Inputs, outputs: int) -> Params:
        """Parameters for examples like this one."""
        raise NotImplementedError

    def apply(self, params: Params, inputs: Inputs) -> Array:
        """Scores [T, outputs] for one example."""
        raise NotImplementedError

    def feature_weights(self, params: Params) -> tuple[list[str], Any] | None:
        """Names, and their weights [names, outputs], if the scores are sums of such weights."""
        return None

    @property
    def learned_from_text(self) -> bool:
        """Whether `prepare` took something from the unlabelled text unasked, which `fit` may drop."""
        return False

    def without_text(self, keep_shapes: bool = False) -> Self:
        """Without that; or with zeros in its place, so that the same compiled programs serve."""
        return self


class Standardising(Encoder, kw_only=True):
    """It sees numbers at a mean of 0 and a variance of 1.

    A missing reading counts as the mean. So does a stray one, and any in a column that was constant in training.
    """

    centre: Any = None
    spread: Any = None
    limits: Any = field(default=None, repr=False)  # [2, D]

    def prepare(self, data: Dataset) -> Self:
        if self.centre is not None:
            return self
        columns = measurements.profile(data, data.numbers())
        varies = columns.spread > 0
        limits = np.where(varies, [columns.low, columns.high], columns.centre)
        return self.replace(centre=columns.centre, spread=np.where(varies, columns.spread, 1), limits=limits)

    def encode(self, data: Dataset) -> PyTree:
        values = measurements.within(measurements.in_width(data, super().encode(data), self.centre), self.limits)
        return np.nan_to_num(measurements.standardised(values, self.centre, self.spread))


class Linear(Standardising):
    """A linear function of each token's numbers, which are standardised first. A missing one counts as the mean."""

    descent: ClassVar[Descent] = Descent("adagrad", 0.3, iterations=20)
    local: ClassVar[bool] = True

    def init(self, key: Array, inputs: Inputs, outputs: int) -> Array:
        return jnp.zeros((inputs.tokens.shape[1], outputs))

    def apply(self, params: Array, inputs: Inputs) -> Array:
        return jnp.matmul(inputs.tokens, params, precision="highest")

    def feature_weights(self, params: Array) -> tuple[list[str], Any]:
        return [f"column {number}" for number in range(len(params))], params
