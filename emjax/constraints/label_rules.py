"""Rules about labels: where they stand, how often they occur, in what runs, and what patterns they follow.

Those about one label or two neighbouring ones are local, and fold into the scores. The others are sums of automata.
"""

import re
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from emjax.constraints.arguments import checked_label, checked_labels, checked_number, checked_pattern, checked_whole
from emjax.constraints.automata import CONTINUING, OPENING, OUTSIDE, Alphabet, Local, Term, explore, indicator
from emjax.constraints.rules import Rule, call, spelled
from emjax.errors import InputError

MAX_PATTERN_NAMES = 500  # with its repetitions written out
FIRST_SYMBOL = 0x4E00  # the library reads characters, and from here on none is an operator
LEXEME = re.compile(
    r"""\s*(?: (?P<name>[\w-]+) | '(?P<single>[^']+)' | "(?P<double>[^"]+)"
    | (?P<repeat>[*+?]|\{\s*(?:\d+|\d*\s*,\s*\d*)\s*\}) | (?P<operator>[().|]) | (?P<other>\S) )""",
    re.VERBOSE,
)

State = str | int
Arc = tuple[State, str | None, State, float]


class StartsWithRule(Rule):
    labels: tuple[str, ...]
    __repr__ = spelled("starts_with")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("start", ~alphabet.mask(*self.labels))]


class EndsWithRule(Rule):
    labels: tuple[str, ...]
    __repr__ = spelled("ends_with")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("end", ~alphabet.mask(*self.labels))]


class TokenRule(Rule):
    token_pattern: str
    labels: tuple[str, ...]
    __repr__ = spelled("token")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("unary", ~alphabet.mask(*self.labels), self.token_pattern)]


class ChangesAfterRule(Rule):
    token_pattern: str
    __repr__ = spelled("changes_after")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [Local("transition", ~np.eye(len(alphabet), dtype=bool), self.token_pattern, matching=False)]


class BioRule(Rule):
    __repr__ = spelled("bio")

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
    labels: tuple[str, ...]
    __repr__ = spelled("single_run")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        def step(place: str, inside: bool) -> tuple[str, bool]:
            if inside:
                return "within", place == "after"
            return "before" if place == "before" else "after", False

        return [explore([alphabet.mask(name).tolist()], "before", step) for name in self.labels or alphabet.labels]


class RunLengthRule(Rule):
    label: str
    at_least: int = 1
    at_most: int | None = None
    __repr__ = spelled("run_length")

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


class KindsRule(Rule):
    names: tuple[str, ...]
    all_or_nothing: ClassVar[bool] = True
    __repr__ = spelled("kinds")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        names = [name for name in self.names if name != OUTSIDE]
        allowed = alphabet.mask(*names, *{OUTSIDE}.intersection(alphabet.labels))
        return [Local("unary", ~allowed), *(term for name in names for term in contains(name).terms(alphabet))]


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


class PatternRule(Rule):
    expression: str
    __repr__ = spelled("pattern")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        from automata.fa.nfa import NFA

        lexemes = _lexemes(self.expression)
        masks = {text: alphabet.mask(text) for kind, text in lexemes if kind == "name"}
        # Labels that no name tells apart share a symbol.
        _, groups = np.unique([alphabet.mask(), *masks.values()], axis=1, return_inverse=True)
        symbols = np.array([chr(FIRST_SYMBOL + group) for group in groups.ravel()])
        regex = "".join(f"({'|'.join(set(symbols[masks[t]]))})" if kind == "name" else t for kind, t in lexemes)
        machine = NFA.from_regex(regex, input_symbols=set(symbols.tolist())).eliminate_lambda()

        # The library would determinise without a limit, and that can take exponential time.
        def step(states: frozenset, symbol: str) -> tuple[frozenset, int]:
            return frozenset().union(*(machine.transitions.get(state, {}).get(symbol, ()) for state in states)), 0

        start = frozenset([machine.initial_state])
        return [indicator([explore([symbols.tolist()], start, step, machine.final_states.isdisjoint)])]


class AutomatonRule(Rule):
    arcs: tuple[Arc, ...]
    start: State
    final: tuple[tuple[State, float], ...]

    def terms(self, alphabet: Alphabet) -> list[Term]:
        transitions: dict[tuple[State | None, int | None], tuple[State | None, float]] = {}
        for source, name, target, violations in self.arcs:
            for label in [None] if name is None else np.flatnonzero(alphabet.mask(name)).tolist():
                if transitions.setdefault((source, label), (target, violations)) != (target, violations):
                    raise InputError(f"state {source!r} has two arcs for the label {name!r}")

        def step(state: State | None, label: int) -> tuple[State | None, float]:
            return transitions.get((state, label)) or transitions.get((state, None)) or (None, state is not None)

        final: dict[State | None, float] = dict([(None, 0.0), *self.final])
        return [explore([range(len(alphabet))], self.start, step, lambda state: final.get(state, 1))]

    def __repr__(self) -> str:
        arcs = [arc if arc[3] else arc[:3] for arc in self.arcs]
        return call("automaton", arcs, start=self.start, final=dict(self.final))


def pattern(expression: str) -> Rule:
    """The whole labelling matches a regular expression over label names, such as `"author+ .* title+ .*"`.

    It may use `.`, `|`, brackets, `*`, `+`, `?` and `{m,n}`. A name with anything but letters, digits, `_` and `-` in
    it goes in quotes.
    """
    _lexemes(expression)
    return PatternRule(expression)


def automaton(arcs: Iterable[tuple], start: State, final: Iterable[State] | Mapping[State, float]) -> Rule:
    """A deterministic automaton of your own, whose weights are violations.

    Args:
        arcs: `(state, label, next state)` or `(state, label, next state, violations)`. The label None stands for every
            label with no arc of its own. A labelling that finds no arc has one more violation, and is read no further.
        start: the first state. States are strings or integers.
        final: the states to end in, or a mapping from them to violations. Ending in another is one violation.
    """
    checked = tuple(map(_checked_arc, arcs))
    ends = final if isinstance(final, Mapping) else dict.fromkeys([final] if isinstance(final, State) else final, 0)
    states = {state for source, _, target, _ in checked for state in (source, target)}
    for state in (start, *ends):
        if state not in states:
            raise InputError(f"no arc has the state {state!r}")
    costs = tuple((state, checked_number("violations", cost, least=0)) for state, cost in ends.items())
    return AutomatonRule(checked, start, costs)


def _checked_arc(arc: tuple) -> Arc:
    if not isinstance(arc, tuple | list) or len(arc) not in (3, 4) or not all(isinstance(s, State) for s in arc[:3:2]):
        raise InputError(f"an arc is (state, label, next state), and maybe its violations, not {arc!r}")
    source, name, target, violations = (*arc, 0)[:4]
    name = None if name is None else checked_label(name)
    return source, name, target, checked_number("violations", violations, least=0)


def _lexemes(expression: str) -> list[tuple[str, str]]:
    """The kind and text of each piece of a pattern, checked, and spelt as the library wants them."""
    if not isinstance(expression, str):
        raise InputError(f"a pattern is a string, not {expression!r}")
    lexemes = []
    for found in LEXEME.finditer(expression):
        kind = str(found.lastgroup)
        text = found[kind]
        if kind == "other":
            raise InputError(f"unexpected {text!r} in the pattern {expression!r}; a name such as 'PRP$' goes in quotes")
        if kind == "repeat":
            text = re.sub(r"\{(\d+)\}", r"{\1,\1}", "".join(text.split()))
            if re.search(r",0+\}", text):
                raise InputError(f"the pattern {expression!r} repeats something zero times; leave it out")
        lexemes.append(("name" if kind in ("single", "double") else kind, text))

    outline = "".join("." if kind == "name" else text for kind, text in lexemes)
    try:
        if re.search(r"(^|[(|])([|)*+?{]|$)|[*+?}][*+?{]", outline):
            raise re.error("an operator has nothing to act on")
        re.compile(outline)
    except (re.error, OverflowError) as error:
        raise InputError(f"the pattern {expression!r} is malformed: {getattr(error, 'msg', error)}") from None
    if _written_out(lexemes) > MAX_PATTERN_NAMES:
        raise InputError(f"the pattern {expression!r} has over {MAX_PATTERN_NAMES} names when written out")
    return lexemes


def _written_out(lexemes: list[tuple[str, str]]) -> int:
    groups: list[list[int]] = [[]]
    for kind, text in lexemes:
        if kind == "name" or text == ".":
            groups[-1].append(1)
        elif kind == "repeat":
            groups[-1][-1] *= max([1, *map(int, re.findall(r"\d+", text))])
        elif text == "(":
            groups.append([])
        elif text == ")":
            inner = groups.pop()
            groups[-1].append(sum(inner))
    return sum(groups[0])
