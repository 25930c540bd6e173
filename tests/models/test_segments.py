"""Models of segments, on data in which only lengths or whole phrases tell the labels apart."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emjax
from emjax import InputError
from emjax import constraints as C
from emjax.models.segments import likeliest_durations


def regimes(count=20, steps=32):
    """Two states that last about 3 and 7 steps, seen through much noise."""
    random = np.random.default_rng(0)
    states = [
        np.repeat([0, 1] * steps, random.binomial(2, 0.5, 2 * steps) + [2, 6] * steps)[:steps] for _ in range(count)
    ]
    return emjax.Dataset([1.5 * own + random.normal(size=steps) for own in states], states)


@pytest.mark.parametrize(
    ("family", "truth"),
    [("poisson", stats.poisson(9)), ("negative-binomial", stats.nbinom(4, 0.3)), ("free", stats.randint(0, 12))],
)
def test_a_cut_off_distribution_is_its_own_estimate(family, truth):
    counts = truth.pmf(np.arange(12, dtype=np.float32))[None].astype(np.float32)
    assert_allclose(np.exp(likeliest_durations(family, 50 * counts)), counts / counts.sum(), rtol=1e-3)


def test_the_likelihood_and_an_iteration_are_those_of_enumeration():
    values, start, duration = [0, 2, 1, 3], np.array([0.3, 0.7]), np.array([[0.2, 0.5, 0.3], [0.6, 0.3, 0.1]])
    model = emjax.SemiMarkovHMM(2, emjax.Poisson(), duration="free", longest=3, prior=0)
    data = emjax.Dataset(np.array(values))
    params = emjax.fit(model, data, iterations=0).params
    params = params._replace(start=start, log_duration=np.log(duration), emission=np.array([[1.0], [2.5]]))
    total, counts = 0, np.zeros((2, 3))
    for first, number in itertools.product(range(2), range(1, 5)):
        for lengths in itertools.product(range(1, 4), repeat=number):
            if sum(lengths[:-1]) < 4 <= sum(lengths):  # the last may run on
                states, extra = (first + np.arange(number)) % 2, np.array(lengths) - 1
                emitted = stats.poisson(np.array([1, 2.5])[states.repeat(lengths)[:4]]).pmf(values).prod()
                total += (chance := start[first] * duration[states, extra].prod() * emitted)
                np.add.at(counts, (states, extra), chance)
    fitted = emjax.fit(model, data, params=params, iterations=1)
    assert_allclose(fitted.history[0].data_term, np.log(total), rtol=1e-5)
    assert_allclose(np.exp(fitted.params.log_duration), counts / counts.sum(1, keepdims=True), atol=1e-4)


def test_durations_are_learned_from_some_labels_and_saved(tmp_path):
    gold, random = regimes(), np.random.default_rng(1)
    data = gold.with_labels([[label if random.random() < 0.2 else None for label in own] for own in gold.labels()])
    fitted = emjax.fit(emjax.SemiMarkovHMM(duration="free", longest=10), data, learner="em", iterations=15)
    assert fitted.stop_reason in ("converged", "iteration limit")
    assert np.argmax(fitted.params.log_duration, 1).tolist() == [2, 6]
    assert fitted.evaluate(gold)["accuracy"] > 0.9  # one step alone gives 0.8
    fitted.save(tmp_path)
    assert emjax.load(tmp_path).predict(gold) == fitted.predict(gold)
    assert {own[0] for own in fitted.with_constraints(C.starts_with("1")).predict(gold)} == {1}
    runs = [
        len(list(run)) for own in fitted.sample(8, 32).labels() for label, run in itertools.groupby(own) if not label
    ]
    assert 2.5 < np.mean(runs) < 3.5


def test_a_label_that_outlasts_the_longest_segment_is_named():
    with pytest.raises(InputError, match=r"example 0, token 1.*lasts 3 steps, but `longest` is 2"):
        emjax.fit(emjax.SemiMarkovHMM(longest=2), emjax.Dataset([list("abcd")], [list("xyyy")]))
    ignored = emjax.Dataset([list("abcd"), list("ab")], [list("xyyy"), list("xy")], weights=[0, 1])
    assert emjax.SemiMarkovHMM(longest=2).prepare(ignored).longest == 2


def test_stays_that_would_not_fit_in_memory_are_refused():
    states = np.arange(2).repeat(10_000)
    with pytest.raises(InputError, match="example 0: 20,000 steps with stays of up to 20,000"):
        emjax.SemiMarkovHMM().prepare(emjax.Dataset(states + 0.5, states))


def test_samples_with_lags_keep_the_durations():
    model = emjax.SemiMarkovHMM(2, emjax.Regression(lags=1), duration="free", longest=3)
    model = model.prepare(emjax.Dataset([[0.5, 1.5, 4.0]]))
    emission = emjax.RegressionParams([[0.0], [5]], np.zeros((2, 1, 1)), np.ones((2, 1, 1)))
    lengths = np.log([[1e-9, 1, 1e-9], [1e-9, 1e-9, 1]])
    params = emjax.SemiMarkovHMMParams(np.array([1.0, 0]), 1 - np.eye(2), emission, log_duration=lengths)
    assert emjax.Fitted(model, params).sample(2, 8).labels() == [[0, 0, 1, 1, 1, 0, 0, 1]] * 2


def test_what_only_a_plain_hmm_offers_is_refused():
    with pytest.raises(InputError, match="no covariates"):
        emjax.fit(emjax.SemiMarkovHMM(transition=emjax.Logit()), regimes())
    fitted = emjax.fit(emjax.SemiMarkovHMM(duration="free", longest=10), regimes(), learner="em", iterations=0)
    with pytest.raises(InputError, match="no filtered states"):
        fitted.forecast(regimes(), 1)
    with pytest.raises(InputError, match="would ignore the durations"):
        fitted.summary(regimes())


def test_a_crf_finds_listed_phrases_whose_words_it_never_saw(tmp_path):
    random, sentences, labels, gazetteer = np.random.default_rng(0), [], [], {}
    for number in range(40):
        words, first, length = (
            [f"w{number}x{n}" for n in random.permutation(6)],
            random.integers(4),
            random.integers(1, 4),
        )
        gazetteer[" ".join(words[first : first + length]).upper()] = {"place"}
        sentences.append(words)
        labels.append((["O"] * first + ["B-LOC"] + ["I-LOC"] * (length - 1) + ["O"] * 6)[:6])
    train = emjax.Dataset(sentences[:30], [[*own[:2], None, *own[3:]] for own in labels[:30]])
    blind = emjax.Features(templates=["shape"])  # which is the same for every word
    fitted = emjax.fit(emjax.SemiMarkovCRF(encoder=blind, gazetteer=gazetteer, longest=3), train)
    fitted.save(tmp_path)
    assert emjax.load(tmp_path).predict(sentences[30:]) == labels[30:]


def test_a_function_gives_features_to_every_span_within_an_example():
    data = emjax.Dataset([["a", "b"], ["a", "a"]], [["x", "y"], None])
    model = emjax.SemiMarkovCRF(longest=2, span_features=lambda words: ["".join(words)]).prepare(data)
    bits = np.unpackbits(model.encode(data)[0], axis=-1)
    found = [(last, length + 1, model.span_names[name]) for last, length, name in np.argwhere(bits)]
    assert found == [(0, 1, "a"), (1, 1, "b"), (1, 2, "ab"), (2, 1, "a"), (3, 1, "a"), (3, 2, "aa")]


def test_the_features_of_a_span_may_be_a_dict_or_none():
    def features(words):
        return {"first": words[0], "pair": len(words) == 2, "never": False} if words[0] == "a" else None

    model = emjax.SemiMarkovCRF(span_features=features).prepare(emjax.Dataset([["a", "b"]], [["x", "y"]]))
    assert model.span_names == ("first:a", "pair")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gazetteer": ["New York"]}, "gives each phrase a set of kinds"),
        ({"gazetteer": {("New", "York"): {"city"}}}, "gives each phrase a set of kinds"),
        ({"span_features": lambda words: {"length": len(words)}}, "token 1 .* failed on .* as a string"),
    ],
)
def test_features_of_spans_in_the_wrong_form_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        emjax.SemiMarkovCRF(**settings).prepare(emjax.Dataset([["a", "b"]], [["x", "y"]]))


def test_blended_durations_are_reported_as_distributions():
    fitted = emjax.fit(emjax.SemiMarkovHMM(duration="free", longest=10), regimes(), learner="em", iterations=0)
    blended = fitted.model.reported(fitted.params._replace(log_duration=fitted.params.log_duration - 0.5))
    assert_allclose(np.exp(blended.log_duration).sum(1), 1, rtol=1e-5)
