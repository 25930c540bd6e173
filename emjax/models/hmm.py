"""The hidden Markov model."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Batch, with_weight
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.observations import are_decimals
from emjax.errors import InputError
from emjax.models import estimation, label_pairs, measurements
from emjax.models.base import Model
from emjax.models.emissions import Categorical, Emission, Gaussian, Start
from emjax.models.emissions.locality import check_order_free
from emjax.models.naming import named_by_own_rules, needs_naming
from emjax.module import PyTree, scratch, static
from emjax.structures import Chain, ChainScores, logspace


class HMMParams(NamedTuple):
    """Probabilities, or their expected counts. With `end`, a row of `transition` and its `end` together sum to 1."""

    start: Any  # [K]
    transition: Any  # [K, K], indexed [previous, next]
    emission: PyTree
    end: Any = None  # [K]


class StartKind(NamedTuple):
    """How `init` starts. These are numbers, so one compiled program serves every kind."""

    stay: float = 0.0  # the probability of staying that is added to the transitions
    sharpness: float = 1.0  # as for `Start`
    noise: float = 0.0  # about the standard deviation of the log of each transition's pseudo-count


# Clusters find states whose tokens differ. States that differ only on average, as the stretches of a genome do, show
# only over long stays, and from emissions that start nearly alike.
START_KINDS = (
    StartKind(noise=0.1),
    StartKind(stay=0.8, sharpness=0.7, noise=1.0),
    StartKind(stay=0.97, sharpness=0.2, noise=1.0),
    StartKind(stay=0.999, sharpness=0.0, noise=1.0),
)
MANY_TOKENS = 2**18  # from here on trials take a while, so only the two extremes are tried


class HMM(Model):
    """P(x, y) = start[y_1] * prod_t transition[y_t-1, y_t] * prod_t P(x_t | y_t) * end[y_T] (Rabiner 1989).

    On examples of length one it is a mixture model whose weights are `start`.

    Args:
        states: as for `Model`, like `labels`, `substates` and `ordered`.
        emission: P(x_t | y_t). By default `Categorical` for words and for one column of integers, else `Gaussian`.
        prior: pseudo-counts for each start, transition and end.
        end: whether the model also says where a sequence stops.
        fixed: which of "start", "transition", "emission" and "end" keep their first values.
    """

    starts_from_labels: ClassVar[bool] = True

    emission: Emission = None  # type: ignore[assignment]
    _: KW_ONLY
    prior: float = 0.1
    end: bool = static(default=False)
    fixed: Sequence[str] = static(default=())
    label_pairs: Any = scratch()  # counts of neighbouring labels, laid out like `allowed_moves`
    start_kind: Any = scratch()
    first_kinds: Any = field(default=(), repr=False, metadata={"kind": "host", "saved": False})

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "fixed", estimation.checked_names(self.fixed, HMMParams._fields))

    def prepare(self, data: Dataset) -> Self:
        estimation.check_prior(self.prior)
        if not isinstance(self.emission, Emission | None):
            raise InputError(f"expected an emission such as emjax.Gaussian(), not {self.emission!r}")
        if self.end and not self.ordered:
            raise InputError("a bag has no end")
        model = super().prepare(data)
        data = with_weight(data)
        evidence, state_labels = model.evidence(data), np.array(model.state_labels)
        emission = (self.emission or usual_emission(data)).prepare(data, evidence, state_labels)
        check_order_free(emission, data, model.state_count)
        has_choice = model.state_count > 1 and not (data.annotated.all() and model.states_are_labels)
        tries_starts = has_choice and emission.suits_trials(data) and type(self).init is HMM.init
        kinds = START_KINDS if data.token_count < MANY_TOKENS else (START_KINDS[0], START_KINDS[-1])
        return model.replace(
            emission=emission,
            label_pairs=label_pairs.count(data, evidence, state_labels),
            start_kind=START_KINDS[0] if tries_starts else StartKind(),
            first_kinds=kinds if tries_starts else (),
        )

    def encode(self, data: Dataset) -> PyTree:
        return self.emission.encode(data)

    def decode(self, sampled: PyTree) -> Any:
        return self.emission.decode(sampled)

    def init(self, key: Array, batch: Batch) -> HMMParams:
        """Start from the labels that there are, and cluster the data where there are none."""
        states, sample = self.state_count, batch.sample
        known = sample.labels[:, None]
        allowed = (known < 0) | (known == self.label_of(jnp.arange(states)))
        kind = self._start_kind()
        emission = self.emission.init(key, Start(sample.tokens, sample.weight, allowed, kind.sharpness))

        pairs = jnp.exp(kind.noise * jax.random.uniform(key, (states + 1, states + 1), minval=-2, maxval=2))
        pairs += 0 if self.label_pairs is None else self.label_pairs
        if not self.states_are_labels:  # the states of one label may differ in their moves alone
            pairs *= jax.random.uniform(jax.random.fold_in(key, 1), pairs.shape, minval=0.2, maxval=1.8)
        pairs = pairs if self.allowed_moves is None else pairs * self.allowed_moves
        start, rows = pairs[-1, :-1], pairs[:-1] if self.end else pairs[:-1, :-1]
        stays = kind.stay * jnp.eye(*rows.shape) * (rows > 0)
        rows = stays + (1 - stays.sum(1, keepdims=True)) * rows / rows.sum(1, keepdims=True)
        return named_by_own_rules(self, self._with_rows(HMMParams(start / start.sum(), None, emission), rows), batch)

    def starts(self, restart: int) -> list[Self]:
        """The first start tries several kinds. Each later one takes a single kind, so that many cover more ground."""
        if not self.first_kinds:
            return [self.replace(start_kind=StartKind(noise=0.5)) if restart else self]
        kinds = [START_KINDS[restart % len(START_KINDS)]._replace(noise=1.0)] if restart else self.first_kinds
        return [self.replace(start_kind=kind) for kind in kinds]

    def starts_from_sample(self, batch: Batch) -> bool:
        return not needs_naming(self, batch)

    def adopt(self, previous: Self, params: HMMParams) -> HMMParams:
        return params._replace(emission=self.emission.adopt(previous.emission, params.emission))

    def reported(self, params: HMMParams) -> HMMParams:
        return params._replace(emission=self.emission.reported(params.emission))

    def working(self, params: HMMParams) -> HMMParams:
        return params._replace(emission=self.emission.working(params.emission))

    def checked(self, params: HMMParams, batch: Batch) -> HMMParams:
        if getattr(params, "end", None) is not None and not self.end:
            raise InputError("params has end probabilities, so the model needs end=True")
        params = super().checked(params, batch)
        estimation.check_distributions("start", params.start)
        estimation.check_distributions("transition" + " and end" * self.end, self._rows(params))
        self.emission.check(params.emission)
        return params

    def structure(self, params: HMMParams, inputs: Inputs) -> Chain:
        start, transition, end = jax.tree.map(logspace.log, (params.start, params.transition, params.end))
        transition = transition if self.ordered else jnp.broadcast_to(start, transition.shape)
        unary = self.emission.log_prob(params.emission, inputs.tokens)
        return self.well_formed(Chain(unary, transition, start, end, inputs.length))

    def statistics(self, params: HMMParams, inputs: Inputs, marginals: ChainScores) -> HMMParams:
        tokens, posteriors = jax.tree.map(lambda rows: jax.lax.collapse(rows, 0, 2), (inputs.tokens, marginals.unary))
        emission = None if "emission" in self.fixed else self.emission.statistics(params.emission, tokens, posteriors)
        end = marginals.end.sum(0) if self.end else None
        return HMMParams(marginals.start.sum(0), marginals.transition.sum(0), emission, end)

    def m_step(self, params: HMMParams, statistics: HMMParams) -> HMMParams:
        if "start" not in self.fixed:
            starts = statistics.start if self.ordered else statistics.start + statistics.transition.sum(0)
            params = params._replace(start=estimation.frequencies(starts + self.prior, params.start))
        if "emission" not in self.fixed:
            params = params._replace(emission=self.emission.m_step(params.emission, statistics.emission))
        if "transition" in self.fixed or not self.ordered:
            return params
        if self.end and "end" not in self.fixed:
            return self._with_rows(
                params, estimation.frequencies(self._rows(statistics) + self.prior, self._rows(params))
            )
        going_on = params.transition.sum(1, keepdims=True) if self.end else 1
        moves = estimation.ratio(params.transition, jnp.asarray(going_on), 0)
        return params._replace(transition=going_on * estimation.frequencies(statistics.transition + self.prior, moves))

    def recentre(self, statistics: HMMParams, old: HMMParams, new: HMMParams) -> HMMParams:
        if statistics.emission is None:
            return statistics
        return statistics._replace(emission=self.emission.recentre(statistics.emission, old.emission, new.emission))

    def log_prior(self, params: HMMParams) -> Array:
        moves = jnp.append(params.start, self._rows(params))
        return estimation.log_dirichlet(self.prior, moves) + self.emission.log_prior(params.emission)

    @property
    def packable(self) -> bool:
        return True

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
        start, rows = (logspace.or_zero(logspace.log(part)) for part in (params.start, self._rows(params)))
        return HMMParams(
            None if "start" in self.fixed else start,
            None if "transition" in self.fixed else rows,
            None if "emission" in self.fixed else self.emission.trainable(params.emission),
        )

    def with_trainable(self, params: HMMParams, trainable: HMMParams) -> HMMParams:
        if trainable.start is not None:
            params = params._replace(start=jax.nn.softmax(trainable.start, where=params.start > 0))
        if trainable.transition is not None:
            params = self._with_rows(params, jax.nn.softmax(trainable.transition, where=self._rows(params) > 0))
        if trainable.emission is not None:
            params = params._replace(emission=self.emission.with_trainable(params.emission, trainable.emission))
        return params

    def free_parameters(self, params: HMMParams) -> int:
        """How many numbers were estimated: fixed ones and structural zeros do not count."""
        rows = (
            np.column_stack([params.transition, params.end])
            if self.end and "end" not in self.fixed
            else params.transition
        )
        counts = {
            "start": estimation.free_entries(params.start),
            "transition": estimation.free_entries(rows) * self.ordered,
            "emission": self.emission.free_parameters(params.emission),
        }
        return sum(count for name, count in counts.items() if name not in self.fixed)

    def sample(self, params: HMMParams, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        """Observations [steps, ...], states [steps] and a length, which is less than `steps` if the sequence ends."""
        state_key, emission_key = jax.random.split(key)
        stopped = self.state_count  # an extra state that is never left
        end = jnp.zeros(stopped) if params.end is None else params.end
        transition = params.transition if self.ordered else jnp.tile(params.start, (stopped, 1))
        moves = jnp.vstack([jnp.column_stack([transition, end]), jax.nn.one_hot(stopped, stopped + 1)])
        chain = Chain(jnp.zeros((steps, stopped + 1)), logspace.log(moves), logspace.log(jnp.append(params.start, 0)))
        if self.allowed_moves is not None:  # the last span must be closed where the sequence is cut
            chain = chain.replace(end=logspace.forbid(jnp.append(self.allowed_moves[:-1, -1], True)))
        states = chain.sample(state_key)
        real = states != stopped
        states = jnp.where(real, states, 0)
        return self.emission.sample(params.emission, emission_key, states), states, real.sum()

    def _start_kind(self) -> StartKind:
        """What is held fixed keeps its plain first value."""
        kind = self.start_kind or StartKind()
        kind = kind._replace(sharpness=1.0) if "emission" in self.fixed else kind
        if "transition" in self.fixed or "end" in self.fixed or not self.ordered:
            return StartKind(sharpness=kind.sharpness)
        return kind._replace(noise=0.0) if "start" in self.fixed else kind

    def _rows(self, params: HMMParams) -> Array:
        return jnp.column_stack([params.transition, params.end]) if self.end else params.transition

    def _with_rows(self, params: HMMParams, rows: Array) -> HMMParams:
        return params._replace(transition=rows[:, : len(rows)], end=rows[:, -1] if self.end else None)


def usual_emission(data: Dataset) -> Emission:
    if data.kind != "numbers":
        return Gaussian() if are_decimals(data.observations) else Categorical()
    numbers = data.numbers()
    is_symbols = numbers.shape[1] == 1 and not data.feature_names and not (numbers % 1 > 0).any()
    if is_symbols and numbers.dtype.kind == "f" and np.isnan(numbers).any():  # a missing value turns integers to floats
        raise InputError("these whole numbers could be symbols, counts or measurements, so name the emission")
    if not is_symbols or numbers.dtype.kind == "f":
        return Gaussian()
    if measurements.look_measured(numbers[:, 0]):
        if not -1 <= numbers.min() <= len(np.unique(numbers)):  # ids start near 0, and -1 may be meant as missing
            return Gaussian()
        advice = "name the emission, as Gaussian() or Poisson(), or as Categorical() if they are ids"
        warnings.warn(f"these whole numbers are taken for symbols, but look like readings; {advice}", stacklevel=2)
    return Categorical()
