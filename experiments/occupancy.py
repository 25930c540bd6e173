"""Is anyone in the office? Gaussian HMMs on four sensors, from N labelled minutes of 8,143, half of them occupied."""

from collections.abc import Iterator

import numpy as np

import emjax
from experiments import corpora
from experiments.harness import Measurement, run

MODELS = {
    "the default": None,
    "diagonal": emjax.HMM(),
    "diagonal, 4 states a label": emjax.HMM(substates=4),
    "full covariance": emjax.HMM(emission=emjax.Gaussian("full")),
    "tied covariance": emjax.HMM(emission=emjax.Gaussian("tied")),
}


def measure(seed: int, split: str) -> Iterator[Measurement]:
    train, test, random = corpora.occupancy("train"), corpora.occupancy(split), np.random.default_rng(seed)
    labels = np.array(train.labels()[0], object)
    for count in (2, 20, 200, 2000):
        known = np.full(len(labels), None)
        for label in train.label_names:
            known[random.choice(np.flatnonzero(labels == label), count // 2, replace=False)] = label
        for name, model in MODELS.items():
            fitted = emjax.fit(model, train.with_labels([known]), learner=model and "em", seed=seed)
            yield name, count, 100 * fitted.evaluate(test)["accuracy"]


if __name__ == "__main__":
    run(measure, setting="Labelled minutes", value="Accuracy on later days, %", log_scale=True)
