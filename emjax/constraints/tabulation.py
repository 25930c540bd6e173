"""From terms over labels to tables over a chain's states, on the host. Each term comes with its rule's number."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from emjax.constraints.algebra import DEAD, aligned, product, strict
from emjax.constraints.tables import AutomatonTables, LocalTables
from emjax.constraints.terms import Automaton, Local
from emjax.errors import InputError

MAX_CONDITIONAL_MOVES = 8  # each doubles the transition bank


def local_tables(
    terms: Sequence[tuple[int, Local]], state_labels: np.ndarray, patterns: tuple[str, ...]
) -> tuple[LocalTables, ...]:
    """Stack the local terms that are of one kind."""
    groups = defaultdict(list)
    for rule, term in terms:
        groups[term.part, term.pattern is not None].append((rule, term))
    if len(groups.get(("transition", True), ())) > MAX_CONDITIONAL_MOVES:
        raise InputError(f"at most {MAX_CONDITIONAL_MOVES} rules can be C.changes_after(...)")

    tables = []
    for (part, conditional), group in sorted(groups.items()):
        rules, members = zip(*group, strict=True)
        violations = [term.violations[np.ix_(*[state_labels] * term.violations.ndim)] for term in members]
        columns = np.array([patterns.index(term.pattern) for term in members]) if conditional else None
        matching = np.array([term.matching for term in members]) if conditional else None
        tables.append(LocalTables(part, np.array(violations), np.array(rules), columns, matching))
    return tuple(tables)


def automaton_tables(
    terms: Sequence[tuple[int, Automaton]],
    hard: np.ndarray,
    state_labels: np.ndarray,
    patterns: tuple[str, ...],
    max_states: int,
) -> tuple[AutomatonTables, ...]:
    """The product of the automata if it has at most `max_states` that can be reached, or else each by itself."""

    def tabulated(terms: Sequence[tuple[int, Automaton]]) -> AutomatonTables:
        rules, automata = [rule for rule, _ in terms], aligned([automaton for _, automaton in terms])
        factors = [strict(each) if hard[rule] else each.next for rule, each in zip(rules, automata, strict=True)]
        table, members = product(factors, max_states) if len(terms) > 1 else product([automata[0].next], max_states)
        counted, columns = np.unique(rules, return_inverse=True)
        violations, final = np.zeros((*table.shape, len(counted))), np.zeros((table.shape[1], len(counted)))
        for column, automaton, states in zip(columns, automata, members, strict=True):
            violations[..., column] += automaton.violations[:, states]
            final[:, column] += automaton.final[states]
        place_values: Any = np.zeros(len(patterns), np.int32)
        place_values[list(map(patterns.index, automata[0].patterns))] = 2 ** np.arange(len(automata[0].patterns))
        # A dead arc is forbidden by its violation, so where it leads does not matter.
        table = np.where(table == DEAD, 0, table).astype(np.int32)
        return AutomatonTables(table[:, :, state_labels], violations[:, :, state_labels], final, counted, place_values)

    try:
        return (tabulated(terms),) if terms else ()
    except InputError:
        return tuple(tabulated([term]) for term in terms)
