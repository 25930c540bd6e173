"""Span labels in BIO, IOB1, BIOES, BILOU and BMES."""

from itertools import product

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data import spans
from emjax.tasks.tagging import choose_labels

WORDS = [["in", "Rome", "Oslo", "met", "Ann", "van", "Lee"], ["New", "York", "met", "Bo"]]
LABELS = {
    "BIO": "O B-L B-L O B-P I-P I-P, B-L I-L O B-P",
    "IOB1": "O I-L B-L O I-P I-P I-P, I-L I-L O I-P",
    "BIOES": "O S-L S-L O B-P I-P E-P, B-L E-L O S-P",
    "BILOU": "O U-L U-L O B-P I-P L-P, B-L L-L O U-P",
    "BMES": "O S-L S-L O B-P M-P E-P, B-L E-L O S-P",
}
GOLD = {scheme: [part.split() for part in labels.split(",")] for scheme, labels in LABELS.items()}


@pytest.mark.parametrize(("given", "wanted"), list(product(GOLD, repeat=2)))
def test_conversion_is_exact_and_never_rules_out_the_truth(given, wanted):
    assert spans.apparent_scheme(data := Dataset(WORDS, GOLD[given])) == given
    assert spans.converted(data, wanted).labels() == GOLD[wanted]
    random = np.random.default_rng(0)
    partial = [[label if random.random() < 0.6 else None for label in labels] for labels in GOLD[given] * 30]
    for labels, truth in zip(
        spans.converted(Dataset(WORDS * 30, partial), wanted).labels(), GOLD[wanted] * 30, strict=True
    ):
        assert all(label is None or true in np.atleast_1d(label) for label, true in zip(labels, truth, strict=True))


@pytest.mark.parametrize("scheme", ["IOB1", "BIOES", "BMES"])
@pytest.mark.parametrize("supervision", ["labels", "dictionary", "votes", "votes and labels"])
def test_the_scheme_that_goes_in_comes_out(scheme, supervision):
    gold, model, labels, given = GOLD[scheme], emjax.HMM(), None, {}
    if supervision == "dictionary":
        given["dictionary"] = {
            word: [label] for pair in zip(WORDS, gold, strict=True) for word, label in zip(*pair, strict=True)
        }
    if "votes" in supervision:
        model, cast = emjax.VoteModel(), gold if supervision == "votes" else GOLD["BILOU"]
        given["votes"] = [{who: [None if label == "O" else label for label in each] for who in "ab"} for each in cast]
    if "labels" in supervision:
        labels = [gold[0], None] if "votes" in supervision else gold
    fitted = emjax.fit(model, data := Dataset(WORDS, labels, **given), iterations=2)
    assert fitted.predict(data) == gold
    assert set(fitted.evaluate(data.with_labels(GOLD["BIO"])).values()) == {1}


def test_every_span_can_begin_and_end():
    data = Dataset(["abcd"], [["S-a", None, "I-b", None]], kinds=[["a", "b"]]) + Dataset(["e"], kinds=[["c"]])
    assert {"B-b", "E-b", "B-c", "E-c", "S-c"} < set(choose_labels(data, None, None))
    with pytest.raises(InputError, match="both a and B-a occur"):
        choose_labels(Dataset(["ab"], [["a", "B-a"]]), None, None)
    with pytest.raises(InputError, match=r"the dictionary has the label a, .* B-a; .*--gazetteer"):
        choose_labels(Dataset(["ab"], [["B-a", "O"]], dictionary={"c": ["a"]}), None, None)


@pytest.mark.parametrize(("first", "second"), [("BIO", "IOB1"), ("BIOES", "BIO"), ("IOB1", "BIO")])
def test_files_in_different_schemes(tmp_path, first, second):
    emjax.write(Dataset(WORDS, GOLD[first]), one := tmp_path / "one.conll")
    spans_only = [[None if label == "O" else label for label in labels] for labels in GOLD[second]]
    emjax.write(Dataset(WORDS * 4, spans_only * 2 + [GOLD[second][0], None] * 2), two := tmp_path / "two.conll")
    with pytest.raises(InputError, match=f"one.conll marks spans in {first}, but .*two.conll in {second}; .*--scheme"):
        emjax.HMM().prepare(emjax.read(one) + emjax.read(two))
    both = emjax.read(one, scheme=second) + emjax.read(two, scheme=second)
    assert both.labels()[:2] == GOLD[second]
    assert emjax.HMM().prepare(both).prepared


@pytest.mark.parametrize("scheme", ["IOB1", "BIOES"])
def test_a_dictionary_in_another_scheme(scheme):
    data = Dataset(WORDS, GOLD[scheme], dictionary={f"town{number}": ["B-L"] for number in range(5)})
    with pytest.raises(InputError, match="but the dictionary in BIO"):
        emjax.HMM().prepare(data)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("B-x O I-x I-x B-y", "B-x O B-x I-x B-y"),
        ("I-x O B-y", "B-x O B-y"),
        ("B-x I-y _ I-x", "B-x B-y _ I-x"),
        ("B I O I", "B I O B"),
        ("I-x O B-x O I-y B-y", "I-x O I-x O I-y B-y"),
        ("S-x O I-x E-x B-y E-y", "S-x O B-x E-x B-y E-y"),
        ("B-x M-x E-x B-y O S-y", "B-x M-x E-x S-y O S-y"),
    ],
)
def test_a_stray_label_is_read_as_conlleval_does(given, read):
    data, expected = (Dataset([["w"] * len(labels.split())], [labels.split()]) for labels in (given, read))
    with pytest.warns(UserWarning, match="1 ill-formed span label"):
        assert spans.well_formed(data).labels() == expected.labels()


def test_well_formed_labels_stay_in_their_scheme_file_by_file(tmp_path):
    for scheme, gold in GOLD.items():
        emjax.write(Dataset(WORDS, gold), tmp_path / f"{scheme}.conll")
    data = Dataset.concatenate([emjax.read(tmp_path / f"{scheme}.conll") for scheme in ("BIO", "IOB1", "BIOES")])
    assert spans.well_formed(data) is data


@pytest.mark.parametrize("name", ["a.conll", "a.conllu", "a.jsonl", "a.csv", None])
def test_a_stray_label_stops_neither_training_nor_scoring(tmp_path, name):
    data = Dataset(WORDS, [GOLD["BIO"][0], ["I-L", "I-L", "O", "I-P"]])
    if name:
        emjax.write(data, tmp_path / name)
        data = emjax.read(tmp_path / name)
    note = r"'New'\): I-L is read as B-L; 2 ill-formed"
    with pytest.warns(UserWarning, match=note):
        fitted = emjax.fit(emjax.HMM(), data)
    with pytest.warns(UserWarning, match=note):
        assert set(fitted.evaluate(data).values()) == {1}
        assert fitted.predict(data, keep_labels=True) == GOLD["BIO"]


def test_a_file_of_short_spans_suits_bmes_and_classes_are_no_middles(tmp_path):
    for name, part in (("long.conll", slice(1)), ("short.conll", slice(1, 2))):
        emjax.write(Dataset(WORDS, GOLD["BMES"])[part], tmp_path / name)
    assert emjax.HMM().prepare(emjax.read(tmp_path / "long.conll") + emjax.read(tmp_path / "short.conll")).prepared
    assert spans.parse(["S-size", "M-size", "L-size"]) is None


def test_fields_and_spans_are_scored_against_each_other():
    words, fields = [["Lee", "A.", "Tags", "."]], [["author", "author", "title", "O"]]
    marked = [["B-author", "I-author", "B-title", "O"]]
    for own, other in ((fields, marked), (marked, fields)):
        fitted = emjax.fit(emjax.HMM(), Dataset(words, own))
        assert set(fitted.evaluate(Dataset(words, other)).values()) == {1}
        assert fitted.predict(Dataset(words, other), keep_labels=True) == own
