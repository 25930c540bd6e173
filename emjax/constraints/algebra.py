"""Products, complements and minimisation of automata, on the host."""

from collections.abc import Sequence

import numpy as np

from emjax.constraints.terms import MAX_RULE_STATES, Automaton, Term, TooManyStates
from emjax.errors import InputError

DEAD = -1  # the target of an arc that may not be taken
MAX_PATTERNS = 8  # in one automaton, whose tables double with each


def product(tables: Sequence[np.ndarray], limit: int) -> tuple[np.ndarray, np.ndarray]:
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
    table, members = product([strict(automaton) for automaton in automata], MAX_RULE_STATES)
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
