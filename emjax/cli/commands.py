"""One function for each command."""

import sys
from argparse import Namespace
from dataclasses import replace
from functools import reduce
from operator import add

from emjax import constraints, recipes, storage, training, vote_report, vote_stages
from emjax.data.formats import Document, read, read_dictionary
from emjax.data.parsing import is_treebank
from emjax.demo import report
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.heuristics import polling
from emjax.learners.preparation import with_indirect
from emjax.models.chain_rules import labelled_examples
from emjax.models.parsers import rules as arc_rules
from emjax.rules_file import RulesFile, read_rules


def fit(options: Namespace) -> None:
    storage.check_destination(options.out)
    parts = [read(path, format=options.format, column=options.column) for path in options.files]
    for path, part in zip(options.files, parts, strict=True):
        if not part.token_count:
            raise InputError(f"{path}: the file has no examples")
    data = reduce(add, parts).with_dictionary(read_dictionary(options.dictionary) if options.dictionary else None)
    dev = read(options.dev, format=options.format, column=options.column) if options.dev else None
    rules = read_rules(options.rules)
    if options.rules and not rules.constraints and not rules.indirect and not rules.heuristics:
        raise InputError(f"{options.rules}: defines no `constraints`, `heuristics` or `indirect`")
    if "example_label" in data.example_columns and not rules.indirect:
        _say("example_label is not used, since no rules file defines `indirect`")
    data = with_indirect(data.with_labels(None) if options.ignore_labels else data, rules.indirect)
    heuristics = polling.settled(rules.heuristics, data)
    data = polling.apply(heuristics, data)

    settings = {"labels": _labels(options), "states": options.states, "substates": options.substates}
    if options.emission is not None:
        if options.model not in (None, "hmm"):
            raise InputError(f"an emission belongs to the model hmm, not {options.model}")
        options.model, settings["emission"] = "hmm", recipes.emission_named(options.emission)
    model, learner, weight, description = recipes.choose(
        data, options.model, options.learner, rules.constraints, options.unlabelled_weight, **settings
    )
    _say(f"{data}\n{description}")
    given = {name: getattr(options, name) for name in ("iterations", "tolerance", "restarts", "seed")}
    given = {name: value for name, value in given.items() if value is not None}
    fitted = training.fit(
        model, data, learner=learner, constraints=rules.constraints, dev=dev, unlabelled_weight=weight, **given
    )
    fitted = replace(fitted, heuristics=heuristics) if heuristics and vote_stages.reads_votes(fitted.model) else fitted
    replace(fitted, column=options.column).save(options.out)
    _say(f"stopped after {len(fitted.history)} iteration(s): {fitted.stop_reason}; saved in {options.out}")


def predict(options: Namespace) -> None:
    fitted, rules = _load(options)
    document = Document.load(options.file, options.format, fitted.column)
    labels = fitted.predict(
        with_indirect(document.dataset(), rules.indirect), keep_labels=options.keep_labels, decode=options.decode
    )
    sys.stdout.buffer.write(document.filled(labels).encode())


def evaluate(options: Namespace) -> None:
    fitted, _ = _load(options)
    data = read(options.file, format=options.format, column=fitted.column)
    for name, score in fitted.evaluate(data, decode=options.decode).items():
        print(f"{name:16}{100 * score:6.2f}")


def sources(options: Namespace) -> None:
    fitted, _ = _load(options)
    print(fitted.sources(read(options.file, format=options.format, column=fitted.column)))


def suggest(options: Namespace) -> None:
    fitted, _ = _load(options)
    data = read(options.file, format=options.format, column=fitted.column)
    print(vote_report.describe_doubts(data, fitted.worth_labelling(data, options.count)))


def check(options: Namespace) -> None:
    data = read(options.file, format=options.format, column=options.column)
    if is_treebank(data) and data.annotated.any():
        print(arc_rules.report(read_rules(options.rules).constraints, data))
        return
    if not (examples := labelled_examples(data)):
        raise InputError(f"{options.file}: no example has all of its labels")
    labels = _labels(options) or list(map(str, data.label_names))
    print(constraints.report(read_rules(options.rules).constraints, labels, examples))


def demo(options: Namespace) -> None:
    for line in report():
        print(line, flush=True)


def _load(options: Namespace) -> tuple[Fitted, RulesFile]:
    rules = read_rules(options.rules)
    return storage.load(options.folder, named=rules.definitions).with_constraints(rules.constraints), rules


def _labels(options: Namespace) -> list[str] | None:
    return None if options.labels is None else [label.strip() for label in options.labels.split(",")]


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
