"""Rules as factors in a batch: those that all examples share, and those that single examples have.

An example's own are its `kinds`, its `rules`, and those that its `example_label` implies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import constraints as C
from emjax.constraints import CompiledRules, Constraint, Expectation, Precision, Report, Rule, SoftRule
from emjax.constraints.automata import Alphabet
from emjax.constraints.diagnostics import SWITCHABLE, least_conflict
from emjax.constraints.product import sizes
from emjax.constraints.rules import as_constraints, token_patterns
from emjax.data.batch import Attached
from emjax.data.block import Bound, Factor
from emjax.data.column import Column
from emjax.data.dataset import OWN_RULES, Dataset
from emjax.errors import InputError
from emjax.module import PyTree
from emjax.structures import Structure

Rules = Sequence[Constraint]
Compiler = Callable[[Rules], CompiledRules]


class SharedRules(Factor, kw_only=True):
    rules: CompiledRules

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


class Rulebook:
    """There is one for labels and one for the arcs of trees. `constraints` are the rules that all examples share."""

    def factors(self, constraints: Rules, data: Dataset, precision: Precision) -> list[Attached]:
        """The factors for the shared rules and for the examples' own, as far as there are any."""
        attached = []
        if constraints:
            self._check(constraints, data)
            shared = self._compiler(constraints, precision)(constraints)
            bounds = tuple(
                Bound(index, *rule.limits, rule.over == "example")
                for index, rule in enumerate(constraints)
                if isinstance(rule, Expectation)
            )
            factor, classes = SharedRules(rules=shared, bounds=bounds), self._classes(shared, data)
            attached = [Attached(factor, classes, packable=shared.is_local, exact=shared.exact, width=_width(shared))]
        if (own := own_rules(data)) is not None:
            attached.append(self._own_factor(own, shared.states if constraints else 1, data, precision))
        return attached

    def with_penalties(self, constraints: Rules, data: Dataset) -> tuple[Constraint, ...]:
        """The rules, with any missing penalty estimated on the data's labels."""
        is_missing = any(isinstance(rule, SoftRule) and rule.penalty is None for rule in constraints)
        return tuple(self._estimated(constraints, data) if is_missing else constraints)

    def in_conflict(self, constraints: Rules, example: Dataset, structure: Structure) -> list[Rule]:
        """Hard rules that no labelling keeps together, and of which none can be dropped; for a data set of one."""
        own = own_rules(example)
        hard = [rule for rule in (*constraints, *(own.values[0] if own else ())) if isinstance(rule, Rule)]
        if not hard:
            return []
        compiled = self._compiler(hard, SWITCHABLE)(hard)
        return least_conflict(hard, compiled.apply(structure, self._classes(compiled, example)))

    def report(self, constraints: Rules, data: Dataset) -> Report:
        """How often the data's labels break each hard or soft rule."""
        raise NotImplementedError

    def _own_factor(self, own: Column, shared_states: int, data: Dataset, precision: Precision) -> Attached:
        compiled, distinct = self._compiler([rule for rules in own.values for rule in rules], precision), []
        for index, rules in enumerate(own.values):
            try:
                if any(isinstance(rule, Expectation) for rule in rules):
                    raise InputError("an expectation cannot be one example's own rule; give it to `fit`")
                self._check(rules, data)
                distinct.append(compiled(rules))
            except InputError as error:
                raise InputError(f"{data.where(own.first(index))}: {error}") from None
        each = C.ExampleRules.of(distinct, own.ids)
        exact = all(rules.exact and rules.states * shared_states <= precision.max_states for rules in each.buckets)
        width = max(map(_width, each.buckets))
        return Attached(OwnRules(), self._classes(distinct[0], data), each.take, each.bucket, exact=exact, width=width)

    def _classes(self, rules: CompiledRules, data: Dataset) -> np.ndarray:
        texts = self._texts(data)
        return rules.classify(texts.values)[texts.ids]

    def _check(self, rules: Rules, data: Dataset) -> None:
        """Raise InputError if the rules do not suit the data."""

    def _compiler(self, every: Rules, precision: Precision) -> Compiler:
        """What compiles any of these rules, all to the same token classes."""
        raise NotImplementedError

    def _texts(self, data: Dataset) -> Column:
        """What the rules' patterns are matched against."""
        raise NotImplementedError

    def _estimated(self, constraints: Rules, data: Dataset) -> Rules:
        raise NotImplementedError


def _width(rules: CompiledRules) -> int:
    return rules.states if rules.exact else max(rules.precision.width, sum(sizes(rules.automata)))


@dataclass(frozen=True)
class LabelRules(Rulebook):
    """Rules are written over the labels, and lifted to the states. Only chains take more than the local ones."""

    alphabet: Alphabet
    state_labels: Sequence[int] | None = None

    def report(self, constraints: Rules, data: Dataset) -> Report:
        if not (examples := self._labelled(data)):
            where = f"{data.where(0)}: " if len(data) else ""
            raise InputError(f"{where}no example here or later has all of its labels")
        return C.report(constraints, self.alphabet, examples)

    def _check(self, rules: Rules, data: Dataset) -> None:
        if data.kind != "words" and token_patterns(*rules):
            raise InputError(f"rules with token patterns need words, but the tokens are {data.kind}")

    def _compiler(self, every: Rules, precision: Precision) -> Compiler:
        # Whoever uses the marginals says if they are pruned, once, rather than the kernels at each compilation.
        options, patterns = precision._replace(exact=bool(precision.exact))._asdict(), token_patterns(*every)
        return lambda rules: C.compile_rules(rules, self.alphabet, self.state_labels, patterns=patterns, **options)

    def _texts(self, data: Dataset) -> Column:
        return data.words().map(lambda word: word or "") if data.kind == "words" else Column.full(data.token_count, "")

    def _estimated(self, constraints: Rules, data: Dataset) -> Rules:
        return C.estimate_penalties(constraints, self.alphabet, self._labelled(data))

    def _labelled(self, data: Dataset) -> list[tuple[list[str], list[str]]]:
        """The tokens and labels of the examples whose every label is known."""
        chosen = data[(data.per_example(data.known) == data.lengths) & (data.lengths > 0)]
        tokens, labels = (chosen.split(each.tolist()) for each in (self._texts(chosen), chosen.annotations.map(str)))
        return list(zip(tokens, labels, strict=True))


def own_rules(data: Dataset) -> Column | None:
    """For each example a tuple of its own rules."""
    if data.example_columns.keys().isdisjoint(OWN_RULES):
        return None
    kinds, rules, implied = (data.example_columns.get(name, Column.full(len(data))) for name in OWN_RULES)
    kinds = kinds.map(lambda names: () if names is None else (C.kinds(*sorted(map(str, names))),))
    rules = rules.map(as_constraints).zip(implied.map(lambda pair: pair[1] if pair else ()))
    return kinds.zip(rules).map(lambda found: found[0] + found[1][0] + found[1][1])


def without_rules(data: Dataset) -> Dataset:
    """The data without what is said of whole examples."""
    kept = {name: column for name, column in data.example_columns.items() if name not in OWN_RULES}
    return data.replace(example_columns=kept)


def with_indirect(data: Dataset, indirect: Callable[[Any], Any] | None) -> Dataset:
    """The data with each `example_label` replaced by the pair of it and the rules that it implies."""
    if indirect is None or (labels := data.example_columns.get("example_label")) is None:
        return data
    implied = []
    for index, label in enumerate(labels.values):
        try:
            implied.append((label, as_constraints(None if label is None else indirect(label))))
        except Exception as error:
            cause = error if isinstance(error, InputError) else repr(error)
            raise InputError(f"{data.where(labels.first(index))}: indirect({label!r}) failed: {cause}") from error
    kept = {name: column for name, column in data.example_columns.items() if name != "example_label"}
    return data.replace(example_columns=kept | {"implied": Column(implied, labels.ids)})
