"""Texts with character spans or classes, as annotation tools export them: a JSON list, or an object on each line."""

import logging
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats import jsonl, pre_annotations
from emjax.data.formats.export_records import (
    SPAN_FIELDS,
    TEXT_FIELDS,
    Form,
    Text,
    controls,
    cuts_a_word,
    form_of,
    has_placed_tokens,
    is_task,
    labels_of,
    task_id,
)
from emjax.data.formats.jsonl import Record
from emjax.data.formats.source import Source, remembering
from emjax.data.formats.text import CutText, spacing
from emjax.data.formats.writing import Prediction
from emjax.data.labels import mentioned
from emjax.data.spans import OUTSIDE
from emjax.errors import InputError, unknown_name

ENOUGH_SPANS = 10  # to tell wrong offsets from careless marking
LONG_RUN, CHANCE = 10, 1e-4  # a run of texts without spans that is so long and so unlikely is no accident
CROWD = 3  # people; of two who disagree, nothing says which is the better

log = logging.getLogger("emjax")


class Export(NamedTuple):
    places: list[Any]  # of each example: its line or its id
    texts: list[Text]
    examples: list[int]  # which of them each record is about
    control: str | None  # whose spans are read
    names: Record  # what a Label Studio project calls that control and its text


def is_export(source: Source) -> bool:
    """Whether JSON Lines hold texts rather than tokens."""
    first = jsonl.loaded(source, *source.top[0]) if source.top else {}
    if "tokens" in first:
        return has_placed_tokens(first)
    return bool(first.keys() & {*TEXT_FIELDS, *(source.options.features or ())})


def is_list(source: Source) -> bool:
    return bool(source.top) and source.top[0][1].lstrip().startswith("[")


def parse(source: Source) -> Dataset:
    options, cuts, opinions = source.options, [], []
    export = _export(source)
    span_count, cut_count, elsewhere = 0, 0, OUTSIDE if options.unmarked == OUTSIDE else None
    for place, text in zip(export.places, export.texts, strict=True):
        with naming(source, place):
            cut, people = text.marked(options.tokenize)
        marked = [span for spans in people.values() for span in spans]
        if marked and options.unmarked is None:
            choices = "--unmarked O if every span is marked, or --unmarked unknown if only some are"
            raise InputError(f"{source}: say what the text outside the spans is: {choices}")
        span_count += len(marked)
        cut_count += sum(span.quote is None and cuts_a_word(cut.text, span) for span in marked)
        with naming(source, place):
            said = {who: labels_of(cut.tokens, own, elsewhere, options.overlaps) for who, own in people.items()}
            said = text.classes(len(cut.tokens)) if options.tokenize == "none" else said
        cuts.append(cut)
        opinions.append(said)
    if 2 * cut_count > span_count >= ENOUGH_SPANS and options.tokenize != "characters":
        advice = "mend the offsets, or give --tokenize characters"
        raise InputError(f"{source}: {cut_count} of {span_count} spans start or end inside a word; {advice}")
    if options.unmarked == OUTSIDE:
        _warn_if_unfinished(source, export)
    origins = source.at_items(export.places) if is_list(source) else source.at_lines(np.array(export.places, int))
    labels, votes = _labels_and_votes(source, opinions)
    tokens = [cut.words() for cut in cuts]
    data = Dataset(tokens, labels, votes=votes, token_columns=spacing(cuts), example_columns=origins)
    return remembering(data, tokenize=options.tokenize, **export.names)


def texts(source: Source) -> Iterator[CutText]:
    return (text.marked(source.options.tokenize)[0] for text in _export(source).texts)


def fill(source: Source, prediction: Prediction, only: Container[int] | None = None) -> Iterator[str]:
    """The records of all the examples, or of `only` some."""
    options, export, records = source.options, _export(source), [record for _, record in records_of(source)]
    cuts = [text.marked(options.tokenize)[0] for text in export.texts]
    pairs = [(record, n) for record, n in zip(records, export.examples, strict=True) if only is None or n in only]
    if any(map(is_task, records)):
        assumed = {"from_name": export.control or options.from_name, "to_name": options.to_name}
        names = _control_names(source, records, export.control) or assumed
        filled = [
            pre_annotations.task(record, cuts[n], prediction, n, names, options.tokenize == "none")
            for record, n in pairs
        ]
    else:
        field, form = _flat_form(source, records, export.control)
        filled = [pre_annotations.flat(record, cuts[n], prediction, n, field, form) for record, n in pairs]
    yield from [jsonl.dumped(filled)] if is_list(source) else map(jsonl.dumped, filled)


def _warn_if_unfinished(source: Source, export: Export) -> None:
    """doccano gives a text that nobody opened the same empty list as one that has no spans."""
    is_blank = [[(each.who, each.spans) for each in text.annotations] == [(None, [])] for text in export.texts]
    done = max((number for number, blank in enumerate(is_blank, 1) if not blank), default=0)
    rest, usual_share = len(is_blank) - done, (sum(is_blank[:done]) + 1) / (done + 2)
    if done and rest >= LONG_RUN and usual_share**rest < CHANCE:
        cause = f"the last {rest:,} texts have no spans, unlike those before, and --unmarked O makes them all O"
        warnings.warn(f"{source}: {cause}; if nobody has annotated them yet, leave them out", stacklevel=2)


def _labels_and_votes(source: Source, opinions: list[dict[str, list[Any]]]) -> tuple[list[Any], list[Any]]:
    """From each text's labels by each person. Only a crowd's disagreements say enough about its members to be votes."""
    is_disputed = [any(one != other for one, other in pairwise(said.values())) for said in opinions]
    sizes = [len(said) for said in opinions if said]
    is_crowd = len(set().union(*opinions)) >= CROWD and 2 * sum(size > 1 for size in sizes) > len(sizes)
    if any(is_disputed):
        outcome = "each person is a source of votes" if is_crowd else "a token may have any label that they gave it"
        log.info(f"{source}: people disagree on {sum(is_disputed)} of {len(sizes)} annotated texts, where {outcome}")
    labels: list[Any] = [next(iter(said.values()), None) for said in opinions]
    votes: list[Any] = [None] * len(opinions)
    for number in compress(range(len(opinions)), is_disputed):
        if is_crowd:
            labels[number], votes[number] = None, opinions[number]
        else:
            by_token = zip(*opinions[number].values(), strict=True)
            labels[number] = [frozenset(chain.from_iterable(map(mentioned, given))) or None for given in by_token]
    return labels, votes


def _export(source: Source) -> Export:
    records = list(records_of(source)) if is_list(source) else None  # a list is parsed whole, so only once
    control = _control(source, records or records_of(source))
    export, numbers = Export([], [], [], control, {}), {}
    for place, record in records or records_of(source):
        with naming(source, place):
            text, task = Text.of(record, control, source.options), task_id(record)
        number = len(export.texts) if task is None else numbers.setdefault((task, text.text), len(export.texts))
        export.examples.append(number)
        if number < len(export.texts):
            export.texts[number].annotations.extend(text.annotations)
        else:
            export.places.append(place)
            export.texts.append(text)
        if control and not export.names and is_task(record):
            export.names.update(_control_names(source, [record], control))
    return export._replace(names=export.names or ({"from_name": control} if control and records else {}))


def records_of(source: Source) -> Iterator[tuple[Any, Record]]:
    """Each record, with its line or its id."""
    if not is_list(source):
        yield from ((line[0], jsonl.loaded(source, *line)) for line in source.filled_lines())
        return
    for number, record in enumerate(jsonl.whole(source), 1):
        if not isinstance(record, dict):
            raise InputError(f'{source}, item {number}: expected an object with a "text"')
        yield record["id"] if isinstance(record.get("id"), int | str) else number, record


def _control(source: Source, records: Iterable[tuple[Any, Record]]) -> str | None:
    """Which of the file's sets of spans is meant. Two are different questions, and merged they would answer neither."""
    options, found = source.options, {}
    for place, record in records:
        with naming(source, place):
            found |= dict.fromkeys(controls(record, options.tokenize == "none"))
        if record.get(options.column) == [] or (options.tokenize == "none" and options.column in record):
            found[options.column] = None
    # Only Label Studio's users name their spans. Elsewhere --column may be meant for another file.
    is_named = options.named_column is not None and bool(found) and (is_list(source) or len(found) > 1)
    if options.column in found or (is_named and not options.labelled and options.column == options.from_name):
        return options.column
    if is_named:
        raise InputError(f"{source}: {unknown_name('column', options.column, found)}")
    if not options.labelled and options.from_name in found:
        return options.from_name
    if len(found) > 1:
        held = "classes" if options.tokenize == "none" else "spans"
        raise InputError(f"{source}: {' and '.join(map(repr, found))} each hold {held}; choose one with --column")
    return next(iter(found), None)


@contextmanager
def naming(source: Source, place: Any) -> Iterator[None]:
    """Say which record an error is about."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = error if isinstance(error, ValueError) else f"not a text with spans ({type(error).__name__}: {error})"
        raise InputError(f"{source}, {'item' if is_list(source) else 'line'} {place!r}: {cause}") from None


def _flat_form(source: Source, records: list[Record], control: str | None) -> tuple[str, Form]:
    """The field and the form of the file's own spans, or else the tool's usual ones."""
    first = records[0]
    if source.options.tokenize == "none":
        field = control or source.options.from_name
        return field, "classes" if any(isinstance(record.get(field), list) for record in records) else "class"
    if has_placed_tokens(first) or first.keys() & {"_input_hash", "spans"}:
        usual: tuple[str, Form] = ("spans", "span")
    elif is_list(source):
        usual = (source.options.from_name, "region")
    else:
        usual = ("label", "entity" if "relations" in first else "triple")
    unused = (name for record in records for name in SPAN_FIELDS if record.get(name) == [])
    field = control or next(unused, usual[0])
    forms = (form_of(span) for r in records if isinstance(r.get(field), list) for span in r[field])
    return field, next(filter(None, forms), usual[1])


def _control_names(source: Source, tasks: list[Record], control: str | None) -> Record:
    """What the Label Studio project calls this control, or any, and its text."""
    waiting: list[Any] = list(tasks)
    kind = "choices" if source.options.tokenize == "none" else "labels"
    while waiting:
        match waiting.pop():
            case {"type": found, "from_name": labels, "to_name": text} if found == kind and control in (labels, None):
                return {"from_name": labels, "to_name": text}
            case dict(fields):
                waiting += fields.values()
            case list(items):
                waiting += items
    return {}
