"""skweak, Snorkel and crowd-kit with their default settings, on emjax's data sets.

Each function converts the data and returns the work, so that a benchmark can leave the conversion out. Snorkel and
crowd-kit know no sequences, so they get each voted token as an item. What no source voted on is `O`, or for items the
class with the most votes.
"""

import io
import logging
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

import numpy as np

import emjax
from emjax.data import spans

Work = Callable[[], list]
"""Fits, and returns a label or None for every token to predict."""


def completed(flat: list, train: emjax.Dataset, test: emjax.Dataset) -> list[list]:
    commonest = train.votes.label.values[train.votes.label.counts().argmax()]
    otherwise = spans.OUTSIDE if spans.parse(train.label_names) else commonest
    return test.split([otherwise if label is None else label for label in flat])


def snorkel(train: emjax.Dataset, test: emjax.Dataset, seed: int = 0) -> Work:
    from snorkel.labeling.model import LabelModel

    both = (train + test).votes
    labels = np.array([*both.label.values, None], object)
    matrix = np.full((len(both.polled), len(both.sources)), -1)
    matrix[both.token, both.source.ids] = both.label.ids
    seen, new = matrix[: train.token_count], matrix[train.token_count :]
    seen, is_voted = seen[(seen >= 0).any(1)], (new >= 0).any(1)

    def work() -> list:
        logging.disable(logging.INFO)
        model = LabelModel(cardinality=len(labels) - 1, verbose=False)
        model.fit(seen, seed=seed, progress_bar=False)
        return labels[np.where(is_voted, model.predict_proba(new).argmax(1), -1)].tolist()

    return work


def crowd_kit(train: emjax.Dataset, test: emjax.Dataset, seed: int = 0, **settings: float) -> Work:
    """Dawid-Skene. It cannot label new items, so it is fitted to both sets."""
    import pandas as pd
    from crowdkit.aggregation import DawidSkene

    both = (test if train.votes is test.votes else train + test).votes
    table = pd.DataFrame({"task": both.token, "worker": both.source.ids, "label": both.label.ids})
    labels = np.array([*both.label.values, None], object)

    def work() -> list:
        found = DawidSkene(**settings).fit_predict(table).reindex(range(len(both.polled)), fill_value=-1)
        return labels[found.to_numpy()[-test.token_count :]].tolist()

    return work


def skweak(train: emjax.Dataset, test: emjax.Dataset, seed: int = 0) -> Work:
    """Its HMM for spans, and its naive Bayes for items."""
    from skweak.generative import HMM, NaiveBayes
    from spacy.tokens import Doc, Span
    from spacy.vocab import Vocab

    vocabulary, tags = Vocab(), spans.parse(train.label_names)
    names = {str(label): label for label in train.with_labels(None).label_names}

    def documents(data: emjax.Dataset) -> list[Doc]:
        made = []
        for length, record in zip(data.lengths.tolist(), data.votes.records(data.offsets), strict=True):
            made.append(document := Doc(vocabulary, ["word"] * length))
            for source in set(record) & set(train.votes.sources):
                votes = record[source]
                marked = spans.find([vote or spans.OUTSIDE for vote in votes]) if tags else [(0, 1, str(votes[0]))]
                document.spans[source] = [Span(document, *span) for span in sorted(marked)]
        return made

    seen, new = documents(train), documents(test)

    def work() -> list:
        kinds = sorted({kind for _, kind in tags if kind}) if tags else list(names)
        model, flat = (HMM if tags else NaiveBayes)("result", kinds), []
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            model.fit(seen)
        for document in model.pipe(new):
            labels = [None] * len(document)
            for span in document.spans.pop("result", ()):
                marks = [f"B-{span.label_}"] + [f"I-{span.label_}"] * (len(span) - 1)
                labels[span.start : span.end] = marks if tags else [names[span.label_]]
            flat += labels
        return flat

    return work


PEERS = {"skweak": skweak, "Snorkel": snorkel, "crowd-kit": crowd_kit}
