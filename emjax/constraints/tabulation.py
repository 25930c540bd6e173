"""From terms over labels to tables over a chain's states, on the host. Each term comes with its rule's number."""

from collections import defaultdict
from collections.abc import Sequence

import jax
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
    """The product of the automata if at most `max_states` of it can be reached, or else all of them side by side."""
    if not terms:
        return ()

    def tabulated(terms: Sequence[tuple[int, Automaton]]) -> tuple[np.ndarray, ...]:
        rules, automata = [rule for rule, _ in terms], aligned([automaton for _, automaton in terms])
        tables = [strict(each) if hard[rule] else each.next for rule, each in zip(rules, automata, strict=True)]
        table, members = product(tables if len(terms) > 1 else [automata[0].next], max_states)
        counted, columns = np.unique(rules, return_inverse=True)
        violations, final = np.zeros((*table.shape, len(counted))), np.zeros((table.shape[1], len(counted)))
        for column, automaton, states in zip(columns, automata, members, strict=True):
            violations[..., column] += automaton.violations[:, states]
            final[:, column] += automaton.final[states]
        place_values = np.zeros(len(patterns), np.int32)
        place_values[list(map(patterns.index, automata[0].patterns))] = 2 ** np.arange(len(automata[0].patterns))
        # A dead arc is forbidden by its violation, so where it leads does not matter.
        table = np.where(table == DEAD, 0, table).astype(np.int32)
        return table[:, :, state_labels], violations[:, :, state_labels], final, counted, place_values

    try:
        parts = [tabulated(terms)]
    except InputError:
        parts = [tabulated([term]) for term in terms]
    return (AutomatonTables(*jax.tree.map(stacked, *parts), hard=any(hard[rule] for rule, _ in terms)),)  # type: ignore[misc]


def stacked(*arrays: np.ndarray) -> np.ndarray:
    """Arrays along a new first axis, padded with zeros to one shape."""
    stack = np.zeros((len(arrays), *np.max([array.shape for array in arrays], 0)), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stack[index][tuple(map(slice, array.shape))] = array
    return stack
