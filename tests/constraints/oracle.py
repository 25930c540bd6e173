"""Rules beside plain-Python counts of their violations, and constrained chains by enumeration."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from emjax import constraints as C
from tests.laws import Enumerated
from tests.structures.chains import STEPS, enumerate_chain

LABELS = ("a", "b", "c")
BIO = ("O", "B-x", "I-x", "B-y", "I-y")
token_lists = st.lists(st.sampled_from(["cat", ",", "1999", "19990"]), min_size=STEPS, max_size=STEPS)


class Case(NamedTuple):
    rule: C.Rule
    violations: Callable  # of tokens and label names
    penalty: float = np.inf

    @property
    def constraint(self):
        return self.rule if self.penalty == np.inf else C.soft(self.rule, self.penalty)

    def soft(self, penalty):
        return self._replace(penalty=penalty)


def runs(names, label):
    return [len(list(run)) for name, run in itertools.groupby(names) if name == label]


def spans(names, kind):
    letters = "".join({f"B-{kind}": "B", f"I-{kind}": "I"}.get(name, " ") for name in names)
    return [len(span) for span in re.findall("[BI]I*", letters)]


def outside(value, least, most):
    return max(least - value, 0) + max(value - most, 0)


def matching(expression, regex):
    return Case(C.pattern(expression), lambda x, y: not re.fullmatch(regex, "".join(y)))


def both(p, q):
    return Case(p.rule & q.rule, lambda x, y: bool(p.violations(x, y) or q.violations(x, y)))


def either(p, q):
    return Case(p.rule | q.rule, lambda x, y: bool(p.violations(x, y) and q.violations(x, y)))


def negation(p):
    return Case(~p.rule, lambda x, y: not p.violations(x, y))


def implication(p, q):
    return Case(C.implies(p.rule, q.rule), lambda x, y: bool(not p.violations(x, y) and q.violations(x, y)))


def odd_a_or_early_c(x, y):
    """Each b after an odd number of a costs a half, c cannot follow an odd number, and ending on one costs 2."""
    total = 0
    for index, name in enumerate(y):
        if y[:index].count("a") % 2 and name != "a":
            if name == "c":
                return total + 1
            total += 0.5
    return total + 2 * (y.count("a") % 2)


PARITY_ARCS = [("even", "a", "odd"), ("even", None, "even"), ("odd", "a", "even"), ("odd", "b", "odd", 0.5)]

STARTS = Case(C.starts_with("a", "b"), lambda x, y: y[0] == "c")
ENDS = Case(C.ends_with("b", "c"), lambda x, y: y[-1] == "a")
YEAR = Case(C.token(r"19\d\d", "c"), lambda x, y: sum(t == "1999" and n != "c" for t, n in zip(x, y, strict=True)))
CHANGES = Case(C.changes_after(r"\W"), lambda x, y: sum(y[t] != y[t + 1] and x[t] != "," for t in range(len(y) - 1)))
NO_A = Case(C.count("a", at_most=0), lambda x, y: y.count("a"))
HAS_B = Case(C.contains("b"), lambda x, y: "b" not in y)
FEW_A = Case(C.count("a", 2, 3), lambda x, y: outside(y.count("a"), 2, 3))
ONE_RUN = Case(C.single_run(), lambda x, y: sum(max(len(runs(y, name)) - 1, 0) for name in LABELS))
KINDS = Case(C.kinds("c", "b"), lambda x, y: set(y) != {"b", "c"})
PARITY = Case(C.automaton(PARITY_ARCS, "even", {"even": 0, "odd": 2}), odd_a_or_early_c)
CASES = [
    *(STARTS, ENDS, YEAR, CHANGES, NO_A, HAS_B, FEW_A, ONE_RUN, KINDS, PARITY),
    Case(C.count("c", at_least=2), lambda x, y: outside(y.count("c"), 2, 99)),
    Case(C.count("c", at_most=1), lambda x, y: outside(y.count("c"), 0, 1)),
    Case(C.single_run("b"), lambda x, y: max(len(runs(y, "b")) - 1, 0)),
    Case(C.run_length("a", 2, 3), lambda x, y: sum(outside(run, 2, 3) for run in runs(y, "a"))),
    Case(C.run_length("b", at_least=3), lambda x, y: sum(outside(run, 3, 99) for run in runs(y, "b"))),
    matching("a+ .* b+ .*", "a+.*b+.*"),
    matching("(a | 'b' c){1,2} \"c\"? .{2}", "(a|bc){1,2}c?.{2}"),
    matching("a{,2} (b c*){2,}", "a{,2}(bc*){2,}"),
    matching("(a* b){0,1} (c+ a)*", "(a*b)?(c+a)*"),
    matching(".*", ".*"),
]
BIO_CASES = [
    Case(C.bio(), lambda x, y: sum(n[0] == "I" and p[2:] != n[2:] for p, n in itertools.pairwise(["O", *y]))),
    Case(C.count("x", 1, 2), lambda x, y: outside(y.count("B-x"), 1, 2)),
    Case(C.count("I-x", at_most=1), lambda x, y: outside(y.count("I-x"), 0, 1)),
    Case(C.ends_with("y", "O"), lambda x, y: y[-1][-1] == "x"),
    Case(C.single_run("x"), lambda x, y: max(len(runs([n[-1] for n in y], "x")) - 1, 0)),
    Case(C.run_length("y", 2, 2), lambda x, y: sum(abs(length - 2) for length in spans(y, "y"))),
    Case(C.kinds("x"), lambda x, y: "B-x" not in y or any(n[-1] == "y" for n in y)),
    Case(C.kinds(), lambda x, y: set(y) != {"O"}),
    Case(C.pattern("O* x+ B-y"), lambda x, y: not re.fullmatch("(O )*([BI]-x )+B-y", " ".join(y))),
]
logic = st.recursive(
    st.sampled_from(CASES),
    lambda inner: (
        st.builds(negation, inner) | st.one_of([st.builds(f, inner, inner) for f in (both, either, implication)])
    ),
    max_leaves=4,
)


def violations_of(cases, tokens, labellings, labels=LABELS):
    """[labellings, cases]. An empty example breaks no rule."""
    rows = [[labels[label] for label in labelling] for labelling in labellings]
    return np.array([[case.violations(tokens[: len(y)], y) if y else 0 for case in cases] for y in rows], float)


def enumerate_constrained(chain, cases, tokens, labels=LABELS):
    """The constrained distribution, and the violations of each of its labellings."""
    free = enumerate_chain(chain)
    violations = violations_of(cases, tokens, free.labellings, labels)
    costs = (violations * np.where(violations > 0, [case.penalty for case in cases], 0)).sum(1)
    return Enumerated(free.labellings, free.scores - costs), violations


def constrain(chain, cases, tokens, labels=LABELS, **options):
    return C.constrain(chain, [case.constraint for case in cases], labels, tokens, **options)
