"""The rules that single examples have: their `kinds`, their `rules`, and those that their `example_label` implies."""

from collections.abc import Callable
from typing import Any

from emjax import constraints as C
from emjax.constraints.rules import as_constraints
from emjax.data.column import Column
from emjax.data.dataset import OWN_RULES, Dataset
from emjax.errors import InputError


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
