"""Published values, and inputs on which other libraries' HMMs have gone wrong."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

import emjax
from emjax import HMM, Categorical, Dataset, Gaussian, GaussianParams, HMMParams, InputError, Poisson
from emjax.demo import corpus
from experiments.corpora import EARTHQUAKES, with_scattered_labels

ICE_CREAMS = np.array([int(count) - 1 for count in "233232322313311121113121112332322"])
UMBRELLA = HMMParams([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], [[0.9, 0.2], [0.1, 0.8]])


def likelihoods(fitted):
    return np.array([line.data_term for line in fitted.history])


def test_eisners_ice_creams():
    start = HMMParams([0.5, 0.5], [[0.8, 0.1], [0.1, 0.8]], [[0.7, 0.1], [0.2, 0.2], [0.1, 0.7]], end=[0.1, 0.1])
    model = HMM(2, Categorical(prior=0), prior=0, end=True)
    fitted = emjax.fit(model, Dataset(ICE_CREAMS), params=start, iterations=11, tolerance=0)
    assert_allclose(likelihoods(fitted)[[0, 1, 2, 10]], [-41.537818, -36.742293, -35.957688, -35.334272], atol=1e-4)


@pytest.mark.parametrize(
    ("rates", "expected", "final_rates"),
    [
        ([10, 30], [-413.27542, -343.76023, -341.87870], [15.421, 26.018]),
        ([10, 20, 30], [-342.90781, -332.12143, -328.52748], [13.134, 19.713, 29.710]),
    ],
)
def test_earthquakes(rates, expected, final_rates):
    states = len(rates)
    start = HMMParams(np.ones(states) / states, 0.1 + (1 - 0.1 * states) * np.eye(states), np.array(rates)[:, None])
    model = HMM(states, Poisson(prior=0), prior=0)
    fitted = emjax.fit(model, Dataset(EARTHQUAKES), params=start, iterations=51, tolerance=0)
    assert_allclose(likelihoods(fitted)[[0, 1, 50]], expected, atol=3e-4)
    assert_allclose(fitted.params.emission[:, 0], final_rates, atol=2e-3)


def test_a_missing_observation_and_a_known_label():
    fitted = emjax.fit(HMM(2), Dataset([[0, 1]]), params=UMBRELLA, iterations=0)
    data = Dataset([[0, None, 1], [0, 0, 1, 0, 0], []], [None, [None, None, 0, None, None], None])
    assert_allclose(fitted.log_likelihood(data), [-1.478848, -4.551836, 0], atol=1e-5)
    assert_allclose(fitted.posterior(data)[1].marginals().unary[:, 0], [0.899412, 0.94644, 1, 0.94644, 0.899412], 1e-5)
    assert [len(structure.argmax()) for structure in fitted.posterior(data)] == [3, 5, 0]


def test_underflow_does_not_pick_the_wrong_path():
    start = HMMParams([1, 0], np.eye(2), GaussianParams([[0], [40]], [[1], [1]]))
    data = Dataset([[0.0, 40.0]])
    fitted = emjax.fit(HMM(2), data, params=start, iterations=0)
    assert_allclose(fitted.log_likelihood(data), -801.837877, rtol=1e-6)
    assert fitted.predict(data) == fitted.predict(data, decode="viterbi") == [[0, 0]]


@pytest.mark.parametrize("learner", [emjax.learners.em(), emjax.learners.hard_em()])
def test_impossible_evidence_names_the_example(learner):
    start, data = HMMParams([1, 0], np.eye(2), np.eye(2)), Dataset([[0, 0], [0], [0, 1], [0]])
    with pytest.raises(InputError, match="example 2: impossible"):
        emjax.fit(HMM(2), data, learner=learner, params=start)


@pytest.mark.parametrize("decode", ["marginal", "viterbi"])
def test_an_impossible_example_is_not_given_labels(decode):
    fitted = emjax.fit(HMM(2), Dataset([[0, 1]]), params=HMMParams([1, 0], np.eye(2), np.eye(2)), iterations=0)
    with pytest.raises(InputError, match="example 1: impossible"):
        fitted.predict([[0, 0], [0, 1]], decode=decode)


@pytest.mark.parametrize("prior", [0, 0.1])
def test_a_state_nobody_visits(prior):
    start = HMMParams(np.ones(3) / 3, np.ones((3, 3)) / 3, GaussianParams([[0], [5], [1e6]], np.ones((3, 1))))
    fitted = emjax.fit(HMM(3, prior=prior), Dataset([[0, 0.1, 5, 5.1]]), params=start)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted.params))
    assert_allclose(fitted.params.transition.sum(1), 1, rtol=1e-6)
    assert_allclose(fitted.params.emission.means[:, 0], [0.05, 5.05, 1e6], rtol=1e-5)


def test_variances_do_not_collapse_in_any_units():
    values = np.array([5.0] * 50 + [1, 2, 3, 4])
    fits = [emjax.fit(HMM(2), Dataset(values * scale)) for scale in (1, 1e-6)]
    assert [fitted.stop_reason for fitted in fits] == ["converged"] * 2
    assert_allclose(fits[1].params.emission.covariances, fits[0].params.emission.covariances * 1e-12, rtol=0.05)


def test_collinear_and_constant_columns_stay_finite():
    column = np.random.default_rng(0).normal(size=200).cumsum()
    data = Dataset(np.column_stack([column, 3 * column, np.full(200, 7)]))
    fitted = emjax.fit(HMM(2, Gaussian("full")), data, iterations=10, tolerance=0)
    assert fitted.stop_reason == "iteration limit"
    assert np.isfinite(fitted.log_likelihood(data)).all()


def test_moments_do_not_cancel():
    fitted = emjax.fit(HMM(1), Dataset(np.array([9999, 10000, 10001], "float32")))
    assert_allclose(jax.tree.leaves(fitted.params.emission), [[[10000]], [[2 / 3]]], rtol=1e-4)


def test_states_far_apart_keep_their_own_variances():
    values = np.random.default_rng(0).normal(size=(2, 500)) + np.array([[0], [1e4]])
    fitted = emjax.fit(HMM(2), Dataset(values.ravel()))
    assert_allclose(np.sort(fitted.params.emission.covariances[:, 0]), np.sort(values.var(1)), rtol=1e-3)


def test_large_counts_do_not_cancel():
    counts, rates = np.array([[1_000_000], [1_001_000], [0], [7]]), np.array([[1_000_500.0], [3.0]])
    scores = Poisson().log_prob(jax.numpy.asarray(rates), jax.numpy.asarray(counts, float))
    assert_allclose(scores, poisson.logpmf(counts, rates.T), rtol=1e-4)


def test_an_unseen_word():
    data = Dataset([["the", "dog", "runs"], ["the", "cat", "runs"]], [["D", "N", "V"]] * 2)
    assert emjax.fit(HMM(), data).predict([["the", "yak", "runs"]]) == [["D", "N", "V"]]


def test_unseen_words_are_told_apart_by_ending_and_shape():
    known = {"V": "walking talking eating", "N": "station nation lotion", "P": "Oslo Lima Kyiv", "C": "12 305 7"}
    pairs = [(word, tag) for tag, words in known.items() for word in words.split()]
    fitted = emjax.fit(HMM(), Dataset([[word] for word, _ in pairs], [[tag] for _, tag in pairs]))
    assert fitted.predict([["jumping"], ["mention"], ["Αθήνα"], ["1999"]]) == [["V"], ["N"], ["P"], ["C"]]


@pytest.mark.parametrize("symbol", [7, -1, 1.5])
def test_a_symbol_out_of_range(symbol):
    with pytest.raises(InputError, match=rf"example 1, token 2: {symbol} is not an id from 0 to 3"):
        emjax.fit(HMM(2, Categorical(4)), Dataset([[0, 1], [2, 3, symbol]]))


def test_the_start_is_not_symmetric():
    data = Dataset(["abc" * 20, "xy" * 20])
    assert all(emjax.fit(HMM(2), data, seed=seed).log_likelihood(data).sum() > -140 for seed in range(10))


@pytest.mark.parametrize("model", [HMM(), None])
def test_plain_text_does_not_ruin_a_good_tagger(model):
    everything = Dataset(*corpus(4000))
    labelled, plain, test = everything[:1000], everything[1000:3000].with_labels(None), everything[3000:]
    alone, both = (emjax.fit(model, data).evaluate(test)["accuracy"] for data in (labelled, labelled + plain))
    assert both >= alone > 0.85


def test_plain_text_helps_a_few_labels_even_if_they_miss_a_tag():
    everything = Dataset(*corpus(2000))
    model, test = HMM(labels=[*everything.label_names, "INTJ"]), everything[1500:]
    alone, both = (emjax.fit(model, everything[:10] + everything[10:end].with_labels(None)) for end in (10, 1500))
    assert both.evaluate(test)["accuracy"] > alone.evaluate(test)["accuracy"] + 0.05


def test_em_does_not_drift_away_from_scattered_labels():
    data = Dataset(*corpus(1500))
    fitted = emjax.fit(HMM(), with_scattered_labels(data, 0.1, seed=0))
    assert fitted.evaluate(data)["accuracy"] > 0.9


def test_a_count_does_not_stop_at_two_to_the_24():
    posteriors, ids = jax.numpy.ones((20_000_000, 1)), jax.numpy.zeros(20_000_000, int)
    assert_allclose(jax.jit(Categorical(2).statistics)(np.ones((2, 1)), ids, posteriors), [[2e7], [0]], rtol=1e-6)


def test_chance_hardly_moves_the_start_of_a_frequent_word_unless_two_states_start_alike():
    data = Dataset([["a", "b", "a"]] * 200, dictionary={"a": ["X", "Y"], "b": ["X"]})

    def spread(model):
        first, second = (emjax.fit(model, data, iterations=0, seed=seed).params.emission[0] for seed in (0, 1))
        return np.abs(first - second).max()

    assert spread(emjax.HMM()) < 0.02 < spread(emjax.HMM(substates=2))
