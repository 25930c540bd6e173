"""Rules on arcs, as factors in a batch."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.constraints import Constraint, Expectation, Report, Rule, SoftRule, parsing_rules
from emjax.constraints.parsing_rules import ROOT, Arcs, ArcShareQuantity
from emjax.constraints.universal_parsing_rules import UNIVERSAL_TAGS
from emjax.data.batching import Attached
from emjax.data.block import Factor
from emjax.data.dataset import Dataset
from emjax.data.parsing import known_heads, sentence_starts, tag_ids, tags_of
from emjax.errors import InputError, unknown_name
from emjax.models.chain_rules import bounds_of, own_rules
from emjax.models.parsers import heads
from emjax.module import PyTree
from emjax.structures import Structure
from emjax.structures.trees import ConstrainedTree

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
        counted = [parsing_rules.counted(rule, kinds) for rule in constraints]
        return cls(
            counted=np.array(counted, bool).reshape(-1, *np.broadcast(*kinds).shape),
            weights=-np.array([_penalty(rule) for rule in constraints], float),
            among=np.array([parsing_rules.is_among(tags, getattr(each, "among", None)) for each in quantities]),
            is_share=np.array([isinstance(each, ArcShareQuantity) for each in quantities]),
            bounds=bounds_of(constraints),
        )

    def apply(self, structure: Structure, data: PyTree) -> ConstrainedTree:
        return ConstrainedTree(structure, _at_arcs(self.counted, data[0]), self.weights)

    def denominators(self, structure: Any, data: PyTree) -> Array:
        real = jnp.arange(len(data[0])) < structure.length
        words = (jnp.asarray(self.among)[:, data[0]] & real[None]).sum(1)
        return jnp.where(self.is_share, words, structure.length > 0).astype(structure.scores.unary.dtype)


class OwnArcRules(Factor):
    """Each sentence brings one table, of the score that its rules give each kind of arc."""

    def apply(self, structure: Structure, data: PyTree) -> Structure:
        classes, scores = data
        return structure.add(_at_arcs(scores, classes))


def attach(constraints: Sequence[Constraint], data: Dataset, trained_tags: Sequence[str]) -> list[Attached]:
    """The factors for rules that all sentences share, and for those that each has of its own."""
    attached = []
    if constraints:
        _check_tags(constraints, data, trained_tags)
        kinds, classes = _kinds_of_arc(constraints, data)
        attached.append(Attached(SharedArcRules.of(constraints, kinds), classes))
    if (column := own_rules(data)) is not None:
        kinds, classes = _kinds_of_arc([rule for rules in column.values for rule in rules], data)
        tables = []
        for index, rules in enumerate(column.values):
            try:
                if any(isinstance(rule, Expectation) for rule in rules):
                    raise InputError("an expectation cannot be one sentence's own rule; give it to `fit`")
                _check_tags(rules, data, trained_tags)
                own = SharedArcRules.of(rules, kinds)
            except InputError as error:
                raise InputError(f"{data.where(column.first(index))}: {error}") from None
            tables.append(np.where(own.counted, own.weights[:, None, None, None], 0).sum(0))
        scores = np.array(tables)
        attached.append(Attached(OwnArcRules(), classes, lambda numbers: scores[column.ids[numbers]]))
    return attached


def report(constraints: Sequence[Constraint], data: Dataset) -> Report:
    """Count the violations of hard and soft rules among each sentence's known heads."""
    heads.check(data)
    head, start, tags = known_heads(data), sentence_starts(data), tags_of(data).array(lambda tag: tag or OTHER, str)
    head_token = np.maximum(start + head - 1, 0)
    offset = np.where(head > 0, np.arange(data.token_count) - head_token, 0)
    arcs = Arcs(np.where(head > 0, tags[head_token], ROOT), tags, offset)
    listed = tuple(rule for rule in constraints if not isinstance(rule, Expectation))
    violations = [data.per_example(parsing_rules.counted(rule, arcs) & (head >= 0)) for rule in listed]
    return Report(listed, np.reshape(violations, (len(listed), len(data))).T[data.per_example(head >= 0) > 0])


def with_penalties(constraints: Sequence[Constraint], data: Dataset) -> tuple[Constraint, ...]:
    """The rules, with each missing penalty set to log((kept + 1) / (broken + 1)), counted in known arcs; at least 0."""

    def estimated(rule: Constraint) -> Constraint:
        if not isinstance(rule, SoftRule) or rule.penalty is not None:
            return rule
        broken, known = report([rule], data).violations.sum(), (known_heads(data) >= 0).sum()
        if not known:
            raise InputError(f"{rule!r} needs a penalty, since there is no known head to estimate it on")
        return rule.replace(penalty=max(math.log((known - broken + 1) / (broken + 1)), 0.0))

    return tuple(map(estimated, constraints))


def in_conflict(constraints: Sequence[Constraint], sentence: Dataset, tree: Structure) -> list[Rule]:
    """Hard rules that no tree keeps together, though one keeps all but any one of them."""
    own = own_rules(sentence)
    hard = [rule for rule in (*constraints, *(own.values[0] if own else ())) if isinstance(rule, Rule)]

    def possible(rules: list[Rule]) -> bool:
        kinds, classes = _kinds_of_arc(rules, sentence)
        constrained = SharedArcRules.of(rules, kinds).apply(tree, (classes, None))
        return bool(constrained.score(constrained.argmax()) > -np.inf)

    if possible(hard):
        return []
    for rule in list(hard):
        others = [other for other in hard if other is not rule]
        hard = hard if possible(others) else others
    return hard


def _kinds_of_arc(constraints: Sequence[Constraint], data: Dataset) -> tuple[Arcs, np.ndarray]:
    """A grid [head, dependent, offset] of the arcs that the rules tell apart, and each token's class on it."""
    named, reach = parsing_rules.named_tags(constraints), min(parsing_rules.reach(constraints), heads.MAX_WORDS)
    grid = np.ix_(np.array([*named, OTHER, ROOT]), np.array([*named, OTHER]), np.arange(-reach, reach + 1))
    return Arcs(*grid), tag_ids(data, named)


def _at_arcs(table: Array, classes: Array) -> Array:
    """A table [..., head, dependent, offset] at a sentence's arcs, [..., T, T + 1]."""
    root, reach = table.shape[-3] - 1, table.shape[-1] // 2
    offset = heads.offsets(len(classes)).clip(-reach, reach) + reach
    return jnp.asarray(table)[..., jnp.pad(classes, (1, 0), constant_values=root)[None], classes[:, None], offset]


def _penalty(rule: Constraint) -> float:
    if not isinstance(rule, SoftRule):
        return 0 if isinstance(rule, Expectation) else math.inf
    if rule.penalty is None:
        raise InputError(f"{rule!r} has no penalty; give one, or give the rule to `fit` with some known heads")
    return rule.penalty


def _check_tags(constraints: Sequence[Constraint], data: Dataset, trained_tags: Sequence[str]) -> None:
    """A misspelled tag would match nothing. A universal tag may be named even if a treebank happens to lack it."""
    known = {*trained_tags, *filter(None, tags_of(data).values)}
    known |= set(UNIVERSAL_TAGS) if 2 * len(known.intersection(UNIVERSAL_TAGS)) > len(known) else set()
    for rule in constraints:
        if strange := [tag for tag in parsing_rules.named_tags([rule]) if tag not in known]:
            cause = unknown_name("tag", strange[0], sorted(known)) if known else "the words have no tags"
            raise InputError(f"{repr(rule)[:200]}: {cause}")
