"""`fit` and `fit_each`: from the user's arguments to runs of the training loop."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from emjax import storage, tuned
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.merging import labelled_texts
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.data.shards import Shards
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.heuristics import Heuristics, apply, by_name, settled, warn_of_idle
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.runtime.corpus import open_corpus
from emjax.runtime.preparation import check_not_empty
from emjax.runtime.runner import in_this_precision, thread_pool
from emjax.tasks.rulebook import with_indirect
from emjax.training import shares
from emjax.training.job import Job, log
from emjax.training.options import PATIENCE, TOLERANCE, Options
from emjax.training.planning import plan
from emjax.training.stopping import INTERRUPTED, NOT_FINITE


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
        _check_labels_shared(dev, corpus.sample)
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


def fit_each(
    model: Model | Fitted | str | None,
    datasets: Iterable[Dataset],
    *,
    seed: int | Sequence[int] = 0,
    progress: bool | None = None,
    **options: Any,
) -> list[Fitted]:
    """What `fit` gives on each data set, such as each of many series or folds. Small ones run side by side.

    Ctrl-C raises `KeyboardInterrupt`.

    Args:
        seed: one for all the fits, or one for each.
        progress: whether to show a bar that counts the fits; by default, if standard error is a terminal.
        options: the other arguments of `fit`, but for `checkpoint`. With a `callback` the fits run in turn.

    Examples:
        >>> import emjax
        >>> series = [emjax.Dataset([[1, 2, 1, 2]]), emjax.Dataset([[7, 9, 8, 8]])]
        >>> fits = emjax.fit_each(emjax.HMM(1, emjax.Poisson()), series)
        >>> [round(each.params.emission.item(), 1) for each in fits]
        [1.5, 8.0]
    """
    datasets = [] if (is_one := isinstance(datasets, Dataset)) else list(datasets)
    if is_one or not all(isinstance(data, Dataset) for data in datasets):
        raise InputError("expected a list of emjax.Dataset, one for each model")
    seeds = list(seed) if isinstance(seed, Iterable) else [seed] * len(datasets)
    if len(seeds) != len(datasets):
        raise InputError(f"there are {len(seeds)} seed(s) for {len(datasets)} data set(s)")
    if options.get("checkpoint") is not None:
        raise InputError("a checkpoint is for one fit")

    @in_this_precision
    def fit_one(number: int) -> Fitted:
        try:
            fitted = fit(model, datasets[number], seed=seeds[number], progress=False, **options)
        except InputError as error:
            raise InputError(f"data set {number}: {error}") from None
        if fitted.stop_reason == INTERRUPTED:
            raise KeyboardInterrupt
        return fitted

    are_small = all(data.token_count <= tuned.SMALL_DATA for data in datasets)
    with thread_pool() as pool:
        apply = pool.map if are_small and options.get("callback") is None else map
        try:
            fits = apply(fit_one, range(len(datasets)))
            return list(
                tqdm(fits, total=len(datasets), disable=None if progress is None else not progress, leave=False)
            )
        finally:
            pool.shutdown(cancel_futures=True)


def _check_labels_shared(dev: Dataset | None, data: Dataset) -> None:
    """Otherwise every iteration would score 0, and the score would stop the fit and choose its parameters."""
    if dev is None or not (dev.known.any() and data.known.any()) or is_parallel(data) or is_treebank(data):
        return  # a link or a head is a position, which the training data need not have
    if _kinds(dev).isdisjoint(_kinds(data)):
        example = f"such as {dev.label_names[0]!r}"
        raise InputError(f"{dev.where(0)}: none of the development labels, {example}, is in the training data")


def _kinds(data: Dataset) -> set[str]:
    """The labels, and the types of any spans, since scoring converts between spans and fields."""
    return {*map(str, data.label_names), *(kind for _, kind in spans.parse(data.label_names) or () if kind)}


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
