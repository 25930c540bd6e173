"""Vectors of words that are learned from unlabelled text, as features of a token and its neighbours."""

from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax import tuned
from emjax.data import words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.layout import ByRow
from emjax.module import Module, host, static

VECTOR_SIZE = 64
VECTOR_WINDOW = (-1, 0, 1)
SPELLING_VIEWS = ("shape", *(f"{end}{length}" for end in ("suffix", "prefix") for length in range(1, 6)))
LEAST_WORDS = 3  # that share a part of their spelling, for it to get a vector
BYTE = 127


@dataclass(frozen=True)
class Joined(ByRow):
    """For each token, some rows of a table, end to end. They are joined block by block, to be held only once."""

    table: np.ndarray
    rows: np.ndarray  # [tokens, n]

    def __getitem__(self, tokens: np.ndarray) -> np.ndarray:
        rows = self.rows[tokens]
        return self.table.take(rows, 0).reshape(*rows.shape[:-1], rows.shape[-1] * self.table.shape[1])


class SmoothedVectors(Module):
    """What unlabelled text says of each word, and of each part of a spelling, such as a suffix.

    A word's vector is its own, which grows with its count, plus those of its parts. So a rare or unseen word is like
    the words that are spelled like it.
    """

    vectors: Any = host()  # the words', then the parts'
    vocabulary: Any = host()
    spellings: Any = host()  # the names of the parts
    length: float = static(default=tuned.VECTOR_LENGTH)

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

    def encode(self, data: Dataset) -> Joined:
        """[tokens, window * VECTOR_SIZE]: unit vectors, in bytes."""
        table, column = np.pad(self.vectors, ((0, 1), (0, 0))), data.words()
        known = {word: row for row, word in enumerate(self.vocabulary)}
        named = {name: row for row, name in enumerate(self.spellings, len(self.vocabulary))}
        total = table[words.viewed(column, "lower").array(lambda word: known.get(word, -1), int)]
        for part in _parts(column):
            total += table[part.array(lambda name: named.get(name, -1), int)]
        distinct = np.rint(BYTE * words.unit_length(total)).astype(np.int8)
        return Joined(np.pad(distinct, ((0, 1), (0, 0))), _windows(column.ids, data, len(distinct)))

    def apply(self, weights: Array, encoded: Array) -> Array:
        return jnp.matmul(encoded.astype(weights.dtype), weights * self.length / BYTE, precision="highest")


class WordVectors(Module):
    """The vectors of a model that 0.1.0 saved. An unseen word gets that of its spelling class."""

    vectors: Any  # the words', then the spelling classes', then zeros
    vocabulary: Any = host()
    spellings: Any = host()

    def encode(self, data: Dataset) -> np.ndarray:
        """[tokens, window]: rows of `vectors`."""
        known, zeros = {word: row for row, word in enumerate(self.vocabulary)}, len(self.vectors) - 1
        named = {name: row for row, name in enumerate(self.spellings, len(self.vocabulary))}
        rows = data.words().array(lambda word: known.get(word, named.get(words.spelling_class(word or ""), zeros)))
        return _windows(rows.astype(np.int32), data, zeros)

    def apply(self, weights: Array, encoded: Array) -> Array:
        return jnp.matmul(jnp.asarray(self.vectors)[encoded].reshape(-1, len(weights)), weights, precision="highest")


def _windows(rows: np.ndarray, data: Dataset, beyond: int) -> np.ndarray:
    """[tokens, window]: the rows of each token and of its neighbours, or `beyond` past an example's ends."""
    return np.stack([words.neighbours(rows, data.offsets, offset, beyond) for offset in VECTOR_WINDOW], 1)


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
