"""`audit`: cross-validation that judges the labels, and not the model."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import cast

import jax
import numpy as np
import scipy
from tqdm.auto import tqdm

from emjax import recipes, tuned
from emjax.constraints.constrained import Precision
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Label, in_order, is_known
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.models.crf import CRF
from emjax.models.encoders import Encoder, Features
from emjax.models.taught import TaughtCRF
from emjax.reports.suspects import Evidence, Suspect, suspects
from emjax.runtime.corpus import Corpus
from emjax.tasks.tagging import choose_labels
from emjax.training import views
from emjax.training.options import Options
from emjax.training.stage import Stage, train
from emjax.training.usual import to_the_optimum
from emjax.training.validation import Folds

LEAST_PROBABILITY = 1e-12  # so that what the span scheme forbids is very suspect, and still has a logarithm


def audit(
    data: Dataset,
    count: int | None = 20,
    *,
    encoder: Encoder | str | os.PathLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> list[Suspect]:
    """The examples whose labels are most likely to be wrong, most suspect first, each with likelier labels.

    Every label is judged by two CRFs that were trained without it, on different folds. They see the tokens, the
    neighbouring labels and any votes.

    Args:
        count: how many examples; None for all that have labels.
        encoder: for the CRFs, or the name of a pretrained one.
        seed: deals the examples out to the folds.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
    """
    _check(data, count)
    options = Options(
        precision=Precision(), seed=seed, progress=False, iterations=tuned.AUDIT_ITERATIONS, is_last=False
    )
    data = views.labelled(data.replace(weights=np.ones(len(data)), dictionary=None))
    with warnings.catch_warnings(action="ignore"):  # ill-formed labels will head the list
        training = spans.well_formed(data)
    judges = _judges(training, in_order([*choose_labels(data, None, None), *training.label_names]), encoder)
    numbers, labels = np.flatnonzero(data.weights), judges[0].model.task.label_names
    data, training = data[numbers], training[numbers]

    opinions, predicted = np.zeros((data.token_count, len(labels))), np.full(data.token_count, -1)
    with ExitStack() as resources:
        corpus, is_quiet = Corpus(training, jax.local_devices(), resources), None if progress is None else not progress
        for number, judge in enumerate(judges):
            folds = Folds(training, seed + number)
            bar = tqdm(range(len(folds)), f"judge {number + 1} of {len(judges)}", disable=is_quiet, leave=False)
            models = [train(judge, corpus.holding(folds.training(fold, generative=False)), options) for fold in bar]
            tokens, opinion = folds.out_of_fold(models, _log_probabilities)
            opinions[tokens] += opinion / len(judges)
        tokens, predicted[tokens] = folds.out_of_fold(models, _predicted)
    evidence = Evidence(_numbered(data.annotations, labels), scipy.special.softmax(opinions, 1), predicted)
    found = islice(suspects(data, labels, evidence), count)
    return [each._replace(example=int(numbers[each.example])) for each in found]


def _check(data: Dataset, count: int | None) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"an audit needs an emjax.Dataset with labels, not a {type(data).__name__}")
    if (count or 0) < 0:
        raise InputError(f"the number of examples is at least 0, not {count}")
    place = f"{data.where(0)}: " if len(data) else ""
    if is_treebank(data) or is_parallel(data):
        raise InputError(f"{place}an audit judges tags, spans and classes, not heads or links")
    if (distinct := sum(map(is_known, data.annotations.values))) < 2:
        cause = "all the labels here and later are the same" if distinct else "there are no labels here or later"
        raise InputError(f"{place}{cause}, so there is nothing to audit")


def _judges(data: Dataset, labels: Sequence[Label], encoder: Encoder | str | os.PathLike | None) -> list[Stage]:
    """For words in sequence the second also has word vectors, and a firmer penalty. All run the same programs."""
    has_vectors = encoder is None and data.kind == "words" and data.lengths.max() > 1
    none = np.zeros(0, np.float32)
    unprepared = TaughtCRF(teachers={}, prior_trust=none, leeway=none).hearing(data) if data.votes else CRF()
    encoder = Features(word_vectors=True) if has_vectors else encoder
    model = cast(CRF, recipes.with_encoder(unprepared.replace(labels=labels), encoder)).prepare(data)

    def stage(model: CRF, firmness: float = 1) -> Stage:
        return Stage("audit", model, to_the_optimum(model, data, firmness * model.descent.l2), prepared=model)

    if not has_vectors:
        return [stage(model)] * 2
    muffled = model.encoder.without_text(keep_shapes=True)
    return [stage(model.replace(encoder=muffled)), stage(model, tuned.AUDIT_FIRMNESS)]


def _log_probabilities(fitted: Fitted, data: Dataset) -> list[np.ndarray]:
    """The mean of two views. Neighbouring labels betray a slip in one token, but vouch for a span that is all wrong."""
    alone = np.concatenate(fitted.marginals(data))
    in_context, labels = alone.copy(), data.annotations
    for parity in range(2 if data.lengths.max() > 1 else 0):
        is_hidden = np.arange(len(labels)) % 2 == parity
        found = fitted.marginals(data.replace(annotations=labels.masked(is_hidden)), keep_labels=True)
        in_context[is_hidden] = np.concatenate(found)[is_hidden]
    in_context += tuned.WRONG_CONTEXT * alone
    return data.split((np.log(alone + LEAST_PROBABILITY) + np.log(in_context + LEAST_PROBABILITY)) / 2)


def _predicted(fitted: Fitted, data: Dataset) -> list[np.ndarray]:
    return data.split(_numbered(Column.of(chain.from_iterable(fitted.predict(data))), fitted.labels))


def _numbered(annotations: Column, labels: Sequence[Label]) -> np.ndarray:
    number = {str(label): place for place, label in enumerate(labels)}
    return annotations.array(lambda label: number[str(label)] if is_known(label) else -1, int)
