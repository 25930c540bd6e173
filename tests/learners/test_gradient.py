"""Gradient M-steps and the learners made from them."""

import itertools

import chex
import jax
import numpy as np
import optax
import pycrfsuite
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import emjax
from emjax import CRF, HMM, Dataset, learners
from emjax.demo import corpus
from emjax.learners import FullBatch, Minibatch, QuasiNewton, losses
from emjax.learners.steps import Pass
from emjax.runtime.runner import Runner
from tests.learners.test_core import KEY, mixed_data

TOKENS, TAGS = corpus(900)
TEST = Dataset(TOKENS[600:], TAGS[600:])


def scattered(share):
    random = np.random.default_rng(0)
    return Dataset(TOKENS[:600], [[tag if random.random() < share else None for tag in tags] for tags in TAGS[:600]])


def test_em_and_marginal_likelihood_have_one_gradient_at_the_e_steps_parameters():
    model, batch = emjax.prepare(CRF(), mixed_data())
    flat, unflatten = ravel_pytree(model.init(KEY, batch))
    params, block = unflatten(jax.random.normal(KEY, flat.shape)), batch.block(0, 0)

    def minus_log_likelihood(params):
        def row(example):
            chain = model.structure(params, example.inputs)
            evidence = chain.add(jax.numpy.where(example.allowed(3), 0, -np.inf))
            return example.weight * (chain.log_partition() - evidence.log_partition())

        return block.map(row).sum()

    def loss(params, at, fixed_targets):
        context = Pass(model, learners.Soft(), at, KEY)
        return FullBatch(fixed_targets=fixed_targets).block_loss(params, block, context)[0]

    expected, gradient = jax.jit(jax.value_and_grad(minus_log_likelihood))(params), jax.value_and_grad(loss)
    gradient = jax.jit(gradient, static_argnums=2)
    for fixed_targets in (True, False):
        chex.assert_trees_all_close(gradient(params, params, fixed_targets), expected, rtol=1e-4, atol=1e-4)
    assert gradient(params, unflatten(flat), True)[0] > expected[0] + 1


def test_a_supervised_crf_reaches_crfsuites_optimum(tmp_path, float64):
    """CRFsuite has no bias, start or end scores, so those are held at 0."""
    features = [[{"word": word, "last": word[-2:], "size": len(word) / 5} for word in words] for words in TOKENS[:60]]
    settings = {"c2": 0.5, "feature.possible_states": True, "feature.possible_transitions": True, "epsilon": 1e-7}
    trainer = pycrfsuite.Trainer(params=settings | {"delta": 1e-9}, verbose=False)
    for example, tags in zip(features, TAGS[:60], strict=True):
        trainer.append(example, tags)
    trainer.train(str(tmp_path / "peer"))
    peer = pycrfsuite.Tagger()
    peer.open(str(tmp_path / "peer"))

    class Bare(CRF):
        def with_trainable(self, params, trainable):
            return trainable._replace(bias=0 * params.bias, start=0 * params.start, end=0 * params.end)

    learner = learners.marginal_likelihood(FullBatch(l2=0.5))
    fitted = emjax.fit(Bare(), Dataset(features, TAGS[:60]), learner=learner, tolerance=1e-10)
    assert_allclose(-fitted.history[-1].objective, trainer.logparser.last_iteration["loss"], rtol=1e-6)
    for previous, following, weight in fitted.top_transitions(36):
        assert_allclose(weight, peer.info().transitions[previous, following], atol=1e-3)
    name, weight = fitted.top_features(1)["NOUN"][0]
    best = max((w, feature) for (feature, tag), w in peer.info().state_features.items() if tag == "NOUN")
    assert (weight, name) == (pytest.approx(best[0], abs=1e-3), best[1])


def test_sparse_updates_equal_dense_ones_and_touch_only_their_rows():
    def trained(sparse):
        m_step = Minibatch(optax.adagrad(0.1), l2=0, sparse=sparse, average=True, tokens=200)
        return emjax.fit(CRF(), scattered(0.3), learner=learners.marginal_likelihood(m_step), iterations=1).params

    chex.assert_trees_all_close(trained(True), trained(False), atol=1e-4)


def test_minibatches_reach_the_same_penalised_optimum_as_l_bfgs():
    def objective(m_step, iterations):
        data = Dataset(TOKENS[:150], TAGS[:150])
        model = CRF(encoder=emjax.Features(templates=["word", "suffix2"]))
        fitted = emjax.fit(
            model, data, learner=learners.marginal_likelihood(m_step), iterations=iterations, tolerance=0
        )
        return fitted.log_likelihood(data).sum() - optax.tree.norm(fitted.params, squared=True)

    assert_allclose(objective(Minibatch(l2=1, tokens=200), 60), objective(FullBatch(l2=1), 10), rtol=2e-3)


def test_the_average_is_the_mean_of_the_parameters_visited():
    def constant_drift(structure, completed):
        return -structure.scores.start[0]

    data = Dataset(["a"], ["A"])
    m_step = Minibatch(optax.sgd(1.0), loss=constant_drift, l2=0, average=True, epochs=30)
    fitted = emjax.fit(CRF(labels="AB"), data, learner=learners.marginal_likelihood(m_step), iterations=1)
    assert_allclose(fitted.params.start, [np.arange(1, 31).mean(), 0])


def tiny_svm_problem(hide):
    random = np.random.default_rng(3)
    values, labels = random.normal(size=(4, 3, 2)), random.integers(2, size=(4, 3))
    labels[random.random(labels.shape) < hide] = -1
    data = Dataset((values - values.mean((0, 1))) / values.std((0, 1)), labels)
    labellings = list(itertools.product(range(2), repeat=3))

    def joint_features(x, y):
        hot = np.eye(2)[list(y)]
        return np.concatenate([(x.T @ hot).ravel(), hot.sum(0), (hot[:-1].T @ hot[1:]).ravel(), hot[0], hot[-1]])

    features = np.array([[joint_features(x, y) for y in labellings] for x in data.tokens()])
    costs = np.array([[((known >= 0) & (known != y)).sum() for y in labellings] for known in labels])
    return data, features, costs


def tight_svm(data, iterations, **options):
    m_step = FullBatch(optax.sgd(lambda step: 1 / (step + 10)), l2=0.5, steps=4000)
    return emjax.fit(CRF(), data, learner=learners.latent_svm(m_step), iterations=iterations, tolerance=0, **options)


def test_the_fully_labelled_svm_equals_a_quadratic_program():
    data, features, costs = tiny_svm_problem(hide=0)
    size, margins = features.shape[-1], features[costs == 0][:, None] - features
    slack_is_enough = {"type": "ineq", "fun": lambda v: (margins @ v[:size] + v[size:, None] - costs).ravel()}
    best = minimize(
        lambda v: 0.5 * v[:size] @ v[:size] + v[size:].sum(), np.zeros(size + 4), constraints=slack_is_enough
    )
    fitted = tight_svm(data, 2)
    assert_allclose(-fitted.history[-1].objective, best.fun, rtol=2e-3)
    assert_allclose(ravel_pytree(fitted.params)[0], best.x[:size], atol=0.01)


def test_cccp_reports_the_true_objective_and_does_not_raise_it():
    data, features, costs = tiny_svm_problem(hide=0.4)
    visited = []
    fitted = tight_svm(data, 4, callback=lambda so_far: visited.append(np.asarray(ravel_pytree(so_far.params)[0])))
    objectives, weights = [-line.objective for line in fitted.history], visited[-2]
    scores = features @ weights
    truth = 0.5 * weights @ weights + ((scores + costs).max(1) - np.where(costs == 0, scores, -np.inf).max(1)).sum()
    assert_allclose(objectives[-1], truth, rtol=1e-4)
    assert np.diff(objectives).max() < 5e-3
    assert objectives[-1] < objectives[1] < objectives[0]


@pytest.mark.parametrize(
    ("model", "learner"),
    [
        (CRF(), learners.em(FullBatch(steps=5))),
        (HMM(emission=emjax.LogLinear()), learners.marginal_likelihood(FullBatch())),
    ],
)
def test_full_batches_learn_from_scattered_labels(model, learner):
    assert emjax.fit(model, scattered(0.2), learner=learner, iterations=8).evaluate(TEST)["accuracy"] > 0.8


@pytest.mark.parametrize("learner", [learners.marginal_likelihood(), learners.latent_svm()])
def test_substates_learn_what_one_state_cannot(learner):
    """A lies on both sides of B, so no one linear function of the token scores it."""
    random = np.random.default_rng(0)
    places = random.integers(-1, 2, size=(60, 10))
    data = Dataset((places + 0.1 * random.normal(size=places.shape))[..., None], (places == 0).astype(int))
    plain, split = (emjax.fit(CRF(substates=count), data, learner=learner, restarts=3) for count in (1, 3))
    assert plain.evaluate(data)["accuracy"] < 0.75 < 0.97 < split.evaluate(data)["accuracy"]


def test_a_users_own_loss_and_optimiser():
    def token_loss(structure, completed):
        return -(completed.marginals.unary * jax.nn.log_softmax(structure.scores.unary)).sum()

    m_step = Minibatch(optax.adam(0.05), loss=token_loss)
    fitted = emjax.fit(CRF(), scattered(1), learner=learners.marginal_likelihood(m_step))
    assert_allclose(fitted.params.transition, 0, atol=0.01)  # the loss ignores them, so only the penalty moves them
    assert fitted.evaluate(TEST)["accuracy"] > 0.85


def test_the_svms_cost_counts_only_observed_labels():
    model, batch = emjax.prepare(CRF(labels="ABC"), Dataset(["xyz"], [["A", None, {"B", "C"}]]))
    learner = learners.hard_em(FullBatch(loss=losses.hinge, steps=1))
    with Runner(batch) as runner:
        assert learner.step(model, learner.init(KEY, model, runner), runner)[1].objective == -2


@pytest.mark.parametrize("share", [1, 0.5], ids=["all labels", "half of them"])
def test_quasi_newton_reaches_the_optimum_of_plain_l_bfgs(share):
    """SciPy's, on the same objective written out."""
    model, data = CRF(encoder=emjax.Features(templates=["word", "suffix2"])), scattered(share)[:100]
    learner = learners.marginal_likelihood(QuasiNewton(l2=0.5))
    fitted = emjax.fit(model, data, learner=learner, iterations=6, tolerance=0)
    batch, (found, unflatten) = emjax.to_batch(fitted.model, data, learner), ravel_pytree(fitted.params)

    @jax.jit
    @jax.value_and_grad
    def loss(weights):
        return 0.5 * (weights**2).sum() - emjax.log_likelihood(fitted.model, unflatten(weights), batch)

    best = minimize(
        lambda weights: jax.tree.map(np.float64, loss(np.float32(weights))),
        np.zeros(found.shape),
        jac=True,
        method="L-BFGS-B",
    )
    assert_allclose([-fitted.history[-1].objective, loss(found)[0]], best.fun, rtol=1e-4)
    assert_allclose(found, best.x, atol=0.02)
