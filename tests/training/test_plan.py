"""What `fit` chooses, and what it says of its choice."""

import numpy as np
import pytest

import emjax
from emjax import Dataset, demo, learners
from emjax import constraints as C
from emjax.heuristics import Regex

GOLD = Dataset(*demo.corpus(800))
DATA, NEW = GOLD[:30] + GOLD[30:400].with_labels(None), GOLD[400:]


def with_votes(data, gold, accuracy, seed=0):
    """One source, which votes on every token."""
    random, labels = np.random.default_rng(seed), gold.label_names
    votes = [
        {"source": [tag if random.random() < accuracy else random.choice(labels) for tag in tags]}
        for tags in gold.labels()
    ]
    return Dataset(data.tokens(), data.labels(), votes=votes)


@pytest.fixture(scope="module")
def taught():
    return emjax.fit(None, with_votes(DATA, GOLD[:400], 0.9))


def test_the_assessment_says_what_each_source_was_worth_and_what_to_expect(taught):
    scores = {trial.name: trial.score for trial in taught.assessment.trials}
    assert scores["votes alone"] == pytest.approx(0.9 + 0.1 / 6, abs=0.05)
    assert taught.assessment.expected > max(scores["labels alone"], scores["votes alone"])
    found = taught.evaluate(with_votes(NEW, NEW, 0.9, 1))["accuracy"]
    assert found == pytest.approx(taught.assessment.expected, abs=3 * taught.assessment.error)
    assert f"{100 * taught.assessment.expected:.1f}" in repr(taught.assessment)


def test_stages_assessment_and_teachers_are_saved(taught, tmp_path):
    taught.save(tmp_path)
    loaded, new = emjax.load(tmp_path), with_votes(NEW, NEW, 0.9, 1)
    assert loaded.stages[0].startswith("model votes") and loaded.stages[-1].startswith("model crf")
    assert repr(loaded.assessment) == repr(taught.assessment)
    assert loaded.predict(new) == taught.predict(new)


def test_a_taught_model_goes_on_from_more_labels(taught):
    more, new = with_votes(GOLD[:200], GOLD[:200], 0.9), with_votes(NEW, NEW, 0.9, 1)
    assert emjax.fit(taught, more).evaluate(new)["accuracy"] >= taught.evaluate(new)["accuracy"]


def test_a_source_that_only_guesses_costs_nothing():
    alone, misled = emjax.fit(None, DATA), emjax.fit(None, with_votes(DATA, GOLD[:400], 0.0))
    assert misled.evaluate(with_votes(NEW, NEW, 0.0, 1))["accuracy"] > alone.evaluate(NEW)["accuracy"] - 0.01


def test_a_wrong_soft_rule_is_muted_but_a_hard_one_binds():
    tag = GOLD.labels()[0][0]
    soft = emjax.fit(None, DATA, constraints=C.soft(C.token(".*", tag), 20))
    assert not soft.assessment.trials[-1].kept and soft.evaluate(NEW)["accuracy"] > 0.8
    hard = emjax.fit(None, DATA, constraints=C.token("zzz", tag))
    sentence = NEW.tokens()[0]
    assert hard.predict([[*sentence[:-1], "zzz"]])[0][-1] == tag


def test_a_named_model_and_learner_run_as_the_textbook_has_them():
    learner = learners.em()
    fitted = emjax.fit(emjax.HMM(), DATA, learner=learner, iterations=3, tolerance=0)
    model, batch = emjax.prepare(emjax.HMM(), DATA)
    params = emjax.fit(emjax.HMM(), DATA, learner=learner, iterations=0).params
    for line in fitted.history:
        statistics, info = emjax.e_step(model, params, batch)
        params = emjax.m_step(model, params, statistics)
        assert line.data_term == pytest.approx(float(info.data_term), rel=1e-4)
    assert len(fitted.stages) == 1 and fitted.assessment is None


def test_streamed_data_gets_the_same_plan(taught):
    data = with_votes(DATA, GOLD[:400], 0.9)
    streamed = emjax.fit(None, emjax.Shards([data[::2], data[1::2]]))
    new = with_votes(NEW, NEW, 0.9, 1)
    assert streamed.stages[0] == taught.stages[0] and streamed.assessment is not None
    assert streamed.evaluate(new)["accuracy"] == pytest.approx(taught.evaluate(new)["accuracy"], abs=0.01)


def test_checkpoints_and_callbacks_hold_the_whole_model(tmp_path):
    seen, rule, source = [], C.token("zzz", "ADV"), Regex("adverbs", r"\w+ly", "ADV")
    options = {"constraints": rule, "heuristics": [source], "checkpoint": tmp_path, "iterations": 1}
    fitted = emjax.fit(None, DATA, callback=seen.append, **options)
    assert emjax.load(tmp_path).predict(NEW) == seen[-1].predict(NEW) == fitted.predict(NEW)
    assert emjax.load(tmp_path).predict([["zzz"]]) == [["ADV"]]
    with pytest.raises(emjax.InputError, match="its rule differs"):
        emjax.fit(None, DATA, **options | {"constraints": C.token("yyy", "ADV")})


def test_the_trial_of_starts_is_a_stage_where_it_runs():
    series = emjax.Dataset([np.random.default_rng(0).normal(size=60)])
    tried = emjax.fit(emjax.HMM(2), series, iterations=1)
    assert tried.stages == ("4 kinds of start, for 10 iterations each", "model hmm, learner em")
    assert emjax.fit(tried, series, iterations=1).stages == ("model hmm, learner em",)
