"""The one training loop.

A `Stepper` runs stretches of iterations, for several starts at once if the data is small. The loop reads each stretch
up to where its start should stop, and reports the starts in turn, as if they had run one after another.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from emjax import tuned
from emjax.constraints.search import plain_refusals
from emjax.fitted import Fitted, Iteration
from emjax.learners import Learner, State
from emjax.models import estimation
from emjax.models.component import Params
from emjax.runtime.corpus import Corpus
from emjax.runtime.stepping import Stepper, Stretch
from emjax.training import stopping as stop
from emjax.training.options import TOLERANCE, Options
from emjax.training.stopping import Stopping, best_dev_iteration

HALVINGS = 10  # of a Newton step that overshot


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
        return self.stop_reason != stop.NOT_FINITE, max(scores, default=self.history[-1].objective)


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
        return self.current.stop_reason == stop.RUNNING

    @property
    def best(self) -> Outcome:
        return self.current if self.earlier is None or self.current.merit > self.earlier.merit else self.earlier

    def with_current(self, **changes: Any) -> "Progress":
        return self._replace(current=self.current._replace(**changes))


@dataclass(frozen=True)
class Loop:
    """What every restart shares."""

    untrained: Fitted
    corpus: Corpus
    learner: Learner
    stepper: Stepper
    params: Params
    options: Options
    earlier_stage: Callable[[int], Params] | None = None  # from a seed to where to start, if `params` is None

    @cached_property
    def stopping(self) -> Stopping:
        model, data, kind = self.untrained.model, self.stepper.blocks.summary, self.corpus.sample.kind
        return Stopping.of(model, self.learner, data, kind, self.options, self.params is not None)

    def run(self, progress: Progress) -> Iterator[Progress]:
        """The progress after each stretch of iterations from here on, and at the end of each start."""
        waiting, starts, earlier = range(progress.restart + 1, self.options.restarts), [progress], progress.earlier
        while starts or waiting:
            room = self._together - len(starts)
            for progress in self._climb(starts + self.starts(waiting[:room])):
                yield (progress := progress._replace(earlier=earlier))
                earlier = earlier if progress.is_running else progress.best
            starts, waiting = [], waiting[room:]

    def fitted(self, outcome: Outcome) -> Fitted:
        return replace(self.untrained, **outcome._replace(params=jax.device_put(outcome.params))._asdict())

    # Starting

    @plain_refusals()
    def starts(self, restarts: Sequence[int]) -> list[Progress]:
        """Where each of these restarts begins. Of a model's several kinds of start, it is the most promising."""
        is_first = 0 in restarts and self.params is None and self.stopping.iterations > 0
        with self.stepper.compiling(self._key) if is_first else nullcontext():
            states = [self._states(restart) for restart in restarts]  # the device works on while more are ordered
        return [
            self._most_promising([self._at_start(restart, state) for state in kinds])
            for restart, kinds in zip(restarts, states, strict=True)
        ]

    @cached_property
    def _key(self) -> jax.Array:
        return jax.random.key(self.options.seed)

    def _states(self, restart: int) -> list[State]:
        """One for each kind of start."""
        model, params = self.untrained.model, self.params
        key = _fold_in(self._key, np.uint32(2**32 - restart)) if restart else self._key  # `init` folds in small numbers
        if self.earlier_stage is not None:
            params = self.earlier_stage(int(jax.random.randint(key, (), 0, 2**30)) if restart else self.options.seed)
        if params is not None:  # the device's copy of the model has too few digits to convert from the data's units
            return [self.learner.init(key, self.stepper.model, self.stepper.blocks, model.working(params))]
        kinds = [self.stepper.model if kind is model else kind for kind in model.starts(restart)]
        keys = [key, *(_fold_in(key, np.uint32(2**31 - number)) for number in range(1, len(kinds)))]
        return [self.learner.init(key, kind, self.stepper.blocks) for key, kind in zip(keys, kinds, strict=True)]

    def _at_start(self, restart: int, state: State) -> Progress:
        model = self.untrained.model
        if not _is_finite(params := jax.tree.map(np.asarray, state.params)):
            params = model.init(state.key, self.stepper.blocks.batch) if self.params is None else self.params
            return Progress(restart, state, params, Outcome(params, (), stop.NOT_FINITE, None))
        start = Outcome(state.params, (), stop.RUNNING, model.free_parameters(params))
        return Progress(restart, state, state.params, start)

    def _most_promising(self, starts: list[Progress]) -> Progress:
        """The start that climbs highest in a few iterations; of those that climb about as high, the first."""
        if len(starts) == 1:
            return starts[0]
        trial = replace(self, options=replace(self.options.for_trial(), iterations=tuned.START_TRIAL))
        numbered = [start._replace(restart=number) for number, start in enumerate(starts)]
        ends = [progress for progress in trial._climb(numbered) if not progress.is_running]
        heights = [height if is_finite else -np.inf for is_finite, height in (end.current.merit for end in ends)]
        enough = max(heights) - TOLERANCE * self.stopping.tokens
        best = self.corpus.agreed(lambda: next(number for number, height in enumerate(heights) if height >= enough))
        start, end = starts[best], ends[best]
        if (best - start.restart) % self.stepper.width == 0 and self._would_reach(end.current):  # in the same lane
            return end._replace(restart=start.restart).with_current(stop_reason=stop.RUNNING)
        return start

    def _would_reach(self, trial: Outcome) -> bool:
        """Whether a start may go on from where its trial ended, since it would only repeat those iterations."""
        _, history, reason, count = trial
        if self._is_watched or reason == stop.NOT_FINITE or len(history) > self.stopping.iterations:
            return False
        return not any(self.stopping.levelled_off(history[:length], count) for length in range(len(history)))

    # Climbing

    def _climb(self, starts: list[Progress]) -> Iterator[Progress]:
        """The progress of each start in turn. Meanwhile those after it run ahead."""
        starts = [self._judged(start) for start in starts]
        for turn in range(len(starts)):
            while starts[turn].is_running:
                running = [number for number, start in enumerate(starts) if start.is_running][: self._together]
                progress, *others = self._advanced([starts[number] for number in running])
                if progress.is_running and not progress.halvings:
                    yield progress
                    progress = self._called_back(progress)
                for number, each in zip(running, [progress, *others], strict=True):
                    starts[number] = self._judged(each)
            yield starts[turn]

    @plain_refusals()
    def _advanced(self, starts: Sequence[Progress]) -> list[Progress]:
        states = {start.restart: start.state for start in starts}
        left = max(1 if each.halvings else self.stopping.iterations - len(each.current.history) for each in starts)
        stretches = self.stepper.stretches(states, 1 if self._is_watched else left)
        return [self._read(start, stretch) for start, stretch in zip(starts, stretches, strict=True)]

    def _read(self, progress: Progress, stretch: Stretch) -> Progress:
        """Take the iterations of a stretch, up to one that fails or after which there is a reason to stop."""
        kept, earlier, _, count = progress.current
        history, halvings, stopping, has_dev = list(earlier), progress.halvings, self.stopping, self._has_dev
        has_overshot = has_failed = False
        for objective, data_term in zip(stretch.objectives, stretch.data_terms, strict=True):
            has_overshot = self._may_overshoot and halvings < HALVINGS and self._has_lost(history, objective)
            if has_overshot or (has_failed := not math.isfinite(objective)):
                break
            score = self._dev_score(stretch.state(len(history) - len(earlier) + 1).params) if has_dev else None
            history.append(Iteration(objective, data_term, score))
            halvings = 0
            if len(history) >= stopping.iterations or stopping.levelled_off(history, count):
                break

        if taken := len(history) - len(earlier):
            state = stretch.state(taken)
            kept = state.params if not has_dev or best_dev_iteration(history) == len(history) - 1 else kept
            current = Outcome(kept, tuple(history), stop.RUNNING, count)
            progress = Progress(progress.restart, state, stretch.state(taken - 1).params, current)
        if has_overshot:
            state = progress.state._replace(params=_halfway(progress.last_good, progress.state.params))
            return progress._replace(state=state, halvings=halvings + 1)
        if has_failed and not history:
            self.corpus.each(replace(self.untrained, params=progress.state.params).check_possible)
        if has_failed:
            return progress.with_current(params=kept if has_dev else progress.last_good, stop_reason=stop.NOT_FINITE)
        return progress

    def _has_lost(self, history: Sequence[Iteration], objective: float) -> bool:
        if len(history) <= self.stopping.unsettled:
            return False
        return not objective >= history[-1].objective - self.stopping.noise(history[-1].objective)

    def _called_back(self, progress: Progress) -> Progress:
        if self.options.callback is None:
            return progress
        latest = self.fitted(progress.current._replace(params=progress.state.params))
        is_stopped = self.corpus.agreed(partial(bool, self.options.callback(latest)))
        return progress.with_current(stop_reason=stop.CALLBACK) if is_stopped else progress

    def _judged(self, progress: Progress) -> Progress:
        """With the reason to stop now, if there is one."""
        if (reason := self.corpus.agreed(partial(self._verdict, progress.current))) == stop.RUNNING:
            return progress
        if not _is_finite(progress.current.params):
            return progress.with_current(params=progress.last_good, stop_reason=stop.NOT_FINITE)
        return progress.with_current(stop_reason=reason)

    def _verdict(self, current: Outcome) -> str:
        _, history, reason, count = current
        if reason != stop.NOT_FINITE:
            reason = self.stopping.levelled_off(history, count) or reason
        return stop.ITERATION_LIMIT if reason == stop.RUNNING and len(history) >= self.stopping.iterations else reason

    def _dev_score(self, params: Params) -> float:
        assert self.options.dev is not None
        return replace(self.untrained, params=params).score(self.options.dev)

    @property
    def _has_dev(self) -> bool:
        return self.options.dev is not None

    @property
    def _is_watched(self) -> bool:
        """Whether the host has work to do after every iteration, so that nothing may run ahead."""
        return self._has_dev or self.options.callback is not None

    @property
    def _together(self) -> int:
        return 1 if self._is_watched else self.stepper.together

    @cached_property
    def _may_overshoot(self) -> bool:
        return self.stopping.is_exact and bool(estimation.parts_of(self.untrained.model, estimation.Newton))


_fold_in = jax.jit(jax.random.fold_in)


@jax.jit
def _halfway(first: Params, second: Params) -> Params:
    return jax.tree.map(lambda one, other: (one + other) / 2, first, second)


def _is_finite(params: Params) -> bool:
    """-inf is a score like any other."""
    return all((np.asarray(leaf) < np.inf).all() for leaf in jax.tree.leaves(params))
