"""One record of an annotation tool's export: its text, and each person's spans. What is wrong raises ValueError.

A Label Studio task has "data", and "annotations" that each hold a "result". Its minimal export, doccano's and Prodigy's
are flat: the text, and a list of spans.
"""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from emjax.data.formats import character_spans
from emjax.data.formats.character_spans import CutText, Extent, Span, TextSpan
from emjax.data.formats.jsonl import Record
from emjax.data.formats.source import Options

TEXT_FIELDS = ("text", "data")
SPAN_FIELDS = ("label", "labels", "entities", "spans", "annotations")
WHO = ("completed_by", "annotator", "_annotator_id", "_session_id")
WHEN = ("updated_at", "created_at", "_timestamp")

Form = Literal["triple", "entity", "region", "span"]
"""How a span is written: as doccano's [start, end, type] or its object, as Label Studio's object, or as Prodigy's."""


class Annotation(NamedTuple):
    """One person's pass through a text."""

    who: str | None
    age: tuple[float, int]  # its time and its id; the greater is the newer
    is_ground_truth: bool
    spans: Any  # as the file has them


class Marked(NamedTuple):
    cut: CutText
    spans: dict[str, list[Span]]  # of each person who went through the text


class Text(NamedTuple):
    """An example. Some exports have a record for each of its annotations."""

    text: str
    tokens: list[Extent] | None  # if the tool cut it
    annotations: list[Annotation]

    @classmethod
    def of(cls, record: Record, control: str | None, options: Options) -> "Text":
        """With the spans of one control: a Label Studio project's `Labels`, or a flat record's field."""
        if "tokens" in record and "text" not in record:
            raise ValueError('expected an object with a "text"; objects with "tokens" go in JSON Lines, one a line')
        text = _text(record["data"] if is_task(record) else record, options)
        found = (_task_annotations if is_task(record) else _flat_annotations)(record, control, options)
        return cls(text, _tokens(record, text), list(found) if options.labelled else [])

    def marked(self, tokenize: str) -> Marked:
        """A person's newest annotation stands, and those marked as the ground truth overrule the others."""
        standing = [each for each in self.annotations if each.is_ground_truth] or self.annotations
        named = [(each.who or f"annotation {number}", each) for number, each in enumerate(standing, 1)]
        people: dict[str, list[Span]] = {who: [] for who, _ in named}
        for who, newest in dict(sorted(named, key=lambda pair: pair[1].age)).items():
            if not isinstance(given := newest.spans, list):
                raise ValueError(f"expected a list of spans, not {given!r:.60}")
            usually_utf16 = bool(given) and form_of(given[0]) in ("triple", "entity")
            spans = [span for each in given for span in _spans(each)]
            people[who] = character_spans.in_characters(self.text, spans, usually_utf16)
        tokens = character_spans.extents(self.text, tokenize) if self.tokens is None else self.tokens
        tokens = character_spans.cut_at(tokens, [span for own in people.values() for span in own])
        return Marked(CutText(self.text, tokens), people)


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict)


def has_placed_tokens(record: Record) -> bool:
    """Whether the tokens are Prodigy's objects, which say where in the text they are."""
    match record:
        case {"tokens": [{"start": _, "end": _}, *_]}:
            return "labels" not in record and not record.keys().isdisjoint(("text", "spans"))
    return False


def task_id(record: Record) -> Hashable | None:
    """What the records share that are annotations of one text. Prodigy's yes-or-no questions each stand alone."""
    if "_input_hash" in record and record.get("_view_id") != "ner":
        return str(record["_input_hash"])
    return str(record["id"]) if "id" in record and record.keys() & {"annotation_id", "annotator"} else None


def controls(record: Record) -> list[str]:
    """The names under which a record has spans. Label Studio calls a flat record's field after the control."""
    if is_task(record):
        results = (result for annotation in _finished(record) for result in annotation["result"])
        return [str(result.get("from_name")) for result in results if "labels" in result.get("value", ())]
    return [name for name, value in record.items() if isinstance(value, list) and value and form_of(value[0])]


def form_of(span: Any) -> Form | None:
    match span:
        case [int(), _, _]:
            return "triple"
        case {"start_offset": _}:
            return "entity"
        case {"start": _, "labels": _}:
            return "region"
        case {"start": _, "label": _}:
            return "span"
    return None


def written(form: Form, record: Record, text: str, spans: Sequence[TextSpan]) -> list[Any]:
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
    units = character_spans.utf16_offsets(text)
    triples = [[units[span.start], units[span.end], span.label] for span in spans]
    if form == "triple":
        return triples
    return [
        {"id": number, "label": kind, "start_offset": start, "end_offset": end}
        for number, (start, end, kind) in enumerate(triples)
    ]


def _text(fields: Record, options: Options) -> str:
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    for name in (*(options.features or ()), *TEXT_FIELDS, *(texts if len(texts) == 1 else ())):
        if name in texts:
            return texts[name]
    raise ValueError(f'it has no "text" that is a string; --features may name another: {", ".join(texts)[:100]}')


def _tokens(record: Record, text: str) -> list[Extent] | None:
    if not has_placed_tokens(record):
        return None
    tokens: list[Extent] = []
    for token in record["tokens"]:
        start, end = token["start"], token["end"]
        if start == end:  # a word-piece tokeniser's own marks cover no text
            continue
        if not (tokens[-1][1] if tokens else 0) <= start < end <= len(text):
            raise ValueError(f"the token at {start}-{end} overlaps another, or is outside the text")
        covered, quote = text[start:end], token.get("text")
        if quote is not None and covered.casefold() not in (quote.casefold(), quote.casefold().removeprefix("##")):
            raise ValueError(f"the token at {start}-{end} is {quote[:40]!r}, but the text has {covered[:40]!r} there")
        tokens.append((start, end))
    return tokens


def _flat_annotations(record: Record, control: str | None, options: Options) -> Iterator[Annotation]:
    if record.get("answer") in ("reject", "ignore") or record.get("was_cancelled"):
        return
    fields = SPAN_FIELDS if control is None else (control, *(name for name in SPAN_FIELDS if record.get(name) == []))
    spans = next((record[name] for name in fields if record.get(name) is not None), None)
    # Label Studio and Prodigy leave an empty list out.
    if spans is not None or record.get("annotation_id") or record.get("answer") == "accept":
        yield _annotation(record, record.get("annotation_id"), [] if spans is None else spans)


def _task_annotations(task: Record, control: str | None, options: Options) -> Iterator[Annotation]:
    for annotation in _finished(task):
        results = [result for result in annotation["result"] if "start" in result.get("value", ())]
        if annotation["result"] and not results and options.unmarked is None:
            raise ValueError("the annotation marks no spans, and only spans are read; give --unmarked to go on")
        labelled = [result for result in results if "labels" in result["value"]]
        # A note or a choice about a span is a further result with the same offsets.
        places = {(result["value"]["start"], result["value"]["end"]) for result in labelled}
        others = [each for each in results if (each["value"]["start"], each["value"]["end"]) not in places]
        chosen = [result for result in labelled if str(result.get("from_name")) == control]
        yield _annotation(annotation, annotation.get("id"), [result["value"] for result in chosen + others])


def _finished(task: Record) -> list[Record]:
    return [each for each in task.get("annotations") or task.get("completions") or () if not each.get("was_cancelled")]


def _annotation(fields: Record, number: Any, spans: Any) -> Annotation:
    who, when = (next((fields[name] for name in names if fields.get(name) is not None), None) for names in (WHO, WHEN))
    who = who.get("id") if isinstance(who, dict) else who
    age = (_seconds(when), number if isinstance(number, int) else 0)
    return Annotation(None if who is None else str(who), age, bool(fields.get("ground_truth")), spans)


def _seconds(when: Any) -> float:
    """0 for a time that cannot be read, so that the ids decide."""
    try:
        return datetime.fromisoformat(when).timestamp() if isinstance(when, str) else float(when)
    except (TypeError, ValueError, OverflowError):
        return 0


def _spans(given: Any) -> Iterator[Span]:
    match given:
        case {"answer": "reject" | "ignore"}:
            return
        case (
            [int(start), int(end), kind]
            | {"start_offset": int(start), "end_offset": int(end), "label": kind}
            | {"start": int(start), "end": int(end), "label": kind}
        ):
            kinds = [kind]
        case {"start": int(start), "end": int(end), "labels": list(kinds)}:
            pass
        case _:
            raise ValueError(f"expected a span with a start, an end and a label, not {given!r:.60}")
    for kind in kinds:
        if not isinstance(kind, str | int) or not str(kind).strip():
            raise ValueError(f"{kind!r:.40} is not the name of a span type")
        yield Span(start, end, str(kind).strip(), given.get("text") if isinstance(given, dict) else None)
