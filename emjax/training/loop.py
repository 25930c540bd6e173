"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from emjax.constraints.search import plain_refusals
from emjax.data.batch import Blocks
from emjax.fitted import Fitted, Iteration
from emjax.learners import Learner, State
from emjax.learners.steps import Info
from emjax.models import estimation
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.newton import Newton
from emjax.runtime.corpus import Corpus
from emjax.runtime.runner import compiling_steps
from emjax.training import progress as stop
from emjax.training.options import TOLERANCE, Options
from emjax.training.progress import Outcome, Progress

TRIAL = 10  # iterations for each kind of start
FEW_PARAMETERS = 1000  # a model of fewer is read for its estimates; one of more gets no better in EM's long tail
SHORT_SERIES = 100_000  # steps; on fewer, iterations cost little and models are compared to a fraction of a nat
PATIENT = 5  # times the usual number of iterations, on a short series
STRIDE = 5  # iterations over which a slow climb there is measured, since float32 would round away the gain of one
NOISE = 50  # the usual rounding error of an objective is the worst one over this
HALVINGS = 10  # of a Newton step that overshot


@dataclass(frozen=True)
class Loop:
    """What every restart shares."""

    untrained: Fitted
    corpus: Corpus
    blocks: Blocks
    learner: Learner
    params: Params
    options: Options
    earlier_stage: Callable[[int], Params] | None = None  # from a seed to where to start, if `params` is None

    @property
    def iterations(self) -> int:
        """The most that one start may run."""
        if self.options.iterations is not None:
            return self.options.iterations
        usual = self.learner.update_for(self.untrained.model).iterations + self.learner.completion.unsettled
        return self.learner.iterations or usual * (PATIENT if self._is_short_series else 1)

    def start(self, restart: int, earlier: Outcome | None = None) -> Progress:
        key = jax.random.key(self.options.seed)
        key = jax.random.fold_in(key, np.uint32(2**32 - restart)) if restart else key  # a start folds in small numbers
        if self.earlier_stage is not None:
            seed = int(jax.random.randint(key, (), 0, 2**30)) if restart else self.options.seed
            return self._begin(self.untrained.model, self.earlier_stage(seed), key, restart, earlier)
        first, *others = self.untrained.model.starts(restart) if self.params is None else [self.untrained.model]
        is_first = restart == 0 and self.params is None and (self.iterations > 0 or bool(others))
        with compiling_steps(self.learner, key, self._model, self.blocks) if is_first else nullcontext():
            starts = [self._begin(first, self.params, key, restart, earlier)]
        for number, model in enumerate(others, 1):
            starts.append(
                self._begin(model, None, jax.random.fold_in(key, np.uint32(2**31 - number)), restart, earlier)
            )
        return self._most_promising(starts) if others else starts[0]

    def run(self, progress: Progress) -> Iterator[Progress]:
        """The progress after each iteration from here on, and at the end of each start."""
        while True:
            while (reason := self.corpus.agreed(partial(self._verdict, progress.current))) is None:
                yield (progress := self._step(progress))
                if self.options.callback is not None and progress.current.stop_reason == stop.RUNNING:
                    latest = self.fitted(progress.current._replace(params=progress.state.params))
                    if self.corpus.agreed(partial(bool, self.options.callback(latest))):
                        progress = progress.with_current(stop_reason=stop.CALLBACK)
            if not _is_finite(progress.current.params):
                progress, reason = progress.with_current(params=progress.last_good), stop.NOT_FINITE
            yield (progress := progress.with_current(stop_reason=reason))
            if progress.restart + 1 >= self.options.restarts:
                return
            progress = self.start(progress.restart + 1, progress.best)

    def fitted(self, outcome: Outcome) -> Fitted:
        return replace(self.untrained, **outcome._asdict())

    @cached_property
    def _model(self) -> Model:
        return jax.device_put(self.untrained.model)

    @cached_property
    def _is_exact(self) -> bool:
        """Whether the objective should never fall."""
        update = self.learner.update_for(self.untrained.model)
        return self.blocks.summary.exact and self.learner.completion.exact and update.exact

    @cached_property
    def _is_short_series(self) -> bool:
        is_short = self.corpus.sample.kind == "numbers" and self.blocks.summary.tokens < SHORT_SERIES
        return bool(is_short and self.options.is_last and self._is_exact)

    @cached_property
    def _may_overshoot(self) -> bool:
        return self._is_exact and bool(estimation.parts_of(self.untrained.model, Newton))

    def _rounding(self, objective: float) -> float:
        tokens = self.blocks.summary.tokens
        return 100 * np.finfo(tokens.dtype).eps * (abs(objective) + float(tokens))

    @plain_refusals()
    def _begin(self, model: Model, params: Params, key: jax.Array, restart: int, earlier: Outcome | None) -> Progress:
        model = self._model if model is self.untrained.model else jax.device_put(model)
        # The device's copy of the model has too few digits to convert from the data's units.
        params = None if params is None else self.untrained.model.working(params)
        state = self.learner.init(key, model, self.blocks, params)
        if not _is_finite(state.params):
            params = model.init(key, self.blocks.batch) if self.params is None else self.params
            return Progress(restart, state, params, Outcome(params, (), stop.NOT_FINITE, None), earlier)
        count = self.untrained.model.free_parameters(jax.device_get(state.params))
        return Progress(restart, state, state.params, Outcome(state.params, (), stop.RUNNING, count), earlier)

    def _most_promising(self, starts: Sequence[Progress]) -> Progress:
        """The start that climbs highest in a few iterations; of those that climb about as high, the first."""
        options = replace(self.options.for_trial(), iterations=TRIAL)
        trial, heights = replace(self, options=options), []
        for start in starts:
            *_, end = trial.run(start)
            is_finite, height = end.current.merit
            heights.append(height if is_finite else -np.inf)
        enough = max(heights) - TOLERANCE * float(self.blocks.summary.tokens)
        return starts[self.corpus.agreed(lambda: next(n for n, height in enumerate(heights) if height >= enough))]

    @plain_refusals()
    def _step(self, progress: Progress) -> Progress:
        kept, history, _, _ = progress.current
        before, state, info = self._advance(progress)
        if not np.isfinite(info.objective):
            if not history:
                self.corpus.each(replace(self.untrained, params=before).check_possible)
            kept = progress.last_good if self.options.dev is None else kept
            return progress.with_current(params=kept, stop_reason=stop.NOT_FINITE)
        history += (Iteration(float(info.objective), float(info.data_term), self._dev_score(state.params)),)
        kept = state.params if self.options.dev is None or _best_dev_iteration(history) == len(history) - 1 else kept
        return progress._replace(state=state, last_good=before).with_current(params=kept, history=history)

    def _advance(self, progress: Progress) -> tuple[Params, State, Info]:
        """One iteration and the parameters that it started from. If a Newton step lost, it is first cut short."""
        state, history = progress.state, progress.current.history
        may_retreat = self._may_overshoot and len(history) > self.learner.completion.unsettled
        least = history[-1].objective - self._rounding(history[-1].objective) / NOISE if may_retreat else None
        for halvings in range(HALVINGS + 1):
            if halvings:
                state = state._replace(params=_halfway(progress.last_good, state.params))
            advanced, info = self.learner.step(self._model, state, self.blocks)
            if least is None or info.objective >= least:
                break
        return state.params, advanced, info

    def _verdict(self, current: Outcome) -> str | None:
        """Why to stop now, if there is a reason."""
        if current.stop_reason == stop.NOT_FINITE:
            return stop.NOT_FINITE
        if reason := self._levelled_off(current):
            return reason
        if current.stop_reason == stop.CALLBACK:
            return stop.CALLBACK
        return stop.ITERATION_LIMIT if len(current.history) >= self.iterations else None

    def _levelled_off(self, current: Outcome) -> str | None:
        history = current.history
        if self.options.tolerance == 0 or len(history) < 2 + self.learner.completion.unsettled:
            return None
        if self.options.dev is not None and len(history) - _best_dev_iteration(history) > self.options.patience:
            return stop.DEV_STALLED
        gain, tokens = history[-1].objective - history[-2].objective, float(self.blocks.summary.tokens)
        rounding, exact = self._rounding(history[-1].objective), self._is_exact
        enough = self.options.tolerance * tokens
        if exact and gain < -rounding:
            # Given values may lie outside the M-step's range, as a variance under its floor does.
            return None if self.params is not None and len(history) == 2 else stop.FELL
        if exact and (current.free_parameters or np.inf) < FEW_PARAMETERS:
            objectives = [line.objective for line in history[self.learner.completion.unsettled :]]
            if self._is_short_series:
                enough = min(enough, max(enough * tokens / SHORT_SERIES, rounding / NOISE))
                if len(objectives) > 3 * STRIDE:
                    objectives, gain = objectives[::-STRIDE][::-1], objectives[-1] - objectives[-1 - STRIDE]
            if gain > rounding / NOISE:
                gain = _gain_to_come(objectives)
        return stop.CONVERGED if abs(gain) < enough else None

    def _dev_score(self, params: Params) -> float | None:
        return None if self.options.dev is None else replace(self.untrained, params=params).score(self.options.dev)


def _gain_to_come(objectives: Sequence[float]) -> float:
    """The last gain and all that follow, if they go on shrinking as they do (Aitken). On a plateau they do not shrink.

    The first gain is left out: it comes from mending the start, and says nothing of the rate.
    """
    if len(objectives) < 4:
        return np.inf
    before, last = np.diff(objectives[-3:])
    return last / (1 - last / before) if last < before else np.inf


@jax.jit
def _halfway(first: Params, second: Params) -> Params:
    return jax.tree.map(lambda one, other: (one + other) / 2, first, second)


def _is_finite(params: Params) -> bool:
    """-inf is a score like any other."""
    return all((np.asarray(leaf) < np.inf).all() for leaf in jax.tree.leaves(params))


def _best_dev_iteration(history: Any) -> int:
    """The last of the best, since training goes on while a coarse score stands still."""
    return max(range(len(history)), key=lambda number: (history[number].dev_score, number))
