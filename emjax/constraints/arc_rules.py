"""Rules on the arcs of a dependency tree. Logic joins them arc by arc, and each arc that fails is one violation."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.constraints.arguments import checked_whole
from emjax.constraints.automata import Alphabet, Term
from emjax.constraints.compiled import CompiledRules
from emjax.constraints.rules import (
    AndRule,
    Constraint,
    Expectation,
    ImpliesRule,
    NotRule,
    OrRule,
    Quantity,
    Rule,
    SoftRule,
    ViolationsQuantity,
    as_rule,
    call,
    expect,
    implies,
    parts,
    soft,
)
from emjax.errors import InputError, unknown_name
from emjax.structures.penalised import Inner, Violations
from emjax.structures.trees.base import MAX_WORDS, offsets

ROOT = "ROOT"  # the tag of the root
OTHER = ""  # stands for every tag that no rule names
DIRECTIONS = {"left": -1, "right": 1}
NEEDS_A_PARSER = "it is about arcs, so it needs a parser"

# What the guidelines of Universal Dependencies say about heads in any language.
NOMINALS = ("NOUN", "PROPN")
FUNCTION_WORDS = ("ADP", "AUX", "CCONJ", "DET", "PART", "PUNCT", "SCONJ")
UNIVERSAL_TAGS = (*NOMINALS, *FUNCTION_WORDS, "ADJ", "ADV", "INTJ", "NUM", "PRON", "SYM", "VERB", "X")
USUAL_DEPENDENTS = {
    (ROOT,): ("VERB",),
    ("VERB",): (*NOMINALS, "PRON", "VERB", "ADV", "AUX", "PART", "SCONJ", "CCONJ", "PUNCT"),
    NOMINALS: (*NOMINALS, "ADJ", "DET", "NUM", "ADP", "CCONJ"),
    ("ADJ",): ("ADV",),
}

Tags = str | Iterable[str] | None


class Arcs(NamedTuple):
    """Arcs to judge, as arrays that broadcast together."""

    head: np.ndarray  # tags
    dependent: np.ndarray
    offset: np.ndarray  # the dependent's position less the head's, and 0 for an arc from the root


class ArcRule(Rule):
    head: tuple[str, ...] | None = None
    dependent: tuple[str, ...] | None = None
    direction: str | None = None
    min_length: int | None = None
    max_length: int | None = None

    def matches(self, arcs: Arcs) -> np.ndarray:
        length = abs(arcs.offset)
        matches = (length >= (self.min_length or 0)) & (self.max_length is None or length <= self.max_length)
        if self.direction is not None:
            matches &= np.sign(arcs.offset) == DIRECTIONS[self.direction]
        return matches & _is_among(arcs.head, self.head) & _is_among(arcs.dependent, self.dependent)

    def terms(self, alphabet: Alphabet) -> list[Term]:
        raise InputError(NEEDS_A_PARSER)

    def __repr__(self) -> str:
        tags = {"head": _shortest(self.head), "dependent": _shortest(self.dependent)}
        return call("arc", **tags, direction=self.direction, min_length=self.min_length, max_length=self.max_length)


class ArcShareQuantity(Quantity):
    rule: Rule
    among: tuple[str, ...] | None = None
    is_share: ClassVar[bool] = True

    @property
    def among_pattern(self) -> str | None:
        return None if self.among is None else "|".join(map(re.escape, self.among))

    def numerator(self, alphabet: Alphabet) -> list[Term]:
        raise InputError(NEEDS_A_PARSER)

    def __repr__(self) -> str:
        return call("arc_share", self.rule, among=_shortest(self.among))


def arc(
    head: Tags = None,
    dependent: Tags = None,
    *,
    direction: str | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
) -> Rule:
    """Every arc is like this. What is not given may be anything.

    Args:
        head: a tag or several. The root has the tag "ROOT", and its arc has no direction and a length of 0.
        dependent: likewise.
        direction: "left" or "right", the side of its head on which the dependent lies.
        min_length: neighbours are at a length of 1.

    >>> ~arc(head=["DET", "ADP"]) & arc(max_length=20)
    ~C.arc(head=('DET', 'ADP')) & C.arc(max_length=20)
    """
    if direction not in (None, *DIRECTIONS):
        raise InputError(unknown_name("direction", str(direction), DIRECTIONS))
    shortest = None if min_length is None else checked_whole("min_length", min_length, 0)
    longest = None if max_length is None else checked_whole("max_length", max_length, shortest or 0)
    return ArcRule(_checked_tags(head), _checked_tags(dependent), direction, shortest, longest)


def arc_share(rule: Rule, among: Tags = None) -> Quantity:
    """The share of words whose arc keeps a rule, among all words or those with these tags."""
    return ArcShareQuantity(as_rule(rule), _checked_tags(among))


def counted(constraint: Constraint | Quantity, arcs: Arcs) -> np.ndarray:
    """The arcs that a constraint acts on: those that break its rule, or those that make up its share."""
    match constraint:
        case Expectation(quantity):
            return counted(quantity, arcs)
        case ArcShareQuantity(rule, among):
            return ~counted(rule, arcs) & _is_among(arcs.dependent, among)
        case SoftRule(rule) | ViolationsQuantity(rule):
            return counted(rule, arcs)
        case NotRule(rule):
            return ~counted(rule, arcs)
        case AndRule(rules):
            return np.any([counted(rule, arcs) for rule in rules], 0)
        case OrRule(rules):
            return np.all([counted(rule, arcs) for rule in rules], 0)
        case ImpliesRule(condition, consequence):
            return ~counted(condition, arcs) & counted(consequence, arcs)
        case ArcRule():
            return np.broadcast_to(~constraint.matches(arcs), np.broadcast(*arcs).shape)
    raise InputError(f"{constraint!r} is not about arcs; a parser takes C.arc(...) and C.arc_share(...)")


def named_tags(constraints: Iterable[Constraint]) -> list[str]:
    named = (getattr(part, field, None) for part in parts(constraints) for field in ("head", "dependent", "among"))
    return sorted({tag for tags in named if isinstance(tags, tuple) for tag in tags} - {ROOT})


class ArcTables(Violations):
    """Rules as tables over the kinds of arc that they tell apart. The classes are the named tags, OTHER and ROOT."""

    counted: Any  # [N, head's class, dependent's class, offset]
    rule: Any  # [N]
    classes: Array | None = None  # [T + 1], once the tags are known

    def for_example(self, matches: Array, first_rule: int) -> Self:
        """For one sentence. The first columns of `matches` say which of the named tags each word has."""
        other = self.counted.shape[2] - 1
        classes = jnp.pad(matches[:, :other], ((0, 0), (0, 1)), constant_values=True).argmax(1)
        return self.replace(rule=self.rule + first_rule, classes=jnp.pad(classes, (1, 0), constant_values=other + 1))

    def fold(self, structure: Inner, weights: Array) -> Inner:
        assert self.classes is not None
        scores = jnp.where(self.counted, weights[self.rule][:, None, None, None], 0).sum(0)
        reach = scores.shape[2] // 2
        offset = offsets(len(self.classes) - 1).clip(-reach, reach) + reach
        return structure.add(scores[self.classes[None], self.classes[1:, None], offset])


def compiler(every: Sequence[Constraint]) -> Callable[[Sequence[Constraint]], CompiledRules]:
    """What compiles any of these rules, to tables of one shape. Their tokens are tags."""
    tags, arc_rules = named_tags(every), [part for part in parts(every) if isinstance(part, ArcRule)]
    longest = max((length or 0 for rule in arc_rules for length in (rule.min_length, rule.max_length)), default=0)
    reach = min(longest + 1, MAX_WORDS)  # from here on the rules treat all arcs alike
    kinds = Arcs(*np.ix_(np.array([*tags, OTHER, ROOT]), np.array([*tags, OTHER]), np.arange(-reach, reach + 1)))
    shares = (part.among_pattern for part in parts(every) if isinstance(part, Quantity))
    patterns = *map(re.escape, tags), *filter(None, shares)

    def compiled(rules: Sequence[Constraint]) -> CompiledRules:
        table = np.array([counted(rule, kinds) for rule in rules], bool).reshape(-1, *np.broadcast(*kinds).shape)
        return CompiledRules.of(rules, patterns, local=(ArcTables(table, np.arange(len(rules))),))

    return compiled


def _is_among(tags: np.ndarray, chosen: tuple[str, ...] | None) -> np.ndarray:
    return np.ones(tags.shape, bool) if chosen is None else np.isin(tags, chosen)


def _checked_tags(tags: Tags) -> tuple[str, ...] | None:
    if tags is None:
        return None
    listed = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    if not listed or not all(isinstance(tag, str) and tag for tag in listed):
        raise InputError(f"expected a tag or a list of tags, not {tags!r}")
    return tuple(dict.fromkeys(map(str, sorted(listed) if isinstance(tags, set | frozenset) else listed)))


def _shortest(tags: tuple[str, ...] | None) -> Any:
    return tags[0] if tags and len(tags) == 1 else tags


def universal_arcs() -> Rule:
    """The usual pairs of head and dependent: the idea of Naseem et al. (2010), with content words as the heads."""
    return reduce(or_, (arc(heads, dependents) for heads, dependents in USUAL_DEPENDENTS.items()))


def universal_rules() -> list[Constraint]:
    """Rules from which to learn a parser with no trees. Only the one on conjunctions says anything about word order."""
    return [
        expect(arc_share(universal_arcs()), at_least=0.8),
        soft(universal_arcs(), 1),  # an expectation shapes only training
        soft(~arc(head=FUNCTION_WORDS), 5),
        soft(~arc(head=("ADV", "NUM", "PRON")), 2),
        soft(implies(arc(dependent=("ADP", "DET")), arc(head=(*NOMINALS, "NUM", "PRON"))), 2),
        soft(implies(arc(dependent="CCONJ"), arc(direction="left")), 2),
        soft(arc(max_length=3), 0.5),  # the valence model knows nothing of distance
        soft(implies(arc(dependent=("ADJ", "ADP", "ADV", "AUX", "DET", "NUM", "PART")), arc(max_length=3)), 1),
    ]
