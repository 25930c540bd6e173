"""Training the top layers."""

import shutil

import jax
import numpy as np
import pytest

import emjax
from emjax import cli
from emjax.data.block import Inputs
from emjax.models import pretrained
from tests.pretrained import tiny


def test_untrained_layers_give_the_frozen_vectors_in_any_layout(bert):
    """With a text of several windows, a word of many pieces, and rows that hold parts of texts in any order."""
    random = np.random.default_rng(0)
    texts = [random.choice([*tiny.WORDS, "cats"], length).tolist() for length in (3, 40, 0, 1, 7)] + [["ab" * 20]]
    expected = np.concatenate([*pretrained.load(str(bert), [tiny.DEPTH], "float32").compute(texts)])
    data = emjax.Dataset(texts)
    encoder = emjax.FineTuned(bert, top=1, dtype="float32").prepare(data)
    params = encoder.init(None, None, tiny.WIDTH)._replace(head=np.eye(tiny.WIDTH, dtype=np.float32))
    counts, windows = encoder.encode(data)
    rows = random.permutation(np.append(np.arange(data.token_count), [-1] * 8)).reshape(3, -1)
    found = jax.jit(jax.vmap(lambda *tokens: encoder.apply(params, Inputs(tokens, 0))))(counts[rows], windows[rows])
    np.testing.assert_allclose(np.asarray(found)[rows >= 0], expected[rows[rows >= 0]], atol=5e-3)


def test_the_command_learns_what_frozen_layers_cannot_and_saves_it_whole(tmp_path, monkeypatch):
    """A word's label is drawn by lot for each word before it, which is too much for a linear function of 16 numbers."""
    monkeypatch.chdir(tmp_path)
    words = tiny.WORDS[:7]
    lots = iter(np.random.default_rng(0).choice(["A", "B"], 49).tolist())
    pairs = [[first, second] for first in words for second in words]
    data = emjax.Dataset(pairs, [["first", next(lots)] for _ in pairs])
    emjax.write(data, "train.conll")
    folder = tiny.checkpoint(tmp_path / "bert")
    cli.main(f"fit train.conll --out model --encoder {folder} --fine-tune 2 --iterations 40 --tolerance 0".split())
    shutil.rmtree(folder)
    fitted = emjax.load("model")
    assert fitted.score(data) == 1 and fitted.assessment is None and fitted.predict([[]]) == [[]]
    changes = fitted.params.encoder.module
    assert len(changes) == 2 and all(abs(layer["query"]["kernel"]).max() > 0 for layer in changes)


def test_bad_settings(bert, tmp_path):
    data = emjax.Dataset([["a"]], [["A"]])
    with pytest.raises(emjax.InputError, match="it has 2 layers, not 3 to train"):
        emjax.fit(None, data, settings={"encoder": emjax.FineTuned(bert, top=3)})
    with pytest.raises(emjax.InputError, match="a whole number from 1, not 0"):
        emjax.FineTuned(bert, top=0)
    emjax.write(data, path := tmp_path / "train.conll")
    with pytest.raises(SystemExit, match="--fine-tune needs --encoder"):
        cli.main(f"fit {path} --out {tmp_path / 'model'} --fine-tune 1".split())
