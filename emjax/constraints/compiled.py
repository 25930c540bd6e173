"""Compiling rules once, on the host, into arrays that any structure can be constrained with."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.constraints.alphabet import Alphabet, Labels
from emjax.constraints.automata import Automaton, Local, match
from emjax.constraints.constrained import MAX_EXACT_STATES, WIDTH, ConstrainedChain, Precision
from emjax.constraints.rules import Constraint, Expectation, ShareQuantity, as_constraints, checked_whole, terms_of
from emjax.constraints.tables import (
    AutomatonTables,
    HostArray,
    LocalTables,
    automaton_tables,
    local_tables,
    sizes,
    stacked,
)
from emjax.errors import InputError
from emjax.module import Module, host, static
from emjax.structures import Chain, Structure
from emjax.structures.chain import PackedChains
from emjax.structures.penalised import Penalised, denominators

GROWTH = 16  # between the sizes of buckets: a larger one compiles less and pads more

Rules = Constraint | Iterable[Constraint] | None


class CompiledRules(Module):
    """R rules as arrays. Entry r of each vector, and of a structure's `violations`, belongs to rule r.

    For posterior regularization, rule r asks that `at_least[r] <= E[violations[r]] / denominators[r] <= at_most[r]`.
    A soft rule asks for no violations, and a hard rule for nothing more.
    """

    penalties: Array  # [R]: inf for a hard rule, 0 for an expectation
    at_least: Array  # [R], or -inf
    at_most: Array  # [R], or inf
    local: tuple[LocalTables, ...]
    automata: tuple[AutomatonTables, ...]
    is_share: HostArray  # [R]
    among: HostArray  # [R]: the column of the token classes that a share is among, or -1 for all tokens
    live: tuple[HostArray, HostArray] | None
    chain_states: int = static()
    columns: int = static()
    precision: Precision = static()
    patterns: tuple[str, ...] | None = host()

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
        if shape[1] != self.chain_states:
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
    lift = np.array(state_labels)
    penalties, at_least, at_most = np.reshape([(rule.cost, *rule.limits) for rule in rules], (-1, 3)).T
    terms = [(index, term) for index, rule in enumerate(rules) for term in terms_of(rule, alphabet)]
    patterns = tuple(dict.fromkeys([*patterns, *(pattern for _, term in terms for pattern in term.patterns)]))
    local = [(index, term) for index, term in terms if isinstance(term, Local)]
    automata = [(index, term) for index, term in terms if isinstance(term, Automaton)]
    quantities = [rule.quantity if isinstance(rule, Expectation) else None for rule in rules]
    among = [each.among if isinstance(each, ShareQuantity) else None for each in quantities]

    allowed = np.ones(len(lift), bool)
    for index, term in local:
        if penalties[index] == np.inf and term.part == "unary" and term.pattern is None:
            allowed &= term.violations[lift] == 0
    live = np.flatnonzero(allowed).astype(np.int32)
    return CompiledRules(
        penalties,
        at_least,
        at_most,
        local=local_tables(local, lift, patterns),
        automata=automaton_tables(automata, penalties == np.inf, lift, patterns, precision.max_states),
        is_share=np.array([isinstance(each, ShareQuantity) for each in quantities], bool),
        among=np.array([-1 if pattern is None else patterns.index(pattern) for pattern in among], np.int32),
        live=(live, np.ones(len(live), bool)) if 0 < len(live) < len(lift) else None,
        chain_states=len(lift),
        columns=len(patterns),
        precision=precision,
        patterns=patterns,
    )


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

    def compile_all(patterns: tuple[str, ...]) -> list[CompiledRules]:
        compiled = []
        for number, each in enumerate(distinct):
            try:
                compiled.append(compile_rules(each, labels, state_labels, patterns=patterns, **options))
            except InputError as error:
                raise InputError(f"example {np.argmax(numbers == number)}: {error}") from None
        return compiled

    compiled = compile_all(())
    if patterns := tuple(dict.fromkeys(pattern for each in compiled for pattern in each.patterns or ())):
        compiled = compile_all(patterns)

    groups: dict[tuple, list[int]] = {}
    for number, each in enumerate(compiled):
        groups.setdefault(_bucket_key(each), []).append(number)
    bucket, row = np.zeros((2, len(compiled)), int)
    for index, members in enumerate(groups.values()):
        bucket[members], row[members] = index, range(len(members))
    buckets = (jax.tree.map(stacked, *(compiled[number] for number in members)) for members in groups.values())
    return ExampleRules(tuple(buckets), bucket[numbers], row[numbers], patterns)


def _bucket_key(compiled: CompiledRules) -> tuple:
    magnitudes = (math.ceil(math.log(size - 0.5, GROWTH)) for size in sizes(compiled.automata))
    return jax.tree.structure(compiled), compiled.exact, *magnitudes
