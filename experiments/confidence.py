"""How far the default model's confidences can be believed, with its calibration and without."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import emjax
from emjax.data import spans
from experiments import corpora
from experiments.harness import Measurement, run
from experiments.votes_corpora import voted

LABELLED, BINS = 200, 10


def measure(seed: int, split: str) -> Iterator[Measurement]:
    for name, train, test in (
        ("WikiGold with votes", voted("WikiGold", "train"), voted("WikiGold", split)),
        ("NCBI", voted("NCBI-disease", "train").with_votes(None), voted("NCBI-disease", split).with_votes(None)),
        ("EWT", corpora.ewt("train"), corpora.ewt(split)),
    ):
        train = train[np.random.default_rng(seed).permutation(len(train))]
        data = train[:LABELLED] + train[LABELLED:].with_labels(None) if train.votes else train[:LABELLED]
        fitted = emjax.fit(None, data, seed=seed)
        for method, model in (("calibrated", fitted), ("as trained", replace(fitted, calibration=None))):
            for column, value in scores(model, test).items():
                yield f"{name}: {method}", column, 100 * value


def scores(model: emjax.Fitted, test: emjax.Dataset) -> dict[str, float]:
    predicted, confidences = model.predict_with_confidences(test)
    confidence, is_right = np.concatenate(confidences), np.concatenate(predicted) == np.concatenate(test.labels())
    expected_errors = (1 - confidence).sum() / (~is_right).sum()
    if spans.parse(model.labels):
        pairs = zip(predicted, map(spans.find, test.labels()), strict=True)
        is_right = np.array([span in gold for own, gold in pairs for span in spans.marked(own, model.labels)])
        confidence = np.concatenate(model.span_confidences(test))
    gaps = np.bincount(np.minimum(confidence * BINS, BINS - 1).astype(int), confidence - is_right)
    return {
        "calibration error": np.abs(gaps).sum() / len(confidence),
        "expected errors": expected_errors,
        "score": model.score(test),
    }


if __name__ == "__main__":
    run(measure, setting="Model", value="%")
