"""Predictions, as annotation tools import them for people to correct."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats import jsonl
from emjax.data.formats.export_records import Form, has_placed_tokens, utf16_offsets
from emjax.data.formats.jsonl import Record
from emjax.data.formats.source import Options
from emjax.data.formats.text import CutText, TextSpan, joined
from emjax.data.formats.writing import Prediction, rounded, without_earlier
from emjax.data.labels import Label, is_known
from emjax.data.parsing import is_treebank
from emjax.errors import InputError

TOOLS = ("label-studio", "doccano")


def as_predictions(tool: str, data: Dataset, options: Options) -> str:
    """The data's texts and labels."""
    check_has_text(data)
    is_open = ~data.annotations.array(is_known, bool) & np.repeat(data.per_example(data.annotated) > 0, data.lengths)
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
            records.append(flat(record, cut, prediction, number, "label", "classes" if are_whole else "triple"))
        else:
            records.append(task({"data": record}, cut, prediction, number, names, are_whole))
    return "".join(map(jsonl.dumped, records)) if tool == "doccano" else jsonl.dumped(records)


def flat(record: Record, cut: CutText, prediction: Prediction, number: int, field: str, form: Form) -> Record:
    """With the prediction in place of the record's own labels."""

    def written(labels: Sequence[Label]) -> Any:
        if form in ("class", "classes"):
            return "".join(map(str, labels)) if form == "class" else list(map(str, labels))
        return _as_written(form, record, cut.text, cut.spans(labels, prediction.names))

    if form in ("class", "classes"):
        return without_earlier(record) | prediction.fields(number, field, written)
    # doccano's relations name spans that are no longer there.
    relations: Record = {"relations": []} if "relations" in record and form != "span" else {}
    return without_earlier(record) | prediction.span_fields(number, field, written) | relations


def task(record: Record, cut: CutText, prediction: Prediction, number: int, names: Record, is_whole: bool) -> Record:
    """With the prediction where Label Studio looks for one. The annotations stay, and other models' predictions."""

    def predicted(version: str, labels: Sequence[Label]) -> Record:
        if is_whole:
            results = [{"id": "class", **names, "type": "choices", "value": {"choices": [str(k)]}} for k in labels]
        else:
            spans = enumerate(_as_written("region", record, cut.text, cut.spans(labels, prediction.names)))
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


def _as_written(form: Form, record: Record, text: str, spans: Sequence[TextSpan]) -> list[Any]:
    """Spans as the tool takes them. doccano counts UTF-16 units, as the browser does."""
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
    units = utf16_offsets(text)
    triples = [[units[span.start], units[span.end], span.label] for span in spans]
    if form == "triple":
        return triples
    return [
        {"id": number, "label": kind, "start_offset": start, "end_offset": end}
        for number, (start, end, kind) in enumerate(triples)
    ]


def _is_own(prediction: Any) -> bool:
    return isinstance(prediction, dict) and str(prediction.get("model_version")).partition(",")[0] == "emjax"
