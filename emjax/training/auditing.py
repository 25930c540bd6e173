"""Judging the supervision by training without it: `audit` finds wrong labels, and `ablate` sources that do harm."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import scipy
from tqdm.auto import tqdm

from emjax import recipes, tuned
from emjax.constraints.constrained import Precision
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.writing import rounded
from emjax.data.labels import Label, in_order, is_known
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.data.words import neighbours
from emjax.display import Records, one_line, plain
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.heuristics import Heuristics, apply, settled
from emjax.models.crf import CRF
from emjax.models.encoders import Encoder, Features
from emjax.models.taught import TaughtCRF
from emjax.reports import check_count, in_context, texts_of, whole_texts
from emjax.runtime.corpus import Corpus
from emjax.tasks.tagging import choose_labels
from emjax.training import views
from emjax.training.fitting import fit
from emjax.training.options import Options
from emjax.training.stage import Stage, train
from emjax.training.stopping import INTERRUPTED
from emjax.training.usual import to_the_optimum
from emjax.training.validation import Folds

LEAST_PROBABILITY = 1e-12  # so that what the span scheme forbids is very suspect, and still has a logarithm
RIGHT, OTHER_TYPE, OTHER_EDGE, INVENTED, DROPPED = SLIPS = range(5)
SLIP_ITERATIONS = 30


class Correction(NamedTuple):
    """The tokens from `start` up to `end` of an example, the labels that they have, and those that are likelier."""

    start: int
    end: int
    given: list[Label]
    likelier: list[Label]
    suspicion: float


class Suspect(NamedTuple):
    """An example whose labels may be wrong.

    Attributes:
        example: its number in the data set, from 0.
        suspicion: the estimated probability that its most suspect label is wrong.
        corrections: for that label, and then for any other that is more likely wrong than right. Each has a `start`
            and an `end` in tokens, the `given` and the `likelier` labels of those tokens, and its own `suspicion`.
    """

    example: int
    suspicion: float
    corrections: list[Correction]


class Evidence(NamedTuple):
    """For every token, by the numbers of the labels."""

    given: np.ndarray  # -1 where there is no label to judge
    probabilities: np.ndarray  # [tokens, labels], out of fold
    predicted: np.ndarray  # out of fold too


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
    training = spans.well_formed(data)  # the labels are judged as they were given, so ill-formed ones head the list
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
    check_count(count, "examples")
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
    given_neighbours, labels = alone.copy(), data.annotations
    for parity in range(2 if data.lengths.max() > 1 else 0):
        is_hidden = np.arange(len(labels)) % 2 == parity
        found = fitted.marginals(data.replace(annotations=labels.masked(is_hidden)), keep_labels=True)
        given_neighbours[is_hidden] = np.concatenate(found)[is_hidden]
    given_neighbours += tuned.WRONG_CONTEXT * alone
    return data.split((np.log(alone + LEAST_PROBABILITY) + np.log(given_neighbours + LEAST_PROBABILITY)) / 2)


def _predicted(fitted: Fitted, data: Dataset) -> list[np.ndarray]:
    return data.split(_numbered(Column.of(chain.from_iterable(fitted.predict(data))), fitted.labels))


def _numbered(annotations: Column, labels: Sequence[Label]) -> np.ndarray:
    number = {str(label): place for place, label in enumerate(labels)}
    return annotations.array(lambda label: number[str(label)] if is_known(label) else -1, int)


def suspects(data: Dataset, labels: Sequence[Label], evidence: Evidence) -> Iterator[Suspect]:
    """Every example that has a label to judge, most suspect first. None may be empty."""
    given, _, predicted = evidence
    alternatives = _posterior_of_others(labels, evidence)
    suspicion = np.where(given >= 0, alternatives.sum(1), -1)
    # A span is corrected whole: as far as the prediction differs from the given labels without a break.
    differs = (predicted != given) & (given >= 0) & (spans.parse(labels) is not None)
    for side in (-1, 1):  # a label that the prediction confirms is suspect only for its neighbour's fault
        blame = np.where(~differs & neighbours(differs, data.offsets, side, edge=False), suspicion.clip(0), 0)
        suspicion = np.where(differs, np.maximum(suspicion, np.roll(blame, side)), suspicion - blame)
    likelier = np.where(differs, predicted, alternatives.argmax(1))
    starts = np.flatnonzero(~(differs & neighbours(differs, data.offsets, -1, edge=False)))
    ends, of_stretch = np.append(starts[1:], len(given)), np.maximum.reduceat(suspicion, starts)
    firsts = np.searchsorted(starts, data.offsets)
    worst = np.maximum.reduceat(of_stretch, firsts[:-1])

    def correction(stretch: int, offset: int) -> Correction:
        start, end = int(starts[stretch]), int(ends[stretch])
        old, new = ([labels[number] for number in each[start:end]] for each in (given, likelier))
        return Correction(start - offset, end - offset, old, new, float(of_stretch[stretch]))

    for example in np.argsort(-worst, kind="stable")[: (worst >= 0).sum()].tolist():
        first, last = firsts[example : example + 2]
        top, *others = first + np.argsort(-of_stretch[first:last], kind="stable")
        shown = [top, *(stretch for stretch in others if of_stretch[stretch] > 0.5)]
        yield Suspect(example, float(worst[example]), [correction(each, int(data.offsets[example])) for each in shown])


def _posterior_of_others(labels: Sequence[Label], evidence: Evidence) -> np.ndarray:
    """[tokens, labels]: the probability that each label is the true one, with 0 for the given one.

    A given label is the true one, passed through noise:

        P(true = k | x, given)  is proportional to  P(k | x) * P(given | k).

    EM finds the rate of each kind of slip. People drop a span far more often than they invent one, whereas a model
    often misses a span, so for spans these rates decide much of the ranking.
    """
    is_judged, slips = evidence.given >= 0, _slips(labels)
    prior, slip = evidence.probabilities[is_judged], slips.T[evidence.given[is_judged]]
    by_slip = np.stack([(prior * (slip == kind)).sum(1) for kind in SLIPS], 1)
    chances = np.bincount(slips.ravel(), prior.sum(0).repeat(len(labels)), len(SLIPS))
    rates = np.where(np.array(SLIPS) == RIGHT, 1, tuned.SLIP_RATE)
    for _ in range(SLIP_ITERATIONS):
        counts = rates * (by_slip / (by_slip @ rates)[:, None]).sum(0)
        rates[1:] = ((counts + 1) / (chances + 1 / tuned.SLIP_RATE))[1:]  # as if one slip of each kind had been seen
    posterior = np.zeros(evidence.probabilities.shape)
    posterior[is_judged] = prior * rates[slip] * (slip != RIGHT) / (by_slip @ rates)[:, None]
    return posterior


def _slips(labels: Sequence[Label]) -> np.ndarray:
    """[true, given]: the kind of each mistake. A rate for every pair would take a model's own confusions for noise."""
    kinds = np.array([kind for _, kind in spans.parse(labels) or [("", str(label)) for label in labels]])
    true, given = kinds[:, None], kinds[None]
    cases = [np.eye(len(labels), dtype=bool), true == given, true == "", given == ""]
    return np.select(cases, [RIGHT, OTHER_EDGE, INVENTED, DROPPED], OTHER_TYPE)


def describe_suspects(data: Dataset, found: Sequence[Suspect]) -> str:
    """For each example its place, and under it each correction with the words around it."""
    lines = ["suspicion  example"]
    for suspect, cut in zip(found, texts_of(data[[each.example for each in found]]), strict=True):
        lines.append(f"{suspect.suspicion:9.3f}  {data.where(suspect.example)}")
        for start, end, given, likelier, _ in suspect.corrections:
            change = " -> ".join(" ".join(map(str, labels)) for labels in (given, likelier))
            before, text, after = in_context(cut, start, end)
            lines.append(f"{'':11}{change}: {before}[{text}]{after}")
    return "\n".join(map(one_line, lines))


def as_records(data: Dataset, found: Sequence[Suspect]) -> Iterator[dict[str, Any]]:
    """Objects for JSON, which also say where each example is, and what its words are."""
    examples = [each.example for each in found]
    for suspect, cut, text in zip(found, texts_of(data[examples]), whole_texts(data, examples), strict=True):
        record = plain(suspect) | {"suspicion": rounded(suspect.suspicion), "place": data.where(suspect.example)}
        for each in record["corrections"]:
            each.update(suspicion=rounded(each["suspicion"]), text=in_context(cut, each["start"], each["end"])[1])
        yield record | {"text": text}


class Worth(NamedTuple):
    source: str
    score_without: float  # NaN if nothing else is left to learn from
    worth: float  # how much higher the score is with all the sources


def ablate(
    model: Any, data: Dataset, held_out: Dataset, *, heuristics: Heuristics | None = None, **options: Any
) -> Records[Worth]:
    """Train without each source of votes in turn, and score the result. The least useful source comes first.

    Args:
        held_out: labelled examples to score on.
        options: like the other arguments, those of `fit`.
    """
    if not held_out.annotated.any():
        raise InputError("the held-out data has no labels to score against")
    labels = getattr(model, "labels", None) or (options.get("settings") or {}).get("labels")
    named = settled(heuristics, data, labels)
    data, held_out = apply(named, data), apply(named, held_out)
    if not data.votes:
        raise InputError("there are no votes in the training data")

    def score(*dropped: str) -> float:
        taught, tested = (part.with_votes(part.cast_votes.without(dropped)) for part in (data, held_out))
        if not taught.votes:
            taught, tested = taught.with_votes(None), tested.with_votes(None)
        if taught.is_plain.all():
            return math.nan
        if (fitted := fit(model, taught, **options)).stop_reason == INTERRUPTED:  # half a model's score would mislead
            raise KeyboardInterrupt
        return fitted.score(tested)

    whole, scores = score(), {source: score(source) for source in sorted(data.votes.sources)}
    return Records(sorted((Worth(name, own, whole - own) for name, own in scores.items()), key=lambda row: row.worth))
