"""Sparse features."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field
from functools import partial
from itertools import compress, pairwise
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax import tuned
from emjax.data import features, words
from emjax.data.batch import with_weight
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.features import TEXT_TEMPLATES, TemplateIndex
from emjax.data.words import WORD
from emjax.models import sparse
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder, Linear
from emjax.module import Module, host, static

VECTOR_SIZE = 64
VECTOR_WINDOW = (-1, 0, 1)
SPELLING_VIEWS = ("shape", *(f"{end}{length}" for end in ("suffix", "prefix") for length in range(1, 6)))
LEAST_WORDS = 3  # that share a part of their spelling, for it to get a vector
BYTE = 127
LEAST_TEXT = 5000  # tokens; with fewer, a word's neighbours say too little about it


class WordVectors(Module):
    """What unlabelled text says of each word, and of each part of a spelling, such as a suffix.

    A word's vector is its own, which grows with its count, plus those of its parts. So a rare or unseen word is like
    the words that are spelled like it.
    """

    vectors: Any = host()  # the words', then the parts'
    vocabulary: Any = host()
    spellings: Any = host()  # the names of the parts
    length: float | None = field(default=tuned.VECTOR_LENGTH, metadata={"kind": "static", "earlier": None})

    @classmethod
    def of(cls, data: Dataset) -> Self:
        written = data.words().map(lambda word: word or "")
        lower = words.viewed(written, "lower")
        text = Column(lower.values, lower.ids[written.ids])
        # How a word is capitalised tells a name from a noun, except at the start of an example.
        case = written.map(lambda word: (word[:1].isupper(), word[:1].isalpha())).ids + 1
        case[data.offsets[:-1][data.lengths > 0]] = 0
        own = words.context_vectors(text, data.offsets, VECTOR_SIZE, endings=True, traits=case)

        parts = Column.concatenate(_parts(written))
        word = np.arange(len(parts)) % len(written.values)
        is_shared = parts.counts() >= LEAST_WORDS
        has_part = scipy.sparse.csr_array((np.ones(len(parts), np.float32), (word, parts.ids)))[:, is_shared]
        of_parts = tuned.SPELLING_WEIGHT * _ridge_regression(has_part, own[lower.ids])
        vectors = np.concatenate([np.sqrt(text.counts())[:, None] * own, of_parts], dtype=np.float32)
        return cls(vectors, lower.values, list(compress(parts.values, is_shared)))

    def encode(self, data: Dataset) -> np.ndarray:
        """[tokens, window * VECTOR_SIZE]."""
        column = data.words()
        vectors = np.pad(self._of_distinct(column), ((0, 1), (0, 0)))  # zeros lie beyond an example's ends
        window = [words.neighbours(column.ids, data.offsets, offset, -1) for offset in VECTOR_WINDOW]
        return vectors[np.stack(window, 1)].reshape(len(column), len(window) * VECTOR_SIZE)

    def apply(self, weights: Array, encoded: Array) -> Array:
        weights = weights if self.length is None else weights * self.length / BYTE
        return jnp.matmul(encoded.astype(weights.dtype), weights, precision="highest")

    def _of_distinct(self, column: Column) -> np.ndarray:
        """Unit vectors, in bytes."""
        table = np.pad(self.vectors, ((0, 1), (0, 0)))
        known = {word: row for row, word in enumerate(self.vocabulary)}
        named = {name: row for row, name in enumerate(self.spellings, len(self.vocabulary))}
        if self.length is None:  # as 0.1.0 saved them: finished vectors, for words as written and for spelling classes
            return table[[known.get(word, named.get(words.spelling_class(word or ""), -1)) for word in column.values]]
        total = table[words.viewed(column, "lower").array(lambda word: known.get(word, -1), int)]
        for part in _parts(column):
            total += table[part.array(lambda name: named.get(name, -1), int)]
        return np.rint(BYTE * words.unit_length(total)).astype(np.int8)


def _parts(column: Column) -> list[Column]:
    """For each view of a spelling, its name and value for each distinct word."""
    return [words.viewed(column, view).map(partial("{}={}".format, view)) for view in SPELLING_VIEWS]


def _ridge_regression(inputs: "scipy.sparse.csr_array", targets: np.ndarray) -> np.ndarray:
    """Weights [inputs, targets], for inputs of 0 and 1."""
    shape, linalg = (inputs.shape[1], targets.shape[1]), scipy.sparse.linalg

    def normal(weights: np.ndarray) -> np.ndarray:
        return (inputs.T @ (inputs @ weights.reshape(shape))).ravel() + tuned.SPELLING_PRIOR * weights

    scaling = scipy.sparse.diags_array(np.repeat(1 / (inputs.sum(0) + tuned.SPELLING_PRIOR), shape[1]))
    operator = linalg.LinearOperator(scaling.shape, normal, dtype=np.float32)
    return linalg.cg(operator, (inputs.T @ targets).ravel(), rtol=1e-3, M=scaling)[0].reshape(shape)


class FeatureParams(NamedTuple):
    table: sparse.Table
    vectors: Any = None  # [window * VECTOR_SIZE, outputs]


class Features(Encoder):
    """One weight for each feature and state.

    Args:
        function: `function(tokens, position)` gives a token's features as CRFsuite takes them: a list of names, or a
            dict. Tokens that are such lists or dicts themselves need no function.
        templates: such as "suffix3", "lower-1" or "lower lower+1"; see `Categorical` for the views. For words and no
            function, the default is `TEXT_TEMPLATES`, which suit any script.
        word_vectors: whether to learn from the text which words behave alike, and to use that too. By default it is
            done for default templates, when at least 5,000 tokens lack a label.
    """

    descent: ClassVar[Descent] = Descent("adagrad", 0.2, iterations=3)
    local: ClassVar[bool] = True

    function: Callable[[list[Any], int], Any] | None = static(default=None)
    _: KW_ONLY
    templates: Sequence[str] | None = static(default=None)
    word_vectors: bool | None = static(default=None)
    index: Any = host()
    names: Any = host()  # of the listed features, which follow those of the templates in the table
    rows: int = static(default=0)
    vectors: WordVectors | None = None

    def __post_init__(self) -> None:
        if self.templates is not None:
            object.__setattr__(self, "templates", tuple(self.templates))

    def prepare(self, data: Dataset) -> Self:
        lists = self.function is not None or data.kind == "features"
        if self.index is None:
            is_default = self.templates is None and not lists
            wanted = (
                is_default and (~data.annotated).sum() >= LEAST_TEXT if self.word_vectors is None else self.word_vectors
            )
            index = TemplateIndex.empty(TEXT_TEMPLATES if is_default else self.templates or ())
            self = self.replace(
                index=index, names=[] if lists else None, vectors=WordVectors.of(data) if wanted else None
            )
        trained = with_weight(data)
        index, names = self.index.grown(trained) if self.index.templates else self.index, self.names
        if names is not None:
            listed = features.listed_features(trained, self.function)
            names = Column.of([*names, *(name for pairs in listed.values for name, _ in pairs)]).values
        return self.replace(index=index, names=names, rows=sparse.table_size(max(index.size + len(names or ()), 1024)))

    def encode(self, data: Dataset) -> tuple[sparse.Rows, np.ndarray | None]:
        rows = sparse.Rows(np.ascontiguousarray(self.index.ids(data)))
        if self.names is not None:
            ids, values = features.listed_ids(features.listed_features(data, self.function), self.names)
            ids = np.hstack([rows.ids, np.where(ids < 0, -1, ids + self.index.size)])
            rows = sparse.Rows(ids, np.hstack([np.ones(rows.ids.shape), values]))
        return rows, None if self.vectors is None else self.vectors.encode(data)

    def init(self, key: Array, inputs: Inputs, outputs: int) -> FeatureParams:
        vectors = None if self.vectors is None else jnp.zeros((len(VECTOR_WINDOW) * VECTOR_SIZE, outputs))
        return FeatureParams(sparse.Table(jnp.zeros((self.rows, outputs))), vectors)

    def adopt(self, previous: Self, params: FeatureParams) -> FeatureParams:
        row, old = {name: row for row, name in enumerate(self._names())}, previous._names()
        table = np.zeros((self.rows, params.table.rows.shape[1]), params.table.rows.dtype)
        table[[row[name] for name in old]] = params.table.rows[: len(old)]
        return params._replace(table=sparse.Table(table))

    def apply(self, params: FeatureParams, inputs: Inputs) -> Array:
        rows, vectors = inputs.tokens
        scores = sparse.look_up(params.table, rows)
        return scores if self.vectors is None else scores + self.vectors.apply(params.vectors, vectors)

    def feature_weights(self, params: FeatureParams) -> tuple[list[str], Any]:
        names = [name for _, name in self._names()]
        return names, params.table.rows[: len(names)]

    @property
    def learned_from_text(self) -> bool:
        return self.vectors is not None and self.word_vectors is None

    def without_text(self, keep_shapes: bool = False) -> Self:
        assert self.vectors is not None
        return self.replace(vectors=self.vectors.replace(vectors=0 * self.vectors.vectors) if keep_shapes else None)

    def _names(self) -> list[tuple[bool, str]]:
        """A listed feature may be called the same as a template's, so each says which it is."""
        return [(False, name) for name in self.index.names()] + [(True, name) for name in self.names or ()]


class WordsOfText(NamedTuple):
    """A feature function: the words and word pairs of a token, scaled so that a long text is no surer than a short."""

    edges: bool = False  # whether the first and last words also pair with the text's edges
    coarse: bool = False  # whether to add what carries over to unseen words: stems, digits and the length

    def __call__(self, tokens: list[Any], position: int) -> dict[str, float]:
        words = WORD.findall((tokens[position] or "").lower())
        # An invisible character would part two words, or stand for the last one.
        paired = list(filter(str.isprintable, words)) if self.coarse else words
        names = [*words, *map(" ".join, pairwise(["<start>", *paired, "<end>"] if self.edges and paired else paired))]
        if self.coarse:
            names += [f"{word[:4]}-" for word in paired] + ["<digits>" for word in words if word.isdigit()]
            names.append(f"<length under {2 ** (len(paired) + 1).bit_length() - 1}>")
        distinct = dict.fromkeys(names)
        return dict.fromkeys(distinct, max(len(distinct), 1) ** -0.5)


class BagOfWords(Features):
    """The default encoder for items that are whole texts."""

    descent: ClassVar[Descent] = Descent("adagrad", 0.5, l2=0.02, iterations=4)

    function: Any = static(default=WordsOfText(edges=True, coarse=True))


def usual_encoder(data: Dataset, **settings: Any) -> Encoder:
    """The one for this kind of token. The settings are for words."""
    return Linear() if data.kind == "numbers" else (BagOfWords if data.are_texts else Features)(**settings)
