"""Rules as data: the base class, logic and softening."""

import math
import numbers
import re
from collections.abc import Iterable
from typing import Any, ClassVar

from emjax.constraints.algebra import indicator
from emjax.constraints.alphabet import Alphabet
from emjax.constraints.terms import Term, TooManyStates
from emjax.errors import InputError
from emjax.module import Module


class Constraint(Module):
    """Anything that may stand in a list of rules. Two are equal if they print alike."""

    def terms(self, alphabet: Alphabet) -> list[Term]:
        """Terms whose sum is the number that this constraint acts on."""
        raise NotImplementedError

    def __and__(self, other: "Rule") -> "Rule":
        return AndRule(_operands(AndRule, self, other))

    def __or__(self, other: "Rule") -> "Rule":
        return OrRule(_operands(OrRule, self, other))

    def __invert__(self) -> "Rule":
        return NotRule(as_rule(self))

    def __bool__(self) -> bool:
        raise InputError("rules are joined with &, | and ~, not with `and`, `or` and `not`")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraint) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class Rule(Constraint):
    """A statement about a labelling. It is hard unless it is wrapped in `soft`."""

    all_or_nothing: ClassVar[bool] = False
    """Whether the rule counts one violation however much its terms add up to."""

    def violation_terms(self, alphabet: Alphabet) -> list[Term]:
        """Terms that sum to the violations. `terms` need only be zero together with them, so may be far smaller."""
        return [indicator(self.terms(alphabet))] if self.all_or_nothing else self.terms(alphabet)


class AndRule(Rule):
    rules: tuple[Rule, ...]
    all_or_nothing: ClassVar[bool] = True

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [term for rule in self.rules for term in rule.terms(alphabet)]

    def __repr__(self) -> str:
        return " & ".join(map(_bracketed, self.rules))


class OrRule(Rule):
    rules: tuple[Rule, ...]

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return (~AndRule(tuple(~rule for rule in self.rules))).terms(alphabet)

    def __repr__(self) -> str:
        return " | ".join(map(_bracketed, self.rules))


class NotRule(Rule):
    rule: Rule

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return [indicator(self.rule.terms(alphabet), negated=True)]

    def __repr__(self) -> str:
        return f"~{_bracketed(self.rule)}"


class ImpliesRule(Rule):
    condition: Rule
    consequence: Rule

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return (~(self.condition & ~self.consequence)).terms(alphabet)

    def __repr__(self) -> str:
        return call("implies", self.condition, self.consequence)


class SoftRule(Constraint):
    rule: Rule
    penalty: float | None = None

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return self.rule.violation_terms(alphabet)

    def __repr__(self) -> str:
        return call("soft", self.rule, penalty=self.penalty)


def implies(condition: Rule, consequence: Rule) -> Rule:
    """A labelling that keeps the first rule keeps the second too."""
    return ImpliesRule(as_rule(condition), as_rule(consequence))


def soft(rule: Rule, penalty: float | None = None) -> SoftRule:
    """Let a rule be broken, at a cost of `penalty` nats a violation. None leaves it to `estimate_penalties`.

    >>> from emjax import constraints as C
    >>> C.soft(C.contains("VERB") | ~C.ends_with("PUNCT"), 2)
    C.soft(C.contains('VERB') | ~C.ends_with('PUNCT'), penalty=2.0)
    """
    return SoftRule(as_rule(rule), None if penalty is None else checked_number("a penalty", penalty, least=0))


def as_rule(value: Any) -> Rule:
    """A hard rule, checked."""
    if isinstance(value, SoftRule):
        raise InputError(f"{value!r} is already soft; soften last, after any logic")
    if not isinstance(value, Rule):
        raise InputError(f"expected a rule such as C.contains('VERB'), not {value!r}")
    return value


def as_constraints(rules: Constraint | Iterable[Constraint] | None) -> tuple[Constraint, ...]:
    """One rule, several or none, as a checked tuple."""
    if rules is None:
        return ()
    listed = rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    return tuple(rule if isinstance(rule, Constraint) else as_rule(rule) for rule in listed)


def terms_of(rule: Constraint, alphabet: Alphabet) -> list[Term]:
    """A rule's terms, or an error that names the rule."""
    try:
        return rule.terms(alphabet)
    except InputError as error:
        raise InputError(f"{rule!r}{' is too large' if isinstance(error, TooManyStates) else ''}: {error}") from None


def call(function: str, *arguments: Any, **options: Any) -> str:
    """The code that makes a rule. Options that are None are left out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"C.{function}({', '.join([*map(repr, arguments), *named])})"


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(f"a label is named by a string, not by {name!r}")
    return str(name)


def checked_names(names: tuple[str, ...], required: bool = True) -> tuple[str, ...]:
    if required and not names:
        raise InputError("this rule needs at least one label")
    return tuple(dict.fromkeys(map(checked_name, names)))


def checked_pattern(pattern: str) -> str:
    if not isinstance(pattern, str):
        raise InputError(f"a token pattern is a string, not {pattern!r}")
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"the token pattern {pattern!r} is not a regular expression: {error}") from None
    return pattern


def checked_number(what: str, value: Any, least: float = -math.inf) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or value < least:
        bound = f" of at least {least}" if least > -math.inf else ""
        raise InputError(f"{what} must be a finite number{bound}, not {value!r}")
    return float(value)


def checked_whole(what: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_bounds(at_least: float | None, at_most: float | None) -> tuple[float | None, float | None]:
    if at_least is None and at_most is None:
        raise InputError("give at_least, at_most or both")
    lower = None if at_least is None else checked_number("at_least", at_least)
    return lower, None if at_most is None else checked_number("at_most", at_most, -math.inf if lower is None else lower)


def limits(at_least: float | None, at_most: float | None) -> tuple[float, float]:
    """Bounds with infinities for those that are not given."""
    return -math.inf if at_least is None else at_least, math.inf if at_most is None else at_most


def _operands(kind: type[AndRule | OrRule], *operands: Constraint) -> tuple[Rule, ...]:
    return tuple(rule for each in operands for rule in (each.rules if isinstance(each, kind) else [as_rule(each)]))


def _bracketed(rule: Rule) -> str:
    return f"({rule!r})" if isinstance(rule, AndRule | OrRule) else repr(rule)
