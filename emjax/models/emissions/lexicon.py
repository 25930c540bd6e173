"""What is known of each symbol before EM: its spelling, its labels and its neighbours."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import words
from emjax.data.column import Column
from emjax.models.starts import kmeans
from emjax.module import Module, host

VECTOR_SIZE = 32
ENOUGH_LABELS = 10  # tokens for each label; fewer say less about the words than their neighbours do
LONGEST_SUFFIX = 4
LEVELS = LONGEST_SUFFIX + 2
RARE = 10  # an unseen word behaves like one seen at most this often, and nothing like a frequent one
BACKOFF = 3.0  # how many words of a class weigh as much as the estimate from the coarser class


class Spelling(Module):
    """Nested classes of words: all of them, those of one shape, and those that also share 1, 2, ... last letters.

    A word's state is guessed from the rare words in its classes (after Brants 2000).
    """

    classes: Any  # [V, LEVELS]: the classes of each word in the vocabulary, or -1
    frequency: Any  # [V]: its weighted count if it is rare, else 0
    names: Any = host()

    @classmethod
    def of(cls, vocabulary: Sequence[str], counts: np.ndarray, frequency: np.ndarray) -> Self:
        """Classes for a vocabulary whose `counts` are padded. At most one for each row, so that one size serves."""
        names = Column.of(chain.from_iterable(_class_names(vocabulary)))
        rare = (counts > 0) & (counts <= RARE)
        members = np.bincount(names.ids, rare[: len(vocabulary)].repeat(LEVELS))
        kept = np.argsort(-members, kind="stable")[: len(counts)]
        number = np.full(len(members), -1, np.int32)
        number[kept] = np.arange(len(kept))
        classes = np.full((len(counts), LEVELS), -1, np.int32)
        classes[: len(vocabulary)] = number[names.ids].reshape(-1, LEVELS)
        return cls(classes, np.where(rare, frequency, 0), [names.values[index] for index in kept])

    def classify(self, unseen: Sequence[str]) -> np.ndarray:
        index = {name: number for number, name in enumerate(self.names)}
        return np.array([[index.get(name, -1) for name in names] for names in _class_names(unseen)], np.int32)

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


class Hints(NamedTuple):
    """Where to start: from the labels if there are enough, else from clusters of symbols with similar neighbours."""

    frequency: Any  # [V]
    label_shares: Any = None  # [V, K]
    vectors: Any = None  # [V, dimensions]
    allowed: Any = None  # [V, K]: the clusters that a few labels leave open

    def state_shares(self, key: Array, noise: Array, sharpness: Any) -> Array:
        """[V, K]: how each symbol's tokens are first shared among the states. `noise` [V, K] is near 1."""
        if self.label_shares is None:
            allowed = jnp.ones(noise.shape, bool) if self.allowed is None else self.allowed
            clusters = kmeans(key, self.vectors, self.frequency, allowed)
            return 0.8 * sharpness * clusters + (1 - 0.8 * sharpness) * noise / noise.shape[1]
        # A frequent word that leans to a wrong label can take it over. Only states that start alike need that push.
        totals = (self.frequency[:, None] * self.label_shares).sum(0)
        has_twin = jnp.isclose(totals[:, None], totals[None]).sum(0, keepdims=True) > 1
        spread = jnp.where(has_twin, 1, jnp.maximum(self.frequency[:, None], 1) ** -0.5)
        return self.label_shares * (1 + spread * (noise - 1))


def from_labels(
    labelled: np.ndarray, frequency: np.ndarray, spelling: Spelling | None, state_labels: np.ndarray
) -> tuple[np.ndarray | None, Hints]:
    """Each state's share [V, K] of a symbol's prior, and hints that lack any vectors, from counts [V, labels]."""
    total = labelled.sum(1, keepdims=True)
    if not total.any():
        return None, Hints(frequency)

    def by_state(by_label: np.ndarray) -> np.ndarray:
        return by_label[:, state_labels] / np.bincount(state_labels)[state_labels]

    guess = np.full(labelled.shape, 1 / labelled.shape[1])
    if spelling is not None:
        trust = total[:, 0] / (total[:, 0] + 0.1 * (frequency - total[:, 0]) + 1e-30)
        guess = np.asarray(spelling.average(labelled / (total + 1e-30), trust, spelling.classes, guess[0]))
    # A prior for every word of much unlabelled text would swamp a few labels.
    prior_shares = by_state(guess) * np.clip(total.sum() / np.count_nonzero(frequency), 0.01, 1)
    if total.sum() < ENOUGH_LABELS * labelled.shape[1]:
        return prior_shares, Hints(frequency, allowed=((labelled > 0) | (total == 0))[:, state_labels])
    return prior_shares, Hints(frequency, by_state((labelled + 0.3 * guess) / (total + 0.3)))


def symbol_vectors(ids: np.ndarray, offsets: np.ndarray, vocabulary: Sequence[str] | None, size: int) -> np.ndarray:
    """[size, VECTOR_SIZE], alike for symbols with like neighbours. A missing observation counts as one more symbol."""
    names, vectors = ([""] * size, words.context_vectors) if vocabulary is None else (vocabulary, words.word_vectors)
    symbols = Column([*names, ""], ids % (len(names) + 1))
    return np.pad(vectors(symbols, offsets, VECTOR_SIZE)[:-1], ((0, size - len(names)), (0, 0)))


def _class_names(vocabulary: Sequence[str]) -> Iterator[tuple[str, ...]]:
    forms = [(words.shape(word), word.lower()) for word in vocabulary]
    endings = {f" {length} ": slice(-length, None) for length in range(1, LONGEST_SUFFIX + 1)}
    by_length = ([form + mark + lower[ending] for form, lower in forms] for mark, ending in endings.items())
    return zip(repeat(""), (form for form, _ in forms), *by_length)
