"""Parsing EWT from a share of its heads, scattered at random, and all its tags.

The parser trains on 4,000 random sentences of up to 32 words, and is scored on sentences of every length.
"""

import warnings
from collections.abc import Iterator

import emjax
from emjax import learners
from experiments import corpora
from experiments.harness import Measurement, run

LEARNERS = {
    "marginal likelihood": learners.marginal_likelihood(),
    "EM": learners.em(),
    "latent SVM": learners.latent_svm(),
}


def measure(seed: int, split: str) -> Iterator[Measurement]:
    warnings.filterwarnings("ignore", ".* fit no ProjectiveTree")
    train, test = corpora.ewt("train", "head"), corpora.ewt(split, "head")
    train, _ = corpora.with_few_labelled(train[train.lengths <= 32], 4000, seed)
    for percent in (1, 10, 100):
        data = corpora.with_scattered_labels(train, percent / 100, seed)
        for name, learner in LEARNERS.items():
            # A sentence with no head teaches a conditional model nothing.
            fitted = emjax.fit(emjax.CRFParser(), data, learner=learner, unlabelled_weight=0, seed=seed)
            yield name, percent, 100 * fitted.evaluate(test)["attachment"]


if __name__ == "__main__":
    run(measure, setting="Known heads, %", value="Unlabelled attachment, %", seeds=1, log_scale=True)
