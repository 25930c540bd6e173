"""EM finds a local maximum, so the start matters: 17-state HMMs on 3,000 sentences of EWT, 60 iterations each."""

from collections.abc import Iterator

import numpy as np

import emjax
from experiments import corpora
from experiments.harness import Measurement, run

STATES, ITERATIONS = 17, 60


def measure(seed: int, split: str) -> Iterator[Measurement]:
    gold = corpora.ewt("train")[:3000]
    text, random = gold.with_labels(None), np.random.default_rng(seed)
    own = emjax.fit(emjax.HMM(STATES), text, iterations=0, seed=seed)
    table = own.params.emission.sum(1, keepdims=True) * random.exponential(size=own.params.emission.shape)
    starts = {"random start": own.params._replace(emission=table / table.sum(0)), "default start": own.params}
    for name, params in starts.items():
        fitted = emjax.fit(own, text, params=params, iterations=ITERATIONS, tolerance=0)
        yield name, "perplexity", np.exp(-fitted.log_likelihood(text).sum() / text.token_count)
        yield name, "many-to-one, %", 100 * fitted.evaluate(gold)["many-to-one"]


if __name__ == "__main__":
    run(measure, setting="Measure", value="On the training text", seeds=10)
