"""The gradient M-step that updates after each block, and only the rows of a feature table that the block reads."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from emjax import optimisation
from emjax.data.batch import Blocks
from emjax.data.block import Block
from emjax.errors import InputError
from emjax.learners.methods.gradient import Gradient
from emjax.learners.steps import EStep, Info, Pass, Update
from emjax.models import sparse
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import Module, PyTree, static

LEAST_UPDATES = 25  # in an iteration, so that a tiny data set is visited several times

# The rows that a minibatch reads are padded to one of these sizes, so that few programs are compiled.
TABLE_SIZES = np.ceil(2 ** np.arange(8, 30, 0.5)).astype(np.int32)


class Lookups(Module):
    """How the minibatches read a table."""

    counts: Array  # how often each row is read in an epoch
    most_rows: int | None = static()  # a bound on the rows that one minibatch reads, or None under `jit`

    @classmethod
    def of(cls, table: sparse.Table, batch: Blocks) -> Self:
        counts, too_small = batch.sum(_count_lookups, table)
        is_traced = isinstance(too_small, jax.core.Tracer)
        return cls(counts, None if is_traced else int(TABLE_SIZES[np.count_nonzero(too_small)]))


class Descending(NamedTuple):
    """What changes with each update."""

    trainable: PyTree
    optimiser_state: optax.OptState
    lag: PyTree  # the sum of each change times its time, from which the average follows (Daumé 2006); or None
    updates: Array


class Minibatch(Gradient, kw_only=True):
    """An update for each block of about `tokens` tokens. The default optimiser is the model's own.

    Args:
        epochs: passes over the data in each iteration.
        average: whether the result is the mean of all the parameters visited.
        sparse: whether to update only the rows of a feature table that the minibatch touches. By default only the
            model's own optimiser does, since momentum and weight decay would then skip the other rows.
        warm_up: the iterations of a start stage that `fit` runs first, with the labels completed anew for each update.
            There is none if `fit` is given `params`, or starts from the supervised model.
    """

    tokens: int = static(default=1200)
    epochs: int = static(default=1)
    average: bool = static(default=False)
    sparse: bool | None = static(default=None)
    warm_up: int = static(default=0)
    usual_iterations: int = static(default=0, repr=False)

    @property
    def iterations(self) -> int:
        return self.usual_iterations

    @property
    def minibatch_tokens(self) -> int:
        return self.tokens

    def suited_to(self, model: Model) -> Self:
        optimiser = self.optimiser or model.descent.optimiser
        by_rows = self.optimiser is None if self.sparse is None else self.sparse
        suited = super().suited_to(model)
        return suited.replace(optimiser=optimiser, sparse=by_rows, usual_iterations=model.descent.iterations)

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        descending = self._initial_state(model, params)
        if optax.tree.get(descending.optimiser_state, "grad") is not None:
            raise InputError("a line search needs the same objective at every step, so use it with FullBatch")
        tables = sparse.find(descending.trainable, sparse.Table) if self.sparse else []
        return params, (descending, Lookups.of(tables[0], batch) if tables else None)

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        (descending, lookups), tokens = optimiser_state, batch.summary.tokens
        epochs = max(self.epochs, -(-LEAST_UPDATES // batch.summary.blocks))
        carry = descending, np.zeros((), tokens.dtype)
        descending, total = batch.sweep(_descend, carry, context.iteration, epochs, self, context, lookups, tokens)
        params, info = self._result(context, descending, total, epochs)
        return params, (descending, lookups), info

    @jax.jit
    def _initial_state(self, model: Model, params: Params) -> Descending:
        assert self.optimiser is not None
        trainable = model.trainable(params)
        lag = optax.tree.zeros_like(trainable) if self.average else None
        return Descending(trainable, self.optimiser.init(trainable), lag, jnp.zeros((), jnp.int32))

    @jax.jit
    def _result(self, context: Pass, descending: Descending, total: Array, epochs: int) -> tuple[Params, Info]:
        model, start, data_term = context.model, context.params, total / epochs
        trainable, _, lag, updates = descending
        trainable = optax.tree.add_scale(trainable, -1 / updates, lag) if self.average else trainable
        objective = data_term - self.penalty(model.trainable(start), context)
        return model.with_trainable(start, trainable), Info(objective, data_term)


class UnitSteps(Minibatch, kw_only=True):
    """The perceptron's updates: SGD with a step of 1. A network would diverge, so it keeps its own optimiser."""

    def suited_to(self, model: Model) -> Self:
        if self.optimiser is None and model.descent.linear:
            self = self.replace(optimiser=optimisation.shared("sgd", 1.0))
        return Minibatch.suited_to(self, model)


def _descend(
    carry: tuple, block: Block, step: Minibatch, context: Pass, lookups: Lookups | None, tokens: Array
) -> tuple:
    """One update. With `lookups`, it gathers the rows that the block reads, updates those, and scatters them back."""
    assert step.optimiser is not None
    whole, total = carry
    context = context._replace(key=jax.random.fold_in(context.key, whole.updates))
    share = block.tokens / tokens
    local, descending, row_shares = block, whole, None
    if lookups is not None:
        local, rows = sparse.localise(block, len(lookups.counts), lookups.most_rows)
        descending = sparse.gather(whole, rows)
        # A row's penalty is divided among its lookups, so that it is applied exactly once in an epoch.
        row_shares = _occurrences(sparse.all_ids(local), len(rows)) / sparse.take(lookups.counts, rows, 1)

    def objective(trainable: PyTree) -> tuple[Array, Array]:
        loss, reported = step.block_loss(trainable, local, context, block)
        if row_shares is not None:
            trainable = sparse.scale(trainable, jnp.sqrt(row_shares / share))
        return loss + share * step.penalty(trainable, context), reported

    gradient, reported = jax.lax.optimization_barrier(jax.grad(objective, has_aux=True)(descending.trainable))
    change, state = step.optimiser.update(gradient, descending.optimiser_state, descending.trainable)
    lag = optax.tree.add_scale(descending.lag, descending.updates, change) if step.average else None
    descending = Descending(optax.apply_updates(descending.trainable, change), state, lag, descending.updates + 1)
    return descending if lookups is None else sparse.scatter(whole, rows, descending), total + reported


def _count_lookups(block: Block, table: sparse.Table) -> tuple[Array, Array]:
    """How often the block, with its padding, reads each row; and which `TABLE_SIZES` cannot hold the rows it reads."""
    counts = _occurrences(sparse.all_ids(block), len(table.rows))
    return counts, ((counts > 0).sum() > TABLE_SIZES).astype(counts.dtype)


def _occurrences(ids: Array, rows: int) -> Array:
    return jax.ops.segment_sum(jnp.ones(len(ids)), ids, rows)
