"""A text that one file labels counts once."""

from pathlib import Path

import chex
import pytest

import emjax
from emjax import Dataset, merge
from emjax.data.formats.source import remembering


def votes(data):
    return list(data.cast_votes.records(data.offsets))


def sentences(*texts):
    return [text.split() for text in texts]


POOL = Dataset(
    sentences("Ada left", "so long", "Bo came", "Ada left"),
    votes=[{"names": ["B-PER", None]}, {}, {"names": ["B-PER", None]}, {"verbs": [None, "O"]}],
)


@pytest.mark.parametrize("order", [1, -1])
def test_a_labelled_text_replaces_its_plain_copies_and_keeps_their_votes(order):
    merged = merge([POOL, Dataset(sentences("Ada left"), sentences("B-LOC O"))][::order])
    assert merged.tokens() == POOL.tokens()[:3]
    assert merged.labels() == [["B-LOC", "O"], [None, None], [None, None]]
    assert votes(merged) == [{"names": ["B-PER", None], "verbs": [None, "O"]}, {}, {"names": ["B-PER", None]}]


def test_the_last_labels_win_and_earlier_ones_fill_their_gaps():
    parts = [Dataset(sentences("a b c"), sentences(labels)) for labels in ("X X X", "Y Y _", "Z _ _", "_ _ _")]
    assert merge(parts).labels() == [["Z", "Y", "X"]]


def test_a_source_that_voted_in_both_files_votes_once():
    batch = Dataset(sentences("Bo came"), sentences("B-PER O"), votes=[{"names": ["B-LOC", None]}])
    merged = merge([POOL, batch])
    assert len(merged.votes) == len(POOL.votes)
    assert votes(merged)[2] == {"names": ["B-LOC", None]}


def test_what_the_old_file_said_of_the_whole_example_gives_way():
    old = Dataset(sentences("Bo came"), kinds=[["LOC"]], weights=[3])
    merged = merge([old, Dataset(sentences("Bo came"), sentences("B-PER O"))])
    assert (merged.weights.tolist(), merged.example_columns["kinds"].tolist()) == ([1], [None])


@pytest.mark.parametrize(
    ("tokens", "labels", "merged_tokens", "merged_labels", "merged_votes"),
    [
        ("Jean - Luc isn ' t", "B-PER I-PER I-PER O O O", "Jean-Luc is n't", "B-PER O O", ["B-PER", None, None]),
        ("Jean - Luc isn't", "B-PER O B-PER O", None, None, ["B-PER", "I-PER", "I-PER", None]),
        ("Jean-Luc isn't", "O B-X", "Jean-Luc is n't", "O B-X I-X", ["B-PER", None, None]),
    ],
)
def test_the_old_tokens_stay_unless_a_span_cuts_one(tokens, labels, merged_tokens, merged_labels, merged_votes):
    old = Dataset(sentences("x", "Jean-Luc is n't"), votes=[{}, {"names": ["B-PER", None, None]}])
    merged = merge([old, Dataset(sentences(tokens), sentences(labels))])[1:]
    assert (merged.tokens(), merged.labels()) == (
        sentences(merged_tokens or tokens),
        sentences(merged_labels or labels),
    )
    assert votes(merged) == [{"names": merged_votes}]


@pytest.mark.parametrize(
    "parts",
    [
        [POOL, POOL],
        [Dataset([["sun"], ["sun"]], [["dry"], ["wet"]])] * 2,
        [Dataset([[1.0, 2.0]], [["a", "b"]])] * 2,
        [emjax.from_label_matrix([[0, 1]], labels=[0])] * 2,
    ],
    ids=["unlabelled", "repeated", "numbers", "nameless items"],
)
def test_other_repeats_are_data(parts):
    assert len(merge(parts)) == sum(map(len, parts))


def test_tags_that_come_back_from_a_tool_as_spans_are_tags_again():
    batch = remembering(Dataset(sentences("big red dogs"), sentences("B-ADJ I-ADJ B-NOUN")), tokenize="words")
    merged = merge([Dataset(sentences("old cats"), sentences("ADJ NOUN")), batch])
    assert merged.labels() == sentences("ADJ NOUN", "ADJ ADJ NOUN")


def test_streamed_files_are_merged_as_those_in_memory_are(run):
    """The pool's texts are labelled before and after it, and the last file has tags as spans."""
    Path("old.conll").write_text("dogs VERB\nbark VERB\n")
    Path("pool.txt").write_text("dogs bark\ncats nap\nowls hoot\n")
    Path("new.conll").write_text("dogs NOUN\nbark _\n\nfish NOUN\n")
    spans = '"label": [[0, 4, "NOUN"], [5, 8, "VERB"]]}\n'
    Path("tool.jsonl").write_text('{"text": "cats nap", ' + spans + '{"text": "bees hum", ' + spans)
    fit = "fit old.conll pool.txt new.conll tool.jsonl --unmarked unknown --model hmm --learner em --tolerance 0"
    run(f"{fit} --out memory")
    assert "with 5 examples" in run(f"{fit} --out streamed --stream").err
    memory, streamed = emjax.load("memory"), emjax.load("streamed")
    assert streamed.labels == memory.labels == ("NOUN", "VERB")
    texts = sentences("dogs bark", "cats hum", "owls fish nap")
    chex.assert_trees_all_close(streamed.log_likelihood(texts), memory.log_likelihood(texts), atol=1e-4)
