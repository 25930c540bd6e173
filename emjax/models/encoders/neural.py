"""Networks as encoders: flax modules, and a transformer's top layers. Flax is imported only when one is used."""

import inspect
from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import tuned
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.layout import round_up
from emjax.data.parsing import tag_ids
from emjax.errors import InputError
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder, Standardising
from emjax.models.pretrained import checked_name, load
from emjax.models.pretrained.network import Architecture, apply_layer
from emjax.models.pretrained.pieces import Windows
from emjax.module import PyTree, host, static
from emjax.tasks.parsing import commonest_tags

CHARACTERS_A_WORD = 12
TOKENS_A_WORD = 100  # only the commonest words get vectors of their own, as a rare word's would be fitted to noise


class NeuralParams(NamedTuple):
    module: PyTree
    head: Any  # [the module's width, outputs]


class Neural(Standardising):
    """Any flax module that maps one example's tokens to vectors [T, width]. A linear layer turns those into scores.

    The module gets numbers [T, ...], and words as ids [T], most frequent first from 1, with 0 for the rest. It is also
    given whichever of these its `__call__` names: `mask` [T], which is False in padding; `length`; and `train` or
    `deterministic`. Dropout has its key during training.

    Args:
        vocabulary_size: word ids are less than this.
        standardise: whether numbers are standardised, as for `Linear`. Integers that can be ids never are.
    """

    module: Any = static(default=None)
    _: KW_ONLY
    vocabulary_size: int = static(default=20_000)
    standardise: bool = field(default=True, metadata={"kind": "static", "earlier": False})
    vocabulary: Any = host()

    def prepare(self, data: Dataset) -> Self:
        if self.vocabulary is not None:
            return self
        if data.kind == "numbers":
            is_wanted = self.standardise and (self.centre is not None or not self._are_ids(data))
            return super().prepare(data) if is_wanted else self.replace(standardise=False)
        return self.replace(vocabulary=_most_frequent(data.words(), self.vocabulary_size - 1))

    def encode(self, data: Dataset) -> PyTree:
        if self.vocabulary is not None:
            return _numbered(data.words(), self.vocabulary)
        values = np.nan_to_num(data.numbers()) if self.centre is None else super().encode(data)
        return values.reshape(data.observations.shape) if isinstance(data.observations, np.ndarray) else values

    def init(self, key: Array, inputs: Inputs, outputs: int) -> NeuralParams:
        module_key, head_key = jax.random.split(key)
        vectors, variables = self._network.init_with_output(module_key, inputs.tokens, **self._options(inputs))
        if other := sorted(set(variables) - {"params"}):
            raise InputError(
                f"the module keeps {other[0]!r}, which changes as it runs; use layer rather than batch norm"
            )
        if vectors.ndim != 2 or len(vectors) != len(jax.tree.leaves(inputs.tokens)[0]):
            raise InputError(f"the module must give a vector for each token, [T, width], not {vectors.shape}")
        # Half precision would round small updates away. The module still computes in its own `dtype`.
        variables = jax.tree.map(lambda leaf: leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32)), variables)
        return NeuralParams(variables, jax.nn.initializers.lecun_normal()(head_key, (vectors.shape[1], outputs)))

    def apply(self, params: NeuralParams, inputs: Inputs) -> Array:
        keys = {} if inputs.key is None else {"dropout": inputs.key}
        vectors = self._network.apply(params.module, inputs.tokens, rngs=keys, **self._options(inputs))
        return jnp.matmul(vectors, params.head, precision="highest")

    @property
    def _network(self) -> Any:
        return self.module

    def _are_ids(self, data: Dataset) -> bool:
        """Whether the numbers are integers, and are small and one to a token, or else the module can take no others."""
        values = np.asarray(data.observations)
        if values.dtype.kind not in "iu" or values.min() < 0:
            return False
        if values[0].size == 1 and values.max() < self.vocabulary_size:
            return True
        try:
            reals = Inputs(jnp.zeros((8, *values.shape[1:])), 8)
            jax.eval_shape(lambda key: self.init(key, reals, 1), jax.random.key(0))
        except (TypeError, ValueError):
            return True
        return False

    def _options(self, inputs: Inputs) -> dict[str, Any]:
        mask = jnp.arange(len(jax.tree.leaves(inputs.tokens)[0])) < inputs.length
        training = inputs.key is not None
        offered = {"mask": mask, "length": inputs.length, "train": training, "deterministic": not training}
        return {name: offered[name] for name in inspect.signature(self._network.__call__).parameters if name in offered}


class WordsAndCharacters(Neural, kw_only=True):
    """A small tagger: embeddings of words, convolutions over their characters, then convolutions over the sentence."""

    width: int = static(default=128)
    layers: int = static(default=2)
    dropout: float = static(default=0.2)
    alphabet: Any = host()
    sizes: tuple[int, int] = static(default=(0, 0))

    def prepare(self, data: Dataset) -> Self:
        if self.vocabulary is not None:
            return self
        lower = _lowered(data).words()
        vocabulary = _most_frequent(lower, min(self.vocabulary_size - 1, int((lower.counts() > 1).sum())))
        alphabet = _most_frequent(Column.of("".join(filter(None, data.words().values))), 4096)
        sizes = (round_up(len(vocabulary) + 1, 256), round_up(len(alphabet) + 1, 128))
        return self.replace(vocabulary=vocabulary, alphabet=alphabet, sizes=sizes)

    def encode(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        number, half = {letter: row for row, letter in enumerate(self.alphabet, 1)}, CHARACTERS_A_WORD // 2

        def letters(word: str | None) -> list[int]:
            """A long word keeps its two ends."""
            word = word or ""
            word = word if len(word) <= CHARACTERS_A_WORD else word[:half] + word[-half:]
            return [0] * (CHARACTERS_A_WORD - len(word)) + [number.get(letter, 0) for letter in word]

        return _numbered(_lowered(data).words(), self.vocabulary), data.words().array(letters, np.int32)

    @property
    def _network(self) -> Any:
        from emjax.models.encoders.networks import Tagger

        return Tagger(*self.sizes, self.width, self.layers, self.dropout)


class WordsAndTags(Neural, kw_only=True):
    """A small reader of sentences: embeddings of tags and of common words, then bidirectional LSTMs."""

    width: int = static(default=96)
    layers: int = static(default=2)
    dropout: float = static(default=0.2)
    tags: tuple[str, ...] | None = static(default=None, repr=False)

    def prepare(self, data: Dataset) -> Self:
        if self.tags is not None:
            return self
        size = min(self.vocabulary_size, round_up(data.token_count // TOKENS_A_WORD, least=256))
        return Neural.prepare(self.replace(vocabulary_size=size, tags=commonest_tags(data)), _lowered(data))

    def encode(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return super().encode(_lowered(data)), tag_ids(data, self.tags or ())

    @property
    def _network(self) -> Any:
        from emjax.models.encoders.networks import SentenceReader

        return SentenceReader(self.vocabulary_size, len(self.tags or ()) + 1, self.width, self.layers, self.dropout)


def _lowered(data: Dataset) -> Dataset:
    return data.replace(observations=data.words().map(lambda word: word and word.lower()))


def _most_frequent(column: Column, count: int) -> list[str]:
    ranked = (column.values[index] for index in np.argsort(-column.counts(), kind="stable"))
    return [value for value in ranked if value is not None][:count]


def _numbered(column: Column, vocabulary: list[str]) -> np.ndarray:
    number = {word: row for row, word in enumerate(vocabulary, 1)}
    return column.array(lambda word: number.get(word, 0), np.int32)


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
