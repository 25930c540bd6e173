"""Starts, priors, fixed parameters, missing values and sampling."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import emjax
from emjax import HMM, Categorical, Dataset, Gaussian, GaussianParams, HMMParams, InputError, MixtureParams, metrics
from emjax.demo import corpus

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
SOURCES = {
    "categorical": (Categorical(3), np.array([[0.8, 0.1], [0.1, 0.1], [0.1, 0.8]]), [[0, 1, 2]]),
    "bernoulli": (emjax.Bernoulli(), np.array([[0.9, 0.1, 0.8], [0.1, 0.7, 0.2]]), [[[0, 1, 0]]]),
    "multinomial": (emjax.Multinomial(), np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]), [[[2, 2, 2]]]),
    "full": (Gaussian("full"), GaussianParams([[0, 0], [4, 1]], [[[1, 0.6], [0.6, 1]], np.eye(2) / 2]), [[[0.0, 1]]]),
    "mixture": (
        emjax.Mixture(2),
        MixtureParams([[0.3, 0.7], [0.5, 0.5]], GaussianParams([[0], [4], [20], [24]], np.full((4, 1), 0.5))),
        [[0.0]],
    ),
    "product": (
        emjax.Product([Gaussian("spherical", columns=[1]), emjax.Poisson(columns=[0])]),
        (GaussianParams([[0], [3]], [1, 0.5]), np.array([[1], [4]])),
        [[[0, 0.5]]],
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_em_from_its_own_start_recovers_the_model_that_it_samples(name):
    emission, params, shape = SOURCES[name]
    truth = emjax.fit(HMM(2, emission), Dataset(shape), params=HMMParams([0.5, 0.5], STICKY, params), iterations=0)
    data = truth.sample(40, 100).with_labels(None)
    fitted = emjax.fit(HMM(2, emission), data, tolerance=1e-6)
    assert fitted.stop_reason == "converged"
    assert 0 < fitted.log_likelihood(data).sum() - truth.log_likelihood(data).sum() < 20
    assert_allclose(np.sort(np.diag(fitted.params.transition)), [0.8, 0.9], atol=0.04)


def test_samples_stop_as_the_end_probabilities_say():
    params = HMMParams([1, 0], [[0.5, 0.5], [0, 0.75]], np.eye(2), end=[0, 0.25])
    drawn = emjax.fit(HMM(2, end=True), Dataset([[0, 1]]), params=params, iterations=0).sample(2000, 60)
    assert_allclose(drawn.lengths.mean(), 2 + 4, rtol=0.05)
    assert all(labels[0] == 0 and labels[-1] == 1 for labels in drawn.labels())


def test_priors_are_pseudo_counts():
    fitted = emjax.fit(
        HMM(emission=Categorical(prior=1), prior=1), Dataset([[0, 0, 1]], [["a", "a", "b"]], weights=[2])
    )
    assert_allclose(fitted.params.start, [3 / 4, 1 / 4])
    assert_allclose(fitted.params.transition, [[3 / 6, 3 / 6], [1 / 2, 1 / 2]])
    assert_allclose(fitted.params.emission, [[4.5 / 5, 0.5 / 3], [0.5 / 5, 2.5 / 3]], rtol=1e-6)


def test_fixed_parameters_and_structural_zeros_stay():
    gaussian = GaussianParams(np.array([[0.0], [1.0]]), np.ones((2, 1)))
    start = HMMParams(np.array([0.5, 0.5]), np.array([[0.5, 0.25], [0, 0.5]]), gaussian, np.array([0.25, 0.5]))
    data = Dataset([[0.5, 0.0, 3.0, 2.0]], [[0, 0, 1, 1]])
    params = emjax.fit(HMM(2, Gaussian(fixed="means"), end=True, fixed=["start", "end"]), data, params=start).params
    assert_array_equal([params.start, params.end, params.emission.means[:, 0]], [start.start, start.end, [0, 1]])
    assert_allclose(params.transition, [[0.375, 0.375], [0, 0.5]], rtol=1e-6)
    assert_allclose(params.emission.covariances[:, 0], [0.125, 2.5], rtol=1e-3)


def test_one_missing_dimension_is_summed_out():
    start = HMMParams([1], [[1]], GaussianParams([[0, 0]], [[1, 4]]))
    data = Dataset([[[1.0, None], [3.0, 2.0], None]])
    fitted = emjax.fit(HMM(1), data, params=start, iterations=1)
    assert_allclose(fitted.history[0].data_term, norm.logpdf([1, 3]).sum() + norm.logpdf(2, scale=2), rtol=1e-6)
    assert_allclose(fitted.params.emission.means, [[2, 2]])


def test_a_few_labels_name_the_clusters_and_the_rest_are_found():
    random = np.random.default_rng(0)
    states = np.repeat(random.integers(3, size=60), 50)
    labels = np.full(len(states), -1)
    labels[[(states == 2).argmax(), (states == 0).argmax()]] = 2, 0
    data = Dataset(5 * states + random.normal(size=len(states)), labels)
    for seed in range(3):
        assert (emjax.fit(HMM(3), data, seed=seed).predict(data)[0] == states).mean() > 0.99


def test_one_labelled_word_does_not_spoil_the_clusters():
    data = Dataset(*corpus(1500))
    seeded = data.with_labels([[data.labels()[0][0]] + [None] * (data.lengths[0] - 1)] + [None] * 1499)
    assert metrics.many_to_one(emjax.fit(HMM(labels=data.label_names), seeded).predict(data), data.labels()) > 0.7


def test_measurements_that_came_as_text_are_numbers():
    values = np.random.default_rng(0).normal(size=400) + np.repeat([0, 5], 200)
    text = values.astype(str).tolist()
    fitted = emjax.fit(None, Dataset([text[190:210], text], [["low"] * 10 + ["high"] * 10, None]))
    assert_allclose(fitted.params.emission.means[:, 0], [5, 0], atol=0.15)


def test_substates_learn_what_one_state_cannot():
    data = Dataset(["xxx" * 8] * 4, ["AAB" * 8] * 4)
    plain, split = (emjax.fit(HMM(substates=count), data, restarts=3, tolerance=0) for count in (1, 2))
    assert split.predict(["x" * 24]) == [list("AAB" * 8)] != plain.predict(["x" * 24])
    assert split.marginals(["xx"])[0].shape == (2, 2)


def test_a_dictionary_holds_in_training_and_in_prediction():
    tokens, tags = corpus(600)
    dictionary = {}
    for word, tag in zip(sum(tokens, []), sum(tags, []), strict=True):  # noqa: RUF017
        dictionary.setdefault(word, set()).add(tag)
    fitted = emjax.fit(HMM(), Dataset(tokens, dictionary=dictionary))
    predicted = Dataset(tokens, fitted.predict(tokens))
    assert all(tag in dictionary[word] for word, tag in predicted.words().zip(predicted.annotations).values)
    assert fitted.evaluate(Dataset(tokens, tags))["accuracy"] > 0.95


@pytest.mark.parametrize("emission", [Categorical(), emjax.LogLinear()])
def test_plain_text_alone_gives_clusters_like_the_tags(emission):
    data = Dataset(*corpus(1500))
    fitted = emjax.fit(HMM(6, emission), data.with_labels(None), iterations=10)
    assert fitted.evaluate(data)["many-to-one"] > 0.7
    assert (np.diff([line.objective for line in fitted.history]) > 0).all()


def test_a_warm_start_learns_new_words():
    first = emjax.fit(HMM(), Dataset([["the", "dog", "runs"]] * 3, [["D", "N", "V"]] * 3))
    second = emjax.fit(first, Dataset([["the", "yak", "runs"]] * 5))
    assert second.model.emission.vocabulary == ["the", "dog", "runs", "yak"]
    with pytest.raises(InputError, match="a list of tokens"):
        second.predict(["the", "yak"])
    assert second.params.emission[3, second.labels.index("N")] > 0.8


@pytest.mark.parametrize(
    ("model", "data", "params", "message"),
    [
        (HMM(), Dataset(["ab"]), None, "give the number of states"),
        (HMM(1), Dataset(["ab"], ["AB"]), None, "too few"),
        (HMM(5000), Dataset(["ab"]), None, "past the limit"),
        (HMM(2), Dataset([[0, 1]], [[0, 2]]), None, "example 0, token 1: unknown label '2'"),
        (HMM(labels=["NOUN", "X"]), Dataset(["a"], [["NUON"]]), None, "did you mean 'NOUN'"),
        (HMM(2, emjax.Poisson()), Dataset([[1, 2], [-1]]), None, "example 1, token 0: -1.0 is not a count"),
        (HMM(2, emjax.Bernoulli()), Dataset([[1, 2]]), None, "token 1: 2.0 is not 0 or 1"),
        (HMM(2, Gaussian()), Dataset([["1.5", "x"]]), None, r"token 1 \('x'\): not a number"),
        (HMM(2, Gaussian("full")), Dataset([[[1.0, None]]]), None, "partly missing"),
        (HMM(2), Dataset([[0, 1]]), HMMParams([1, 0], np.ones((2, 2)), np.eye(2)), "transition must be probab"),
        (HMM(2), Dataset([[0, 2]]), HMMParams([1, 0], np.eye(2), np.eye(2, 3)), r"emission has shape \(2, 3\)"),
        (HMM(1), Dataset([[0.5]]), HMMParams([1], [[1]], GaussianParams([[0]], [[0]])), "must be positive"),
        (HMM(2), Dataset([[], []]), None, "no tokens"),
    ],
)
def test_bad_settings_and_data_are_named(model, data, params, message):
    with pytest.raises(InputError, match=message):
        emjax.fit(model, data, params=params)


def test_new_data_of_another_width_is_refused():
    fitted = emjax.fit(HMM(1), Dataset([[[0.5, 1.0], [1.5, 2.0]]]))
    with pytest.raises(InputError, match="1 dimension"):
        fitted.predict([[0.5]])


class Laplace(emjax.Emission):
    """It has no M-step of its own."""

    def init(self, key, start):
        return {"centre": jax.numpy.array([-1.0, 1.0]), "log_scale": jax.numpy.zeros(2)}

    def log_prob(self, params, tokens):
        return -abs(tokens - params["centre"]) * jax.numpy.exp(-params["log_scale"]) - params["log_scale"] - np.log(2)


def test_an_emission_without_a_formula_is_trained_by_gradient_beside_closed_form_transitions():
    random = np.random.default_rng(0)
    states = np.repeat(np.arange(40) % 2, 25)
    values = np.where(states, 6 + random.laplace(0, 0.5, 1000), random.laplace(0, 1, 1000))
    fitted = emjax.fit(HMM(2, Laplace()), Dataset(values))
    medians = [np.median(values[states == state]) for state in (0, 1)]
    assert_allclose(fitted.params.emission["centre"], medians, atol=0.05)
    assert_allclose(np.exp(fitted.params.emission["log_scale"]), [1, 0.5], rtol=0.12)
    assert_allclose(np.diag(fitted.params.transition), 0.96, atol=0.005)


@pytest.mark.parametrize("order", [1, -1])
def test_the_factors_of_a_product_may_come_in_any_order(order):
    data, factors = Dataset([["The", "dog"]], ["DN"]), [emjax.LogLinear(), emjax.Categorical(view="shape")]
    features, shapes = emjax.fit(HMM(emission=emjax.Product(factors[::order])), data, iterations=0).params.emission[
        ::order
    ]
    assert np.argmax(features.probabilities, 0).tolist() == np.argmax(shapes, 0).tolist() == [0, 1]
