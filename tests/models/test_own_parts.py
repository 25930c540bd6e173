"""Users' emissions, modules and transformations work, or are refused with the reason."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import CRF, HMM, Dataset, InputError, learners

TRUTH = np.tile(np.repeat([0, 1], 50), 4)
COUNTS = Dataset(np.random.default_rng(0).poisson(2 + 9 * TRUTH[40:60]))


@pytest.fixture
def random():
    return np.random.default_rng(0)


class Laplace(emjax.Emission):
    """As in the manual."""

    def init(self, key, start):
        members = self.cluster(key, start)
        return members.T @ jnp.nan_to_num(start.tokens) / members.sum(0)[:, None]

    def log_prob(self, centres, tokens):
        is_seen, values = ~jnp.isnan(tokens[:, None]), jnp.nan_to_num(tokens[:, None])
        return jnp.where(is_seen, jax.scipy.stats.laplace.logpdf(values, centres), 0).sum(-1)


def test_an_emission_without_a_formula_trains_beside_one_that_has_one(random):
    values = np.column_stack([random.poisson(2 + 5 * TRUTH), 6 * TRUTH + random.exponential(size=len(TRUTH))])
    emission = emjax.Product([emjax.Poisson(prior=0, columns=[0]), Laplace(columns=[1])])
    rates, centres = emjax.fit(HMM(2, emission), Dataset([values], [TRUTH])).params.emission
    assert_allclose(rates[:, 0], [values[state == TRUTH, 0].mean() for state in (0, 1)], rtol=1e-4)
    assert_allclose(centres[:, 0], [np.median(values[state == TRUTH, 1]) for state in (0, 1)], atol=0.03)


def test_an_emission_without_a_formula_trains_in_a_mixture(random):
    component = 2 * TRUTH + (random.random(len(TRUTH)) < 0.25)
    values = 20 * component + random.exponential(size=len(TRUTH))
    weights, centres = emjax.fit(HMM(2, emjax.Mixture(2, Laplace())), Dataset([values], [TRUTH])).params.emission
    order = np.argsort(centres[:, 0])
    assert_allclose(centres[order, 0], [np.median(values[component == each]) for each in range(4)], atol=0.06)
    assert_allclose(weights.ravel()[order], np.bincount(component) / 200, atol=0.01)


class Lagged(emjax.Emission):
    def init(self, key, start):
        return jnp.zeros(start.allowed.shape[1])

    def log_prob(self, slopes, tokens):
        return jax.scipy.stats.norm.logpdf(tokens, jnp.roll(tokens, 1, 0) * slopes)


class FullLagged(emjax.Gaussian):
    def log_prob(self, params, tokens):
        return super().log_prob(params, tokens - jnp.roll(tokens, 1, 0))


@pytest.mark.parametrize(
    "emission",
    [Lagged(columns=[0]), emjax.Product([emjax.Gaussian(), emjax.Mixture(2, Lagged(columns=[0]))]), FullLagged("full")],
)
def test_an_emission_that_reads_the_previous_token_is_refused(emission, random):
    with pytest.raises(InputError, match=r"Lagged\.log_prob reads other tokens"):
        emjax.fit(HMM(2, emission), Dataset([random.normal(size=(50, 6))]))


@pytest.mark.parametrize("emission", [emjax.Product([Laplace]), emjax.Mixture(2, Laplace), emjax.Mixture(Laplace())])
def test_a_part_in_the_wrong_form_is_refused(emission):
    with pytest.raises(InputError, match="emission"):
        emjax.prepare(HMM(2, emission), COUNTS)


def test_an_emission_is_not_given_numbers_that_float32_has_flattened(random):
    with pytest.raises(InputError, match="subtract that offset"):
        emjax.fit(HMM(2, Laplace()), Dataset(1e9 + random.normal(size=50)))


def test_what_a_part_cannot_do_is_refused():
    model, _ = emjax.prepare(HMM(1, Laplace()), COUNTS)
    with pytest.raises(InputError, match="Laplace cannot be sampled"):
        emjax.Fitted(model, emjax.HMMParams(np.ones(1), np.ones((1, 1)), np.zeros((1, 1)))).sample(1, 5)
    with pytest.raises(InputError, match="Laplace has no sufficient statistics and no `m_step`"):
        model.emission.m_step(None, None)
    model, batch = emjax.prepare(CRF(), COUNTS.with_labels([TRUTH[40:60]]))
    params = model.init(jax.random.key(0), batch)
    for call in (lambda: emjax.e_step(model, params, batch), lambda: emjax.m_step(model, params, None)):
        with pytest.raises(InputError, match="CRF has no sufficient statistics"):
            call()


def test_a_temperature_may_be_traced():
    model, batch = emjax.prepare(HMM(2, emjax.Poisson()), COUNTS)
    params = emjax.HMMParams(jnp.full(2, 0.5), jnp.full((2, 2), 0.5), jnp.array([[3.0], [8.0]]))

    def objective(temperature):
        learner = learners.em(temperature=temperature)
        return learner.step(model, learner.init(jax.random.key(0), model, batch, params), batch)[1].objective

    assert_allclose(jax.vmap(objective)(jnp.array([0, 2.0])), [objective(0), objective(2.0)], rtol=1e-5)


def test_the_likelihood_has_a_hessian():
    model, batch = emjax.prepare(HMM(2, emjax.Poisson()), COUNTS)
    params = emjax.HMMParams(jnp.full(2, 0.5), jnp.array([[0.9, 0.1], [0.2, 0.8]]), jnp.array([[3.0], [8.0]]))

    def by_the_log_kernel(rates):
        unary = jax.scipy.stats.poisson.logpmf(COUNTS.numbers(), rates.T)
        return emjax.Chain(unary, jnp.log(params.transition), jnp.log(params.start), kernel="log").log_partition()

    def by_the_e_step(rates):
        return emjax.e_step(model, params._replace(emission=rates), batch)[1].data_term

    found, expected = (jax.jit(jax.hessian(each))(params.emission) for each in (by_the_e_step, by_the_log_kernel))
    assert_allclose(found, expected, atol=1e-4)


class Half(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(4, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16)(tokens)


def test_a_module_in_bfloat16_is_trained_saved_and_loaded(tmp_path, random):
    data = Dataset([4 * TRUTH[:100, None] + random.normal(size=(100, 1))], [TRUTH[:100]])
    learner = learners.marginal_likelihood(learners.FullBatch())
    fitted = emjax.fit(CRF(encoder=emjax.Neural(Half())), data, learner=learner, iterations=1)
    halved = replace(fitted, params=jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), fitted.params))
    halved.save(tmp_path)
    loaded = emjax.load(tmp_path, Half())
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*pair, strict=True), loaded.params, halved.params)
    assert loaded.evaluate(data)["accuracy"] > 0.97
