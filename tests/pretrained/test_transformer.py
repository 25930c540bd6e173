"""The frozen network: its outputs, windows and packing, its cache, and its errors."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

import emjax
from emjax.models import pretrained
from emjax.models.pretrained import pieces, transformer
from tests.pretrained import tiny

FROM_TRANSFORMERS = {  # 5.27.1; see `tiny`
    "bert": [2.52955, 0.82137, -2.34527],
    "distilbert": [2.73275, -0.36256, -1.83438],
    "roberta": [-1.42107, 0.92319, 1.00987],
    "xlm-roberta": [-0.17594, -1.42469, -0.64642],
    "sentence-transformers/all-MiniLM-L6-v2": [4.77703, 5.3381, 7.52075],
}
TEXTS = [["the", "dog", "runs"], ["a", "cat"], [], ["a", "cat"]]


def vectors(model, texts):
    return [found for _, found in sorted(model.vectors(texts), key=lambda pair: pair[0])]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_outputs_are_those_of_transformers(family, tmp_path):
    model = pretrained.load(str(tiny.checkpoint(tmp_path, family)), [tiny.DEPTH], "float32")
    assert tiny.summary(*model.compute([tiny.SENTENCE])) == pytest.approx(FROM_TRANSFORMERS[family], abs=1e-4)


def test_a_real_model_from_the_hub():
    try:
        model = pretrained.load(tiny.REAL, [6], "float32")
    except emjax.InputError as error:
        if "download" not in str(error):
            raise
        pytest.skip(f"offline: {error}")
    assert tiny.summary(*model.compute([tiny.SENTENCE])) == pytest.approx(FROM_TRANSFORMERS[tiny.REAL], abs=1e-3)


def test_bfloat16_is_near_float32_and_may_be_what_the_file_holds(bert, tmp_path):
    path = tiny.checkpoint(tmp_path) / "model.safetensors"
    safetensors.numpy.save_file({k: v.astype(jnp.bfloat16) for k, v in safetensors.numpy.load_file(path).items()}, path)
    [exact] = pretrained.load(str(bert), dtype="float32").compute([tiny.SENTENCE])
    for folder in (bert, tmp_path):
        [rounded] = pretrained.load(str(folder)).compute([tiny.SENTENCE])
        assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.02


def test_by_default_each_third_of_the_layers_is_averaged(bert, monkeypatch, tmp_path):
    [each], [mean] = (
        pretrained.load(str(bert), layers, "float32").compute([tiny.SENTENCE]) for layers in ([0, 1, 2], [[1, 2], 0])
    )
    embedded, first, second = np.split(each, 3, axis=1)
    np.testing.assert_allclose(mean, np.hstack([(first + second) / 2, embedded]), atol=1e-5)
    monkeypatch.setattr(tiny, "DEPTH", 12)
    assert pretrained.load(str(tiny.checkpoint(tmp_path))).layers == ((1, 2, 3, 4), (5, 6, 7, 8), (9, 10, 11))


def test_a_text_does_not_depend_on_those_that_are_packed_with_it(bert, monkeypatch):
    monkeypatch.setattr(transformer, "GROUP", 500)
    random, model = np.random.default_rng(0), pretrained.load(str(bert), dtype="float32")
    texts = [random.choice([*tiny.WORDS, "cats"], length).tolist() for length in [*random.integers(0, 7, 60), 50]]
    for text, together in zip(texts, model.compute(texts), strict=True):
        np.testing.assert_allclose(together, *model.compute([text]), atol=1e-5)


def test_a_long_text_is_read_in_overlapping_windows(bert):
    """A window of this model holds 16 pieces."""
    model, text = pretrained.load(str(bert), dtype="float32"), np.random.default_rng(0).choice(tiny.WORDS, 40).tolist()
    whole, first, second, last = model.compute([text, text[:16], text[12:28], text[24:]])
    np.testing.assert_allclose(whole, np.concatenate([first[:14], second[2:14], last[2:]]), atol=1e-5)


@given(st.integers(0, 400), st.integers(1, 130))
def test_windows_speak_for_every_piece_once(length, size):
    found = list(pieces.windows(7, 7 + length, size))
    assert [piece for _, kept in found for piece in kept] == list(range(7, 7 + length))
    assert all(len(seen) == min(size, length) and set(kept) <= set(seen) for seen, kept in found)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_odd_tokens_get_a_vector(family, tmp_path):
    odd = ["", None, " ", "😀", "\u200b", "\ud83d", "ab" * 250, "two words", "[SEP]"]
    [found] = pretrained.load(str(tiny.checkpoint(tmp_path, family)), dtype="float32").compute([odd])
    assert len(found) == len(odd) and (np.linalg.norm(found, axis=1) > 1).all()


def test_no_text_is_computed_twice_in_one_process_or_the_next(bert, computed):
    model = pretrained.load(str(bert))
    first = vectors(model, TEXTS)
    transformer._opened.cache_clear()
    for found, expected in zip(vectors(model, TEXTS), first, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert computed == TEXTS[:3]


def test_the_cache_tells_models_apart(bert, computed, tmp_path):
    models = [(bert,), (bert, [1]), (bert, None, "float32"), (tiny.checkpoint(tmp_path / "other", seed=1),)]
    for folder, *settings in models:
        vectors(pretrained.load(str(folder), *settings), TEXTS[:1])
    assert len(computed) == len(models)


def test_without_a_disk_the_memory_still_caches(bert, computed, tmp_path, monkeypatch):
    monkeypatch.setenv("EMJAX_VECTOR_CACHE_GB", "0")
    model = pretrained.load(str(bert))
    vectors(model, TEXTS), vectors(model, TEXTS)
    assert computed == TEXTS[:3] and not (tmp_path / "cache").exists()
    monkeypatch.setenv("EMJAX_VECTOR_CACHE_GB", "1")
    (tmp_path / "cache").write_text("a file, where the folder should be")
    with pytest.warns(UserWarning, match="cannot be cached there"):
        assert len(vectors(model, TEXTS)) == len(TEXTS)
    monkeypatch.setenv("EMJAX_VECTOR_CACHE_GB", "lots")
    with pytest.raises(emjax.InputError, match="number of gigabytes"):
        vectors(model, TEXTS)


def test_the_cache_is_bounded_and_ignores_an_entry_that_was_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(transformer, "MEMORY", 250_000)
    store = transformer.Cache(tmp_path, disk_bytes=2_000_000)
    for number in range(60):
        store.put(str(number), bytes(100_000))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.val")) <= 2_000_000
    assert store.get("0", 100_000) is None
    assert store.get("59", 100_000) is not None and store.get("59", 100_002) is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "gpt2"}, "its architecture is 'gpt2'"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type is 'relative_key'"),
        ({"hidden_act": "silu"}, "hidden_act is 'silu'"),
        ({"auto_map": {}}, "code from its repository"),
        ({"num_hidden_layers": 3}, r"cannot be read \(KeyError: 'layer.2"),
        ({"hidden_size": 8}, "does not have the size"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(settings, cause, tmp_path):
    with pytest.raises(emjax.InputError, match=cause):
        pretrained.load(str(tiny.checkpoint(tmp_path, **settings)))


@pytest.mark.parametrize("file", pretrained.FILES)
def test_a_damaged_or_missing_file_is_named(file, tmp_path):
    (tiny.checkpoint(tmp_path) / file).write_text("[")
    with pytest.raises(emjax.InputError, match="its files cannot be read"):
        pretrained.load(str(tmp_path))
    (tmp_path / file).unlink()
    with pytest.raises(emjax.InputError, match=f"it has no {file}"):
        pretrained.load(str(tmp_path))


def test_other_mistakes(bert, tmp_path, monkeypatch):
    with pytest.raises(emjax.InputError, match=r"there is no such folder$"):
        pretrained.load(str(tmp_path / "absent"))
    with pytest.raises(emjax.InputError, match="it has 2 layers, so there is no layer 3"):
        pretrained.load(str(bert), [3])
    monkeypatch.setattr(transformer, "PACKAGES", ("not_installed",))
    with pytest.raises(emjax.InputError, match=r"pip install 'emjax\[pretrained\]'"):
        pretrained.load(str(bert))


class EmptyHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "EntryNotFound" if "/bare/" in self.path else "RepoNotFound")
        self.end_headers()


def test_a_hub_that_lacks_the_model_or_is_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{revision}/{filename}")
        try:
            for name, cause in {"some/absent": "no such model on the hub", "some/bare": "has no config.json"}.items():
                with pytest.raises(emjax.InputError, match=f"encoder {name}: .*{cause}"):
                    pretrained.load(name)
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
            with pytest.raises(emjax.InputError, match="the hub cannot be reached"):
                pretrained.load("some/other")
        finally:
            hub.shutdown()
