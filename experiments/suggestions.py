"""How much labelling `suggest` saves: rounds of choosing examples, revealing their labels and training a CRF."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

import emjax
from emjax import learners
from experiments import corpora
from experiments.harness import Measurement, run
from experiments.votes_corpora import voted

POOL = 4000  # examples
TOKENS, TEXTS = 8000, 800  # the whole budget
SHARES = (10, 20, 30, 40, 50, 70, 100)  # of it that has been spent after each round, in percent

Ranking = Callable[[emjax.Fitted, emjax.Dataset, int], list[int]]


class Roomy:
    """An encoder whose table of weights grows in few steps, so that most rounds compile nothing."""

    def prepare(self, data: emjax.Dataset) -> Self:
        prepared = super().prepare(data)
        return prepared.replace(rows=max(2**14, 2 ** (prepared.rows - 1).bit_length()))


class Features(Roomy, emjax.Features):
    pass


class BagOfWords(Roomy, emjax.BagOfWords):
    pass


def measure(seed: int, split: str) -> Iterator[Measurement]:
    for name, train, test in (
        ("EWT", corpora.ewt("train"), corpora.ewt(split)),
        ("WikiGold", voted("WikiGold", "train"), voted("WikiGold", split)),
        ("TREC", voted("TREC", "train"), voted("TREC", split)),
    ):
        pool = train[np.random.default_rng(seed).permutation(len(train))[:POOL]].with_votes(None)
        model = emjax.CRF(encoder=BagOfWords() if pool.are_texts else Features(), labels=train.label_names)
        curves = {"random": [*curve(model, pool, test, at_random)], "suggest": [*curve(model, pool, test, by_suggest)]}
        for method, points in curves.items():
            yield from ((f"{name}: {method}", share, score) for share, (_, score) in zip(SHARES, points, strict=True))
        yield f"{name}: suggest", "saved", saving(curves["suggest"], *curves["random"][-1])


def curve(model: emjax.CRF, pool: emjax.Dataset, test: emjax.Dataset, ranking: Ranking) -> Iterator[tuple[int, float]]:
    """The tokens that have been labelled after each round, and the score. The first round is random for all."""
    is_labelled, fitted = np.zeros(len(pool), bool), None
    for share in SHARES:
        rest = np.flatnonzero(~is_labelled)
        wanted = (TEXTS if pool.are_texts else TOKENS) * share // 100 - pool.lengths @ is_labelled
        ranked = rest[(ranking if fitted else at_random)(fitted, pool[rest].with_labels(None), wanted)]
        is_labelled[ranked[pool.lengths[ranked].cumsum() - pool.lengths[ranked] < wanted]] = True
        learner = learners.marginal_likelihood(learners.QuasiNewton())
        fitted = emjax.fit(model, pool[is_labelled], learner=learner, iterations=2)
        yield pool.lengths @ is_labelled, 100 * fitted.score(test)


def at_random(fitted: emjax.Fitted | None, rest: emjax.Dataset, tokens: int) -> list[int]:
    return list(range(len(rest)))  # the pool is shuffled


def by_suggest(fitted: emjax.Fitted, rest: emjax.Dataset, tokens: int) -> list[int]:
    return [example for example, _ in fitted.worth_labelling(rest, tokens=tokens)]


def saving(points: list[tuple[int, float]], budget: int, target: float) -> float:
    """The percentage of the budget that is left when the curve, interpolated, first reaches the target; else 0."""
    tokens, scores = np.transpose(points)
    if not (reached := np.flatnonzero(scores >= target)).size:
        return 0
    step = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return 100 * (1 - np.interp(target, scores[step], tokens[step]) / budget)


if __name__ == "__main__":
    run(measure, setting="Budget spent, %", value="Span F1 for WikiGold, else accuracy, %", seeds=5)
