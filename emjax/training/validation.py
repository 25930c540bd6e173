"""Cross-validation on the user's own labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emjax import metrics, tuned
from emjax.calibration import Calibration
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.labels import is_known
from emjax.data.parsing import is_treebank
from emjax.fitted import Fitted
from emjax.inference import Inference
from emjax.models.base import Model
from emjax.reports.sources import Assessment, Trial
from emjax.tasks.rulebook import without_rules
from emjax.training.job import Job
from emjax.training.stage import Stage, train
from emjax.training.usual import token_costs

# By how many standard errors a trial must beat the best so far.
NOT_SURELY_WORSE, NOT_CLEARLY_WORSE, BETTER, CLEARLY_BETTER = -3.0, -1.0, 0.0, 1.0

HELD_OUT = 1e-20  # the weight of an example that is held out; 0 would drop it, and the new layout would compile again


@dataclass(frozen=True)
class Folds:
    """The labelled examples, dealt out to the folds. A few long ones are first cut into stretches."""

    data: Dataset
    seed: int

    @cached_property
    def known(self) -> np.ndarray:
        """The tokens that have exactly one label."""
        return np.flatnonzero(self.data.known)

    @cached_property
    def by_example(self) -> bool:
        return len(np.unique(self._example[self.known])) >= tuned.FOLDS

    @cached_property
    def edges(self) -> np.ndarray:
        """The tokens between two edges are held out together."""
        if self.by_example:
            return self.data.offsets
        return np.union1d(self.data.offsets, self.known[:: max(len(self.known) // tuned.FOLDS**2, 1)])

    @cached_property
    def of_token(self) -> np.ndarray:
        """Each token's fold, or -1 if there is no label to hold out near it."""
        stretch = np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))
        labelled, fold = np.unique(stretch[self.known]), np.full(len(self.edges), -1)
        if len(labelled) > 1:
            fold[labelled] = np.random.default_rng(self.seed).permutation(len(labelled)) % tuned.FOLDS
        return fold[stretch]

    def __len__(self) -> int:
        return int(self.of_token.max(initial=-1)) + 1

    def training(self, fold: int, generative: bool) -> Dataset:
        """The data without the fold's labels. A generative model may still learn from its tokens."""
        data, held_out = self.data, self.of_token == fold
        if self.by_example and not generative:
            return data.replace(weights=np.where(data.per_example(held_out) > 0, HELD_OUT, data.weights))
        return self._without_labels(held_out)

    def held_out(self, fold: int) -> Dataset:
        """The examples of the fold, with no supervision but the labels that `training` lacks."""
        held_out = self.of_token == fold
        data = self._without_labels(~held_out)[self.data.per_example(held_out) > 0]
        return without_rules(data).replace(dictionary=None)

    def out_of_fold(
        self, models: list[Fitted], ask: Callable[[Fitted, Dataset], list]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of the first folds, and what each fold's model says of its own."""
        is_asked = self.data.per_example((self.of_token >= 0) & (self.of_token < len(models))) > 0
        examples, tokens = self.data[is_asked].replace(dictionary=None), np.flatnonzero(is_asked[self._example])
        # Every model is asked about the same examples, so that one compiled program serves them all.
        answers = [np.concatenate(ask(model, examples))[self.of_token[tokens] == f] for f, model in enumerate(models)]
        return np.concatenate([tokens[self.of_token[tokens] == f] for f in range(len(models))]), np.concatenate(answers)

    def _without_labels(self, tokens: np.ndarray) -> Dataset:
        return self.data.replace(annotations=self.data.annotations.masked(tokens))

    @cached_property
    def _example(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.data)), self.data.lengths)


class Score(NamedTuple):
    """Accuracy or span F1, as a ratio of two sums over the stretches that were held out."""

    right: np.ndarray
    total: np.ndarray

    @property
    def value(self) -> float:
        """It is perfect to find no span where there is none."""
        return float(self.right.sum() / self.total.sum()) if self.total.any() else 1.0

    def error(self, other: "Score | None" = None) -> float:
        """The standard error of the score, or of its difference from another on the same stretches."""
        return float(np.linalg.norm(self._influence - (0 if other is None else other._influence)))

    @property
    def _influence(self) -> np.ndarray:
        return (self.right - self.value * self.total) / max(self.total.sum(), 1)


class Contest:
    """Stages that are tried in turn on the same folds. Each is compared with the best so far.

    A stage is tried on as many folds as `budget` pays for, in tokens of work, but on at least one.
    """

    def __init__(self, job: Job, data: Dataset, budget: int = tuned.VALIDATION_WORK) -> None:
        self._job, self._folds, self._budget = job, Folds(data, job.options.seed), budget
        self.trials: list[Trial] = []
        self.models: list[Fitted] = []  # the best so far, as trained on each fold
        self._scores: dict[int, Score] = {}  # theirs, by the number of folds
        self._expected = 0.0

    @staticmethod
    def is_possible(data: Dataset) -> bool:
        """Whether there are labels enough to compare anything."""
        return not is_treebank(data) and data.known.sum() >= tuned.LEAST_VALIDATED

    def trained(self, stage: Stage) -> list[Fitted]:
        """The stage's model for each fold. The more a fold costs, the fewer are run, and the more briefly."""
        model = stage.prepared or Model.prepare(stage.model, self._folds.data)  # a fold may lack a label
        is_network = not model.generative and not model.descent.linear
        seen = self._folds.data if stage.view is None else stage.view(self._folds.data)
        work = (token_costs(seen) * seen.lengths) @ (seen.weights > 0) * (tuned.NETWORK_COST if is_network else 1)
        count = int(np.clip(self._budget // work, 1, len(self.models) or len(self._folds)))
        limit = tuned.TRIAL_ITERATIONS
        if not model.generative and not is_network:
            limit = tuned.TRIAL_GRADIENT_ITERATIONS if work < tuned.VALIDATION_WORK else 1
        options = replace(self._job.options.for_trial(), iterations=min(stage.learner.iterations or limit, limit))
        parts = (self._folds.training(fold, model.generative) for fold in range(count))
        models = (train(replace(stage, model=model), self._job.corpus.holding(part), options) for part in parts)
        by_spans = self._marks_spans and model.task.labels_open_spans
        neutral = Calibration(threshold=tuned.SPAN_THRESHOLD if by_spans else None)
        return [replace(each, calibration=neutral) for each in models]  # so that `calibrate` compiles less

    def offer(self, name: str, models: list[Fitted], margin: float) -> bool:
        """Whether these models beat the best so far by more than `margin` standard errors. If so they replace it."""
        score, count = self._scored(models), len(models)
        if self.models and count not in self._scores:
            self._scores[count] = self._scored(self.models[:count])
        best = self._scores.get(count)
        gain = score.value - (0 if best is None else best.value)
        wins = best is None or gain > margin * max(score.error(best), 1e-9)
        # Some folds are harder than others, so a trial on fewer is reported by its gain on those.
        self.trials.append(Trial(name, float(np.clip(self._expected + gain, 0, 1)), wins))
        if wins:
            self._scores, self.models, self._expected = {count: score}, models, self.trials[-1].score
        return wins

    def calibrate(self) -> Calibration | None:
        """What makes the held-out labels likeliest under the best models so far, unless it surely lowers the score."""
        held_out = self._folds.held_out
        passes = [
            Inference(each.model, each.model.working(each.params), (), each.precision, each.decode, held_out(fold))
            for fold, each in enumerate(self.models)
        ]

        def log_likelihood(calibration: Calibration) -> float:
            terms = np.concatenate([on.data.weights * on.calibrated_log_likelihood(calibration) for on in passes])
            return terms[np.isfinite(terms)].sum()  # no calibration makes an impossible label possible

        calibration = Calibration.maximising(log_likelihood, spans.OUTSIDE in self.models[0].labels)
        if self._marks_spans and self.models[0].model.task.labels_open_spans:
            # A span raises F1 if its probability is over half of that F1 (Lipton et al. 2014).
            calibration = calibration._replace(threshold=max(self._expected / 2, tuned.LEAST_SPAN_THRESHOLD))
        calibrated = [replace(each, calibration=calibration) for each in self.models]
        return calibration if self.offer("calibrated", calibrated, NOT_SURELY_WORSE) else None

    @property
    def assessment(self) -> Assessment:
        measure, count = "span F1" if self._marks_spans else "accuracy", len(self.models)
        held_out = self._folds.of_token[self._folds.known]
        tokens = int(((held_out >= 0) & (held_out < count)).sum())
        return Assessment(measure, self._expected, self._scores[count].error(), tokens, tuple(self.trials))

    @cached_property
    def _marks_spans(self) -> bool:
        """Scattered labels show few whole spans, so they are scored token by token."""
        data, known = self._folds.data, self._folds.known
        names = data.annotations[known].values
        return spans.parse(names) is not None and 2 * len(known) > (self._folds.of_token >= 0).sum()

    def _scored(self, models: list[Fitted]) -> Score:
        folds = self._folds
        tokens, found = folds.out_of_fold(models, Fitted.predict)
        predicted, gold = found[tokens.argsort()].tolist(), folds.data.annotations[np.sort(tokens)].tolist()
        cuts = np.unique(np.searchsorted(np.sort(tokens), folds.edges)).tolist()
        count = metrics.span_counts if self._marks_spans else _token_counts
        right, *totals = np.transpose([count(predicted[start:end], gold[start:end]) for start, end in pairwise(cuts)])
        return Score(2 * right, np.sum(totals, 0))


def _token_counts(predicted: list, gold: list) -> tuple[int, int, int]:
    right = [str(guess) == str(truth) for guess, truth in zip(predicted, gold, strict=True) if is_known(truth)]
    return sum(right), len(right), len(right)
