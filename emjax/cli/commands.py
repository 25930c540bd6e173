"""One function for each command."""

import sys
from argparse import Namespace
from dataclasses import replace
from functools import reduce
from operator import add

from emjax import recipes, storage, training
from emjax.data.formats import Document, read, read_dictionary
from emjax.demo import report
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.rules_file import read_rules


def fit(options: Namespace) -> None:
    storage.check_destination(options.out)
    parts = [read(path, format=options.format, column=options.column) for path in options.files]
    for path, part in zip(options.files, parts, strict=True):
        if not part.token_count:
            raise InputError(f"{path}: the file has no examples")
    data = reduce(add, parts).with_dictionary(read_dictionary(options.dictionary) if options.dictionary else None)
    dev = read(options.dev, format=options.format, column=options.column) if options.dev else None
    labels = None if options.labels is None else [label.strip() for label in options.labels.split(",")]

    recipe = recipes.named(
        data,
        options.model,
        options.learner,
        options.emission,
        labels=labels,
        states=options.states,
        substates=options.substates,
    )
    _say(f"{data}\nfitting {recipe.description}")
    names = ("iterations", "tolerance", "restarts", "seed", "unlabelled_weight")
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    fitted = training.fit(recipe.model, data, learner=recipe.learner, dev=dev, **given)
    replace(fitted, column=options.column).save(options.out)
    _say(f"stopped after {len(fitted.history)} iteration(s): {fitted.stop_reason}; saved in {options.out}")


def predict(options: Namespace) -> None:
    fitted = _load(options)
    document = Document.load(options.file, options.format, fitted.column)
    labels = fitted.predict(document.dataset(), keep_labels=options.keep_labels, decode=options.decode)
    sys.stdout.buffer.write(document.filled(labels).encode())


def evaluate(options: Namespace) -> None:
    fitted = _load(options)
    data = read(options.file, format=options.format, column=fitted.column)
    for name, score in fitted.evaluate(data, decode=options.decode).items():
        print(f"{name:16}{100 * score:6.2f}")


def demo(options: Namespace) -> None:
    for line in report():
        print(line, flush=True)


def _load(options: Namespace) -> Fitted:
    return storage.load(options.folder, named=read_rules(options.rules) if options.rules else None)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
