"""The commands other than `fit`."""

import codecs
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from operator import or_

from emjax import recipes
from emjax.cli import inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import HOLD_TOP_K, jsonl
from emjax.data.formats.writing import Prediction
from emjax.demo import report
from emjax.errors import InputError
from emjax.models.own_rules import with_indirect
from emjax.reports.doubts import describe_doubts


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
        prediction = Prediction(fitted.labels, *fitted.predict_with_confidences(data, **asked))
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
    if not (constraints := inputs.read_rules(options.rules).constraints):
        raise InputError(f"{options.rules}: defines no `constraints`")
    print(model.report(constraints, data))


def demo(options: Namespace) -> None:
    for line in report():
        print(line, flush=True)


def _refuse_own_input(path: str) -> None:
    """The file is read again while the output is written, so it would never end."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno())):
            raise InputError(f"{path}: is also where the output goes; write to another file")


def _ids(data: Dataset) -> list[jsonl.Record]:
    """What the file calls each example, if it names them."""
    items = data.example_columns.get("item", Column.full(len(data)))
    return [{} if item is None else {"item": item} for item in items.tolist()]


def _write(pieces: Iterable[str], encoding: str) -> None:
    try:
        sys.stdout.buffer.writelines(codecs.iterencode(pieces, encoding))
    except UnicodeEncodeError as error:
        raise InputError(f"{encoding} cannot hold {error.object[error.start]!r}; save the file as UTF-8") from None
