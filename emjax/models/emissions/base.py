"""What an emission is, and checks that a user's own is one."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.errors import InputError
from emjax.models import estimation, measurements
from emjax.models.component import Distribution, Params
from emjax.models.starts import Start, blurred, kmeans
from emjax.module import PyTree, static


class Emission(Distribution):
    """P(token | state), for tokens [N, ...] that come in no particular order.

    A new emission needs only `init` and `log_prob`. With `statistics` and `m_step` it is trained in closed form.

    Args:
        columns: which columns of numeric data to emit; by default all.
    """

    discrete: ClassVar[bool] = False
    """Whether it emits counts, so that a zero has a probability and not a density."""

    _: KW_ONLY
    columns: Sequence[int] | None = static(default=None)

    def __post_init__(self) -> None:
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))

    def log_prob(self, params: Params, tokens: PyTree) -> Array:
        """[N, K], with 0 for a missing observation."""
        raise NotImplementedError

    def prepare(self, data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> Self:
        """Fix whatever depends on the training data, such as a vocabulary. It runs on the host."""
        if data.kind == "numbers" and type(self).encode is Emission.encode:
            measurements.check_precision(data, self.numbers(data), type(self).__name__)
        return self

    def encode(self, data: Dataset) -> PyTree:
        return self.numbers(data).astype(float, copy=False)

    def init(self, key: Array, start: Start) -> Params:
        """By default, fit each state to one cluster of the sample."""
        return self.estimate(start, self.cluster(key, start))

    def cluster(self, key: Array, start: Start) -> Array:
        """One-hot states [n, K] for the sample."""
        centred, _ = observed(start.tokens - estimation.averages(start.tokens))
        points = estimation.ratio(centred, jnp.sqrt(estimation.averages(centred**2)), 0)
        return blurred(key, kmeans(key, points, start.weight, start.allowed), start)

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

    def suits_trials(self, data: Dataset) -> bool:
        """Whether the likeliest of several kinds of start is the best one, as it is not for words in sentences."""
        return True

    def split(self) -> tuple["Emission", "Emission"]:
        """An emission that learns just the parameters that have a formula, and one for the rest."""
        return (self, Held(self)) if self.closed_form else (Held(self), self)

    def trainable(self, params: Params) -> PyTree:
        """An emission with no `m_step` is trained by gradient, so its parameters must be free of constraints."""
        if self.closed_form:
            raise InputError(f"a {type(self).__name__} emission has a closed-form M-step, so train it by EM")
        return params

    def sample(self, params: Params, key: Array, states: Array) -> PyTree:
        """One observation for each of the states [N]."""
        raise InputError(f"{type(self).__name__} cannot be sampled until it defines `sample(params, key, states)`")

    def sample_given(self, params: Params, key: Array, states: Array, tokens: PyTree) -> PyTree:
        """`sample`, given any covariates and lags in the encoded `tokens`. Those are None if there are none."""
        return self.sample(params, key, states)

    def cdf(self, params: Params, tokens: PyTree) -> np.ndarray:
        """P(X < x) + P(X = x) / 2 for each token, state and column, [N, K, D]. It runs on the host."""
        raise InputError(f"pseudo-residuals need a distribution function, which {type(self).__name__} does not give")

    def estimates(self, params: Params, names: Sequence[str]) -> dict[str, Array]:
        """For a summary: each parameter in the data's units, as [K], or as one number if the states share it.

        `names` are those of all the data's columns. It is traced, in float64.
        """
        raise InputError(f"a summary needs named parameters, which {type(self).__name__} does not give")

    def shifted(self, params: Params, steps: Params) -> Params:
        """For standard errors: valid parameters near these, for any small `steps` of the same shapes, without units."""
        return jax.tree.map(jnp.add, params, steps)

    def own_names(self, names: Sequence[str]) -> list[str]:
        """Those of its columns, from those of all the data's."""
        return list(names) if self.columns is None else [names[column] for column in self.columns]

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


def refuse(data: Dataset, values: np.ndarray, wrong: np.ndarray, cause: str) -> None:
    """Name the first token at which `wrong` [tokens, ...] holds, if there is one."""
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise InputError(f"{data.where_token(int(place[0]))}: {values[place]} {cause}")


def refuse_partly_missing(data: Dataset, values: np.ndarray, emission: str) -> None:
    missing = np.isnan(values)
    refuse(data, values, missing.any(1) & ~missing.all(1), f"is partly missing; {emission} needs all of it or none")


def observed(tokens: Array) -> tuple[Array, Array]:
    """The values with 0 where they are missing, and 1 where they are not."""
    missing = jnp.isnan(tokens)
    return jnp.where(missing, 0, tokens), (~missing).astype(tokens.dtype)


def check_are_emissions(*parts: Any) -> None:
    if strange := [part for part in parts if not isinstance(part, Emission)]:
        raise InputError(f"expected an emission such as emjax.Gaussian(), not {strange[0]!r}")


def check_order_free(emission: Emission, data: Dataset, states: int) -> None:
    """Refuse a `log_prob` that reads a token's neighbours: which tokens those are depends on the layout."""
    if not (names := " or ".join(dict.fromkeys(users_parts(emission)))):
        return
    random, count = np.random.default_rng(0), 64
    chosen = random.integers(data.token_count, size=count)
    tokens = jax.tree.map(lambda part: jnp.asarray(part[chosen]), emission.encode(data))
    start = Start(tokens, jnp.ones(count), jnp.ones((count, states), bool))
    shapes = jax.eval_shape(emission.init, jax.random.key(0), start)
    params = jax.tree.map(partial(_plausible, random), shapes)
    others, log_prob = random.integers(count, size=count), jax.jit(type(emission).log_prob)
    shuffled = log_prob(emission, params, jax.tree.map(lambda part: part[others], tokens))
    if not np.allclose(shuffled, np.asarray(log_prob(emission, params, tokens))[others], 1e-4, 1e-4, equal_nan=True):
        raise InputError(
            f"{names}.log_prob reads other tokens than the one it scores, but they come in no "
            "particular order; give each token its neighbours in `encode`"
        )


def _plausible(random: np.random.Generator, like: jax.ShapeDtypeStruct) -> np.ndarray:
    """Values that could be probabilities, scales or covariances. Scores that are all NaN would pass any check."""
    values = random.uniform(0.2, 0.8, like.shape)
    if like.ndim > 1 and (size := like.shape[-1]) == like.shape[-2]:
        values = np.where(np.eye(size), values, values / (4 * size))
    return values.astype(like.dtype)


def users_parts(emission: Emission) -> Iterator[str]:
    """The names of the emissions in it that score tokens by a user's own code."""
    if not type(emission).log_prob.__module__.startswith("emjax."):
        yield type(emission).__name__
    for part in jax.tree.leaves(emission, lambda node: node is not emission and isinstance(node, Emission)):
        if isinstance(part, Emission):
            yield from users_parts(part)
