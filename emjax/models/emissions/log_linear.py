"""The emission of the feature HMM."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import optimisation
from emjax.data import features, words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.models import estimation, sparse
from emjax.models.emissions.base import Emission, Start
from emjax.models.emissions.categorical import Categorical
from emjax.models.emissions.padding import padded, unpadded
from emjax.module import host, static
from emjax.structures import logspace

VIEWS = ("lower", "shape", "suffix1", "suffix2", "suffix3")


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
        categorical, describe = self.categorical.prepare(data, evidence, state_labels), self.features or _views
        vocabulary = Dataset([categorical.vocabulary])
        listed = features.listed_features(vocabulary, lambda words, position: describe(words[position]))
        names = Column.of([*(self.feature_names or ()), *(name for pairs in listed.values for name, _ in pairs)]).values
        padding = ((0, len(categorical.real_rows) - len(listed)), (0, 0))
        ids, values = features.listed_ids(listed, names, 1)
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
            moved = weights + unit * step
            return self.l2 * (moved**2).sum() - logspace.times(counts, self._log_probabilities(moved)).sum()

        step = optimisation.lbfgs(loss, jnp.zeros_like(weights), steps)
        return self.with_trainable(None, weights + unit * step)


def _views(word: str) -> dict[str, str]:
    return {view: words.VIEWS[view](word) for view in VIEWS}
