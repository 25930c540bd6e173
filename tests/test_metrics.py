import numpy as np
import pytest
from sklearn.metrics import v_measure_score

from emjax import InputError, metrics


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
