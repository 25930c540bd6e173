"""Labels that come in long runs, as the fields of a reference do."""

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError
from emjax import constraints as C
from emjax.models.emissions import Views

RULES = [C.starts_with("name")]


def records(count, seed):
    """Four fields. Hardly a word comes twice, and only its place tells a name from a town."""
    random, tokens, labels = np.random.default_rng(seed), [], []

    def word(letters):
        return "".join(random.choice(list(letters), 6))

    for _ in range(count):
        name, town = ([word("abcdefgh").title() for _ in range(2)] for _ in range(2))
        topic, code = [word("abcdefgh") for _ in range(3)], [word("0123456789") for _ in range(2)]
        fields = {"name": name, "topic": topic, "town": town, "code": code}
        tokens.append([token for field in fields.values() for token in field])
        labels.append([label for label, field in fields.items() for _ in field])
    return Dataset(tokens, labels)


def test_views_are_witten_bell_estimates_raised_to_their_powers():
    data = Dataset([["Ab", "cd", "cd", "ef"]], [["X", "Y", "Y", "Y"]])
    model, _ = emjax.prepare(emjax.HMM(emission=Views({"word": 0.5, "shape-1": 2}, prior=1)), data)
    views = model.emission
    params = views.m_step(None, views.statistics(views.labelled, views.encode(data), np.eye(2)[[0, 1, 1, 1]]))
    # Y has three tokens, and two distinct values in each view. The text has 5.5 smoothed counts in each.
    word, before = (2 + 3 * 2.5 / 5.5) / 6, (1 + 3 * 1.5 / 5.5) / 6
    scores = views.log_prob(params, views.encode(Dataset([["Zz", "cd"], ["Zz", "new"]])))
    np.testing.assert_allclose(scores[1::2, 1], np.log([word**0.5 * before**2, before**2]), rtol=1e-5)


def test_fields_are_learned_from_two_examples_and_survive_saving_and_new_words(tmp_path):
    data, new = records(2, 0) + records(30, 1).with_labels(None), records(32, 2)
    fitted = emjax.fit(None, data, constraints=RULES)
    assert any("field-hmm" in stage for stage in fitted.stages)
    fitted.save(tmp_path)
    loaded = emjax.load(tmp_path)
    assert loaded.predict(new) == new.labels()


def test_a_named_learner_gets_the_emission_that_predicts_held_out_fields():
    data, new = records(5, 0) + records(30, 1).with_labels(None), records(32, 2)
    fitted = emjax.fit(None, data, learner="codl", constraints=RULES)
    assert isinstance(fitted.model.emission, Views)
    assert emjax.fit(fitted, new.with_labels(None), iterations=1).predict(new) == new.labels()


def test_views_need_labels():
    with pytest.raises(InputError, match="needs some labels"):
        emjax.prepare(emjax.HMM(2, Views()), Dataset([["a", "b"]]))
