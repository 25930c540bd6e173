"""`fit`: from the user's arguments to a run of the training loop."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from emjax import storage
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.merging import labelled_texts
from emjax.data.shards import Shards
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.heuristics import Heuristics, apply, by_name, settled
from emjax.heuristics.diagnosis import warn_of_idle
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.runtime.corpus import open_corpus
from emjax.runtime.preparation import check_not_empty
from emjax.tasks.rulebook import with_indirect
from emjax.training import shares
from emjax.training.job import Job, log
from emjax.training.options import PATIENCE, TOLERANCE, Options
from emjax.training.planning import plan
from emjax.training.progress import INTERRUPTED, NOT_FINITE


def fit(
    model: Model | Fitted | str | None,
    data: Dataset | Shards,
    *,
    settings: Mapping[str, Any] | None = None,
    learner: Learner | str | None = None,
    constraints: Any = (),
    indirect: Callable[[Any], Any] | None = None,
    heuristics: Heuristics | None = None,
    precision: Precision | None = None,
    params: Params = None,
    iterations: int | None = None,
    tolerance: float = TOLERANCE,
    restarts: int = 1,
    seed: int = 0,
    dev: Dataset | None = None,
    patience: int = PATIENCE,
    unlabelled_weight: float | None = None,
    callback: Callable[[Fitted], Any] | None = None,
    checkpoint: PathLike | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Complete the missing labels and update, until nothing is gained.

    What you name runs as it is. What you leave open is chosen, by cross-validation if there are labels; the result's
    `stages` and `assessment` say what was chosen and why.

    Ctrl-C ends the fit with a warning, and gives the model of the last finished iteration.

    Args:
        model: a model or its name; a `Fitted` one to go on from; or None for the one that suits the supervision.
        data: a `Dataset`, or `Shards` for data that is larger than memory or shared between processes.
        settings: for a model that is named or left open, such as `{"states": 17}`.
        learner: a learner or its name; by default the one that suits the model.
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
        checkpoint: a folder in which to save the progress. If it holds some already, the fit goes on from there.
        devices: those of this process that share the work; by default all. The model does not depend on them.
        progress: whether to show a bar on standard error; by default, if that is a terminal.

    >>> import emjax
    >>> data = emjax.Dataset([["the", "dog", "runs"], ["the", "cat", "runs"]], [["D", "N", "V"], None])
    >>> emjax.fit(emjax.HMM(), data).predict([["the", "yak", "runs"]])
    [['D', 'N', 'V']]
    """
    if settings and not isinstance(model, str | None):
        raise InputError("settings are for a model that is named or left open; this one has its own")
    previous = model if isinstance(model, Fitted) else None
    if isinstance(model, Fitted):
        params = model.params if params is None else params
        constraints = model.with_constraints(constraints).constraints
        heuristics = (model.heuristics or {}) | by_name(heuristics)
        indirect = indirect or (dict(model.implied).__getitem__ if model.implied else None)
        precision, model = precision or model.precision, model.model
    options = Options(
        precision=precision or Precision(),
        seed=seed,
        progress=progress,
        iterations=iterations,
        tolerance=tolerance,
        restarts=restarts,
        dev=dev,
        patience=patience,
        callback=callback,
        checkpoint=checkpoint,
    )
    if restarts > 1 and params is not None:
        raise InputError("every restart from given parameters would be the same")

    with ExitStack() as resources:
        corpus = open_corpus(data, partial(_as_trained_on, previous, indirect), devices, resources)
        check_not_empty(corpus.sample)
        seen = [*corpus.each(labelled_texts), previous and previous.labelled_texts]
        if checkpoint is not None:
            corpus.agreed(partial(storage.check_destination, checkpoint))
        labels = getattr(model, "labels", None) or (settings or {}).get("labels")
        if polled := settled(heuristics, corpus.sample, labels) or None:
            corpus = corpus.map(partial(apply, polled))
        constraints = as_constraints(constraints)
        if previous is None:
            warn_of_idle(polled or {}, constraints, corpus.sample)
        if "example_label" in corpus.sample.example_columns:
            log.info("example_label is not used, since no `indirect` says what it implies")
        log.info("%r", corpus)
        job = Job.of(model, learner, settings, constraints, params, unlabelled_weight, corpus, options)
        job, known_shares = shares.set_aside(job)
        fitted = shares.meeting(known_shares, job.carry_out(plan(job), polled, previous), job)
        fitted = replace(fitted, labelled_texts=np.concatenate([rows for rows in seen if rows is not None]))
    if fitted.stop_reason == NOT_FINITE:
        warnings.warn("the objective stopped being finite; these are the last good parameters", stacklevel=2)
    if fitted.stop_reason == INTERRUPTED:
        warnings.warn("the fit was interrupted; this is the model of its last finished iteration", stacklevel=2)
    return fitted


def _as_trained_on(previous: Fitted | None, indirect: Callable[[Any], Any] | None, data: Dataset) -> Dataset:
    if not (counts := (data.weights > 0) & (data.lengths > 0)).all():
        data = data[counts]  # so that the others shape no default, vocabulary or scale
    if previous is not None:
        data = previous.model.task.in_own_scheme(data)
        dictionary = previous.dictionary if data.dictionary is None else data.dictionary
        data = data.replace(dictionary=dictionary, column=data.column or previous.column)
        data = data.with_features((previous.reading or {}).get("features"))
        data = data.replace(reading=(previous.reading or {}) | (data.reading or {}) or None)
    return with_indirect(spans.well_formed(data), indirect)
