"""Posterior regularization against a general convex solver, on enumerated problems."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import rel_entr

import emjax
from emjax import CRF, HMM, Dataset, InputError, learners
from emjax import constraints as C
from emjax.learners.steps import model_structure
from tests.structures.chains import enumerate_chain

DATA = Dataset(["xyx", "yx", "xzy"], [None, None, [None, "B", None]], weights=[1, 2, 1])
PARAMS = emjax.HMMParams([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], None)
TIGHT = {"tolerance": 1e-8, "steps": 3000}


def projected(rules, **options):
    """Each example's enumerated posterior and the marginals of its projection, and the E-step's objective."""
    learner = learners.posterior_regularization(**TIGHT, **options)
    model, batch = emjax.prepare(HMM(labels="AB"), DATA, learner, constraints=rules)
    table = np.zeros((256, 2))
    table[:3] = [[0.6, 0.2], [0.3, 0.5], [0.1, 0.3]]
    params = jax.tree.map(
        np.asarray,
        PARAMS._replace(start=np.array(PARAMS.start), transition=np.array(PARAMS.transition), emission=table),
    )
    e_step, block = learner.e_step.init(model, batch).advance(model, params, batch, 0), batch.block(0, 0)
    found = jax.jit(
        lambda: block.map(lambda row: e_step(model, model_structure(model, params, row), row, block.factors))
    )()
    marginals = DATA.split(batch.per_token([np.asarray(found.marginals.unary)[None]], DATA.token_count))
    if block.examples.positions is not None:
        marginals = [each / weight for each, weight in zip(marginals, DATA.weights, strict=True)]
    truths = [enumerate_chain(chain) for chain in emjax.Fitted(model, params).posterior(DATA)]
    return truths, marginals, block.examples.weight @ found.value


def solve(truths, conditions, extra=0, extra_cost=0.0):
    """Minimise sum_i weight_i KL(q_i || p_i) + extra_cost * sum(z), where `conditions(q, z)` must not be negative."""
    possible = [truth.probabilities > 0 for truth in truths]
    cuts = np.cumsum([mask.sum() for mask in possible])

    def unpack(vector):
        *parts, z = np.split(vector, cuts)
        q = [np.zeros(len(mask)) for mask in possible]
        for each, mask, part in zip(q, possible, parts, strict=True):
            each[mask] = part
        return q, z

    def cost(vector):
        q, z = unpack(vector)
        return (
            DATA.weights @ [rel_entr(a, t.probabilities).sum() for a, t in zip(q, truths, strict=True)]
            + extra_cost * z.sum()
        )

    start = np.concatenate([*(t.probabilities[mask] for t, mask in zip(truths, possible, strict=True)), np.ones(extra)])
    constraints = [
        {"type": "eq", "fun": lambda v: [each.sum() - 1 for each in unpack(v)[0]]},
        {"type": "ineq", "fun": lambda v: conditions(*unpack(v))},
    ]
    best = minimize(
        cost, start, bounds=[(1e-12, None)] * len(start), constraints=constraints, tol=1e-13, options={"maxiter": 500}
    )
    return unpack(best.x)[0], best.fun


def check(found, conditions, **options):
    truths, marginals, objective = found
    q, cost = solve(truths, conditions, **options)
    assert cost > 0.01
    for truth, weights, ours in zip(truths, q, marginals, strict=True):
        assert_allclose(ours, truth.unary(ours.shape, weights), atol=2e-4)
    assert_allclose(objective, DATA.weights @ [truth.log_partition for truth in truths] - cost, atol=1e-5)


def b_counts(truths, q):
    return np.array([weights @ truth.labellings.sum(1) for truth, weights in zip(truths, q, strict=True)])


def test_corpus_equalities_and_inequalities(float64):
    rules = [
        C.expect(C.share("B"), at_least=0.7, at_most=0.7),
        C.expect(C.share("A", among="y"), at_least=0.45),
        C.expect(C.share("A"), at_most=0.99),
    ]
    found = projected(rules)
    truths = found[0]

    def conditions(q, _):
        share = DATA.weights @ b_counts(truths, q) / 10
        at_y = [
            1 - weights @ truth.labellings[:, place] for truth, weights, place in zip(truths, q, (1, 0, 2), strict=True)
        ]
        return [share - 0.7, 0.7 - share, DATA.weights @ at_y / 4 - 0.45]

    check(found, conditions)


def test_per_example_and_corpus_bounds_together(float64):
    found = projected(
        [C.expect(C.holds(C.contains("B")), at_least=0.98), C.expect(C.share("B"), at_most=0.5, over="example")]
    )
    truths = found[0]

    def conditions(q, _):
        holds = [weights @ truth.labellings.any(1) for truth, weights in zip(truths, q, strict=True)]
        return [DATA.weights @ holds / 4 - 0.98, *(0.5 * DATA.lengths - b_counts(truths, q))]

    check(found, conditions)


def test_a_bound_is_broken_when_keeping_it_costs_more_than_the_slack(float64):
    found = projected([C.expect(C.share("B"), at_least=0.95)], slack_penalty=0.5)
    check(found, lambda q, z: DATA.weights @ b_counts(found[0], q) - 9.5 + z, extra=1, extra_cost=0.5)


def test_a_soft_rule_is_a_bound_of_no_violations_with_its_penalty_as_the_slack(float64):
    found = projected([C.soft(C.token("x", "B"), 0.8)])

    def conditions(q, z):
        pairs = zip(found[0], q, DATA.tokens(), strict=True)
        return z - DATA.weights @ [w @ ((1 - t.labellings) @ (np.array(words) == "x")) for t, w, words in pairs]

    check(found, conditions, extra=1, extra_cost=0.8)


def test_sparsity(float64):
    found = projected([], sparsity=1.5)

    def conditions(q, ceilings):
        marginals = np.vstack(
            [truth.unary((truth.length, 2), weights) for truth, weights in zip(found[0], q, strict=True)]
        )
        return (ceilings.reshape(3, 2)[DATA.words().ids] - marginals).ravel()

    check(found, conditions, extra=6, extra_cost=1.5)


def test_the_penalised_objective_never_falls(float64):
    data = Dataset(np.random.default_rng(0).choice(list("wxyz"), (12, 6)).tolist())
    rules = [C.expect(C.share("B"), at_least=0.8), C.soft(C.starts_with("A"), 1.0)]
    learner = learners.posterior_regularization(sparsity=0.5, **TIGHT)
    fitted = emjax.fit(HMM(labels="AB"), data, learner=learner, constraints=rules, iterations=12, tolerance=0)
    gains = np.diff([line.objective for line in fitted.history])
    assert gains.min() > -1e-6
    assert gains.sum() > 1


def test_a_crf_learns_entities_from_a_few_mentions_and_their_share():
    random = np.random.default_rng(0)
    is_name = random.random((300, 8)) < 0.2
    tokens = np.where(is_name, random.choice(list("ABCDE"), is_name.shape), random.choice(list("vwxyz"), is_name.shape))
    data = Dataset(tokens.tolist(), np.where(is_name & (random.random(is_name.shape) < 0.2), "name", None))
    gold, model = data.with_labels(np.where(is_name, "name", "other")), CRF(labels=["name", "other"])
    belief = C.expect(C.share("name"), at_least=0.18, at_most=0.22)
    assert emjax.fit(model, data).evaluate(gold)["accuracy"] < 0.3
    assert emjax.fit(model, data, constraints=belief).evaluate(gold)["accuracy"] > 0.97


def test_other_learners_do_not_ignore_an_expectation():
    with pytest.raises(InputError, match="only posterior regularization"):
        emjax.fit(HMM(labels="AB"), DATA, learner=learners.em(), constraints=C.expect(C.share("A"), at_most=0.1))
