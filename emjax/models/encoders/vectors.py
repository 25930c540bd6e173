"""Frozen vectors of words in their context, beside the sparse features."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, field
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import optimisation, tuned
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder
from emjax.models.encoders.features import BagOfWords, Features
from emjax.models.pretrained import loading
from emjax.module import PyTree, host, static

LEVELS = 24  # to a standard deviation; a byte then reaches 5.3 of them, in a quarter of the memory of a float
FEWEST_MEASURED, MOST_MEASURED = 256, 4096  # tokens, for the mean and the spread
SPREAD_PRIOR = 10  # tokens of the typical variance, since that of a few tokens may be near 0 by chance
TOKENS_AT_A_TIME = 64
DTYPES = ("bfloat16", "float32")


class VectorParams(NamedTuple):
    vectors: Any  # [width, outputs]
    features: PyTree


class GentleDescent(Descent):
    """Every token moves all the weights of the vectors at once, so those take shorter steps."""

    @property
    def optimiser(self) -> optimisation.Optimiser:
        return _gentle(super().optimiser)


@cache
def _gentle(optimiser: optimisation.Optimiser) -> optimisation.Optimiser:
    def is_ours(node: Any) -> bool:
        return isinstance(node, VectorParams)

    def shortened(node: Any) -> Any:
        return node._replace(vectors=tuned.DENSE_STEP * node.vectors) if is_ours(node) else node

    return optax.chain(optimiser, optax.stateless(lambda steps, _: jax.tree.map(shortened, steps, is_leaf=is_ours)))


class Frozen(Encoder, kw_only=True):
    """A linear function of a vector for each token, plus the scores of another encoder. Subclasses define `read`."""

    features: Any = field(default=None)
    sparse: bool = static(default=True)
    length: float = tuned.PRETRAINED_LENGTH
    centre: Any = host()
    spread: Any = host()

    def read(self, data: Dataset) -> Iterable[tuple[int, np.ndarray]]:
        """The number of each example and its vectors [T, width], in any order."""
        raise NotImplementedError

    @property
    def local(self) -> bool:  # type: ignore[override]
        return self.features is None or self.features.local

    @property
    def descent(self) -> Descent:  # type: ignore[override]
        return GentleDescent(*(self.features or Features).descent)

    @property
    def subcomponents(self) -> dict[str, Encoder]:
        return {} if self.features is None else {"features": self.features}

    def prepare(self, data: Dataset) -> Self:
        data.words()
        if not isinstance(self.features, Encoder | None) or not 0 < self.length < np.inf:
            raise InputError("`features` is an encoder such as emjax.Features(), and `length` is above 0")
        usual = (BagOfWords if data.are_texts else Features)(word_vectors=False)
        self = self.replace(features=(self.features or usual).prepare(data) if self.sparse else None)
        if self.centre is not None:
            return self
        found = dict(self.read(_measured(data)))
        sample = np.concatenate([found[number][:MOST_MEASURED] for number in sorted(found)], dtype=np.float32)
        variance, doubt = sample.var(0), SPREAD_PRIOR / (SPREAD_PRIOR + len(sample))
        spread = np.sqrt((1 - doubt) * variance + doubt * np.median(variance))
        return self.replace(centre=sample.mean(0), spread=np.where(spread > 0, spread, 1))

    def encode(self, data: Dataset) -> tuple[np.ndarray, PyTree]:
        levels, scale = np.zeros((data.token_count, len(self.centre)), np.int8), LEVELS / self.spread
        for number, vectors in self.read(data):
            standard = (vectors - self.centre) * scale
            levels[data.offsets[number] : data.offsets[number + 1]] = np.rint(standard.clip(-127, 127, out=standard))
        return levels, self.features and self.features.encode(data)

    def init(self, key: Array, inputs: Inputs, outputs: int) -> VectorParams:
        levels, tokens = inputs.tokens
        features = self.features and self.features.init(key, inputs._replace(tokens=tokens), outputs)
        return VectorParams(jnp.zeros((levels.shape[1], outputs)), features)

    def apply(self, params: VectorParams, inputs: Inputs) -> Array:
        levels, tokens = inputs.tokens
        scores = _product(levels, params.vectors) * self.length / (LEVELS * len(params.vectors) ** 0.5)
        if self.features is None:
            return scores
        return scores + self.features.apply(params.features, inputs._replace(tokens=tokens))

    def feature_weights(self, params: VectorParams) -> tuple[list[str], Any] | None:
        return self.features and self.features.feature_weights(params.features)


def _product(levels: Array, weights: Array) -> Array:
    """A CPU is twice as fast if the floats of only a few tokens exist at a time, in the gradient too."""

    def product(levels: Array) -> Array:
        return jnp.matmul(levels.astype(weights.dtype), weights, precision="highest")

    if len(levels) <= 4 * TOKENS_AT_A_TIME or jax.default_backend() != "cpu":
        return product(levels)
    return jax.lax.map(jax.checkpoint(product), levels, batch_size=TOKENS_AT_A_TIME)


def _measured(data: Dataset) -> Dataset:
    """Some of the examples that will be trained on, and so must be read anyway; and others if those are too few."""
    order = np.random.default_rng(0).permutation(len(data))
    order = order[np.argsort(data.weights[order] == 0, kind="stable")]
    before = data.lengths[order].cumsum() - data.lengths[order]
    return data[order[before < np.where(data.weights[order] > 0, MOST_MEASURED, FEWEST_MEASURED)]]


class Pretrained(Frozen):
    """A frozen BERT, DistilBERT, RoBERTa or XLM-R, whose vectors are joined to the sparse features.

    A token's vector is the mean of its word pieces' in each of `layers`, standardised on the training text. It needs
    the extra `pretrained`.

    Args:
        name: of a model on the Hugging Face hub, or of a folder with `config.json`, `tokenizer.json` and
            `model.safetensors`.
        layers: whose outputs are used, from 1; 0 is the embeddings. By default three, such as 4, 8 and 11 of 12.
        dtype: of the weights: "bfloat16", or "float32", which is slower and agrees with transformers to rounding.
        features: the encoder whose scores are added; by default `Features`, or `BagOfWords` for whole texts.
        sparse: False leaves that encoder out.
        length: of a typical vector, beside features of 1. The longer, the less the penalty holds its weights back.
    """

    name: str = static(default="")
    _: KW_ONLY
    layers: Sequence[int] | None = static(default=None)
    dtype: str = static(default="bfloat16")
    transformer: Any = host()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | os.PathLike) or not self.name:
            raise InputError(f"Pretrained needs the name of a model or of its folder, not {self.name!r}")
        if self.dtype not in DTYPES:
            raise InputError(unknown_name("dtype", self.dtype, DTYPES))
        object.__setattr__(self, "name", os.fspath(self.name))
        if self.layers is not None:
            layers = tuple(self.layers) if isinstance(self.layers, Iterable) else ()
            if not layers or not all(isinstance(layer, Integral) and layer >= 0 for layer in layers):
                raise InputError(f"layers must be a list of whole numbers from 0, not {self.layers!r}")
            object.__setattr__(self, "layers", tuple(map(int, layers)))

    def prepare(self, data: Dataset) -> Self:
        data.words()
        transformer = self.transformer or loading.load(self.name, self.layers, self.dtype)
        return Frozen.prepare(self.replace(transformer=transformer), data)

    def read(self, data: Dataset) -> Iterable[tuple[int, np.ndarray]]:
        return self.transformer.vectors(data.split(data.words().tolist()))


class Vectors(Frozen):
    """Your own vectors for the words, joined to the sparse features as those of `Pretrained` are.

    Args:
        function: `function(tokens)` gives one example's vectors, [tokens, width]. It is called in every stage and
            fold, and in prediction, so a slow one should keep its results.
        features: as for `Pretrained`, like `sparse` and `length`.
    """

    function: Callable[[list[str]], Any] | None = static(default=None)

    def read(self, data: Dataset) -> Iterable[tuple[int, np.ndarray]]:
        if not callable(self.function):
            raise InputError("Vectors needs a function from an example's tokens to their vectors")
        width = None if self.centre is None else len(self.centre)
        for number, tokens in enumerate(data.split(data.words().tolist())):
            if not tokens:
                continue
            vectors = np.asarray(self.function(tokens), np.float32)
            width = width or (vectors.shape[-1] if vectors.ndim == 2 else None)
            if vectors.shape != (len(tokens), width) or not vectors.size:
                expected = f"({len(tokens)}, {width or 'width'})"
                raise InputError(f"{data.where(number)}: its vectors have shape {vectors.shape}, not {expected}")
            if not np.isfinite(vectors).all():
                raise InputError(f"{data.where(number)}: its vectors are not all finite")
            yield number, vectors
