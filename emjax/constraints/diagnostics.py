"""How rules fare on labelled examples, and why an example cannot keep them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from emjax import display
from emjax.constraints.automata import Alphabet, Labels
from emjax.constraints.compiled import Rules, constrain
from emjax.constraints.constrained import ConstrainedChain, Precision
from emjax.constraints.rules import Constraint, Expectation, Rule, SoftRule, as_constraints, terms_of
from emjax.errors import InputError
from emjax.structures import Structure
from emjax.structures.penalised import Penalised

# With no product taken in advance, a hard rule can be switched off by its weight.
SWITCHABLE = Precision(exact=False, max_states=0)

Labelled = tuple[Sequence[str], Sequence[str | None]]


class Report(NamedTuple):
    """Each rule's violations in each example [examples, rules]. It prints as a table."""

    rules: tuple[Constraint, ...]
    violations: np.ndarray

    @property
    def broken(self) -> np.ndarray:
        """How many examples break each rule."""
        return (self.violations > 0).sum(0)

    def __repr__(self) -> str:
        lines = [f"{'broken in':>16}  {'violations':>10}  rule"]
        for rule, broken, total in zip(self.rules, self.broken, self.violations.sum(0), strict=True):
            lines.append(f"{broken:7} ({broken / max(len(self.violations), 1):6.1%})  {total:10g}  {rule!r}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = (
            (repr(rule), f"{broken:,}", f"{broken / max(len(self.violations), 1):.1%}", f"{total:g}")
            for rule, broken, total in zip(self.rules, self.broken, self.violations.sum(0), strict=True)
        )
        return display.html_table(("rule", "broken in", "share", "violations"), rows)


def report(rules: Rules, labels: Labels, examples: Iterable[Labelled]) -> Report:
    """Count the violations of hard and soft rules in examples, each a pair of tokens and label names."""
    alphabet = Alphabet.of(labels)
    listed = tuple(rule for rule in as_constraints(rules) if not isinstance(rule, Expectation))
    bare = [rule.bare for rule in listed]
    automata = [[term.as_automaton() for term in terms_of(rule, alphabet)] for rule in bare]
    capped = [isinstance(rule, Rule) and rule.all_or_nothing for rule in bare]

    rows = []
    for number, (tokens, names) in enumerate(examples):
        try:
            if len(tokens) != len(names):
                raise InputError(f"it has {len(tokens)} tokens but {len(names)} labels")
            indices = [alphabet.index(str(name)) for name in names]
            totals = [sum(term.run(tokens, indices) for term in terms) if indices else 0 for terms in automata]
        except InputError as error:
            raise InputError(f"example {number}: {error}") from None
        rows.append(np.where(capped, np.sign(totals), totals))
    return Report(listed, np.array(rows, float).reshape(len(rows), len(listed)))


def estimate_penalties(rules: Rules, labels: Labels, examples: Iterable[Labelled]) -> list[Constraint]:
    """The rules, with each missing penalty set to log((kept + 1) / (broken + 1)), counted in examples.

    A rule that is broken more often than kept gets 0. Examples with a label that is None are left out.
    """
    listed = as_constraints(rules)
    missing = [rule for rule in listed if isinstance(rule, SoftRule) and rule.penalty is None]
    if not missing:
        return list(listed)
    labelled = [(tokens, names) for tokens, names in examples if len(names) and None not in names]
    if not labelled:
        raise InputError(f"{missing[0]!r} needs a penalty, since there is no fully labelled example to estimate it on")
    estimated: dict[Constraint, Constraint] = {
        rule: rule.estimated(broken, len(labelled))
        for rule, broken in zip(missing, report(missing, labels, labelled).broken, strict=True)
    }
    return [estimated.get(rule, rule) for rule in listed]


def conflicting_rules(
    chain: Structure,
    rules: Rules,
    labels: Labels,
    tokens: Sequence[str] | None = None,
    state_labels: Sequence[int] | None = None,
) -> list[Rule]:
    """Hard rules that no labelling of the chain keeps together, though one keeps all but any one of them.

    The list is empty if the hard rules can all be kept, and also if the chain allows no labelling even without them.
    """
    hard = [rule for rule in as_constraints(rules) if isinstance(rule, Rule)]
    structure = constrain(chain, hard, labels, tokens, state_labels=state_labels, **SWITCHABLE._asdict())
    return least_conflict(hard, structure)


def least_conflict(hard: Sequence[Rule], structure: Penalised) -> list[Rule]:
    """Of the last rules that a structure is under, drop in turn each without which it still has no labelling."""
    flat = structure.scale(0.0)
    if isinstance(flat, ConstrainedChain):
        flat = flat.replace(live=None)  # a rule that is switched off no longer rules labels out
    earlier = flat.weights[: len(flat.weights) - len(hard)]

    def possible(enforced: np.ndarray) -> bool:
        trial = flat.replace(weights=jnp.concatenate([earlier, np.where(enforced, -np.inf, 0)]))
        return bool(trial.score(trial.argmax()) > -np.inf)

    enforced = np.ones(len(hard), bool)
    if possible(enforced):
        return []
    for index in range(len(hard)):
        enforced[index] = False
        enforced[index] = possible(enforced)
    return [rule for rule, needed in zip(hard, enforced, strict=True) if needed]
