"""Finding labels that were spoiled."""

import json
from pathlib import Path

import numpy as np
import pytest

import emjax
from emjax import Dataset
from emjax.training.auditing import Evidence, suspects

NAMES, PLACES = ("Ada Byron", "Bo Ng", "Cy Young"), ("Rome", "Oslo", "Lima")
TOKENS = [f"{name} {verb} to {place}".split() for name in NAMES for verb in ("flew", "ran", "went") for place in PLACES]
RIGHT = ["B-PER", "I-PER", "O", "O", "B-LOC"]


def test_the_command_mends_dropped_mistyped_and_ill_formed_spans(run):
    labels = [None, *[RIGHT] * len(TOKENS)]
    labels[3], labels[11], labels[20] = (
        ["O", "O", *RIGHT[2:]],
        ["B-LOC", "I-LOC", *RIGHT[2:]],
        [*RIGHT[:3], "I-ORG", "B-LOC"],
    )
    emjax.write(Dataset([["no", "labels"], *TOKENS], labels), "a.conll")
    with pytest.warns(UserWarning, match="1 ill-formed"):
        found = json.loads(run("audit a.conll --count 4 --json").out)
        listed = run("audit a.conll --count 3").out
    assert [each["suspicion"] for each in found] == sorted((each["suspicion"] for each in found), reverse=True)
    corrections = {each["example"]: each["corrections"][0] for each in found[:3]}
    assert {example: (each["text"], each["given"], each["likelier"]) for example, each in corrections.items()} == {
        3: ("Ada Byron", ["O", "O"], ["B-PER", "I-PER"]),
        11: ("Bo Ng", ["B-LOC", "I-LOC"], ["B-PER", "I-PER"]),
        20: ("to", ["I-ORG"], ["O"]),
    }
    assert found[3]["suspicion"] < 0.1
    assert "O O -> B-PER I-PER: [Ada Byron] flew to Lima" in listed


def test_votes_judge_items_that_have_no_text():
    truth = np.arange(40) % 2
    data = emjax.from_label_matrix(np.tile(truth[:, None], 3), labels=np.where(np.arange(40) == 7, 0, truth))
    (suspect,) = emjax.audit(data, 1)
    assert (suspect.example, suspect.corrections[0].likelier) == (7, [1])


def test_one_long_example_has_all_its_corrections():
    tags = ["A", "B"] * 30
    tags[10], tags[41] = "B", "A"
    (suspect,) = emjax.audit(Dataset([["a", "b"] * 30], [tags]))
    assert sorted((each.start, each.likelier) for each in suspect.corrections) == [(10, ["A"]), (41, ["B"])]


def test_a_label_that_only_its_neighbour_makes_suspect_is_not_corrected():
    evidence = Evidence(np.array([0, 2]), np.array([[1e-6, 0, 1], [0, 0.6, 0.4]]), np.array([0, 1]))
    ((_, _, corrections),) = suspects(Dataset([["Ada", "Ng"]]), ["B-X", "E-X", "O"], evidence)
    assert [each[:4] for each in corrections] == [(1, 2, ["O"], ["E-X"])]


def test_a_kind_of_slip_that_the_data_shows_often_is_more_suspect():
    """Twenty spans are plainly dropped, and none is plainly invented. Of two like doubts, the drop then leads."""
    rows = [(1, 0.9999)] * 20 + [(0, 0.9999)] * 80 + [(1, 0.0001)] * 400 + [(0, 0.1), (1, 0.9)]
    given, span = map(np.array, zip(*rows, strict=True))
    evidence = Evidence(given, np.column_stack([span, 1 - span]), (span < 0.5).astype(int))
    *_, invented, dropped = sorted(suspects(Dataset([["x"]] * len(rows)), ["B-X", "O"], evidence))
    assert dropped.suspicion > 10 * invented.suspicion


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a\nb\n", "", "line 1: there are no labels"),
        ("a X\nb X\n", "", "are the same"),
        ("a X\nb Y\n", "--count -1", "at least 0"),
        ("a X\nb Y\n", "--seed -1", "seed"),
        ("1\ta\t_\tX\t_\t_\t0\troot\t_\t_\n", "--format conllu --column head", "not heads"),
    ],
)
def test_what_cannot_be_audited_says_why(content, flags, message, run):
    Path("a.conll").write_text(content)
    with pytest.raises(SystemExit, match=message):
        run(f"audit a.conll {flags}")
