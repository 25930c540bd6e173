"""The hidden semi-Markov model: an HMM in which each state has a distribution of how long it lasts."""

from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.models import estimation
from emjax.models.hmm import HMM
from emjax.models.segments import durations
from emjax.module import PyTree, static
from emjax.structures import Chain, logspace
from emjax.structures.semi_markov import SemiMarkov


class SemiMarkovHMMParams(NamedTuple):
    """As `HMMParams`, where a transition is between segments, so that its diagonal is 0."""

    start: Any
    transition: Any
    emission: PyTree
    end: Any = None
    log_duration: Any = None  # [K, longest]: log P(a segment of the state has 1, 2, ... steps)


class SemiMarkovHMM(HMM, kw_only=True):
    """A state lasts for a number of steps that it draws, and then gives way to another (Ferguson 1980).

    Unless the model has an `end`, the last segment may go on after the example does.

    Args:
        duration: the distribution of a segment's length less 1: "negative-binomial", "poisson" or "free".
        longest: no segment has more steps. By default 50, or twice the longest run of one label if that is more.
        emission: as for `HMM`, like `prior`, `end` and `fixed`. `prior` is also spread over each state's lengths.
    """

    duration: str = static(default="negative-binomial")
    longest: int | None = static(default=None)

    def structure(self, params: Any, inputs: Inputs) -> SemiMarkov:  # type: ignore[override]
        return self._segmented(super().structure(params, inputs), params.log_duration)

    def statistics(self, params: Any, inputs: Inputs, marginals: Any) -> Any:
        cut_off = (self._is_cut_off(marginals.unary.shape[1], inputs.length)[..., None, None] * marginals.segment).sum(
            (0, 1)
        )
        whole = jnp.maximum(marginals.segment.sum((0, 1)) - cut_off, 0)
        lengths = whole + durations.completed(cut_off, params.log_duration)
        return SemiMarkovHMMParams(**super().statistics(params, inputs, marginals)._asdict(), log_duration=lengths)

    def m_step(self, params: Any, statistics: Any) -> Any:
        counts = statistics.log_duration + self._length_prior
        return super().m_step(params._replace(log_duration=durations.estimate(self.duration, counts)), statistics)

    def log_prior(self, params: Any) -> Array:
        return super().log_prior(params) + self._length_prior * params.log_duration.sum()

    @property
    def packable(self) -> bool:
        return False

    def prepare(self, data: Dataset) -> Self:
        if self.duration not in durations.FREE_PARAMETERS:
            raise InputError(unknown_name("duration", self.duration, durations.FREE_PARAMETERS))
        if not (self.longest is None or (isinstance(self.longest, Integral) and self.longest > 0)):
            raise InputError(f"`longest` is a number of steps from 1 up, not {self.longest!r}")
        if self.start is not None or self.transition is not None:
            raise InputError("explicit durations take no stationary start, and no covariates of start or transitions")
        model = super().prepare(data)
        if not self.ordered or model.state_count < 2 or model.allowed_transitions is not None:
            raise InputError(
                "explicit durations need ordered steps and at least two states, with plain labels, not spans"
            )
        if not model.closed_form:
            raise InputError("explicit durations are trained by EM, so the emission needs a closed-form M-step")
        run, token = _longest_run(data)
        if self.longest is not None and run > self.longest and model.task.states_are_labels:
            raise InputError(f"{data.where_token(token)}: its label lasts {run} steps, but `longest` is {self.longest}")
        return model.replace(longest=self.longest or max(tuned.LONGEST_DURATION, 2 * run))

    def init(self, key: Array, batch: Batch) -> Any:
        """The HMM's start, with the chance of staying in a state turned into its duration."""
        params = super().init(key, batch)
        stays = params.transition.diagonal().clip(0.01, 0.99)[:, None]
        geometric = stays ** jnp.arange(self.longest or 1)[None] + self._length_prior * 1e-3
        rows = self._rows(params)
        rows = jnp.where(np.eye(len(rows), rows.shape[1], dtype=bool), 0, rows + 1e-6)
        params = self._with_rows(params, rows / rows.sum(1, keepdims=True))
        return SemiMarkovHMMParams(**params._asdict(), log_duration=durations.estimate(self.duration, geometric))

    def check(self, params: Any) -> None:
        if np.diagonal(params.transition).any():
            raise InputError("a segment is followed by one of another state, so the diagonal of transition must be 0")
        if not np.isfinite(params.log_duration).all():
            raise InputError("log_duration must be finite; give a length that should not occur a very low value")
        estimation.check_distributions("exp(log_duration)", np.exp(params.log_duration))
        super().check(params)

    def reported(self, params: Any) -> Any:
        """A mixture of two models' parameters, as some learners make, has durations that do not quite sum to 1."""
        logs = np.asarray(params.log_duration)
        total = np.logaddexp.reduce(logs, 1, keepdims=True)
        return super().reported(params._replace(log_duration=logs - np.where(abs(total) > 1e-4, total, 0)))

    def trainable(self, params: Any) -> Any:
        raise InputError("gradient descent would not keep the durations in their family, so train it by EM")

    def free_parameters(self, params: Any) -> int:
        states, longest = np.shape(params.log_duration)
        return super().free_parameters(params) + states * (durations.FREE_PARAMETERS[self.duration] or longest - 1)

    def sample(self, params: Any, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        if self.end:
            raise InputError("a SemiMarkovHMM with an end cannot be sampled")
        state_key, emission_key = jax.random.split(key)
        scores = map(logspace.log, (params.transition, params.start))
        chain = Chain(jnp.zeros((steps, self.state_count)), *scores, length=steps)  # type: ignore[misc]
        states = self._segmented(chain, params.log_duration).sample(state_key)
        return self.emission.sample(params.emission, emission_key, states), states, jnp.asarray(steps)

    @property
    def _length_prior(self) -> Array:
        """Never quite 0, so that no length becomes impossible."""
        return jnp.maximum(self.prior, 1e-6) / (self.longest or 1)

    def _is_cut_off(self, steps: int, length: Any) -> Array:
        """[..., T]: whether a segment that closes at each step may be longer than it looks."""
        length = jnp.asarray(length)[..., None]
        return (jnp.expand_dims(jnp.arange(steps), range(length.ndim - 1)) == length - 1) & (not self.end)

    def _segmented(self, chain: Chain, log_duration: Array) -> SemiMarkov:
        log_duration = logspace.log_softmax(log_duration)
        is_cut_off = self._is_cut_off(len(chain.unary), chain.length)[:, None, None]
        segment = jnp.where(is_cut_off, durations.survival(log_duration)[None], log_duration[None])
        transition = jnp.where(np.eye(self.state_count, dtype=bool), 0, chain.transition)
        return SemiMarkov.over(chain.replace(transition=transition), segment)


def _longest_run(data: Dataset) -> tuple[int, int]:
    """The length of the longest run of one known label, and its first token."""
    if not data.token_count:
        return 0, 0
    starts = np.union1d(data.offsets, np.flatnonzero(np.diff(data.annotations.ids)) + 1)
    runs = np.diff(starts) * data.known[starts[:-1]]
    return int(runs.max()), int(starts[runs.argmax()])
