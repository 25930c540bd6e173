"""Span probabilities against enumeration, and calibration against new labelled data."""

import itertools
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest

import emjax
from emjax import Dataset, events
from emjax import constraints as C
from emjax.calibration import Calibration
from emjax.data import spans

WORDS = [list("abca"), list("cb"), [], list("bbac")]
SCHEMES = {
    "BIO": ["B-X", "I-X", "O", "B-Y"],
    "BIOES": ["B-X", "E-X", "O", "S-X"],
    "IOB1": ["I-X", "B-X", "O", "I-Y"],
    "runs": ["author", "author", "title", "date"],
}


def at_random(model, labels, seed=0):
    """A model with random scores that prefer spans to `O`."""
    fitted = emjax.fit(model, Dataset(WORDS[:1], [labels]), learner="marginal-likelihood", iterations=0)
    random = np.random.default_rng(seed)
    params = jax.tree.map(lambda part: random.normal(0, 0.4, np.shape(part)).astype(np.float32), fitted.params)
    return replace(fitted, params=params, calibration=Calibration(0.8, -2.0))


def enumerated(fitted, data, **options):
    """For each example, the sum over all labellings that have each predicted span."""
    every, found = fitted.top_k(data, 1000, **options), []
    for predicted, labellings in zip(fitted.predict(data, **options), every, strict=True):
        assert sum(probability for _, probability in labellings) == pytest.approx(1, abs=1e-4)
        own = spans.marked(predicted, fitted.labels)
        found.append([sum(p for y, p in labellings if span in spans.marked(y, fitted.labels)) for span in own])
    return found


def assert_close(found, expected, tolerance=1e-4):
    assert list(map(len, found)) == list(map(len, expected)) and any(map(len, found))
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=tolerance)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_span_has_the_probability_of_the_labellings_that_hold_it(scheme):
    fitted = at_random(emjax.CRF(), SCHEMES[scheme])
    assert_close(fitted.span_confidences(WORDS), enumerated(fitted, WORDS))


def test_also_under_rules_and_given_labels():
    fitted = at_random(emjax.CRF(), SCHEMES["runs"]).with_constraints(C.soft(C.single_run(), 2))
    data = Dataset(WORDS, [[None, {"author", "date"}, None, "title"], None, None, None])
    assert_close(fitted.span_confidences(data, keep_labels=True), enumerated(fitted, data, keep_labels=True))


@pytest.mark.parametrize("seed", range(3))
def test_in_iob1_a_span_opens_in_either_way_that_the_given_labels_leave(seed):
    fitted, either = at_random(emjax.CRF(), SCHEMES["IOB1"], seed), {"B-X", "I-X"}
    labels = [[None, None, either, "O"], ["O", "I-X"], None, ["I-X", "B-X", None, either]]
    data = Dataset(WORDS, labels)
    assert_close(fitted.span_confidences(data, keep_labels=True), enumerated(fitted, data, keep_labels=True))


@pytest.mark.parametrize("scheme", ["BIO", "IOB1"])
def test_spans_of_a_long_text_may_share_a_pass(scheme, monkeypatch):
    fitted, text = at_random(emjax.CRF(), SCHEMES[scheme]), [np.random.default_rng(0).choice(list("abc"), 120).tolist()]
    shared = fitted.span_confidences(text)
    assert len(shared[0]) > 2 * events.APART
    monkeypatch.setattr(events, "APART", 1000)
    assert_close(shared, fitted.span_confidences(text))


def test_calibration_rescales_the_scores_and_shifts_that_of_outside():
    fitted = at_random(emjax.CRF(), SCHEMES["BIO"])
    raw = replace(fitted, calibration=None).posterior(WORDS[1:2])[0]
    unary, transition, start, end = map(np.asarray, raw.scores)
    unary = 0.8 * unary - 2.0 * (np.array(fitted.labels) == "O")
    expected = np.zeros_like(unary)
    for a, b in itertools.product(range(len(start)), repeat=2):
        expected[[0, 1], [a, b]] += np.exp(unary[0, a] + unary[1, b] + 0.8 * (start[a] + transition[a, b] + end[b]))
    np.testing.assert_allclose(fitted.marginals(WORDS[1:2])[0], expected / expected[0].sum(), atol=1e-5)


@pytest.mark.parametrize(("scheme", "rules"), [("BIO", ()), ("BIOES", ()), ("BIO", C.count("Y", at_most=1))])
def test_with_a_threshold_the_spans_above_it_are_predicted(scheme, rules):
    fitted = at_random(emjax.CRF(), SCHEMES[scheme]).with_constraints(rules)
    fitted = replace(fitted, params=jax.tree.map(lambda part: 3 * part, fitted.params))
    probabilities = [Counter() for _ in WORDS]
    for own, labellings in zip(probabilities, fitted.top_k(WORDS, 1000), strict=True):
        for labels, probability in labellings:
            own.update(dict.fromkeys(spans.find(labels), probability))

    seen = set()
    for threshold in (0.5, 0.7, 0.97):  # such spans never overlap
        strict = replace(fitted, calibration=Calibration(0.8, -2.0, threshold))
        for own, labels in zip(probabilities, strict.predict(WORDS), strict=True):
            assert spans.find(labels) == {span for span, probability in own.items() if probability > threshold}
            seen.add(tuple(labels))
        assert strict.predict(WORDS, decode="marginal") == fitted.predict(WORDS)
    assert len(seen) > len(WORDS)


@pytest.mark.parametrize(
    ("labels", "threshold", "message"),
    [(SCHEMES["BIO"], 0, "above 0"), (SCHEMES["BIO"], 80, "probability"), (list("XXYY"), 0.5, "mark spans")],
)
def test_a_threshold_that_means_nothing_is_refused(labels, threshold, message):
    with pytest.raises(emjax.InputError, match=message):
        replace(at_random(emjax.CRF(), labels), calibration=Calibration(threshold=threshold))


def test_a_threshold_is_refused_in_iob1():
    fitted = emjax.fit(emjax.HMM(), emjax.Dataset([["a", "b", "c"]], [["I-X", "B-X", "O"]]))
    with pytest.raises(emjax.InputError, match="other than IOB1"):
        replace(fitted, calibration=Calibration(threshold=0.5))


def names_in_text(count, seed):
    """Each document has names of its own, and repeats them; so a model knows those that it was trained on too well."""
    random, tokens, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        own = ["".join(random.choice(list("abcdefghijklm"), 5)) for _ in range(8)]
        chosen = random.integers(0, 8, 24)
        is_name = random.random(8) < 0.3
        cues = np.where(random.random(24) < np.where(is_name[chosen], 0.6, 0.15), "mr", "the")
        tokens.append([word for cue, n in zip(cues, chosen, strict=True) for word in (str(cue), own[n])])
        labels.append([label for n in chosen for label in ("O", "B-PER" if is_name[n] else "O")])
    return Dataset(tokens, labels)


def test_the_default_model_expects_as_many_errors_as_it_makes(tmp_path):
    emjax.fit(None, names_in_text(60, 0)).save(tmp_path)
    fitted, new = emjax.load(tmp_path), names_in_text(200, 1)

    def expected_over_made(model):
        predicted, confidences = map(np.concatenate, model.predict_with_confidences(new))
        return (1 - confidences).sum() / (predicted != np.concatenate(new.labels())).sum()

    assert expected_over_made(replace(fitted, calibration=None)) < 0.75
    assert expected_over_made(fitted) == pytest.approx(1, abs=0.12)
    assert fitted.calibration.threshold == pytest.approx(fitted.assessment.trials[-2].score / 2)
    assert fitted.score(new) > fitted.score(new, decode="marginal")
    assert emjax.fit(fitted, new[:5], iterations=0).calibration == fitted.calibration


def test_the_likelihood_of_a_generative_model_is_not_calibrated():
    data = Dataset(WORDS[:1], [SCHEMES["runs"]])
    fitted = emjax.fit(emjax.HMM(), data)
    calibrated = replace(fitted, calibration=Calibration(0.5))
    assert calibrated.log_likelihood(data) == pytest.approx(fitted.log_likelihood(data))
    assert calibrated.confidences(data)[0].mean() < fitted.confidences(data)[0].mean() - 0.05
