"""Heuristics: functions from an example's tokens to votes.

A heuristic returns None to abstain; a label, or a set of labels, for the whole example; a list with one of those for
each token; or spans (start, end, type), which it may also yield.

>>> import emjax
>>> def titled(tokens):
...     return [(i + 1, i + 2, "PER") for i, token in enumerate(tokens[:-1]) if token == "Dr"]
>>> places = Gazetteer("places", {"LOC": ["New York"]})
>>> data = apply([titled, places], emjax.Dataset([["Dr", "Ng", "left", "New", "York"]]))
>>> list(data.votes.records(data.offsets))
[{'titled': [None, 'B-PER', None, None, None], 'places': [None, None, None, 'B-LOC', 'I-LOC']}]
"""

import re
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import KW_ONLY
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import read_dictionary
from emjax.data.formats.source import PathLike
from emjax.data.labels import annotation, mentioned
from emjax.data.votes import Votes, span_votes
from emjax.data.words import LETTER, WORD, token_pattern
from emjax.errors import InputError
from emjax.module import Module, static

__all__ = ["Gazetteer", "Regex", "apply"]

Heuristic = Callable[[list[Any]], Any]
Heuristics = Iterable[Heuristic] | Mapping[str, Heuristic]
Span = tuple[int, int, Any]

LEADING_FLAGS = re.compile(r"\A(?:\(\?[a-zA-Z]+\))+")
# Tokenisers put spaces around punctuation and before "n't", so only those between two words come from the text.
TOKENISERS_SPACE = re.compile(rf"(?<!{LETTER}) | (?!{LETTER})| (?=n['\u2019]t\b)")


class Matcher(Module):
    """A ready-made heuristic that searches the text. It is saved with a model as data.

    Args:
        name: the source's name.
        spans: whether a match is a span, which covers whole tokens. If not, each token that a match touches gets the
            label without a prefix, as suits an item that is a whole text. By default `fit` decides from the data.
    """

    name: str = static()
    _: KW_ONLY
    ignore_case: bool = static(default=False)
    spans: bool | None = static(default=None)

    def __call__(self, tokens: Sequence[str | None]) -> list[Any]:
        spans = len(tokens) != 1 if self.spans is None else self.spans
        found = self.find([token or "" for token in tokens], spans)
        if spans:
            return list(found)
        votes: list[set] = [set() for _ in tokens]
        for start, end, label in found:
            for vote in votes[start:end]:
                vote.update(mentioned(label))
        return votes

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        """The matches (start, end, label), in tokens."""
        raise NotImplementedError


class Regex(Matcher):
    r"""Votes `label` where a regular expression matches the tokens, joined by single spaces.

    >>> Regex("doses", r"\d+ mg", "Dose")(["take", "20", "mg"])
    [(1, 3, 'Dose')]
    """

    pattern: str = static()
    label: Any = static()

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern + "")
            object.__setattr__(self, "label", annotation(self.label))
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"heuristic {self.name!r} needs a pattern, as a string, and a label: {error}") from None

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        starts = list(accumulate((len(token) + 1 for token in tokens), initial=0))
        for match in self._compiled[whole_tokens].finditer(" ".join(tokens)):
            first, last = bisect_right(starts, match.start()) - 1, bisect_left(starts, match.end())
            if not whole_tokens:
                yield first, max(last, first + 1), self.label
            elif match.group() and starts[first] == match.start() and starts[last] == match.end() + 1:
                yield first, last, self.label

    @cached_property
    def _compiled(self) -> tuple[re.Pattern, re.Pattern]:
        """The pattern as it is, and bound to the edges of tokens so that it backtracks to them."""
        anywhere = re.compile(self.pattern, re.IGNORECASE if self.ignore_case else 0)
        body = LEADING_FLAGS.sub("", self.pattern) + ("\n" if anywhere.flags & re.VERBOSE else "")
        return anywhere, re.compile(rf"(?<!\S)(?:{body})(?!\S)", anywhere.flags)


class Gazetteer(Matcher):
    """Votes for listed phrases, the leftmost and longest first. One that has several labels votes for the set.

    A phrase has its spaces between words where the text has them. Those around punctuation play no part, so the phrases
    need not be tokenised as the text is. Nor does any, in an example whose tokens are all single characters.

    Args:
        entries: each label's phrases.

    >>> Gazetteer("drugs", {"Chemical": ["beta-blocker", "beta"]})(["a", "beta", "-", "blocker"])
    [(1, 4, 'Chemical')]
    """

    entries: Any

    def __post_init__(self) -> None:
        try:
            entries = {str(label): _strings(phrases) for label, phrases in self.entries.items()}
        except (AttributeError, TypeError):
            raise InputError(f"gazetteer {self.name!r} needs a dict from each label to a list of strings") from None
        object.__setattr__(self, "entries", entries)

    @classmethod
    def read(cls, path: PathLike, name: str | None = None, *, encoding: str = "utf-8", **options: Any) -> Self:
        """From a file with a phrase, a tab and a label on each line. By default it is named after the file."""
        entries = defaultdict(list)
        for phrase, labels in read_dictionary(path, encoding=encoding, phrases=True).items():
            for label in labels:
                entries[label].append(phrase)
        return cls(name or Path(path).stem, entries, **options)

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        spaced = not all(len(token) < 2 or token_pattern("characters").fullmatch(token) for token in tokens)
        automaton, labels = self._spaced_automaton if spaced else self._unspaced_automaton
        text, starts, ends = "", {}, {}
        for position, token in enumerate(tokens):
            for unit in [token] if whole_tokens else WORD.findall(token):
                if key := self._key(unit, spaced):
                    joint = f"{text[-1:]} {key}"
                    text += " " if spaced and not TOKENISERS_SPACE.match(joint, len(text[-1:])) else ""
                    starts[len(text)] = position
                    text += key
                    ends[len(text)] = position + 1
        matches = automaton.find_matches_as_indexes(text, overlapping=True)
        free = 0
        for entry, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            if start >= free and start in starts and end in ends:
                free = end
                yield starts[start], ends[end], labels[entry]

    def _key(self, text: str, spaced: bool) -> str:
        words = (text.casefold() if self.ignore_case else text).split()
        key = TOKENISERS_SPACE.sub("", " ".join(words)) if spaced and len(words) > 1 else "".join(words)
        return key.encode(errors="replace").decode()  # half a surrogate pair is not valid UTF-8

    @cached_property
    def _spaced_automaton(self) -> tuple[Any, list[Any]]:
        return self._automaton(spaced=True)

    @cached_property
    def _unspaced_automaton(self) -> tuple[Any, list[Any]]:
        return self._automaton(spaced=False)

    def _automaton(self, spaced: bool) -> tuple[Any, list[Any]]:
        """The automaton (Aho and Corasick 1975), and the vote of each of its patterns."""
        from ahocorasick_rs import AhoCorasick, Implementation

        votes: dict[str, Any] = {}
        for label, phrases in self.entries.items():
            for key in filter(None, (self._key(phrase, spaced) for phrase in phrases)):
                votes[key] = annotation({*mentioned(votes[key]), label}) if key in votes else label
        automaton = AhoCorasick(votes, implementation=Implementation.ContiguousNFA, store_patterns=False)
        return automaton, list(votes.values())


class Renamed:
    """A user's function under its source's name, by which it is saved; lambdas and closures have none of their own."""

    def __init__(self, name: str, function: Heuristic) -> None:
        self.__name__, self.function = name, function

    def __call__(self, tokens: list[Any]) -> Any:
        return self.function(tokens)


def by_name(heuristics: Heuristics | None) -> dict[str, Heuristic]:
    """Each source's heuristic, from a dict or from a list of things that have names."""
    if heuristics is None:
        return {}
    if not isinstance(heuristics, Iterable) or isinstance(heuristics, str):
        raise InputError("heuristics must be a list of functions, or a dict from names to functions")
    pairs = heuristics.items() if isinstance(heuristics, Mapping) else ((_name(each), each) for each in heuristics)
    named: dict[str, Heuristic] = {}
    for name, heuristic in pairs:
        if not callable(heuristic) or isinstance(heuristic, type):
            raise InputError(f"a heuristic is a function of an example's tokens, not {heuristic!r}")
        if name in named or not isinstance(name, str) or name == "<lambda>":
            raise InputError(f"{name!r} will not do as a heuristic's own name; give a dict from names to heuristics")
        keeps_name = isinstance(heuristic, Matcher) or getattr(heuristic, "__name__", None) == name
        named[name] = heuristic if keeps_name else Renamed(name, heuristic)
    return named


def settled(heuristics: Heuristics | None, data: Dataset, labels: Iterable[Any] | None = None) -> dict[str, Heuristic]:
    """`by_name`, with every matcher told whether to mark spans, so that it does the same on any later data.

    That goes by the model's `labels` if they are given, or else by the data.
    """
    if not (named := by_name(heuristics)):
        return named
    labels = [label for label in (data.label_names if labels is None else labels) if label != spans.OUTSIDE]
    marks_spans = spans.parse(labels) is not None if labels else bool(data.lengths.max(initial=0) > 1)
    return {
        name: each.replace(spans=marks_spans) if isinstance(each, Matcher) and each.spans is None else each
        for name, each in named.items()
    }


def apply(heuristics: Heuristics | None, data: Dataset) -> Dataset:
    """The data with the heuristics' votes, in place of any that it has from sources of the same names."""
    if not (named := settled(heuristics, data)):
        return data
    with redirect_stdout(sys.stderr):  # away from any predictions
        new = _poll(named, data)
    return data.with_votes(Votes.joined([data.cast_votes.without(named), new], new.polled))


def _poll(named: dict[str, Heuristic], data: Dataset) -> Votes:
    tokens, sources, labels = [], [], []
    for number, (example, start) in enumerate(zip(data.tokens(), data.offsets.tolist(), strict=False)):
        for name, heuristic in named.items() if len(example) else ():
            try:
                cast = list(_votes(heuristic(example.copy()), len(example)))
            except Exception as error:
                cause = error if isinstance(error, InputError) else repr(error)
                raise InputError(f"{data.where(number)}: heuristic {name!r} failed: {cause}") from error
            tokens += [start + position for position, _ in cast]
            labels += [label for _, label in cast]
            sources += [name] * len(cast)
    polled = np.ones(data.token_count, bool)
    return Votes.checked(tokens, Column.of(sources), Column.of_any(labels), polled, data.where_token)


def _name(heuristic: Any) -> str:
    if isinstance(heuristic, Matcher):
        return heuristic.name
    return getattr(heuristic, "__name__", type(heuristic).__name__)


def _votes(result: Any, length: int) -> Iterator[tuple[int, Any]]:
    """The positions and votes in what a heuristic returned."""
    if result is None:
        return
    is_one_vote = isinstance(result, str | set | frozenset | Mapping) or not isinstance(result, Iterable)
    items = [result] if is_one_vote or _is_span(result) else list(result)
    if all(map(_is_span, items)):
        yield from span_votes(items, length)
        return
    if any(isinstance(item, bool | np.bool_) for item in items):
        raise InputError("it returned True or False, which is no label; return a label, or None to abstain")
    if not is_one_vote and len(items) != length:
        raise InputError(f"it returned {len(items)} votes for {length} token(s); several labels for one go in a set")
    yield from (pair for pair in enumerate(items * length if is_one_vote else items) if pair[1] is not None)


def _is_span(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 3 and all(isinstance(edge, Integral) for edge in item[:2])


def _strings(phrases: Any) -> list[str]:
    if isinstance(phrases, str):
        raise TypeError("one string is no list of phrases")
    return list(map(str.strip, phrases))
