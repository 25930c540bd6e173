"""A model's weights, by name."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.crf import CRF
from emjax.models.emissions import LogLinear
from emjax.models.hmm import HMM
from emjax.models.votes.with_text import VotesAndText


def state_names(model: Model) -> list[str]:
    """Each state's label, numbered as in "NOUN/2" if the label has several states."""
    labels = [str(model.task.label_names[label]) for label in model.state_labels or range(model.state_count)]
    if model.task.states_are_labels:
        return labels
    numbers = defaultdict(lambda: itertools.count(1))
    return [f"{label}/{next(numbers[label])}" for label in labels]


def top_features(model: Model, params: Params, count: int) -> dict[str, list[tuple[str, float]]]:
    if isinstance(model, VotesAndText):
        return top_features(model.text, params.text, count)
    if isinstance(model, HMM) and isinstance(model.emission, LogLinear):
        names, weights = model.emission.feature_names, params.emission.weights
    elif isinstance(model, CRF) and (named := model.encoder.feature_weights(params.encoder)):
        names, weights = named
    else:
        raise InputError(f"this {type(model).__name__} has no named features")
    return {
        state: [(names[row], float(column[row])) for row in np.argsort(-column)[:count]]
        for state, column in zip(state_names(model), np.asarray(weights)[: len(names)].T, strict=True)
    }


def transitions(model: Model, params: Params) -> np.ndarray:
    """[previous, next]: probabilities for a generative model, else scores; NaN for a transition that breaks a span."""
    if isinstance(model, VotesAndText):
        return transitions(model.text, params.text)
    table = params.get("transition") if isinstance(params, Mapping) else getattr(params, "transition", None)
    if table is None or not model.ordered:
        raise InputError(f"this {type(model).__name__} has no transitions")
    if isinstance(model, HMM) and model.transition is not None:
        raise InputError("this HMM's transitions depend on covariates, so they are no one table; see its `summary`")
    return np.where(True if model.allowed_transitions is None else model.allowed_transitions[:-1, :-1], table, np.nan)


def top_transitions(model: Model, params: Params, count: int) -> list[tuple[str, str, float]]:
    scores, names = transitions(model, params), state_names(model)
    pairs = np.argwhere(~np.isnan(scores))
    return sorted(((names[i], names[j], float(scores[i, j])) for i, j in pairs), key=lambda each: -each[2])[:count]
