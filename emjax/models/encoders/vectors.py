"""Frozen vectors of words in their context, beside the sparse features."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, field
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import optimisation, tuned
from emjax.data import words
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models import pretrained
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder
from emjax.models.encoders.features import LEAST_TEXT, Features, usual_encoder
from emjax.module import PyTree, host, static

LEVELS = 24  # to a standard deviation; a byte then reaches 5.3 of them, in a quarter of the memory of a float
FEWEST_MEASURED, MOST_MEASURED = 256, 8192  # tokens, for the mean, the spread and the axes
SPREAD_PRIOR = 10  # tokens of the typical variance, since that of a few tokens may be near 0 by chance
TOKENS_AT_A_TIME = 64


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

    reads_vectors: ClassVar[bool] = True

    features: Any = field(default=None)
    sparse: bool = static(default=True)
    length: float = tuned.PRETRAINED_LENGTH
    centre: Any = host()
    spread: Any = host()
    axes: Any = field(default=None, repr=False)  # [width, axes], along which the vectors are stretched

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
        usual = usual_encoder(data, word_vectors=False)
        self = self.replace(features=(self.features or usual).prepare(data) if self.sparse else None)
        if self.centre is not None:
            return self
        has_text = not data.are_texts and data.lengths @ data.is_plain >= LEAST_TEXT
        found = dict(self.read(_measured(data, MOST_MEASURED if has_text else FEWEST_MEASURED)))
        sample = np.concatenate([found[number][:MOST_MEASURED] for number in sorted(found)], dtype=np.float32)
        variance, doubt = sample.var(0), SPREAD_PRIOR / (SPREAD_PRIOR + len(sample))
        spread = np.sqrt((1 - doubt) * variance + doubt * np.median(variance))
        self = self.replace(centre=sample.mean(0), spread=np.where(spread > 0, spread, 1))
        return self.replace(axes=_stretched_axes((sample - self.centre) / self.spread)) if has_text else self

    @property
    def learned_from_text(self) -> bool:
        return self.axes is not None

    def without_text(self, keep_shapes: bool = False) -> Self:
        return self.replace(axes=0 * self.axes if keep_shapes else None)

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
        weights = params.vectors
        if self.axes is not None:  # stretching the weights does the same, and there are fewer of them
            weights += jnp.linalg.multi_dot([self.axes, self.axes.T, weights], precision="highest")
        scores = _product(levels, weights) * self.length / (LEVELS * len(weights) ** 0.5)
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


def _measured(data: Dataset, least: int) -> Dataset:
    """Some of the examples that will be trained on, and so must be read anyway; and others up to `least` tokens."""
    order = np.random.default_rng(0).permutation(len(data))
    order = order[np.argsort(data.weights[order] == 0, kind="stable")]
    before = data.lengths[order].cumsum() - data.lengths[order]
    return data[order[before < np.where(data.weights[order] > 0, MOST_MEASURED, least)]]


def _stretched_axes(standardised: np.ndarray) -> np.ndarray:
    """Principal axes A such that I + A A' stretches each by a power of its variance.

    The penalty then leads a few labels to the directions in which the unlabelled text varies most.
    """
    axes = words.principal_axes(standardised, min(tuned.STRETCHED_AXES, standardised.shape[1]))
    projected = standardised @ axes
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(projected))
    return axes @ rotation * np.sqrt(np.maximum(variances, 1) ** tuned.STRETCH - 1)


class Pretrained(Frozen):
    """A frozen BERT, DistilBERT, RoBERTa or XLM-R, whose vectors are joined to the sparse features.

    A token's vector is the mean of its word pieces', standardised on the training text. Unlabelled text, if there is
    enough, stretches it along that text's principal axes. It needs the extra `pretrained`.

    Args:
        name: of a model on the Hugging Face hub, or of a folder with `config.json`, `tokenizer.json` and
            `model.safetensors`.
        layers: whose outputs are joined, from 1; 0 is the embeddings. A list among them stands for the mean of those
            layers. By default three such lists: 1 to 4, 5 to 8 and 9 to 11 of 12.
        dtype: of the weights: "bfloat16", or "float32", which agrees with transformers to rounding. It takes twice
            the memory, and is slower on hardware that multiplies bfloat16.
        features: the encoder whose scores are added; by default `Features`, or `BagOfWords` for whole texts.
        sparse: False leaves that encoder out.
        length: of a typical vector, beside features of 1. The longer, the less the penalty holds its weights back.
    """

    name: str = static(default="")
    _: KW_ONLY
    layers: pretrained.Layers | None = static(default=None)
    dtype: str = static(default="bfloat16")
    transformer: Any = host()

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", pretrained.checked_name(self.name, self.dtype))
        if self.layers is not None:
            given = self.layers if isinstance(self.layers, Iterable) else ()
            groups = [tuple(group) if isinstance(group, Iterable) else (group,) for group in given]
            if not groups or not all(
                group and all(isinstance(n, Integral) and n >= 0 for n in group) for group in groups
            ):
                raise InputError(
                    f"layers must be a list of whole numbers from 0, or of such lists, not {self.layers!r}"
                )
            object.__setattr__(self, "layers", tuple(tuple(map(int, group)) for group in groups))

    def prepare(self, data: Dataset) -> Self:
        data.words()
        transformer = self.transformer or pretrained.load(self.name, self.layers, self.dtype)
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
