"""Aligners against EM by enumeration, on a made-up language, and from the command."""

import itertools
import json
from collections import Counter

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import InputError, cli
from emjax.data import shards
from emjax.data.column import KeyIndex
from emjax.learners.methods.agreement import Symmetric
from emjax.tasks import aligning
from tests.structures.test_alignment import drawn


def language(count=60, seed=0):
    """A translation has its words in order, repeats and all, and ends in a word of its own."""
    random = np.random.default_rng(seed)
    numbers = [random.integers(0, 8, random.integers(2, 6)) for _ in range(count)]
    sources, targets = ([[f"{side}{number}" for number in own] for own in numbers] for side in "st")
    return sources, [[*words, "ka"] for words in targets], [[(i, i) for i in range(len(own))] for own in numbers]


SOURCES, TARGETS, GOLD = language()
PLAIN, LINKED = emjax.parallel(SOURCES, TARGETS), emjax.parallel(SOURCES, TARGETS, GOLD)


@pytest.fixture(scope="module")
def fitted():
    return emjax.fit(None, PLAIN)


def paths(fitted, pair, side):
    """The textbook's probability of each way for one side's words to choose."""
    model, (translation, _, null, jump) = fitted.model, jax.device_get(fitted.params)
    rows = {tuple(model.table.words[word] for word in met): row for row, met in enumerate(model.table.pairs.T)}
    words, others, found = pair[side], pair[1 - side], {}

    def move(start, stop):
        weights = [
            jump[side, np.clip(to - start, -model.reach, model.reach) + model.reach] for to in range(len(others) + 2)
        ]
        return weights[stop] / sum(weights[1:])

    for labels in itertools.product(range(len(others) + 1), repeat=len(words)):
        chance = np.prod([move(*step) for step in itertools.pairwise([0, *filter(None, labels), len(others) + 1])])
        for word, label in zip(words, labels, strict=True):
            if label:
                chance *= (1 - model.null) * translation[rows[(word, others[label - 1])[:: 1 - 2 * side]], side]
            else:
                chance *= model.null * null[side, model.table.words.index(word)]
        found[labels] = float(chance)
    return found


def test_an_iteration_counts_the_product_of_the_enumerated_posteriors():
    sources, targets = [["a", "b"], ["b", "c", "a"], ["c"]], [["x", "y", "z"], ["y", "x"], ["z", "x"]]
    weights, counts, likelihood = [1, 2, 0.5], Counter(), 0
    data = emjax.parallel(sources, targets, weights=weights)
    before = emjax.fit(emjax.HMMAligner(reach=2), data, iterations=1)
    for *pair, weight in zip(sources, targets, weights, strict=True):
        chances = [paths(before, pair, side) for side in range(2)]
        likelihood += weight * sum(np.log(sum(own.values())) for own in chances)
        for (i, source), (j, target) in itertools.product(*map(enumerate, pair)):
            both = [
                sum(p for labels, p in own.items() if labels[word] == other + 1) / sum(own.values())
                for own, word, other in zip(chances, (i, j), (j, i), strict=True)
            ]
            counts[source, target] += weight * np.prod(both)
    after = emjax.fit(before, data, iterations=1)
    assert_allclose(after.history[0].data_term, likelihood, rtol=1e-5)
    table, prior = after.model.table, after.model.prior
    for met, found in zip(table.pairs.T[1:], after.params.translation[1:], strict=True):
        pair = tuple(table.words[word] for word in met)
        totals = [sum(count for own, count in counts.items() if own[side] == pair[side]) for side in (1, 0)]
        assert_allclose(found, (counts[pair] + prior) / (np.array(totals) + prior * table.size), rtol=1e-3)


def test_the_jumps_tell_repeated_words_apart_where_model_1_cannot(fitted):
    assert fitted.evaluate(LINKED)["AER"] < 0.01
    assert 0.05 < emjax.fit("model1", PLAIN).evaluate(LINKED)["AER"] < 0.3


@pytest.mark.parametrize("learner", ["em", "hard-em", "online-em", "pr-agreement"])
def test_other_learners_train_it(learner):
    found = emjax.fit(None, PLAIN, learner=learner, iterations=6, tolerance=0)
    assert found.evaluate(LINKED)["AER"] < 0.05
    if learner == "em":
        assert (np.diff([line.objective for line in found.history]) > -1e-3).all()


def test_regularization_makes_the_directions_agree():
    alignment = drawn("independent", (3, 3))

    def gap(marginals):
        return np.abs(marginals.unary - alignment.mirrored(marginals.unary))[:, 1:].max()

    projected = Symmetric(40).complete(None, alignment, None).marginals
    assert gap(alignment.marginals()) > 0.2 and gap(projected) < 0.002
    # The projection multiplies a link's odds against null by a factor, and its mirror's by the inverse.
    tilt = np.log(projected.unary / projected.unary[:, :1]) - (alignment.unary - alignment.unary[:, :1])
    assert_allclose(tilt[:3, 1:], -tilt[3:, 1:].T, atol=1e-4)


@pytest.mark.parametrize("supervision", [{"links": [[(0, 1)], None]}, {"dictionary": {"A": {"y"}}}], ids=str)
def test_a_link_or_a_listed_word_settles_what_the_text_cannot(supervision):
    pairs = [["a", "b"]] * 2, [["x", "y"]] * 2
    found, new = emjax.fit("model1", emjax.parallel(*pairs, **supervision)), emjax.parallel(*pairs)
    assert emjax.links(new, found.predict(new))[1] == [(0, 1), (1, 0)]


def test_given_links_are_kept_on_request(fitted):
    data = emjax.parallel([["s1", "s2"]], [["t1", "t2", "ka"]], [[(0, 1), (0, 2)]])
    assert emjax.links(data, fitted.predict(data)) == [[(0, 0), (1, 1)]]
    assert {(0, 1), (0, 2)} <= set(emjax.links(data, fitted.predict(data, keep_labels=True))[0])


def test_unseen_words_are_linked_by_their_spelling_and_training_can_go_on_with_them(fitted):
    data = emjax.parallel([["Oslo", "s1", "Lima"]], [["lima", "t1", "oslo", "ka"]])
    assert emjax.links(data, emjax.fit("model1", PLAIN).predict(data)) == [[(0, 2), (1, 1), (2, 0)]]
    grown = emjax.fit(fitted, data, iterations=0)
    assert grown.model.table.size == fitted.model.table.size + 2
    assert_allclose(grown.log_likelihood(PLAIN), fitted.log_likelihood(PLAIN), rtol=1e-5)


def test_shards_give_the_same_model(fitted, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_TOKENS", 20)
    streamed = emjax.fit(None, emjax.Shards([PLAIN[:30], PLAIN[30:]]))
    assert_allclose(streamed.log_likelihood(PLAIN), fitted.log_likelihood(PLAIN), rtol=1e-3)


def test_a_long_pair_is_cut_and_keeps_its_place(fitted, monkeypatch):
    monkeypatch.setattr(aligning, "MAX_WORDS", 7)
    data = emjax.parallel([[f"s{n % 8}" for n in range(10)], ["s1"]], [[f"t{n % 8}" for n in range(9)], ["t1", "ka"]])
    with pytest.warns(UserWarning, match="example 0: only the first 7 words"):
        assert emjax.links(data, fitted.predict(data)) == [[(i, i) for i in range(7)], [(0, 0)]]


def test_the_command_fits_saves_predicts_and_scores(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    emjax.write(PLAIN, "train.pairs")
    cli.main(["fit", "train.pairs", "--out", "model"])
    (tmp_path / "new.pairs").write_text("s1 |||\n\n||| t1\ns1 s2 ||| t1 t2 ka ||| 0-0 1?1 1-2\n")
    capfd.readouterr()
    cli.main(["predict", "model", "new.pairs"])
    assert capfd.readouterr().out == "\n\n\n0-0 1-1\n"
    cli.main(["evaluate", "model", "new.pairs", "--json"])
    assert json.loads(capfd.readouterr().out)["AER"] == 1 - (1 + 2) / (2 + 2)


def test_links_are_written_and_read_back(tmp_path):
    data = emjax.parallel([["a", "b"], []], [["x", "y"], ["z"]], [[(0, 0)], None], [[(0, 1), (1, 1)], None])
    emjax.write(data, path := tmp_path / "both.pairs")
    assert path.read_text() == "a b ||| x y ||| 0-0 0?1 1?1\n||| z\n"
    assert emjax.read(path).labels() == [[[1, 2], None, 1, None], [None]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("a b", "no separator"), ("a ||| b ||| 0:0", "expected a link"), ("a ||| b ||| 0-1", "0-1 is outside a pair")],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "bad.pairs").write_text(f"a ||| b\n{line}\n")
    with pytest.raises(InputError, match=f"bad.pairs, .*line 2: .*{cause}"):
        emjax.read(path)


@pytest.mark.parametrize(
    ("model", "data", "options", "cause"),
    [
        (emjax.HMMAligner(), emjax.Dataset([["a"]]), {}, "needs pairs of sequences"),
        (emjax.HMM(2), PLAIN, {}, "need an aligner"),
        (emjax.HMM(2), emjax.Dataset([["a", "b"]]), {"learner": "agreement"}, "HMM is none"),
        ("model1", PLAIN, {"constraints": [emjax.constraints.contains("a")]}, "takes no rules"),
        ("model1", PLAIN, {"learner": "latent-svm"}, "a margin means nothing"),
        ("model1", PLAIN, {"learner": "marginal-likelihood"}, "train it by EM"),
    ],
)
def test_what_means_nothing_is_refused(model, data, options, cause):
    with pytest.raises(InputError, match=cause):
        emjax.fit(model, data, **options)


def test_the_index_finds_what_a_dict_does():
    keys, asked = np.random.default_rng(0).choice(10**4, 3000, replace=False), np.arange(10**4)
    places = {key: place for place, key in enumerate(keys)}
    assert KeyIndex(keys).find(asked).tolist() == [places.get(key, -1) for key in asked]
