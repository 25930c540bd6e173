"""The CRF's encoders, its loss as a layer, and its defaults."""

import itertools

import jax
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import emjax
from emjax import CRF, Chain, Dataset, Features, InputError
from emjax.data import spans
from emjax.demo import corpus
from emjax.models.encoders.word_vectors import WordVectors
from tests.structures.chains import enumerate_chain

TEXT = Dataset(*corpus(1500))
TRAIN, TEST = TEXT[:400], TEXT[1200:]


@pytest.mark.parametrize("labels", [[[0, 2, 1], [1, 0, -1]], [[0, -1, 1], [-1, 2, 9]]])
def test_the_layer_equals_enumeration(labels):
    random, labels, lengths = np.random.default_rng(0), np.array(labels), np.array([3, 2])
    unary, transition, start = random.normal(size=(2, 3, 3)), random.normal(size=(3, 3)), random.normal(size=3)
    unary[1, 2] = np.nan
    found = emjax.crf_loss(unary, transition, labels, lengths, start)
    gradient = jax.grad(lambda unary: emjax.crf_loss(unary, transition, labels, lengths, start).sum())(unary)
    for row, length in enumerate(lengths):
        truth, known = enumerate_chain(Chain(unary[row], transition, start, length=length)), labels[row, :length]
        fits = ((truth.labellings == known) | (known < 0)).all(1)
        assert_allclose(found[row], truth.log_partition - logsumexp(truth.scores[fits]), rtol=1e-5)
        given = truth.probabilities * fits
        assert_allclose(gradient[row], truth.unary((3, 3), truth.probabilities - given / given.sum()), atol=1e-6)


def feature_names(encoder, train, example):
    encoder = encoder.prepare(train)
    names = [name for _, name in encoder._names()]
    return [sorted(names[row] for row in ids if row >= 0) for ids in encoder.encode(Dataset([example]))[0].ids]


def test_templates_look_at_neighbours_within_an_example():
    encoder = Features(templates=["shape", "suffix2-1", "lower lower+1"])
    train = Dataset([["Δύο", "cats"], ["δύο", "cats", "sat"]])
    assert feature_names(encoder, train, ["ΔΎΟ", "cats", "9"]) == [
        ["lower lower+1=δύο cats", "suffix2-1=<edge>"],
        ["shape=x", "suffix2-1=ύο"],
        ["suffix2-1=ts"],
    ]


def test_a_function_joins_the_templates():
    encoder = Features(lambda tokens, t: {"first": t == 0, "letters": list(tokens[t])}, templates=["word"])
    assert feature_names(encoder, Dataset([["ab", "c"]]), ["c", "az"]) == [
        ["first", "letters:c", "word=c"],
        ["first", "letters:a"],
    ]


def test_a_failing_function_is_reported_with_the_token():
    with pytest.raises(InputError, match=r"example 0, token 1 \('b'\): the feature function failed: IndexError"):
        emjax.fit(CRF(encoder=Features(lambda tokens, t: [tokens[t + 1]])), Dataset(["ab"], ["AB"]))


def test_lists_and_dicts_are_the_same_features():
    lists = Dataset([[["w:a", "short"], ["w:b"]], [[], ["w:a"]]], ["AB", "BA"])
    dicts = Dataset([[{"w": "a", "short": True}, {"w": "b"}], [{}, {"w": "a"}]], ["AB", "BA"])
    assert emjax.fit(None, lists).top_features() == emjax.fit(None, dicts).top_features()


def test_a_tiny_data_set_gets_enough_updates():
    data = Dataset([["the", "dog", "runs"], ["the", "cat", "runs"]], [["D", "N", "V"]] * 2)
    fitted = emjax.fit(None, data)
    assert fitted.predict([["the", "yak", "runs"]]) == [["D", "N", "V"]]
    assert fitted.confidences(data)[0].min() > 0.9


def test_plain_text_helps_a_few_labels():
    alone, helped = (emjax.fit(None, data) for data in (TEXT[:15], TEXT[:15] + TEXT[15:1200].with_labels(None)))
    assert helped.evaluate(TEST)["accuracy"] > alone.evaluate(TEST)["accuracy"] + 0.03


def test_an_unseen_word_gets_a_vector_from_its_spelling_or_its_other_case():
    stems = ["".join(letters) for letters in itertools.permutations("bcdfg", 3)]
    text = [["the", f"{stem}tion", "is"] for stem in stems] + [["we", f"re{stem}on", "it"] for stem in stems]
    text += [["we", "motion", "it"]] * 200
    encoder = Features(word_vectors=True).prepare(Dataset(text))
    asked = ["bcdtion", "rebcdon", "lotion", "relion", "MOTION"]
    noun, verb, *unseen = encoder.encode(Dataset([[word] for word in asked]))[1][np.arange(5)].astype(float)
    assert [vector @ noun > vector @ verb for vector in unseen] == [True, False, False]


def test_the_word_vectors_of_the_first_release_are_looked_up_and_not_copied_for_each_token():
    known, by_spelling, zeros = table = np.array([[1.0, 2], [3, 4], [0, 0]], np.float32)
    vectors = WordVectors(table, ["cat"], ["x og"])
    encoded = vectors.encode(Dataset([["cat", "dog"], ["Zebra"]]))
    assert encoded.nbytes == 3 * 12
    expected = [[zeros, known, by_spelling], [known, by_spelling, zeros], [zeros, zeros, zeros]]
    assert_allclose(vectors.apply(np.eye(6, dtype=np.float32), encoded), np.reshape(expected, (3, 6)))


@pytest.mark.parametrize("pooling", [0.0, 0.6, 1.0])
def test_pooling_is_the_correlation_of_the_weights_of_one_type(pooling):
    model = CRF(pooling=pooling, labels=["B-X", "I-X", "B-Y", "O"]).prepare(Dataset([["a"]], [["O"]]))
    root, expected = np.asarray(model.pooled(np.eye(4, dtype=np.float32))), np.eye(4)
    expected[0, 1] = expected[1, 0] = pooling
    assert_allclose(root.T @ root, expected, atol=1e-6)


def test_by_default_a_word_that_opens_a_name_also_speaks_for_the_rest_of_one():
    data = Dataset([["Ann", "Lee", "ran"], ["Rome", "City", "won"]], [["B-P", "I-P", "O"], ["B-L", "I-L", "O"]])
    pooled, named = (emjax.fit(model, data).top_features(1000) for model in (None, "crf"))
    assert dict(pooled["I-P"])["word=Ann"] > 0 >= dict(named["I-P"])["word=Ann"]


def test_a_warm_start_keeps_its_weights_and_adds_features():
    first = emjax.fit(CRF(), TEXT[:20])
    grown = emjax.fit(first, TRAIN, iterations=0)
    assert grown.model.encoder.rows > first.model.encoder.rows
    assert_allclose(grown.log_likelihood(TEST), first.log_likelihood(TEST), atol=1e-4)


@pytest.mark.parametrize("decode", ["marginal", "viterbi"])
@pytest.mark.parametrize("model", [CRF(), emjax.HMM(substates=2)])
def test_bio_labels_decode_to_well_formed_spans(model, decode):
    fitted = emjax.fit(model, Dataset(["abcd", "dab"], [["B-x", "I-x", "B-y", "O"], ["O", "B-x", "I-x"]]))
    texts = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abbbcdz"), (50, 6))]
    predicted = fitted.predict(texts, decode=decode)
    assert all(labels[start].startswith("B") for labels in predicted for start, _, _ in spans.find(labels))
    assert any("I-x" in labels for labels in predicted)


def stripes(count, seed):
    """The label says whether two numbers, in large units, have the same sign: no linear model can tell."""
    values = np.random.default_rng(seed).normal(size=(count, 10, 2))
    return Dataset(values, (values.prod(2) > 0).astype(int))


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, values, deterministic):
        return nn.Dropout(0.1, deterministic=deterministic)(nn.relu(nn.Dense(32)(values)))


def test_a_flax_module_learns_what_a_linear_encoder_cannot_and_is_saved_by_name(tmp_path):
    train, test = stripes(300, 0), stripes(50, 1)
    neural = emjax.fit(CRF(encoder=emjax.Neural(Perceptron())), train)
    assert emjax.fit(CRF(), train).evaluate(test)["accuracy"] < 0.65 < 0.93 < neural.evaluate(test)["accuracy"]
    neural.save(tmp_path)
    assert emjax.load(tmp_path, Perceptron()).predict(test) == neural.predict(test)
    with pytest.raises(InputError, match="needs your own 'Perceptron'"):
        emjax.load(tmp_path, Perceptron)
    assert (
        emjax.load(tmp_path, named={"Perceptron": Perceptron, "net": Perceptron()}).model.encoder.module == Perceptron()
    )

    inputs = emjax.to_batch(neural.model, test).block(0, 0).examples.inputs
    inputs = jax.tree.map(lambda rows: rows[0], inputs)
    scores = [
        neural.model.structure(neural.params, inputs._replace(key=key)).unary for key in (None, jax.random.key(0))
    ]
    assert not np.allclose(*scores)


def test_a_linear_encoder_does_not_mind_the_units():
    values = np.random.default_rng(0).normal(size=(40, 10, 2))
    data = Dataset(values * [1e-4, 1e3] + [0, 1e6], (values.sum(2) > 0).astype(int))
    assert emjax.fit(CRF(), data).evaluate(data)["accuracy"] > 0.97


def test_the_shipped_network_tags_and_ignores_padding(tmp_path):
    fitted = emjax.fit(CRF(encoder=emjax.WordsAndCharacters(width=32)), TRAIN, iterations=6)
    assert fitted.evaluate(TEST)["accuracy"] > 0.85
    assert_allclose(
        fitted.posterior(TEST, keep_labels=False)[3].marginals().unary, fitted.marginals(TEST)[3], atol=1e-5
    )
    fitted.save(tmp_path)
    assert emjax.load(tmp_path).predict(TEST) == fitted.predict(TEST)
