"""What each rule means, against plain-Python checkers on every short labelling; and how rules print and fail."""

import dataclasses
import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emjax import constraints as C
from emjax.errors import InputError
from emjax.module import Module
from emjax.structures import Chain
from tests.constraints.oracle import BIO, BIO_CASES, CASES, LABELS, logic, matching, token_lists, violations_of

TOKENS = ["cat", ",", "1999", "19990", "1999"]


def counted_by_tables(compiled, tokens, labellings):
    """The violations [labellings] that the arrays of one compiled rule give, read with NumPy."""
    matches, total = compiled.classify(tokens), np.zeros(len(labellings))
    for table in compiled.local:
        for term, violations in enumerate(table.violations):
            applies = True if table.pattern is None else matches[:, table.pattern[term]] == table.matching[term]
            applies = np.broadcast_to(applies, len(tokens))
            if table.part == "transition":
                total += (violations[labellings[:, :-1], labellings[:, 1:]] * applies[:-1]).sum(1)
            else:
                places = {"unary": slice(None), "start": slice(1), "end": slice(-1, None)}[table.part]
                total += (violations[labellings] * applies)[:, places].sum(1)
    for tables in compiled.automata:
        for index, place_values in enumerate(tables.place_values):
            states = np.zeros(len(labellings), int)
            for token_class, labels in zip(matches @ place_values, labellings.T, strict=True):
                total += tables.violations[index, token_class, states, labels, 0]
                states = tables.next[index, token_class, states, labels]
            total += tables.final[index, states, 0]
    return total


def check_meaning(case, tokens, labels):
    hard, soft = (C.compile_rules(rule, labels) for rule in (case.rule, C.soft(case.rule, 1)))
    for length in (1, 2, len(tokens)):
        labellings = np.array(list(itertools.product(range(len(labels)), repeat=length)))
        expected = violations_of([case], tokens, labellings, labels)[:, 0]
        assert_allclose(counted_by_tables(soft, tokens[:length], labellings), expected)
        assert_array_equal(counted_by_tables(hard, tokens[:length], labellings) > 0, expected > 0)
        examples = [(tokens[:length], [labels[label] for label in labelling]) for labelling in labellings]
        assert_allclose(C.report(case.rule, labels, examples).violations[:, 0], expected)


@pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case.rule)[:40])
def test_each_rule(case):
    check_meaning(case, TOKENS, LABELS)


@pytest.mark.parametrize("case", BIO_CASES, ids=lambda case: repr(case.rule))
def test_each_rule_on_spans(case):
    check_meaning(case, TOKENS[:4], BIO)


@given(logic, token_lists)
def test_logic(case, tokens):
    check_meaning(case, tokens, LABELS)


expressions = st.recursive(
    st.sampled_from("abc."),
    lambda inner: (
        st.builds("{} {}".format, inner, inner)
        | st.builds("({} | {})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{,2}", "{1,3}", "{2,}"]))
    ),
    max_leaves=5,
)


@given(expressions)
def test_patterns_mean_what_they_do_in_python(expression):
    check_meaning(matching(expression, expression.replace(" ", "")), TOKENS, LABELS)


def test_patterns_are_minimal_and_take_quoted_names():
    assert C.compile_rules(C.pattern("(a | b | c)* a .* | .* a"), LABELS).states == 2
    examples = [(["x", "y"], ["PRP$", "."]), (["x", "y"], ["PRP$", "NN"])]
    assert C.report(C.pattern("'PRP$' '.'"), ["NN", "PRP$", "."], examples).violations.tolist() == [[0], [1]]


def test_the_size_of_single_run():
    compiled = C.compile_rules(C.soft(C.single_run(), 1), list("abcdefghijklm"), max_states=60_000)
    assert compiled.states == 13 * 2**12 + 1


def is_plain(value):
    if isinstance(value, Module):
        return all(is_plain(getattr(value, field.name)) for field in dataclasses.fields(value))
    return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | None)


@given(logic)
def test_rules_are_plain_data_that_print_as_their_code(case):
    rule = case.rule
    expectations = [C.expect(C.holds(rule), at_least=0.9), C.expect(rule, at_most=2, over="example")]
    for each in [rule, C.soft(rule), C.soft(rule, 2), C.bio(), C.expect(C.share("a", among="x"), 0, 1), *expectations]:
        again = eval(repr(each))
        assert is_plain(each)
        assert dataclasses.astuple(again) == dataclasses.astuple(each)
        assert len({again, each, C.contains("z")}) == 2


def test_report_and_estimated_penalties():
    examples = [(list("xyz"), list(names)) for names in ("aab", "aba", "abb", "abc")]
    rules = [C.soft(C.single_run()), C.soft(C.contains("c")), C.soft(C.ends_with("a"), 7), C.starts_with("a")]
    assert str(C.report(rules[:2], LABELS, examples)).splitlines()[1:] == [
        "      1 ( 25.0%)           1  C.soft(C.single_run())",
        "      3 ( 75.0%)           3  C.soft(C.contains('c'))",
    ]
    estimated = C.estimate_penalties(rules, LABELS, [*examples, (["x", "y"], ["a", None])])
    assert estimated == [C.soft(C.single_run(), math.log(4 / 2)), C.soft(C.contains("c"), 0), *rules[2:]]


CHAIN = Chain(np.zeros((2, 3)), np.zeros((3, 3)))
MISTAKES = {
    "C.contains\\('autor'\\): unknown label 'autor'; did you mean 'author'": lambda: C.compile_rules(
        C.contains("autor"), ["author", "title"]
    ),
    "did you mean 'PER'": lambda: C.compile_rules(C.kinds("per"), ["O", "B-PER", "I-PER"]),
    "soften last": lambda: C.soft(C.bio()) & C.bio(),
    "already soft": lambda: C.soft(C.soft(C.bio())),
    "joined with &": lambda: C.bio() and C.bio(),
    "expected a rule": lambda: C.compile_rules([C.bio], LABELS),
    "a penalty must be a finite number": lambda: C.soft(C.bio(), -1),
    "has no penalty": lambda: C.compile_rules(C.soft(C.contains("a")), LABELS),
    "no fully labelled example": lambda: C.estimate_penalties(C.soft(C.contains("a")), LABELS, []),
    "at_most must be a whole number of at least 3": lambda: C.count("a", 3, 2),
    "at least one label": lambda: C.token("x"),
    "named by a string": lambda: C.starts_with(["a"]),
    "not a regular expression": lambda: C.changes_after("("),
    "goes in quotes": lambda: C.pattern("PRP$"),
    "nothing to act on": lambda: C.pattern("a | | b"),
    "zero times": lambda: C.pattern("a b{0}"),
    "malformed": lambda: C.pattern("(a b"),
    "when written out": lambda: C.pattern("(a{100}){100}"),
    "is too large": lambda: C.compile_rules(C.pattern(".* a .{30}"), LABELS),
    "more than 20,000 states": lambda: C.compile_rules(C.count("a", 10**9), LABELS),
    "two arcs": lambda: C.compile_rules(C.automaton([(0, "a", 0), (0, "a", 1)], 0, [1]), LABELS),
    "no arc has the state 2": lambda: C.automaton([(0, "a", 1)], 0, [2]),
    "no label starts with": lambda: C.compile_rules(C.bio(), LABELS),
    "listed twice": lambda: C.compile_rules([], ["a", "a"]),
    "state_labels": lambda: C.compile_rules([], LABELS, [0, 3]),
    "give at_least": lambda: C.expect(C.share("a")),
    "from 0 to 1": lambda: C.expect(C.share("a"), at_least=15),
    "need the tokens": lambda: C.constrain(CHAIN, C.token("x", "a"), LABELS),
    "a list of 2 tokens": lambda: C.constrain(CHAIN, C.token("x", "a"), LABELS, ["x"]),
    "the structure has 3 states": lambda: C.constrain(CHAIN, [], ["a", "b"]),
    "example 0: unknown label 'd'": lambda: C.report([], LABELS, [(["x"], ["d"])]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message]()


def test_importing_is_light():
    check = "assert not jax.live_arrays() and not {'automata', 'scipy.optimize'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys, jax, emjax.constraints; {check}"], check=True)
