"""Covariates in the data, in the transitions and in a regression."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import emjax
from emjax import InputError, cli, learners
from emjax import constraints as C
from tests.series.simulated import MODEL, TRUE, agreement, emitted, forward, transitions


def columns(data):
    return data.split(data.numbers()[:, 0]), data.split(data.covariates[:, 0])


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ([[1, 2], [1, 2]], "example 1: 3 steps, but covariates for 2"),
        ([[1, 2], [1, None, 3]], "example 1, token 1: the covariate 0 is missing"),
        ([[1, 2], None], "example 1: has no covariates"),
        ([[1, 2], np.ones((3, 2))], "example 1: has 2 covariate"),
        ([["a", "b"], [1, 2, 3]], "example 0: covariates must be numbers"),
        (np.ones((4, 1)), "example 1: the data has 5 steps, but covariates for 4"),
        ([[1, 2]], "2 examples, but covariates for 1"),
    ],
)
def test_bad_covariates_name_their_example(covariates, message):
    with pytest.raises(InputError, match=message):
        emjax.Dataset([[0.1, 0.2], [0.3, 0.4, 0.5]], covariates=covariates)


def test_covariates_follow_their_examples_and_their_names():
    first = emjax.Dataset([[0.1], [0.2]], covariates=pd.DataFrame({"a": [1, 2], "b": [3, 4]}))
    second = emjax.Dataset([[0.3]], covariates=[pd.DataFrame({"b": [6], "a": [5]})])
    assert (first + second)[[2, 0]].covariates.tolist() == [[5, 6], [1, 3]]
    with pytest.raises(InputError, match="has 0 covariate"):
        first + emjax.Dataset([[0.3]])


def test_covariates_are_neither_missed_nor_ignored_in_silence(fitted, series):
    with pytest.raises(InputError, match=r"example 0: has 0 covariate\(s\), but the model was given 1"):
        fitted.predict([[1.0, 2.0]])
    with pytest.raises(InputError, match="example 0: a forecast needs `covariates`"):
        fitted.forecast(series[0], 2)
    with pytest.raises(InputError, match="depend on covariates"):
        fitted.top_transitions()
    with pytest.warns(UserWarning, match="no part of this HMM reads"):
        emjax.HMM(2, emjax.Gaussian()).prepare(series[0])
    assert isinstance(emjax.HMM(2).prepare(series[0]).emission, emjax.Regression)


def test_likelihood_filtering_and_residuals_match_plain_numpy(fitted, series):
    data, model = series[0], replace(fitted, params=TRUE)
    likelihoods, filtered, residuals = zip(
        *(forward(TRUE, *pair) for pair in zip(*columns(data), strict=False)), strict=True
    )
    np.testing.assert_allclose(model.log_likelihood(data), likelihoods, rtol=1e-5)
    np.testing.assert_allclose(model.filtered(data), filtered, atol=1e-4)
    np.testing.assert_allclose(np.squeeze(model.pseudo_residuals(data)), residuals, atol=1e-3)


def test_the_fit_finds_the_truth_within_its_standard_errors(fitted, series):
    summary = fitted.summary(series[0])
    low, high = np.argsort(fitted.params.emission.intercepts[:, 0])
    truth = {f"transition.x0[{low}->{high}]": 1.5, f"transition.x0[{high}->{low}]": -1, f"y.x0[{low}]": 1}
    truth |= {f"y.y(t-1)[{low}]": 0.5, f"y.intercept[{high}]": 4, f"y.variance[{high}]": 0.5}
    for name, value in truth.items():
        assert abs(summary[name].value - value) < 3 * summary[name].standard_error < abs(value), name
    assert summary.free_parameters == 13


def test_a_summary_says_when_the_hessian_is_singular(fitted, series):
    alike = fitted.params._replace(emission=type(TRUE.emission)(*(part[[0, 0]] for part in TRUE.emission)))
    summary = replace(fitted, params=alike).summary(series[0])
    assert np.isnan(summary["transition.x0[0->1]"].standard_error)
    assert "singular" in repr(summary) and "not at a maximum" in repr(summary)


def test_units_and_offsets_change_nothing(fitted, series):
    y, x = map(np.array, columns(series[0]))
    data = emjax.Dataset(list(1e9 + 1e3 * y), covariates=list(2e3 + 1e-5 * x))
    other = emjax.fit(MODEL, data, restarts=3)
    expected = fitted.log_likelihood(series[0]) - 199 * np.log(1e3)
    assert other.log_likelihood(data).sum() == pytest.approx(expected.sum(), abs=0.02)
    own, scaled = (np.sort(each.params.emission.slopes[:, 0], 0) for each in (fitted, other))
    np.testing.assert_allclose(scaled, own * [1e8, 1], rtol=2e-3)


def test_saving_and_resuming(fitted, series, tmp_path):
    data = series[0]
    fitted.save(tmp_path / "model")
    np.testing.assert_allclose(emjax.load(tmp_path / "model").log_likelihood(data), fitted.log_likelihood(data), 1e-6)
    emjax.fit(MODEL, data, iterations=2, checkpoint=tmp_path / "run")
    resumed = emjax.fit(MODEL, data, iterations=4, tolerance=0, checkpoint=tmp_path / "run")
    assert resumed.history == emjax.fit(MODEL, data, iterations=4, tolerance=0).history
    with pytest.raises(InputError, match="its data differs"):
        emjax.fit(MODEL, data.with_covariates(data.covariates[::-1]), checkpoint=tmp_path / "run")


def test_samples_and_forecasts_follow_the_covariates_and_the_lags(fitted, series):
    model, data = replace(fitted, params=TRUE), series[0][:1]
    drawn = model.sample(3, 200, covariates=np.linspace(-2, 2, 200))
    residuals = np.concatenate([forward(TRUE, *pair)[2][1:] for pair in zip(*columns(drawn), strict=True)])
    assert abs(residuals.mean()) < 0.13 and abs(residuals.std() - 1) < 0.1

    (y,), (x,) = columns(data)
    (forecast,) = model.forecast(data, 2, covariates=np.array([2.0, -1.0]), paths=4000)
    first = forward(TRUE, y, x)[1][-1] @ transitions(TRUE, 2)
    np.testing.assert_allclose(forecast.probabilities, [first, first @ transitions(TRUE, -1)], atol=1e-4)
    means = emitted(TRUE, 2, y[-1]).mean()
    second = sum(first[k] * transitions(TRUE, -1)[k] @ emitted(TRUE, -1, means[k]).mean() for k in range(2))
    np.testing.assert_allclose(forecast.mean[:, 0], [first @ means, second], atol=0.12)
    assert (forecast.interval()[0] < forecast.mean).all()


@pytest.mark.parametrize("learner", [learners.online_em(), learners.marginal_likelihood(learners.FullBatch())])
def test_other_learners_climb_to_the_optimum(fitted, series, learner):
    data, best = series[0], fitted.log_likelihood(series[0]).sum()
    start = TRUE._replace(transition=emjax.LogitParams(np.zeros((2, 2)), np.zeros((2, 2, 1))))
    start = start._replace(emission=start.emission._replace(slopes=start.emission.slopes * 0.7))
    assert emjax.fit(MODEL, data, learner=learner, params=start).log_likelihood(data).sum() > best - 3


def test_hard_em_ends_at_least_squares_on_its_own_best_path(series):
    fitted = emjax.fit(MODEL, series[0], learner="hard-em", params=TRUE)
    (y, x), path = map(np.array, columns(series[0])), np.array(fitted.predict(series[0], decode="viterbi"))
    chosen = path[:, 1:] == 1
    design = np.column_stack([x[:, 1:][chosen], y[:, :-1][chosen], np.ones(chosen.sum())])
    expected = np.linalg.lstsq(design, y[:, 1:][chosen])[0]
    np.testing.assert_allclose(fitted.params.emission.slopes[1, 0], expected[:2], 1e-3)


def test_a_rule_and_a_few_labels_apply(series):
    data, states = series
    labels = [[int(state) if step % 40 == 5 else None for step, state in enumerate(own)] for own in 1 - states]
    rule = C.starts_with("1")
    fitted = emjax.fit(MODEL, data.with_labels(labels), learner="em", constraints=[rule])
    assert agreement(fitted, data, 1 - states) > 0.95
    assert [own[0] for own in fitted.predict(data)] == [1, 1, 1]


def test_with_labels_the_logits_are_logistic_regressions():
    sm = pytest.importorskip("statsmodels.api")
    random = np.random.default_rng(1)
    x = random.normal(50, 10, (300, 2))
    states = (random.random((300, 2)) < special.expit((x[:, :1] - 50) / 10)).astype(int)
    model = emjax.HMM(2, start=emjax.Logit(), transition=emjax.Logit(lag=1))
    params = emjax.fit(
        model, emjax.Dataset([["a", "b"]] * 300, states.tolist(), covariates=list(x)), learner="em"
    ).params
    for own, rows, step in ((params.start, slice(None), 0), (params.transition, states[:, 0] == 0, 1)):
        peer = sm.Logit(states[rows, step], sm.add_constant(x[rows, 0])).fit(disp=False)
        np.testing.assert_allclose([own.intercepts[0, 1], own.slopes[0, 1, 0]], peer.params, rtol=2e-3)


def test_a_stationary_start_weighs_the_first_steps():
    """In many short series the starts pull the transitions far from their own frequencies."""
    states = [[0, 0]] * 60 + [[0, 1]] * 30 + [[1, 0]] * 2 + [[1, 1]] * 8

    def loss(logits):
        leave, back = special.expit(logits)
        chances = [1 - leave, leave, back, 1 - back, back / (leave + back), leave / (leave + back)]
        return -np.log(chances) @ [60, 30, 2, 8, 90, 10]

    data = emjax.Dataset([["a", "b"]] * 100, states)
    params = emjax.fit(emjax.HMM(2, start="stationary", prior=0.0), data, learner="em", tolerance=1e-7).params
    np.testing.assert_allclose(
        params.transition[[0, 1], [1, 0]], special.expit(optimize.minimize(loss, [0, 0]).x), 0.01
    )
    np.testing.assert_allclose(params.start @ params.transition, params.start, 1e-5)


def test_shared_slopes_in_two_series_maximise_the_likelihood():
    random = np.random.default_rng(2)
    states, x = np.arange(200) // 100, random.normal(size=200)
    y = np.outer(x * (1 + states), [1, -2]) + random.normal(size=(200, 2)) @ [[1, 0.8], [0, 0.5]] * (
        1 + states[:, None]
    )
    data = emjax.Dataset(y, states, covariates=x)
    own = emjax.fit(emjax.HMM(2, emjax.Regression(shared="slopes")), data, learner="em", tolerance=1e-7).params.emission

    def loss(slopes):
        return sum(np.linalg.slogdet(np.cov((y - np.outer(x, slopes))[states == k].T))[1] for k in range(2))

    np.testing.assert_allclose(own.slopes[..., 0], [optimize.minimize(loss, [1, -2]).x] * 2, 5e-3)


def test_the_command_takes_a_table_to_a_summary(fitted, series, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    emjax.write(series[0], "series.csv")
    cli.main(
        [
            "fit",
            "series.csv",
            "--out",
            "model",
            "--states",
            "2",
            "--lags",
            "1",
            "--covariates",
            "c1",
            "--transitions-on",
            "c1",
        ]
    )
    read = emjax.read("series.csv", covariates="c1")
    assert emjax.load("model").log_likelihood(read).sum() == pytest.approx(
        fitted.log_likelihood(series[0]).sum(), abs=0.3
    )
    cli.main(["summary", "model", "series.csv"])
    assert "transition.c1[0->1]" in capsys.readouterr().out
    (tmp_path / "gap.csv").write_text("x1,c1\n1.5,2\n2.5,\n")
    with pytest.raises(SystemExit, match=r"gap\.csv.*token 2: the covariate 'c1' is missing"):
        cli.main(["predict", "model", "gap.csv"])


def test_the_plot_shows_the_sorted_residuals(fitted, series):
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    x, y = emjax.plots.pseudo_residuals(fitted, series[0], axes).lines[0].get_data()
    assert y[-1] == np.nanmax(fitted.pseudo_residuals(series[0])) and np.median(abs(x - y)) < 0.1


@pytest.mark.parametrize(
    ("settings", "labels", "reason"),
    [
        ({"end": True}, None, "a chain that ends"),
        ({"transition": emjax.Logit()}, None, "depend on covariates"),
        ({"states": None}, [["B-X", "I-X", "O"]], "begin inside a span"),
    ],
)
def test_a_stationary_start_is_refused_where_it_means_nothing(settings, labels, reason):
    with pytest.raises(InputError, match=reason):
        model = emjax.HMM(**{"states": 2, "start": "stationary"} | settings)
        model.prepare(emjax.Dataset([[0.1, 0.5, 0.2]], labels, covariates=[[1, 2, 3]]))


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: emjax.Product([part])], ids=["alone", "in a product"])
def test_a_forecast_follows_the_lags_of_one_column_among_several(wrap):
    data = emjax.Dataset(np.column_stack([np.ones(20), np.cos(np.arange(20)), np.zeros(20)]))
    halving = emjax.RegressionParams([[0.0]], [[[0.5]]], [[[1e-8]]])
    model = emjax.HMM(1, wrap(emjax.Regression(lags=1, columns=[1]))).prepare(data)
    params = emjax.HMMParams(np.ones(1), np.ones((1, 1)), halving if model.emission.columns else (halving,))
    (forecast,) = emjax.Fitted(model, params).forecast(data, 3, paths=2)
    np.testing.assert_allclose(forecast.mean[:, -1], np.cos(19) / np.array([2, 4, 8]), atol=1e-3)
    with pytest.raises(InputError, match=r"a share such as 0\.95"):
        forecast.interval(95)


def test_a_forecast_needs_only_the_covariates_that_are_read_and_no_name_hides_a_parameter(series):
    y, x = columns(series[0])
    data = emjax.Dataset(y, covariates=[pd.DataFrame({"unread": own**2, "intercept": own}) for own in x])
    model = MODEL.replace(emission=emjax.Regression(1, covariates="intercept"), transition=emjax.Logit("intercept"))
    named = emjax.Fitted(model := model.prepare(data), TRUE)
    ahead = pd.DataFrame({"intercept": [2.0, -1.0]})
    own = named.forecast(data, 2, covariates=ahead, paths=1)[0].probabilities
    np.testing.assert_allclose(own[0], forward(TRUE, y[0], x[0])[1][-1] @ transitions(TRUE, 2), atol=1e-4)
    estimates = model.emission.estimates(model.working(TRUE).emission, ["y"])
    np.testing.assert_allclose(
        [estimates["y.intercept"], estimates["y.slope(intercept)"]], [[0, 4], [1, -0.5]], atol=1e-5
    )
