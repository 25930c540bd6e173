"""Patterns on text as it was written, and what is said of those that match nothing."""

import json
import re
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emjax
from emjax import Dataset, storage
from emjax import constraints as C
from emjax.heuristics import Gazetteer, Regex, apply, settled, warn_of_idle

TEXT = "Dr. Ng: (415) 555-0100, or 555 - 0199."
PHONE = r"(\(\d{3}\) )?\d{3}-\d{4}"


def marked(heuristic, data):
    """The tokens of each span that the heuristic votes for in the first example."""
    voted = apply({"source": heuristic}, data)
    labels = next(voted.votes.records(voted.offsets)).get("source", [])
    found = emjax.data.spans.find([label or "O" for label in labels])
    return [" ".join(data.tokens()[0][start:end]) for start, end, _ in sorted(found)]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", TEXT), ("a.jsonl", json.dumps({"text": TEXT})), ("a.json", json.dumps([{"data": {"text": TEXT}}]))],
)
def test_a_pattern_sees_the_raw_text_of_a_file(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    data = (Dataset([["other", "tokens"]]) + emjax.read(path))[1:]
    assert marked(Regex("r", PHONE, "X"), data) == ["( 415 ) 555 - 0100"]  # the other number was written with spaces
    assert marked(Regex("r", r"\d{3} - \d{4}", "X"), data) == ["555 - 0100", "555 - 0199"]
    assert marked(lambda tokens: [(0, 1, "X")] * (tokens.text == TEXT), data) == ["Dr"]


@pytest.mark.parametrize(
    ("pattern", "data", "expected"),
    [
        (PHONE, Dataset([["(", "415", ")", "555", "-", "0100", "."]]), ["( 415 ) 555 - 0100"]),
        (PHONE, emjax.from_texts([TEXT], tokenize="spaces"), ["(415) 555-0100,"]),
        (PHONE, emjax.from_texts(["1555-0100 555-01000 555-0100.5"]), []),
        (r"\d\d:\d\d", Dataset([["at", "12", ":", "30"]]), ["12 : 30"]),
        (r"(?m)^To: .*$", emjax.from_texts(["To: Al\nHello"]), ["To : Al"]),
        (r" mg", emjax.from_texts(["20 mg"]), ["mg"]),
        ("TATA", Dataset(["GTATAC"]), ["T A T A"]),
        (r"\d+年", emjax.from_texts(["在1992年到"]), ["1992 年"]),
        (r"\S+ disease", Dataset([["(", "Crohn", "disease", ")"]]), ["Crohn disease"]),
        (r"\S+ disease", emjax.from_texts(["of Tay-Sachs disease"]), ["Tay - Sachs disease"]),
    ],
)
def test_matches_in_written_text(pattern, data, expected):
    assert marked(Regex("r", pattern, "X"), data) == expected


@given(st.text("ab1-. \n(", min_size=1, max_size=12), st.sampled_from(["words", "spaces", "characters"]))
def test_a_heuristic_gets_the_text_back(text, tokenize):
    seen = []
    apply([seen.append], emjax.from_texts([text], tokenize=tokenize))
    assert [tokens.text for tokens in seen] == [text.strip()] * bool(text.strip())


def test_a_pattern_that_was_saved_before_sees_only_tokens():
    form = storage.encode(Regex("r", PHONE, "X"), {})
    assert storage.decode(form, {}, {})(["555", "-", "0100"]) == [(0, 3, "X")]
    del form["fields"]["as_written"]
    assert storage.decode(form, {}, {})(["555", "-", "0100"]) == []


def test_a_model_applies_its_patterns_to_raw_text():
    phones = [Regex("phones", PHONE, "Phone")]
    fitted = emjax.fit(emjax.MajorityVote(), emjax.from_texts([TEXT]), heuristics=phones, iterations=0)
    assert [span.text for span in fitted.spans(["555 - 0100 or 555-0123"])[0]] == ["555-0123"]


def said_of(heuristics=(), constraints=(), data=None):
    data = data or emjax.from_texts(["Call 555-0100 in New York about anemias"])
    named = settled(heuristics, data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_idle(named, constraints, apply(named, data))
    return "\n".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("heuristic", "cause"),
    [
        (Regex("h", "\bYork\b", "X"), ": it holds a backspace.*"),
        (Regex("h", r"New\nYork", "X"), ": it has a line break.*"),
        (Regex("h", "^York$", "X"), r": \^ and \$ .* would match 'York'"),
        (Regex("h", r"\w+emia", "X"), ": it matches only a part of 'anemias'.*"),
        (Regex("h", "new york", "X"), ": it would match 'New York' with ignore_case.*"),
        (Gazetteer("h", {"X": ["new york"]}), ": it would match 'New York' .*--ignore-case"),
        (Regex("h", "Paris", "X"), ""),
    ],
)
def test_a_silent_heuristic_says_why(heuristic, cause):
    assert re.fullmatch(f"'h' cast no vote in this data{cause}", said_of([heuristic]))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (C.soft(C.token(r"\d{3}-\d{4}", "X"), 1), r"cut into \['555', '-', '0100'\]"),
        (C.contains("X") | C.changes_after("New York"), "one token at a time"),
        (C.expect(C.share("X", among="york"), 0.5), r"'York' differs in case"),
    ],
)
def test_a_token_pattern_that_cannot_match_says_why(rule, cause):
    assert re.search(f"matches no token: .*{cause}", said_of(constraints=[rule]))


def test_token_patterns_must_match_whole_texts_and_may_be_absent():
    assert "the whole of a token" in said_of((), [C.token("free", "X")], emjax.from_texts(["a free gift"], ["X"]))
    assert said_of((), [C.token("York", "X"), C.token("Paris", "X"), C.token("emia", "X")]) == ""
    with pytest.warns(UserWarning, match="matches no token"):
        emjax.fit(emjax.HMM(labels="XY"), Dataset([["a", "bc"]]), constraints=C.token("a bc", "X"), iterations=0)
