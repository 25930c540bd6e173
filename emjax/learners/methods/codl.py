"""Constraint-driven learning (Chang, Ratinov and Roth 2007). It starts from the supervised model, and repeats:

E-step: complete each example with its k best labellings under the rules (`TopK`), those that have the highest

    score(y) - sum_r penalty_r * violations_r(y).

No rule appears in this file: `EStep.__call__` multiplies them into the structure before `complete` gets it.

M-step: retrain on the completed examples with any M-step, and mix the supervised model back in (`Blended`),

    params = weight * supervised + (1 - weight) * retrained,

so that much unlabelled data cannot outweigh the few labels. `Learner.update_for` puts the M-step inside `Blended`. The
supervised model is whatever parameters the learner starts from; `fit` trains them in an earlier stage.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from emjax.data.batch import Blocks
from emjax.data.block import Bound, Example
from emjax.learners.methods.em import Hard
from emjax.learners.steps import Completion, EStep, MStep, Pass, Update
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import PyTree, static
from emjax.structures import Structure, logspace


class TopK(Hard):
    """Q is uniform over the `k` best labellings."""

    exact: ClassVar[bool] = False

    k: int = static(default=1)

    def packable(self, bounds: tuple[Bound, ...]) -> bool:
        return False

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        if example.targets is not None:
            return super().complete(model, structure, example)
        labellings, scores = structure.top_k(self.k)
        counted = (scores > -jnp.inf).at[0].set(True)  # the first always counts, so an impossible example gives -inf
        weights = counted / counted.sum()
        indicators = jax.vmap(structure.indicators)(labellings)
        marginals = jax.tree.map(lambda part: jnp.tensordot(weights, part, 1, precision="highest"), indicators)
        return Completion(marginals, logspace.times(weights, scores).sum())


class Blended(MStep):
    """Another M-step, whose result is mixed with the parameters that the learner started from."""

    inner: MStep
    supervised_weight: float = 0.1

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        start, inner_state = self.inner.init(model, params, batch, complete, key)
        return start, (params, inner_state)

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        supervised, inner_state = optimiser_state
        retrained, inner_state, info = self.inner.update(context, inner_state, batch)
        return _mix(supervised, retrained, self.supervised_weight), (supervised, inner_state), info

    def check(self, model: Model, batch: Blocks) -> None:
        self.inner.check(model, batch)

    @property
    def packable(self) -> bool:
        return self.inner.packable

    @property
    def probabilistic(self) -> bool:
        return self.inner.probabilistic

    @property
    def iterations(self) -> int:
        return self.inner.iterations

    @property
    def minibatch_tokens(self) -> int | None:
        return self.inner.minibatch_tokens


_mix = jax.jit(optax.incremental_update)  # (a, b, weight) -> weight * a + (1 - weight) * b
