"""Emissions of words and other symbols."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax.data import words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError, unknown_name
from emjax.models import estimation
from emjax.models.emissions import lexicon
from emjax.models.emissions.base import Emission, refuse
from emjax.models.emissions.lexicon import LEVELS, Spelling
from emjax.models.sparse import padded, table_size, take, unpadded
from emjax.models.starts import Start
from emjax.module import host, scratch, static
from emjax.structures import logspace

MISSING, UNSEEN = -1, -2
MAX_SYMBOLS, MAX_TABLE = 2**22, 2**29
ALPHABET, SERIES = 256, 32  # the most symbols, and the least mean length, of data that is not running text


class WithUnseen(NamedTuple):
    """Tokens of which some are outside the vocabulary. Without any, the ids alone are the encoding."""

    ids: Any
    classes: Any  # [N, LEVELS], for `Spelling`


class Categorical(Emission):
    """Words, or integer ids. The parameters are P(symbol | state), [V, K]: each column sums to 1.

    The rows for words follow `vocabulary`, which lists them as they first occur. Start values may also be a dict from
    each symbol to its row. An unseen word is scored as the average rare word of the same shape and ending.

    Args:
        symbols: the number of ids; by default one more than the largest.
        view: what to emit of a word: "word", "lower", "shape", "suffix1" to "suffix5" or "prefix1" to "prefix5".
        prior: pseudo-counts for each symbol. They are shared among the states as the labels of words spelled like it
            suggest, or else evenly. With fewer labelled tokens than symbols, they shrink in proportion.
        unknown_words: if False, an unseen word says nothing about its state.
    """

    symbols: int | None = static(default=None)
    _: KW_ONLY
    view: str = static(default="word")
    prior: float = 0.3
    unknown_words: bool = static(default=True)
    vocabulary: Any = host()
    real_rows: Any = None  # [V]: which rows are not padding
    spelling: Spelling | None = None
    prior_shares: Any = scratch()  # [V, K]
    hints: Any = scratch()

    # EM

    def log_prob(self, params: Array, tokens: Any) -> Array:
        probabilities = take(params, _ids(tokens), empty=1)
        if isinstance(tokens, WithUnseen) and self.spelling is not None:
            # Dividing by its frequency makes each rare word count once, as if it had been seen once.
            once = estimation.ratio(params, self.spelling.frequency[:, None], 0)
            guess = self.spelling.average(once, jnp.ones(len(params)), tokens.classes, once.mean() + 1e-12)
            probabilities = jnp.where(tokens.ids[:, None] == UNSEEN, guess, probabilities)
        return logspace.log(probabilities)

    def statistics(self, params: Array, tokens: Any, posteriors: Array) -> Array:
        return estimation.count_symbols(posteriors, _ids(tokens), len(params))

    def m_step(self, params: Array, statistics: Array) -> Array:
        return estimation.frequencies(statistics + self._pseudo_counts(params.shape[1]), params, axis=0)

    def log_prior(self, params: Array) -> Array:
        return estimation.log_dirichlet(self._pseudo_counts(params.shape[1]), params)

    def _pseudo_counts(self, states: int) -> Any:
        return self.prior * (1 / states if self.prior_shares is None else self.prior_shares)

    def sample(self, params: Array, key: Array, states: Array) -> Array:
        cumulative = params.cumsum(0)
        draws = jax.random.uniform(key, states.shape)
        by_state = jax.vmap(lambda column: jnp.searchsorted(column, draws * column[-1], side="right"), 1)(cumulative)
        return by_state[states, jnp.arange(len(states))]

    def free_parameters(self, params: Array) -> int:
        return estimation.free_entries(params, axis=0)

    def check(self, params: Array) -> None:
        estimation.check_distributions("emission", params, axis=0)

    # The start

    def init(self, key: Array, start: Start) -> Array:
        states, hints = start.allowed.shape[1], self.hints
        cluster_key, noise_key = jax.random.split(key)
        noise = jax.random.uniform(noise_key, (self._size, states), minval=0.5, maxval=1.5)
        if hints is None:  # the model was not prepared, so the sample is all there is
            return self.estimate(start, start.allowed * noise[start.tokens])
        # A word of the vocabulary that was not in the sample must not start as a structural zero.
        frequency = hints.frequency if self.real_rows is None else jnp.maximum(hints.frequency, 1e-6 * self.real_rows)
        counts = frequency[:, None] * hints.state_shares(cluster_key, noise, start.sharpness)
        return self.m_step(self.blank(start.tokens, states), counts)

    def cluster(self, key: Array, start: Start) -> Array:
        return start.allowed / start.allowed.sum(1, keepdims=True)

    def estimate(self, start: Start, states: Array) -> Array:
        # Most symbols are not in the sample, and without a prior they would start as structural zeros.
        return Emission.estimate(self.replace(prior=self.prior + 0.1), start, states)

    def blank(self, tokens: Any, states: int) -> Array:
        real = jnp.ones(self._size) if self.symbols is not None else self.real_rows
        return jnp.tile(real[:, None] / real.sum(), (1, states))

    def suits_trials(self, data: Dataset) -> bool:
        return is_series(data, self.symbols or len(self.vocabulary))

    # The vocabulary

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        estimation.check_prior(self.prior)
        self = self._sized(data)
        size = self._size
        if size * len(state_labels) > MAX_TABLE:
            raise InputError(f"{size:,} symbols times {len(state_labels)} states is past the limit of {MAX_TABLE:,}")
        ids, weights = np.asarray(self.encode(data)), data.token_weights
        seen = ids >= 0
        frequency = np.bincount(ids[seen], weights[seen], size)
        if self.vocabulary is not None and self.unknown_words:
            counts = np.bincount(ids[seen], minlength=size)
            self = self.replace(spelling=Spelling.of(self.vocabulary, counts, frequency))
        usage = scipy.sparse.coo_array((weights[seen], (ids[seen], evidence.row[seen])), (size, len(evidence.allowed)))
        labelled = usage.tocsr() @ evidence.shares
        prior_shares, hints = lexicon.from_labels(labelled, frequency, self.spelling, state_labels)
        if hints.label_shares is None:
            hints = hints._replace(vectors=lexicon.symbol_vectors(ids, data.offsets, self.vocabulary, size))
        return self.replace(prior_shares=prior_shares, hints=hints)

    def encode(self, data: Dataset) -> np.ndarray | WithUnseen:
        if self.vocabulary is not None:
            return self._encode_words(self._viewed(data))
        values = self.numbers(data)
        if values.shape[1] != 1:
            raise InputError(f"{data.where(0)}: a categorical emission takes one column, not {values.shape[1]}")
        values = values[:, 0]
        limit = MAX_SYMBOLS if self.symbols is None else self.symbols
        cause = f"is not an id from 0 to {limit - 1}; Categorical(symbols=...) sets their number"
        refuse(data, values, (values < 0) | (values >= limit) | (values % 1 > 0), cause)
        return np.where(np.isnan(values), MISSING, values).astype(np.int32)

    def decode(self, sampled: np.ndarray) -> Any:
        return sampled if self.vocabulary is None else Column(self.vocabulary, sampled).tolist()

    def adopt(self, previous: Self, params: Array) -> Array:
        if self.vocabulary is None or len(self.vocabulary) == len(previous.vocabulary):
            return params
        params = previous.working(params)
        scores = previous.log_prob(params, previous._encode_words(Column.of(self.vocabulary)))
        # Without a model of unknown words a new one scores 1; it starts as rare as the rarest.
        table = jnp.where(
            (scores == 0).all(1, keepdims=True), params.max(1).min(where=params.any(1), initial=1), jnp.exp(scores)
        )
        return jnp.pad(table / table.sum(0), ((0, self._size - len(table)), (0, 0)))

    def reported(self, params: Array) -> Array:
        return params if self.vocabulary is None else unpadded(params, max(len(self.vocabulary), 1))

    def working(self, params: Any) -> Array:
        if isinstance(params, Mapping):
            names = range(self._size) if self.vocabulary is None else self.vocabulary
            if strange := params.keys() - set(names):
                raise InputError(unknown_name("symbol", str(min(strange, key=str)), list(map(str, names))))
            if absent := [name for name in names if name not in params]:
                raise InputError(f"params.emission has no row for the symbol {absent[0]!r}")
            params = [params[name] for name in names]
        if self.real_rows is None:
            return params
        return padded(params, self.vocabulary and len(self.vocabulary), self._size)

    @property
    def _size(self) -> int:
        if self.symbols is not None:
            return self.symbols
        if self.real_rows is None:
            raise InputError("the categorical emission has no size yet: give it `symbols`, or call emjax.prepare")
        return len(self.real_rows)

    def _sized(self, data: Dataset) -> Self:
        if data.kind == "numbers" or self.symbols is not None:
            return self.replace(symbols=self.symbols or max(int(np.max(self.encode(data))) + 1, 1))
        listed = [*(self.vocabulary or ()), *self._viewed(data).values]
        vocabulary = [word for word in dict.fromkeys(listed) if word is not None]
        size = self._size if vocabulary == self.vocabulary else table_size(len(vocabulary))  # as `adopt` expects
        real_rows = np.arange(size) < max(len(vocabulary), 1)
        return self.replace(vocabulary=vocabulary, real_rows=real_rows)

    def _viewed(self, data: Dataset) -> Column:
        seen = words.viewed(data.words(), self.view)
        return Column(seen.values, seen.ids[data.words().ids])

    def _encode_words(self, column: Column) -> np.ndarray | WithUnseen:
        index = {word: number for number, word in enumerate(self.vocabulary)}
        ids = np.array([MISSING if word is None else index.get(word, UNSEEN) for word in column.values], np.int32)
        unseen = np.flatnonzero(ids == UNSEEN)
        if self.spelling is None or not len(unseen):
            return ids[column.ids]
        classes = np.full((len(ids), LEVELS), -1, np.int32)
        classes[unseen] = self.spelling.classify([column.values[number] for number in unseen])
        return WithUnseen(ids[column.ids], classes[column.ids])


def is_series(data: Dataset, symbols: int) -> bool:
    """Whether the examples are long and their symbols few, as in a genome and not in running text."""
    return bool(symbols <= ALPHABET and data.lengths.mean() >= SERIES)


def _ids(tokens: Any) -> Array:
    return tokens.ids if isinstance(tokens, WithUnseen) else tokens
