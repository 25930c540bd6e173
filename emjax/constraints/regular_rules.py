"""Rules given as a regular expression over label names, or as an automaton."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from emjax.constraints.alphabet import Alphabet
from emjax.constraints.automata import Term, explore, indicator
from emjax.constraints.rules import Rule, call, checked_label, checked_number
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


class PatternRule(Rule):
    expression: str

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

    def __repr__(self) -> str:
        return call("pattern", self.expression)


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
