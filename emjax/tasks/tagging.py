"""Tagging: each token takes one of a fixed set of labels, which may mark spans and may each have several states."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from emjax import metrics
from emjax.constraints import Constraint, Report
from emjax.constraints.automata import Alphabet
from emjax.data import spans
from emjax.data.batch import Shape
from emjax.data.dataset import Dataset
from emjax.data.labels import Label, distinct_labels, in_order
from emjax.errors import InputError, unknown_name
from emjax.structures import Chain, ChainScores, logspace
from emjax.tasks.base import Task
from emjax.tasks.rulebook import LabelRules

MAX_STATES = 2048


@dataclass(frozen=True, eq=False)
class Tagging(Task):
    """Evidence and rules are written over the labels, and lifted to the states."""

    column: ClassVar[str] = "upos"
    marks_spans: ClassVar[bool] = True

    states: int | None = None
    labels: Sequence[Label] | None = None  # states without names are their own labels
    state_labels: tuple[int, ...] | None = None
    allowed_transitions: Any = None  # [K + 1, K + 1] if the labels mark spans; the last index is an example's edge

    @classmethod
    def of(cls, data: Dataset, labels: Sequence[Label], states: int, ordered: bool) -> Self:
        """The states are dealt out to the labels in turn. Any scheme of spans is the one that the data uses."""
        if states < len(labels):
            raise InputError(f"{states} states are too few for {len(labels)} labels")
        if states > MAX_STATES:
            raise InputError(
                f"{states:,} states or labels are past the limit of {MAX_STATES:,}; is the label column right?"
            )
        state_labels = sorted(state % len(labels) for state in range(states))
        allowed = spans.allowed_transitions(labels, data) if ordered else None
        with_edge = [*state_labels, len(labels)]
        allowed = None if allowed is None else allowed[np.ix_(with_edge, with_edge)]
        return cls(states, labels, tuple(state_labels), allowed)

    @property
    def label_names(self) -> Sequence[Label]:
        if self.labels is not None:
            return self.labels
        if self.states is None:
            raise InputError("the model has no size yet: give it `states`, or call emjax.prepare")
        return range(self.states)

    @property
    def shape(self) -> Shape:
        return Shape(states=self.states or 1)

    @property
    def is_iob1(self) -> bool:
        """Whether a span may open with an I label."""
        if self.allowed_transitions is None:
            return False
        opening = np.array(self.state_labels)[np.asarray(self.allowed_transitions)[-1, :-1]]
        return any(str(self.label_names[label]).startswith("I-") for label in opening)

    @property
    def labels_open_spans(self) -> bool:
        return self.allowed_transitions is not None and not self.is_iob1

    def well_formed(self, chain: Chain) -> Chain:
        """The chain without the paths whose span labels are ill formed."""
        if self.allowed_transitions is None:
            return chain
        scores = logspace.forbid(self.allowed_transitions)
        return chain.add(ChainScores(None, scores[:-1, :-1], scores[-1, :-1], scores[:-1, -1]))

    def in_own_scheme(self, data: Dataset) -> Dataset:
        scheme = None if self.allowed_transitions is None else spans.scheme_of(self.label_names, self.is_iob1)
        return spans.in_terms_of(data, self.labels or (), scheme)

    @property
    def rulebook(self) -> LabelRules:
        return LabelRules(Alphabet(tuple(map(str, self.label_names)), self.is_iob1), self.state_labels)

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        return metrics.report(predicted, self.in_own_scheme(data).labels(), self.label_names, named=named)

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        if self.state_labels is not None:
            return super().report(constraints, data)
        names = tuple(map(str, self.labels or data.label_names))
        return LabelRules(Alphabet(names, spans.apparent_scheme(data) == "IOB1")).report(constraints, data)


def choose_labels(data: Dataset, given: Sequence[Label] | None, states: int | None) -> Sequence[Label]:
    """The given labels, or those in the data. Span labels imply `O`."""
    labels = _labels_in(data, states) if given is None else distinct_labels(given)
    names = list(map(str, labels))
    if given is None:
        _warn_of_lookalikes(names)
    else:
        for word, entry in (data.dictionary or {}).items():
            if strange := sorted(set(map(str, entry)).difference(names)):
                raise InputError(f"dictionary entry {word!r}: {unknown_name('label', strange[0], names)}")
    strays = [name for name in names if name != spans.OUTSIDE and not spans.parse([name])]
    if strays and len(names) > 2 * len(strays) + 1:
        warnings.warn(f"the labels would mark spans but for {strays[0]!r}, so they are plain tags", stacklevel=2)
    return [*labels, spans.OUTSIDE] if spans.parse(labels) and spans.OUTSIDE not in labels else labels


def _labels_in(data: Dataset, states: int | None) -> Sequence[Label]:
    labels = data.label_names
    tags = spans.parse(labels) or []
    if both := [label for label in labels if f"B-{label}" in labels]:
        if any(both[0] in entry for entry in (data.dictionary or {}).values()):
            cause = f"the dictionary has the label {both[0]}, but the data marks spans, as with B-{both[0]}"
            raise InputError(
                f"{cause}; give a list of names as --gazetteer, or as emjax.heuristics.Gazetteer.read(path)"
            )
        raise InputError(f"both {both[0]} and B-{both[0]} occur; all sources of labels must mark spans, or none")
    prefixes = spans.PREFIXES[spans.scheme_of(labels)]
    first, last = prefixes[0], prefixes[2]
    if last != "I" or first in dict(tags):  # a span of several tokens must be able to begin and to end
        ends = (f"{end}-{kind}" for prefix, kind in tags if prefix in "BIMEL" for end in {first, last} - {"I"})
        labels = labels if "B" in labels else in_order([*labels, *ends])
    if "kinds" in data.example_columns:
        kinds = frozenset().union(*filter(None, data.example_columns["kinds"].values))
        if tags:
            kinds = frozenset(f"{prefix}-{kind}" for kind in kinds - set(labels) for prefix in prefixes)
        labels = in_order([*(labels or [spans.OUTSIDE]), *kinds])
    if states is not None and all(isinstance(label, int) for label in labels):
        return range(states)
    if not labels:
        raise InputError("the data has no labels, so give the number of states or the names of the labels")
    return in_order([*labels, spans.OUTSIDE]) if tags else labels


def _warn_of_lookalikes(names: Sequence[str]) -> None:
    """Labels that differ only in case, outer spaces or Unicode form are most often one label, mistyped."""
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(unicodedata.normalize("NFKC", name).strip().casefold(), name)
        if first != name:
            print_alike = unicodedata.normalize("NFKC", first) == unicodedata.normalize("NFKC", name)
            pair = " and ".join(map(ascii if print_alike else repr, (first, name)))
            cause = f"the labels {pair} differ only in case, outer spaces or Unicode form, and count as two"
            warnings.warn(f"{cause}; if that is meant, list the labels with `labels=` or --labels", stacklevel=3)
            return
