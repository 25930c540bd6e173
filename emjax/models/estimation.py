"""What M-steps are made of: counting, normalising, and Newton's method for parameters that have no formula."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.errors import InputError, unknown_name
from emjax.module import PyTree
from emjax.structures import logspace

matmul = partial(jnp.matmul, precision="highest")


def ratio(numerator: Array, denominator: Array, otherwise: ArrayLike) -> Array:
    """The quotient, or `otherwise` where there is nothing to divide by, as for a state that nobody visits."""
    empty = denominator < 1e-30
    return jnp.where(empty, otherwise, numerator / jnp.where(empty, 1, denominator))


def frequencies(counts: Array, current: Array, axis: int = -1) -> Array:
    """Normalised counts. A probability that is 0 now is a structural zero, and stays 0 whatever the prior."""
    counts = jnp.where(current > 0, counts, 0)
    return ratio(counts, counts.sum(axis, keepdims=True), current)


def log_dirichlet(pseudo_counts: ArrayLike, probabilities: Array) -> Array:
    """The log prior under which adding `pseudo_counts` gives the best estimate."""
    return (pseudo_counts * logspace.or_zero(logspace.log(probabilities))).sum()


def logits(probabilities: Array) -> Array:
    """Numbers that gradient descent may move freely. A structural zero gets 0, which `from_logits` ignores."""
    return logspace.or_zero(logspace.log(probabilities))


def from_logits(logits: Array, current: Array) -> Array:
    """Distributions over the last axis, which keep the structural zeros of `current`."""
    return jax.nn.softmax(logits, where=current > 0)


def shifted(probabilities: Array, steps: Array) -> Array:
    """Distributions over the last axis, with `steps` added to their logits."""
    return from_logits(logits(probabilities) + steps, probabilities)


def parts_of(module: PyTree, kind: type) -> list[Any]:
    """The outermost components of this kind in a model or an emission."""
    return [part for part in jax.tree.leaves(module, lambda node: isinstance(node, kind)) if isinstance(part, kind)]


def weighted_sums(posteriors: Array, values: Array) -> Array:
    """[K, D]: for each state, the values [N, D] weighted by its posteriors [N, K]."""
    return jnp.einsum("rnk,rnd->rkd", _in_runs(posteriors), _in_runs(values), precision="highest").sum(0)


def averages(values: Array, posteriors: Array | None = None, otherwise: float = 0) -> Array:
    """[K, D]: each state's mean of the values [N, D] that are not NaN. Without posteriors there is one state."""
    posteriors, missing = jnp.ones((len(values), 1)) if posteriors is None else posteriors, jnp.isnan(values)
    totals = weighted_sums(posteriors, jnp.where(missing, 0, values))
    return ratio(totals, weighted_sums(posteriors, ~missing), otherwise)


def sum_over_runs(term: Callable[..., PyTree], *arrays: Array) -> PyTree:
    """The sum of `term` over runs of the tokens. It gets each array [N, D] as [D, run], where any D vectorises."""
    return sum_of(term, *(_in_runs(rows).mT for rows in arrays))


def _in_runs(rows: Array) -> Array:
    """[runs, run, D], padded with zeros. A run is short enough for a matrix product to sum it accurately."""
    run = min(len(rows), logspace.LONGEST_SUM)
    return jnp.pad(rows, ((0, -len(rows) % run), (0, 0))).reshape(-(-len(rows) // run), run, rows.shape[1])


def sum_of(term: Callable[..., PyTree], *arrays: Array, unroll: int = 1) -> PyTree:
    """The sum of `term` over the leading axis of the arrays. XLA would write out every term of a `sum` first."""

    def add(total: PyTree, entries: tuple) -> tuple:
        return jax.tree.map(jnp.add, total, term(*entries)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, *(array[0] for array in arrays)))
    # The barriers keep the work from being fused into its neighbours, and so repeated or left unvectorised.
    return jax.lax.optimization_barrier(
        jax.lax.scan(add, zeros, jax.lax.optimization_barrier(arrays), unroll=unroll)[0]
    )


def count_symbols(posteriors: Array, ids: Array, symbols: int) -> Array:
    """[symbols, K]: the posteriors [N, K] summed by id. A negative id is skipped."""
    run = max(logspace.LONGEST_SUM, 4 * symbols)  # so that the partial tables are smaller than the posteriors
    return jax.ops.segment_sum(posteriors, ids, symbols, bucket_size=run if len(ids) > run else None)


def free_entries(probabilities: Any, axis: int = -1) -> int:
    """The degrees of freedom of a table of distributions."""
    return int(np.maximum((np.asarray(probabilities) > 0).sum(axis) - 1, 0).sum())


def check_distributions(name: str, probabilities: Any, axis: int = -1) -> None:
    probabilities = np.asarray(probabilities, float)
    if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis), 1, atol=1e-3):
        raise InputError(f"{name} must be probabilities that sum to 1 along axis {axis % probabilities.ndim}")


def checked_names(fixed: str | Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """The names of the parameters to hold fixed."""
    names = (fixed,) if isinstance(fixed, str) else tuple(fixed)
    for name in names:
        if name not in known:
            raise InputError(unknown_name("parameter", name, known))
    return names


def check_prior(prior: Any) -> None:
    if not 0 <= prior < np.inf:
        raise InputError(f"a prior is a number of pseudo-counts, at least 0, not {prior}")


def climb(propose: Callable[[Array], tuple[Array, Array]], start: Array, trials: int) -> Array:
    """The best point of a search that tries half of any step that loses. `propose` gives a point's value and a step.

    The values broadcast against the point, so that separate problems can be searched together.
    """

    def advance(_: Array, search: tuple) -> tuple:
        best, highest, step = search
        value, next_step = propose(best + step)
        accepted, rejected = (best + step, value, next_step), (best, highest, step / 2)
        return jax.tree.map(partial(jnp.where, value >= highest), accepted, rejected)

    return jax.lax.fori_loop(0, trials, advance, (start, jnp.full_like(start, -jnp.inf), jnp.zeros_like(start)))[0]


class Coefficients(NamedTuple):
    """Parameters that are free of constraints and of units."""

    values: Any  # [..., Q]: the leading axes are separate problems, such as states


class Quadratic(NamedTuple):
    """The expected log-likelihood near the current coefficients."""

    gradient: Array  # [..., Q]
    curvature: Array  # [..., Q, Q]: minus the Hessian


class Newton:
    """An M-step of one step of Newton's method, as in the EM gradient algorithm.

    The gradient and the curvature of the expected log-likelihood add up over blocks, as counts do. So a `Quadratic`
    serves as the statistics, and every learner that needs a closed form takes such a component too.
    A step may overshoot. `fit` then goes back part of the way, so that batch EM still never loses.
    """

    prior: float  # the precision of a normal prior on each coefficient

    def m_step(self, params: Coefficients, statistics: Quadratic) -> Coefficients:
        return Coefficients(params.values + self.newton_step(params, statistics))

    def newton_step(self, params: Coefficients, statistics: Quadratic) -> Array:
        gradient = statistics.gradient - self.prior * params.values
        curvature = statistics.curvature + self.prior * jnp.eye(gradient.shape[-1])
        unit = (abs(jnp.diagonal(curvature, axis1=-2, axis2=-1)) + 1e-6) ** -0.5
        sizes, axes = jnp.linalg.eigh(curvature * unit[..., None] * unit[..., None, :])
        # Where the function bends upwards, the size of the bend still says how far to go.
        along = (axes * (unit * gradient)[..., None]).sum(-2) / jnp.maximum(abs(sizes), 1e-5)
        step = unit * (axes * along[..., None, :]).sum(-1)
        # With a log or logit link the curvature may grow exponentially along a step, so a long one is cut to its log.
        length = jnp.sqrt((step**2).sum(-1, keepdims=True) + 1e-12)
        return step * jnp.log1p(length) / length

    def recentre(self, statistics: Quadratic, old: Coefficients, new: Coefficients) -> Quadratic:
        change = (statistics.curvature * (new.values - old.values)[..., None, :]).sum(-1)
        return statistics._replace(gradient=statistics.gradient - change)

    def log_prior(self, params: Coefficients) -> Array:
        return -0.5 * self.prior * (params.values**2).sum()

    def trainable(self, params: Coefficients) -> Coefficients:
        return params

    def shifted(self, params: Coefficients, steps: Coefficients) -> Coefficients:
        return Coefficients(params.values + steps.values)
