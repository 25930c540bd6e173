"""The rule "every sentence has a verb" on EWT, where it is only mostly true.

Constraint-driven learning of an HMM, from 30 labelled sentences and 3,000 plain ones.
"""

from collections.abc import Iterator

import numpy as np

import emjax
from emjax import constraints as C
from experiments import corpora
from experiments.harness import Measurement, run

HAS_VERB = C.contains("VERB") | C.contains("AUX")


def has_verb(data: emjax.Dataset) -> np.ndarray:
    return np.array([not {"VERB", "AUX"}.isdisjoint(labels) for labels in data.labels()])


def measure(seed: int, split: str) -> Iterator[Measurement]:
    train, test = corpora.ewt("train"), corpora.ewt(split)
    labelled, plain = corpora.with_few_labelled(train, 30, seed)
    # A labelled sentence that breaks a hard rule is an error, so that rule is given only to the plain ones.
    bound = emjax.Dataset(plain[:3000].tokens(), rules=[HAS_VERB] * 3000)
    model, options = emjax.HMM(labels=train.label_names), {"learner": emjax.learners.codl(), "seed": seed}
    fits = {
        "no rule": emjax.fit(model, labelled + plain[:3000], **options),
        "hard": emjax.fit(model, labelled + bound, **options).with_constraints(HAS_VERB),
        "soft, penalty estimated": emjax.fit(model, labelled + plain[:3000], constraints=C.soft(HAS_VERB), **options),
    }
    for name, fitted in fits.items():
        predicted = test.with_labels(fitted.predict(test))
        for group, chosen in {"all": slice(None), "with a verb": has_verb(test), "without": ~has_verb(test)}.items():
            yield name, group, 100 * emjax.metrics.accuracy(predicted[chosen].labels(), test[chosen].labels())


if __name__ == "__main__":
    run(measure, setting="Sentences", value="Accuracy, %")
