"""The rule language: hard rules, logic, soft rules and expectations. They print as the code that makes them."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from emjax import display
from emjax.constraints.arguments import checked_bounds, checked_labels, checked_number, checked_pattern, limits
from emjax.constraints.automata import Alphabet, Local, Term, TooManyStates, indicator
from emjax.errors import InputError, unknown_name
from emjax.module import Module

SCOPES = ("corpus", "example")
ROUNDING = 0.02  # of shares that are given to two decimals


def call(function: str, *arguments: Any, **options: Any) -> str:
    """The code that makes a rule. Options that are None are left out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"C.{function}({', '.join([*map(repr, arguments), *named])})"


def spelled(function: str) -> Callable[[Any], str]:
    """A `__repr__` that calls the function with the required fields, then the others that are not at their defaults."""

    def as_call(made: Any) -> str:
        arguments, options = [], {}
        for field in dataclasses.fields(made):
            value = getattr(made, field.name)
            if field.default is dataclasses.MISSING:
                arguments += value if isinstance(value, tuple) else [value]
            elif value != field.default:
                options[field.name] = value
        return call(function, *arguments, **options)

    return as_call


class Constraint(Module):
    """Anything that may stand in a list of rules. Two are equal if they print alike."""

    def terms(self, alphabet: Alphabet) -> list[Term]:
        """Terms whose sum is the number that this constraint acts on."""
        raise NotImplementedError

    @property
    def cost(self) -> float:
        """The nats that one violation takes from a score: infinite for a hard rule, and 0 for an expectation."""
        return math.inf

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds that posterior regularization puts on its expected violations, or infinities."""
        return -math.inf, math.inf

    @property
    def bare(self) -> "Constraint":
        """The constraint without its softening."""
        return self

    def __and__(self, other: "Rule") -> "Rule":
        return AndRule(_operands(AndRule, self, other))

    def __or__(self, other: "Rule") -> "Rule":
        return OrRule(_operands(OrRule, self, other))

    def __invert__(self) -> "Rule":
        return NotRule(as_rule(self))

    def __bool__(self) -> bool:
        raise InputError("rules are joined with &, | and ~, not with `and`, `or` and `not`")

    def __repr__(self) -> str:
        return display.settings(self, repr)  # in full, since equality rests on it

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
    __repr__ = spelled("implies")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return (~(self.condition & ~self.consequence)).terms(alphabet)


class SoftRule(Constraint):
    """A rule that may be broken at a price. `soft` makes one."""

    rule: Rule
    penalty: float | None = None
    __repr__ = spelled("soft")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return self.rule.violation_terms(alphabet)

    @property
    def cost(self) -> float:
        if self.penalty is None:
            raise InputError(
                f"{self!r} has no penalty; give one, or estimate it on labels with `fit` or C.estimate_penalties"
            )
        return self.penalty

    @property
    def limits(self) -> tuple[float, float]:
        return -math.inf, 0

    @property
    def bare(self) -> Rule:
        return self.rule

    def estimated(self, broken: float, trials: float) -> "SoftRule":
        """With the smoothed log odds of being kept as its penalty, or 0 if it is broken more often than kept."""
        return self.replace(penalty=max(math.log((trials - broken + 1) / (broken + 1)), 0.0))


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
    """One rule, several or none, as a checked tuple. A tuple of rules, as `shares` gives, may stand among them."""
    if rules is None:
        return ()
    listed = rules if isinstance(rules, Iterable) and not isinstance(rules, str | Mapping) else [rules]
    flat = (rule for each in listed for rule in (each if isinstance(each, tuple) else [each]))
    return tuple(rule if isinstance(rule, Constraint) else as_rule(rule) for rule in flat)


def parts(values: Iterable[Any]) -> Iterator["Constraint | Quantity"]:
    """The constraints among the values, and all those and the quantities that they are made of."""
    for value in values:
        if isinstance(value, tuple):
            yield from parts(value)
        elif isinstance(value, Constraint | Quantity):
            yield from (value, *parts(vars(value).values()))


def token_patterns(*rules: Constraint) -> list[str]:
    named = (getattr(part, field, None) for part in parts(rules) for field in ("token_pattern", "among"))
    return list(dict.fromkeys(pattern for pattern in named if isinstance(pattern, str)))


def terms_of(rule: Constraint, alphabet: Alphabet) -> list[Term]:
    """A rule's terms, or an error that names the rule."""
    try:
        return rule.terms(alphabet)
    except InputError as error:
        raise InputError(f"{rule!r}{' is too large' if isinstance(error, TooManyStates) else ''}: {error}") from None


def _operands(kind: type[AndRule | OrRule], *operands: Constraint) -> tuple[Rule, ...]:
    return tuple(rule for each in operands for rule in (each.rules if isinstance(each, kind) else [as_rule(each)]))


def _bracketed(rule: Rule) -> str:
    return f"({rule!r})" if isinstance(rule, AndRule | OrRule) else repr(rule)


class Quantity(Module):
    """A ratio: something that a labelling makes more or less of, over the number of tokens or of examples."""

    is_share: ClassVar[bool] = False

    @property
    def among_pattern(self) -> str | None:
        """What the tokens that a share is among must match, if anything."""
        return None

    def numerator(self, alphabet: Alphabet) -> list[Term]:
        raise NotImplementedError


class ShareQuantity(Quantity):
    labels: tuple[str, ...]
    among: str | None = None
    is_share: ClassVar[bool] = True
    __repr__ = spelled("share")

    @property
    def among_pattern(self) -> str | None:
        return self.among

    def numerator(self, alphabet: Alphabet) -> list[Term]:
        return [Local("unary", alphabet.mask(*self.labels), self.among)]


class ViolationsQuantity(Quantity):
    rule: Rule
    __repr__ = spelled("violations")

    def numerator(self, alphabet: Alphabet) -> list[Term]:
        return self.rule.violation_terms(alphabet)


class HoldsQuantity(Quantity):
    rule: Rule
    __repr__ = spelled("holds")

    def numerator(self, alphabet: Alphabet) -> list[Term]:
        return (~self.rule).violation_terms(alphabet)


class Expectation(Constraint):
    """Bounds on the expected value of a quantity. `expect` makes one."""

    quantity: Quantity
    at_least: float | None = None
    at_most: float | None = None
    over: str = "corpus"
    __repr__ = spelled("expect")

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return self.quantity.numerator(alphabet)

    @property
    def cost(self) -> float:
        return 0.0

    @property
    def limits(self) -> tuple[float, float]:
        return limits(self.at_least, self.at_most)


class Tilt(Constraint):
    """An expectation's quantity at the price that meets its bounds, so that it applies in prediction too."""

    quantity: Quantity
    multiplier: float

    def terms(self, alphabet: Alphabet) -> list[Term]:
        return self.quantity.numerator(alphabet)

    @property
    def cost(self) -> float:
        return self.multiplier


def share(*labels: str, among: str | None = None) -> Quantity:
    """The share of tokens that take one of these labels, among all tokens or those that a token pattern matches."""
    return ShareQuantity(checked_labels(labels), None if among is None else checked_pattern(among))


def violations(rule: Rule) -> Quantity:
    """A rule's violations per example."""
    return ViolationsQuantity(as_rule(rule))


def holds(rule: Rule) -> Quantity:
    """The share of examples that keep a rule."""
    return HoldsQuantity(as_rule(rule))


def expect(
    quantity: Quantity | Rule, at_least: float | None = None, at_most: float | None = None, over: str = "corpus"
) -> Expectation:
    """Bound the expected value of a quantity, over the whole corpus or in each example.

    A bare rule stands for its violations.

    >>> expect(share("NOUN", among="bank"), at_least=0.9)
    C.expect(C.share('NOUN', among='bank'), at_least=0.9)
    """
    if isinstance(quantity, Constraint):
        quantity = violations(quantity)
    if not isinstance(quantity, Quantity):
        raise InputError(f"expected C.share(...), C.violations(...) or C.holds(...), not {quantity!r}")
    if over not in SCOPES:
        raise InputError(unknown_name("scope", over, SCOPES))
    lower, upper = checked_bounds(at_least, at_most)
    if upper is not None and upper < 0:
        raise InputError(f"{quantity!r} is never negative, so it cannot be at most {upper}")
    if lower is not None and lower > 1 and not isinstance(quantity, ViolationsQuantity):
        raise InputError(f"{quantity!r} is a share from 0 to 1, so it cannot be at least {lower}")
    return Expectation(quantity, lower, upper, over)


def shares(known: Mapping[Any, float]) -> tuple[Expectation, ...]:
    """Each of these labels has this share of the items, or of the tokens. The other labels have what is left.

    >>> shares({"spam": 0.2})
    (C.expect(C.share('spam'), at_least=0.2, at_most=0.2),)
    """
    if not isinstance(known, Mapping) or not known:
        raise InputError(f"expected a dict from labels to their shares, not {known!r}")
    total = sum(checked_number(f"the share of {label}", value, least=0) for label, value in known.items())
    if total > 1 + ROUNDING:
        raise InputError(f"shares are numbers from 0 to 1 that sum to at most 1, not to {total:g}")
    return tuple(expect(share(str(label)), value, value) for label, value in known.items())
