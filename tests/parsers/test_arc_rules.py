"""Rules on arcs, against their definitions in plain Python."""

import math
from operator import itemgetter

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import emjax
from emjax import InputError
from emjax import constraints as C
from emjax.constraints.arc_rules import arc, arc_share
from emjax.data.parsing import treebank
from emjax.models.parsers import CRFParser
from emjax.structures.trees import NonProjectiveTree, ProjectiveTree
from emjax.tasks.parsing import ArcRules
from tests.parsers.sentences import gold, trees_of
from tests.structures.trees import WORDS, random_tree, score_of

TAGS = ["DET", "NOUN", "VERB", None, "NOUN"]
SENTENCE = treebank(["abcde"], [TAGS])
# Each rule beside whether it counts an arc, given the two tags and the dependent's offset from its head.
RULES = [
    (~arc(head="DET"), lambda h, d, offset: h == "DET"),
    (C.soft(arc(max_length=2), 0.7), lambda h, d, offset: abs(offset) > 2),
    (
        C.soft(C.implies(arc(dependent="NOUN"), arc(["VERB", "ROOT"]) | arc(direction="left", min_length=2)), 1.5),
        lambda h, d, offset: d == "NOUN" and not (h in ("VERB", "ROOT") or offset <= -2),
    ),
    (
        C.expect(arc_share(arc(direction="right") & arc(head="VERB"), among="NOUN"), at_least=0.5),
        lambda h, d, offset: d == "NOUN" and h == "VERB" and offset > 0,
    ),
    (C.expect(~arc("ROOT", "NOUN"), at_most=0.1), lambda h, d, offset: (h, d) == ("ROOT", "NOUN")),
]
CONSTRAINTS, PENALTIES = [rule for rule, _ in RULES], [np.inf, 0.7, 1.5, 0, 0]


def counts(heads):
    arcs = [(TAGS[h - 1], TAGS[d], d + 1 - h) if h else ("ROOT", TAGS[d], 0) for d, h in enumerate(heads)]
    return [sum(counted(*each) for each in arcs) for _, counted in RULES]


@pytest.mark.parametrize("kind", [ProjectiveTree, NonProjectiveTree])
def test_a_tree_under_rules_matches_enumeration(kind):
    tree = random_tree(kind, np.random.default_rng(0), valence=kind is ProjectiveTree)
    (attached,) = ArcRules().factors(CONSTRAINTS, SENTENCE, C.Precision())
    constrained = attached.factor.apply(tree, (attached.per_token, None)).scale(2.0)

    trees = trees_of(WORDS, kind is ProjectiveTree)
    violations = np.array([counts(heads) for heads in trees])
    costs = (violations * np.where(violations > 0, PENALTIES, 0)).sum(1)
    scores = 2 * (np.array([score_of(tree, heads) for heads in trees]) - costs)
    probabilities = np.exp(scores - logsumexp(scores))

    log_partition, marginals = constrained.infer()
    assert_allclose(log_partition, logsumexp(scores), rtol=1e-5)
    assert_allclose(marginals.violations, probabilities @ violations, atol=1e-5)
    assert_allclose(marginals.unary, np.tensordot(probabilities, np.eye(WORDS + 1)[trees], 1), atol=1e-5)
    assert_allclose(constrained.entropy(), -probabilities @ np.log(probabilities + 1e-300), atol=1e-4)
    assert_array_equal(constrained.argmax(), trees[scores.argmax()])
    assert_allclose(jax.vmap(constrained.score)(trees), scores, atol=1e-4)
    assert_array_equal(jax.vmap(constrained.indicators)(trees).violations, violations)
    assert_array_equal(attached.factor.denominators(tree, (attached.per_token, None)), [1, 1, 1, 2, 1])


def test_a_sentences_own_rules_score_its_arcs_as_shared_ones_would():
    tree = NonProjectiveTree(np.zeros((WORDS, WORDS + 1), "f4"))
    (own,) = ArcRules().factors(
        (), treebank(["abcde"] * 2, [TAGS] * 2, rules=[None, tuple(CONSTRAINTS[:3])]), C.Precision()
    )
    both = jax.vmap(lambda rules: own.factor.apply(tree, (own.per_token[:WORDS], rules)))(own.per_example(np.arange(2)))
    free, ruled = (jax.tree.map(itemgetter(row), both) for row in range(2))
    trees = trees_of(WORDS, False)
    violations = np.array([counts(heads) for heads in trees])
    assert not free.folded().unary.any()
    assert_allclose(-jax.vmap(ruled.score)(trees), (violations * np.where(violations, PENALTIES, 0)).sum(1), rtol=1e-6)


def test_own_rules_join_the_shared_ones_and_cost_a_margin_for_each_violation():
    data = treebank(["abcde"], [TAGS], rules=[tuple(CONSTRAINTS[1:3])])
    shared, own = ArcRules().factors(CONSTRAINTS[:1], data, C.Precision())
    tree, trees = NonProjectiveTree(np.zeros((WORDS, WORDS + 1), "f4")), trees_of(WORDS, False)
    given = own.per_token, jax.tree.map(itemgetter(0), own.per_example(np.arange(1)))
    violations = np.array([counts(heads) for heads in trees])
    both = own.factor.apply(shared.factor.apply(tree, (shared.per_token, None)), given)
    assert_array_equal(jax.vmap(both.indicators)(trees).violations, violations[:, :3])
    assert_allclose(jax.vmap(own.factor.add_cost(tree, given).score)(trees), violations[:, 1:3] @ [0.7, 1], rtol=1e-6)


def test_violations_are_counted_and_priced_on_the_known_heads():
    trees = trees_of(WORDS)
    report = ArcRules().report(CONSTRAINTS, treebank(["abcde"] * len(trees), [TAGS] * len(trees), trees.tolist()))
    assert_array_equal(report.violations, [counts(heads)[:3] for heads in trees])

    data = SENTENCE.with_labels([[2, 3, None, {3, 5}, 3]])
    priced = ArcRules().with_penalties([C.soft(arc(max_length=1)), C.soft(arc(head="DET"))], data)
    assert [rule.penalty for rule in priced] == pytest.approx([math.log(3 / 2), 0])


def test_rules_in_conflict_are_cut_down_to_a_least_set():
    needed = [C.implies(arc(head="ROOT"), arc(dependent="DET")), ~arc(head="DET")]
    tree = random_tree(NonProjectiveTree, np.random.default_rng(0))
    assert ArcRules().in_conflict([arc(max_length=3), *needed], SENTENCE, tree) == needed
    assert ArcRules().in_conflict([arc(max_length=3), needed[0]], SENTENCE, tree) == []


def test_rules_print_as_the_code_that_makes_them():
    assert [eval(repr(rule), {"C": C}) for rule in CONSTRAINTS] == CONSTRAINTS


@pytest.mark.parametrize(
    ("model", "make", "message"),
    [
        (CRFParser(), lambda: arc(head="NUON"), "unknown tag 'NUON'; did you mean 'NOUN'"),
        (CRFParser(), lambda: arc(head="AUX") & C.contains("NOUN"), r"C.contains\('NOUN'\) is not about arcs"),
        (CRFParser(), lambda: C.expect(C.holds(arc(max_length=3)), at_least=0.5), "not about arcs.*arc_share"),
        (CRFParser(), lambda: C.soft(arc(max_length=3)), "needs a penalty"),
        (CRFParser(), lambda: arc(direction="up"), "unknown direction"),
        (CRFParser(), lambda: arc(min_length=3, max_length=2), "max_length must be a whole number of at least 3"),
        (CRFParser(), lambda: arc(head=[]), "expected a tag"),
        (emjax.HMM(2), lambda: arc(max_length=3), "needs a parser"),
    ],
)
def test_a_bad_rule_is_refused(model, make, message):
    with pytest.raises(InputError, match=message):
        emjax.prepare(model, gold(6).with_labels(None), constraints=[make()])
