"""Models that read frozen vectors. Only the vectors can tell them that an unseen word is the twin of a known one."""

import shutil

import numpy as np
import pytest

import emjax
from emjax import cli
from emjax.models.pretrained import transformer
from tests.parsers.sentences import WORDS
from tests.pretrained import tiny
from tests.supervision import HEADS, SENTENCES, TAGGING, TAGS

TWINS = [text.split() for text in ("qo xi wa", "xi wa xi", "qo zu xi wa", "xi wa qo xi")]
TAGS_OF_TWINS = TAGS[:4]  # two patterns of each length, so that the transitions cannot tell
VOTES = TAGGING.supervised("votes")[0]


def one_hot(tokens):
    original = {twin: word for word, twin in tiny.TWINS.items()}
    return np.eye(len(tiny.WORDS))[[tiny.WORDS.index(original.get(token, token)) for token in tokens]]


@pytest.mark.parametrize("kind", ["partial", "dictionary", "hard-rules", "example-labels", "votes"])
def test_supervision_of_every_kind_reaches_unseen_words(kind, bert, computed):
    data, arguments = TAGGING.supervised(kind)
    settings = {"encoder": bert, "labels": list(WORDS)}
    assert emjax.fit(None, data, settings=settings, **arguments).predict(TWINS) == TAGS_OF_TWINS
    assert len(computed) == len(set(map(tuple, computed))), "a stage or a fold encoded a text again"


def test_unlabelled_text_leads_a_few_labels_to_its_main_axis():
    """A word's class shifts 30 of its 300 numbers a little. 24 labels hardly show which; the text does."""
    random = np.random.default_rng(0)
    classes = np.arange(6000) % 2
    table = random.normal(size=(6000, 300)) + (classes[:, None] - 0.5) * (np.arange(300) < 30)
    tokens = random.permutation(6000).reshape(-1, 6)
    labels = np.array(["A", "B"])[classes[tokens]].tolist()
    labelled = emjax.Dataset(tokens.astype(str).tolist(), labels)
    encoder = emjax.Vectors(lambda words: table[list(map(int, words))], sparse=False)

    def fit(data):
        return emjax.fit(None, data, settings={"encoder": encoder})

    alone, with_text = fit(labelled[:4]), fit(labelled.with_labels(labels[:4] + [None] * 996))
    assert [trial.name for trial in with_text.assessment.trials] == ["labels alone", "+ unlabelled data", "calibrated"]
    assert with_text.score(labelled) > alone.score(labelled) + 0.03


def test_soft_labels_stay_soft(bert):
    marginals = emjax.fit(None, TAGGING.supervised("soft-labels")[0], settings={"encoder": bert}).marginals(SENTENCES)
    assert np.concatenate(marginals).max(1).mean() == pytest.approx(0.7, abs=0.03)


def test_with_no_supervision_the_vectors_are_clustered():
    """Shuffled words have no telling neighbours, so an HMM could not find these classes."""
    tag = {word: number for number, group in enumerate(WORDS.values()) for word in group}
    shuffled = np.random.default_rng(0).choice(list(tag), (32, 4)).tolist()
    encoder = emjax.Vectors(lambda tokens: np.eye(4)[[tag[token] for token in tokens]])
    fitted = emjax.fit(None, emjax.Dataset(shuffled), settings={"encoder": encoder, "states": 4})
    pairs = set(zip(map(tag.get, np.ravel(shuffled)), np.ravel(fitted.predict(shuffled)), strict=True))
    assert len(pairs) == len({label for _, label in pairs}) == 4 and fitted.named is False


def test_the_votes_on_spans_count_less_beside_vectors_and_the_text_mends_them():
    """A list that knows two of the three nouns."""
    votes = [{"list": ["B-X" if word in ("dog", "cat") else None for word in row]} for row in SENTENCES]
    encoder = emjax.Vectors(lambda tokens: [[token in (*WORDS["NOUN"], "xi")] for token in tokens])
    fitted = emjax.fit(None, emjax.Dataset(SENTENCES, votes=votes), settings={"encoder": encoder})
    assert fitted.model.span_trust < emjax.VotesAndText().span_trust
    assert fitted.predict(TWINS[:2]) == [["O", "B-X", "O"], ["B-X", "O", "B-X"]]


def test_without_vectors_the_twins_are_not_known():
    assert emjax.fit("crf", TAGGING.supervised("full")[0], iterations=1).predict(TWINS) != TAGS_OF_TWINS


def test_a_taught_model_is_saved_whole_with_one_copy_of_the_weights(computed, tmp_path, monkeypatch):
    folder = tiny.checkpoint(tmp_path / "bert")
    data = VOTES.with_labels([tags if number < 4 else None for number, tags in enumerate(TAGS)])
    fitted = emjax.fit(None, data, settings={"encoder": folder})
    assert not any("hmm" in stage for stage in fitted.stages)
    assert fitted.model.teachers["votes"].model.text.encoder.transformer is fitted.model.encoder.transformer
    fitted.save(tmp_path / "model")
    expected = np.concatenate(fitted.marginals(TWINS))

    shutil.rmtree(folder)
    monkeypatch.setenv("EMJAX_VECTOR_CACHE_GB", "0")
    transformer._opened.cache_clear(), computed.clear()
    np.testing.assert_allclose(np.concatenate(emjax.load(tmp_path / "model").marginals(TWINS)), expected, atol=1e-5)
    assert computed == TWINS
    [arrays] = (tmp_path / "model").glob("*.safetensors")
    assert arrays.read_bytes().count(fitted.model.encoder.transformer.weights["pieces"].tobytes()) == 1


def test_a_broad_rule_on_texts_yields_to_the_vectors():
    """One rule calls nearly everything an animal, and the other knows a few of the actions."""
    texts = [[f"{word} {number}"] for word in ("dog", "cat", "runs", "sees") for number in range(500)]
    votes = [{"broad": ["animal"]}] * 1980 + [{"narrow": ["action"]}] * 20
    encoder = emjax.Vectors(lambda tokens: [[tokens[0].split()[0] in WORDS["VERB"]]], sparse=False)
    data = emjax.Dataset(texts, votes=votes)
    predicted = emjax.fit(None, data, settings={"encoder": encoder}).predict(data)
    assert predicted == [["animal"]] * 1000 + [["action"]] * 1000


def test_whole_texts(bert):
    texts = [[f"{first} {word}"] for first in ("a", "red", "cat") for word in ("dog", "sees")]
    data = emjax.Dataset(texts, [["animal"], ["action"]] * 3)
    fitted = emjax.fit(None, data, settings={"encoder": bert})
    assert fitted.predict([["a xi"], ["a wa"], ["yak" + " xi" * 40]]) == [["animal"], ["action"], ["animal"]]
    assert isinstance(fitted.model.encoder.features, emjax.BagOfWords)


def test_a_parser_that_has_no_tags(bert):
    fitted = emjax.fit(None, emjax.treebank(SENTENCES, None, HEADS), settings={"encoder": bert})
    assert fitted.predict(emjax.treebank(TWINS)) == HEADS[:4]


def test_the_command_streams_and_predicts(bert, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    emjax.write(TAGGING.supervised("full")[0], "train.conll")
    emjax.write(emjax.Dataset(TWINS), "test.conll")
    cli.main(f"fit train.conll --out model --encoder {bert} --stream --learner latent-svm".split())
    cli.main(["predict", "model", "test.conll"])
    assert capsys.readouterr().out.split()[1::2] == [tag for tags in TAGS_OF_TWINS for tag in tags]
    with pytest.raises(SystemExit, match="an encoder belongs to the model crf or votes-and-text, not hmm"):
        cli.main(f"fit train.conll --out model --encoder {bert} --model hmm".split())


def test_own_vectors_are_saved_by_name_and_can_go_on_training(tmp_path):
    data = TAGGING.supervised("full")[0]
    emjax.fit(emjax.CRF(encoder=emjax.Vectors(one_hot)), data[:8]).save(tmp_path)
    fitted = emjax.fit(emjax.load(tmp_path, one_hot), data)
    assert fitted.predict(TWINS) == TAGS_OF_TWINS
    assert fitted.top_features(1).keys() == WORDS.keys()


def test_scores_are_linear_in_the_standardised_vectors():
    """Enough tokens that they are multiplied in batches, and some remain."""
    numbers = np.random.default_rng(0).normal(5, 3, (1000, 4))
    data = emjax.Dataset([list(map(str, range(1000)))])
    encoder = emjax.Vectors(lambda tokens: numbers, sparse=False, length=2.0).prepare(data)
    inputs = emjax.data.block.Inputs(encoder.encode(data), 1000)
    scores = encoder.apply(encoder.init(None, inputs, 4)._replace(vectors=np.eye(4, dtype=np.float32)), inputs)
    np.testing.assert_allclose(scores, (numbers - numbers.mean(0)) / numbers.std(0), atol=0.025)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: emjax.Vectors(lambda tokens: np.ones(len(tokens))), r"have shape \(\d,\), not \(\d, width\)"),
        (lambda: emjax.Vectors(lambda tokens: np.eye(len(tokens))), "its vectors have shape"),
        (lambda: emjax.Vectors(lambda tokens: np.full((len(tokens), 2), np.nan)), "not all finite"),
        (lambda: emjax.Vectors(np.ones((3, 2))), "needs a function"),
        (lambda: emjax.Vectors(one_hot, length=0), "`length` is above 0"),
        (lambda: emjax.Pretrained(), "needs the name of a model"),
        (lambda: emjax.Pretrained("bert", layers=[-1]), "whole numbers from 0"),
        (lambda: emjax.Pretrained("bert", layers=[1, []]), "or of such lists"),
        (lambda: emjax.Pretrained("bert", dtype="float8"), "unknown dtype"),
    ],
)
def test_bad_settings(make, cause):
    with pytest.raises(emjax.InputError, match=cause):
        emjax.fit(emjax.CRF(encoder=make()), TAGGING.supervised("full")[0])
