"""Counting and normalising, for closed-form M-steps."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.errors import InputError, unknown_name
from emjax.module import PyTree
from emjax.structures import logspace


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


def shifted_chance(chances: Array, steps: Array) -> Array:
    """Probabilities with `steps` added to their log odds."""
    return chances * jnp.exp(steps) / (1 + chances * jnp.expm1(steps))


def parts_of(module: PyTree, kind: type) -> list[Any]:
    """The outermost components of this kind in a model or an emission."""
    return [part for part in jax.tree.leaves(module, lambda node: isinstance(node, kind)) if isinstance(part, kind)]


def weighted_sums(posteriors: Array, values: Array) -> Array:
    """[K, D]: for each state, the values [N, D] weighted by its posteriors [N, K]."""

    def in_runs(rows: Array) -> Array:
        return jnp.pad(rows, ((0, -len(rows) % run), (0, 0))).reshape(-1, run, rows.shape[1])

    run = min(len(values), logspace.LONGEST_SUM)
    return jnp.einsum("rnk,rnd->rkd", in_runs(posteriors), in_runs(values), precision="highest").sum(0)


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
