"""Sparse features."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import features
from emjax.data.batch import with_weight
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.features import TEXT_TEMPLATES, TemplateIndex
from emjax.data.words import WORD
from emjax.models import sparse
from emjax.models.component import Descent
from emjax.models.encoders.base import Encoder, Linear
from emjax.models.encoders.word_vectors import VECTOR_SIZE, VECTOR_WINDOW, Joined, SmoothedVectors, WordVectors
from emjax.module import host, static

LEAST_TEXT = 5000  # tokens; with fewer, a word's neighbours say too little about it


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
    vectors: SmoothedVectors | WordVectors | None = None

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
                index=index, names=[] if lists else None, vectors=SmoothedVectors.of(data) if wanted else None
            )
        trained = with_weight(data)
        index, names = self.index.grown(trained) if self.index.templates else self.index, self.names
        if names is not None:
            listed = features.listed_features(trained, self.function)
            names = Column.of([*names, *(name for pairs in listed.values for name, _ in pairs)]).values
        return self.replace(index=index, names=names, rows=sparse.table_size(max(index.size + len(names or ()), 1024)))

    def encode(self, data: Dataset) -> tuple[sparse.Rows, Joined | np.ndarray | None]:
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
