"""What rules are made of. A rule's violations are a sum of terms, each a local table or a small automaton."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from emjax.errors import InputError

MAX_RULE_STATES = 20_000

Part = Literal["unary", "transition", "start", "end"]


class TooManyStates(InputError):
    """An automaton passed the limit that it was built under."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"it needs an automaton of more than {limit:,} states; split it into simpler rules")


class Automaton(NamedTuple):
    """A deterministic weighted automaton over L labels, which starts in state 0.

    With each label it reads the token's class, one of C = 2 ** len(patterns): bit i says that pattern i matches.
    """

    next: np.ndarray  # [C, S, L]
    violations: np.ndarray  # [C, S, L]
    final: np.ndarray  # [S], the violations of ending in each state
    patterns: tuple[str, ...] = ()

    def as_automaton(self) -> "Automaton":
        return self

    def run(self, tokens: Sequence[str], labels: Sequence[int]) -> float:
        """The violations of one labelling."""
        classes = match(self.patterns, tokens) @ 2 ** np.arange(len(self.patterns))
        state, total = 0, 0.0
        for token_class, label in zip(classes, labels, strict=True):
            total += self.violations[token_class, state, label]
            state = self.next[token_class, state, label]
        return float(total + self.final[state])


class Local(NamedTuple):
    """Violations shaped like one part of a chain's scores: [L], or [L, L] for a transition.

    With a pattern, they count only at the tokens whose matching it equals `matching`. For a transition, that token is
    the earlier of the two.
    """

    part: Part
    violations: np.ndarray
    pattern: str | None = None
    matching: bool = True

    @property
    def patterns(self) -> tuple[str, ...]:
        return () if self.pattern is None else (self.pattern,)

    def as_automaton(self) -> Automaton:
        """The same term in the form that logic needs."""

        def step(memory: Any, symbol: tuple[bool, int]) -> tuple[Any, float]:
            applies, label = symbol
            if self.part == "transition":
                return label if applies else None, 0 if memory is None else self.violations[memory, label]
            if self.part == "start":
                return "started", 0 if memory else self.violations[label]
            if self.part == "end":
                return self.violations[label], 0
            return None, applies * self.violations[label]

        classes = [not self.matching, self.matching] if self.patterns else [True]
        symbols = [[(applies, label) for label in range(len(self.violations))] for applies in classes]
        automaton = explore(symbols, None, step, lambda memory: (memory or 0) if self.part == "end" else 0)
        return automaton._replace(patterns=self.patterns)


Term = Automaton | Local


def match(patterns: Sequence[str], tokens: Sequence[str]) -> np.ndarray:
    """Whether each pattern matches the whole of each token, [tokens, patterns]."""
    matches = np.zeros((len(tokens), len(patterns)), bool)
    for column, pattern in enumerate(map(re.compile, patterns)):
        try:
            matches[:, column] = [pattern.fullmatch(token) is not None for token in tokens]
        except TypeError:
            raise InputError(f"the pattern {pattern.pattern!r} needs tokens that are strings") from None
    return matches


def explore(
    symbols: Sequence[Sequence[Hashable]],
    start: Hashable,
    step: Callable[[Any, Any], tuple[Hashable, float]],
    final: Callable[[Any], float] = lambda state: 0,
) -> Automaton:
    """Tabulate the states that `step(state, symbol) -> (state, violations)` reaches from `start`.

    `symbols` [C, L] says what `step` sees of each token class and label; those that look alike are tried once.
    """
    distinct: dict[Hashable, int] = {}
    columns = np.array([[distinct.setdefault(symbol, len(distinct)) for symbol in row] for row in symbols])
    states, numbers, arcs = [start], {start: 0}, []
    for state in states:
        for symbol in distinct:
            target, violations = step(state, symbol)
            if numbers.setdefault(target, len(states)) == len(states):
                states.append(target)
            arcs.append((numbers[target], violations))
        if len(states) > MAX_RULE_STATES:
            raise TooManyStates(MAX_RULE_STATES)
    table = np.array(arcs, float).reshape(len(states), -1, 2)[:, columns].swapaxes(0, 1)
    return Automaton(table[..., 0].astype(np.int32), table[..., 1], np.array([final(state) for state in states], float))
