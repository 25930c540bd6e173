"""The one training loop."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from emjax import recipes, vote_stages
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.fitted import Decode, Fitted, Iteration, warn_if_pruned
from emjax.heuristics import polling
from emjax.learners import Learner, State
from emjax.learners.preparation import prepare, with_indirect
from emjax.learners.runner import Runner
from emjax.models.base import Model, Params

CONVERGED = "converged"
ITERATION_LIMIT = "iteration limit"
FELL = "objective fell"
NOT_FINITE = "objective not finite"
DEV_STALLED = "development score stopped rising"
CALLBACK = "callback"


def fit(
    model: Model | Fitted | None,
    data: Dataset,
    *,
    learner: Learner | None = None,
    constraints: Any = (),
    indirect: Callable[[Any], Any] | None = None,
    heuristics: polling.Heuristics | None = None,
    precision: Precision | None = None,
    params: Params = None,
    iterations: int | None = None,
    tolerance: float = 1e-4,
    restarts: int = 1,
    seed: int = 0,
    dev: Dataset | None = None,
    patience: int = 5,
    unlabelled_weight: float | None = None,
    callback: Callable[[Fitted], Any] | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Complete the missing labels and update, until nothing is gained.

    Args:
        model: a model; a `Fitted` one to go on from; or None for the one that suits the supervision.
        learner: by default the one that suits the model.
        constraints: rules for every example. They are saved with the model, and apply in prediction too.
        indirect: a function from an example's `example_label` to the rule that it implies.
        heuristics: functions that vote on every example; see `emjax.heuristics`. A model that reads votes keeps them
            for prediction. Any other learns from the votes through a `VoteModel`'s posteriors, as its targets.
        precision: when inference under the rules is pruned.
        params: where to start, instead of the model's own choice.
        iterations: the most to run; by default the learner's own number.
        tolerance: stop when the objective changes by less than this for each token. 0 runs every iteration.
        restarts: the number of starts. The best is kept: by `dev` if there is one, else by the objective.
        dev: held-out data, scored after every iteration: by its labels, or without any by its likelihood. The best
            parameters are kept, and the fit stops after `patience` iterations without a gain.
        unlabelled_weight: multiplies the weight of examples that have no label. By default 1, or 0 where they
            can only cost time or accuracy.
        callback: gets the model so far after every iteration, and stops the fit by returning True.
        progress: whether to show a bar on standard error; by default, if that is a terminal.

    >>> import emjax
    >>> data = emjax.Dataset([["the", "dog", "runs"], ["the", "cat", "runs"]], [["D", "N", "V"], None])
    >>> emjax.fit(emjax.HMM(), data).predict([["the", "yak", "runs"]])
    [['D', 'N', 'V']]
    """
    if not isinstance(data, Dataset) or not isinstance(dev, Dataset | None):
        raise InputError("the data must be an emjax.Dataset")
    if isinstance(model, Fitted):
        data = data if data.dictionary is not None else data.replace(dictionary=model.dictionary)
        params = model.params if params is None else params
        constraints = model.with_constraints(constraints).constraints
        heuristics = (model.heuristics or {}) | polling.by_name(heuristics)
        indirect = indirect or (dict(model.implied).__getitem__ if model.implied else None)
        precision, data = precision or model.precision, data.replace(column=data.column or model.column)
        model = model.model
    precision = precision or Precision()
    data, constraints = with_indirect(data, indirect), as_constraints(constraints)
    polled = polling.settled(heuristics, data) or None
    data = polling.apply(polled, data)
    given, learner, unlabelled_weight, _ = recipes.choose(data, model, learner, constraints, unlabelled_weight)
    if (iterations or 0) < 0 or not tolerance >= 0 or restarts < 1 or patience < 1 or not 0 <= seed < 2**31 - restarts:
        raise InputError("iterations, tolerance and seed must be at least 0, and restarts and patience at least 1")
    if restarts > 1 and params is not None:
        raise InputError("every restart from given parameters would be the same")
    if vote_stages.needs_stages(given, data):
        stage = partial(fit, precision=precision, seed=seed, progress=progress)
        limits = {"iterations": iterations, "tolerance": tolerance, "restarts": restarts, "patience": patience}
        others = {"dev": dev, "unlabelled_weight": unlabelled_weight, "callback": callback}
        return vote_stages.fit_in_stages(stage, given, data, learner, params, constraints, polled, **limits, **others)

    data = recipes.reweighted(data, unlabelled_weight)
    model, batch = prepare(given, data, learner, constraints=constraints, precision=precision, seed=seed)
    if learner.completion.uses_marginals:
        warn_if_pruned(batch, precision)
    if params is not None:
        params = model.checked(model.adopt(given, params) if given.prepared else params, batch)
    m_step = learner.update_for(model)
    if iterations is None:
        iterations = learner.iterations or m_step.iterations + learner.completion.unsettled
    rules = model.with_penalties(constraints, data)
    decode: Decode = "marginal" if m_step.probabilistic else "viterbi"
    untrained = Fitted(
        model,
        None,
        dictionary=data.dictionary,
        constraints=rules,
        implied=tuple(filter(None, data.example_columns["implied"].values))
        if "implied" in data.example_columns
        else (),
        heuristics=polled if vote_stages.reads_votes(model) else None,
        precision=precision,
        decode=decode,
        by_character=data.kind == "words" and all(len(word or "") <= 1 for word in data.words().values),
        column=data.column or model.column,
    )
    hidden = None if progress is None else not progress
    with Runner(batch) as runner, tqdm(total=iterations * restarts, disable=hidden, leave=False, unit="step") as bar:
        loop = Loop(untrained, data, runner, learner, iterations, tolerance, dev, patience, callback, bar)
        runs = (loop.run(jax.random.key(seed + restart), params) for restart in range(restarts))
        fitted = max(runs, key=_merit)
    if fitted.stop_reason == NOT_FINITE:
        warnings.warn("the objective stopped being finite; these are the last good parameters", stacklevel=2)
    return fitted


@dataclass(frozen=True)
class Loop:
    """What every restart shares."""

    untrained: Fitted
    data: Dataset
    runner: Runner
    learner: Learner
    iterations: int
    tolerance: float
    dev: Dataset | None
    patience: int
    callback: Callable[[Fitted], Any] | None
    bar: tqdm

    def run(self, key: jax.Array, params: Params) -> Fitted:
        model = jax.device_put(self.untrained.model)
        state = self.learner.init(key, model, self.runner, params)
        if not _is_finite(state.params):  # a learner may train while it starts
            return self._fitted(model.init(key, self.runner.batch) if params is None else params, (), NOT_FINITE)
        count = self.untrained.model.free_parameters(jax.device_get(state.params))
        return replace(self._iterate(model, state), free_parameters=count)

    def _iterate(self, model: Model, state: State) -> Fitted:
        history: list[Iteration] = []
        kept = last_good = state.params
        reason = None
        while reason is None and len(history) < self.iterations:
            before = state.params
            state, info = self.learner.step(model, state, self.runner)
            if not np.isfinite(info.objective):
                if not history:
                    self._fitted(before).check_possible(self.data)
                return self._fitted(last_good if self.dev is None else kept, history, NOT_FINITE)
            history.append(Iteration(float(info.objective), float(info.data_term), self._dev_score(state)))
            last_good, reason = before, self._verdict(history)
            if self.dev is None or _best_dev_iteration(history) == len(history) - 1:
                kept = state.params
            if self.callback is not None and self.callback(self._fitted(state.params, history, "running")):
                reason = reason or CALLBACK
            self.bar.set_postfix_str(f"objective {history[-1].objective / self.runner.batch.tokens:.4f} a token", False)
            self.bar.update()
        if not _is_finite(kept):
            return self._fitted(last_good, history, NOT_FINITE)
        return self._fitted(kept, history, reason or ITERATION_LIMIT)

    def _verdict(self, history: list[Iteration]) -> str | None:
        """Why to stop now, if there is a reason."""
        if self.tolerance == 0 or len(history) < 2 + self.learner.completion.unsettled:
            return None
        if self.dev is not None and len(history) - _best_dev_iteration(history) > self.patience:
            return DEV_STALLED
        gain, tokens = history[-1].objective - history[-2].objective, float(self.runner.batch.tokens)
        rounding = 100 * np.finfo(self.runner.batch.tokens.dtype).eps * (abs(history[-1].objective) + tokens)
        exact = self.learner.completion.exact and self.learner.update_for(self.untrained.model).exact
        # Pruned marginals and the fit to soft labels are approximate.
        exact &= self.runner.batch.exact and all(b.examples.targets is None for b in self.runner.batch.buckets)
        if exact and gain < -rounding:
            return FELL
        return CONVERGED if abs(gain) < self.tolerance * tokens else None

    def _dev_score(self, state: State) -> float | None:
        if self.dev is None:
            return None
        fitted = self._fitted(state.params)
        if any(isinstance(label, str | int) for label in self.dev.annotations.values):
            return next(iter(fitted.evaluate(self.dev).values()))
        return float(fitted.log_likelihood(self.dev).sum() / max(self.dev.token_count, 1))

    def _fitted(self, params: Params, history: Any = (), reason: str = "running") -> Fitted:
        return replace(self.untrained, params=params, history=tuple(history), stop_reason=reason)


def _is_finite(params: Params) -> bool:
    """-inf is a score like any other."""
    return all((np.asarray(leaf) < np.inf).all() for leaf in jax.tree.leaves(params))


def _best_dev_iteration(history: Any) -> int:
    """The last of the best, since training goes on while a coarse score stands still."""
    return max(range(len(history)), key=lambda number: (history[number].dev_score, number))


def _merit(fitted: Fitted) -> tuple[bool, float]:
    if not fitted.history:
        return False, 0
    scores = [line.dev_score for line in fitted.history if line.dev_score is not None]
    return fitted.stop_reason != NOT_FINITE, max(scores, default=fitted.history[-1].objective)
