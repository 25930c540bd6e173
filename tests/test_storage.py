"""The model folder."""

import dataclasses
import enum
import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emjax
from emjax import CRF, HMM, Dataset, InputError, storage
from emjax.demo import corpus

TEXT = Dataset(*corpus(100))
NUMBERS = Dataset(np.random.default_rng(0).integers(2, size=(4, 10, 3)), [[0, 1] + [-1] * 8] * 4)


@pytest.fixture(scope="module")
def small():
    return emjax.fit(HMM(), Dataset(["ab"], ["AB"]))


def first_letter(tokens, position):
    return [tokens[position][0]]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (HMM(substates=2, end=True), TEXT.with_dictionary({"unseen": {"ADJ", "ADV"}})),
        (HMM(emission=emjax.Product([emjax.Mixture(columns=[0, 1]), emjax.Poisson(columns=[2])])), NUMBERS),
        (CRF(encoder=emjax.Features(first_letter, templates=["lower-1 shape"], word_vectors=True)), TEXT),
    ],
)
def test_a_loaded_model_predicts_exactly_what_it_did(tmp_path, model, data):
    fitted = emjax.fit(model, data[: len(data) // 2], iterations=2)
    fitted.save(tmp_path / "new" / "folder")
    loaded = emjax.load(tmp_path / "new" / "folder", first_letter)
    new = data.with_dictionary(None) + (Dataset([["unseen"]]) if data.kind == "words" else data)
    assert_array_equal(np.concatenate(loaded.marginals(new)), np.concatenate(fitted.marginals(new)))
    assert (loaded.labels, loaded.history, loaded.stop_reason) == (fitted.labels, fitted.history, fitted.stop_reason)
    assert len(emjax.fit(loaded, data, iterations=1).history) == 1


def test_saving_replaces_a_model_and_keeps_the_users_files(tmp_path, small):
    emjax.fit(HMM(), Dataset(["ab"], ["BA"])).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    small.save(tmp_path)
    assert emjax.load(tmp_path).predict(["ab"]) == [["A", "B"]]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


@pytest.mark.parametrize("name", ["thesis.tex", "model.json"])
def test_saving_never_touches_what_is_not_a_model(tmp_path, small, name):
    (tmp_path / name).write_text("{}")
    for destination in (tmp_path, tmp_path / name, tmp_path / name / "inside"):
        with pytest.raises(InputError, match=r"not an emjax model|not a folder"):
            small.save(destination)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize("successes", [0, 1])
def test_a_save_that_fails_leaves_the_old_model(tmp_path, small, monkeypatch, successes):
    small.save(tmp_path)
    outcomes = iter([True] * successes + [False])

    def fsync(_):
        if not next(outcomes):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match="No space left"):
        emjax.fit(HMM(), Dataset(["ab"], ["BA"])).save(tmp_path)
    assert emjax.load(tmp_path).predict(["ab"]) == [["A", "B"]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "upgrade emjax"),
        ('"format"', "", "not an emjax model"),
        ('"type": "HMM"', '"type": "os.system"', "damaged"),
        ('"type": "HMM"', '"user type": "os.system"', "needs your own 'os.system'"),
        ('"prior"', '"other"', "damaged"),
        ('"A"', '"C"', "does not match its checksum"),
        ('"version": 1', '"version": null', "it is damaged"),
    ],
)
def test_a_changed_manifest_is_refused(tmp_path, small, old, new, message):
    small.save(tmp_path)
    manifest = tmp_path / "model.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        emjax.load(tmp_path)


def test_a_sound_model_with_a_part_that_is_not_known_asks_for_an_upgrade(tmp_path, small, monkeypatch):
    small.save(tmp_path)
    monkeypatch.delitem(storage.SAVED_TYPES, "Categorical")
    with pytest.raises(InputError, match="upgrade emjax"):
        emjax.load(tmp_path)


def test_damaged_arrays_are_refused(tmp_path, small):
    small.save(tmp_path)
    arrays = tmp_path / json.loads((tmp_path / "model.json").read_text())["arrays"]
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\x07")
    with pytest.raises(InputError, match="checksum"):
        emjax.load(tmp_path)


def test_two_things_of_one_name_are_not_saved_as_one(small, tmp_path):
    first, second = enum.Enum("Mood", "GOOD BAD")
    with pytest.raises(InputError, match="two different things of yours are called 'Mood'"):
        dataclasses.replace(small, implied=((first, ()), (second, ()))).save(tmp_path)


def test_a_field_that_was_renamed_is_read_under_its_old_name():
    allowed = np.tri(3, dtype=bool)
    form = {"type": "HMM", "fields": {"states": 2, "allowed_moves": {"array": "allowed"}}}
    assert storage.decode(form, {"allowed": allowed}, {}).allowed_transitions is allowed
