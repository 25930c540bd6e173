"""What rules are made of, on the host: an alphabet of labels, and terms over it whose sum is a rule's violations.

Each term is a local table or a small automaton. Logic on rules is products, complements and minimisation of automata.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from emjax.errors import InputError, unknown_name

OUTSIDE = "O"
OPENING, CONTINUING = "BSU", "IMEL"  # the prefixes of span labels in BIO, BIOES, BILOU and BMES
MAX_RULE_STATES = 20_000
DEAD = -1  # the target of an arc that may not be taken
MAX_PATTERNS = 8  # in one automaton, whose tables double with each

Labels: TypeAlias = "Sequence[str] | Alphabet"
Part = Literal["unary", "transition", "start", "end"]


@dataclass(frozen=True)
class Alphabet:
    """The labels in order. A name is one of them, or a span type `X` that stands for `B-X`, `I-X` and their like."""

    labels: tuple[str, ...]
    iob1: bool = False  # whether a span opens with `I-X`, unless it follows another of its type

    @classmethod
    def of(cls, labels: Labels) -> "Alphabet":
        """From a user's list, checked."""
        if isinstance(labels, Alphabet):
            return labels
        names = tuple(labels)
        if isinstance(labels, str) or not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"labels must be a list of names, not {labels!r}")
        if len(set(names)) < len(names):
            raise InputError(f"the label {max(names, key=names.count)!r} is listed twice")
        return cls(names)

    def __len__(self) -> int:
        return len(self.labels)

    def index(self, label: str) -> int:
        """The position of a label."""
        if label not in self._index:
            raise _unknown(label, self.labels)
        return self._index[label]

    def mask(self, *names: str) -> np.ndarray:
        """Which labels [L] any of the names stands for."""
        mask = np.zeros(len(self), bool)
        for name in names:
            mask[self._members(name)] = True
        return mask

    def openers(self, name: str) -> np.ndarray:
        """Which labels [L] are always one occurrence of a name: the label itself, or the first label of a span."""
        return self.mask(*self._span_labels(name, OPENING)) if self.is_span_type(name) else self.mask(name)

    def is_span_type(self, name: str) -> bool:
        return name not in self._index and bool(self._span_labels(name))

    def opens_inside(self, name: str) -> bool:
        """Whether spans of a type also open where `I-X` follows no label of that type."""
        return self.is_span_type(name) and (self.iob1 or not self._span_labels(name, OPENING))

    def lift(self, state_labels: Iterable[int] | None) -> np.ndarray:
        """The label of each state [K], checked. By default the states are the labels."""
        if state_labels is None:
            return np.arange(len(self))
        labels = np.array(list(state_labels))
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(self))).any():
            raise InputError(f"state_labels must give each state a label index from 0 to {len(self) - 1}")
        return labels

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def _span_labels(self, name: str, prefixes: str = OPENING + CONTINUING) -> list[str]:
        return [f"{prefix}-{name}" for prefix in prefixes if f"{prefix}-{name}" in self._index]

    def _members(self, name: str) -> list[int]:
        if not (members := [name] if name in self._index else self._span_labels(name)):
            span_types = [label[2:] for label in self.labels if self.is_span_type(label[2:])]
            raise _unknown(name, [*span_types, *self.labels])
        return [self._index[label] for label in members]


def _unknown(name: str, known: Iterable[str]) -> InputError:
    advice = "to train with a label that the data lacks, list them all in --labels or the model's `labels`"
    return InputError(f"{unknown_name('label', name, known)} ({advice})")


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


def side_by_side(tables: Sequence[np.ndarray], limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Run transition tables [C, S, L] side by side, and keep the joint states that can be reached.

    Returns the joint table [C, N, L], and the state of each factor in each joint state [factors, N].
    """
    table, members = tables[0], np.arange(tables[0].shape[1])[None]
    for factor in tables[1:]:
        table, left, right = _pair(table, factor, limit)
        members = np.vstack([members[:, left], right])
    return table, members


def _pair(left: np.ndarray, right: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = right.shape[1]
    # Each pair's number plus one. Zeros cost no memory until they are touched, and the last stands for DEAD.
    numbers = np.zeros(left.shape[1] * width + 1, np.int32)
    frontier, found, pairs, rows = np.zeros(1, np.int64), 0, [], []
    while len(frontier):
        numbers[frontier] = np.arange(found, found + len(frontier)) + 1
        found += len(frontier)
        if found > limit:
            raise TooManyStates(limit)
        first, second = left[:, frontier // width], right[:, frontier % width]
        targets = np.where((first == DEAD) | (second == DEAD), DEAD, first * np.int64(width) + second)
        pairs.append(frontier)
        rows.append(targets)
        frontier = np.unique(targets[(numbers[targets] == 0) & (targets != DEAD)])
    return numbers[np.concatenate(rows, 1)] - 1, *np.divmod(np.concatenate(pairs), width)


def aligned(automata: Sequence[Automaton]) -> list[Automaton]:
    """The same automata, all reading the same token patterns."""
    patterns = tuple(dict.fromkeys(pattern for automaton in automata for pattern in automaton.patterns))
    if len(patterns) > MAX_PATTERNS:
        raise InputError(f"logic can join at most {MAX_PATTERNS} different token patterns, not {len(patterns)}")
    bits = np.arange(2 ** len(patterns))[:, None] >> np.arange(len(patterns)) & 1

    def widened(automaton: Automaton) -> Automaton:
        own = [patterns.index(pattern) for pattern in automaton.patterns]
        classes = bits[:, own] @ 2 ** np.arange(len(own))
        return Automaton(automaton.next[classes], automaton.violations[classes], automaton.final, patterns)

    return [widened(automaton) for automaton in automata]


def strict(automaton: Automaton) -> np.ndarray:
    """The transition table without the arcs that violate."""
    return np.where(automaton.violations > 0, DEAD, automaton.next)


def indicator(terms: Sequence[Term], negated: bool = False) -> Automaton:
    """The smallest automaton that counts one violation if any of the terms counts some; or, negated, if none does."""
    automata = aligned([term.as_automaton() for term in terms])
    table, members = side_by_side([strict(automaton) for automaton in automata], MAX_RULE_STATES)
    kept = np.all([automaton.final[states] == 0 for automaton, states in zip(automata, members, strict=True)], 0)
    table = np.pad(table, ((0, 0), (0, 1), (0, 0)), constant_values=DEAD)
    table, kept = _minimised(np.where(table == DEAD, len(kept), table), np.append(kept, False) != negated)

    # Charge for a lost cause on entry rather than at the end, so that a hard rule drops it from products.
    lost = ~kept & (table == np.arange(len(kept))[:, None]).all((0, 2))
    lost[0] = False
    violations = lost[table] & ~lost[:, None]
    return Automaton(table, violations.astype(float), (~kept & ~lost).astype(float), automata[0].patterns)


def _minimised(table: np.ndarray, accepting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from automata.fa.dfa import DFA

    classes, states, labels = table.shape
    columns, column_of = np.unique(table.swapaxes(0, 1).reshape(states, -1), axis=1, return_inverse=True)
    symbols = [chr(column) for column in range(columns.shape[1])]
    minimal = DFA(
        states=set(range(states)),
        input_symbols=set(symbols),
        transitions={state: dict(zip(symbols, row, strict=True)) for state, row in enumerate(columns.tolist())},
        initial_state=0,
        final_states=set(np.flatnonzero(accepting).tolist()),
    ).minify()
    order = sorted(minimal.states, key=lambda state: state != minimal.initial_state)
    number = {state: index for index, state in enumerate(order)}
    rows = np.array([[number[minimal.transitions[state][symbol]] for symbol in symbols] for state in order], np.int32)
    table = rows[:, column_of.ravel()].reshape(-1, classes, labels).swapaxes(0, 1)
    return table, np.array([state in minimal.final_states for state in order])
