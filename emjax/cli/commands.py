"""What each command does, in a function of its name. Only those that train pay for importing the code that does."""

import codecs
import json
import logging
import math
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count
from operator import or_
from pathlib import Path
from typing import Any

import jax

from emjax import recipes, storage
from emjax.cli import inputs
from emjax.cli.inputs import NO_SUPERVISION, RulesFile, read_rules
from emjax.constraints import shares
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import HOLD_TOP_K, jsonl, read_dictionary
from emjax.data.formats.writing import Prediction, rounded
from emjax.data.merging import merge
from emjax.data.shards import Shards
from emjax.errors import InputError
from emjax.heuristics.diagnosis import warn_of_idle
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.models.emissions import Emission, Parametric, Regression
from emjax.models.encoders import Encoder, FineTuned
from emjax.models.markov import Logit
from emjax.runtime import processes
from emjax.tasks.rulebook import with_indirect

PASSED_ON = ("iterations", "tolerance", "restarts", "seed", "unlabelled_weight", "checkpoint")


def fit(options: Namespace) -> None:
    from emjax.training import fitting
    from emjax.training.progress import INTERRUPTED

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
    processes.from_process(0, lambda: inputs.check_column(options))
    options.tokenize = processes.from_process(0, lambda: inputs.tokenize(options))
    heuristics = processes.in_each(lambda: inputs.heuristics(options, rules))
    dictionary, dev = processes.in_each(lambda: _dictionary_and_dev(options))

    def read(path: str) -> Dataset:
        if not (part := inputs.dataset(options, path, labelled=not options.ignore_labels)).token_count:
            raise InputError(f"{path}: the file has no examples")
        return (part.with_labels(None) if options.ignore_labels else part).with_dictionary(dictionary)

    leads, handler = jax.process_index() == 0, logging.StreamHandler()
    fitting.log.setLevel(logging.INFO if leads else logging.WARNING)
    fitting.log.addHandler(handler)
    try:
        streams = options.stream or options.coordinator
        fitted = fitting.fit(
            model,
            Shards(options.files, read) if streams else merge([*map(read, options.files)]),
            settings=settings,
            learner=_own(options.learner, rules, Learner) or options.learner,
            constraints=rules.constraints + (shares(options.shares) if options.shares else ()),
            indirect=rules.indirect,
            heuristics=heuristics,
            dev=dev,
            progress=None if leads else False,
            **{name: value for name in PASSED_ON if (value := getattr(options, name)) is not None},
        )
    finally:
        fitting.log.removeHandler(handler)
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


def predict(options: Namespace) -> None:
    _refuse_own_input(options.file)
    fitted, rules = inputs.model(options)
    document, given = inputs.file_for(fitted, options, labelled=options.keep_labels)
    if options.spans:
        fitted.check_marks_spans()
    if options.top_k is not None and document.format not in HOLD_TOP_K and not (options.jsonl or options.spans):
        raise InputError(f"{options.file}: its format has no place for --top-k; add --jsonl to write JSON Lines")
    data, keep_labels = with_indirect(given, rules.indirect), options.keep_labels
    asked = {"keep_labels": keep_labels, "decode": options.decode}
    if options.confidences:
        of_spans = cache(partial(fitted.span_confidences, data, **asked))
        prediction = Prediction(fitted.labels, *fitted.predict_with_confidences(data, **asked), of_spans=of_spans)
    else:
        prediction = Prediction(fitted.labels, fitted.predict(data, **asked))
    if options.top_k is not None:
        prediction = prediction._replace(top_k=fitted.top_k(data, options.top_k, keep_labels=keep_labels))
    prediction = prediction if options.scheme is None else prediction.in_scheme(options.scheme)
    if options.spans:
        _write(jsonl.with_spans(_ids(given), document.texts(given), prediction), "utf-8")
    elif options.jsonl:
        _write(jsonl.with_prediction(map(or_, _ids(given), jsonl.records_of(given)), prediction), "utf-8")
    else:
        _write(document.fill(prediction), document.source.options.encoding)


def classify(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options, labelled=False)
    records = (
        own | {"example_label": found.label, "probability": rounded(found.probability), "labels": found.labels}
        for own, found in zip(_ids(data), fitted.classify(data), strict=True)
    )
    _write((json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records), "utf-8")


def evaluate(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    scores = fitted.report(data, decode=options.decode)
    print(json.dumps(scores.as_dict()) if options.json else scores)


def errors(options: Namespace) -> None:
    if options.html:
        _check_page(options.html)
    fitted, _ = inputs.model(options, shows_votes=True)
    _, data = inputs.file_for(fitted, options)
    found, limit = fitted.errors(data, decode=options.decode), () if options.count is None else (options.count,)
    if options.html:
        Path(options.html).write_text(found.as_html(*limit), "utf-8")
    print(json.dumps(found.as_dicts(*limit)) if options.json else found.as_text(*limit))


def sources(options: Namespace) -> None:
    fitted, rules = inputs.model(options, shows_votes=True)
    _, data = inputs.file_for(fitted, options)
    print(table := fitted.sources(data, worth=not options.retrain), flush=True)
    if options.retrain:
        from emjax.training.ablation import ablate

        training = merge([inputs.file_for(fitted, options, path)[1] for path in options.retrain])
        worth = ablate(
            None,
            training.with_dictionary(fitted.dictionary),
            data,
            settings={"labels": fitted.labels},
            heuristics=fitted.heuristics,
            constraints=fitted.constraints,
            indirect=rules.indirect,
        )
        print(f"\ntrained again without each:\n{worth}")
    elif not math.isnan(table[0].worth):
        print("worth leaves out what a source taught the model; to count that, add --retrain FILE", file=sys.stderr)


def propose(options: Namespace) -> None:
    fitted, _ = inputs.model(options, shows_votes=True)
    _, data = inputs.file_for(fitted, options)
    found = fitted.propose(data, options.count)
    if options.json:
        print(json.dumps([each._replace(precision=rounded(each.precision))._asdict() for each in found]))
    elif found:
        _write((f"{each.phrase}\t{each.label}\n" for each in found), "utf-8")
    else:
        print(f"{options.file}: the model is sure of nothing here that the sources miss", file=sys.stderr)


def summary(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    print(fitted.summary(data))


def check(options: Namespace) -> None:
    data = inputs.dataset(options, options.file)
    model = recipes.model_named("crf", data)(labels=inputs.labels(options))
    if not (constraints := read_rules(options.rules).constraints):
        raise InputError(f"{options.rules}: defines no `constraints`")
    warn_of_idle({}, constraints, data)
    print(model.task.report(constraints, data))


def demo(options: Namespace) -> None:
    from emjax.demo import report

    for line in report():
        print(line, flush=True)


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
    settings = {"labels": inputs.labels(options), "states": options.states, "substates": options.substates}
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


def _refuse_own_input(path: str) -> None:
    """The file is read again while the output is written, so it would never end."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno())):
            raise InputError(f"{path}: is also where the output goes; write to another file")


def _check_page(path: str) -> None:
    """So that a slip cannot put the page in the place of data."""
    if os.path.isfile(path) and Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: exists, and is not called .html; --html names the page to write")


def _ids(data: Dataset) -> list[jsonl.Record]:
    """What the file calls each example, if it names them."""
    items = data.example_columns.get("item", Column.full(len(data)))
    return [{} if item is None else {"item": item} for item in items.tolist()]


def _write(pieces: Iterable[str], encoding: str) -> None:
    try:
        sys.stdout.buffer.writelines(codecs.iterencode(pieces, encoding))
    except UnicodeEncodeError as error:
        raise InputError(f"{encoding} cannot hold {error.object[error.start]!r}; save the file as UTF-8") from None
