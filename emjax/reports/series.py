"""Looking ahead with an HMM: samples given covariates, forecasts, and the residuals of one-step forecasts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.intake import column_places
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.design import Design, steps_of
from emjax.models.emissions import Emission
from emjax.models.emissions.composite import in_columns
from emjax.models.hmm import HMM, HMMParams, Parts
from emjax.module import PyTree
from emjax.structures import Chain, logspace


class Forecast(NamedTuple):
    """The steps that follow one example."""

    probabilities: np.ndarray  # [steps, labels], exact
    samples: np.ndarray  # [paths, steps, D]: possible continuations of the series

    @property
    def mean(self) -> np.ndarray:
        """[steps, D], from the samples."""
        return self.samples.mean(0)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """[2, steps, D]: bounds between which this share of the samples lie."""
        if not 0 <= level <= 1:
            raise InputError(f"the level of an interval is a share such as 0.95, not {level}")
        return np.quantile(self.samples, [(1 - level) / 2, (1 + level) / 2], axis=0)


def sample(model: HMM, params: HMMParams, count: int, length: int, covariates: Any, seed: int) -> Dataset:
    """Lags from before the first step are taken to be the training data's mean."""
    if model.end:
        raise InputError("an HMM with end probabilities cannot be sampled with covariates or lags")
    blank = _blank(count, length, covariates)
    state_key, token_key = jax.random.split(jax.random.key(seed))
    missing = jax.tree.map(lambda part: part.reshape(count, length, *part.shape[1:]), model.encode(blank))
    states = np.asarray(_states(model, params, Inputs(missing, blank.lengths), jax.random.split(state_key, count)))
    tokens = _emitted(model.emission, params.emission, token_key, states, blank, [])
    labels = Column(list(model.task.label_names), np.asarray(model.task.label_of(jnp.asarray(states.ravel())))).tolist()
    drawn = Dataset(tokens, labels, lengths=blank.lengths)
    return drawn.replace(covariates=blank.covariates, covariate_names=blank.covariate_names)


def forecast(
    model: HMM,
    params: HMMParams,
    data: Dataset,
    filtered: np.ndarray,
    steps: int,
    covariates: Any,
    paths: int,
    seed: int,
) -> list[Forecast]:
    """From the filtered states [tokens, K]."""
    if steps < 1 or paths < 1:
        raise InputError(f"a forecast needs at least 1 step and 1 path, not {steps} and {paths}")
    if model.end:
        raise InputError("a forecast is for an HMM without end probabilities")
    if not data.lengths.all():
        raise InputError(f"{data.where(int(data.lengths.argmin()))}: is empty, so there is nothing to go on from")
    if covariates is None and any(design.places for design in estimation.parts_of(model, Design)):
        raise InputError(f"{data.where(0)}: a forecast needs `covariates` for the {steps} step(s) ahead")
    ahead, forecasts = _blank(len(data), steps, covariates), []
    for number, end in enumerate(data.offsets[1:]):
        own, key = ahead[[number]], jax.random.fold_in(jax.random.key(seed), number)
        state_key, key = jax.random.split(key)
        transitions = _chain(model, params, _after(data, end - 1, own))[1][1:]
        chances, states = _ahead(filtered[end - 1], transitions, jax.random.split(state_key, paths))
        known = data.numbers()[max(data.offsets[number], end - _lags(model.emission)) : end]
        past = [np.tile(row, (paths, 1)) for row in known.astype(float)]
        drawn = _emitted(model.emission, params.emission, key, np.asarray(states), own[np.zeros(paths, int)], past)
        samples = np.ma.filled(drawn.astype(float), np.nan).reshape(paths, steps, -1)
        forecasts.append(Forecast(np.asarray(model.task.to_labels(chances)), samples))
    return forecasts


def pseudo_residuals(model: HMM, params: HMMParams, data: Dataset, filtered: np.ndarray) -> np.ndarray:
    """[tokens, D]: the normal quantile of each value's place in the distribution that the steps before it predict."""
    start, transitions = _chain(model, params, data)
    predicted = np.einsum("ni,nij->nj", np.roll(filtered, 1, 0), transitions)
    predicted = np.where((steps_of(data) == 0)[:, None], start, predicted)
    places = np.einsum("nk,nkd->nd", predicted, model.emission.cdf(params.emission, model.emission.encode(data)))
    return scipy.special.ndtri(np.clip(places / predicted.sum(1, keepdims=True), 1e-12, 1 - 1e-12))


def _blank(count: int, length: int, covariates: Any) -> Dataset:
    """Examples whose values are all missing. One array of `length` rows serves them all."""
    is_one = hasattr(covariates, "__array__") and np.ndim(covariates) < 3 and np.shape(covariates)[:1] == (length,)
    covariates = [covariates] * count if is_one else covariates
    return Dataset(Column.full(count * length), lengths=[length] * count, covariates=covariates)


def _part(data: Dataset, tokens: np.ndarray, lengths: Any) -> Dataset:
    """Blank examples with the covariates of these tokens."""
    covariates = None if data.covariates is None else data.covariates[tokens]
    blank = Dataset(Column.full(len(tokens)), lengths=lengths)
    return blank.replace(covariates=covariates, covariate_names=data.covariate_names)


def _after(data: Dataset, token: int, ahead: Dataset) -> Dataset:
    """One blank example: that token, whose covariates may govern the transition out of it, and the steps ahead."""
    last, length = _part(data, np.array([token]), [1]), ahead.token_count + 1
    if ahead.covariates is None:
        return _blank(1, length, None)
    if last.covariate_names and ahead.covariate_names:  # those that the model does not read may be left out
        places = column_places(last.covariate_names, ahead.covariate_names, data.where_token(token))
        last = last.replace(covariates=last.covariate_values[:, places], covariate_names=ahead.covariate_names)
    return _part(last + ahead, np.arange(length), [length])


def _chain(model: HMM, params: HMMParams, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """For each token, the start [K] if it is a first step, and the transitions [K, K] into it."""
    encoded = {name: part.encode(data) for name, part in model.subcomponents.items() if name != "emission"}
    start, transitions = (np.asarray(part, float) for part in _probabilities(model, params, Parts(None, **encoded)))
    shape = (data.token_count, model.state_count)
    return np.broadcast_to(start, shape), np.broadcast_to(transitions, (*shape, model.state_count))


@jax.jit
def _probabilities(model: HMM, params: HMMParams, tokens: Parts) -> tuple:
    return jnp.exp(model.log_start(params, tokens)), jnp.exp(model.log_transition(params, tokens))


@jax.jit
def _states(model: HMM, params: HMMParams, missing: Inputs, keys: Array) -> Array:
    """[examples, steps]. Where every token is missing, the model's structure is its distribution of the states."""
    return jax.vmap(lambda inputs, key: model.structure(params, inputs).sample(key))(missing, keys)


@jax.jit
def _ahead(last: Array, transitions: Array, keys: Array) -> tuple[Array, Array]:
    """The probabilities [steps, K] of the states after the `last` ones [K], and a path [steps] for each key."""
    unary = jnp.zeros((len(transitions) + 1, len(last)))
    chain = Chain(unary, logspace.log(transitions), logspace.log(last), kernel="log")
    return chain.filtered()[1:], jax.vmap(chain.sample)(keys)[:, 1:]


def _emitted(emission: Emission, params: PyTree, key: Any, states: np.ndarray, blank: Dataset, past: list) -> Any:
    """A token for each of the states [paths, steps], end to end. `past` has the values [paths, D] of earlier steps.

    With lags, each step is encoded from a short window of those before it, so this works for any mix of emissions.
    """
    (paths, steps), lags = states.shape, _lags(emission)
    if not lags:
        return emission.decode(jax.device_get(_draw(emission, params, key, 0, states.ravel(), emission.encode(blank))))
    rows, drawn, on_device = list(past), [], jax.device_put(emission)
    for step in range(steps):
        width = min(len(rows), lags) + 1
        window = _part(blank, np.repeat(np.arange(paths) * steps + step, width), np.full(paths, width))
        if rows:  # the past may have further columns, which the emission does not read
            recent = [row[:, : rows[-1].shape[1]] for row in rows[-lags:]]
            numbers = np.stack([*recent, np.full_like(rows[-1], np.nan)], 1)
            window = window.replace(observations=numbers.reshape(paths * width, -1))
        tokens = jax.tree.map(lambda part, width=width: part[width - 1 :: width], emission.encode(window))
        drawn.append(emission.decode(jax.device_get(_draw(on_device, params, key, step, states[:, step], tokens))))
        rows.append(in_columns(drawn[-1], emission.columns))
    return np.ma.stack(drawn, 1).astype(float).reshape(paths * steps, -1)


@jax.jit
def _draw(emission: Emission, params: PyTree, key: Any, step: int, states: Any, tokens: PyTree) -> PyTree:
    return emission.sample_given(params, jax.random.fold_in(key, step), states, tokens)


def _lags(emission: Emission) -> int:
    return max((design.lags for design in estimation.parts_of(emission, Design)), default=0)
