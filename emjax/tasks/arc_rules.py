"""Rules on arcs, as factors in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.constraints import Constraint, Expectation, Precision, Report, SoftRule, arc_rules
from emjax.constraints.arc_rules import ROOT, UNIVERSAL_TAGS, Arcs, ArcShareQuantity
from emjax.data.batch import Attached
from emjax.data.block import Factor
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.parsing import known_heads, sentence_starts, tag_ids, tags_of
from emjax.errors import InputError, unknown_name
from emjax.module import PyTree
from emjax.structures import Structure
from emjax.structures.penalised import Penalised, UnaryViolations, denominators
from emjax.tasks import heads
from emjax.tasks.rulebook import Rulebook, bounds_of

OTHER = ""  # stands for every tag that no rule names


class SharedArcRules(Factor, kw_only=True):
    """Rules as tables over the kinds of arc that they tell apart. A token's data is the class of its tag."""

    counted: Any  # [rules, head's class, dependent's class, offset]
    weights: Any  # [rules]
    among: Any  # [rules, class]: the words that a share is of
    is_share: Any  # [rules]

    @classmethod
    def of(cls, constraints: Sequence[Constraint], kinds: Arcs) -> Self:
        quantities = [getattr(rule, "quantity", None) for rule in constraints]
        tags = kinds.dependent.ravel()
        counted = [arc_rules.counted(rule, kinds) for rule in constraints]
        return cls(
            counted=np.array(counted, bool).reshape(-1, *np.broadcast(*kinds).shape),
            weights=-np.array([rule.cost for rule in constraints], float),
            among=np.array([arc_rules.is_among(tags, getattr(each, "among", None)) for each in quantities]),
            is_share=np.array([isinstance(each, ArcShareQuantity) for each in quantities]),
            bounds=bounds_of(constraints),
        )

    def apply(self, structure: Structure, data: PyTree) -> Penalised:
        return Penalised(structure, self.weights, (UnaryViolations(_at_arcs(self.counted, data[0])),))

    def denominators(self, structure: Structure, data: PyTree) -> Array:
        return denominators(structure, self.is_share, jnp.asarray(self.among).T[data[0]])


class OwnArcRules(Factor):
    """Each sentence brings one table, of the score that its rules give each kind of arc."""

    def apply(self, structure: Structure, data: PyTree) -> Structure:
        classes, scores = data
        return structure.add(_at_arcs(scores, classes))

    def add_cost(self, structure: Structure, data: PyTree) -> Structure:
        classes, scores = data
        return structure.add(_at_arcs(jnp.minimum(-scores, 1), classes))


@dataclass(frozen=True)
class ArcRules(Rulebook):
    """Rules are written over tags, and counted in arcs."""

    trained_tags: Sequence[str] = ()

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        heads.check(data)
        head, start, tags = known_heads(data), sentence_starts(data), tags_of(data).array(lambda tag: tag or OTHER, str)
        if not (head >= 0).any():
            raise InputError(f"{data.where(0) + ': ' if len(data) else ''}no word here or later has a known head")
        self._check_tags(constraints, data)
        head_token = np.maximum(start + head - 1, 0)
        offset = np.where(head > 0, np.arange(data.token_count) - head_token, 0)
        arcs = Arcs(np.where(head > 0, tags[head_token], ROOT), tags, offset)
        listed = tuple(rule for rule in constraints if not isinstance(rule, Expectation))
        violations = [data.per_example(arc_rules.counted(rule, arcs) & (head >= 0)) for rule in listed]
        return Report(listed, np.reshape(violations, (len(listed), len(data))).T[data.per_example(head >= 0) > 0])

    def _check(self, rules: Sequence[Constraint], data: Dataset, precision: Precision) -> None:
        self._check_tags(rules, data)
        SharedArcRules.of(rules, _kinds_of_arc(rules))

    def _shared_factor(self, constraints: Sequence[Constraint], data: Dataset, precision: Precision) -> Attached:
        return Attached(SharedArcRules.of(constraints, _kinds_of_arc(constraints)), _classes(constraints, data))

    def _own_factor(
        self, own: Column, constraints: Sequence[Constraint], data: Dataset, precision: Precision
    ) -> Attached:
        every = [rule for rules in own.values for rule in rules]
        kinds = _kinds_of_arc(every)
        tables = (SharedArcRules.of(rules, kinds) for rules in own.values)
        scores = np.array([np.where(each.counted, each.weights[:, None, None, None], 0).sum(0) for each in tables])
        return Attached(OwnArcRules(), _classes(every, data), lambda numbers: scores[own.ids[numbers]])

    def _estimated(self, constraints: Sequence[Constraint], data: Dataset) -> Sequence[Constraint]:
        known = (known_heads(data) >= 0).sum()

        def estimated(rule: Constraint) -> Constraint:
            if not isinstance(rule, SoftRule) or rule.penalty is not None:
                return rule
            if not known:
                raise InputError(f"{rule!r} needs a penalty, since there is no known head to estimate it on")
            return rule.estimated(self.report([rule], data).violations.sum(), known)

        return list(map(estimated, constraints))

    def _check_tags(self, constraints: Sequence[Constraint], data: Dataset) -> None:
        """A misspelled tag would match nothing. A universal tag may be named even if a treebank happens to lack it."""
        known = {*self.trained_tags, *filter(None, tags_of(data).values)}
        known |= set(UNIVERSAL_TAGS) if 2 * len(known.intersection(UNIVERSAL_TAGS)) > len(known) else set()
        for rule in constraints:
            if strange := [tag for tag in arc_rules.named_tags([rule]) if tag not in known]:
                cause = unknown_name("tag", strange[0], sorted(known)) if known else "the words have no tags"
                raise InputError(f"{repr(rule)[:200]}: {cause}")


def _kinds_of_arc(constraints: Sequence[Constraint]) -> Arcs:
    """A grid [head, dependent, offset] of the arcs that the rules tell apart."""
    named, reach = arc_rules.named_tags(constraints), min(arc_rules.reach(constraints), heads.MAX_WORDS)
    return Arcs(*np.ix_(np.array([*named, OTHER, ROOT]), np.array([*named, OTHER]), np.arange(-reach, reach + 1)))


def _classes(constraints: Sequence[Constraint], data: Dataset) -> np.ndarray:
    """Each token's place on that grid."""
    return tag_ids(data, arc_rules.named_tags(constraints))


def _at_arcs(table: Array, classes: Array) -> Array:
    """A table [..., head, dependent, offset] at a sentence's arcs, [..., T, T + 1]."""
    root, reach = table.shape[-3] - 1, table.shape[-1] // 2
    offset = heads.offsets(len(classes)).clip(-reach, reach) + reach
    return jnp.asarray(table)[..., jnp.pad(classes, (1, 0), constant_values=root)[None], classes[:, None], offset]
