"""Parametric emissions, against SciPy and statsmodels."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import emjax
from emjax import InputError
from emjax.models.estimation import Newton

STEPS = 400
CASES = [
    (emjax.StudentT(), lambda location, scale, df: stats.t(df, location, scale), [(1e7, 0.02, 3), (0, 1, 1e5)]),
    (emjax.Gamma(), lambda mean, shape: stats.gamma(shape, scale=mean / shape), [(3e-8, 0.6), (100, 1e4)]),
    (emjax.VonMises(), lambda mean, concentration: stats.vonmises(concentration, mean), [(3.1, 2), (-1, 500)]),
    (emjax.NegativeBinomial(), lambda mean, size: stats.nbinom(size, size / (size + mean)), [(4, 1.5), (5e3, 1e5)]),
]


def log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution.dist, "pmf") else distribution.logpdf(x)


@pytest.mark.parametrize(("emission", "peer", "values"), CASES, ids=lambda case: type(case).__name__)
def test_densities_samples_and_distribution_functions_match_scipy(emission, peer, values):
    for truth in values:
        distribution = peer(*truth)
        x = distribution.rvs(STEPS, random_state=0)
        prepared = emjax.HMM(1, emission).prepare(data := emjax.Dataset(x)).emission
        params = prepared.working({name: [[value]] for name, value in zip(emission.ranges, truth, strict=True)})
        tokens = prepared.encode(data)
        own = jax.jit(type(emission).log_prob)(prepared, params, tokens)[:, 0]
        np.testing.assert_allclose(own, log_density(distribution, x), atol=1e-3)
        drawn = prepared.decode(
            np.asarray(jax.jit(type(emission).sample)(prepared, params, jax.random.key(0), np.zeros(STEPS, int)))
        )
        assert stats.ks_2samp(drawn[:, 0], x).pvalue > 0.01
        assert stats.kstest(prepared.cdf(params, tokens)[:, 0, 0], "uniform").statistic < 0.13


def test_a_product_of_families_reaches_the_maximum_of_each_labelled_state():
    random, states = np.random.default_rng(0), np.arange(STEPS) // (STEPS // 2)
    x = np.column_stack([peer(*values[0]).rvs(STEPS, random_state=random) for _, peer, values in CASES])
    x[:, 1] *= random.random(STEPS) > 0.1 + 0.3 * states
    factors = [emission.replace(columns=[column]) for column, (emission, _, _) in enumerate(CASES)]
    factors[1] = emjax.ZeroInflated(factors[1])
    params = emjax.fit(emjax.HMM(2, emjax.Product(factors)), emjax.Dataset(x, states), learner="em").params.emission
    np.testing.assert_allclose(params[1].zero, [(x[states == k, 1] == 0).mean() for k in range(2)], 1e-3)
    for column, (own, (_, peer, _)) in enumerate(zip((params[0], params[1].rest, *params[2:]), CASES, strict=True)):
        values = x[(states == 1) & ((x[:, column] != 0) | (column != 1)), column]
        start = np.array([part[1, 0] for part in own.values()])
        unit = start[[1, 1, 2]] if column == 0 else start

        def loss(change, peer=peer, values=values, start=start, unit=unit):
            return -log_density(peer(*(start + change * unit)), values).sum()

        assert (
            loss(0) - optimize.minimize(loss, 0 * start, method="Powell", bounds=[(-0.5, 0.5)] * len(start)).fun < 0.01
        )


def test_logistic_and_inflated_poisson_regression_match_statsmodels(tmp_path):
    sm = pytest.importorskip("statsmodels.api")
    random = np.random.default_rng(0)
    x = random.normal(20, 5, STEPS)
    flags = random.random(STEPS) < special.expit(x / 4 - 5)
    counts = random.poisson(np.exp(x / 10 - 1.5)) * (random.random(STEPS) > 0.3)
    data = emjax.Dataset(np.column_stack([flags, counts]), covariates=x)
    emission = emjax.Product(
        [emjax.LogisticRegression(columns=[0]), emjax.ZeroInflated(emjax.PoissonRegression(), columns=[1])]
    )
    fitted = emjax.fit(emjax.HMM(1, emission), data)
    summary, design = fitted.summary(data), sm.add_constant(x)
    logit, inflated = (
        sm.Logit(flags, design).fit(disp=False),
        sm.ZeroInflatedPoisson(counts, design).fit(method="newton", disp=False),
    )
    assert summary.log_likelihood == pytest.approx(logit.llf + inflated.llf, abs=2e-3)
    own = np.array([summary[name][1:] for name in ("y0.intercept[0]", "y0.x0[0]", "y1.intercept[0]", "y1.x0[0]")])
    np.testing.assert_allclose(own[:, 0], [*logit.params, *inflated.params[1:]], 5e-3)
    np.testing.assert_allclose(own[:2, 1], logit.bse, 5e-3)
    fitted.save(tmp_path)
    rate, zero = np.exp(design @ inflated.params[1:]), special.expit(inflated.params[0])
    places = zero * np.where(counts, 1, 0.5) + (1 - zero) * (
        stats.poisson.cdf(counts, rate) - stats.poisson.pmf(counts, rate) / 2
    )
    np.testing.assert_allclose(stats.norm.cdf(emjax.load(tmp_path).pseudo_residuals(data)[0][:, 1]), places, atol=3e-3)
    drawn = fitted.sample(2, STEPS, covariates=np.full(STEPS, 30.0)).numbers()
    np.testing.assert_allclose(drawn.mean(0), [logit.predict([[1, 30]])[0], inflated.predict([[1, 30]], [[1]])[0]], 0.1)


class Exponential(emjax.Parametric):
    ranges: ClassVar = {"mean": "size"}

    def log_density(self, x, mean):
        return -jnp.log(mean) - x / mean

    def draw(self, key, mean):
        return mean * jax.random.exponential(key, mean.shape)

    def distribution(self, mean):
        return stats.expon(scale=mean)


def test_a_family_of_ones_own_works_in_a_mixture():
    x = np.random.default_rng(0).exponential(np.repeat([1, 50], [300, 100]))

    def loss(free):
        weight, (short, long) = special.expit(free[0]), np.exp(free[1:])
        return -np.log(weight * stats.expon.pdf(x, scale=short) + (1 - weight) * stats.expon.pdf(x, scale=long)).sum()

    fitted = emjax.fit(emjax.HMM(1, emjax.Mixture(2, Exponential(), prior=0.0)), emjax.Dataset(x))
    assert fitted.history[-1].data_term == pytest.approx(-optimize.minimize(loss, [1, 0, 4]).fun, abs=0.01)
    weights, means = fitted.params.emission.weights[0], fitted.params.emission.components["mean"][:, 0]
    places = stats.expon.cdf(x[:, None], scale=means) @ weights
    np.testing.assert_allclose(stats.norm.cdf(fitted.pseudo_residuals([x])[0][:, 0]), places, atol=1e-5)
    best = optimize.minimize(loss, [special.logit(weights[0]), *np.log(means)])
    hessian = optimize.approx_fprime(best.x, lambda free: optimize.approx_fprime(free, loss, 1e-4), 1e-4)
    expected = means[1] * np.linalg.inv(hessian)[2, 2] ** 0.5
    assert fitted.summary([x])["y.mean#1[0]"].standard_error == pytest.approx(expected, rel=0.01)


def test_a_step_that_overshoots_is_cut_short():
    class Reckless(Exponential):
        def m_step(self, params, statistics):
            return params._replace(values=params.values + 5 * Newton.newton_step(self, params, statistics))

    start = emjax.HMMParams([1], [[1]], {"mean": [[2.0]]})
    fitted = emjax.fit(emjax.HMM(1, Reckless()), emjax.Dataset([[1.0, 2.0, 6.0]]), params=start)
    assert fitted.stop_reason == "converged" and fitted.history[-1].data_term == pytest.approx(
        -3 * np.log(3) - 3, abs=1e-3
    )


def test_standard_errors_of_closed_form_emissions_are_the_textbooks():
    random = np.random.default_rng(0)
    x = np.column_stack(
        [random.normal(1e6, 30, 300), random.poisson(4, 300), random.random(300) < 0.3, random.normal(size=300)]
    )
    parts = [emjax.Gaussian("full", columns=[0, 3]), emjax.Poisson(columns=[1]), emjax.Bernoulli(columns=[2])]
    fitted = emjax.fit(emjax.HMM(1, emjax.Product(parts)), data := emjax.Dataset(x))
    summary = fitted.summary(data)
    errors = [summary[f"{name}[0]"].standard_error for name in ("y0.mean", "y0.variance", "y1.mean", "y2.probability")]
    variances = np.array([x[:, 0].var(), 2 * x[:, 0].var() ** 2, x[:, 1].mean(), x[:, 2].var()])
    np.testing.assert_allclose(errors, np.sqrt(variances / 300), 5e-3)
    counts = stats.poisson(x[:, 1].mean())
    places = [stats.norm.cdf(stats.zscore(x[:, 0])), counts.cdf(x[:, 1]) - counts.pmf(x[:, 1]) / 2]
    places.append(np.where(x[:, 2], 1 - x[:, 2].mean() / 2, (1 - x[:, 2].mean()) / 2))
    np.testing.assert_allclose(stats.norm.cdf(fitted.pseudo_residuals(data)[0].T[:3]), places, atol=1e-3)


@pytest.mark.parametrize(
    ("emission", "value", "message"),
    [
        (emjax.Gamma(), 0, "is not positive; for zeros, use ZeroInflated"),
        (emjax.VonMises(), 90, "give angles in radians"),
        (emjax.NegativeBinomial(), 0.5, "is not a count"),
        (emjax.LogisticRegression(), 2, "is not 0 or 1"),
    ],
)
def test_values_outside_the_support_are_named(emission, value, message):
    with pytest.raises(InputError, match=f"example 1, token 0: .*{message}"):
        emjax.HMM(1, emission).prepare(emjax.Dataset([[1.0], [value]]))


def test_a_product_with_a_mass_at_zero_can_be_sampled():
    emission = emjax.Product([emjax.ZeroInflated(Exponential(), columns=[0]), emjax.Poisson(columns=[1])])
    model = emjax.HMM(1, emission).prepare(emjax.Dataset([[[0.0, 1], [2.5, 3]]]))
    params = emjax.HMMParams(
        np.ones(1), np.ones((1, 1)), (emjax.ZeroInflatedParams(np.array([0.25]), {"mean": [[4.0]]}), np.array([[7.0]]))
    )
    np.testing.assert_allclose(emjax.Fitted(model, params).sample(1, 4000).numbers().mean(0), [3, 7], 0.06)


def test_inflated_counts_are_conditioned_on_where_their_lags_are_unknown():
    model = emjax.HMM(1, emjax.ZeroInflated(emjax.PoissonRegression(lags=1))).prepare(emjax.Dataset([[3, 0, 2]]))
    params = emjax.ZeroInflatedParams(np.array([0.25]), {"intercept": [[0.0]], "slopes": [[[0.0]]]})
    scores = model.emission.log_prob(model.emission.working(params), model.encode(emjax.Dataset([[3, 2]])))
    np.testing.assert_allclose(scores[:, 0], [0, np.log(0.75 * stats.poisson.pmf(2, 1))], atol=1e-5)
