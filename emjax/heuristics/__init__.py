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
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from itertools import islice
from typing import Any

import numpy as np

from emjax.constraints.rules import Constraint, token_patterns
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.text import gaps_of
from emjax.data.votes import Votes, span_votes
from emjax.errors import InputError
from emjax.heuristics.matchers import Gazetteer, Matcher, Regex, Tokens

__all__ = ["Gazetteer", "Regex", "Tokens", "apply"]

Heuristic = Callable[[Any], Any]
Heuristics = Iterable[Heuristic] | Mapping[str, Heuristic]

WHOLE = (int, np.integer)
SEARCHED_EXAMPLES = 5000
ANCHORS = re.compile(r"\A\^|(?<!\\)\$\Z")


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


def _examples(data: Dataset) -> Iterator[Any]:
    """Each example as a heuristic sees it."""
    if data.kind != "words":
        return iter(data.tokens())
    return map(Tokens, data.tokens(), data.split(gaps_of(data).tolist()))


def _poll(named: dict[str, Heuristic], data: Dataset) -> Votes:
    tokens, sources, labels = [], [], []
    for number, (example, start) in enumerate(zip(_examples(data), data.offsets.tolist(), strict=False)):
        for name, heuristic in named.items() if len(example) else ():
            own = example if isinstance(heuristic, Matcher) else example.copy()  # a user's function might change it
            try:
                cast = list(_votes(heuristic(own), len(example)))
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
    return isinstance(item, tuple) and len(item) == 3 and all(isinstance(edge, WHOLE) for edge in item[:2])


def warn_of_idle(heuristics: Mapping[str, Any], constraints: Iterable[Constraint], data: Dataset) -> None:
    """Warn of the heuristics that cast no vote in the data, and of the rules' token patterns that cannot match.

    The cause is found by trying the pattern or the list again with one demand dropped.
    """
    silent = sorted(heuristics.keys() - set(data.cast_votes.sources))
    words = [word for word in data.words().values if word] if data.kind == "words" else []
    patterns = [(rule, pattern) for rule in constraints for pattern in token_patterns(rule)]
    unmatched = [(rule, pattern) for rule, pattern in patterns if not any(map(re.compile(pattern).fullmatch, words))]
    examples = [*islice(filter(None, _examples(data)), SEARCHED_EXAMPLES)] if words and (silent or unmatched) else []
    for name in silent:
        cause = _why_silent(heuristics[name], examples) if isinstance(heuristics[name], Matcher) else None
        warnings.warn(f"{name!r} cast no vote in this data" + (f": {cause}" if cause else ""), stacklevel=3)
    for rule, pattern in unmatched:
        # Without a cause it is a rule for a word that this data happens to lack.
        if cause := _why_no_token(pattern, examples, data.are_texts):
            warnings.warn(f"{rule!r} matches no token: {cause}", stacklevel=3)


def _why_silent(matcher: Matcher, examples: Sequence[Tokens]) -> str | None:
    if isinstance(matcher, Regex):
        if cause := _misspelt(matcher.pattern, examples):
            return cause
        if found := _first(matcher.replace(pattern=ANCHORS.sub("", matcher.pattern)), examples):
            return f"^ and $ are the ends of the whole example; without them it would match {_quoted(found)}"
    if found := _first(matcher.replace(ignore_case=True), examples):
        return f"it would match {_quoted(found)} with ignore_case=True or, for --gazetteer, --ignore-case"
    if found := _first(matcher.replace(spans=False), examples):
        return f"it matches only a part of {_quoted(found)}, and a span covers whole tokens"
    return None


def _why_no_token(pattern: str, examples: Sequence[Tokens], are_texts: bool) -> str | None:
    if cause := _misspelt(pattern, examples):
        return cause
    regex = Regex("", pattern, "match", spans=not are_texts)
    if (found := _first(regex, examples)) and len(found) > 1:
        return f"it sees one token at a time, but its match is cut into {found!r:.80}; a heuristics.Regex sees the text"
    if found:
        return f"it must match the whole of a token, such as {_quoted(found)}"
    if found := _first(regex.replace(ignore_case=True), examples):
        return f"{_quoted(found)} differs in case; begin the pattern with (?i)"
    return None


def _misspelt(pattern: str, examples: Sequence[Tokens]) -> str | None:
    if "\b" in pattern:
        return 'it holds a backspace, which is what \\b means outside a raw string; write r"..."'
    needs_line_break = re.search(r"(?:\n|(?<!\\)\\n)", re.sub(r"\[.*?\]", "", pattern)) and "(?x" not in pattern
    if needs_line_break and not any("\n" in example.text for example in examples):
        return "it has a line break, and no example has one"
    return None


def _first(matcher: Matcher, examples: Sequence[Tokens]) -> Tokens | None:
    """The tokens of the first match."""
    for example in examples:
        for start, end, _ in matcher.find(example, bool(matcher.spans)):
            return Tokens(example[start:end])
    return None


def _quoted(tokens: Tokens) -> str:
    return repr(tokens.text[:60])
