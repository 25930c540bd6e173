"""The linear-chain conditional random field."""

from typing import Any, ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from emjax.data import spans
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.base import ChainModel
from emjax.models.component import Descent
from emjax.models.encoders import Encoder, Features
from emjax.models.encoders.features import usual_encoder
from emjax.models.starts import short_example
from emjax.module import PyTree, static
from emjax.structures import Chain


class CRFParams(NamedTuple):
    """Scores, in log space."""

    encoder: PyTree
    bias: Any  # [K]
    transition: Any  # [K, K], indexed [previous, next]
    start: Any  # [K]
    end: Any  # [K]


class CRF(ChainModel, kw_only=True):
    """P(y | x) is proportional to exp(sum_t encoder(x)[t, y_t] + transition[y_t-1, y_t]) (Lafferty et al. 2001).

    Args:
        encoder: by default `Features` for words and lists of features, `BagOfWords` for items that are whole texts,
            and `Linear` for numbers.
        pooling: from 0 to 1, the correlation that the penalty expects between a feature's weights for the labels of one
            type of span. So a word that was seen only as `B-PER` also speaks for `I-PER`.
        labels: as for `Model`, like `states` and `substates`.
        kernel: as for `ChainModel`.
    """

    generative: ClassVar[bool] = False
    starts_from_sample: ClassVar[bool] = True
    takes_teachers: ClassVar[bool] = True  # whether a `TaughtCRF` can stand in for it

    encoder: Encoder = None  # type: ignore[assignment]
    pooling: float = static(default=0.0)

    def structure(self, params: CRFParams, inputs: Inputs) -> Chain:
        unary = self.pooled(self.encoder.apply(params.encoder, inputs)) + params.bias
        if not self.ordered:
            return self.chain(unary, jnp.zeros_like(params.transition), length=inputs.length)
        return self.chain(unary, params.transition, params.start, params.end, inputs.length)

    def pooled(self, scores: Any) -> Any:
        """Scores or weights [..., K], times the square root of the matrix of correlations that `pooling` gives."""
        if not self.pooling or (tags := spans.parse(self.task.label_names)) is None:
            return scores
        kinds = np.array([tags[label][1] for label in self.state_labels or ()])
        correlations = self.pooling * (kinds[:, None] == kinds) + (1 - self.pooling) * np.eye(len(kinds))
        values, axes = np.linalg.eigh(correlations)
        return jnp.matmul(scores, (axes * values.clip(0) ** 0.5 @ axes.T).astype(scores.dtype), precision="highest")

    def prepare(self, data: Dataset) -> Self:
        if not isinstance(self.encoder, Encoder | None):
            raise InputError(
                f"expected an encoder such as emjax.Features() or emjax.Neural(module), not {self.encoder!r}"
            )
        if not 0 <= self.pooling <= 1:
            raise InputError(f"pooling is a correlation from 0 to 1, not {self.pooling}")
        encoder = self.encoder or usual_encoder(data)
        return super().prepare(data).replace(encoder=encoder.prepare(data))

    def encode(self, data: Dataset) -> PyTree:
        return self.encoder.encode(data)

    def init(self, key: Array, batch: Batch) -> CRFParams:
        states, (encoder_key, *keys) = self.state_count, jax.random.split(key, 3)
        encoder = self.encoder.init(encoder_key, short_example(batch), states)
        zeros = jnp.zeros(states)
        params = CRFParams(encoder, zeros, jnp.zeros((states, states)), zeros, zeros)
        if self.task.states_are_labels:
            return params
        # The states of one label would otherwise stay identical for ever.
        flat, unflatten = ravel_pytree(params.encoder)
        encoder = unflatten(flat + 0.02 * jax.random.normal(keys[0], flat.shape))
        transition = params.transition + 0.3 * jax.random.normal(keys[1], (states, states))
        return params._replace(encoder=encoder, transition=transition)

    @property
    def subcomponents(self) -> dict[str, Encoder]:
        return {"encoder": self.encoder}

    @property
    def packable(self) -> bool:
        return self.encoder.local

    @property
    def descent(self) -> Descent:
        return Features.descent if self.encoder is None else self.encoder.descent

    @property
    def reads_vectors(self) -> bool:
        return isinstance(self.encoder, Encoder) and self.encoder.reads_vectors


@jax.jit
def crf_loss(
    unary: Array,
    transition: Array,
    labels: Array,
    lengths: Array | None = None,
    start: Array | None = None,
    end: Array | None = None,
) -> Array:
    """-log P(labels | x) for each example: a CRF layer for your own training loop.

    Args:
        unary: [examples, T, K].
        labels: [examples, T]. A negative label is unknown, and is summed over.
        lengths: [examples]; by default T.

    >>> crf_loss(jnp.zeros((2, 3, 2)), jnp.zeros((2, 2)), jnp.array([[0, 1, 1], [0, -1, -1]])) / jnp.log(2)
    Array([3., 1.], dtype=float32)
    """
    chex.assert_shape([unary, labels], [(None, None, None), unary.shape[:2]])
    lengths = jnp.full(len(unary), unary.shape[1]) if lengths is None else lengths

    def each(function: Any) -> Array:
        return jax.vmap(lambda row, length, known: function(Chain(row, transition, start, end, length), known))(
            unary, lengths, labels
        )

    is_partial = ((labels < 0) & (jnp.arange(unary.shape[1]) < lengths[:, None])).any()
    evidence = jax.lax.cond(
        is_partial, lambda: each(lambda chain, known: chain.clamp(known).log_partition()), lambda: each(Chain.score)
    )
    return each(lambda chain, _: chain.log_partition()) - evidence
