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

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from numbers import Integral
from typing import Any

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.votes import Votes, span_votes
from emjax.errors import InputError
from emjax.heuristics.matchers import Gazetteer, Matcher, Regex
from emjax.heuristics.tokens import Tokens, examples_of

__all__ = ["Gazetteer", "Regex", "Tokens", "apply"]

Heuristic = Callable[[Any], Any]
Heuristics = Iterable[Heuristic] | Mapping[str, Heuristic]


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
    for number, (example, start) in enumerate(zip(examples_of(data), data.offsets.tolist(), strict=False)):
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
    return isinstance(item, tuple) and len(item) == 3 and all(isinstance(edge, Integral) for edge in item[:2])
