"""What do explicit durations buy? HMMs that segment Cora's references into fields, from N labelled ones."""

from collections.abc import Iterator

import numpy as np

import emjax
from experiments import corpora
from experiments.harness import Measurement, run

MODELS = {
    "HMM": emjax.HMM(end=True),
    "Poisson": emjax.SemiMarkovHMM(end=True, duration="poisson", longest=128),
    "negative binomial": emjax.SemiMarkovHMM(end=True, longest=128),
    "free": emjax.SemiMarkovHMM(end=True, duration="free", longest=128),
}


def measure(seed: int, split: str) -> Iterator[Measurement]:
    train, test = corpora.citations("train"), corpora.citations(split)
    for count in (20, 300):
        some = train[np.random.default_rng(seed).permutation(len(train))[:count]]
        for name, model in MODELS.items():
            fitted = emjax.fit(model.replace(labels=train.label_names), some, learner="em", iterations=1)
            yield name, count, 100 * fitted.evaluate(test)["accuracy"]


if __name__ == "__main__":
    run(measure, setting="Labelled references", value="Accuracy, %", seeds=1, log_scale=True)
