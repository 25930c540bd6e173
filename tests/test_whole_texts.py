"""Texts to classify: their files, raw strings in prediction, and known shares of the classes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emjax
from emjax import Dataset, InputError
from emjax import constraints as C
from emjax.cli import main
from emjax.data.formats import Document, Prediction


def write(name, *records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"label": " spam"}, "spam"),
        ({"label": 0}, 0),
        ({"label": 1.0}, 1),
        ({"label": True}, "true"),
        ({"label": ["spam"]}, "spam"),
        ({"label": ["a", "b"]}, ["a", "b"]),
        ({"label": {"a": 0.25, "b": 0.75}}, {"a": 0.25, "b": 0.75}),
        *(({"label": nothing}, None) for nothing in ("", [], None, float("nan"), -1)),
        ({"label": "spam", "answer": "reject"}, None),
    ],
)
def test_the_forms_of_a_class(fields, expected):
    data = emjax.read(write("a.jsonl", {"text": "Buy it now "} | fields, {"text": "", "label": "ham"}))
    assert (data.tokens(), data.labels()) == ([["Buy it now"], [None]], [[expected], ["ham"]])


def test_other_fields():
    record = {"body": "a b", "topic": "x", "label": "y", "weight": 2, "votes": {"al": "x", "bo": None}}
    data = emjax.read(write("a.jsonl", record), features="body", column="topic")
    assert (data.labels(), data.weights.tolist(), [*data.votes.records(data.offsets)]) == (
        [["x"]],
        [2],
        [{"al": ["x"]}],
    )


def test_a_json_list_is_read_and_filled():
    Path("a.json").write_text('[{"text": "a b", "label": "x"}, {"id": "k", "text": "c"}]')
    data = (document := Document.load("a.json")).dataset()
    assert (data.labels(), data.where(1)) == ([["x"], [None]], "a.json, item 'k'")
    (filled,) = document.fill(Prediction("xy", [["y"], ["x"]]))
    assert [record["label"] for record in json.loads(filled)] == ["y", "x"]


def test_spans_are_not_taken_for_classes():
    record = {"text": "to New York", "label": "LOC", "spans": [{"start": 3, "end": 11, "label": "LOC"}]}
    assert emjax.read(write("a.jsonl", record), unmarked="O").labels() == [["O", "B-LOC", "I-LOC"]]
    assert emjax.read(write("a.jsonl", {"text": "to New York"})).token_count == 3


@pytest.mark.parametrize(
    ("record", "cause"),
    [({"label": "a"}, '"text"'), ({"text": "c", "label": 0.5}, "0.5 is not"), ({"text": "c", "votes": [1]}, "votes")],
)
def test_a_bad_record_is_named(record, cause):
    with pytest.raises(InputError, match=f"a.jsonl, .*line 2.*{cause}"):
        emjax.read(write("a.jsonl", {"text": "a b", "label": "a"}, record))


def test_from_a_file_of_texts_to_predictions(capsys):
    write("some.jsonl", {"text": "buy", "label": "spam"}, {"text": "song", "label": "ham"})
    write("new.jsonl", {"id": 7, "text": "BUY it now"}, {"text": "a song", "label": []})
    Path("words.tsv").write_text("buy\tspam\nsong\tham\n")
    options = "--gazetteer words.tsv --ignore-case --model majority-vote --iterations 0 --shares spam=50% --out model"
    main(f"fit new.jsonl some.jsonl {options}".split())
    assert "4 examples, 4 tokens" in capsys.readouterr().err
    main(["predict", "model", "new.jsonl"])
    assert [*map(json.loads, capsys.readouterr().out.splitlines())] == [
        {"id": 7, "text": "BUY it now", "label": "spam"},
        {"text": "a song", "label": ["ham"]},
    ]
    fitted = emjax.load("model")
    assert fitted.constraints[0] == C.shares({"spam": 0.5})[0]
    assert fitted.predict(["Buy this", "song"]) == fitted.predict(pd.Series(["buy", "a song"])) == [["spam"], ["ham"]]
    assert len(fitted.predict([" "])[0]) == 1
    with pytest.raises(InputError, match="not one string"):
        fitted.predict("Buy this")


def skewed(count, share, seed):
    """Two unit Gaussians 1.5 apart, of which `share` are of the class `rare`."""
    random = np.random.default_rng(seed)
    is_rare = np.arange(count) < share * count
    values = 1.5 * is_rare + random.normal(size=count)
    return Dataset(values[:, None, None], np.where(is_rare, "rare", "usual")[:, None].tolist())


def test_known_shares_correct_a_balanced_sample(tmp_path):
    sample, pool, new = skewed(200, 0.5, 0), skewed(500, 0.1, 1).with_labels(None), skewed(500, 0.1, 2)
    model, known = emjax.CRF(encoder=emjax.Linear()), C.shares({"rare": 0.1})
    fitted = emjax.fit(model, sample + pool, constraints=[known])
    plain = replace(fitted, constraints=())

    def share(model):
        return np.mean(np.ravel(model.predict(new)) == "rare")

    # A boundary halfway between the two takes 23% of the one for the other.
    assert (share(plain), share(fitted)) == pytest.approx((0.9 * 0.23 + 0.1 * 0.77, 0.1), abs=0.04)
    assert fitted.score(new) > plain.score(new) + 0.08
    fitted.save(tmp_path / "model")
    assert emjax.load(tmp_path / "model").predict(new) == fitted.predict(new)

    # With no unlabelled items it is Bayes' rule; and going on replaces the shift, rather than adding another.
    (shift,) = emjax.fit(fitted, sample, iterations=0).rules
    assert shift.multiplier == pytest.approx(np.log(9), abs=0.02)
    assert abs(emjax.fit(plain, sample, constraints=C.expect(C.share("rare"), 0.2), iterations=0).rules[0].cost) < 1e-6
    with pytest.warns(UserWarning, match="sum of 1"):
        emjax.fit(plain, sample, constraints=C.shares({"rare": 0.1, "usual": 0.5}), iterations=0)
    with pytest.raises(InputError, match="did you mean 'rare'"):
        emjax.fit(model, sample, constraints=C.shares({"rar": 0.1}))


@pytest.mark.parametrize("known", [{"a": 20, "b": 80}, {"a": -0.1}, {}, [0.5, 0.5]])
def test_shares_are_checked(known):
    with pytest.raises(InputError, match="share"):
        C.shares(known)
