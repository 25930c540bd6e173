"""Something true, added to the labels, does not make the default model worse."""

import numpy as np
import pytest

import emjax
from emjax import Dataset, demo, learners
from emjax import constraints as C
from emjax.heuristics import Gazetteer, Regex
from tests.votes import synthetic


def names(count, seed=0):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(list("abcdefgh"), 7)) for _ in range(count)]


DISEASES = names(40)


def sightings(count, seed):
    found = np.random.default_rng(seed).choice(DISEASES, count).tolist()
    return Dataset([["we", "saw", name, "in", "mice"] for name in found], [["O", "O", "B-Disease", "O", "O"]] * count)


@pytest.mark.parametrize("labelled", [100, 0])
def test_a_short_list_does_not_teach_that_the_rest_is_outside(labelled):
    data = sightings(labelled, 0) + sightings(1000, 1).with_labels(None) if labelled else sightings(1000, 1)
    short_list = Gazetteer("known", {"Disease": DISEASES[:3]})
    fitted = emjax.fit(None, data if labelled else data.with_labels(None), heuristics=[short_list])
    assert fitted.evaluate(sightings(200, 2))["span F1"] == 1


def test_labels_overrule_a_wrong_rule_and_the_table_of_sources_agrees():
    sentence = ["the", "MRI", "was", "normal"]
    others = [["the", name[:3].upper(), "was", "normal"] for name in names(500)]
    data = Dataset([sentence] * 10 + others, [["O"] * 4] * 10 + [None] * 500)
    fitted = emjax.fit(None, data, heuristics=[Regex("capitals", "[A-Z]+", "Chem")])
    assert fitted.predict([sentence]) == [["O"] * 4]
    (row,) = table = fitted.sources(data)
    assert row.precision == 0 and repr(table).count("precision") == 1


@pytest.mark.parametrize("labelled", [0, 4, 40])
def test_a_rule_for_one_class_does_not_label_everything(labelled):
    data, new = synthetic.comments(400), synthetic.comments(200, 1)
    data = data[:labelled] + data[labelled:].with_labels(None)
    rules = [Regex(word, word, "spam") for word in ("subscribe", "channel")]
    fitted = emjax.fit(None, data, heuristics=rules, settings={"labels": ["ham", "spam"]})
    for (text,), (label,), (found,) in zip(new.tokens(), new.labels(), fitted.predict(new), strict=True):
        is_missed_spam = label == "spam" and "subscribe" not in text and "channel" not in text
        assert found == label or (is_missed_spam and labelled < 40)


def test_experts_are_not_taken_for_copies():
    truth, matrix = synthetic.workers(1000, [0.97, 0.97, 0.97, 0.6, 0.6])
    data = emjax.from_label_matrix(matrix)
    fitted = emjax.fit(None, data)
    assert (fitted.model.weights == 1).all() and synthetic.accuracy(fitted, data, truth) > 0.99


def test_near_copies_are_known_by_their_shared_mistakes():
    truth, matrix = synthetic.workers(2000, [0.95, 0.8, 0.6])
    slips = np.random.default_rng(1).random((2000, 4)) < 0.02
    data = emjax.from_label_matrix(np.hstack([matrix, matrix[:, 2:] ^ slips]))
    assert synthetic.accuracy(emjax.fit(None, data), data, truth) > 0.93


def test_a_dictionary_entry_does_not_cost_a_named_hmm():
    gold = Dataset(*demo.corpus(1500))
    data, new = gold[:150] + gold[150:1200].with_labels(None), gold[1200:]
    entry = {gold.tokens()[0][-1]: {gold.labels()[0][-1]}}
    alone, helped = (emjax.fit(emjax.HMM(), each) for each in (data, data.with_dictionary(entry)))
    assert helped.evaluate(new)["accuracy"] >= alone.evaluate(new)["accuracy"] - 0.002


@pytest.mark.parametrize("count", [10, 300])
def test_the_default_crf_reaches_its_optimum(count):
    gold = Dataset(*demo.corpus(1500))
    data, new = gold[:count], gold[1000:]
    default = emjax.fit(None, data)
    thorough = learners.marginal_likelihood(learners.FullBatch())
    optimum = emjax.fit(emjax.CRF(), data, learner=thorough, tolerance=1e-7)
    assert default.history[-1].objective == pytest.approx(optimum.history[-1].objective, rel=0.01)
    assert default.evaluate(new)["accuracy"] == pytest.approx(optimum.evaluate(new)["accuracy"], abs=0.003)


def true_source(kind, gold, random):
    """A dictionary or None, and arguments of `fit`, that say something true of a few random words."""
    pairs = {pair for example in zip(gold.tokens(), gold.labels(), strict=True) for pair in zip(*example, strict=True)}
    words = random.choice(sorted({word for word, _ in pairs}), 5, replace=False).tolist()
    tags = {word: {tag for other, tag in pairs if other == word} for word in words}
    rules = [C.token(word, *sorted(allowed)) for word, allowed in tags.items()]
    return {
        "dictionary": (tags, {}),
        "hard rules": (None, {"constraints": rules}),
        "soft rules": (None, {"constraints": [C.soft(rule, 3) for rule in rules]}),
        "heuristic": (None, {"heuristics": {"words": lambda tokens: [tags.get(token) for token in tokens]}}),
    }[kind]


@pytest.mark.parametrize("seed", range(2))
def test_a_true_source_never_costs_more_than_noise(seed):
    random, gold = np.random.default_rng(seed), Dataset(*demo.corpus(800))
    gold = gold[random.permutation(len(gold))]
    count = int(random.integers(8, 30))
    data, new = gold[:count] + gold[count:400].with_labels(None), gold[400:]
    alone = emjax.fit(None, data).evaluate(new)["accuracy"]
    assert alone < 0.99, "there is something to lose and to gain"
    noise = 2 * (alone * (1 - alone) / new.token_count) ** 0.5
    for kind in ("dictionary", "hard rules", "soft rules", "heuristic"):
        dictionary, options = true_source(kind, gold, random)
        assert emjax.fit(None, data.with_dictionary(dictionary), **options).evaluate(new)["accuracy"] > alone - noise, (
            kind
        )


def test_an_invisible_character_does_not_decide_a_class():
    data = synthetic.comments(100)
    marked = [
        [text + "\ufeff" * (label == "ham")] for (text,), (label,) in zip(data.tokens(), data.labels(), strict=True)
    ]
    fitted = emjax.fit(emjax.CRF(), Dataset(marked, data.labels()))
    np.testing.assert_allclose(*fitted.marginals([["free song"], ["free song\ufeff"]]))
