"""What each source of supervision adds as the number of labelled examples grows, on three corpora.

CRFsuite gets the labelled examples, with each source's vote on a token as one more feature.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import jax
import numpy as np

import emjax
from emjax.models.encoders import BagOfWords
from experiments import corpora, crfsuite
from experiments.harness import Measurement, run
from experiments.votes_corpora import score, voted

COUNTS = (0, 10, 50, 250, "all")
EWT_SENTENCES, DICTIONARY_WORDS = 2000, 1000


def measure(seed: int, split: str) -> Iterator[Measurement]:
    for name, train, test in (
        ("WikiGold", voted("WikiGold", "train"), voted("WikiGold", split)),
        ("YouTube", voted("YouTube", "train"), voted("YouTube", split)),
        ("EWT", corpora.ewt("train"), corpora.ewt(split)),
    ):
        train, source = train[np.random.default_rng(seed).permutation(len(train))], "votes"
        if name == "EWT":
            dictionary, source = dictionary_of(train), "dictionary"
            train, test = train[:EWT_SENTENCES].with_dictionary(dictionary), test.with_dictionary(dictionary)
        for count in COUNTS:
            for method, predicted in predictions(train, test, len(train) if count == "all" else count, source, seed):
                yield f"{name}: {method}", count, score(predicted, test)
        jax.clear_caches()  # a process can hold only so many compiled programs


def predictions(
    train: emjax.Dataset, test: emjax.Dataset, count: int, source: str, seed: int
) -> Iterator[tuple[str, list]]:
    def default(data: emjax.Dataset, view: Callable) -> list:
        return emjax.fit(None, view(data), settings={"labels": train.label_names}, seed=seed).predict(view(test))

    def without_source(data: emjax.Dataset) -> emjax.Dataset:
        return data.with_votes(None).with_dictionary(None)

    labelled = train[:count]
    everything = labelled + train[count:].with_labels(None)
    yield f"labels, text and {source}", default(everything, lambda data: data)
    if not count:
        return
    if count < len(train) and not train.are_texts:
        yield "labels and text", default(everything, without_source)
    yield "labels alone", default(labelled, without_source)
    named = {str(label): label for label in train.label_names}  # CRFsuite's labels are strings
    tags = [list(map(str, labels)) for labels in labelled.labels()]
    tagger = crfsuite.train(crfsuite.trainer(features(labelled), tags, features=list))
    predicted = crfsuite.tag(tagger, features(test), list)
    yield f"CRFsuite, {source} as features", [[named[tag] for tag in example] for example in predicted]


def dictionary_of(data: emjax.Dataset) -> dict[str, set[str]]:
    """The commonest words, with every tag that each has in the data."""
    common = {data.words().values[word] for word in np.argsort(-data.words().counts())[:DICTIONARY_WORDS]}
    dictionary = defaultdict(set)
    for word, label in data.words().zip(data.annotations).values:
        if word in common:
            dictionary[word].add(label)
    return dictionary


def features(data: emjax.Dataset) -> list[list[list[str]]]:
    examples = []
    for tokens, votes in zip(data.tokens(), data.cast_votes.records(data.offsets), strict=True):
        rows = [list(BagOfWords().function(tokens, 0))] if data.are_texts else crfsuite.emjax_features(tokens)
        for position, (token, row) in enumerate(zip(tokens, rows, strict=True)):
            row += [
                f"{source}={cast[position]}" for source, cast in (votes or {}).items() if cast[position] is not None
            ]
            row += [f"may be {tag}" for tag in (data.dictionary or {}).get(token, ())]
        examples.append([list(map(str, row)) for row in rows])
    return examples


if __name__ == "__main__":
    value = "Span F1 for WikiGold, else accuracy, %"
    run(measure, setting="Labelled examples", value=value, seeds=5, peers=("python-crfsuite",))
