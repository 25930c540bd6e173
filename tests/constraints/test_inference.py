"""Constrained chains against enumeration, on drawn problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emjax import constraints as C
from emjax.errors import InputError
from emjax.structures import Chain, ChainScores
from emjax.structures.base import Positions
from emjax.structures.chain import PackedChains
from tests import laws
from tests.constraints import oracle
from tests.constraints.oracle import (
    CHANGES,
    ENDS,
    FEW_A,
    HAS_B,
    KINDS,
    LABELS,
    ONE_RUN,
    STARTS,
    YEAR,
    constrain,
    enumerate_constrained,
    token_lists,
)
from tests.structures.chains import STEPS, chains, enumerate_chain, transition_counts

LOCAL = [STARTS, ENDS.soft(0.7), YEAR, CHANGES.soft(1.5)]
MIXED = [HAS_B, ONE_RUN.soft(1.2), CHANGES.soft(0.4), oracle.either(YEAR, ENDS), FEW_A.soft(3.0)]
TOKENS = ["cat", ",", "1999", "cat", ","]


def some_chain(seed=0, steps=STEPS, states=3):
    random = np.random.default_rng(seed)
    shapes = [(steps, states), (states, states), (states,), (states,)]
    return Chain(*(random.normal(size=shape).astype("f4") for shape in shapes), steps)


def check_marginals(structure, chain, truth, violations):
    log_partition, marginals = structure.infer()
    tolerance = truth.tolerance(chain.unary.dtype)
    unary = truth.unary(chain.unary.shape)
    assert_allclose(log_partition, truth.log_partition, atol=tolerance, rtol=0)
    assert_allclose(marginals.unary, unary, atol=tolerance)
    assert_allclose(marginals.transition, transition_counts(chain, truth), atol=4 * tolerance)
    assert_allclose(marginals.start, unary[0], atol=tolerance)
    assert_allclose(marginals.end, unary[chain.length - 1], atol=tolerance)
    assert_allclose(marginals.violations, truth.probabilities @ violations, atol=4 * tolerance)


@pytest.mark.parametrize("cases", [LOCAL, MIXED], ids=["local", "product"])
@settings(max_examples=25)
@given(chain=chains(), tokens=token_lists)
def test_laws(cases, chain, tokens):
    structure, (truth, violations) = constrain(chain, cases, tokens), enumerate_constrained(chain, cases, tokens)
    assert structure.exact
    laws.check_laws(structure, truth)
    check_marginals(structure, chain, truth, violations)


@pytest.mark.parametrize(
    ("cases", "transitions", "dtype", "kernel", "options"),
    [
        ([CHANGES, HAS_B.soft(2.0)], "per-step", "float64", "fast", {}),
        ([KINDS, CHANGES.soft(1.0)], "bank", "float32", "log", {}),
        ([ONE_RUN.soft(1.2)], "large bank", "float32", "fast", {}),
        (MIXED, "shared", "float64", "fast", {"exact": False, "max_states": 0, "width": 81}),
    ],
    ids=["per-step transitions", "few live labels", "large bank", "a beam that loses nothing"],
)
@settings(max_examples=25)
@given(data=st.data(), tokens=token_lists)
def test_marginals_and_top_k(cases, transitions, dtype, kernel, options, data, tokens):
    with jax.enable_x64(dtype == "float64"):
        chain = data.draw(chains(transitions, dtype, kernel))
        structure = constrain(chain, cases, tokens, **options)
        truth, violations = enumerate_constrained(chain, cases, tokens)
        check_marginals(structure, chain, truth, violations)
        labellings, scores = map(np.asarray, structure.top_k(3))
    expected = np.sort(np.append(truth.scores, [-np.inf] * 3))[::-1][:3]
    assert_allclose(scores, expected, atol=truth.tolerance(dtype))
    assert_allclose([truth.score(y) for y in labellings[expected > -np.inf]], expected[expected > -np.inf])
    assert not labellings[expected > -np.inf, chain.length :].any()


@settings(max_examples=10)
@given(chain=chains())
def test_second_derivatives(chain):
    laws.check_second_derivatives(constrain(chain, [HAS_B], TOKENS), enumerate_constrained(chain, [HAS_B], TOKENS)[0])


def test_samples_indicators_and_filtering():
    chain = some_chain()
    structure, (truth, violations) = constrain(chain, MIXED, TOKENS), enumerate_constrained(chain, MIXED, TOKENS)
    laws.check_samples(structure, truth)
    allowed = truth.scores > -np.inf
    used = jax.vmap(structure.indicators)(truth.labellings[allowed])
    assert_allclose(used.violations, violations[allowed])
    assert_array_equal(used.transition, jax.vmap(chain.indicators)(truth.labellings[allowed]).transition)

    cases = [ONE_RUN.soft(1.0)]
    filtered = constrain(chain, cases, TOKENS).filtered()
    for length in (2, STEPS):
        prefix, _ = enumerate_constrained(chain.replace(end=None, length=length), cases, TOKENS)
        assert_allclose(filtered[length - 1], prefix.unary(filtered.shape)[length - 1], atol=1e-5)


def test_chain_scores_add_and_kl_to_the_free_chain():
    chain, other = some_chain(), some_chain(1)
    structure = constrain(chain, MIXED, TOKENS).add(ChainScores(transition=other.transition))
    truth, _ = enumerate_constrained(chain.replace(transition=chain.transition + other.transition), MIXED, TOKENS)
    free = enumerate_chain(chain)
    assert_allclose(structure.kl(chain), -truth.entropy - truth.probabilities @ np.log(free.probabilities), rtol=1e-4)


def test_rules_applied_in_turn_to_states_that_share_labels():
    chain, state_labels, cases = (
        some_chain(steps=4, states=4),
        (0, 1, 1, 2),
        [ONE_RUN.soft(1.0), CHANGES.soft(0.5), FEW_A],
    )
    structure = constrain(chain, cases[:2], TOKENS[:4], state_labels=state_labels)
    structure = constrain(structure, cases[2:], None, state_labels=state_labels)
    check_marginals(structure, chain, *enumerate_constrained(chain, cases, TOKENS, labels="abbc"))


def test_multipliers_are_traced_and_their_gradient_is_the_expected_quantities():
    chain = some_chain()
    rules = [
        C.expect(C.share("a", "b"), at_most=0.5),
        C.expect(C.share("c", among="cat"), 0.2, 0.3, over="example"),
        C.expect(C.holds(ONE_RUN.rule), at_least=0.95),
        C.soft(FEW_A.rule, 4),
        HAS_B.rule,
    ]
    counts = [
        lambda x, y: len(y) - y.count("c"),
        lambda x, y: list(zip(x, y, strict=True)).count(("cat", "c")),
        oracle.negation(ONE_RUN).violations,
        FEW_A.violations,
    ]
    multipliers = np.array([0.3, -0.8, -1.0, 0.5, 0.0], "f4")
    cases = [*(oracle.Case(None, count, m) for count, m in zip(counts, multipliers[:4], strict=True)), HAS_B]
    truth, values = enumerate_constrained(chain, cases, TOKENS)

    compiled = C.compile_rules(rules, LABELS)
    classes = compiled.classify(TOKENS)
    dual = jax.jit(jax.grad(lambda m, rules: rules.apply(chain, classes).with_penalties(m).log_partition()))
    assert_allclose(-dual(multipliers, compiled), truth.probabilities @ values, atol=1e-5)
    assert compiled.denominators(chain, classes).tolist() == [5, 2, 1, 1, 1]
    assert compiled.at_least.tolist() == [-np.inf, 0.2, 0.95, -np.inf, -np.inf]
    assert compiled.at_most.tolist() == [0.5, 0.3, np.inf, 0, np.inf]

    rewarded = constrain(chain, [ONE_RUN.soft(1.0)], None, exact=False, max_states=0).with_penalties(jnp.array([-5.0]))
    truth, _ = enumerate_constrained(chain, [ONE_RUN.soft(-5.0)], TOKENS)
    assert truth.score(rewarded.argmax()) == truth.scores.max()


def test_local_rules_on_packed_chains():
    """Two lanes: one holds examples of 3 and 2 tokens, the other one of 4 and a padded step."""
    shared, compiled = some_chain(steps=10), C.compile_rules([case.constraint for case in LOCAL], LABELS)
    tokens = np.array(["cat", "cat", ",", "1999", "1999", ",", "cat", "cat", "cat", "cat"])
    examples = [([0, 2, 4], 1.0), ([6, 8], 2.0), ([1, 3, 5, 7], 0.5)]
    weight, (first, last) = np.zeros(10, "f4"), np.zeros((2, 10), bool)
    log_partition, violations, unary = 0, 0, np.zeros((10, 3))
    for places, times in examples:
        weight[places], first[places[0]], last[places[-1]] = times, True, True
        alone = shared.replace(unary=shared.unary[places], length=len(places))
        truth, counts = enumerate_constrained(alone, LOCAL, tokens[places].tolist())
        log_partition += times * truth.log_partition
        violations += times * truth.probabilities @ counts
        unary[places] = times * truth.unary(alone.unary.shape)

    packed = PackedChains(*shared.scores, positions=Positions(weight, weight > 0, first, last), lanes=2)
    found, marginals = compiled.apply(packed, compiled.classify(tokens.tolist())).infer()
    assert compiled.is_local
    assert_allclose(found, log_partition, rtol=1e-5)
    assert_allclose(marginals.unary, unary, atol=1e-5)
    assert_allclose(marginals.violations, violations, atol=1e-5)
    with pytest.raises(InputError, match="only local rules"):
        C.constrain(packed, C.contains("a"), LABELS)


def test_rules_per_example_share_a_few_shapes():
    cases = [[KINDS], [oracle.Case(C.kinds("a"), lambda x, y: set(y) != {"a"})], [KINDS], [], [YEAR], [CHANGES]]
    cases += [[oracle.Case(C.token("cat", "a"), lambda x, y: (y[0], y[3]) != ("a", "a"))]]
    compiled = C.compile_per_example([[case.rule for case in each] or None for each in cases], LABELS)
    assert compiled.bucket.tolist() == [0, 0, 0, 1, 2, 3, 2]
    assert compiled.row.tolist() == [0, 1, 0, 0, 0, 0, 1]

    chain, classes = some_chain(), compiled.classify(TOKENS)
    log_partitions = jax.jit(jax.vmap(lambda rules: rules.apply(chain, classes).log_partition()))
    for examples in ([0, 1, 2], [4, 6]):
        expected = [enumerate_constrained(chain, cases[example], TOKENS)[0].log_partition for example in examples]
        assert_allclose(log_partitions(compiled.take(examples)), expected, rtol=1e-5)
    with pytest.raises(InputError, match=r"example 1: .*unknown label 'd'"):
        C.compile_per_example([None, C.kinds("d")], LABELS)


def test_a_rule_that_costs_hundreds_of_nats_is_still_kept():
    unary = np.tile(np.float32([0, -300, 0]), (STEPS, 1))
    chain = some_chain().replace(unary=unary)
    check_marginals(constrain(chain, MIXED, TOKENS), chain, *enumerate_constrained(chain, MIXED, TOKENS))


def test_a_chain_with_no_positions():
    structure = C.constrain(
        Chain(np.zeros((0, 3)), np.zeros((3, 3))), [HAS_B.rule, ONE_RUN.rule, CHANGES.rule], LABELS, []
    )
    assert structure.log_partition() == 0
    assert structure.argmax().shape == (0,)
