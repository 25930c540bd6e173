import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report as seqeval_report
from sklearn.metrics import classification_report, v_measure_score

from emjax import InputError, metrics

AS_DICT = {"output_dict": True, "zero_division": 0}


def test_v_measure_agrees_with_scikit_learn():
    predicted, gold = np.random.default_rng(0).integers([[5], [3]], size=(2, 60)).tolist()
    assert metrics.v_measure([predicted], [gold]) == pytest.approx(v_measure_score(gold, predicted))


def test_scores_fit_the_labels():
    assert metrics.evaluate([[0, 0, 0, 1]], [["A", "A", "B", "B"]], [0, 1])["many-to-one"] == 0.75
    assert metrics.evaluate([["A", "B", "B"]], [["A", "A", None]], "AB") == {"accuracy": 0.5}
    gold, predicted = (
        [["B-x", "I-x", "B-x", "O"], ["B-y", "O", None]],
        [["B-x", "I-x", "I-x", "O"], ["I-y", "O", "B-x"]],
    )
    assert metrics.evaluate(predicted, gold, ["O", "B-x", "I-x", "B-y", "I-y"]) == {
        "span F1": 0.4,
        "span precision": 0.5,
        "span recall": 1 / 3,
        "accuracy": 4 / 6,
    }


@pytest.mark.parametrize("gold", [["B-x", None, "O", "B-x"], [None, "I-x", "O", "B-x"]])
def test_a_perfect_tagger_is_perfect_on_partly_labelled_spans(gold):
    assert metrics.span_scores([["B-x", "I-x", "O", "B-x"]], [gold])["span F1"] == 1


@pytest.mark.parametrize(("gold", "message"), [([["A", "A"]], "differ in number"), ([[None]], "no gold labels")])
def test_nothing_to_score_is_an_error(gold, message):
    with pytest.raises(InputError, match=message):
        metrics.accuracy([["A"]], gold)


def rows(evaluation):
    return {row.label: pytest.approx((row.precision, row.recall, row.F1, row.gold)) for row in evaluation.per_label}


def peer_rows(report):
    return {name: tuple(row.values()) for name, row in report.items() if " avg" not in name and name != "accuracy"}


def written(spans, scheme):
    """Spans, each a type (or None for a gap) and a length, as well-formed labels."""
    labels = []
    for kind, length in spans:
        prefixes = ["I"] * length
        if scheme != "IOB1" or (labels and labels[-1][2:] == kind):
            prefixes[0] = "B"
        if scheme == "BIOES":
            prefixes[-1] = "E" if length > 1 else "S"
        labels += [f"{prefix}-{kind}" if kind else "O" for prefix in prefixes]
    return labels


@st.composite
def labellings(draw, scheme, well_formed):
    kinds, prefixes = ["PER", "creative-work"], "BIES" if scheme == "BIOES" else "BI"
    labels = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in kinds)]
    spans = st.lists(st.tuples(st.sampled_from([None, *kinds]), st.integers(1, 3)), min_size=1, max_size=4)
    predicted, gold = [], []
    for shared, guess, truth in draw(st.lists(st.tuples(spans, spans, spans), min_size=1, max_size=3)):
        pair = [written(shared + own, scheme) for own in (guess, truth)]
        for all_labels, own in zip((predicted, gold), pair, strict=True):
            own += ["O"] * (max(map(len, pair)) - len(own))
            all_labels.append([x if well_formed else draw(st.sampled_from([x] * len(labels) + labels)) for x in own])
    return predicted, gold, labels


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # seqeval's averages of no types
@pytest.mark.parametrize("well_formed", [True, False])
@pytest.mark.parametrize("scheme", ["IOB1", "BIO", "BIOES"])
@given(data=st.data())
def test_span_scores_agree_with_seqeval(scheme, well_formed, data):
    predicted, gold, labels = data.draw(labellings(scheme, well_formed))
    found, expected = metrics.report(predicted, gold, labels), seqeval_report(gold, predicted, **AS_DICT)
    assert rows(found) == peer_rows(expected)
    summary = [found.summary[f"span {name}"] for name in ("precision", "recall", "F1")]
    assert summary == pytest.approx(list(expected["micro avg"].values())[:3])


def test_scores_of_labels_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    predicted, gold = random.choice(list("ABC"), 50).tolist(), random.choice(list("BCD"), 50).tolist()
    assert rows(metrics.report([predicted], [gold], "ABC")) == peer_rows(
        classification_report(gold, predicted, **AS_DICT)
    )


def test_induced_states_are_scored_as_the_labels_that_they_meet_most():
    found = metrics.report([[0, 0, 0, 1, 2]], [["A", "A", "B", "B", "B"]], [0, 1, 2])
    assert rows(found) == {"A": (2 / 3, 1, 0.8, 2), "B": (1, 2 / 3, 0.8, 3)}


def test_gold_labels_that_mark_no_spans_get_no_span_scores():
    assert metrics.evaluate([["B-PER", "O"]], [["PER", "O"]], ["O", "B-PER", "I-PER"]) == {"accuracy": 0.5}


def test_heads_are_scored_by_tag():
    found = metrics.attachment_report([[2, 0, 1], [0, 1]], [[2, 0, 2], [0, None]], [["A", "B", "A"], [None, "B"]])
    assert list(found.per_label) == [("A", 0.5, 2), ("B", 1, 1)]


@pytest.mark.parametrize(
    ("predicted", "gold", "F1"),
    [
        ("GENE O", "TUNE O", 0),
        ("BANK O", "SINK O", 0),
        ("LOC LOC O", "LOC LOC O", 1),
        ("LOC O O", "LOC LOC O", 0),
        ("E E I", "E I I", 0),
        ("LOC LOC PER", "B-LOC I-LOC B-PER", 1),
        ("B I B", "B I I", 0),
    ],
)
def test_a_label_without_a_prefix_is_a_type_of_span(predicted, gold, F1):
    assert metrics.span_scores([predicted.split()], [gold.split()])["span F1"] == F1


def test_a_long_name_stands_apart_from_a_perfect_score():
    assert repr(metrics.Evaluation({"example accuracy": 1.0}, metrics.Records())) == "example accuracy 100.00"
