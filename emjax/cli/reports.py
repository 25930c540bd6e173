"""The commands that print a report."""

import json
from argparse import Namespace

from emjax import recipes
from emjax.cli import inputs
from emjax.cli.rules_file import read_rules
from emjax.demo import report
from emjax.errors import InputError
from emjax.reports.doubts import describe_doubts


def evaluate(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    scores = fitted.report(data, decode=options.decode)
    print(json.dumps(scores.as_dict()) if options.json else scores)


def sources(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    print(fitted.sources(data))


def suggest(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    print(describe_doubts(data, fitted.worth_labelling(data, options.count)))


def check(options: Namespace) -> None:
    data = inputs.dataset(options, options.file)
    model = recipes.model_named("crf", data)(labels=inputs.labels(options))
    if not (constraints := read_rules(options.rules).constraints):
        raise InputError(f"{options.rules}: defines no `constraints`")
    print(model.report(constraints, data))


def demo(options: Namespace) -> None:
    for line in report():
        print(line, flush=True)
