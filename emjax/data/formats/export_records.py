"""One record of an annotation tool's export: its text, and each person's labels. What is wrong raises ValueError.

A Label Studio task has "data", and "annotations" that each hold a "result". Its minimal export, doccano's and Prodigy's
are flat: the text, and a list of spans. A text that is not cut into tokens has classes instead.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from emjax.data.formats.source import Options
from emjax.data.formats.text import CutText, Extent
from emjax.data.formats.writing import Record
from emjax.data.spans import OUTSIDE
from emjax.data.words import token_pattern

TEXT_FIELDS = ("text", "data")
SPAN_FIELDS = ("label", "labels", "entities", "spans", "annotations")
WHO = ("completed_by", "annotator", "_annotator_id", "_session_id")
WHEN = ("updated_at", "created_at", "_timestamp")

Form = Literal["triple", "entity", "region", "span", "class", "classes"]
"""How a span is written: as doccano's [start, end, type] or its object, as Label Studio's object, or as Prodigy's.
A whole text's class stands alone or in a list."""


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    quote: str | None = None  # what the tool says that it covers


class Annotation(NamedTuple):
    """One person's pass through a text."""

    who: str | None
    age: tuple[float, int]  # its time and its id; the greater is the newer
    is_ground_truth: bool
    spans: Any  # or classes, as the file has them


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
        found = _task_annotations(record, control, options) if is_task(record) else _flat_annotations(record, control)
        return cls(text, _tokens(record, text), list(found) if options.labelled else [])

    def marked(self, tokenize: str) -> tuple[CutText, dict[str, list[Span]]]:
        """The tokens, and each person's spans."""
        people: dict[str, list[Span]] = {}
        for who, given in () if tokenize == "none" else self._standing().items():
            if not isinstance(given, list):
                raise ValueError(f"expected a list of spans, not {given!r:.60}")
            usually_utf16 = bool(given) and form_of(given[0]) in ("triple", "entity")
            spans = [span for each in given for span in _spans(each)]
            people[who] = _in_characters(self.text, spans, usually_utf16)
        tokens = CutText.of(self.text, tokenize).tokens if self.tokens is None else self.tokens
        tokens = _cut_at(tokens, [span for own in people.values() for span in own])
        return CutText(self.text, tokens), people

    def labels(self, cut: CutText, people: dict[str, list[Span]], options: Options) -> dict[str, list[Any]]:
        """Each person's label for each token, from what `marked` gives. Several classes of a whole text are a set."""
        if options.tokenize != "none":
            return {who: _span_labels(cut.tokens, own, options) for who, own in people.items()}
        said = {who: _classes(given) for who, given in self._standing().items()}
        return {who: [names] * len(cut.tokens) for who, names in said.items() if names}

    def _standing(self) -> dict[str, Any]:
        """What each person's newest annotation holds. One marked as the ground truth overrules."""
        standing = [each for each in self.annotations if each.is_ground_truth] or self.annotations
        named = [(each.who or f"annotation {number}", each) for number, each in enumerate(standing, 1)]
        newest = dict(sorted(named, key=lambda pair: pair[1].age))
        return {who: newest[who].spans for who, _ in named}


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


def controls(record: Record, of_classes: bool = False) -> list[str]:
    """The names under which a record has labels. Label Studio calls a flat record's field after the control."""
    if is_task(record):
        results = (result for annotation in _finished(record) for result in annotation["result"])
        kind = "choices" if of_classes else "labels"
        return [str(result.get("from_name")) for result in results if kind in result.get("value", ())]
    if of_classes:
        return []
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


def cuts_a_word(text: str, span: Span) -> bool:
    """Whether a span starts or ends inside a word, with no quotation to show that this is meant."""
    return span.quote is None and any(_is_inside_word(text, edge) for edge in span[:2])


def utf16_offsets(text: str) -> Sequence[int]:
    """For each place between characters, the number of UTF-16 units before it."""
    if text.isascii() or max(text) <= "\uffff":
        return range(len(text) + 1)
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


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


def _flat_annotations(record: Record, control: str | None) -> Iterator[Annotation]:
    if record.get("answer") in ("reject", "ignore") or record.get("was_cancelled"):
        return
    fields = SPAN_FIELDS if control is None else (control, *(name for name in SPAN_FIELDS if record.get(name) == []))
    spans = next((record[name] for name in fields if record.get(name) is not None), None)
    # Label Studio and Prodigy leave an empty list out.
    if spans is not None or record.get("annotation_id") or record.get("answer") == "accept":
        yield _annotation(record, record.get("annotation_id"), [] if spans is None else spans)


def _task_annotations(task: Record, control: str | None, options: Options) -> Iterator[Annotation]:
    for annotation in _finished(task):
        if options.tokenize == "none":
            values = [result["value"] for result in annotation["result"] if str(result.get("from_name")) == control]
            yield _annotation(annotation, annotation.get("id"), [name for each in values for name in each["choices"]])
            continue
        results = [result for result in annotation["result"] if "start" in result.get("value", ())]
        if annotation["result"] and not results and options.unmarked is None:
            raise ValueError(
                "the annotation marks no spans; give --tokenize none to read classes, or --unmarked to go on"
            )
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


def _classes(given: Any) -> frozenset[str]:
    names = given["choices"] if isinstance(given, dict) else given if isinstance(given, list) else [given]
    if not all(isinstance(name, str | int) for name in names):
        raise ValueError(f"expected the class of a whole text, not {given!r:.60}; spans need another --tokenize")
    return frozenset(filter(None, (str(name).strip() for name in names)))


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


def _span_labels(tokens: Sequence[Extent], marked: Sequence[Span], options: Options) -> list[Any]:
    """BIO labels. Spans of different types on the same tokens give a set; other overlaps raise ValueError."""
    starts = [start for start, _ in tokens]
    covered: dict[Extent, list[Span]] = {}
    for span in marked:
        covered.setdefault((bisect_left(starts, span.start), bisect_left(starts, span.end)), []).append(span)
    labels: list[Any] = [OUTSIDE if options.unmarked == OUTSIDE else None] * len(tokens)
    owners: list[Span | None] = [None] * len(tokens)
    for (first, last), alike in sorted(covered.items(), key=lambda item: (item[0][0] - item[0][1], item[0])):
        if other := next(filter(None, owners[first:last]), None):
            if options.overlaps == "longest":
                continue
            pair = " and ".join(f"{span.kind} at {span.start}-{span.end}" for span in (other, alike[0]))
            raise ValueError(f"the spans {pair} overlap; remove one, or give --overlaps longest")
        for token in range(first, last):
            prefix = "B" if token == first else "I"
            labels[token], owners[token] = frozenset(f"{prefix}-{span.kind}" for span in alike), alike[0]
    return labels


def _in_characters(text: str, marked: Sequence[Span], usually_utf16: bool) -> list[Span]:
    """The spans with offsets that index a Python string. Raises ValueError if they do not fit the text.

    A browser counts an emoji as two. Which way a tool counts depends on its version, so the count that fits wins.
    """
    readings = [list(marked)]
    if marked and (units := utf16_offsets(text))[-1] != len(text):
        place = {unit: character for character, unit in enumerate(units)}
        shifted = [span._replace(start=place.get(span.start, -1), end=place.get(span.end, -1)) for span in marked]
        readings.insert(0 if usually_utf16 else 1, shifted)
    fitting = [reading for reading in readings if not any(_misfit(text, span) for span in reading)]
    if not fitting:
        raise ValueError(next(filter(None, (_misfit(text, span) for span in marked))))
    return min(fitting, key=lambda reading: sum(_rough_edges(text, span) for span in reading))


def _misfit(text: str, span: Span) -> str | None:
    place = f"the span {span.kind} at {span.start}-{span.end}"
    if not 0 <= span.start < span.end <= len(text):
        return f"{place} is empty or outside the text's {len(text)} characters"
    covered = text[span.start : span.end]
    if span.quote is not None and _squeezed(span.quote) != _squeezed(covered):
        return f"{place} says that it covers {span.quote[:40]!r}, but the text has {covered[:40]!r} there"
    return None


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\n", " ").split())  # Label Studio quotes a line break as two characters


def _rough_edges(text: str, span: Span) -> int:
    inside_words = sum(_is_inside_word(text, edge) for edge in span[:2])
    return inside_words + text[span.start].isspace() + text[span.end - 1].isspace()


def _is_inside_word(text: str, edge: int) -> bool:
    may_be = 0 < edge < len(text) and text[edge - 1] not in "@#"  # people often mark a handle without its sign
    return may_be and token_pattern("words").fullmatch(text, edge - 1, edge + 1) is not None


def _cut_at(tokens: list[Extent], marked: Sequence[Span]) -> list[Extent]:
    """A token that a span cuts through is two tokens."""
    edges = sorted({edge for span in marked for edge in span[:2]})
    if set(edges) <= {edge for extent in tokens for edge in extent}:
        return tokens
    cuts = ([start, *edges[bisect_left(edges, start + 1) : bisect_left(edges, end)], end] for start, end in tokens)
    return [extent for each in cuts for extent in pairwise(each)]
