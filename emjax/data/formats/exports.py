"""Texts with character spans or classes, as annotation tools export them: a JSON list, or an object on each line.

Predictions are written as those tools import them, for people to correct.
"""

import logging
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, filterfalse, pairwise
from typing import Any, NamedTuple

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats import export_records, jsonl
from emjax.data.formats.export_records import Form, Text, controls, has_placed_tokens, is_task
from emjax.data.formats.jsonl import is_list, naming, records_in
from emjax.data.formats.source import Options, Source, remembering
from emjax.data.formats.text import CutText, joined, spacing
from emjax.data.formats.writing import Prediction, Record, rounded
from emjax.data.labels import Label, mentioned
from emjax.data.parsing import is_treebank
from emjax.data.spans import OUTSIDE
from emjax.errors import InputError, unknown_name

TOOLS = ("label-studio", "doccano")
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
    return bool(first.keys() & {*export_records.TEXT_FIELDS, *(source.options.features or ())})


def holds_items(source: Source) -> bool:
    """Whether texts have classes rather than spans. The first to have either decides; failing that, `tokenize` does."""
    options = source.options
    for _, record in records_in(source):
        if is_task(record) or "tokens" in record or (options.labelled and controls(record)):
            return False
        if not options.labelled:
            break
        if jsonl.class_in(record, options) is not None:
            return True
    return options.tokenize == "none"


def parse(source: Source) -> Dataset:
    options, export = source.options, _export(source)
    cuts, opinions, cut_words = [], [], []
    for place, text in zip(export.places, export.texts, strict=True):
        with naming(source, place):
            cut, people = text.marked(options.tokenize)
            opinions.append(text.labels(cut, people, options))
        cuts.append(cut)
        cut_words += [export_records.cuts_a_word(cut.text, span) for own in people.values() for span in own]
        if cut_words and options.unmarked is None:
            choices = "--unmarked O if every span is marked, or --unmarked unknown if only some are"
            raise InputError(f"{source}: say what the text outside the spans is: {choices}")
    if 2 * sum(cut_words) > len(cut_words) >= ENOUGH_SPANS and options.tokenize != "characters":
        cause = f"{sum(cut_words)} of {len(cut_words)} spans start or end inside a word"
        raise InputError(f"{source}: {cause}; mend the offsets, or give --tokenize characters")
    if options.unmarked == OUTSIDE:
        _warn_if_unfinished(source, export)
    labels, votes = _labels_and_votes(source, opinions)
    tokens, origins = [cut.words() for cut in cuts], jsonl.origins(source, export.places)
    data = Dataset(tokens, labels, votes=votes, token_columns=spacing(cuts), example_columns=origins)
    return remembering(data, tokenize=options.tokenize, **export.names)


def texts(source: Source) -> Iterator[CutText]:
    return (text.marked(source.options.tokenize)[0] for text in _export(source).texts)


def fill(source: Source, prediction: Prediction, only: Container[int] | None = None) -> Iterator[str]:
    """The records of all the examples, or of `only` some."""
    options, export, records = source.options, _export(source), [record for _, record in records_in(source)]
    cuts = [text.marked(options.tokenize)[0] for text in export.texts]
    pairs = [(record, n) for record, n in zip(records, export.examples, strict=True) if only is None or n in only]
    if any(map(is_task, records)):
        assumed = {"from_name": export.control or options.from_name, "to_name": options.to_name}
        names = _control_names(source, records, export.control) or assumed
        filled = [_task(record, cuts[n], prediction, n, names, options.tokenize == "none") for record, n in pairs]
    else:
        field, form = _flat_form(source, records, export.control)
        filled = [_flat(record, cuts[n], prediction, n, field, form) for record, n in pairs]
    return jsonl.dumped_like(source, filled)


def as_predictions(tool: str, data: Dataset, options: Options) -> str:
    """The data's texts and labels."""
    check_has_text(data)
    is_open = ~data.known & np.repeat(data.has_labels, data.lengths)
    if is_open.any():
        cause = f"{tool} needs one label on every token of an example, or none"
        raise InputError(f"{data.where_token(int(is_open.argmax()))}: {cause}")
    tokenize = data.tokenize if options.tokenize == "words" else options.tokenize
    are_whole = tokenize == "none" and data.lengths.max(initial=0) <= 1
    return for_tool(tool, joined(data, tokenize), Prediction(data.label_names, data.labels()), options, are_whole)


def check_has_text(data: Dataset) -> None:
    if is_treebank(data) or not data.words().given.all():
        raise InputError(f"{data.where(0)}: these tools are given texts with spans or classes; write another format")


def for_tool(tool: str, cuts: Sequence[CutText], prediction: Prediction, options: Options, are_whole: bool) -> str:
    """A new file of these texts. Each has spans, or if they `are_whole` a class; or nothing, if it has no labels."""
    names, records = {"from_name": options.from_name, "to_name": options.to_name}, []
    for number, cut in enumerate(cuts):
        record: Record = {"text": cut.text}
        if None in prediction.labels[number]:
            records.append(record if tool == "doccano" else {"data": record})
        elif tool == "doccano":
            records.append(_flat(record, cut, prediction, number, "label", "classes" if are_whole else "triple"))
        else:
            records.append(_task({"data": record}, cut, prediction, number, names, are_whole))
    return "".join(map(jsonl.dumped, records)) if tool == "doccano" else jsonl.dumped(records)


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
    records = list(records_in(source)) if is_list(source) else None  # a list is parsed whole, so only once
    control = _control(source, records or records_in(source))
    export, numbers = Export([], [], [], control, {}), {}
    for place, record in records or records_in(source):
        with naming(source, place):
            text, task = Text.of(record, control, source.options), export_records.task_id(record)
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
    unused = (name for record in records for name in export_records.SPAN_FIELDS if record.get(name) == [])
    field = control or next(unused, usual[0])
    forms = (export_records.form_of(span) for r in records if isinstance(r.get(field), list) for span in r[field])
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


def _flat(record: Record, cut: CutText, prediction: Prediction, number: int, field: str, form: Form) -> Record:
    """With the prediction in place of the record's own labels."""
    if form == "class":
        return prediction.into(record, number, field, lambda labels: "".join(map(str, labels)))
    if form == "classes":
        return prediction.into(record, number, field, lambda labels: list(map(str, labels)))
    if "relations" in record and form != "span":  # doccano's name spans that are no longer there
        record = record | {"relations": []}
    return prediction.into(record, number, field, partial(_as_written, form, record, cut, prediction), as_spans=True)


def _task(record: Record, cut: CutText, prediction: Prediction, number: int, names: Record, is_whole: bool) -> Record:
    """With the prediction where Label Studio looks for one. The annotations stay, and other models' predictions."""

    def predicted(version: str, labels: Sequence[Label]) -> Record:
        if is_whole:
            results = [{"id": "class", **names, "type": "choices", "value": {"choices": [str(k)]}} for k in labels]
        else:
            spans = enumerate(_as_written("region", record, cut, prediction, labels))
            results = [{"id": f"span{place}", **names, "type": "labels", "value": span} for place, span in spans]
        return {"model_version": version, "result": results}

    best = predicted("emjax", prediction.labels[number])
    if prediction.confidences is not None:
        best["score"] = rounded(prediction.confidences[number].min(initial=1))
        for result, score in zip(best["result"], () if is_whole else prediction.span_confidences(number), strict=False):
            result["score"] = score
    ranked = [
        predicted(f"emjax, rank {rank}", labels) | {"score": rounded(probability)}
        for rank, (labels, probability) in enumerate(() if prediction.top_k is None else prediction.top_k[number], 1)
    ]
    earlier = record["predictions"] if isinstance(record.get("predictions"), list) else []
    return record | {"predictions": [best, *ranked, *filterfalse(_is_own, earlier)]}


def _as_written(form: Form, record: Record, cut: CutText, prediction: Prediction, labels: Sequence[Label]) -> list[Any]:
    """The labels' spans as the tool takes them. doccano counts UTF-16 units, as the browser does."""
    spans = cut.spans(labels, prediction.names)
    if form == "region":
        return [{"start": start, "end": end, "text": quote, "labels": [label]} for label, quote, start, end in spans]
    if form == "span":
        tokens = record["tokens"] if has_placed_tokens(record) else []
        first, last = ({token[edge]: number for number, token in enumerate(tokens)} for edge in ("start", "end"))
        return [
            {"start": start, "end": end, "text": quote, "label": label}
            | ({"token_start": first[start], "token_end": last[end]} if start in first and end in last else {})
            for label, quote, start, end in spans
        ]
    units = export_records.utf16_offsets(cut.text)
    triples = [[units[span.start], units[span.end], span.label] for span in spans]
    if form == "triple":
        return triples
    return [
        {"id": number, "label": kind, "start_offset": start, "end_offset": end}
        for number, (start, end, kind) in enumerate(triples)
    ]


def _is_own(prediction: Any) -> bool:
    return isinstance(prediction, dict) and str(prediction.get("model_version")).partition(",")[0] == "emjax"
