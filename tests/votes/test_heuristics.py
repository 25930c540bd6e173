"""Heuristics, alone and in a fit."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emjax
from emjax import Dataset, InputError
from emjax.heuristics import Gazetteer, Regex, apply

TOKENS = ["Take", "20", "mg", "of", "folic", "acid"]


def votes_of(heuristic, tokens=TOKENS):
    data = apply({"source": heuristic}, Dataset([tokens]))
    return next(data.votes.records(data.offsets)).get("source")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (None, None),
        ([], None),
        (set(), None),
        ("A", ["A", "A", "A"]),
        (0, [0, 0, 0]),
        ({"A", "B"}, [["A", "B"]] * 3),
        (["A", None, {"A", "B"}], ["A", None, ["A", "B"]]),
        ((1, 3, "X"), [None, "B-X", "I-X"]),
        ([(1, 2, "Y"), (0, 2, "X"), (2, 3, "O")], ["B-X", "I-X", "O"]),
        (iter([(0, 1, {"X", "Y"})]), [["B-X", "B-Y"], None, None]),
    ],
)
def test_what_a_heuristic_may_return(result, expected):
    assert votes_of(lambda tokens: result, TOKENS[:3]) == expected


@pytest.mark.parametrize(
    ("heuristic", "cause"),
    [
        (lambda tokens: tokens[99], "IndexError"),
        (lambda tokens: ["A"], "1 votes for 6 token"),
        (lambda tokens: False, "True or False"),
        (lambda tokens: [(4, 7, "X")], "outside the 6 token"),
        (lambda tokens: 0.5, "0.5 is not a label"),
    ],
)
def test_a_failure_names_the_heuristic_and_the_example(heuristic, cause):
    with pytest.raises(InputError, match=f"example 1.*'faulty'.*{cause}"):
        apply({"faulty": heuristic}, Dataset([[], TOKENS]))


@pytest.mark.parametrize("heuristics", [[lambda tokens: None], [len, len], [3], [Regex], len, "len"])
def test_heuristics_need_names_of_their_own(heuristics):
    with pytest.raises(InputError, match="heuristic"):
        apply(heuristics, Dataset([TOKENS]))


def test_new_votes_replace_only_those_of_the_same_source():
    data = apply({"a": lambda tokens: "new"}, Dataset([["x"], ["y"]], votes=[{"a": ["old"], "b": ["kept"]}, None]))
    assert list(data.votes.records(data.offsets)) == [{"b": ["kept"], "a": ["new"]}, {"a": ["new"]}]


def test_a_regex_marks_whole_tokens_and_searches_whole_texts():
    assert votes_of(Regex("r", r"\d+ m|\d+ mg", "Dose")) == [None, "B-Dose", "I-Dose", None, None, None]
    assert votes_of(Regex("r", r"(?i)TAKE|cid|x*", "Verb")) == ["B-Verb"] + [None] * 5
    assert votes_of(Regex("r", r"ic a", "X", spans=False)) == [None] * 4 + ["X", "X"]
    assert votes_of(Regex("r", r"check.*out", "spam", ignore_case=True), ["Check it out!"]) == ["spam"]
    with pytest.raises(InputError, match="'broken'"):
        Regex("broken", "(", "X")


def test_a_matcher_follows_the_labels_that_the_data_has():
    data = apply([Regex("numbers", r"\d+", "NUM")], Dataset([["a", "1"]], [["DET", None]]))
    assert data.votes.label_names == ["NUM"]


WORDS = st.lists(st.sampled_from(["a.", "ba.", "é.", "😀."]), max_size=8)


@given(WORDS, st.lists(WORDS.map(lambda words: words[:3]), max_size=6))
def test_a_gazetteer_equals_a_search_for_the_leftmost_longest(tokens, phrases):
    expected, start = [], 0
    while start < len(tokens):
        length = max((len(phrase) for phrase in phrases if tokens[start : start + len(phrase)] == phrase), default=0)
        expected += [(start, start + length, "X")] * (length > 0)
        start += max(length, 1)
    assert Gazetteer("g", {"X": map(" ".join, phrases)}, spans=True)(tokens) == expected


def test_gazetteer_cases(tmp_path):
    (path := tmp_path / "places.tsv").write_text("Straße\tLOC\nJordan\tLOC\nJordan\tPER\n北京\tLOC\n", "utf-8")
    places = Gazetteer.read(path, ignore_case=True)
    assert places.name == "places"
    assert places(["STRASSE", "jordan", None, "北", "京", "\ud83d"]) == [
        (0, 1, "LOC"),
        (1, 2, {"LOC", "PER"}),
        (3, 5, "LOC"),
    ]
    assert [votes_of(places, [text]) for text in ("in Straße!", "Straßenbahn", "我在北京住")] == [
        ["LOC"],
        None,
        ["LOC"],
    ]
    for entries in (["Paris"], {"Paris": "LOC"}, {"LOC": [3]}, {"LOC": None}):
        with pytest.raises(InputError, match=re.escape("a dict from each label to a list")):
            Gazetteer("g", entries)


def test_a_gazetteer_file_needs_its_tabs_and_may_be_quoted(tmp_path):
    (path := tmp_path / "names.tsv").write_text('"New York"\t"LOC"\n"Lee, ""Al"""\tPER\n')
    assert Gazetteer.read(path).entries == {"LOC": ["New York"], "PER": ['Lee, "Al"']}
    for line in ("Ada Lovelace", "New York,LOC", "Ada Lovelace\t"):
        path.write_text(line)
        with pytest.raises(InputError, match="line 1: expected a phrase, a tab and a label"):
            Gazetteer.read(path)


def test_matchers_go_by_the_models_labels_and_silence_is_reported():
    data, matchers = Dataset([["dogs", "bark"]]), [Gazetteer("nouns", {"N": ["dogs"]}), Regex("verbs", "purr", "V")]
    with pytest.warns(UserWarning, match="'verbs' cast no vote"):
        fitted = emjax.fit(emjax.MajorityVote(labels=["N", "V"]), data, heuristics=matchers, iterations=0)
    assert fitted.sources(data)[0][:2] == ("nouns", 1)
    with pytest.raises(InputError, match="a type such as LOC, not a token's label B-LOC"):
        emjax.heuristics.apply([Gazetteer("places", {"B-LOC": ["dogs"]})], data)


@pytest.mark.parametrize(
    ("phrase", "text", "matches"),
    [
        ("ASA", "used as a control", False),
        ("therapist", "the rapist", False),
        ("the rapist", "a therapist", False),
        ("B12", "row B 12", False),
        ("résumé", "ré sumé", False),
        ("ASA", "took asa daily", True),
        ("folic  acid", "took folic acid", True),
        ("beta-blocker", "a beta - blocker", True),
        ("Crohn 's disease", "has Crohn's disease", True),
        ("北京 大学", "在 北京 大 学", True),
    ],
)
@pytest.mark.parametrize("cut", [str.split, lambda text: [text]], ids=["tokens", "whole text"])
def test_a_phrase_has_its_spaces_where_the_text_has_them(phrase, text, matches, cut):
    assert (votes_of(Gazetteer("g", {"X": [phrase]}, ignore_case=True), cut(text)) is not None) == matches


def test_a_gazetteer_finds_phrases_that_a_tokeniser_cut_up():
    assert Gazetteer("g", {"X": ["don't"]})(["I", "do", "n't"]) == [(1, 3, "X")]
    assert Gazetteer("g", {"X": ["TATA", "New York"]})(list("GTATACNewYork")) == [(1, 5, "X"), (6, 13, "X")]
