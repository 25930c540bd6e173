"""The hidden Markov model.

Baum-Welch is three of its methods. `structure` makes a chain, whose marginals are the E-step; `statistics` sums those
into expected counts; and `m_step` normalises the counts.

Those methods also serve a stationary start, and a start or transitions that depend on covariates (`Stationary` and
`Logit`, in `markov`). For the textbook HMM, skip those branches: `self.start` and `self.transition` are None, `_logits`
is empty, and `parts` only wraps the tokens.
"""

import warnings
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
from emjax.models.design import Design
from emjax.models.emissions import Emission, usual_emission
from emjax.models.emissions.base import check_are_emissions, check_order_free, users_parts
from emjax.models.estimation import frequencies
from emjax.models.markov import Logit, Stationary
from emjax.models.starts import Initialiser
from emjax.module import PyTree, scratch, static
from emjax.structures import Chain, ChainScores, logspace


class HMMParams(NamedTuple):
    """Probabilities, or their expected counts. With `end`, a row of `transition` and its `end` together sum to 1.

    A start or transitions that depend on covariates are `LogitParams`.
    """

    start: Any  # [K]
    transition: Any  # [K, K], indexed [previous, next]
    emission: PyTree
    end: Any = None  # [K]


class Parts(NamedTuple):
    """The encoded tokens that the emission reads, and the covariates of a start or transitions that are a `Logit`."""

    emission: PyTree
    start: Any = None
    transition: Any = None


class HMM(ChainModel):
    """P(x, y) = start[y_1] * prod_t transition[y_t-1, y_t] * prod_t P(x_t | y_t) * end[y_T] (Rabiner 1989).

    On examples of length one it is a mixture model whose weights are `start`.

    Args:
        states: see `Model`, which also describes `labels`, `substates` and `ordered`.
        emission: P(x_t | y_t). By default `Categorical` for words and for one column of integers, else `Gaussian`.
        start: "stationary" for the stationary distribution of the transitions, or a `Logit` on the covariates of the
            first step. By default it has probabilities of its own.
        transition: a `Logit` on covariates. By default one table serves every step.
        prior: pseudo-counts for each start, transition and end.
        end: whether the model also says where a sequence stops.
        fixed: which of "start", "transition", "emission" and "end" keep their initial values.
        kernel: as for `ChainModel`.
    """

    starts_from_labels: ClassVar[bool] = True
    starts_from_sample: ClassVar[bool] = True

    emission: Emission = None  # type: ignore[assignment]
    _: KW_ONLY
    start: Any = None
    transition: Logit | None = None
    prior: float = 0.1
    end: bool = static(default=False)
    fixed: Sequence[str] = static(default=())
    initialiser: Initialiser | None = scratch()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "fixed", estimation.checked_names(self.fixed, HMMParams._fields))
        if isinstance(self.start, str):
            if self.start != "stationary":
                raise InputError(f'start is "stationary" or a Logit, not {self.start!r}')
            object.__setattr__(self, "start", Stationary())

    # Baum-Welch

    def structure(self, params: HMMParams, inputs: Inputs) -> Chain:
        """The chain whose score for a labelling y is log P(x, y)."""
        tokens = self.parts(inputs.tokens)
        unary = self.emission.log_prob(params.emission, tokens.emission)
        start, transition = self.log_start(params, tokens), self.log_transition(params, tokens)
        if self._logits:  # a `Logit` has scores for each step, so its start scores go into the unary ones
            unary, start = (unary + start, jnp.zeros_like(start[0])) if start.ndim > 1 else (unary, start)
            transition = transition[1:] if transition.ndim > 2 else transition
        return self.chain(unary, transition, start, jax.tree.map(logspace.log, params.end), inputs.length)

    def statistics(self, params: HMMParams, inputs: Inputs, marginals: ChainScores) -> HMMParams:
        """The expected counts of a block, from marginals that have a leading axis of examples."""
        # The emission takes the tokens of all the examples as one list.
        tokens, posteriors = jax.tree.map(lambda rows: jax.lax.collapse(rows, 0, 2), (inputs.tokens, marginals.unary))
        tokens, emission = self.parts(tokens), None
        if "emission" not in self.fixed:
            emission = self.emission.statistics(params.emission, tokens.emission, posteriors)
        end = marginals.end.sum(0) if self.end else None
        counts = HMMParams(marginals.start.sum(0), marginals.transition.sum(0), emission, end)
        for name, logit in self._logits.items():
            counts = counts._replace(**{name: logit.of_chain(getattr(params, name), getattr(tokens, name), marginals)})
        return counts

    def m_step(self, params: HMMParams, statistics: HMMParams) -> HMMParams:
        """Add the pseudo-counts to the expected counts, and normalise. The emission has its own `m_step`."""
        if self._learns_table("start"):
            # In an unordered bag, every item is a draw from the start distribution.
            starts = statistics.start if self.ordered else statistics.start + statistics.transition.sum(0)
            params = params._replace(start=frequencies(starts + self.prior, params.start))
        if self._learns_table("transition") and self.ordered:
            params = self._transition_m_step(params, statistics)
        for name, part in self._learned_parts.items():
            params = params._replace(**{name: part.m_step(getattr(params, name), getattr(statistics, name))})
        return params

    def _transition_m_step(self, params: HMMParams, counts: HMMParams) -> HMMParams:
        if isinstance(self.start, Stationary):
            return self._with_rows(
                params, self.start.m_step(params.transition, counts.transition + self.prior, counts.start)
            )
        if self.end and "end" in self.fixed:  # each row of transitions must still sum to 1 - end
            going_on = params.transition.sum(1, keepdims=True)
            current = estimation.ratio(params.transition, going_on, 0)
            return params._replace(transition=going_on * frequencies(counts.transition + self.prior, current))
        return self._with_rows(params, frequencies(self._rows(counts) + self.prior, self._rows(params)))

    def log_prior(self, params: HMMParams) -> Array:
        tables = [params.start] * (self.start is None) + [self._rows(params)] * (self.transition is None)
        terms = [estimation.log_dirichlet(self.prior, table) for table in tables]
        return jnp.asarray(sum(terms + [part.log_prior(getattr(params, n)) for n, part in self.subcomponents.items()]))

    # The start and the transitions, whether they are tables or components

    def parts(self, tokens: PyTree) -> Parts:
        """What each part reads of the encoded tokens."""
        return tokens if self._logits else Parts(tokens)

    def log_start(self, params: HMMParams, tokens: Parts) -> Array:
        """Log start probabilities [K]. For a `Logit` they are [T, K], and 0 except at an example's first step."""
        if isinstance(self.start, Logit):
            return logspace.times(tokens.start[:, :1], self.start.log_prob(params.start, tokens.start)[:, 0])
        return logspace.log(params.start if self.start is None else self.start.distribution(params.transition))

    def log_transition(self, params: HMMParams, tokens: Parts) -> Array:
        """Log transition probabilities [K, K]. For a `Logit` they are [T, K, K]: the transitions into each step."""
        if self.transition is not None:
            return self.transition.log_prob(params.transition, tokens.transition)
        # In an unordered bag, each state is drawn from the start distribution, whatever came before.
        return logspace.log(params.transition if self.ordered else jnp.tile(params.start, (len(params.start), 1)))

    @property
    def _logits(self) -> dict[str, Logit]:
        return {name: part for name in ("start", "transition") if isinstance(part := getattr(self, name), Logit)}

    @property
    def _learned_parts(self) -> dict[str, Any]:
        return {name: part for name, part in self.subcomponents.items() if name not in self.fixed}

    def _learns_table(self, name: str) -> bool:
        return getattr(self, name) is None and name not in self.fixed

    def _rows(self, params: HMMParams) -> Array:
        """The transitions, with the end as one more column if the model has one. Each row is one distribution."""
        return jnp.column_stack([params.transition, params.end]) if self.end else params.transition

    def _with_rows(self, params: HMMParams, rows: Array) -> HMMParams:
        if isinstance(self.start, Stationary):
            params = params._replace(start=self.start.distribution(rows))
        return params._replace(transition=rows[:, : len(rows)], end=rows[:, -1] if self.end else params.end)

    # Before training

    @property
    def subcomponents(self) -> dict[str, Any]:
        return {"emission": self.emission, **self._logits}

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
        model = model._with_prepared_chain(data)
        emission = self.emission or usual_emission(data.with_covariates(None) if self._logits else data)
        emission = emission.prepare(data, evidence, np.array(model.state_labels))
        if data.covariates is not None and not (
            _reads_covariates((model._logits, emission)) or any(users_parts(emission))
        ):
            advice = "use a Regression, or transition=Logit()"
            warnings.warn(f"no part of this HMM reads the data's covariates; {advice}", stacklevel=2)
        check_order_free(emission, data, model.state_count)
        suits_trials = emission.suits_trials(data) and type(self).init is HMM.init
        initialiser = Initialiser.of(data, model.task, evidence, suits_trials=suits_trials)
        return model.replace(emission=emission, initialiser=initialiser)

    def _with_prepared_chain(self, data: Dataset) -> Self:
        if not isinstance(self.start, Stationary | Logit | None) or not isinstance(self.transition, Logit | None):
            raise InputError('start is "stationary" or a Logit, and transition a Logit; give probabilities as `params`')
        if isinstance(self.start, Stationary):
            self.start.check_chain(ends=self.end, varies=bool(self._logits), spans=self.allowed_transitions is not None)
        if (self.start is not None or self.transition is not None) and (self.end or not self.ordered):
            raise InputError("a stationary start or a Logit needs an ordered model without end probabilities")
        allowed = (
            np.ones((self.state_count + 1,) * 2, bool) if self.allowed_transitions is None else self.allowed_transitions
        )
        rows = {"start": allowed[-1:, :-1], "transition": allowed[:-1, :-1]}
        return self.replace(
            **{n: logit.prepare(data, rows[n], is_start=n == "start") for n, logit in self._logits.items()}
        )

    def encode(self, data: Dataset) -> PyTree:
        encoded = {name: part.encode(data) for name, part in self.subcomponents.items()}
        return Parts(**encoded) if self._logits else encoded["emission"]

    def init(self, key: Array, batch: Batch) -> HMMParams:
        """Start from the labels that there are, and cluster the data where there are none."""
        initialiser, states = self.initialiser or Initialiser(), self.state_count
        fixed = self.fixed if self.ordered else (*self.fixed, "transition")
        sample = batch.sample._replace(tokens=self.parts(batch.sample.tokens).emission)
        emission = self.emission.init(key, initialiser.for_emission(sample, self.task, states, fixed))
        start, rows = initialiser.markov_chain(key, self.task, states, fixed, self.end)
        params = self._with_rows(HMMParams(start, None, emission), rows)
        return params._replace(**{name: logit.init(getattr(params, name)) for name, logit in self._logits.items()})

    def starts(self, restart: int) -> list[Self]:
        variants = (self.initialiser or Initialiser()).variants(restart)
        return [self.replace(initialiser=variant) for variant in variants] or [self]

    def checked(self, params: HMMParams, batch: Batch) -> HMMParams:
        if getattr(params, "end", None) is not None and not self.end:
            raise InputError("params has end probabilities, so the model needs end=True")
        return super().checked(params, batch)

    def check(self, params: HMMParams) -> None:
        if self.start is None:
            estimation.check_distributions("start", params.start)
        if self.transition is None:
            estimation.check_distributions("transition and end" if self.end else "transition", self._rows(params))
        if isinstance(self.start, Stationary) and not np.isfinite(self.start.distribution(params.transition)).all():
            raise InputError("these transitions have no single stationary distribution")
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
        """The probabilities as logits. Those of the end are in the last column of `transition`."""
        if self.end and ("end" in self.fixed) != ("transition" in self.fixed):
            raise InputError("under gradient descent, fix both the transitions and the end probabilities or neither")
        tables = HMMParams(
            estimation.logits(params.start) if self._learns_table("start") else None,
            estimation.logits(self._rows(params)) if self._learns_table("transition") else None,
            None,
        )
        return tables._replace(**{n: part.trainable(getattr(params, n)) for n, part in self._learned_parts.items()})

    def with_trainable(self, params: HMMParams, trainable: HMMParams) -> HMMParams:
        if self._learns_table("start"):
            params = params._replace(start=estimation.from_logits(trainable.start, params.start))
        if self._learns_table("transition"):
            params = self._with_rows(params, estimation.from_logits(trainable.transition, self._rows(params)))
        for name, part in self._learned_parts.items():
            if (own := getattr(trainable, name)) is not None:
                params = params._replace(**{name: part.with_trainable(getattr(params, name), own)})
        return params

    # After training

    def free_parameters(self, params: HMMParams) -> int:
        """How many numbers were estimated: fixed ones and structural zeros do not count."""
        params = self.working(params)
        count = sum(part.free_parameters(getattr(params, name)) for name, part in self._learned_parts.items())
        if self._learns_table("transition") and self.ordered:
            learns_end = self.end and "end" not in self.fixed
            rows = np.column_stack([params.transition, params.end]) if learns_end else params.transition
            count += estimation.free_entries(rows)
        return count + (estimation.free_entries(params.start) if self._learns_table("start") else 0)

    def shifted(self, params: HMMParams, steps: HMMParams) -> HMMParams:
        """The parameters moved by unconstrained `steps`, as in `Emission.shifted`. Standard errors use it."""
        if self._learns_table("start"):
            params = params._replace(start=estimation.shifted(params.start, steps.start))
        if self._learns_table("transition") and "end" in self.fixed and self.end:
            going_on = params.transition.sum(1, keepdims=True)
            params = params._replace(transition=going_on * estimation.shifted(params.transition, steps.transition))
        elif self._learns_table("transition"):
            params = self._with_rows(params, estimation.shifted(self._rows(params), self._rows(steps)))
        parts = self._learned_parts.items()
        return params._replace(**{n: part.shifted(getattr(params, n), getattr(steps, n)) for n, part in parts})

    @property
    def has_regressors(self) -> bool:
        """Whether any part reads covariates or lags."""
        return any(len(design.centre) for design in estimation.parts_of(self, Design))

    def sample(self, params: HMMParams, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        if self._logits:
            raise InputError("this HMM has covariates, so sample it with `Fitted.sample`")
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


def _reads_covariates(parts: PyTree) -> bool:
    return any(design.places for design in estimation.parts_of(parts, Design))
