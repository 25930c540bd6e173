"""A model's passes over a data set, in blocks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, overload

import jax
import numpy as np

from emjax import decoding
from emjax.calibration import Calibrated, Calibration
from emjax.constraints import PrunedWarning
from emjax.constraints.constrained import Precision
from emjax.constraints.search import plain_refusals
from emjax.data.batch import Batch, Shape
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.data.layout import BLOCK_TOKENS
from emjax.decoding import KBest
from emjax.errors import InputError, unknown_name
from emjax.learners import ClosedForm, Learner, Soft
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import PyTree
from emjax.runtime.preparation import make_batch, single_example, to_batch
from emjax.runtime.runner import Runner
from emjax.structures import Structure
from emjax.tasks.rulebook import without_rules

DECODERS = {"marginal": decoding.by_marginals, "viterbi": decoding.by_viterbi}
READER = Learner(Soft(), ClosedForm())  # stands for any pass that wants packed blocks of the fastest size
MAX_K = 1000


@dataclass(frozen=True)
class Inference:
    """A model, its parameters and rules, and the data that it is asked about. The data is laid out at most once."""

    model: Model
    params: Params
    rules: Sequence[Any]
    precision: Precision
    decode: str  # the decoding to use where marginals are exact
    data: Dataset
    calibration: Calibration | None = None

    def labels(self, decode: str | None) -> list[list[Label]]:
        return self._named(self._decoded(self._decoder(decode))[0])

    def labels_and_confidences(self, decode: str | None) -> tuple[list[list[Label]], list[np.ndarray]]:
        labels, confidences = self._decoded(decoder := self._decoder(decode))
        if decoder is decoding.by_viterbi:
            confidences = self.marginals()[np.arange(len(labels)), labels]
        return self._named(labels), self.data.split(confidences)

    def log_likelihood_terms(self) -> np.ndarray:
        """[tokens]: terms that sum to each example's log-likelihood, under any calibration."""
        return self._per_token(decoding.log_likelihood_terms, np.zeros(0))

    @property
    def has_local_terms(self) -> bool:
        """Whether each of those is the log-likelihood of its token, given the tokens before it."""
        return self.model.packable and all(factor.packable for factor in self._encoded[2])

    def marginals(self) -> np.ndarray:
        """[tokens, labels]."""
        marginals = self._per_token(decoding.label_marginals, np.zeros((0, len(self.model.task.label_names))))
        self._require(marginals.sum(1) > 0)
        return marginals

    def filtered(self) -> np.ndarray:
        """[tokens, states] for a chain, without the rules, which may look ahead."""
        free = replace(self, rules=(), data=without_rules(self.data), calibration=None)
        filtered = free._per_token(decoding.filtered_states, np.zeros((0, self.model.state_count)))
        free._require(filtered.sum(1) > 0)
        return filtered

    def log_likelihood(self) -> np.ndarray:
        """[examples]. Calibration says nothing of the tokens, so a generative model's is without it."""
        on = replace(self, calibration=None) if self.model.generative else self
        return self.data.per_example(on.log_likelihood_terms())

    def calibrated_log_likelihood(self, calibration: Calibration) -> np.ndarray:
        """[examples]: log P(labels | x) under any calibration, without laying out the data again."""
        on = replace(self, calibration=calibration)
        return self.data.per_example(on._per_token(decoding.log_likelihood_terms, np.zeros(0), self._batch))

    def best_scores(self) -> np.ndarray:
        """[examples]: the score of the best labelling."""
        rows = self._one_a_row(self.model.task.shape)
        return self.data.per_example(self._per_token(decoding.best_score_terms, np.zeros(0), rows))

    def top_k(self, k: int) -> list[list[tuple[list[Label], float]]]:
        if not isinstance(k, Integral) or not 1 <= k <= MAX_K:
            raise InputError(f"the number of labellings is a whole number from 1 to {MAX_K:,}, not {k!r}")
        shape = self.model.task.shape
        # A block's memory grows with k.
        shape = shape._replace(block_tokens=(shape.block_tokens or BLOCK_TOKENS) // max(k // 8, 1))
        rows = self._one_a_row(shape)
        labels, log_probabilities = self._per_token(KBest(int(k)), np.zeros((2, 0, k), int), rows)
        self._require(log_probabilities[:, 0] > -np.inf)

        filled = self.data.lengths > 0
        scores = np.tile(np.where(np.arange(k) == 0, 0, -np.inf), (len(self.data), 1))  # an empty example has one
        scores[filled] = log_probabilities[self.data.offsets[:-1][filled]]
        by_example = zip(*map(self._named, labels.T), strict=True)
        return [
            list(zip(labellings[:count], probabilities, strict=False))
            for labellings, probabilities, count in zip(
                by_example, np.exp(scores).tolist(), (scores > -np.inf).sum(1).tolist(), strict=True
            )
        ]

    def posterior(self, number: int) -> Structure:
        """One example's structure, of its own length."""
        block = single_example(self.data, number, *self._encoded)
        return _posterior(self._predictor, self.params, block.examples, block.factors)

    def check_possible(self) -> None:
        """Raise InputError, naming the first example of some weight whose likelihood is not finite."""
        likelihoods = replace(self, precision=self.precision._replace(exact=False)).log_likelihood()
        if not (wrong := ~np.isfinite(likelihoods) & (self.data.weights > 0)).any():
            return
        example = self.data[[int(wrong.argmax())]]
        if likelihoods[wrong.argmax()] != -np.inf:
            raise InputError(f"{example.where(0)}: its scores are not finite")
        structure = replace(self, rules=(), data=without_rules(example)).posterior(0)
        if rules := self.model.task.rulebook.in_conflict(self.rules, example, structure):
            given = " with its labels" if example.annotated.any() else ""
            raise InputError(f"{example.where(0)}: cannot keep {' and '.join(map(repr, rules))}{given}")
        cause = "its labels or tokens need a transition or an emission that is ruled out"
        raise InputError(f"{example.where(0)}: impossible under the model: {cause}")

    @property
    def _predictor(self) -> Model:
        return self.model if self.calibration is None else Calibrated(model=self.model, calibration=self.calibration)

    @cached_property
    def _unweighted(self) -> Dataset:
        return self.data.replace(weights=np.ones(len(self.data)))

    @cached_property
    def _batch(self) -> Batch:
        rules, precision = self.rules, self.precision
        return to_batch(self.model, self._unweighted, READER, constraints=rules, precision=precision, seed=None)

    @cached_property
    def _encoded(self) -> tuple:
        task, data = self.model.task, self.data
        return self.model.encode(data), task.evidence(data), task.rulebook.factors(self.rules, data, self.precision)

    def _one_a_row(self, shape: Shape) -> Batch | None:
        tokens, evidence, factors = self._encoded
        return make_batch(self._unweighted, tokens, evidence, factors, shape, None) if self.data.token_count else None

    def _per_token(self, function: Callable, if_empty: PyTree, batch: Batch | None = None) -> PyTree:
        if not self.data.token_count:
            return if_empty
        batch = batch or self._batch
        if function is not decoding.by_viterbi:
            warn_if_pruned(batch, self.precision)
        with plain_refusals(), Runner(batch) as runner:
            return runner.per_token(function, self.data.token_count, self._predictor, self.params)

    def _decoder(self, decode: str | None) -> Callable:
        if not decode:
            decode = self.decode if self.data.token_count and self._batch.exact else "viterbi"
            if decode == "marginal" and self.calibration and self.calibration.threshold is not None:
                return decoding.by_spans
        if decode not in DECODERS:
            raise InputError(unknown_name("decoding", decode, DECODERS))
        return DECODERS[decode]

    def _decoded(self, decoder: Callable) -> tuple[np.ndarray, np.ndarray]:
        labels, confidences = self._per_token(decoder, (np.zeros(0, int), np.zeros(0)))
        self._require(confidences >= 0)
        return labels, confidences

    def _named(self, labels: np.ndarray) -> list[list[Label]]:
        return self.data.split(Column(list(self.model.task.label_names), labels).tolist())

    def _require(self, possible: np.ndarray) -> None:
        if not possible.all():
            replace(self, data=self._unweighted).check_possible()


class Posteriors(Sequence[Structure]):
    """Structures that are built when asked for, each of its example's own length."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def __repr__(self) -> str:
        return f"Posteriors({len(self):,} examples)"

    def __len__(self) -> int:
        return len(self._inference.data)

    @overload
    def __getitem__(self, number: int) -> Structure: ...
    @overload
    def __getitem__(self, number: slice) -> list[Structure]: ...
    def __getitem__(self, number: int | slice) -> Structure | list[Structure]:
        chosen = range(len(self))[number]
        return [self[each] for each in chosen] if isinstance(chosen, range) else self._inference.posterior(chosen)


_posterior = jax.jit(decoding.posterior_structure)


def warn_if_pruned(batch: Batch, precision: Precision) -> None:
    if not batch.exact and precision.exact is None:
        size = f"over {precision.max_states:,} automaton states"
        message = f"the rules need {size}, so marginals are approximate: from the best {precision.width} at each step"
        warnings.warn(message, PrunedWarning, stacklevel=2)
