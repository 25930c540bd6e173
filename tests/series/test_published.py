"""Stata's examples of Markov-switching regression, as statsmodels reproduces them."""

import numpy as np
import pytest

import emjax

stata = pytest.importorskip("statsmodels.tsa.regime_switching.tests.test_markov_regression")


def regimes(series, **settings):
    data = emjax.Dataset([series])
    return emjax.fit(emjax.HMM(2, emjax.Regression(**settings), start="stationary", prior=0.0), data, restarts=10), data


@pytest.mark.parametrize(
    ("series", "settings", "published", "parameters"),
    [
        ("fedfunds", {"shared": "variance"}, -508.636, 5),
        ("fedfunds", {"lags": 1, "shared": "variance"}, -264.711, 7),
        ("areturns", {"lags": 1}, -745.798, 8),
    ],
)
def test_the_defaults_reach_the_published_likelihood(series, settings, published, parameters):
    fitted, data = regimes(getattr(stata, series), **settings)
    assert fitted.log_likelihood(data).sum() == pytest.approx(published, abs=0.002)
    assert fitted.aic(data) == pytest.approx(2 * parameters - 2 * published, abs=0.004)


def test_standard_errors_are_those_of_statsmodels():
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    fitted, data = regimes(stata.fedfunds, lags=1, shared="variance")
    summary = fitted.summary(data)
    names = ["transition[0->0]", "transition[1->0]", "y.intercept[0]", "y.intercept[1]"]
    own = [summary[name] for name in [*names, "y.y(t-1)[0]", "y.y(t-1)[1]", "y.variance"]]
    peer = MarkovRegression(stata.fedfunds[1:], 2, exog=stata.fedfunds[:-1]).smooth(
        [each.value for each in own], cov_type="approx"
    )
    assert summary.log_likelihood == pytest.approx(peer.llf, abs=1e-4)
    np.testing.assert_allclose([each.standard_error for each in own], peer.bse, rtol=0.005)
    np.testing.assert_allclose(fitted.filtered(data)[0][1:], peer.filtered_marginal_probabilities, atol=1e-4)
    assert not summary.notes
    assert "y.variance" in repr(summary) and "y.variance" in summary._repr_html_()
