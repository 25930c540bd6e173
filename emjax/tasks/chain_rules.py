"""Rules on labels, as factors in a batch. Chains take them all, and other structures the local ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import constraints as C
from emjax.constraints.alphabet import Alphabet
from emjax.constraints.constrained import Precision
from emjax.constraints.tables import sizes
from emjax.data.batch import Attached
from emjax.data.block import Factor
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.module import PyTree
from emjax.structures import Structure
from emjax.tasks.rulebook import Rulebook, bounds_of


class SharedRules(Factor, kw_only=True):
    rules: C.CompiledRules

    def apply(self, structure: Structure, data: PyTree) -> Structure:
        return self.rules.apply(structure, data[0])

    def denominators(self, structure: Structure, data: PyTree) -> Array:
        return self.rules.denominators(structure, data[0])


class OwnRules(Factor):
    """Each example brings its rules in its data."""

    def apply(self, structure: Structure, data: PyTree) -> Structure:
        classes, rules = data
        return rules.apply(structure, classes)

    def add_cost(self, structure: Structure, data: PyTree) -> Structure:
        classes, rules = data
        return rules.replace(penalties=-jnp.minimum(rules.penalties, 1), live=None).apply(structure, classes)


@dataclass(frozen=True)
class ChainRules(Rulebook):
    """Rules are written over the labels, and lifted to the states."""

    alphabet: Alphabet
    state_labels: Sequence[int] | None = None

    def report(self, constraints: Sequence[C.Constraint], data: Dataset) -> C.Report:
        if not (examples := labelled_examples(data)):
            raise InputError(
                f"{data.where(0) + ': ' if len(data) else ''}no example here or later has all of its labels"
            )
        return C.report(constraints, self.alphabet, examples)

    def _check(self, rules: Sequence[C.Constraint], data: Dataset, precision: Precision) -> None:
        self._compiled(rules, precision)

    def _shared_factor(self, constraints: Sequence[C.Constraint], data: Dataset, precision: Precision) -> Attached:
        shared = self._compiled(constraints, precision)
        factor = SharedRules(rules=shared, bounds=bounds_of(constraints))
        return Attached(
            factor, _classes(shared, data), packable=shared.is_local, exact=shared.exact, width=_width(shared)
        )

    def _own_factor(
        self, own: Column, constraints: Sequence[C.Constraint], data: Dataset, precision: Precision
    ) -> Attached:
        each = C.compile_per_example(own.tolist(), self.alphabet, self.state_labels, **_options(precision))
        shared_states = self._compiled(constraints, precision).states
        exact = all(rules.exact and rules.states * shared_states <= precision.max_states for rules in each.buckets)
        width = max(map(_width, each.buckets))
        return Attached(OwnRules(), _classes(each, data), each.take, each.bucket, exact=exact, width=width)

    def _estimated(self, constraints: Sequence[C.Constraint], data: Dataset) -> Sequence[C.Constraint]:
        return C.estimate_penalties(constraints, self.alphabet, labelled_examples(data))

    def _compiled(self, rules: Sequence[C.Constraint], precision: Precision) -> C.CompiledRules:
        return C.compile_rules(rules, self.alphabet, self.state_labels, **_options(precision))


def _width(rules: C.CompiledRules) -> int:
    return rules.states if rules.exact else max(rules.precision.width, sum(sizes(rules.automata)))


def _options(precision: Precision) -> dict[str, Any]:
    # Whoever uses the marginals says if they are pruned, once, rather than the kernels at each compilation.
    return precision._replace(exact=bool(precision.exact))._asdict()


def labelled_examples(data: Dataset) -> list[tuple[list[str], list[str]]]:
    """The tokens and labels of the examples whose every label is known."""
    known = data.known
    chosen = data[(data.per_example(known) == data.lengths) & (data.lengths > 0)]
    return list(
        zip(chosen.split(_texts(chosen).tolist()), chosen.split(chosen.annotations.map(str).tolist()), strict=True)
    )


def _texts(data: Dataset) -> Column:
    """What token patterns are matched against. A token that is not a word has no text."""
    return data.words().map(lambda word: word or "") if data.kind == "words" else Column.full(data.token_count, "")


def _classes(rules: Any, data: Dataset) -> np.ndarray:
    if rules.patterns and data.kind != "words":
        raise InputError(f"rules with token patterns need words, but the tokens are {data.kind}")
    column = _texts(data)
    return rules.classify(column.values)[column.ids]
