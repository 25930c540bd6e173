"""The hidden Markov model.

Baum-Welch is three of its methods. `structure` makes a chain, whose marginals are the E-step; `statistics` sums those
into expected counts; and `m_step` normalises the counts.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Batch, with_weight
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.base import ChainModel
from emjax.models.emissions import Emission, usual_emission
from emjax.models.emissions.base import check_are_emissions, check_order_free
from emjax.models.estimation import frequencies
from emjax.models.starts import Initialiser
from emjax.module import PyTree, scratch, static
from emjax.structures import Chain, ChainScores, logspace


class HMMParams(NamedTuple):
    """Probabilities, or their expected counts. With `end`, a row of `transition` and its `end` together sum to 1."""

    start: Any  # [K]
    transition: Any  # [K, K], indexed [previous, next]
    emission: PyTree
    end: Any = None  # [K]


class HMM(ChainModel):
    """P(x, y) = start[y_1] * prod_t transition[y_t-1, y_t] * prod_t P(x_t | y_t) * end[y_T] (Rabiner 1989).

    On examples of length one it is a mixture model whose weights are `start`.

    Args:
        states: as for `Model`, like `labels`, `substates` and `ordered`.
        emission: P(x_t | y_t). By default `Categorical` for words and for one column of integers, else `Gaussian`.
        prior: pseudo-counts for each start, transition and end.
        end: whether the model also says where a sequence stops.
        fixed: which of "start", "transition", "emission" and "end" keep their first values.
        kernel: as for `ChainModel`.
    """

    starts_from_labels: ClassVar[bool] = True
    starts_from_sample: ClassVar[bool] = True

    emission: Emission = None  # type: ignore[assignment]
    _: KW_ONLY
    prior: float = 0.1
    end: bool = static(default=False)
    fixed: Sequence[str] = static(default=())
    initialiser: Initialiser | None = scratch()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "fixed", estimation.checked_names(self.fixed, HMMParams._fields))

    # Baum-Welch

    def structure(self, params: HMMParams, inputs: Inputs) -> Chain:
        start, transition, end = jax.tree.map(logspace.log, (params.start, params.transition, params.end))
        if not self.ordered:  # each item of a bag is drawn afresh
            transition = jnp.broadcast_to(start, transition.shape)
        unary = self.emission.log_prob(params.emission, inputs.tokens)
        return self.chain(unary, transition, start, end, inputs.length)

    def statistics(self, params: HMMParams, inputs: Inputs, marginals: ChainScores) -> HMMParams:
        tokens, posteriors = jax.tree.map(lambda rows: jax.lax.collapse(rows, 0, 2), (inputs.tokens, marginals.unary))
        emission = None if "emission" in self.fixed else self.emission.statistics(params.emission, tokens, posteriors)
        end = marginals.end.sum(0) if self.end else None
        return HMMParams(marginals.start.sum(0), marginals.transition.sum(0), emission, end)

    def m_step(self, params: HMMParams, statistics: HMMParams) -> HMMParams:
        if "start" not in self.fixed:
            starts = statistics.start if self.ordered else statistics.start + statistics.transition.sum(0)
            params = params._replace(start=frequencies(starts + self.prior, params.start))
        if "transition" not in self.fixed and self.ordered:
            params = self._transition_m_step(params, statistics)
        if "emission" not in self.fixed:
            params = params._replace(emission=self.emission.m_step(params.emission, statistics.emission))
        return params

    def _transition_m_step(self, params: HMMParams, counts: HMMParams) -> HMMParams:
        if self.end and "end" in self.fixed:  # the transitions share what the end leaves
            going_on = params.transition.sum(1, keepdims=True)
            current = estimation.ratio(params.transition, going_on, 0)
            return params._replace(transition=going_on * frequencies(counts.transition + self.prior, current))
        return self._with_rows(params, frequencies(self._rows(counts) + self.prior, self._rows(params)))

    def log_prior(self, params: HMMParams) -> Array:
        markov_chain = jnp.append(params.start, self._rows(params))
        return estimation.log_dirichlet(self.prior, markov_chain) + self.emission.log_prior(params.emission)

    def _rows(self, params: HMMParams) -> Array:
        """What may follow each state: the next state and, in one more column, the end."""
        return jnp.column_stack([params.transition, params.end]) if self.end else params.transition

    def _with_rows(self, params: HMMParams, rows: Array) -> HMMParams:
        return params._replace(transition=rows[:, : len(rows)], end=rows[:, -1] if self.end else params.end)

    # Before training

    @property
    def subcomponents(self) -> dict[str, Emission]:
        return {"emission": self.emission}

    @property
    def packable(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> Self:
        estimation.check_prior(self.prior)
        if self.emission is not None:
            check_are_emissions(self.emission)
        if self.end and not self.ordered:
            raise InputError("a bag has no end")
        model = super().prepare(data)
        data = with_weight(data)
        evidence = model.task.evidence(data)
        emission = (self.emission or usual_emission(data)).prepare(data, evidence, np.array(model.state_labels))
        check_order_free(emission, data, model.state_count)
        suits_trials = emission.suits_trials(data) and type(self).init is HMM.init
        initialiser = Initialiser.of(data, model.task, evidence, suits_trials=suits_trials)
        return model.replace(emission=emission, initialiser=initialiser)

    def encode(self, data: Dataset) -> PyTree:
        return self.emission.encode(data)

    def init(self, key: Array, batch: Batch) -> HMMParams:
        """Start from the labels that there are, and cluster the data where there are none."""
        initialiser, states = self.initialiser or Initialiser(), self.state_count
        fixed = self.fixed if self.ordered else (*self.fixed, "transition")
        emission = self.emission.init(key, initialiser.for_emission(batch.sample, self.task, states, fixed))
        start, rows = initialiser.markov_chain(key, self.task, states, fixed, self.end)
        return self._with_rows(HMMParams(start, None, emission), rows)

    def starts(self, restart: int) -> list[Self]:
        variants = (self.initialiser or Initialiser()).variants(restart)
        return [self.replace(initialiser=variant) for variant in variants] or [self]

    def checked(self, params: HMMParams, batch: Batch) -> HMMParams:
        if getattr(params, "end", None) is not None and not self.end:
            raise InputError("params has end probabilities, so the model needs end=True")
        return super().checked(params, batch)

    def check(self, params: HMMParams) -> None:
        estimation.check_distributions("start", params.start)
        estimation.check_distributions("transition and end" if self.end else "transition", self._rows(params))
        super().check(params)

    # Training by gradient, of the emission alone or of everything

    @property
    def closed_form(self) -> bool:
        return "emission" in self.fixed or self.emission is None or self.emission.closed_form

    def split(self) -> tuple[Self, Self] | None:
        if self.closed_form:
            return None
        closed, rest = self.emission.split()
        return self.replace(emission=closed), self.replace(emission=rest, fixed=("start", "transition", "end"))

    def trainable(self, params: HMMParams) -> HMMParams:
        """Logits. Those of an end are in the last column of `transition`."""
        if self.end and ("end" in self.fixed) != ("transition" in self.fixed):
            raise InputError("under gradient descent, fix both the transitions and the end probabilities or neither")
        return HMMParams(
            None if "start" in self.fixed else estimation.logits(params.start),
            None if "transition" in self.fixed else estimation.logits(self._rows(params)),
            None if "emission" in self.fixed else self.emission.trainable(params.emission),
        )

    def with_trainable(self, params: HMMParams, trainable: HMMParams) -> HMMParams:
        if trainable.start is not None:
            params = params._replace(start=estimation.from_logits(trainable.start, params.start))
        if trainable.transition is not None:
            params = self._with_rows(params, estimation.from_logits(trainable.transition, self._rows(params)))
        if trainable.emission is not None:
            params = params._replace(emission=self.emission.with_trainable(params.emission, trainable.emission))
        return params

    # After training

    def free_parameters(self, params: HMMParams) -> int:
        """How many numbers were estimated: fixed ones and structural zeros do not count."""
        learns_end = self.end and "end" not in self.fixed
        rows = np.column_stack([params.transition, params.end]) if learns_end else params.transition
        counts = {
            "start": estimation.free_entries(params.start),
            "transition": estimation.free_entries(rows) * self.ordered,
            "emission": self.emission.free_parameters(params.emission),
        }
        return sum(count for name, count in counts.items() if name not in self.fixed)

    def sample(self, params: HMMParams, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        state_key, emission_key = jax.random.split(key)
        stopped = self.state_count  # an extra state that is never left
        end = jnp.zeros(stopped) if params.end is None else params.end
        transition = params.transition if self.ordered else jnp.tile(params.start, (stopped, 1))
        rows = jnp.vstack([jnp.column_stack([transition, end]), jax.nn.one_hot(stopped, stopped + 1)])
        chain = Chain(jnp.zeros((steps, stopped + 1)), logspace.log(rows), logspace.log(jnp.append(params.start, 0)))
        if self.allowed_transitions is not None:  # the last span must be closed where the sequence is cut
            chain = chain.replace(end=logspace.forbid(jnp.append(self.allowed_transitions[:-1, -1], True)))
        states = chain.sample(state_key)
        real = states != stopped
        states = jnp.where(real, states, 0)
        return self.emission.sample(params.emission, emission_key, states), states, real.sum()

    def decode(self, sampled: PyTree) -> Any:
        return self.emission.decode(sampled)
