"""Trust that depends on the text, on votes whose sources are each good on one subject."""

import jax
import numpy as np
import pytest

import emjax
from emjax import ContextualVoteModel, VoteModel
from tests.votes import synthetic

SUBJECTS, CLASSES = ["law", "sport"], 3


def experts(items, seed):
    """Three workers know each subject, and guess on the other. The text shows the subject but not the class."""
    random = np.random.default_rng(seed)
    subject, truth = random.integers(2, size=items), random.integers(CLASSES, size=items)
    knows = (subject[:, None] == np.arange(6) % 2) & (random.random((items, 6)) < 0.9)
    matrix = np.where(knows, truth[:, None], random.integers(CLASSES, size=knows.shape))
    votes = [{f"worker {number}": [int(vote)] for number, vote in enumerate(row)} for row in matrix]
    return emjax.Dataset([[SUBJECTS[each]] for each in subject], votes=votes), truth


@pytest.fixture(scope="module")
def fitted():
    encoder = emjax.Vectors(by_subject, sparse=False, length=1.0)
    return emjax.fit(ContextualVoteModel(encoder=encoder, only_voted=False), experts(600, 0)[0])


def by_subject(tokens):
    return np.eye(2)[[SUBJECTS.index(token) for token in tokens]]


def test_it_beats_one_table_for_each_source_on_new_items(fitted):
    plain, (data, truth) = emjax.fit(VoteModel(), experts(600, 0)[0]), experts(600, 1)
    assert synthetic.accuracy(fitted, data, truth) > 0.96 > 0.9 > synthetic.accuracy(plain, data, truth)
    assert (np.diff([iteration.objective for iteration in fitted.history]) > -1e-2).all()


def test_the_likelihood_is_that_of_the_mixture(fitted, tmp_path):
    fitted.save(tmp_path)
    data, loaded = experts(600, 1)[0], emjax.load(tmp_path, by_subject)
    params, encoder = jax.device_get(loaded.params), loaded.model.encoder
    inputs = emjax.data.block.Inputs(encoder.encode(data), len(data))
    trust = jax.nn.sigmoid(encoder.apply(params.encoder, inputs) + params.bias[None])[:, :6, None]
    votes, trained_on = (
        np.reshape(each.votes.label.tolist(), (-1, 6)).astype(int) for each in (data, experts(600, 0)[0])
    )
    usual = (votes[:, None] == trained_on[None]).mean(1)[..., None]
    emitted = trust * params.confusion[np.arange(6), votes] + (1 - trust) * usual
    np.testing.assert_allclose(loaded.log_likelihood(data), np.log(emitted.prod(1) @ params.start), atol=2e-3)


def test_votes_on_spans_beside_a_model_of_the_text():
    """One list knows the type of a name after "in", and guesses after "of"."""
    random, tokens, votes, types = np.random.default_rng(0), [], [], ["B-LOC", "B-PER"]
    for before, truth in zip(
        random.choice(["in", "of"], 400).tolist(), random.choice(types, 400).tolist(), strict=True
    ):
        found = {f"list {number}": [None, truth if random.random() < 0.6 else None] for number in range(3)}
        tokens.append([before, "x"])
        votes.append(found | {"moody": [None, truth if before == "in" else str(random.choice(types))]})
    fitted = emjax.fit(
        emjax.VotesAndText(votes=ContextualVoteModel()), emjax.Dataset(tokens, votes=votes), iterations=1
    )
    asked = emjax.Dataset([["in", "x"], ["of", "x"]], votes=[{"moody": [None, "B-LOC"]}] * 2)
    model, params = fitted.model.votes, fitted.params.votes
    scores = model.encoder.apply(params.encoder, emjax.data.block.Inputs(model.encoder.encode(asked), 4))
    assert np.subtract(*scores[1::2, model.sources.index("moody")]) > 2
    assert fitted.predict(asked)[0] == ["O", "B-LOC"]


@pytest.mark.parametrize("settings", [{"encoder": emjax.WordsAndCharacters()}, {"encoder": "bert"}, {"l2": -1.0}])
def test_bad_settings(settings):
    with pytest.raises(emjax.InputError, match="must score each token alone"):
        emjax.fit(ContextualVoteModel(**settings), experts(10, 0)[0])
