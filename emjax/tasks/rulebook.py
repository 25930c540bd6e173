"""How rules apply to one kind of structure."""

from collections.abc import Sequence

from emjax.constraints import Constraint, Expectation, Precision, Report, Rule, SoftRule
from emjax.constraints.diagnostics import SWITCHABLE, least_conflict
from emjax.data.batch import Attached
from emjax.data.block import Bound
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.structures import Structure
from emjax.tasks.own_rules import own_rules


class Rulebook:
    """There is one for labels and one for the arcs of trees. `constraints` are the rules that all examples share."""

    def factors(self, constraints: Sequence[Constraint], data: Dataset, precision: Precision) -> list[Attached]:
        """The factors for the shared rules and for the examples' own, as far as there are any."""
        if constraints:
            self._check(constraints, data, precision)
        attached = [self._shared_factor(constraints, data, precision)] if constraints else []
        if (own := own_rules(data)) is None:
            return attached
        for index, rules in enumerate(own.values):
            try:
                if any(isinstance(rule, Expectation) for rule in rules):
                    raise InputError("an expectation cannot be one example's own rule; give it to `fit`")
                self._check(rules, data, precision)
            except InputError as error:
                raise InputError(f"{data.where(own.first(index))}: {error}") from None
        return [*attached, self._own_factor(own, constraints, data, precision)]

    def with_penalties(self, constraints: Sequence[Constraint], data: Dataset) -> tuple[Constraint, ...]:
        """The rules, with any missing penalty estimated on the data's labels."""
        is_missing = any(isinstance(rule, SoftRule) and rule.penalty is None for rule in constraints)
        return tuple(self._estimated(constraints, data) if is_missing else constraints)

    def in_conflict(self, constraints: Sequence[Constraint], example: Dataset, structure: Structure) -> list[Rule]:
        """Hard rules that no labelling keeps together, and of which none can be dropped; for a data set of one."""
        own = own_rules(example)
        hard = [rule for rule in (*constraints, *(own.values[0] if own else ())) if isinstance(rule, Rule)]
        if not hard:
            return []
        attached = self._shared_factor(hard, example, SWITCHABLE)
        return least_conflict(hard, attached.factor.apply(structure, (attached.per_token, None)))  # type: ignore[arg-type]

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        """How often the data's labels break each hard or soft rule."""
        raise NotImplementedError

    def _check(self, rules: Sequence[Constraint], data: Dataset, precision: Precision) -> None:
        """Raise InputError if the rules cannot be applied."""
        raise NotImplementedError

    def _shared_factor(self, constraints: Sequence[Constraint], data: Dataset, precision: Precision) -> Attached:
        raise NotImplementedError

    def _own_factor(
        self, own: Column, constraints: Sequence[Constraint], data: Dataset, precision: Precision
    ) -> Attached:
        raise NotImplementedError

    def _estimated(self, constraints: Sequence[Constraint], data: Dataset) -> Sequence[Constraint]:
        raise NotImplementedError


def bounds_of(constraints: Sequence[Constraint]) -> tuple[Bound, ...]:
    """What the expectations among the rules ask of posterior regularization."""
    return tuple(
        Bound(index, *rule.limits, rule.over == "example")
        for index, rule in enumerate(constraints)
        if isinstance(rule, Expectation)
    )
