"""Rules on label sequences, as factors in a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from emjax import constraints as C
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints, limits
from emjax.data.batching import Attached
from emjax.data.block import Bound, Factor
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.module import PyTree
from emjax.structures import Structure

OWN_RULES = ("kinds", "rule", "implied")  # the example columns that hold rules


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


def attach(
    constraints: Sequence[C.Constraint],
    data: Dataset,
    labels: Sequence[str],
    state_labels: Sequence[int] | None,
    precision: Precision,
) -> list[Attached]:
    """The factors for rules that all examples share, and for those that each has of its own."""
    # Whoever uses the marginals says if they are pruned, once, rather than the kernels at each compilation.
    options = precision._replace(exact=bool(precision.exact))._asdict()
    attached = []
    if constraints:
        shared = C.compile_rules(constraints, labels, state_labels, **options)
        factor = SharedRules(rules=shared, bounds=bounds_of(constraints))
        attached.append(Attached(factor, _classes(shared, data), packable=shared.is_local, exact=shared.exact))
    if (column := own_rules(data)) is not None:
        for index, rules in enumerate(column.values):
            try:
                if any(isinstance(rule, C.Expectation) for rule in rules):
                    raise InputError("an expectation cannot be one example's own rule; give it to `fit`")
                C.compile_rules(rules, labels, state_labels, **options)
            except InputError as error:
                raise InputError(f"{data.where(column.first(index))}: {error}") from None
        own = C.compile_per_example(column.tolist(), labels, state_labels, **options)
        shared_states = shared.states if constraints else 1
        exact = all(rules.exact and rules.states * shared_states <= precision.max_states for rules in own.buckets)
        attached.append(Attached(OwnRules(), _classes(own, data), own.take, own.bucket, exact=exact))
    return attached


def bounds_of(constraints: Sequence[C.Constraint]) -> tuple[Bound, ...]:
    return tuple(
        Bound(index, *limits(rule.at_least, rule.at_most), rule.over == "example")
        for index, rule in enumerate(constraints)
        if isinstance(rule, C.Expectation)
    )


def own_rules(data: Dataset) -> Column | None:
    """For each example a tuple of its own rules, with its `kinds` as one of them."""
    if data.example_columns.keys().isdisjoint(OWN_RULES):
        return None
    kinds, rules, implied = (data.example_columns.get(name, Column.full(len(data))) for name in OWN_RULES)
    kinds = kinds.map(lambda names: () if names is None else (C.kinds(*sorted(map(str, names))),))
    rules = rules.map(as_constraints).zip(implied.map(lambda pair: pair[1] if pair else ()))
    return kinds.zip(rules).map(lambda found: found[0] + found[1][0] + found[1][1])


def labelled_examples(data: Dataset) -> list[tuple[list[str], list[str]]]:
    """The tokens and labels of the examples whose every label is known."""
    known = data.annotations.array(lambda label: isinstance(label, str | int), bool)
    chosen = data[(data.per_example(known) == data.lengths) & (data.lengths > 0)]
    return list(
        zip(chosen.split(texts(chosen).tolist()), chosen.split(chosen.annotations.map(str).tolist()), strict=True)
    )


def texts(data: Dataset) -> Column:
    """What token patterns are matched against. A token that is not a word has no text."""
    return data.words().map(lambda word: word or "") if data.kind == "words" else Column.full(data.token_count, "")


def _classes(rules: Any, data: Dataset) -> np.ndarray:
    if rules.patterns and data.kind != "words":
        raise InputError(f"rules with token patterns need words, but the tokens are {data.kind}")
    column = texts(data)
    return rules.classify(column.values)[column.ids]
