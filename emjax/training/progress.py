"""How far a fit has got, and why it stopped."""

from typing import Any, NamedTuple

from emjax.fitted import Iteration
from emjax.learners import State
from emjax.models.component import Params

RUNNING = "running"
CONVERGED = "converged"
ITERATION_LIMIT = "iteration limit"
FELL = "objective fell"
NOT_FINITE = "objective not finite"
DEV_STALLED = "development score stopped rising"
CALLBACK = "callback"
INTERRUPTED = "interrupted"


class Outcome(NamedTuple):
    """What came of one start, as the fields of `Fitted`."""

    params: Params
    history: tuple[Iteration, ...]
    stop_reason: str
    free_parameters: int | None

    @property
    def merit(self) -> tuple[bool, float]:
        if not self.history:
            return False, 0
        scores = [line.dev_score for line in self.history if line.dev_score is not None]
        return self.stop_reason != NOT_FINITE, max(scores, default=self.history[-1].objective)


class Progress(NamedTuple):
    """A fit between two iterations: all that going on needs."""

    restart: int
    state: State
    last_good: Params  # the latest at which the objective is known to be finite
    current: Outcome  # with the parameters of the best development score, or else the latest
    earlier: Outcome | None = None  # the best of the starts before this one
    halvings: int = 0  # how often the latest update has been cut short, and not yet found good

    @property
    def is_running(self) -> bool:
        return self.current.stop_reason == RUNNING

    @property
    def best(self) -> Outcome:
        return self.current if self.earlier is None or self.current.merit > self.earlier.merit else self.earlier

    def with_current(self, **changes: Any) -> "Progress":
        return self._replace(current=self.current._replace(**changes))
