"""Entities from 10% of WNUT-17's mentions and a belief about their share; no token is known to be outside one."""

from collections.abc import Iterator

import numpy as np

import emjax
from emjax import constraints as C
from emjax.data import spans
from experiments import corpora
from experiments.harness import Measurement, run


def untyped(data: emjax.Dataset) -> emjax.Dataset:
    """Two hundred mentions are too few for six types, so the task is to find the spans."""
    return data.with_labels(
        [[label if label == "O" else f"{label[0]}-entity" for label in each] for each in data.labels()]
    )


def measure(seed: int, split: str) -> Iterator[Measurement]:
    train, test, random = untyped(corpora.wnut("train")), untyped(corpora.wnut(split)), np.random.default_rng(seed)
    kept = []
    for labels in train.labels():
        kept.append([None] * len(labels))
        for start, end, _ in sorted(spans.find(labels)):
            if random.random() < 0.1:
                kept[-1][start:end] = labels[start:end]
    few, closed = train.with_labels(kept), train.with_labels([[label or "O" for label in each] for each in kept])
    belief = C.expect(C.share("entity"), at_least=0.04, at_most=0.06)
    fits = {
        "the rest taken as O": emjax.fit(None, closed, seed=seed),
        "the rest unknown": emjax.fit(None, few, seed=seed),
        "the rest unknown, 4-6% are entities": emjax.fit(emjax.CRF(), few, constraints=belief, seed=seed),
        "every label": emjax.fit(None, train, seed=seed),
    }
    for name, fitted in fits.items():
        for measure_name, score in list(fitted.evaluate(test).items())[:3]:
            yield name, measure_name, 100 * score


if __name__ == "__main__":
    run(measure, setting="Measure", value="Untyped spans, %")
