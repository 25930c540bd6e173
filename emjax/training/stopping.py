"""When a start has run long enough, and the reasons that a fit may give for stopping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from emjax.data.batch import Summary
from emjax.fitted import Iteration
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.training.options import Options

RUNNING = "running"
CONVERGED = "converged"
ITERATION_LIMIT = "iteration limit"
FELL = "objective fell"
NOT_FINITE = "objective not finite"
DEV_STALLED = "development score stopped rising"
CALLBACK = "callback"
INTERRUPTED = "interrupted"

FEW_PARAMETERS = 1000  # a model of fewer is read for its estimates; one of more gets no better in EM's long tail
SHORT_SERIES = 100_000  # steps; on fewer, iterations cost little and models are compared to a fraction of a nat
PATIENT = 5  # times the usual number of iterations, on a short series
STRIDE = 5  # iterations over which a slow climb there is measured, since float32 would round away the gain of one
NOISE = 50  # the worst rounding error of an objective is this many times the usual one


@dataclass(frozen=True)
class Stopping:
    """The rule reads only a start's history. It is asked after every iteration, so it keeps to Python's floats."""

    iterations: int  # the most that one start may run
    tolerance: float
    patience: int
    unsettled: int  # as for an E-step
    tokens: float
    epsilon: float  # of the objective's floats
    is_exact: bool  # whether the objective should never fall
    is_short_series: bool
    has_given_start: bool

    @classmethod
    def of(cls, model: Model, learner: Learner, data: Summary, kind: str, options: Options, is_given: bool) -> Self:
        """For data of this kind, and for parameters to start from that may be given."""
        update, unsettled = learner.update_for(model), learner.completion.unsettled
        is_exact = data.exact and learner.completion.exact and update.exact
        is_short = bool(is_exact and options.is_last and kind == "numbers" and data.tokens < SHORT_SERIES)
        usual = learner.iterations or (update.iterations + unsettled) * (PATIENT if is_short else 1)
        return cls(
            iterations=usual if options.iterations is None else options.iterations,
            tolerance=options.tolerance,
            patience=options.patience,
            unsettled=unsettled,
            tokens=float(data.tokens),
            epsilon=float(np.finfo(data.tokens.dtype).eps),
            is_exact=is_exact,
            is_short_series=is_short,
            has_given_start=is_given,
        )

    def noise(self, objective: float) -> float:
        """Its usual rounding error."""
        return 2 * self.epsilon * (abs(objective) + self.tokens)

    def levelled_off(self, history: Sequence[Iteration], free_parameters: int | None) -> str | None:
        """Why more iterations would gain nothing, if there is a reason."""
        if self.tolerance == 0 or len(history) < 2 + self.unsettled:
            return None
        objective, _, dev_score = history[-1]
        if dev_score is not None and len(history) - best_dev_iteration(history) > self.patience:
            return DEV_STALLED
        gain, noise, enough = objective - history[-2].objective, self.noise(objective), self.tolerance * self.tokens
        if self.is_exact and gain < -NOISE * noise:
            # Given values may lie outside the M-step's range, as a variance under its floor does.
            return None if self.has_given_start and len(history) == 2 else FELL
        if self.is_exact and 0 < (free_parameters or 0) < FEW_PARAMETERS:
            settled, stride = len(history) - self.unsettled, 1
            if self.is_short_series:
                enough = min(enough, max(enough * self.tokens / SHORT_SERIES, noise))
                stride = STRIDE if settled > 3 * STRIDE else 1
            gain = objective - history[-1 - stride].objective
            if gain > noise:
                if settled < 4:  # the first gain comes from mending the start, and says nothing of the rate
                    return None
                gain = _gain_to_come(history[-1 - stride].objective - history[-1 - 2 * stride].objective, gain)
        return CONVERGED if abs(gain) < enough else None


def best_dev_iteration(history: Sequence[Iteration]) -> int:
    """The last of the best, since training goes on while a coarse score stands still."""
    return max(range(len(history)), key=lambda number: (history[number].dev_score, number))


def _gain_to_come(before: float, last: float) -> float:
    """The last gain and all that follow, if they go on shrinking as they do (Aitken). On a plateau they do not."""
    return last / (1 - last / before) if last < before else np.inf
