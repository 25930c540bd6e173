"""What each command does, in a function of its name. Only those that train pay for importing the code that does."""

import codecs
import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from operator import or_
from pathlib import Path

from emjax.cli import inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import HOLD_TOP_K, jsonl, write_batch
from emjax.data.formats.writing import Prediction, rounded
from emjax.data.merging import merge
from emjax.data.pairs import is_parallel
from emjax.display import counted
from emjax.errors import InputError
from emjax.heuristics import warn_of_idle
from emjax.reports.suggestions import describe_doubts
from emjax.tasks.rulebook import with_indirect


def fit(options: Namespace) -> None:
    from emjax.cli import training

    training.fit(options)


def predict(options: Namespace) -> None:
    _refuse_own_input(options.file)
    fitted, rules = inputs.model(options)
    document, given = inputs.file_for(fitted, options, labelled=options.keep_labels)
    if is_parallel(given) and fitted.model.task.column != "link":
        raise InputError(f"{options.file}: holds pairs to align, and {options.folder} is not an aligner")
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
        from emjax.training.auditing import ablate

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


def suggest(options: Namespace) -> None:
    if options.to and not options.out:
        raise InputError("--to needs --out, the file to write")
    if options.out and os.path.lexists(options.out):
        raise InputError(f"{options.out}: exists, and may hold corrected labels; give the new batch another name")
    fitted, _ = inputs.model(options)
    document, data = inputs.file_for(fitted, options)
    if options.out and is_parallel(data):
        raise InputError(f"{options.file}: an aligner learns nothing from corrected links, so leave out --out")
    doubts = fitted.worth_labelling(data, options.count, tokens=options.tokens)
    nothing = f"{options.file}: nothing to suggest; every text is labelled already, or beyond doubt"
    if not options.out:
        return print(describe_doubts(data, doubts)) if doubts else print(nothing, file=sys.stderr)
    if not (chosen := [example for example, _ in doubts]):
        raise InputError(nothing)
    prediction = Prediction(fitted.labels, fitted.predict(data, keep_labels=True))
    prediction = prediction if options.scheme is None else prediction.in_scheme(options.scheme)
    write_batch(document, data, prediction, chosen, options.out, options.to)
    size = f"{counted(len(chosen), 'example')} of {counted(int(data.lengths[chosen].sum()), 'token')}"
    print(f"wrote {size} to {options.out}; the labels are predictions, so correct them before `fit`", file=sys.stderr)


def audit(options: Namespace) -> None:
    from emjax.training import auditing

    data = inputs.dataset(options, options.file)
    found = auditing.audit(data, options.count, encoder=options.encoder, seed=options.seed)
    print(json.dumps([*auditing.as_records(data, found)]) if options.json else auditing.describe_suspects(data, found))


def summary(options: Namespace) -> None:
    fitted, _ = inputs.model(options)
    _, data = inputs.file_for(fitted, options)
    print(fitted.summary(data))


def check(options: Namespace) -> None:
    from emjax import recipes

    data = inputs.dataset(options, options.file)
    model = recipes.model_named("crf", data)(labels=options.labels)
    if not (constraints := inputs.read_rules(options.rules).constraints):
        raise InputError(f"{options.rules}: defines no `constraints`")
    warn_of_idle({}, constraints, data)
    print(model.task.report(constraints, data))


def demo(options: Namespace) -> None:
    from emjax.demo import report

    for line in report():
        print(line, flush=True)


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
