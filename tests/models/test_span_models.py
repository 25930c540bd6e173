"""A model's scheme of span labels is its own, whatever the labels of one batch happen to look like."""

import pytest

import emjax
from emjax import HMM, Dataset
from emjax.data import spans

BIO = Dataset(["abc", "dca"], [["B-P", "I-P", "O"], ["B-P", "O", "B-P"]])
BIOES = spans.converted(BIO, "BIOES")


def test_partial_labels_that_fit_the_models_scheme_are_kept():
    fitted = emjax.fit(HMM(), BIOES)
    partial = Dataset(["acd"], [["B-P", None, None]])
    assert fitted.predict(partial, keep_labels=True)[0][0] == "B-P"
    assert fitted.log_likelihood(partial)[0] == pytest.approx(fitted.log_likelihood(partial + BIOES)[0])
    assert fitted.log_likelihood(BIO) == pytest.approx(fitted.log_likelihood(BIOES))


@pytest.mark.parametrize(("own", "other"), [("BIOES", "BIO"), ("BIO", "IOB1"), ("BIO", "BILOU")])
def test_going_on_with_data_in_another_scheme(own, other):
    fitted = emjax.fit(HMM(), spans.converted(BIO, own))
    found, expected = (emjax.fit(fitted, spans.converted(BIO, scheme), iterations=1) for scheme in (other, own))
    assert len(found.history) == 1
    assert found.history == expected.history


@pytest.mark.parametrize(("third", "expected"), [("I", ["span", "span"]), ("A", ["B"])])
def test_the_models_labels_say_whether_b_opens_a_span(third, expected):
    fitted = emjax.fit(HMM(), Dataset(["abc"], [["B", third, "O"]]))
    for labels in ("BB", "BBO"):
        (found,) = fitted.spans(Dataset(["aac"[: len(labels)]], [labels]), keep_labels=True)
        assert [span.label for span in found] == expected


def test_samples_close_their_last_span():
    assert {labels[-1] for labels in emjax.fit(HMM(), BIOES).sample(200, 3).labels()} == {"O", "E-P", "S-P"}
