"""Guessing a word's state from the rare words that are spelled like it (after Brants 2000)."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.column import Column
from emjax.data.words import shape
from emjax.module import Module, host

LONGEST_SUFFIX = 4
LEVELS = LONGEST_SUFFIX + 2
RARE = 10  # an unseen word behaves like one seen at most this often, and nothing like a frequent one
BACKOFF = 3.0  # how many words of a class weigh as much as the estimate from the coarser class


class Spelling(Module):
    """Nested classes of words: all of them, those of one shape, and those that also share 1, 2, ... last letters."""

    classes: Any  # [V, LEVELS]: the classes of each word in the vocabulary, or -1
    frequency: Any  # [V]: its weighted count if it is rare, else 0
    names: Any = host()

    @classmethod
    def of(cls, vocabulary: Sequence[str], counts: np.ndarray, frequency: np.ndarray) -> Self:
        """Classes for a vocabulary whose `counts` are padded. At most one for each row, so that one size serves."""
        names = Column.of(name for word in vocabulary for name in _class_names(word))
        rare = (counts > 0) & (counts <= RARE)
        members = np.bincount(names.ids, rare[: len(vocabulary)].repeat(LEVELS))
        kept = np.argsort(-members, kind="stable")[: len(counts)]
        number = np.full(len(members), -1, np.int32)
        number[kept] = np.arange(len(kept))
        classes = np.full((len(counts), LEVELS), -1, np.int32)
        classes[: len(vocabulary)] = number[names.ids].reshape(-1, LEVELS)
        return cls(classes, np.where(rare, frequency, 0), [names.values[index] for index in kept])

    def classify(self, words: Sequence[str]) -> np.ndarray:
        index = {name: number for number, name in enumerate(self.names)}
        return np.array([[index.get(name, -1) for name in _class_names(word)] for word in words], np.int32)

    @jax.jit
    def average(self, values: Array, weights: Array, classes: Array, fallback: Array) -> Array:
        """For words of these `classes` [N, LEVELS], the smoothed mean of `values` [V, K] over such rare words."""
        weights = jnp.where(self.frequency > 0, weights, 0)[:, None]
        terms = jnp.concatenate([values * weights, weights], axis=1)
        sums = jax.ops.segment_sum(terms.repeat(LEVELS, 0), self.classes.ravel(), len(values))
        estimate = jnp.broadcast_to(fallback, (len(classes), values.shape[1]))
        for level in classes.T:
            total = jnp.where(level[:, None] < 0, 0, sums[level])
            estimate = (total[:, :-1] + BACKOFF * estimate) / (total[:, -1:] + BACKOFF)
        return estimate


def _class_names(word: str) -> list[str]:
    form, lower = shape(word), word.lower()
    return ["", form, *[f"{form} {length} {lower[-length:]}" for length in range(1, LONGEST_SUFFIX + 1)]]
