"""A model's mistakes for people to read: as text, as JSON, or as one HTML page."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from emjax import display, metrics
from emjax.data.formats.text import CutText
from emjax.errors import InputError
from emjax.reports.mistakes import Marked, Mistake

SHOWN = 5  # mistakes of each group, in text and in a notebook
UNFOLDED = 3  # and in view when a page opens
WIDTH = 200  # characters of a mistake's own text, in a terminal
NAMED_SOURCES = 5
GOLDEN_ANGLE = 137.5  # between the hues of labels, which keeps any number of them apart
CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")  # these break or reorder a line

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
        lines = [self._headline()]
        for name, group in _grouped(self, "group"):
            lines += ["", f"{name}: {len(group):,}" + (f" ({voters})" if (voters := _voters(group)) else "")]
            for mistake in _first(group, count):
                lines.append(f"  {mistake.place}")
                for side, marks in _sides(mistake):
                    pieces = self._pieces(mistake, marks)
                    line = "".join(text if label is None else f"[{_clipped(text)}]" for text, label in pieces)
                    lines.append(f"    {side:11}{line}  ({', '.join(mark.label for mark in marks)}{_instead(mistake)})")
                if votes := "; ".join(f"{who}: {_vote(mistake, marks)}" for who, marks in mistake.votes.items()):
                    lines.append(f"    {'votes':11}{votes}")
        return "\n".join(CONTROLS.sub(" ", line) for line in lines)

    def as_dicts(self, count: int | None = None) -> list[dict[str, Any]]:
        """The first `count` mistakes of each group, or all; fit for JSON."""

        def plain(marks: list[Marked]) -> list[dict[str, Any]]:
            return [mark._asdict() for mark in marks]

        return [
            each._asdict()
            | {"gold": plain(each.gold), "predicted": plain(each.predicted)}
            | {"votes": {source: plain(marks) for source, marks in each.votes.items()}}
            for _, group in _grouped(self, "group")
            for each in _first(group, count)
        ]

    def as_html(self, count: int | None = None) -> str:
        """A page with the first `count` mistakes of each group, or all. It has no script, and loads nothing."""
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
                rows = [self._row(mistake, hues) for mistake in _first(group, count)]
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


def _first(group: list[Mistake], count: int | None) -> list[Mistake]:
    if count is not None and count < 0:
        raise InputError(f"the number of mistakes to show is at least 0, not {count}")
    return list(islice(group, count))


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
    return escape(CONTROLS.sub(" ", text))
