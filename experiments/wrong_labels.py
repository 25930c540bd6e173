"""How well `audit` finds the examples whose labels were spoiled at random, one mistake in each of a tenth of them."""

from collections.abc import Iterator

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score

import emjax
from emjax.data import spans
from emjax.training.validation import Folds
from experiments import corpora
from experiments.harness import Measurement, run
from experiments.votes_corpora import voted

SPOILED = 0.1


def measure(seed: int, split: str) -> Iterator[Measurement]:
    def half(name: str) -> emjax.Dataset:
        """These corpora's own held-out splits are too small to audit."""
        data = voted(name, "train").with_votes(None)
        return data[: len(data) // 2] if split == "dev" else data[len(data) // 2 :]

    tags, entities = corpora.ewt(split)[::2], half("WikiGold")
    for name, clean, mistake in (
        ("tags", tags, "flip"),
        ("tags, 100 sentences", tags[::10][:100], "flip"),
        ("span labels", entities, "flip"),
        ("dropped spans", entities, "drop"),
        ("mistyped spans", entities, "mistype"),
        ("whole texts", half("TREC"), "flip"),
    ):
        data, is_spoiled = spoiled(clean, mistake, np.random.default_rng(seed))
        for method, suspicions in rankings(data, seed):
            yield method, name, 100 * average_precision_score(is_spoiled, suspicions)


def spoiled(data: emjax.Dataset, mistake: str, random: np.random.Generator) -> tuple[emjax.Dataset, np.ndarray]:
    examples, names = data.labels(), data.label_names
    possible = [number for number, labels in enumerate(examples) if mistake == "flip" or spans.find(labels)]
    chosen = random.choice(possible, round(SPOILED * len(data)), replace=False)
    for labels in (examples[number] for number in chosen):
        if mistake == "flip":
            token = random.integers(len(labels))
            labels[token] = random.choice([name for name in names if name != labels[token]]).item()
            continue
        found = sorted(spans.find(labels))
        start, end, kind = found[random.integers(len(found))]
        other = random.choice(sorted({name[2:] for name in names} - {"", kind}))
        labels[start:end] = ["O" if mistake == "drop" else label[:2] + other for label in labels[start:end]]
    return data.with_labels(examples), np.isin(np.arange(len(data)), chosen)


def rankings(data: emjax.Dataset, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    folds, labels = Folds(spans.well_formed(data), seed), data.label_names
    models = [emjax.fit(emjax.CRF(labels=labels), folds.training(fold, False)) for fold in range(len(folds))]
    tokens, found = folds.out_of_fold(models, emjax.Fitted.marginals)
    marginals, given = found[tokens.argsort()].astype(float), data.annotations.array(labels.index, int)
    marginals /= marginals.sum(1, keepdims=True)

    def worst(by_token: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(by_token, data.offsets[:-1])

    yield "five-fold marginals", worst(1 - marginals[np.arange(len(given)), given])
    # The labels that cleanlab flags come first, and its scores order both those and the rest.
    yield "cleanlab", worst(find_label_issues(given, marginals, n_jobs=1) - get_label_quality_scores(given, marginals))
    yield "audit", np.array([suspicion for _, suspicion, _ in sorted(emjax.audit(data, None, seed=seed))])


if __name__ == "__main__":
    run(measure, setting="Spoiled", value="Average precision, %", seeds=1, peers=("cleanlab",))
