"""Rules about labels: where they stand, how often they occur, and in what runs.

Those about one label or two neighbouring ones are local, and fold into the scores. The others are sums of automata.
"""

from typing import ClassVar

import numpy as np

from emjax.constraints.alphabet import CONTINUING, OPENING, OUTSIDE, Alphabet
from emjax.constraints.automata import Local, Term, explore
from emjax.constraints.rules import Rule, call, checked_label, checked_labels, checked_pattern, checked_whole
from emjax.errors import InputError


class StartsWithRule(Rule):
    labels: tuple[str, ...]

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("start", ~alphabet.mask(*self.labels))]

    def __repr__(self) -> str:
        return call("starts_with", *self.labels)


class EndsWithRule(Rule):
    labels: tuple[str, ...]

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("end", ~alphabet.mask(*self.labels))]

    def __repr__(self) -> str:
        return call("ends_with", *self.labels)


class TokenRule(Rule):
    token_pattern: str
    labels: tuple[str, ...]

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("unary", ~alphabet.mask(*self.labels), self.token_pattern)]

    def __repr__(self) -> str:
        return call("token", self.token_pattern, *self.labels)


class ChangesAfterRule(Rule):
    token_pattern: str

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("transition", ~np.eye(len(alphabet), dtype=bool), self.token_pattern, matching=False)]

    def __repr__(self) -> str:
        return call("changes_after", self.token_pattern)


class BioRule(Rule):
    def terms(self, alphabet: Alphabet) -> list[Term]:
        prefixes = np.array([label[0] if label[1:2] == "-" else OUTSIDE for label in alphabet.labels])
        if not np.isin(prefixes, [*OPENING, *CONTINUING]).any():
            raise InputError("no label starts with 'B-' or 'I-'")
        span_types = np.array([label[2:] for label in alphabet.labels])
        is_open = np.isin(prefixes, ["B", "I", "M"])
        needs_previous = np.isin(prefixes, ["B"] if alphabet.iob1 else [*CONTINUING])
        needs_next = is_open & np.isin(prefixes, ["E", "L", "S", "U"]).any()
        joins = is_open[:, None] & needs_previous & (span_types[:, None] == span_types)
        broken = (needs_next[:, None] | needs_previous) & ~joins
        ends = [Local("end", needs_next)] if needs_next.any() else []
        return [Local("start", needs_previous), Local("transition", broken), *ends]

    def __repr__(self) -> str:
        return call("bio")


def starts_with(*labels: str) -> Rule:
    """The first label is one of these."""
    return StartsWithRule(checked_labels(labels))


def ends_with(*labels: str) -> Rule:
    """The last label is one of these."""
    return EndsWithRule(checked_labels(labels))


def token(token_pattern: str, *labels: str) -> Rule:
    """A token that the regular expression matches in full takes one of these labels. Each that does not counts."""
    return TokenRule(checked_pattern(token_pattern), checked_labels(labels))


def changes_after(token_pattern: str) -> Rule:
    """The label changes only after a token that the regular expression matches in full. Each other change counts."""
    return ChangesAfterRule(checked_pattern(token_pattern))


def bio() -> Rule:
    """Spans are well formed in the labels' scheme: in BIO, `I-X` only follows `B-X` or `I-X`. Each breach counts."""
    return BioRule()


class CountRule(Rule):
    label: str
    at_least: int = 0
    at_most: int | None = None

    def terms(self, alphabet: Alphabet) -> list[Term]:
        openers = alphabet.openers(self.label)
        inside = alphabet.mask(self.label) & alphabet.opens_inside(self.label)
        if self.at_most == 0 and not inside.any():
            return [Local("unary", openers)]

        def step(state: tuple[int, bool], symbol: tuple[bool, bool]) -> tuple[tuple[int, bool], bool]:
            (seen, was_inside), (opens, is_inside) = state, symbol
            occurs = opens or (is_inside and not was_inside)
            seen, too_many = _one_more(seen, self.at_least, self.at_most) if occurs else (seen, False)
            is_settled = self.at_most is None and seen == self.at_least
            return (seen, is_inside and not is_settled), too_many

        symbols = list(zip(openers.tolist(), inside.tolist(), strict=True))
        return [explore([symbols], (0, False), step, lambda state: max(self.at_least - state[0], 0))]

    def __repr__(self) -> str:
        if (self.at_least, self.at_most) == (1, None):
            return call("contains", self.label)
        return call("count", self.label, at_least=self.at_least or None, at_most=self.at_most)


class SingleRunRule(Rule):
    labels: tuple[str, ...] = ()

    def terms(self, alphabet: Alphabet) -> list[Term]:
        def step(place: str, inside: bool) -> tuple[str, bool]:
            if inside:
                return "within", place == "after"
            return "before" if place == "before" else "after", False

        return [explore([alphabet.mask(name).tolist()], "before", step) for name in self.labels or alphabet.labels]

    def __repr__(self) -> str:
        return call("single_run", *self.labels)


class RunLengthRule(Rule):
    label: str
    at_least: int = 1
    at_most: int | None = None

    def terms(self, alphabet: Alphabet) -> list[Term]:
        restarts = alphabet.openers(self.label) & alphabet.is_span_type(self.label)

        def shortfall(length: int) -> int:
            return max(self.at_least - length, 0) if length else 0

        def step(length: int, symbol: tuple[bool, bool]) -> tuple[int, int]:
            inside, restart = symbol
            if inside and not restart:
                return _one_more(length, self.at_least, self.at_most)
            return int(inside), shortfall(length)

        return [explore([list(zip(alphabet.mask(self.label), restarts, strict=True))], 0, step, shortfall)]

    def __repr__(self) -> str:
        at_least = self.at_least if self.at_least > 1 else None
        return call("run_length", self.label, at_least=at_least, at_most=self.at_most)


class KindsRule(Rule):
    names: tuple[str, ...]
    all_or_nothing: ClassVar[bool] = True

    def terms(self, alphabet: Alphabet) -> list[Term]:
        names = [name for name in self.names if name != OUTSIDE]
        allowed = alphabet.mask(*names, *{OUTSIDE}.intersection(alphabet.labels))
        return [Local("unary", ~allowed), *(term for name in names for term in contains(name).terms(alphabet))]

    def __repr__(self) -> str:
        return call("kinds", *self.names)


def count(label: str, at_least: int = 0, at_most: int | None = None) -> Rule:
    """How many tokens take a label, or how many spans have a type. The violations are the distance to the range."""
    return CountRule(checked_label(label), *_checked_range(at_least, at_most, least=0))


def contains(label: str) -> Rule:
    """The label, or a span of the type, occurs."""
    return count(label, at_least=1)


def single_run(*labels: str) -> Rule:
    """Each label named, or every label if none is, forms at most one run. Each extra run is a violation."""
    return SingleRunRule(checked_labels(labels, required=False))


def run_length(label: str, at_least: int = 1, at_most: int | None = None) -> Rule:
    """How long each run of a label, or each span of a type, is. Each token too few or too many is a violation."""
    return RunLengthRule(checked_label(label), *_checked_range(at_least, at_most, least=1))


def kinds(*names: str) -> Rule:
    """Exactly these labels or span types occur, `O` aside."""
    return KindsRule(tuple(sorted(checked_labels(names, required=False))))


def _one_more(seen: int, at_least: int, at_most: int | None) -> tuple[int, bool]:
    """Advance a counter that stops once its value no longer matters, and say whether that was one too many."""
    return min(seen + 1, at_least if at_most is None else at_most), seen == at_most


def _checked_range(at_least: int, at_most: int | None, least: int) -> tuple[int, int | None]:
    at_least = checked_whole("at_least", at_least, least)
    return at_least, None if at_most is None else checked_whole("at_most", at_most, at_least)
