"""Between spans of characters in a text, and labels on its tokens."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.labels import UNKNOWN, Label
from emjax.data.tokenisation import token_pattern

Extent = tuple[int, int]


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    quote: str | None = None  # what the tool says that it covers


class TextSpan(NamedTuple):
    """An entity or a field. `text` is the characters from `start` up to `end` of its example."""

    label: str
    text: str
    start: int
    end: int


class CutText(NamedTuple):
    """A text, and where its tokens are."""

    text: str
    tokens: list[Extent]

    @classmethod
    def of(cls, text: str, tokenize: str) -> "CutText":
        return cls(text, extents(text, tokenize))

    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.tokens]

    def spans(self, labels: Sequence[Label], names: Sequence[Label]) -> list[TextSpan]:
        """The spans that a label on each token marks, for a model whose labels are `names`."""
        marked = token_spans(labels, names)
        found = ((kind, self.tokens[first][0], self.tokens[last - 1][1]) for first, last, kind in marked)
        return [TextSpan(kind, self.text[start:end], start, end) for kind, start, end in found]


def joined(data: Dataset, tokenize: str) -> list[CutText]:
    """A text for each example that has only tokens: a space stands between them, unless they are characters."""
    gap, texts = "" if tokenize == "characters" else " ", []
    for words in data.split(data.words().map(lambda word: UNKNOWN if word is None else word).tolist()):
        starts = accumulate((len(word) + len(gap) for word in words), initial=0)
        texts.append(CutText(gap.join(words), [(at, at + len(word)) for word, at in zip(words, starts, strict=False)]))
    return texts


def extents(text: str, tokenize: str) -> list[Extent]:
    """Where each token starts and ends."""
    return [match.span() for match in token_pattern(tokenize).finditer(text)]


def cut_at(tokens: list[Extent], marked: Sequence[Span]) -> list[Extent]:
    """A token that a span cuts through is two tokens."""
    edges = sorted({edge for span in marked for edge in span[:2]})
    if set(edges) <= {edge for extent in tokens for edge in extent}:
        return tokens
    cuts = ([start, *edges[bisect_left(edges, start + 1) : bisect_left(edges, end)], end] for start, end in tokens)
    return [extent for each in cuts for extent in pairwise(each)]


def in_characters(text: str, marked: Sequence[Span], usually_utf16: bool) -> list[Span]:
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


def utf16_offsets(text: str) -> Sequence[int]:
    """For each place between characters, the number of UTF-16 units before it."""
    if text.isascii() or max(text) <= "\uffff":
        return range(len(text) + 1)
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


def cuts_a_word(text: str, span: Span) -> bool:
    return any(_is_inside_word(text, edge) for edge in span[:2])


def labels_of(tokens: Sequence[Extent], marked: Sequence[Span], elsewhere: str | None, overlaps: str) -> list[Any]:
    """BIO labels. Spans of different types on the same tokens give a set; other overlaps raise ValueError."""
    starts = [start for start, _ in tokens]
    covered: dict[Extent, list[Span]] = {}
    for span in marked:
        covered.setdefault((bisect_left(starts, span.start), bisect_left(starts, span.end)), []).append(span)
    labels: list[Any] = [elsewhere] * len(tokens)
    owners: list[Span | None] = [None] * len(tokens)
    for (first, last), alike in sorted(covered.items(), key=lambda item: (item[0][0] - item[0][1], item[0])):
        if other := next(filter(None, owners[first:last]), None):
            if overlaps == "longest":
                continue
            pair = " and ".join(f"{span.kind} at {span.start}-{span.end}" for span in (other, alike[0]))
            raise ValueError(f"the spans {pair} overlap; remove one, or give --overlaps longest")
        for token in range(first, last):
            prefix = "B" if token == first else "I"
            labels[token], owners[token] = frozenset(f"{prefix}-{span.kind}" for span in alike), alike[0]
    return labels


def token_spans(labels: Sequence[Label], names: Sequence[Label]) -> list[tuple[int, int, str]]:
    """The spans (first token, last + 1, type). Where the model's `names` have no prefixes, each run is a span."""
    if spans.parse(names):
        return sorted(spans.find(labels))
    runs = [(str(label), len(list(run))) for label, run in groupby(labels)]
    ends = accumulate(length for _, length in runs)
    return [(end - length, end, kind) for (kind, length), end in zip(runs, ends, strict=True) if kind != spans.OUTSIDE]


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
