"""The functional core, and EM's guarantees."""

from operator import methodcaller

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import CRF, HMM, Dataset, learners
from emjax.learners.steps import model_structure
from emjax.runtime.runner import Runner
from tests.structures.chains import enumerate_chain

KEY = jax.random.key(0)
LECTURE = Dataset(["xyz", "yxzx", "zy"], ["_A_", "B__C", "A_"])


def mixed_data(count=30, seed=0, longest=12):
    """Every kind of label, and weights."""
    random = np.random.default_rng(seed)
    choices = [None, None, None, None, "A", "B", {"A", "C"}]
    tokens = [list(random.choice(list("uvwxyz"), random.integers(longest))) for _ in range(count)]
    labels = [[choices[random.integers(len(choices))] for _ in example] for example in tokens]
    return Dataset(tokens, labels, weights=random.choice([0, 0.5, 1, 3], count))


def scanned(learner, model, batch, key, iterations, params=None):
    def step(state, _):
        return learner.step(model, state, batch)

    return jax.lax.scan(step, learner.init(key, model, batch, params), length=iterations)


@pytest.mark.parametrize(
    ("model", "learner"),
    [
        (HMM(), learners.em()),
        (HMM(), learners.annealed_em([2, 1.5, 1])),
        (HMM(), learners.online_em(minibatch_tokens=32)),
        (HMM(), learners.Learner(lambda structure, key: structure.sample(key))),
        (CRF(), learners.marginal_likelihood()),
        (CRF(), learners.marginal_likelihood(learners.QuasiNewton(steps=2))),
    ],
)
def test_scan_of_step_equals_fit(model, learner):
    fitted = emjax.fit(model, mixed_data(), learner=learner, iterations=4, tolerance=0, unlabelled_weight=1)
    state, infos = scanned(learner, *emjax.prepare(model, mixed_data(), learner), KEY, 4)
    chex.assert_trees_all_close(fitted.model.reported(state.params), fitted.params, atol=1e-4)
    assert_allclose(infos.objective, [line.objective for line in fitted.history], rtol=1e-5)


def test_vmap_over_keys_gives_restarts():
    data = Dataset(np.random.default_rng(0).normal(size=(6, 20, 2)))
    model, batch = emjax.prepare(HMM(4), data)
    keys = jnp.stack([jax.random.key(seed) for seed in range(3)])
    _, infos = jax.vmap(lambda key: scanned(learners.em(), model, batch, key, 5))(keys)
    final = infos.objective[:, -1]
    assert len(np.unique(final)) == 3
    for key, objective in zip(keys, final, strict=True):
        fitted = emjax.fit(HMM(4), data, params=model.init(key, batch), iterations=5)
        assert_allclose(fitted.history[-1].objective, objective, rtol=1e-4)


def test_grad_goes_through_em_steps(float64):
    values, lengths = np.random.default_rng(0).normal(size=(3, 6, 1)), np.array([6, 2, 4])
    values[1, 2:] = np.nan
    model = HMM(2, emjax.Gaussian())
    start = model.init(KEY, emjax.Batch.from_padded(values, lengths))

    @jax.jit
    def objective(values):
        return scanned(learners.em(), model, emjax.Batch.from_padded(values, lengths), KEY, 3, start)[1].objective[-1]

    gradient, direction = jax.grad(objective)(values), np.random.default_rng(1).normal(size=values.shape)
    difference = (objective(values + 1e-6 * direction) - objective(values - 1e-6 * direction)) / 2e-6
    assert_allclose((gradient * direction).sum(), difference, rtol=1e-5)
    assert not gradient[1, 2:].any()


def test_a_weight_is_a_repetition():
    data = mixed_data()
    twice = data.replace(weights=2 * data.weights)
    fits = [emjax.fit(HMM(), each, iterations=3) for each in (twice, data + data)]
    chex.assert_trees_all_close(fits[0].params, fits[1].params, atol=2e-3)


def test_the_lower_bound():
    model, batch = emjax.prepare(HMM(), mixed_data())
    params, other = (jax.jit(model.init)(jax.random.key(seed), batch) for seed in (0, 1))
    statistics, info = emjax.e_step(model, params, batch)
    bound = jax.jit(emjax.lower_bound)
    assert_allclose(bound(model, params, batch, params), info.data_term, rtol=1e-5)
    assert bound(model, params, batch, other) < info.data_term

    @jax.jit
    def tilted(key, strength):
        def tilt(posterior):
            return posterior.scale(strength).add(strength * jax.random.normal(key, posterior.scores.unary.shape))

        return emjax.lower_bound(model, params, batch, params, tilt)

    assert all(
        tilted(jax.random.key(seed), strength) < info.data_term for seed, strength in enumerate([0, 0.1, 1, 9.0])
    )
    assert bound(model, emjax.m_step(model, params, statistics), batch, params) > info.data_term


@pytest.mark.parametrize("temperature", [0, 0.05, 1, 2])
@pytest.mark.parametrize("numeric", [False, True])
def test_batch_em_never_lowers_its_objective(numeric, temperature):
    model, data = HMM(end=True, substates=2), mixed_data(60)
    if numeric:
        model = HMM(3, emjax.Mixture(2, emjax.Gaussian("full", prior=1)))
        data = Dataset(np.random.default_rng(0).normal(size=(8, 30, 2)).cumsum(1))
    fitted = emjax.fit(model, data, learner=learners.em(temperature=temperature), iterations=25, tolerance=0)
    objectives = np.array([line.objective for line in fitted.history])
    assert np.diff(objectives).min() > -1e-5 * abs(objectives[0])
    assert objectives[-1] > objectives[0]


@pytest.mark.parametrize(
    ("model", "learner", "temperature"),
    [
        (HMM(), learners.em(), 1),
        (HMM(), learners.hard_em(), 0),
        (HMM(), learners.annealed_em([3, 0.5]), 0.5),
        (HMM(), learners.online_em(), 1),
        (HMM(), learners.self_training(threshold=0), 0),
        (CRF(), learners.em(), 1),
        (CRF(), learners.marginal_likelihood(), 1),
        (CRF(), learners.latent_svm(), 0),
        (CRF(), learners.latent_perceptron(), 0),
    ],
)
def test_completions_of_the_lectures_example_equal_enumeration(model, learner, temperature):
    model, batch = emjax.prepare(model, LECTURE)
    with Runner(batch) as runner:
        state = learner.init(KEY, model, runner)
        for _ in range(2):
            state, _ = learner.step(model, state, runner)
    block = batch.block(0, 0)

    def complete(example):
        structure = model_structure(model, state.params, example)
        return structure, state.e_step(model, structure, example, ())

    structures, completions = jax.jit(lambda: block.map(complete))()
    for row in np.flatnonzero(block.examples.index >= 0):
        truth = enumerate_chain(jax.tree.map(lambda rows: rows[row], structures))  # noqa: B023
        given = np.array([-1 if y is None else "ABC".index(y) for y in LECTURE.labels()[block.examples.index[row]]])
        scores = np.where(((truth.labellings == given) | (given < 0)).all(1), truth.scores, -np.inf)
        found = np.asarray(completions.marginals.unary[row])
        assert_allclose(found[np.flatnonzero(given >= 0), given[given >= 0]], 1, rtol=1e-6)
        if temperature:
            weights = np.exp((scores - scores.max()) / temperature)
            assert_allclose(found, truth.unary(found.shape, weights / weights.sum()), atol=1e-5)
        else:
            assert_allclose([truth.score(found.argmax(1)), completions.value[row]], scores.max(), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "twin"), [(methodcaller("argmax"), 0), (lambda q, power=2.0: q.scale(power), 0.5)]
)
def test_a_users_own_completion(function, twin):
    own, built_in = (
        emjax.fit(HMM(), mixed_data(), learner=learner, iterations=3, tolerance=0)
        for learner in (learners.Learner(function), learners.em(temperature=twin))
    )
    chex.assert_trees_all_close(own.params, built_in.params, atol=1e-5)


@pytest.mark.parametrize("learner", [learners.em(), learners.hard_em()])
def test_soft_labels_are_targets_and_stay_fixed(learner):
    soft = {"A": 0.7, "B": 0.3}
    data = Dataset(["xyx"] * 200, [[soft, None, soft]] * 200)
    assert_allclose(emjax.fit(HMM(prior=0), data, learner=learner, iterations=20).params.start, [0.7, 0.3], atol=1e-3)
    assert_allclose(emjax.fit(CRF(), data, learner=learner).marginals(["xyx"])[0][[0, 2], 0], 0.7, atol=0.03)


def test_online_em_gets_near_the_batch_optimum_in_two_passes():
    random = np.random.default_rng(0)
    data = Dataset(1e3 + random.normal(size=(300, 40, 1)) + 3 * np.repeat(random.integers(2, size=(300, 4, 1)), 10, 1))
    start = emjax.HMMParams([0.5, 0.5], np.full((2, 2), 0.5), emjax.GaussianParams([[1001], [1002]], [[9], [9]]))

    def likelihood(learner, iterations):
        fitted = emjax.fit(HMM(2), data, learner=learner, params=start, iterations=iterations, tolerance=0)
        return fitted.log_likelihood(data).sum() / data.token_count

    best = likelihood(learners.em(), 60)
    assert likelihood(learners.em(), 2) < best - 0.1 < best - 0.01 < likelihood(learners.online_em(0.5, 200), 2)
