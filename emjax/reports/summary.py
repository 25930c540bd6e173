"""A fitted HMM's parameters by name, with standard errors from the observed information."""

from collections.abc import Callable, Sequence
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
from emjax.models.hmm import HMM, HMMParams
from emjax.reports.weights import state_names
from emjax.runtime.preparation import to_batch

MOST_PARAMETERS = 1000  # each costs a pass over the data
FLAT = 1e-2  # a curvature under this means a standard error of over 10, in logits, logs or standard deviations
INVOLVED = 0.05  # the share of an estimate's gradient that may lie in flat directions
SHORT = 0.5  # nats that one Newton step may promise at a maximum; a prior moves the estimates by about that much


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
    """The Hessian is taken in float64, in coordinates without units, and carried over by the delta method."""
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
    states, found = state_names(model), {}
    for name, values in model.emission.estimates(params.emission, columns).items():
        found |= (
            {f"{name}[{s}]": each for s, each in zip(states, values, strict=True)} if values.ndim else {name: values}
        )
    if model.transition is not None:
        found |= model.transition.estimates(params.transition, states)
    elif model.ordered:
        found |= {
            f"transition[{states[i]}->{states[j]}]": params.transition[i, j] for i, j in np.ndindex(2 * (len(states),))
        }
    if "start" in model.subcomponents:
        found |= model.start.estimates(params.start, states)
    for name in ["start"] * ("start" not in model.subcomponents) + ["end"] * model.end:
        found |= {f"{name}[{state}]": each for state, each in zip(states, getattr(params, name), strict=True)}
    return found


def _column_names(data: Dataset) -> list[str]:
    width = data.numbers().shape[1] if data.kind == "numbers" else 1
    return data.feature_names or (["y"] if width == 1 else [f"y{column}" for column in range(width)])
