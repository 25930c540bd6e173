"""Aligners against EM by enumeration, on a made-up language, and from the command."""

import itertools
import json
import re
import unicodedata
from collections import Counter

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import InputError, cli
from emjax.data import pairs, shards
from emjax.learners.methods.agreement import Symmetric
from emjax.models import cooccurrence
from emjax.tasks import aligning
from tests.pretrained import tiny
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
    model, (translation, _, jump) = fitted.model, jax.device_get(fitted.params)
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
            row = rows[(word, ["EMPTY", *others][label])[:: 1 - 2 * side]]
            chance *= (1 - model.null if label else model.null) * np.exp(translation[row, side])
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
            for met, sign in [((source, target), 1), ((source, "EMPTY"), -1), (("EMPTY", target), -1)]:
                counts[met] += sign * weight * np.prod(both)
        for met in [*itertools.product(pair[0], ["EMPTY"]), *itertools.product(["EMPTY"], pair[1])]:
            counts[met] += weight
    after = emjax.fit(before, data, iterations=1)
    assert_allclose(after.history[0].data_term, likelihood, rtol=1e-5)
    table, prior = after.model.table, after.model.prior
    for met, found in zip(table.pairs.T[1:], after.params.translation[1:], strict=True):
        pair = tuple(table.words[word] for word in met)
        for side in (side for side in range(2) if pair[side] != "EMPTY"):
            total = sum(n for own, n in counts.items() if own[1 - side] == pair[1 - side] and own[side] != "EMPTY")
            assert_allclose(np.exp(found[side]), (counts[pair] + prior) / (total + prior * table.size), rtol=1e-3)


def test_the_jumps_that_are_taken_and_on_offer_are_those_of_enumeration():
    pair = ["a", "b"], ["x", "y", "z", "x"]
    fitted = emjax.fit(emjax.HMMAligner(reach=2), data := emjax.parallel(*([side] for side in pair)), iterations=1)
    expected, weights = np.zeros((2, 2, 5)), np.asarray(fitted.params.jump)
    for side in range(2):
        chances, end = paths(fitted, pair, side), len(pair[1 - side]) + 1
        for labels, chance in chances.items():
            for start, stop in itertools.pairwise([0, *filter(None, labels), end]):
                kinds, share = (np.arange(1, end + 1) - start).clip(-2, 2) + 2, chance / sum(chances.values())
                expected[0, side, kinds[stop - 1]] += share
                np.add.at(expected[1, side], kinds, share / weights[side, kinds].sum())
    found, _ = emjax.e_step(fitted.model, fitted.params, emjax.to_batch(fitted.model, data))
    assert_allclose(found.jump, expected, rtol=1e-4, atol=1e-6)


def test_the_start_counts_each_meeting_as_a_share_of_its_pair():
    data = emjax.parallel([["a", "b"], ["a"]], [["x", "x", "y"], ["x"]], weights=[1, 2])
    table = emjax.IBMModel1().prepare(data).table
    found = {
        table.words[i] + table.words[j]: share for (i, j), share in zip(table.pairs.T, table.meetings, strict=True)
    }
    assert_allclose([found[met] for met in ("ax", "ay", "bx")], [2 / 6 + 2, 1 / 6, 2 / 6], rtol=1e-5)
    start = emjax.fit("model1", PLAIN, iterations=0)
    assert start.evaluate(LINKED)["precision"] > 0.7 and start.evaluate(LINKED)["recall"] > 0.1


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
    sides = [["a", "b"]] * 2, [["x", "y"]] * 2
    found, new = emjax.fit("model1", emjax.parallel(*sides, **supervision)), emjax.parallel(*sides)
    assert emjax.links(new, found.predict(new))[1] == [(0, 1), (1, 0)]


def test_given_links_are_kept_on_request(fitted):
    data = emjax.parallel([["s1", "s2"]], [["t1", "t2", "ka"]], [[(0, 1), (0, 2)]])
    assert emjax.links(data, fitted.predict(data)) == [[(0, 0), (1, 1)]]
    assert {(0, 1), (0, 2)} <= set(emjax.links(data, fitted.predict(data, keep_labels=True))[0])


def test_unseen_words_are_linked_by_their_spelling_and_training_can_go_on_with_them(fitted):
    data = emjax.parallel([["Oslo", "s1", "Lima"]], [["lima", "t1", "oslo", "ka"]])
    model1 = emjax.fit("model1", PLAIN)
    for model in (model1, emjax.fit(model1, data, iterations=0)):
        assert emjax.links(data, model.predict(data)) == [[(0, 2), (1, 1), (2, 0)]]
        assert_allclose(model.log_likelihood(data), model1.log_likelihood(data), rtol=1e-5)
    grown = emjax.fit(fitted, data, iterations=0)
    assert grown.model.table.size == fitted.model.table.size + 2
    assert_allclose(grown.log_likelihood(PLAIN), fitted.log_likelihood(PLAIN), rtol=1e-5)


def test_a_pair_with_empty_sides_has_a_posterior(fitted):
    data = emjax.parallel([[], ["s1"], []], [[], [], ["t1"]])
    assert [structure.argmax().tolist() for structure in fitted.posterior(data)] == [[], [0], [0]]


def test_shards_give_the_same_model(fitted, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_TOKENS", 20)
    streamed = emjax.fit(None, emjax.Shards([PLAIN[:30], PLAIN[30:]]))
    assert_allclose(streamed.model.table.meetings.sum(), fitted.model.table.meetings.sum(), rtol=1e-5)
    assert_allclose(streamed.log_likelihood(PLAIN), fitted.log_likelihood(PLAIN), rtol=1e-3)


@pytest.mark.parametrize(
    ("spell", "letters"),
    [
        (lambda code, form: code + form, 4),
        (lambda code, form: "kitu" + code + form, 6),  # a prefix that all share
        (lambda code, form: (code + form).translate(str.maketrans("abcdefghijs", "АБВГДЕЖЗИКС")), 4),
    ],
)
def test_the_vocabulary_decides_how_many_letters_count(spell, letters):
    codes = [f"{first}{second}ab" for first in "abcdefghij" for second in "abcdefghij"]
    sources, targets = [[code] for code in codes], [[spell(code, form) for form in ("", "s")] for code in codes]
    model = emjax.IBMModel1().prepare(data := emjax.parallel(sources, targets))
    ids = model.table.ids(model.table.stems(data)).reshape(100, 3)
    assert model.table.prefix == letters and len(set(ids[:, 1])) == 100 and (ids[:, 1] == ids[:, 2]).all()


def test_accents_are_no_letters_however_they_are_written():
    words = emjax.parallel([["người", "ngược", unicodedata.normalize("NFD", "NGƯỜI")]], [["a"]])
    assert cooccurrence.Cooccurrences(5).stems(words).ids.tolist() == [0, 1, 0, 2]


def test_a_side_without_spaces_gets_a_warning():
    with pytest.warns(UserWarning, match="5.0 source and 1.0 target words"):
        emjax.IBMModel1().prepare(emjax.parallel([["I", "live", "in", "Tokyo", "."]], [["東京に住んでいます。"]]))


def test_the_words_of_a_much_longer_side_share_a_partner():
    """Each target word is sure of its link, but the source word can choose only one of the four."""
    unary = np.full((5, 5), -np.inf, np.float32)
    unary[0, 1:], unary[1:, :2] = 0, np.log([0.1, 0.9])
    alignment = emjax.Alignment(unary, np.array([1, 4]), middle=1)
    labels, confidences = aligning.Aligning().decode(alignment, "marginal")
    assert labels[1:].tolist() == [1] * 4
    assert_allclose(confidences[1:], (4 * 0.9 + 0.25) / 5, rtol=1e-5)


def test_an_encoder_links_words_that_the_text_cannot(tmp_path, monkeypatch, capfd):
    """The tiny model gives twins one vector. Each pair of them meets in just one pair, in the opposite order."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twins.pairs").write_text("the old ||| zu qo\ndog sees ||| wa xi\n||| a\n")

    def links(*options):
        cli.main(["fit", "twins.pairs", "--out", "model", *options])
        cli.main(["predict", "model", "twins.pairs"])
        return capfd.readouterr().out.splitlines()

    assert links("--encoder", str(tiny.checkpoint(tmp_path / "bert"))) == ["0-1 1-0", "0-1 1-0", ""] != links()


def test_a_long_pair_is_cut_with_a_warning_and_keeps_its_place(fitted, monkeypatch):
    monkeypatch.setattr(aligning, "MAX_WORDS", 7)
    data = emjax.parallel([["s1"], [f"s{n % 8}" for n in range(10)]], [["t1", "ka"], [f"t{n % 8}" for n in range(9)]])
    with pytest.warns(UserWarning, match="example 1: only the first 7 words .* so 5 word"):
        assert emjax.links(data, fitted.predict(data)) == [[(0, 0)], [(i, i) for i in range(7)]]


def test_training_reads_a_rare_long_pair_in_pieces_unless_it_has_links():
    sides = [list("abcde"), list("vwxyz"), ["f"]], [list("VWX"), list("ABC"), []]
    pieces = pairs.in_pieces(emjax.parallel(*sides, [None, [(4, 2)], None], weights=[2, 3, 4]), 2)
    assert list(map("".join, pieces.tokens())) == ["abV", "cdW", "eX", "vwxyzABC", "f"]
    assert pairs.side_lengths(pieces)[:, 1].tolist() == [1, 1, 1, 3, 0] and pieces.weights.tolist() == [2, 2, 2, 3, 4]
    long = emjax.parallel([[f"a{n}" for n in range(600)]], [[f"b{n}" for n in range(600)]])
    start = emjax.fit(None, PLAIN + long, iterations=0)
    words = start.model.table.words
    met = {(words[source], words[target]) for source, target in start.model.table.pairs.T}
    assert ("a599", "b599") in met and ("a0", "b100") not in met and "63 words in pieces" in start.stages[0]


def test_the_command_fits_saves_predicts_and_scores(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    emjax.write(PLAIN, "train.pairs")
    cli.main(["fit", "train.pairs", "--out", "model"])
    (tmp_path / "new.pairs").write_text("s1 |||\n\n||| t1\ns1 s2 ||| t1 t2 ka ||| 0-0 1?1 1-2\n")
    capfd.readouterr()
    cli.main(["predict", "model", "new.pairs"])
    assert capfd.readouterr().out == "\n\n\n0-0 1-1\n"
    cli.main(["predict", "model", "new.pairs", "--confidences"])
    assert re.fullmatch(r"\n\n\n0-0:(0\.9\d+|1\.0+) 1-1:(0\.9\d+|1\.0+)\n", capfd.readouterr().out)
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
        ("model1", PLAIN, {"settings": {"encoder": emjax.Features()}}, "a pretrained one"),
        ("model1", PLAIN, {"learner": "latent-svm"}, "a margin means nothing"),
        ("model1", PLAIN, {"learner": "marginal-likelihood"}, "train it by EM"),
    ],
)
def test_what_means_nothing_is_refused(model, data, options, cause):
    with pytest.raises(InputError, match=cause):
        emjax.fit(model, data, **options)
