"""Labels on whole examples, as outputs. The items of a bag are independent, so the truth has a formula."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import InputError, cli
from emjax import constraints as C

RANDOM = np.random.default_rng(0)
IS_WHEEL = RANDOM.random((60, 3)) < 0.2
PATCHES = (3 * IS_WHEEL + RANDOM.normal(size=IS_WHEEL.shape))[..., None]
BAGS = emjax.Dataset(PATCHES, example_labels=["car" if has else "none" for has in IS_WHEEL.any(1)])


@pytest.fixture(scope="module")
def fitted():
    rules = {"car": C.contains("wheel"), "none": ~C.contains("wheel")}
    model, learner = emjax.CRF(labels=["wheel", "other"], ordered=False), "marginal-likelihood"
    return emjax.fit(model, BAGS, indirect=rules.get, learner=learner, dev=BAGS, iterations=3)


def test_the_probability_is_that_of_the_rule_and_the_tokens_keep_it(fitted):
    for found, marginals in zip(fitted.classify(BAGS), fitted.marginals(BAGS), strict=True):
        none = marginals[:, 1].prod()
        assert found.label == ("none" if none > 0.5 else "car")
        assert_allclose(found.probability, max(none, 1 - none), atol=1e-5)
        assert ("wheel" in found.labels) == (found.label == "car")


def test_a_margin_compares_the_best_labellings(fitted):
    for found, marginals in zip(replace(fitted, decode="viterbi").classify(BAGS), fitted.marginals(BAGS), strict=True):
        odds = np.log(marginals[:, 0] / marginals[:, 1])
        margin = odds.clip(0).sum() if odds.max() > 0 else odds.max()
        assert_allclose(found.log_probabilities["car"] - found.log_probabilities["none"], margin, atol=1e-3)


def test_evaluation_and_development_score_it(fitted):
    right = np.mean([found.label == "car" for found in fitted.classify(BAGS)] == IS_WHEEL.any(1))
    assert 0.8 < right < 1
    assert fitted.evaluate(BAGS) == {"example accuracy": pytest.approx(right)}
    assert max(line.dev_score for line in fitted.history) == pytest.approx(right)
    both = BAGS.with_labels(np.where(IS_WHEEL, "wheel", "other").tolist())
    assert list(fitted.evaluate(both)) == ["accuracy", "example accuracy"]


def test_the_command_classifies_with_a_saved_model(fitted, tmp_path, capfd):
    fitted.save(tmp_path / "model")
    emjax.write(BAGS, tmp_path / "bags.jsonl")
    cli.main(["classify", str(tmp_path / "model"), str(tmp_path / "bags.jsonl")])
    records = list(map(json.loads, capfd.readouterr().out.splitlines()))
    assert [(own["example_label"], own["labels"]) for own in records] == [
        (found.label, found.labels) for found in fitted.classify(BAGS)
    ]


def test_a_model_that_saw_no_example_labels_says_so(fitted):
    with pytest.raises(InputError, match="at least two `example_labels`"):
        replace(fitted, implied=()).classify(BAGS)
