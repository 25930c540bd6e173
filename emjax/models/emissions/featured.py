"""Emissions that see a word through its features, and so share what they learn between words."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax import optimisation
from emjax.data import features, words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.features import TemplateIndex
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation, sparse
from emjax.models.emissions.base import Emission
from emjax.models.emissions.categorical import Categorical
from emjax.models.sparse import padded, unpadded
from emjax.models.starts import Start
from emjax.module import host, scratch, static
from emjax.structures import logspace

POWERS = {
    **{"lower": 0.25, "prefix4": 0.25, "prefix3": 0.2, "suffix3": 0.2, "shape": 0.4},
    **{"shape-1": 0.2, "shape+1": 0.2, "lower-1": 0.1, "lower+1": 0.1, "place": 0.2},
}
SPELLING_VIEWS = ("lower", "shape", "suffix1", "suffix2", "suffix3")  # the default features of `LogLinear`
PLACES = 8  # the equal parts of an example that the view "place" tells apart


class Views(Emission):
    """A token's score is prod_view P(its value in the view | state) ** power[view]: naive Bayes, damped.

    The views overlap, so this is no distribution over texts, and cannot be sampled. It needs some labels, and suits
    fields of several words; `Categorical` is better at tagging single words. The parameters are the views' tables,
    stacked, [values, K].

    Args:
        powers: a dict from views to their powers. A view is a template as for `Features`, or "place", the eighth of
            its example in which the token lies. By default the word, its affixes, its shape, its neighbours and its
            place.
        prior: pseudo-counts for each distinct value that a state has emitted (Witten and Bell 1991). They are spread
            like the values of the whole text, so a state that has emitted nothing is open to everything.
    """

    powers: Any = static(default=tuple(POWERS.items()))
    _: KW_ONLY
    prior: float = 0.3
    index: Any = host()
    view_of: Any = None  # [values]; the places come first, and padding last
    background: Any = None  # [values]: each value's share of its view in the text
    labelled: Any = scratch()  # counts [values, K]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.powers, Mapping):
            object.__setattr__(self, "powers", tuple(self.powers.items()))

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        if self.index is None:
            self = self._with_views(data, evidence)
        self = self.replace(index=self.index.grown(data))
        sizes = [PLACES, *map(len, self.index.keys)]
        size, ids = sparse.table_size(sum(sizes)), self.encode(data).ids
        view_of = np.repeat(np.arange(len(sizes) + 1), [*sizes, size - sum(sizes)])
        token, slot = np.nonzero(ids >= 0)
        weights = data.token_weights[token]
        usage = scipy.sparse.csr_array((weights, (ids[token, slot], evidence.row[token])), (size, len(evidence.shares)))
        frequency = np.where(view_of < len(sizes), usage.sum(1) + 0.5, 0)
        background = frequency / np.maximum(np.bincount(view_of, frequency), 0.5)[view_of]
        labelled = (usage @ evidence.shares)[:, state_labels] / np.bincount(state_labels)[state_labels]
        return self.replace(view_of=view_of.astype(np.int32), background=background, labelled=labelled)

    def encode(self, data: Dataset) -> sparse.Rows:
        starts, lengths = np.repeat(data.offsets[:-1], data.lengths), np.repeat(data.lengths, data.lengths)
        places, ids = (np.arange(data.token_count) - starts) * PLACES // lengths, self.index.ids(data)
        return sparse.Rows(np.column_stack([places.astype(np.int32), np.where(ids < 0, -1, ids + PLACES)]))

    def init(self, key: Array, start: Start) -> Array:
        noise = jax.random.uniform(key, self.labelled.shape, minval=0.5, maxval=1.5)  # parts the states of one label
        return self.m_step(None, self.labelled * noise)

    def adopt(self, previous: Self, params: Array) -> Array:
        row = {name: row for row, name in enumerate(self.index.names(), PLACES)}
        rows = [*range(PLACES), *(row[name] for name in previous.index.names())]
        table = np.tile(np.asarray(self.background)[:, None], (1, params.shape[1]))
        table[rows] = params[: len(rows)]
        return estimation.ratio(jnp.asarray(table), self._over_view(jnp.asarray(table)), 0)

    def reported(self, params: Array) -> Array:
        return unpadded(params, PLACES + self.index.size)

    def working(self, params: Array) -> Array:
        return padded(params, self.index and PLACES + self.index.size, len(self.view_of))

    def suits_trials(self, data: Dataset) -> bool:
        return False

    def log_prob(self, params: Array, tokens: sparse.Rows) -> Array:
        powers = dict(self.powers)
        by_view = np.array([powers.get("place", 0), *map(powers.get, self._templates), 0], params.dtype)
        table = jnp.asarray(by_view)[self.view_of, None] * logspace.or_zero(logspace.log(params))
        return sparse.look_up(sparse.Table(jax.lax.optimization_barrier(table)), tokens)

    def statistics(self, params: Array, tokens: sparse.Rows, posteriors: Array) -> Array:
        return estimation.count_symbols(posteriors.repeat(tokens.ids.shape[1], 0), tokens.ids.ravel(), len(params))

    def m_step(self, params: Array | None, statistics: Array) -> Array:
        distinct = self._over_view(jnp.minimum(statistics, 1)) + 1
        counts = statistics + self.prior * distinct * self.background[:, None]
        return estimation.ratio(counts, self._over_view(counts), 0)

    def sample(self, params: Array, key: Array, states: Array) -> Any:
        raise InputError("the views of a word cannot be sampled one by one; use the model hmm")

    def free_parameters(self, params: Array) -> int:
        return estimation.free_entries(params, axis=0) - len(self._templates) * params.shape[1]

    @property
    def _templates(self) -> list[str]:
        return [view for view, _ in self.powers if view != "place"]

    def _over_view(self, table: Array) -> Array:
        """For each row, the sum of the rows of its view."""
        return jax.ops.segment_sum(table, self.view_of, len(self._templates) + 2)[self.view_of]

    def _with_views(self, data: Dataset, evidence: Evidence) -> Self:
        data.words()
        if not evidence.informative.any():
            raise InputError("the emission Views needs some labels to start from; use the model hmm or feature-hmm")
        if not (self._templates and all(0 < value < np.inf for value in [self.prior, *dict(self.powers).values()])):
            raise InputError("Views needs a view of the words, and its powers and its prior must be above 0")
        return self.replace(index=TemplateIndex.empty(self._templates))


class LogLinearParams(NamedTuple):
    weights: Any  # [features, K]
    probabilities: Any  # [V, K], which follow from the weights


class LogLinear(Emission):
    """P(word | state) is proportional to exp(weights[state] . features(word)) (Berg-Kirkpatrick et al. 2010).

    Its M-step runs L-BFGS on the expected counts, so it needs no further pass over the data. It can also be trained by
    direct gradient. An unseen word is scored as `Categorical` scores it.

    Args:
        features: a function from a word to a list or dict of features; by default its lower case, shape and endings.
        l2: the penalty is l2 * |weights|^2.
        steps: of L-BFGS in each M-step.
    """

    features: Callable[[str], Any] | None = static(default=None)
    _: KW_ONLY
    l2: float = 0.5
    steps: int = static(default=10)
    categorical: Categorical = Categorical()
    feature_names: Any = host()
    word_features: Any = None
    rows: int = static(default=0)  # the number of features, rounded up

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        data.words()
        categorical, describe = (
            self.categorical.prepare(data, evidence, state_labels),
            self.features or _spelling_features,
        )
        vocabulary = Dataset([categorical.vocabulary])
        listed = features.listed_features(vocabulary, lambda words, position: describe(words[position]))
        names = Column.of([*(self.feature_names or ()), *(name for pairs in listed.values for name, _ in pairs)]).values
        padding = ((0, len(categorical.real_rows) - len(listed)), (0, 0))
        ids, values = features.listed_ids(listed, names)
        rows = sparse.Rows(np.pad(ids, padding, constant_values=-1), np.pad(values, padding))
        return self.replace(
            categorical=categorical, feature_names=names, word_features=rows, rows=sparse.table_size(len(names))
        )

    def encode(self, data: Dataset) -> Any:
        return self.categorical.encode(data)

    def decode(self, sampled: Any) -> Any:
        return self.categorical.decode(sampled)

    def init(self, key: Array, start: Start) -> LogLinearParams:
        """The nearest to the categorical emission's start."""
        table = self.categorical.init(key, start)
        frequency = self.categorical.hints.frequency[:, None]
        counts = frequency * estimation.ratio(table, table.sum(1, keepdims=True), 0)
        return self._fit(jnp.zeros((self.rows, table.shape[1])), counts, 5 * self.steps)

    def estimate(self, start: Start, states: Array) -> LogLinearParams:
        counts = self.categorical.statistics(self.categorical.real_rows, start.tokens, states * start.weight[:, None])
        return self._fit(jnp.zeros((self.rows, states.shape[1])), counts, 5 * self.steps)

    def adopt(self, previous: Self, params: LogLinearParams) -> LogLinearParams:
        return self.with_trainable(params, padded(params.weights, None, self.rows))

    def reported(self, params: LogLinearParams) -> LogLinearParams:
        weights = unpadded(params.weights, len(self.feature_names))
        return LogLinearParams(weights, self.categorical.reported(params.probabilities))

    def working(self, params: LogLinearParams) -> LogLinearParams:
        weights = padded(params.weights, self.feature_names and len(self.feature_names), self.rows)
        return LogLinearParams(weights, self.categorical.working(params.probabilities))

    def suits_trials(self, data: Dataset) -> bool:
        return False

    def log_prob(self, params: LogLinearParams, tokens: Any) -> Array:
        return self.categorical.log_prob(params.probabilities, tokens)

    def statistics(self, params: LogLinearParams, tokens: Any, posteriors: Array) -> Array:
        return self.categorical.statistics(params.probabilities, tokens, posteriors)

    def m_step(self, params: LogLinearParams, statistics: Array) -> LogLinearParams:
        return self._fit(params.weights, statistics, self.steps)

    def log_prior(self, params: LogLinearParams) -> Array:
        return -self.l2 * (params.weights**2).sum()

    def trainable(self, params: LogLinearParams) -> Array:
        return params.weights

    def with_trainable(self, params: LogLinearParams | None, trainable: Array) -> LogLinearParams:
        return LogLinearParams(trainable, jnp.exp(self._log_probabilities(trainable)))

    def sample(self, params: LogLinearParams, key: Array, states: Array) -> Array:
        return self.categorical.sample(params.probabilities, key, states)

    def free_parameters(self, params: LogLinearParams) -> int:
        return len(self.feature_names) * params.weights.shape[1]

    def _log_probabilities(self, weights: Array) -> Array:
        scores = sparse.look_up(sparse.Table(weights), self.word_features)
        return logspace.log_softmax(scores + logspace.forbid(self.categorical.real_rows)[:, None], 0)

    def _fit(self, weights: Array, counts: Array, steps: int) -> LogLinearParams:
        # In these units the curvature is about 1 for frequent and rare features alike, which L-BFGS needs to be quick.
        _, count_features = jax.vjp(lambda weights: sparse.look_up(sparse.Table(weights), self.word_features), weights)
        unit = jax.lax.stop_gradient(abs(count_features(counts)[0]) + 2 * self.l2 + 1) ** -0.5

        def loss(step: Array) -> Array:
            trial = weights + unit * step
            return self.l2 * (trial**2).sum() - logspace.times(counts, self._log_probabilities(trial)).sum()

        step = optimisation.lbfgs(loss, jnp.zeros_like(weights), steps)
        return self.with_trainable(None, weights + unit * step)


def _spelling_features(word: str) -> dict[str, str]:
    return {view: words.VIEWS[view](word) for view in SPELLING_VIEWS}
