"""A model's parameters by name: its highest weights, and for an HMM all of them with their standard errors."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from emjax import display
from emjax.constraints.constrained import Precision
from emjax.data.batch import Batch
from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.learners.methods.em import log_likelihood
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.crf import CRF
from emjax.models.emissions import LogLinear
from emjax.models.hmm import HMM, HMMParams
from emjax.models.votes.with_text import VotesAndText
from emjax.runtime.preparation import to_batch

MOST_PARAMETERS = 1000  # each costs a pass over the data
FLAT = 1e-2  # a curvature under this means a standard error of over 10, in logits, logs or standard deviations
INVOLVED = 0.05  # the share of an estimate's gradient that may lie in flat directions
SHORT = 0.5  # nats that one Newton step may promise at a maximum; a prior moves the estimates by about that much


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
        names, weights = named[0], model.pooled(named[1])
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


class Estimate(NamedTuple):
    """A parameter in the data's units. Its standard error is 0 if it was fixed, and NaN if the data gives none."""

    name: str
    value: float
    standard_error: float


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Fitted.summary` gives. It prints as a table, and `summary[name]` is one `Estimate`.

    Attributes:
        estimates: every parameter; `pandas.DataFrame(summary.estimates)` works.
        covariance: of the estimates, in their order.
        notes: what a reader must know, such as that the Hessian is singular.
    """

    estimates: Sequence[Estimate]
    covariance: np.ndarray
    log_likelihood: float
    free_parameters: int
    aic: float
    bic: float
    notes: Sequence[str]

    def __getitem__(self, name: str) -> Estimate:
        if name not in (named := {estimate.name: estimate for estimate in self.estimates}):
            raise InputError(unknown_name("parameter", name, named))
        return named[name]

    def __repr__(self) -> str:
        return "\n".join([self._caption(), display.text_table(*self._cells()), *self.notes])

    def _repr_html_(self) -> str:
        return display.html_table(*self._cells(), caption=" ".join([f"{self._caption()}.", *self.notes]))

    def _caption(self) -> str:
        fit = f"log-likelihood {self.log_likelihood:.3f}, {display.counted(self.free_parameters, 'free parameter')}"
        return f"{fit}, AIC {self.aic:.3f}, BIC {self.bic:.3f}"

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        def error(value: float) -> str:
            return "-" if np.isnan(value) else f"{value:.4g}" if value else "fixed"

        rows = [[name, f"{value:.6g}", error(spread)] for name, value, spread in self.estimates]
        return ["parameter", "estimate", "standard error"], rows


def summarise(
    model: HMM, params: HMMParams, data: Dataset, rules: Sequence[Any], precision: Precision, free_parameters: int
) -> Summary:
    """The observed information is taken in float64, in coordinates without units; the delta method carries it over."""
    if free_parameters > MOST_PARAMETERS:
        raise InputError(f"a summary is for at most {MOST_PARAMETERS:,} parameters, not {free_parameters:,}")
    with jax.enable_x64():
        params = jax.tree.map(lambda part: np.asarray(part, float), model.working(params))
        origin, unflatten = ravel_pytree(jax.tree.map(np.zeros_like, params))
        names: list[str] = []

        def estimates(steps: Array) -> tuple[Array, Array]:
            named = _named(model, model.shifted(params, unflatten(steps)), _column_names(data))
            names[:] = named
            return (jnp.stack(list(named.values())),) * 2

        jacobian, values = map(np.asarray, jax.jit(jax.jacfwd(estimates, has_aux=True))(origin))
        batch = to_batch(model, data, constraints=rules, precision=precision)
        arguments = jax.device_put((model.replace(kernel="log", initialiser=None), params, batch))
        used = np.flatnonzero(jacobian.any(0))
        columns = [jax.device_get(_curvature(*arguments, direction)) for direction in np.eye(len(origin))[used]]
        value, gradient, _ = columns[0] if columns else jax.device_get(_curvature(*arguments, origin))
    information = -np.array([column[2][used] for column in columns]).reshape(len(used), len(used))
    if not (np.isfinite(value) and np.isfinite(information).all()):
        raise InputError("the likelihood of this data, or its Hessian, is not finite")
    covariance, notes = _covariance(information, gradient[used], jacobian[:, used], names)
    rows = zip(names, values.tolist(), np.sqrt(covariance.diagonal()).tolist(), strict=True)
    aic, bic = (float(price * free_parameters - 2 * value) for price in (2, np.log(data.weights @ data.lengths)))
    return Summary([Estimate(*row) for row in rows], covariance, float(value), free_parameters, aic, bic, notes)


@jax.jit
def _curvature(model: HMM, params: HMMParams, batch: Batch, direction: Array) -> tuple[Array, Array, Array]:
    """The log-likelihood, its gradient, and the Hessian times a direction."""
    origin, unflatten = ravel_pytree(jax.tree.map(jnp.zeros_like, params))
    slope: Callable = jax.value_and_grad(lambda x: log_likelihood(model, model.shifted(params, unflatten(x)), batch))
    (value, gradient), (_, change) = jax.jvp(slope, (origin,), (direction,))
    return value, gradient, change


def _covariance(
    information: np.ndarray, gradient: np.ndarray, jacobian: np.ndarray, names: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Some directions are flat by construction, as that of all a row's logits. No estimate depends on those."""
    sizes, axes = np.linalg.eigh((information + information.T) / 2)
    is_flat, along = sizes < FLAT, jacobian @ axes
    is_lost = np.linalg.norm(along[:, is_flat], axis=1) > INVOLVED * np.linalg.norm(along, axis=1)
    root = np.where(is_lost[:, None], np.nan, along * np.where(is_flat, np.inf, sizes) ** -0.5)
    notes = []
    if is_lost.any():
        lost = display.listed((name for name, lost in zip(names, is_lost, strict=True) if lost), int(is_lost.sum()))
        cause = "they are at the edge of their range, or the data does not determine them"
        notes.append(f"The Hessian is singular, so there is no standard error for {lost}: {cause}.")
    if sizes.min(initial=0) < -1 or ((gradient @ axes)[~is_flat] ** 2 / sizes[~is_flat]).sum() / 2 > SHORT:
        notes.append("These parameters are not at a maximum of this data's likelihood, so the errors may be wrong.")
    return root @ root.T, notes


def _named(model: HMM, params: HMMParams, columns: Sequence[str]) -> dict[str, Array]:
    states = state_names(model)

    def by_state(name: str, values: Array) -> dict[str, Array]:
        return {f"{name}[{state}]": value for state, value in zip(states, values, strict=True)}

    found = {}
    for name, values in model.emission.estimates(params.emission, columns).items():
        found |= by_state(name, values) if values.ndim else {name: values}
    if model.transition is not None:
        found |= model.transition.estimates(params.transition, states)
    elif model.ordered:
        pairs = zip(itertools.product(states, states), params.transition.ravel(), strict=True)
        found |= {f"transition[{previous}->{following}]": value for (previous, following), value in pairs}
    has_own_start = "start" in model.subcomponents
    found |= model.start.estimates(params.start, states) if has_own_start else by_state("start", params.start)
    return found | by_state("end", params.end) if model.end else found


def _column_names(data: Dataset) -> list[str]:
    width = data.numbers().shape[1] if data.kind == "numbers" else 1
    return data.feature_names or (["y"] if width == 1 else [f"y{column}" for column in range(width)])
