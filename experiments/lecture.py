"""Three labels and three partly labelled examples, `_ A _`, `B _ _ C` and `A _`, over made-up tokens.

Each learner completes them, and keeps every label that was given.
"""

from collections.abc import Iterator

import numpy as np

import emjax
from emjax import learners
from experiments.harness import Measurement, run

DATA = emjax.Dataset(["bac", "bacc", "ac"], ["_A_", "B__C", "A_"])
METHODS = {
    "HMM, EM": (emjax.HMM(), learners.em()),
    "HMM, hard EM": (emjax.HMM(), learners.hard_em()),
    "CRF, EM": (emjax.CRF(), learners.em()),
    "CRF, latent SVM": (emjax.CRF(), learners.latent_svm()),
}


def measure(seed: int, split: str) -> Iterator[Measurement]:
    """The token `a` is only ever seen with A, `b` with B and `c` with C, so that is the natural completion."""
    for name, (model, learner) in METHODS.items():
        fitted = emjax.fit(model, DATA, learner=learner, seed=seed)
        for tokens, labels, marginals in zip(
            DATA.tokens(), DATA.labels(), fitted.marginals(DATA, keep_labels=True), strict=True
        ):
            natural = marginals[np.arange(len(tokens)), ["abc".index(token) for token in tokens]]
            example = f"{''.join(tokens)} as {' '.join(label or '_' for label in labels)}"
            yield name, example, natural[[label is None for label in labels]].mean()


if __name__ == "__main__":
    run(measure, setting="Example", value="Probability that a missing label is its token's own letter", decimals=2)
