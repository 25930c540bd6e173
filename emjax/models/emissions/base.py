"""What an emission is."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation, kmeans, measurements
from emjax.models.base import Params, Statistics
from emjax.module import Module, PyTree, static


class Start(NamedTuple):
    """A sample of tokens, and the states that each may have."""

    tokens: PyTree
    weight: Array  # [n]
    allowed: Array  # [n, K]
    sharpness: Any = 1.0  # the share of the tokens that stay in their cluster; the rest go to any state


class Emission(Module):
    """The methods mirror those of `Model`, on tokens [N, ...] that come in no particular order.

    A new emission needs only `init` and `log_prob`. With `statistics` and `m_step` it is trained in closed form.

    Args:
        columns: which columns of numeric data to emit; by default all.
    """

    _: KW_ONLY
    columns: Sequence[int] | None = static(default=None)

    def __post_init__(self) -> None:
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        """Fix whatever depends on the training data, such as a vocabulary. It runs on the host."""
        if data.kind == "numbers" and type(self).encode is Emission.encode:
            measurements.check_precision(data, self.numbers(data), type(self).__name__)
        return self

    def encode(self, data: Dataset) -> PyTree:
        """The tokens as arrays with a leading axis of tokens; by default their numbers [N, D], NaN where missing."""
        return self.numbers(data).astype(float, copy=False)

    def decode(self, sampled: Any) -> Any:
        """What `sample` drew, as tokens for a `Dataset`."""
        return sampled

    def init(self, key: Array, start: Start) -> Params:
        """By default, fit each state to one cluster of the sample."""
        return self.estimate(start, self.cluster(key, start))

    def cluster(self, key: Array, start: Start) -> Array:
        """One-hot states [n, K] for the sample."""
        centred = jnp.nan_to_num(start.tokens - jnp.nanmean(start.tokens, 0))
        clusters = kmeans.cluster(key, estimation.ratio(centred, centred.std(0), 0), start.weight, start.allowed)
        return blurred(key, clusters, start)

    def estimate(self, start: Start, states: Array) -> Params:
        """Fit to the sample with these states [n, K]. Each state sees a trace of every token, so none rules any out."""
        if type(self).blank is Emission.blank:
            if type(self).init is Emission.init:
                raise InputError(f"{type(self).__name__} needs an `init`")
            return self.init(jax.random.key(0), start._replace(allowed=states == states.max(1, keepdims=True)))
        posteriors = (states + 1e-3 / states.shape[1]) * start.weight[:, None]
        params = self.blank(start.tokens, states.shape[1])
        return self.m_step(params, self.statistics(params, start.tokens, posteriors))

    def blank(self, tokens: PyTree, states: int) -> Params:
        """Valid parameters that are the same in every state."""
        raise NotImplementedError

    def adopt(self, previous: Self, params: Params) -> Params:
        """The parameters of `previous`, from which this emission was prepared, grown to fit any new symbols."""
        return params

    def reported(self, params: Params) -> Params:
        """The parameters as users see them; see `Model.reported`."""
        return params

    def working(self, params: Params) -> Params:
        """The inverse of `reported`."""
        return params

    def suits_trials(self, data: Dataset) -> bool:
        """Whether the likeliest of several kinds of start is the best one, as it is not for words in sentences."""
        return True

    def check(self, params: Params) -> None:
        """Raise InputError if parameters of the right shape are not valid."""

    def log_prob(self, params: Params, tokens: PyTree) -> Array:
        """[N, K], with 0 for a missing observation."""
        raise NotImplementedError

    def statistics(self, params: Params, tokens: PyTree, posteriors: Array) -> Statistics:
        """Sufficient statistics that add up over blocks. `posteriors` [N, K] are weighted, and 0 in padding."""
        raise InputError(f"{type(self).__name__} has no `statistics`, so it is trained by gradient; use a learner")

    def m_step(self, params: Params, statistics: Statistics) -> Params:
        """The parameters that maximise the expected log-likelihood plus `log_prior`."""
        raise InputError(f"{type(self).__name__} has no `m_step`, so it is trained by gradient; use a learner")

    def recentre(self, statistics: Statistics, old: Params, new: Params) -> Statistics:
        """Statistics gathered under `old` as they would be under `new`."""
        return statistics

    def log_prior(self, params: Params) -> Array:
        """The term that `m_step` adds to the log-likelihood, up to a constant."""
        return jnp.zeros(())

    @property
    def closed_form(self) -> bool:
        return type(self).m_step is not Emission.m_step

    def split(self) -> tuple["Emission", "Emission"]:
        """An emission that learns just the parameters that have a formula, and one for the rest."""
        return (self, Held(self)) if self.closed_form else (Held(self), self)

    def trainable(self, params: Params) -> PyTree:
        """An emission with no `m_step` is trained by gradient, so its parameters must be free of constraints."""
        if self.closed_form:
            raise InputError(f"a {type(self).__name__} emission has a closed-form M-step, so train it by EM")
        return params

    def with_trainable(self, params: Params, trainable: PyTree) -> Params:
        return trainable

    def sample(self, params: Params, key: Array, states: Array) -> PyTree:
        """One observation for each of the states [N]."""
        raise InputError(f"{type(self).__name__} cannot be sampled until it defines `sample(params, key, states)`")

    def free_parameters(self, params: Params) -> int:
        """How many numbers are estimated, for AIC and BIC."""
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def numbers(self, data: Dataset) -> np.ndarray:
        """This emission's columns of the data."""
        numbers = data.numbers()
        if self.columns is None:
            return numbers
        if self.columns and data.kind != "numbers" and np.isnan(numbers).all():
            return np.full((len(numbers), len(self.columns)), np.nan)
        if not self.columns or not all(0 <= column < numbers.shape[1] for column in self.columns):
            raise InputError(f"columns {list(self.columns)} are not among the data's {numbers.shape[1]}")
        return numbers[:, list(self.columns)]


class Held(Emission):
    """An emission that keeps its parameters, while a learner trains the others by another method."""

    emission: Emission

    def working(self, params: Params) -> Params:
        return self.emission.working(params)

    def log_prob(self, params: Params, tokens: PyTree) -> Array:
        return self.emission.log_prob(params, tokens)

    def log_prior(self, params: Params) -> Array:
        return self.emission.log_prior(params)

    def statistics(self, params: Params, tokens: PyTree, posteriors: Array) -> None:
        return None

    def m_step(self, params: Params, statistics: None) -> Params:
        return params

    def trainable(self, params: Params) -> None:
        return None

    def with_trainable(self, params: Params, trainable: None) -> Params:
        return params


def blurred(key: Array, states: Array, start: Start) -> Array:
    """One-hot states [n, K], of which all but the share `start.sharpness` are drawn again from the allowed ones."""
    # The sample is in random order, so steps of a random size serve as draws, and compile much faster.
    draws = jnp.arange(1, len(states) + 1)[:, None] * jax.random.uniform(key, (1, states.shape[1] + 1)) % 1
    drawn = jax.nn.one_hot(jnp.where(start.allowed, draws[:, 1:], -1).argmax(1), states.shape[1], dtype=states.dtype)
    return jnp.where(draws[:, :1] < start.sharpness, states, drawn)


def refuse(data: Dataset, values: np.ndarray, wrong: np.ndarray, cause: str) -> None:
    """Name the first token at which `wrong` [tokens, ...] holds, if there is one."""
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise InputError(f"{data.where_token(int(place[0]))}: {values[place]} {cause}")


def refuse_partly_missing(data: Dataset, values: np.ndarray, emission: str) -> None:
    missing = np.isnan(values)
    refuse(data, values, missing.any(1) & ~missing.all(1), f"is partly missing; {emission} needs all of it or none")


def in_width(data: Dataset, values: np.ndarray, per_dimension: Any) -> np.ndarray:
    """The values, which must be as wide as the model unless all are missing. Broadcasting would hide a difference."""
    if per_dimension is None or len(per_dimension) == values.shape[1]:
        return values
    if np.isnan(values).all():
        return np.full((len(values), len(per_dimension)), np.nan)
    raise InputError(f"{data.where(0)}: has {values.shape[1]} dimension(s), but the model has {len(per_dimension)}")


def observed(tokens: Array) -> tuple[Array, Array]:
    """The values with 0 where they are missing, and 1 where they are not."""
    missing = jnp.isnan(tokens)
    return jnp.where(missing, 0, tokens), (~missing).astype(tokens.dtype)
