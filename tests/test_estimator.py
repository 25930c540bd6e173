"""The estimator among scikit-learn's tools."""

import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import emjax
from emjax import HMM, Dataset, InputError, learners
from emjax import constraints as C
from emjax.estimator import Estimator
from emjax.heuristics import Gazetteer

RANDOM = np.random.default_rng(0)
STATES = [np.repeat(RANDOM.permutation(2), RANDOM.integers(4, 9, 2)) for _ in range(12)]
X = [RANDOM.normal(np.outer(states, [3, 0]), 1) for states in STATES]
Y = [["high" if state else "low" for state in states] for states in STATES]
PARTIAL = [None if number % 3 == 0 else [labels[0], None, *labels[2:]] for number, labels in enumerate(Y)]


def test_it_gives_what_fit_gives():
    weights = np.arange(12.0)
    estimator, fitted = Estimator().fit(X, PARTIAL, weights), emjax.fit(None, Dataset(X, PARTIAL, weights=weights))
    assert estimator.predict(X) == fitted.predict(X)
    assert_allclose(np.concatenate(estimator.predict_proba(X)), np.concatenate(fitted.marginals(X)), atol=1e-6)
    assert [estimator.classes_[each.argmax(1)].tolist() for each in estimator.predict_proba(X)] == estimator.predict(X)
    assert estimator.score(X, Y) == np.mean(np.concatenate(estimator.predict(X)) == np.concatenate(Y)) > 0.9


@pytest.mark.parametrize("labels", [Y, PARTIAL])
def test_cross_validation_scores_each_fold_by_the_labels_that_it_has(labels):
    data = Dataset(X, labels)
    expected = [
        emjax.fit(None, train).evaluate(test)["accuracy"]
        for test, train in [(data[:6], data[6:]), (data[6:], data[:6])]
    ]
    for arguments in ((X, labels), (pd.Series(X), pd.Series(labels)), (data,)):
        assert cross_val_score(Estimator(), *arguments, cv=2, error_score="raise").tolist() == expected


def test_a_search_without_labels_finds_the_number_of_states():
    search = GridSearchCV(Estimator(HMM()), {"model__states": [1, 2]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {"model__states": 2}
    assert search.score(X) == pytest.approx(search.best_estimator_.fitted_.log_likelihood(X).sum() / sum(map(len, X)))


def test_a_fold_without_labels_gets_no_likelihood_among_accuracies():
    with pytest.raises(InputError, match="no labels"):
        Estimator().fit(X, Y).score(X[:2], [None, None])


def test_parameters_reach_into_the_model_and_the_learner():
    first = Estimator(learner=learners.em(learners.Minibatch()), constraints=[C.single_run()])
    second = clone(first).set_params(model__emission__prior=2, learner__m_step__l2=3, model=HMM(2, emjax.Gaussian()))
    assert (second.model.emission.prior, second.learner.m_step.l2, second.constraints) == (2, 3, [C.single_run()])
    assert second.get_params()["model__emission__prior"] == 2
    assert (first.model, first.learner.m_step.l2) == (None, None)
    assert "model=HMM(states=2, emission=Gaussian(prior=2))" in repr(second)
    with pytest.raises(InputError, match="did you mean 'model__states'"):
        second.set_params(model__state=3)
    with pytest.raises(NotFittedError):
        second.predict(X)


def test_it_pickles_after_its_heuristics_have_run():
    tokens = [["take", "aspirin"], ["take", "heparin"]]
    estimator = Estimator("majority-vote", heuristics=[Gazetteer("drugs", {"Drug": ["aspirin"]})]).fit(tokens)
    copy = pickle.loads(pickle.dumps(estimator))
    assert copy.predict(tokens) == clone(copy).fit(tokens).predict(tokens) == [["O", "B-Drug"], ["O", "O"]]


def test_a_pipeline_of_data_frames_matches_columns_by_name():
    frames = [pd.DataFrame(steps, columns=["light", "noise"]) for steps in X]
    pipeline = make_pipeline(FunctionTransformer(lambda frames: [-frame for frame in frames]), Estimator()).fit(
        frames, Y
    )
    assert pipeline.score([frame[["noise", "light"]] for frame in frames], Y) == pipeline.score(frames, Y) > 0.9


def test_without_scikit_learn_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "emjax.estimator")
    with pytest.raises(ImportError, match=r"emjax\[sklearn\]"):
        importlib.import_module("emjax.estimator")


def test_a_score_is_of_clusters_only_if_nothing_named_the_states():
    unseen = [["other"] * len(labels) for labels in Y]
    assert Estimator().fit(X, Y).score(X, unseen) == 0
    clusters = Estimator(HMM(2)).fit(X)
    assert clusters.score(X, STATES) == clusters.score(X, [1 - states for states in STATES]) > 0.9
    assert Estimator(HMM(2), constraints=[C.contains("0")]).fit(X).score(X, Y) > 0.9


def test_frames_are_matched_by_name_in_any_container():
    frames = [pd.DataFrame(values, columns=["a", "b"]) for values in X]
    swapped = np.fromiter((frame[["b", "a"]] for frame in frames), object)
    estimator = Estimator().fit([frames[0], *swapped[1:]], Y)
    assert estimator.predict(pd.Series(swapped)) == estimator.fitted_.predict(swapped) == estimator.predict(X)
    with pytest.raises(InputError, match="<NA> is not a label"):
        Dataset(["ab"], [["A", pd.NA]])


def test_minus_one_is_not_taken_for_a_class_in_silence():
    with pytest.warns(UserWarning, match="the only label is 1"):
        Estimator(iterations=0).fit(X, [2 * states - 1 for states in STATES])


@pytest.mark.parametrize("names", [("low", "high"), ("O", "I-high"), None], ids=["tags", "spans", "no labels"])
def test_a_weighted_example_is_scored_as_if_repeated(names):
    labels = [names and [names[state] for state in states] for states in STATES]
    estimator, weights = Estimator(HMM(2), iterations=2).fit(X, labels), np.arange(12) % 3
    labels = [own[::-1] if own and number % 4 == 1 else own for number, own in enumerate(labels)]
    repeated = estimator.score(Dataset(X, labels)[np.repeat(np.arange(12), weights)])
    assert estimator.score(X, labels, weights / 100) == pytest.approx(repeated, rel=1e-5)
    assert estimator.score(X, labels) != pytest.approx(repeated, rel=1e-5)


def test_a_pipeline_routes_weights_to_the_score():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), Estimator().set_score_request(sample_weight=True)).fit(X, Y)
        assert pipeline.score(X, Y) > 0.9
        assert pipeline.score(X, Y, sample_weight=np.eye(12)[3]) == pipeline.score(X[3:4], Y[3:4])
