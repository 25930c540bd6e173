"""Streaming from shards gives what the same examples give in memory."""

from functools import partial

import chex
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import Dataset, InputError, Shards, learners
from emjax import constraints as C
from emjax.data import shards
from emjax.demo import corpus

TEXT = Dataset(*corpus(300))
PARTS = [TEXT[:20], TEXT[20:20], TEXT[20:150].with_labels(None), TEXT[150:].with_labels(None)]
WHOLE = Dataset.concatenate(PARTS)
LABEL = TEXT.labels()[0][0]
fit = partial(emjax.fit, iterations=2, tolerance=0)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_TOKENS", 60)
    monkeypatch.setattr(shards, "PIECE", 8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"learner": "em", "unlabelled_weight": 0.3},
        {"learner": "pr", "constraints": [C.expect(C.share(LABEL), at_least=0.6)]},
        {"learner": learners.Learner(lambda structure, key: structure.add(jax.random.normal(key, (1, 6))))},
    ],
    ids=["from the supervised model", "weighted", "a bound over all shards", "a key for each example"],
)
def test_batch_em_is_the_same(options):
    streamed, in_memory = (fit(emjax.HMM(), data, **options) for data in (Shards(PARTS), WHOLE))
    chex.assert_trees_all_close(streamed.params, in_memory.params, atol=2e-4)
    assert_allclose(streamed.history[-1].objective, in_memory.history[-1].objective, rtol=1e-4)


def test_one_shard_gives_the_same_minibatches_and_several_learn_as_well():
    in_memory = fit(emjax.CRF(), TEXT[:200], learner=learners.marginal_likelihood())
    alone, split = (
        fit(emjax.CRF(), Shards(parts), learner=learners.marginal_likelihood())
        for parts in ([TEXT[:200]], [TEXT[:100], TEXT[100:200]])
    )
    chex.assert_trees_all_close(alone.params, in_memory.params, atol=1e-5)
    assert split.evaluate(TEXT[200:])["accuracy"] > in_memory.evaluate(TEXT[200:])["accuracy"] - 0.02


def test_a_line_search_waits_for_each_pass():
    data = Dataset([[[0.0], [1.0], [0.3]], [[0.9], [0.2], [0.1]]], [[0, 1, 1], [1, 0, 0]])
    learner = learners.marginal_likelihood(learners.FullBatch(optax.lbfgs(), steps=2))
    streamed, in_memory = (
        fit(emjax.CRF(), each, learner=learner, iterations=1) for each in (Shards([data[:1], data[1:]]), data)
    )
    chex.assert_trees_all_close(streamed.params, in_memory.params, atol=1e-4)


def test_quasi_newton_reaches_the_same_optimum(float64):
    """Its units are estimated block by block, so its way there differs."""
    data = Dataset([[[0.0], [1.0], [0.3]], [[0.9], [0.2], [0.1]]], [[0, 1, 1], [1, 0, 0]])
    learner = learners.marginal_likelihood(learners.QuasiNewton())
    streamed, in_memory = (fit(emjax.CRF(), each, learner=learner) for each in (Shards([data[:1], data[1:]]), data))
    chex.assert_trees_all_close(streamed.params, in_memory.params, atol=1e-4)


def test_words_and_labels_outside_the_sample_are_learned(small_sample):
    parts = [TEXT[:150], TEXT[150:] + Dataset([["aardvark"]], [["RARE"]])]
    streamed, in_memory = (fit(emjax.HMM(), data) for data in (Shards(parts), Dataset.concatenate(parts)))
    assert sorted(streamed.model.emission.vocabulary) == sorted(in_memory.model.emission.vocabulary)
    assert streamed.labels == in_memory.labels
    # The counts are exact, but the smoothing of rare words is estimated on the sample, which here has 60 tokens.
    assert_allclose(streamed.log_likelihood(TEXT).sum(), in_memory.log_likelihood(TEXT).sum(), rtol=4e-3)


def test_the_sample_is_weighted_to_stand_for_all(small_sample):
    data = TEXT.replace(weights=np.linspace(0.5, 2, len(TEXT)))
    samples = [shards.sample(data, number, shards.sizes(data)) for number in range(100)]
    assert max(each.token_count for each in samples) < data.token_count / 4
    assert_allclose(np.mean([each.weights @ each.lengths for each in samples]), data.weights @ data.lengths, rtol=0.1)


def test_rare_rules_of_single_examples_are_in_the_sample(small_sample):
    data = Dataset([["a", "b"]] * 1000, rules=[C.contains("X")] * 2 + [None] * 998)
    assert shards.sample(data, 0, shards.sizes(data)).example_columns["rule"].array(lambda r: r is not None).sum() == 2


def test_listed_words_are_not_taken_for_sentences(small_sample):
    data = Dataset([[f"a{n}", f"b{n}", f"c{n}"] for n in range(200)], [["B-X", "I-X", "O"]] * 200)
    fitted = fit(emjax.HMM(emission=emjax.Categorical(prior=0)), Shards([data]), iterations=0)
    assert fitted.params.start[0] > 0.99
    assert np.isfinite(fitted.log_likelihood(data)).all()


def test_a_long_example_is_sampled_in_well_formed_pieces(small_sample):
    data = Dataset([["a", "b", "c", "d"] * 200], [["B-X", "I-X", "I-X", "O"] * 200])
    chosen = shards.sample(data, 0, shards.sizes(data))
    assert 0 < chosen.token_count < 400
    assert not any(labels[0] == "I-X" for labels in chosen.labels())


def test_the_largest_symbol_is_in_the_sample(small_sample):
    symbols = np.arange(6000).reshape(-1, 2) % 3
    symbols[1234, 1] = 7
    chosen = shards.sample(data := Dataset(symbols, lengths=[10] * 300), 0, shards.sizes(data))
    assert chosen.numbers().max() == 7


def test_each_source_is_read_once(tmp_path):
    for number, part in enumerate([PARTS[0], *PARTS[2:]]):
        emjax.write(part, tmp_path / f"{number}.conll")
    read = []
    fit(emjax.HMM(), Shards(tmp_path / "*.conll", lambda path: read.append(path) or emjax.read(path)))
    assert read == [str(tmp_path / f"{number}.conll") for number in range(3)]


def test_an_impossible_example_is_named():
    with pytest.raises(InputError, match=r"example 0: cannot keep"):
        fit(emjax.HMM(), Shards(PARTS), constraints=[~C.starts_with(LABEL)], learner="em")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shards([]), "at least one shard"),
        (lambda: Shards("no/such/*.conll"), "no file matches"),
        (lambda: fit(None, Shards([1], str)), "must return an emjax.Dataset"),
        (lambda: fit(emjax.HMM(2), Shards([TEXT[:0]])), "no tokens"),
        (lambda: fit(emjax.HMM(), WHOLE, devices=[]), "devices must be"),
        (lambda: fit(emjax.HMM(), Shards(PARTS), learner=learners.posterior_regularization(sparsity=1)), "sparsity"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()
