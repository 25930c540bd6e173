"""Terms over labels, as arrays over a structure's K states that are fit for `jit`.

They are made on the host, from terms that each come with their rule's number.
Padding any axis with zeros changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.constraints.automata import DEAD, Automaton, Local, Part, aligned, side_by_side, strict
from emjax.errors import InputError
from emjax.module import Module, static
from emjax.structures import logspace
from emjax.structures.penalised import Inner, Violations

HostArray = Any  # a NumPy array until it enters `jit`
MAX_CONDITIONAL_TRANSITIONS = 8  # each doubles the transition bank


class LocalTables(Violations):
    """N local terms on the same part of the scores, which either all depend on the token or all do not."""

    part: Part = static()
    violations: HostArray  # [N, K], or [N, K, K] for transitions
    rule: HostArray  # [N], the rule that each term belongs to
    pattern: HostArray | None  # [N], a column of the token classes
    matching: HostArray | None  # [N], the value in that column at which the term counts
    applies: Array | None = None  # [T, N], once the tokens are known

    def for_example(self, classes: Array, first_rule: int) -> Self:
        """These terms for one example, whose structure has `first_rule` rules already."""
        applies = None if self.pattern is None else classes[:, self.pattern] == jnp.asarray(self.matching)[None]
        return self.replace(rule=self.rule + first_rule, applies=applies)

    def fold(self, structure: Inner, weights: Array) -> Inner:
        scores = _weighted(self.violations, jnp.expand_dims(weights[self.rule], range(1, self.violations.ndim)))
        if self.part == "transition" and self.applies is not None:
            for matrix, after in zip(scores, self.applies.T, strict=True):
                structure = structure.add_transitions(matrix, after)
            return structure
        if self.part == "transition":
            return structure.add_transitions(scores.sum(0))
        if self.part == "unary":
            return structure.add(scores.sum(0)[None] if self.applies is None else _sum_where(self.applies, scores))
        if self.part in structure.scores._fields:
            return structure.add(type(structure.scores)(**{self.part: scores.sum(0)}))
        edge = structure.masks().first if self.part == "start" else structure.masks().last
        return structure.add(jnp.where(edge[:, None], scores.sum(0)[None], 0))


class AutomatonTables(Module):
    """A automata, each of which counts the violations of N rules at once."""

    next: HostArray  # [A, C, S, K]
    violations: HostArray  # [A, C, S, K, N]
    final: HostArray  # [A, S, N]
    rule: HostArray  # [A, N]
    place_values: HostArray  # [A, patterns], which turn a token's matches into its class
    hard: bool = static()  # whether any of the rules is
    classes: Array | None = None  # [T, A], once the tokens are known

    def for_example(self, classes: Array, first_rule: int) -> Self:
        """These automata for one example, whose structure has `first_rule` rules already."""
        return self.replace(rule=self.rule + first_rule, classes=classes.astype(jnp.int32) @ self.place_values.T)

    def scores(self, weights: Array) -> tuple[Array, Array]:
        """The scores of arcs [A, C, S, K] and of final states [A, S], given each rule's score for one violation."""
        own = weights[self.rule][:, None]
        return _weighted(self.violations, own[:, None, None]).sum(-1), _weighted(self.final, own).sum(-1)

    def count(self, labels: Array, real: Array) -> Array:
        """The violations [A, N] of a labelling [T], over its real positions."""
        automata = jnp.arange(len(self.next))
        last, states = follow(self.next, self.classes, labels, real)
        on_arcs = self.violations[automata[None], self.classes, states, labels[:, None]]
        return jnp.where(real[:, None, None], on_arcs, 0).sum(0) + real.any() * self.final[automata, last]


def sizes(automata: Sequence[AutomatonTables]) -> list[int]:
    """How many states each automaton has."""
    return [tables.next.shape[-2] for tables in automata for _ in range(tables.next.shape[-4])]


def follow(table: Array, classes: Array | None, labels: Array, real: Array) -> tuple[Array, Array]:
    """The states of automata [A, C, S, K] after a labelling [A], and before each of its positions [T, A]."""

    def step(states: Array, inputs: tuple) -> tuple:
        classes, label, real = inputs
        return jnp.where(real, table[jnp.arange(len(table)), classes, states, label], states), states

    return jax.lax.scan(step, jnp.zeros(len(table), table.dtype), (classes, labels, real))


def _weighted(violations: Array, weights: Array) -> Array:
    return logspace.times(jnp.asarray(violations, weights.dtype), weights)


def _sum_where(applies: Array, scores: Array) -> Array:
    """For each position of `applies` [T, N], the sum of the rows of `scores` [N, K] that it picks."""
    # Looking up the sum for eight terms at a time is far cheaper than adding them one by one at every position.
    total = jnp.zeros((), scores.dtype)
    for first in range(0, len(scores), 8):
        rows = scores[first : first + 8]
        bits = 2 ** jnp.arange(len(rows))[None]
        sums = jnp.where((jnp.arange(2 ** len(rows))[:, None] & bits)[..., None] > 0, rows[None], 0).sum(1)
        total += sums[(applies[:, first : first + 8] * bits).sum(1)]
    return total


def local_tables(
    terms: Sequence[tuple[int, Local]], state_labels: np.ndarray, patterns: tuple[str, ...]
) -> tuple[LocalTables, ...]:
    """Stack the local terms that are of one kind."""
    groups = defaultdict(list)
    for rule, term in terms:
        groups[term.part, term.pattern is not None].append((rule, term))
    if len(groups.get(("transition", True), ())) > MAX_CONDITIONAL_TRANSITIONS:
        raise InputError(f"at most {MAX_CONDITIONAL_TRANSITIONS} rules can be C.changes_after(...)")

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
        table, members = side_by_side(tables if len(terms) > 1 else [automata[0].next], max_states)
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
