"""Compiling rules once, on the host, into arrays that any structure can be constrained with."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.constraints.arguments import checked_whole
from emjax.constraints.automata import (
    DEAD,
    Alphabet,
    Automaton,
    Labels,
    Local,
    Part,
    aligned,
    match,
    side_by_side,
    strict,
)
from emjax.constraints.constrained import MAX_EXACT_STATES, WIDTH, ConstrainedChain, Precision
from emjax.constraints.product import AutomatonTables, HostArray, sizes, weighted
from emjax.constraints.rules import Constraint, Expectation, Quantity, as_constraints, terms_of, token_patterns
from emjax.errors import InputError
from emjax.module import Module, host, static
from emjax.structures import Chain, Structure
from emjax.structures.chain import PackedChains
from emjax.structures.penalised import Inner, Penalised, Violations, denominators

MAX_CONDITIONAL_TRANSITIONS = 8  # each doubles the transition bank
GROWTH = 16  # between the sizes of buckets: a larger one compiles less and pads more

Rules = Constraint | Iterable[Constraint] | None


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
        scores = weighted(self.violations, jnp.expand_dims(weights[self.rule], range(1, self.violations.ndim)))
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


class CompiledRules(Module):
    """R rules as arrays. Entry r of each vector, and of a structure's `violations`, belongs to rule r.

    For posterior regularization, rule r asks that `at_least[r] <= E[violations[r]] / denominators[r] <= at_most[r]`.
    A soft rule asks for no violations, and a hard rule for nothing more.
    """

    penalties: Array  # [R]: inf for a hard rule, 0 for an expectation
    at_least: Array  # [R], or -inf
    at_most: Array  # [R], or inf
    is_share: HostArray  # [R]
    among: HostArray  # [R]: the column of the token classes that a share is among, or -1 for all tokens
    columns: int = static()
    local: tuple[Any, ...] = ()  # `Violations` that have a `for_example`
    automata: tuple[AutomatonTables, ...] = ()
    live: tuple[HostArray, HostArray] | None = None
    chain_states: int | None = static(default=None)
    precision: Precision = static(default=Precision())
    patterns: tuple[str, ...] | None = host()

    @classmethod
    def of(cls, rules: Sequence[Constraint], patterns: tuple[str, ...], **tables: Any) -> Self:
        """Given the tables that count the rules' violations."""
        penalties, at_least, at_most = np.reshape([(rule.cost, *rule.limits) for rule in rules], (-1, 3)).T
        quantities = [rule.quantity if isinstance(rule, Expectation) else Quantity() for rule in rules]
        is_share = np.array([each.is_share for each in quantities], bool)
        columns = {pattern: column for column, pattern in enumerate(patterns)}
        among = np.array([columns.get(each.among_pattern, -1) for each in quantities], np.int32)  # type: ignore[arg-type]
        return cls(penalties, at_least, at_most, is_share, among, len(patterns), patterns=patterns, **tables)

    @property
    def is_local(self) -> bool:
        """Whether every rule folds into the scores. Only then can they apply to anything but a single chain."""
        return not self.automata

    @property
    def states(self) -> int:
        """The size of the automaton that an exact step runs through."""
        return math.prod(sizes(self.automata))

    @property
    def exact(self) -> bool:
        """False if marginals under these rules come from a pruned pass."""
        return self.is_local or self.states <= self.precision.max_states

    def classify(self, tokens: Sequence[str]) -> np.ndarray:
        """Which of the rules' patterns each token or word type matches: bool [tokens, patterns]. Runs on the host."""
        assert self.patterns is not None, "the patterns stay outside jit"
        return match(self.patterns, tokens)

    def apply(self, structure: Structure, classes: ArrayLike | None = None) -> Penalised:
        """Constrain a structure, or add to the rules that one is under. `classes` is `classify` of its T tokens."""
        base = _under_rules(structure)
        classes, first = self._checked_classes(base, classes), len(base.weights)
        if self.automata and (not isinstance(base, ConstrainedChain) or isinstance(base.chain, PackedChains)):
            raise InputError(f"only local rules apply to a {type(base.structure).__name__}; the others need a Chain")
        result = base.replace(
            weights=jnp.concatenate([base.weights, -jnp.asarray(self.penalties)]),
            local=base.local + tuple(table.for_example(classes, first) for table in self.local),
        )
        if not isinstance(result, ConstrainedChain):
            return result
        lives = [live for live in (result.live, self.live) if live is not None]
        result = result.replace(
            automata=result.automata + tuple(automaton.for_example(classes, first) for automaton in self.automata),
            live=min(lives, key=lambda live: len(live[0]), default=None),
            precision=self.precision if self.automata else result.precision,
        )
        _require_exact(result)
        return result

    def denominators(self, structure: Structure, classes: ArrayLike | None = None) -> Array:
        """What each rule's violations are averaged over [R]: the tokens that a share is among, else the examples."""
        classes = jnp.pad(self._checked_classes(structure, classes), ((0, 0), (0, 1)), constant_values=True)
        return denominators(structure, self.is_share, classes[:, self.among])

    def _checked_classes(self, structure: Structure, classes: ArrayLike | None) -> Array:
        shape = structure.scores.unary.shape
        if len(shape) != 2:
            raise InputError(f"rules apply to one example, not to scores of shape {shape}; use jax.vmap for several")
        if self.chain_states not in (None, shape[1]):
            raise InputError(f"the structure has {shape[1]} states, but the rules were given {self.chain_states}")
        if classes is None and self.columns:
            raise InputError("some of these rules have token patterns, so they need the tokens")
        classes = jnp.zeros((shape[0], 0), bool) if classes is None else jnp.asarray(classes, bool)
        if classes.shape != (shape[0], self.columns):
            raise InputError(f"expected token classes of shape {(shape[0], self.columns)}, not {classes.shape}")
        return classes


def compile_rules(
    rules: Rules,
    labels: Labels,
    state_labels: Sequence[int] | None = None,
    *,
    exact: bool | None = None,
    max_states: int = MAX_EXACT_STATES,
    width: int = WIDTH,
    patterns: Sequence[str] = (),
) -> CompiledRules:
    """Turn rules into arrays. The result is cached.

    Args:
        rules: one rule, several, or None.
        labels: the label names, in order.
        state_labels: the index of each chain state's label, if the states are not the labels.
        exact: what happens past `max_states`. True refuses at once, False prunes, and None prunes with a warning.
        max_states: the largest automaton for which marginals are exact.
        width: how many joint states a pruned pass keeps at each step.
        patterns: token patterns to put first, so that several sets of rules can share their token classes.
    """
    alphabet = Alphabet.of(labels)
    precision = Precision(exact, checked_whole("max_states", max_states, 0), checked_whole("width", width, 1))
    lifted = tuple(alphabet.lift(state_labels).tolist())
    compiled = _compile(as_constraints(rules), alphabet, lifted, precision, tuple(patterns))
    _require_exact(compiled)
    return compiled


def constrain(
    chain: Structure, rules: Rules, labels: Labels, tokens: Sequence[str] | None = None, **options: Any
) -> Penalised:
    """A chain under rules, as a `ConstrainedChain` with all the chain's methods. Any other structure takes local rules.

    `options` are those of `compile_rules`.

    >>> from emjax import constraints as C
    >>> chain = Chain(jnp.array([[2.0, 0.0], [1.0, 0.0], [3.0, 0.0]]), jnp.zeros((2, 2)))
    >>> C.constrain(chain, [C.contains("VERB")], labels=["NOUN", "VERB"]).argmax().tolist()
    [0, 1, 0]
    """
    compiled = compile_rules(rules, labels, **options)
    if tokens is None:
        return compiled.apply(chain)
    steps, length = len(chain.scores.unary), getattr(_under_rules(chain).structure, "length", None)
    length = steps if length is None else 0 if isinstance(length, jax.core.Tracer) else int(length)
    if isinstance(tokens, str) or not min(length, steps) <= len(tokens) <= steps:
        raise InputError(f"expected a list of {length or steps} tokens, one for each position")
    return compiled.apply(chain, np.pad(compiled.classify(tokens), ((0, steps - len(tokens)), (0, 0))))


@lru_cache(4096)
def _compile(
    rules: tuple[Constraint, ...],
    alphabet: Alphabet,
    state_labels: tuple[int, ...],
    precision: Precision,
    patterns: tuple[str, ...],
) -> CompiledRules:
    lift, hard = np.array(state_labels), np.array([rule.cost == np.inf for rule in rules])
    terms = [(index, term) for index, rule in enumerate(rules) for term in terms_of(rule, alphabet)]
    patterns = tuple(dict.fromkeys([*patterns, *(pattern for _, term in terms for pattern in term.patterns)]))
    local = [(index, term) for index, term in terms if isinstance(term, Local)]
    automata = [(index, term) for index, term in terms if isinstance(term, Automaton)]

    allowed = np.ones(len(lift), bool)
    for index, term in local:
        if hard[index] and term.part == "unary" and term.pattern is None:
            allowed &= term.violations[lift] == 0
    live = np.flatnonzero(allowed).astype(np.int32)
    return CompiledRules.of(
        rules,
        patterns,
        local=_local_tables(local, lift, patterns),
        automata=_automaton_tables(automata, hard, lift, patterns, precision.max_states),
        live=(live, np.ones(len(live), bool)) if 0 < len(live) < len(lift) else None,
        chain_states=len(lift),
        precision=precision,
    )


def _local_tables(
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


def _automaton_tables(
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
    return (AutomatonTables(*jax.tree.map(_stacked, *parts), hard=any(hard[rule] for rule, _ in terms)),)  # type: ignore[misc]


def _stacked(*arrays: np.ndarray) -> np.ndarray:
    """Arrays along a new first axis, padded with zeros to one shape."""
    stack = np.zeros((len(arrays), *np.max([array.shape for array in arrays], 0)), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stack[index][tuple(map(slice, array.shape))] = array
    return stack


def _under_rules(structure: Structure) -> Penalised:
    if isinstance(structure, Chain):
        return ConstrainedChain.of(structure)
    return structure if isinstance(structure, Penalised) else Penalised(structure, jnp.zeros(0))


def _require_exact(subject: CompiledRules | ConstrainedChain) -> None:
    if subject.precision.exact and not subject.exact:
        raise InputError(
            f"exact marginals under these rules need more than {subject.precision.max_states:,} automaton states; "
            "name fewer labels in them, raise max_states, or pass exact=False to prune (decoding stays exact)"
        )


class ExampleRules(NamedTuple):
    """Rules that differ from example to example. Those of example i are row `row[i]` of `buckets[bucket[i]]`.

    Examples with equal rules share a row, and all share one list of token patterns.
    """

    buckets: tuple[CompiledRules, ...]
    bucket: np.ndarray
    row: np.ndarray
    patterns: tuple[str, ...]

    @classmethod
    def of(cls, distinct: Sequence[CompiledRules], numbers: np.ndarray) -> Self:
        """Example i has the rules `distinct[numbers[i]]`."""
        groups = defaultdict(list)
        for number, each in enumerate(distinct):
            magnitudes = (math.ceil(math.log(size - 0.5, GROWTH)) for size in sizes(each.automata))
            groups[jax.tree.structure(each), each.exact, *magnitudes].append(number)
        bucket, row = np.zeros((2, len(distinct)), int)
        for index, members in enumerate(groups.values()):
            bucket[members], row[members] = index, range(len(members))
        buckets = (jax.tree.map(_stacked, *(distinct[number] for number in members)) for members in groups.values())
        return cls(tuple(buckets), bucket[numbers], row[numbers], (distinct and distinct[0].patterns) or ())

    def classify(self, tokens: Sequence[str]) -> np.ndarray:
        """Which patterns each token or word type matches: bool [tokens, patterns]."""
        return match(self.patterns, tokens)

    def take(self, examples: Sequence[int] | np.ndarray) -> CompiledRules:
        """The rules of some examples of one bucket, stacked for `jax.vmap(CompiledRules.apply)`."""
        indices = np.asarray(examples)
        bucket, *others = np.unique(self.bucket[indices])
        if others:
            raise InputError("only the rules of examples in the same bucket can be stacked")
        return jax.tree.map(lambda array: array[self.row[indices]], self.buckets[bucket])


def compile_per_example(
    rules: Iterable[Rules], labels: Labels, state_labels: Sequence[int] | None = None, **options: Any
) -> ExampleRules:
    """Compile one rule, list of rules or None for each example. `options` are those of `compile_rules`."""
    distinct: dict[tuple, int] = {}
    numbers = np.array([distinct.setdefault(as_constraints(each), len(distinct)) for each in rules], int)
    patterns, compiled = token_patterns(*(rule for each in distinct for rule in each)), []
    for number, each in enumerate(distinct):
        try:
            compiled.append(compile_rules(each, labels, state_labels, patterns=patterns, **options))
        except InputError as error:
            raise InputError(f"example {np.argmax(numbers == number)}: {error}") from None
    return ExampleRules.of(compiled, numbers)
