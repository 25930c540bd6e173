"""`emjax fit`: from its options to the arguments of the library's `fit`, in one process or in each of a cluster."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

from emjax import recipes, storage
from emjax.cli import inputs
from emjax.cli.inputs import NO_SUPERVISION, RulesFile, read_rules
from emjax.constraints import shares
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import HAVE_NAMED_COLUMNS, HOLD_RAW_TEXT, read_dictionary
from emjax.data.labels import Label
from emjax.data.merging import NO_TEXT, fingerprints, merge, plain_tags, with_tags
from emjax.data.shards import Shards, Spool
from emjax.errors import InputError
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.models.emissions import Emission, Parametric, Regression
from emjax.models.encoders import Encoder, FineTuned
from emjax.models.markov import Logit
from emjax.runtime import processes
from emjax.training import fitting
from emjax.training.stopping import INTERRUPTED

PASSED_ON = ("iterations", "tolerance", "restarts", "seed", "unlabelled_weight", "checkpoint")


def fit(options: Namespace) -> None:
    _join_cluster(options)
    processes.from_process(0, lambda: storage.check_destination(options.out))
    if options.checkpoint and Path(options.checkpoint).resolve().is_relative_to(Path(options.out).resolve()):
        raise InputError(f"{options.checkpoint}: the checkpoint must be outside the model's folder")
    rules = processes.in_each(lambda: read_rules(options.rules))
    names_own = any(
        name in rules.definitions for name in (options.model, options.learner, options.emission, options.encoder)
    )
    if options.rules and not rules.has_supervision and not names_own:
        raise InputError(f"{options.rules}: {NO_SUPERVISION}")
    model, settings = _model(options, rules)
    if options.transitions_on:  # these columns are read as covariates too
        options.covariates = list(dict.fromkeys([*(options.covariates or ()), *options.transitions_on]))
    processes.from_process(0, lambda: _check_column(options))
    options.tokenize = processes.from_process(0, lambda: _tokenize(options))
    heuristics = processes.in_each(lambda: inputs.heuristics(options, rules))
    dictionary, dev = processes.in_each(lambda: _dictionary_and_dev(options))

    def read(path: str) -> Dataset:
        if not (part := inputs.dataset(options, path, labelled=not options.ignore_labels)).token_count:
            raise InputError(f"{path}: the file has no examples")
        return (part.with_labels(None) if options.ignore_labels else part).with_dictionary(dictionary)

    leads, handler = jax.process_index() == 0, logging.StreamHandler()
    fitting.log.setLevel(logging.INFO if leads else logging.WARNING)
    with ExitStack() as resources:
        fitting.log.addHandler(handler)
        resources.callback(fitting.log.removeHandler, handler)
        streams = options.stream or options.coordinator
        fitted = fitting.fit(
            model,
            _merged_shards(options.files, read, resources) if streams else merge([*map(read, options.files)]),
            settings=settings,
            learner=_own(options.learner, rules, Learner) or options.learner,
            constraints=rules.constraints + (shares(options.shares) if options.shares else ()),
            indirect=rules.indirect,
            heuristics=heuristics,
            dev=dev,
            progress=None if leads else False,
            **{name: value for name in PASSED_ON if (value := getattr(options, name)) is not None},
        )
    is_unfinished = fitted.stop_reason == INTERRUPTED
    if leads:
        folder = _unused(options.out) if is_unfinished else options.out
        replace(fitted, column=options.column).save(folder)
        ending = f"stopped after {len(fitted.history)} iteration(s): {fitted.stop_reason}"
        print(f"{ending}; saved in {folder}", file=sys.stderr)
    if is_unfinished:
        raise KeyboardInterrupt
    if options.coordinator:
        jax.distributed.shutdown()  # it waits for all, so that none sees the coordinator vanish


def _check_column(options: Namespace) -> None:
    """Raise InputError if --column can mean nothing for any of the training files."""
    if options.column in ("upos", "xpos") or not all(map(os.path.isfile, options.files)):
        return
    found = {inputs.document(options, path).format for path in options.files}
    if found.isdisjoint(HAVE_NAMED_COLUMNS) and not ("columns" in found and options.column.isdecimal()):
        cause = "its columns have numbers, not names" if "columns" in found else "its format has one place for labels"
        raise InputError(f"{options.files[0]}: {cause}, so --column cannot choose {options.column!r}")


def _tokenize(options: Namespace) -> str | None:
    """How to cut the raw text among the training files: as told, or else like the first file that has tokens."""
    if options.tokenize is not None:
        return options.tokenize
    paths = filter(os.path.isfile, inputs.example_files(options))  # a pipe can be read only once
    documents = [inputs.document(options, path) for path in paths]
    if any(document.format == "items" for document in documents):
        return "none"
    cut = [document for document in documents if document.format not in HOLD_RAW_TEXT]
    if 0 < len(cut) < len(documents) and (found := cut[0].dataset().tokenize) != "words":
        print(f"raw text is cut with --tokenize {found}, to match {cut[0].source}", file=sys.stderr)
        return found
    return None


def _merged_shards(paths: Sequence[str], read: Callable[[str], Dataset], resources: ExitStack) -> Shards:
    """What `merge` would give, as a shard for each file. Only the texts that it merges are in memory together."""
    spool: Spool[Dataset] = resources.enter_context(closing(Spool()))

    def keep(number: int) -> tuple[np.ndarray, list[Label]]:
        spool[number] = part = read(paths[number])
        return fingerprints(part[part.has_labels]), plain_tags(part)

    of_files = processes.for_each_shard(len(paths), keep)
    labelled, tags = np.concatenate([texts for texts, _ in of_files]), [tag for _, own in of_files for tag in own]

    def labelled_in(number: int) -> np.ndarray:
        return np.intersect1d(fingerprints(spool[number]), labelled) if len(labelled) else labelled

    texts, files = np.unique(np.concatenate(processes.for_each_shard(len(paths), labelled_in)), return_counts=True)
    if not len(shared := texts[(files > 1) & (texts != NO_TEXT)]):
        return Shards(range(len(paths)), lambda number: with_tags(spool[number], tags))

    def copies(number: int) -> Dataset:
        """Their tokens say where they stood, since `merge` leaves a text in the place of the tokens that it keeps."""
        part = with_tags(spool[number], tags)
        places = Column([(number, example) for example in range(len(part))], np.arange(len(part)).repeat(part.lengths))
        return part.replace(token_columns=part.token_columns | {"place": places})[np.isin(fingerprints(part), shared)]

    merged = merge(processes.for_each_shard(len(paths), copies))
    file, example = np.transpose(merged.token_columns.pop("place")[merged.offsets[:-1]].tolist())

    def shard(number: int) -> Dataset:
        part = with_tags(spool[number], tags)
        others = np.flatnonzero(~np.isin(fingerprints(part), shared))
        return (part[others] + merged[file == number])[np.argsort(np.append(others, example[file == number]))]

    return Shards(range(len(paths)), shard)


def _join_cluster(options: Namespace) -> None:
    if options.coordinator is None:
        if options.processes is not None or options.rank is not None:
            raise InputError("--processes and --rank need --coordinator")
        return
    if not options.coordinator.rpartition(":")[0] or not options.coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator is HOST:PORT, not {options.coordinator!r}")
    sys.excepthook = _leave_at_once
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        # Unless it is told, the coordinator listens on every interface.
        jax.distributed.initialize(
            options.coordinator, options.processes, options.rank, coordinator_bind_address=options.coordinator
        )
    except ValueError as error:
        raise InputError(f"cannot join the cluster; check --processes and --rank: {error}") from None


def _dictionary_and_dev(options: Namespace) -> tuple[Any, Dataset | None]:
    path = options.dictionary
    dictionary = read_dictionary(path, encoding=inputs.list_encoding(options, path)) if path else None
    return dictionary, inputs.dataset(options, options.dev) if options.dev else None


def _leave_at_once(*error: Any) -> None:
    """An ordinary exit waits for the other processes, which may be gone."""
    sys.__excepthook__(*error)
    os._exit(1)


def _model(options: Namespace, rules: RulesFile) -> tuple[Model | str | None, dict[str, Any]]:
    """The model or its name, and the settings for one that is still to be made."""
    if (options.model or "").endswith(".py"):
        raise InputError(f"--model takes a name; for a class of yours, give --rules {options.model} --model NAME")
    settings = {"labels": options.labels, "states": options.states, "substates": options.substates}
    encoder = _own(options.encoder, rules, Encoder) or options.encoder
    if options.fine_tune is not None:
        if not isinstance(encoder, str):
            raise InputError("--fine-tune needs --encoder, with the name of a pretrained model or of its folder")
        encoder = FineTuned(encoder, top=options.fine_tune)
    reading = {} if encoder is None else {"encoder": encoder}
    if parts := _hmm_parts(options, rules):
        if options.model not in (None, "hmm"):
            what = "an emission belongs" if options.emission else "covariates, lags and a stationary start belong"
            raise InputError(f"{what} to the model hmm, not {options.model}")
        return "hmm", settings | reading | parts
    given = {name: value for name, value in settings.items() if value != (1 if name == "substates" else None)}
    own = _own(options.model, rules, Model, **given)
    return (options.model, settings | reading) if own is None else (recipes.with_encoder(own, encoder), {})


def _hmm_parts(options: Namespace, rules: RulesFile) -> dict[str, Any]:
    """The emission, the transitions and the start, as far as the options ask for them."""
    own_model = options.model in rules.definitions  # which may read the covariates in its own way
    own = _own(options.emission, rules, Emission)
    name = options.emission or ("regression" if options.lags or (options.covariates and not own_model) else None)
    emission = own or (name and recipes.emission_named(name))
    if isinstance(emission, Regression | Parametric):
        emission = emission if own else emission.replace(covariates=options.covariates or ())
        emission = emission if options.lags is None else emission.replace(lags=options.lags)
    elif options.lags or (options.covariates and emission and not own):
        raise InputError(f"the emission {name} takes no --lags or --covariates; choose one such as regression")
    transition = options.transitions_on and Logit(options.transitions_on)
    parts = {"emission": emission, "transition": transition, "start": options.stationary and "stationary"}
    return {part: value for part, value in parts.items() if value}


def _own(name: str | None, rules: RulesFile, kind: type, **settings: Any) -> Any:
    """The class or the instance of this name and kind in the rules file, as an instance; or None."""
    found = rules.definitions.get(name or "")
    if isinstance(found, type) and issubclass(found, kind):
        try:
            return found(**settings)
        except TypeError as error:
            raise InputError(f"cannot make a {name}: {error}; name an instance instead") from None
    return found.replace(**settings) if isinstance(found, kind) else None  # type: ignore[attr-defined]


def _unused(folder: str) -> Path:
    """An unfinished model never replaces another: Ctrl-C may mean that the folder was the wrong one."""
    path = Path(folder).absolute()
    choices = (path.with_name(f"{path.name}-interrupted-{number}") if number else path for number in count())
    return next(choice for choice in choices if not choice.exists() or (choice.is_dir() and not any(choice.iterdir())))
