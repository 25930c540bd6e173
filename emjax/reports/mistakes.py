"""Where a model's predictions differ from the labels, and which sources voted there: as text, JSON or one page."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from emjax import display, metrics
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.formats.text import CutText
from emjax.data.labels import Label, is_known
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank, tags_of
from emjax.errors import InputError
from emjax.reports import check_count, in_context, texts_of

Span = tuple[int, int, str]
Difference = tuple[str, str, list[Span], list[Span]]  # the kind, the group, what is gold and what is predicted

SHOWN = 5  # mistakes of each group, in text and in a notebook
UNFOLDED = 3  # and in view when a page opens
WIDTH = 200  # characters of a mistake's own text, in a terminal
NAMED_SOURCES = 5
GOLDEN_ANGLE = 137.5  # between the hues of labels, which keeps any number of them apart

STYLE = """
.emjax { font: 15px/1.7 system-ui, sans-serif; max-width: 75em; margin: auto; padding: 0 1em }
.emjax h2 { margin: 1.2em 0 .2em; font-size: 1.2em }
.emjax h3 { margin: 1em 0 .2em; font-size: 1em }
.emjax h3 small { margin-left: 1em; font-weight: normal }
.emjax summary { cursor: pointer; font-size: 13px }
.emjax small, .emjax .side { opacity: .7; font-size: 12px }
.emjax table { border-collapse: collapse }
.emjax td, .emjax th { padding: .3em .6em; vertical-align: baseline }
.emjax .list { width: 100%; table-layout: fixed }
.emjax .list td { border-top: 1px solid #8884; text-align: left; overflow-wrap: anywhere }
.emjax .list td + td { width: 28%; font-size: 13px }
.emjax .line { display: grid; grid-template-columns: 4.8em minmax(0, 1fr); align-items: baseline }
.emjax mark { color: inherit; background: hsl(var(--hue) 85% 55% / .3); border-radius: 4px; padding: .1em .25em }
.emjax mark b { font-size: 11px; margin-inline-start: .4em }
"""
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Mistakes</title>
"""


class Marked(NamedTuple):
    """A label on the tokens from `start` up to `end`."""

    label: str
    text: str
    start: int
    end: int


class Mistake(NamedTuple):
    """One stretch of an example, the tokens from `start` up to `end`, on which the model is wrong."""

    kind: str  # for spans "missed", "false", "mistyped" or "boundary"; for other labels "wrong"
    group: str  # the kind with its labels, such as "missed PER" or "LOC taken for ORG"
    example: int
    place: str
    start: int
    end: int
    before: str
    text: str
    after: str
    gold: list[Marked]
    predicted: list[Marked]
    votes: dict[str, list[Marked]]  # of each source that voted on any of these tokens


@dataclass(frozen=True, repr=False)
class Errors(Sequence[Mistake]):
    """What `Fitted.errors` gives: a sequence of `Mistake`, the commonest kind first, and the `scores` on that data."""

    mistakes: Sequence[Mistake]
    scores: metrics.Evaluation
    texts: Sequence[CutText]  # of the examples

    def __len__(self) -> int:
        return len(self.mistakes)

    def __getitem__(self, index: Any) -> Any:
        return self.mistakes[index]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self._body(SHOWN)

    def as_text(self, count: int | None = SHOWN) -> str:
        """The first `count` mistakes of each group, or all, with each in square brackets."""
        check_count(count, "mistakes to show")
        lines = [self._headline()]
        for name, group in _grouped(self, "group"):
            lines += ["", f"{name}: {len(group):,}" + (f" ({voters})" if (voters := _voters(group)) else "")]
            for mistake in group[:count]:
                lines.append(f"  {mistake.place}")
                for side, marks in _sides(mistake):
                    pieces = self._pieces(mistake, marks)
                    line = "".join(text if label is None else f"[{_clipped(text)}]" for text, label in pieces)
                    lines.append(f"    {side:11}{line}  ({', '.join(mark.label for mark in marks)}{_instead(mistake)})")
                if votes := "; ".join(f"{who}: {_vote(mistake, marks)}" for who, marks in mistake.votes.items()):
                    lines.append(f"    {'votes':11}{votes}")
        return "\n".join(map(display.one_line, lines))

    def as_dicts(self, count: int | None = None) -> list[dict[str, Any]]:
        """The first `count` mistakes of each group, or all; fit for JSON."""
        check_count(count, "mistakes to show")
        return [display.plain(mistake) for _, group in _grouped(self, "group") for mistake in group[:count]]

    def as_html(self, count: int | None = None) -> str:
        """A page with the first `count` mistakes of each group, or all. It has no script, and loads nothing."""
        check_count(count, "mistakes to show")
        return HEAD + self._body(count) + "\n"

    def _headline(self) -> str:
        measure, score = next(iter(self.scores.summary.items()))
        kinds = ", ".join(f"{len(own):,} {kind}" for kind, own in _grouped(self, "kind") if kind != "wrong")
        return f"{measure} {100 * score:.2f}, {display.counted(len(self), 'mistake')}" + (kinds and f": {kinds}")

    def _pieces(self, mistake: Mistake, marks: list[Marked]) -> Iterator[tuple[str, str | None]]:
        """A mistake in its context, cut into the marked pieces with their labels, and those between them."""
        text, tokens = self.texts[mistake.example]
        yield mistake.before, None
        position = tokens[mistake.start][0]
        for mark in marks:
            yield text[position : tokens[mark.start][0]], None
            yield mark.text, mark.label
            position = tokens[mark.end - 1][1]
        yield text[position : tokens[mistake.end - 1][1]] + mistake.after, None

    def _body(self, count: int | None) -> str:
        """Whatever comes from the user's data goes through `_safe`."""
        labels = dict.fromkeys(mark.label for each in self for mark in each.gold + each.predicted)
        hues = {label: round(GOLDEN_ANGLE * number + 40) % 360 for number, label in enumerate(labels)}
        parts = [f"<style>{STYLE}</style>", f"<h1>Mistakes</h1><p>{_safe(self._headline())}</p>"]
        parts.append(self.scores.per_label._repr_html_())
        for kind, own in _grouped(self, "kind"):
            parts.append(f"<h2>{kind.capitalize()}: {len(own):,}</h2>")
            for name, group in _grouped(own, "group"):
                rows = [self._row(mistake, hues) for mistake in group[:count]]
                parts.append(f"<h3>{_safe(name)}: {len(group):,} <small>{_safe(_voters(group))}</small></h3>")
                parts += ['<table class="list">', *rows[:UNFOLDED], "</table>"]
                if folded := rows[UNFOLDED:]:
                    summary = f"<details><summary>{len(folded):,} more</summary>"
                    parts += [summary, '<table class="list">', *folded, "</table></details>"]
        # As in `display.html_table`, two of the classes keep a notebook from setting text as mathematics.
        return '<div class="emjax tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"

    def _row(self, mistake: Mistake, hues: dict[str, int]) -> str:
        def shown(text: str, label: str | None) -> str:
            if label is None:
                return _safe(text)
            caption = f"<b><bdi>{_safe(label + _instead(mistake))}</bdi></b>"
            return f'<mark style="--hue:{hues[label]}">{_safe(text)}{caption}</mark>'

        lines = ""
        for side, marks in _sides(mistake):
            line = "".join(shown(*piece) for piece in self._pieces(mistake, marks))
            lines += f'<div class="line"><span class="side">{side}</span><bdi>{line}</bdi></div>'
        votes = (f"<b>{_safe(who)}</b>: {_safe(_vote(mistake, marks))}<br>" for who, marks in mistake.votes.items())
        return f"<tr><td>{lines}</td><td>{''.join(votes)}<small>{_safe(mistake.place)}</small></td></tr>"


def _grouped(mistakes: Sequence[Mistake], field: str) -> list[tuple[str, list[Mistake]]]:
    return [(name, list(group)) for name, group in groupby(mistakes, attrgetter(field))]


def _sides(mistake: Mistake) -> list[tuple[str, list[Marked]]]:
    """The lines to show. One is enough if only the label is wrong."""
    sides = {"gold": mistake.gold, "predicted": [] if _instead(mistake) else mistake.predicted}
    return [(side, marks) for side, marks in sides.items() if marks]


def _instead(mistake: Mistake) -> str:
    return f", not {mistake.predicted[0].label}" if mistake.kind in ("mistyped", "wrong") else ""


def _voters(group: list[Mistake]) -> str:
    """The sources that most often voted for the very thing that was wrongly predicted."""

    def agrees(mistake: Mistake, marks: list[Marked]) -> bool:
        if mistake.kind == "wrong":  # a run of votes may be longer than the run of wrong tokens
            return mistake.predicted[0].label in (mark.label for mark in marks)
        return not set(marks).isdisjoint(mistake.predicted)

    counts = Counter(who for each in group for who, marks in each.votes.items() if agrees(each, marks))
    listed = ", ".join(f"{who} {times:,}" for who, times in counts.most_common(NAMED_SOURCES))
    return listed and f"voted for by {listed}"


def _vote(mistake: Mistake, marks: list[Marked]) -> str:
    """Its label and, if it is not on just the mistake's tokens, its text."""
    here = mistake.start, mistake.end
    return ", ".join(mark.label + ("" if mark[2:] == here else f" [{_clipped(mark.text)}]") for mark in marks)


def _clipped(text: str) -> str:
    return text if len(text) <= WIDTH else f"{text[: WIDTH // 2]} ... {text[-WIDTH // 2 :]}"


def _safe(text: str) -> str:
    return escape(display.one_line(text))


def find(predicted: Sequence[Sequence[Label]], data: Dataset, scores: metrics.Evaluation) -> Errors:
    """The mistakes that `scores` counts. The commonest kind comes first, and in it the commonest group and text."""
    if is_parallel(data):
        raise InputError("mistakes are listed for taggers and parsers, not for aligners")
    gold, cuts, are_spans = data.labels(), texts_of(data), "span F1" in scores.summary
    if "many-to-one" in scores.summary and "accuracy" not in scores.summary:
        predicted = metrics.as_gold_labels(predicted, gold)
    found, tags = [], data.split(tags_of(data).tolist())
    examples = zip(predicted, gold, cuts, data.cast_votes.records(data.offsets), strict=True)
    for number, (guess, truth, cut, votes) in enumerate(examples):
        if is_treebank(data):
            differences = _wrong_heads(guess, truth, cut.words(), tags[number])
        else:
            differences = _wrong_spans(guess, truth) if are_spans else _wrong_runs(guess, truth)
        if listed := list(differences):
            voted = {source: _voted(cast, are_spans) for source, cast in sorted((votes or {}).items())}
            found += [_mistake(each, number, data.where(number), cut, voted) for each in listed]
    kinds, groups = Counter(each.kind for each in found), Counter(each.group for each in found)
    texts = Counter((each.group, each.text) for each in found)
    found.sort(key=lambda m: (-kinds[m.kind], m.kind, -groups[m.group], m.group, -texts[m.group, m.text], m.text))
    return Errors(found, scores, cuts)


def _wrong_spans(guess: Sequence[Label], truth: Sequence[Any]) -> Iterator[Difference]:
    """Wrong spans that overlap are one mistake."""
    true, guessed = metrics.scored_spans(guess, truth)
    clusters: list[list[Span]] = []
    for span in sorted(true ^ guessed):
        if not clusters or span[0] >= max(end for _, end, _ in clusters[-1]):
            clusters.append([])
        clusters[-1].append(span)
    for cluster in clusters:
        gold, predicted = ([span for span in cluster if span in side] for side in (true, guessed))
        if not gold or not predicted:
            kind = "missed" if gold else "false"
            yield kind, f"{kind} {cluster[0][2]}", gold, predicted
        elif len({span[:2] for span in cluster}) == 1:
            yield "mistyped", f"{gold[0][2]} taken for {predicted[0][2]}", gold, predicted
        else:
            yield "boundary", f"wrong boundary of {gold[0][2]}", gold, predicted


def _wrong_runs(guess: Sequence[Label], truth: Sequence[Any]) -> Iterator[Difference]:
    """Neighbouring tokens that are wrong in the same way are one mistake."""
    pairs = ((str(right), str(own)) if is_known(right) else None for right, own in zip(truth, guess, strict=True))
    for start, end, (right, own) in _runs(pairs):
        if right != own:
            yield "wrong", f"{right} taken for {own}", [(start, end, right)], [(start, end, own)]


def _wrong_heads(guess: Sequence[Any], truth: Sequence[Any], words: list[str], tags: list[Any]) -> Iterator[Difference]:
    heads = ["root", *(f"{word} ({number})" for number, word in enumerate(words, 1))]
    for at, (right, own, tag) in enumerate(zip(truth, guess, tags, strict=True)):
        if is_known(right) and right != own:
            yield "wrong", f"wrong head of {tag or 'a word'}", [(at, at + 1, heads[right])], [(at, at + 1, heads[own])]


def _voted(cast: Sequence[Any], are_spans: bool) -> list[Span]:
    """A source's votes on one example as spans or runs. A vote for a set has its labels joined by bars."""
    sets = [[] if vote is None else list(map(str, vote if isinstance(vote, list) else [vote])) for vote in cast]
    if not are_spans:
        return list(_runs("|".join(names) or None for names in sets))
    sets = [[name for name in names if name != spans.OUTSIDE] for names in sets]
    types = ("|".join(dict.fromkeys(name[2:] for name in names)) for names in sets)
    return sorted(
        spans.find([own[0][:2] + kind if own else spans.OUTSIDE for own, kind in zip(sets, types, strict=True)])
    )


def _runs(values: Iterable[Any]) -> Iterator[tuple[int, int, Any]]:
    """The runs (start, end, value) of equal values other than None."""
    end = 0
    for value, run in groupby(values):
        start, end = end, end + len(list(run))
        if value is not None:
            yield start, end, value


def _mistake(difference: Difference, example: int, place: str, cut: CutText, votes: dict[str, list[Span]]) -> Mistake:
    kind, group, gold, predicted = difference
    start, end = min(span[0] for span in gold + predicted), max(span[1] for span in gold + predicted)

    def marked(listed: list[Span]) -> list[Marked]:
        near = (span for span in listed if span[0] < end and start < span[1])
        return [Marked(label, in_context(cut, first, last)[1], first, last) for first, last, label in near]

    voted = {source: near for source, listed in votes.items() if (near := marked(listed))}
    texts = in_context(cut, start, end)
    return Mistake(kind, group, example, place, start, end, *texts, marked(gold), marked(predicted), voted)
