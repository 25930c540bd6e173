"""Is this Hebrew name a spelling of that English one? From 250 true pairs, with the alignment of letters hidden.

After Chang, Goldwasser, Roth and Srikumar (2010). Each of 150 English names ranks 300 Hebrew ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

import emjax
from emjax import constraints as C
from emjax.module import static
from experiments import corpora
from experiments.harness import Measurement, run

TRUE_PAIRS, FALSE_EACH, CANDIDATES, QUERIES = 250, 10, 300, 150
LONGEST = 10  # letters of a Hebrew name
L2 = 0.1

Pair = tuple[str, str]


class Transliteration(emjax.ChainModel, kw_only=True):
    """Each English letter is linked to a later Hebrew letter than the last one was, or skipped; or all are "other".

    A token is an English letter followed by the Hebrew name. The weights are indexed [English, Hebrew], where 0 is no
    letter. The states are "other", then skipped after each of 0 to LONGEST letters, then linked to each.
    """

    generative = False
    starts_from_labels = True

    guess: Any = None  # the weights to start from
    aligns_first: bool = static(default=False)  # whether the guess chooses the alignment once and for all

    def prepare(self, data: emjax.Dataset) -> "Transliteration":
        states = 2 * LONGEST + 2
        return self.replace(states=states, labels=("other", "match"), state_labels=(0,) + (1,) * (states - 1))

    def init(self, key: Any, batch: emjax.Batch) -> Any:
        return jnp.zeros_like(self.guess)

    def structure(self, change: Any, inputs: Any) -> emjax.Chain:
        chain = self._alignments(self.guess + change, inputs)
        if not self.aligns_first:
            return chain
        is_other = jnp.arange(self.state_count)[None] == 0
        best = self._alignments(self.guess, inputs).add(jnp.where(is_other, -jnp.inf, 0)).argmax()
        return chain.add(jnp.where(is_other | (jnp.arange(self.state_count)[None] == best[:, None]), 0, -jnp.inf))

    def _alignments(self, weights: Any, inputs: Any) -> emjax.Chain:
        english, hebrew = inputs.tokens[:, :1].astype(int), inputs.tokens[0, 1:].astype(int)
        links = jnp.where(hebrew[None] > 0, weights[english, hebrew[None]], -jnp.inf)
        unary = jnp.column_stack([jnp.zeros(len(english)), weights[english, 0].repeat(LONGEST + 1, 1), links])
        skipped = jnp.pad(jnp.where(hebrew > 0, weights[0, hebrew], 0).cumsum(), (1, 0))  # up to each place
        last = np.concatenate([np.arange(LONGEST + 1), np.arange(1, LONGEST + 1)])
        is_link = np.arange(len(last)) > LONGEST
        is_allowed = np.where(is_link, last > last[:, None], last == last[:, None])
        passed = skipped[last - is_link][None] - skipped[last][:, None]
        moves = jnp.where(is_allowed, passed, -jnp.inf)
        transition = jnp.pad(moves, ((1, 0), (1, 0)), constant_values=-jnp.inf).at[0, 0].set(0)
        start, end = (jnp.pad(part, (1, 0)) for part in (moves[0] + weights[0, 0], skipped[-1] - skipped[last]))
        return self.chain(unary, transition, start, end, inputs.length)


def indirect(is_true: bool) -> Any:
    return C.starts_with("match" if is_true else "other")


def measure(seed: int, split: str) -> Iterator[Measurement]:
    random, names = np.random.default_rng(seed), corpora.hebrew_names(LONGEST)
    third = len(names) // 3
    first = third if split == "dev" else 2 * third
    train = [names[number] for number in random.choice(third, TRUE_PAIRS, replace=False)]
    test = [names[first + number] for number in random.choice(third, CANDIDATES, replace=False)]
    letters = [sorted(set("".join(side))) for side in zip(*train, strict=True)]
    others = [(own + random.integers(1, TRUE_PAIRS, FALSE_EACH)) % TRUE_PAIRS for own in range(TRUE_PAIRS)]
    false = [(english, train[other][1]) for (english, _), own in zip(train, others, strict=True) for other in own]
    data = encoded(train + false, letters, example_labels=[True] * len(train) + [False] * len(false))
    ranked = encoded([(english, hebrew) for english, _ in test[:QUERIES] for _, hebrew in test], letters)

    model = Transliteration(guess=model1_weights(train, letters))
    likelihood = emjax.learners.marginal_likelihood(emjax.learners.QuasiNewton(l2=L2))
    for name, (own, learner) in {
        "align, then classify by an SVM": (model.replace(aligns_first=True), emjax.learners.latent_svm(l2=L2)),
        "align, then classify by likelihood": (model.replace(aligns_first=True), likelihood),
        "latent SVM": (model, emjax.learners.latent_svm(l2=L2)),
        "marginal likelihood": (model, likelihood),
    }.items():
        found = emjax.fit(own, data, learner=learner, indirect=indirect, iterations=5, seed=seed).classify(ranked)
        odds = np.reshape(
            [each.log_probabilities[True] - each.log_probabilities[False] for each in found], (QUERIES, -1)
        )
        ranks = (odds >= odds.diagonal()[:, None]).sum(1)
        yield name, "ranked first", 100 * np.mean(ranks == 1)
        yield name, "mean reciprocal rank", 100 * np.mean(1 / ranks)


def encoded(pairs: Sequence[Pair], letters: list[list[str]], **options: Any) -> emjax.Dataset:
    """A letter's number is from 2 up, or 1 if training did not see it."""
    english, hebrew = ({letter: number for number, letter in enumerate(side, 2)} for side in letters)
    lengths = [len(name) for name, _ in pairs]
    spellings = [[hebrew.get(letter, 1) for letter in name] + [0] * (LONGEST - len(name)) for _, name in pairs]
    own = [english.get(letter, 1) for name, _ in pairs for letter in name]
    return emjax.Dataset(np.column_stack([own, np.repeat(spellings, lengths, 0)]), lengths=lengths, **options)


def model1_weights(train: Sequence[Pair], letters: list[list[str]]) -> np.ndarray:
    """How much likelier than chance IBM Model 1 finds each pair of letters, as a logarithm."""
    fitted = emjax.fit(emjax.IBMModel1(), emjax.parallel(*zip(*train, strict=True)), iterations=10)
    table: Any = fitted.model.table  # type: ignore[attr-defined]
    weights = np.zeros((len(letters[0]) + 2, len(letters[1]) + 2), np.float32)
    weights[2:, 2:] = -2
    for (source, target), both in zip(table.pairs.T.tolist(), np.asarray(fitted.params.translation), strict=True):
        english, hebrew = table.words[source], table.words[target]
        if english in letters[0] and hebrew in letters[1]:
            lift = (both + np.log(list(map(len, letters)))).mean()
            weights[letters[0].index(english) + 2, letters[1].index(hebrew) + 2] = max(lift, -2)
    return weights


if __name__ == "__main__":
    run(measure, setting="Measure", value="The true spelling among 300, %", seeds=1)
