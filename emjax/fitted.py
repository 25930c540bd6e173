"""A trained model, and what can be asked of it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, overload

import jax
import numpy as np

from emjax import heuristics, inspection, metrics, vote_report
from emjax.constraints import Expectation, PrunedWarning, SoftRule
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data.batch import Batch
from emjax.data.batching import single_example
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.labels import Label
from emjax.data.parsing import tags_of
from emjax.errors import InputError, unknown_name
from emjax.learners import ClosedForm, Learner, Soft, decoding
from emjax.learners.preparation import to_batch, with_indirect, without_rules
from emjax.learners.runner import Runner
from emjax.models.base import Model, Params
from emjax.models.hmm import HMM
from emjax.models.parsers import Parser
from emjax.module import PyTree
from emjax.structures import Structure

Decode = Literal["marginal", "viterbi"]
DECODERS = {"marginal": decoding.by_marginals, "viterbi": decoding.by_viterbi}

READER = Learner(Soft(), ClosedForm())  # stands for any pass that wants packed blocks of the fastest size


class Iteration(NamedTuple):
    """One line of a fit's history. `objective` and `data_term` are those of the parameters before the update."""

    objective: float
    data_term: float
    dev_score: float | None = None  # after the update


@dataclass(frozen=True, repr=False)
class Fitted:
    """What `fit` returns and `load` gives back.

    Every method takes a `Dataset`, or the examples from which to make one.
    """

    model: Model
    params: Params
    history: Sequence[Iteration] = ()
    stop_reason: str = "not trained"
    dictionary: dict[str, Any] | None = None
    constraints: Sequence[Any] = ()
    implied: Sequence[tuple[Any, tuple]] = ()  # each example label of the training data, and the rules that it implies
    heuristics: dict[str, Any] | None = None
    precision: Precision = Precision()
    decode: Decode = "marginal"
    free_parameters: int | None = None  # counted at the start, since EM may round an estimate down to 0
    by_character: bool = False  # whether a string may stand for an example
    column: str = "upos"  # the field that the command fills in a CoNLL-U file

    def __repr__(self) -> str:
        size = type(self.model).__name__ + ("" if self.model.labels is None else f" of {len(self.labels)} labels")
        return f"Fitted({size}, {len(self.history)} iterations, stopped: {self.stop_reason})"

    @property
    def labels(self) -> Sequence[Label]:
        return self.model.label_names

    def predict(self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[list[Label]]:
        """A label for every token.

        Args:
            keep_labels: complete around the labels in the data instead of ignoring them.
            decode: "marginal" gives the allowed labelling that is expected to get the most labels right, and "viterbi"
                the most probable one. The default is Viterbi if a margin trained the model or marginals are pruned.
        """
        data = self._seen(data, keep_labels)
        return data.split(Column(list(self.labels), self._decode(data, decode)).tolist())

    def confidences(self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[np.ndarray]:
        """The probability of each label that `predict` gives."""
        data = self._seen(data, keep_labels)
        return data.split(self._marginals(data)[np.arange(data.token_count), self._decode(data, decode)])

    def marginals(self, data: Any, *, keep_labels: bool = False) -> list[np.ndarray]:
        """For each example the probability of every label at every token, [T, labels]."""
        data = self._seen(data, keep_labels)
        return [each[:, : self.model.label_count(len(each))] for each in data.split(self._marginals(data))]

    def posterior(self, data: Any, *, keep_labels: bool = True) -> Sequence[Structure]:
        """Each example's distribution over states, given its labels: what the E-step sees."""
        return Posteriors(self, self._seen(data, keep_labels))

    def log_likelihood(self, data: Any, *, keep_labels: bool = True) -> np.ndarray:
        """For each example log P(x, its labels), or log P(its labels | x) for a conditional model; unweighted."""
        data = self._seen(data, keep_labels)
        return data.per_example(self._per_token(decoding.log_likelihood_terms, data, np.zeros(0)))

    def aic(self, data: Any) -> float:
        """Akaike's criterion; lower is better."""
        return self._criterion(self._seen(data, True), 2)

    def bic(self, data: Any) -> float:
        """The Bayesian information criterion, with tokens as the sample size; lower is better."""
        data = self._seen(data, True)
        return self._criterion(data, np.log(data.weights @ data.lengths))

    def evaluate(self, data: Dataset, *, decode: Decode | None = None) -> dict[str, float]:
        """The scores that suit the labels, against those in the data, the most telling first."""
        if not data.annotated.any():
            raise InputError(
                f"{data.where(0) + ': ' if len(data) else ''}there are no labels here or later to score against"
            )
        predicted = self.predict(data, decode=decode)
        if isinstance(self.model, Parser):
            return metrics.attachment_scores(predicted, data.labels(), data.split(tags_of(data).tolist()))
        return metrics.evaluate(predicted, data.labels(), self.labels)

    def sample(self, count: int, length: int, *, seed: int = 0) -> Dataset:
        """Labelled examples drawn from the model. With end probabilities, `length` is where a longer one is cut."""
        if not isinstance(model := self.model, HMM):
            raise InputError(f"sampling needs an HMM, not a {type(model).__name__}")
        keys = jax.random.split(jax.random.key(seed), count)
        tokens, states, lengths = jax.device_get(_sample(model, self.params, keys, length))
        real = np.arange(length) < lengths[:, None]
        labels = Column(list(self.labels), np.asarray(model.label_of(states[real]))).tolist()
        return Dataset(model.emission.decode(jax.tree.map(lambda part: part[real], tokens)), labels, lengths=lengths)

    def with_constraints(self, constraints: Any) -> "Fitted":
        """The model under further rules. One that it has already takes the new strength, if that is given."""
        rules = {_bare(rule): rule for rule in self.constraints}
        for rule in as_constraints(constraints):
            if getattr(rule, "penalty", 0) is not None or _bare(rule) not in rules:
                rules[_bare(rule)] = rule
        return replace(self, constraints=tuple(rules.values()))

    def top_features(self, count: int = 10) -> dict[str, list[tuple[str, float]]]:
        """For each state, the features with the highest weights."""
        return inspection.top_features(self.model, self.params, count)

    def top_transitions(self, count: int = 10) -> list[tuple[str, str, float]]:
        """The moves (previous, next, score or probability) that the model likes best."""
        return inspection.top_transitions(self.model, self.params, count)

    def sources(self, data: Any) -> vote_report.SourceTable:
        """How each source votes in the data, and how well: by the model, and by any labels that the data has."""
        data = self._seen(data, True)
        return vote_report.source_table(data, self.labels, self._marginals(without_rules(data.with_labels(None))))

    def worth_labelling(self, data: Any, count: int = 20) -> list[vote_report.Doubt]:
        """The examples in which the model expects to get the most labels wrong, worst first."""
        data = self._seen(data, True)
        return vote_report.most_doubtful(data, self._marginals(data), count)

    def save(self, folder: PathLike) -> None:
        """Write the model to a folder, atomically. Only an empty folder or another emjax model is replaced."""
        from emjax import storage

        storage.save(self, folder)

    def check_possible(self, data: Dataset) -> None:
        """Raise InputError, naming the first example of some weight whose likelihood is not finite."""
        likelihoods = replace(self, precision=self.precision._replace(exact=False)).log_likelihood(data)
        if not (wrong := ~np.isfinite(likelihoods) & (data.weights > 0)).any():
            return
        example = data[[int(wrong.argmax())]]
        if likelihoods[wrong.argmax()] != -np.inf:
            raise InputError(f"{example.where(0)}: its scores are not finite")
        structure = replace(self, constraints=()).posterior(without_rules(example))[0]
        if rules := self.model.rules_in_conflict(self.constraints, example, structure):
            given = " with its labels" if example.annotated.any() else ""
            raise InputError(f"{example.where(0)}: cannot keep {' and '.join(map(repr, rules))}{given}")
        cause = "its labels or tokens need a move or an emission that is ruled out"
        raise InputError(f"{example.where(0)}: impossible under the model: {cause}")

    @property
    def rules(self) -> list[Any]:
        """The constraints that apply in prediction. Expectations shape only training."""
        return [rule for rule in self.constraints if not isinstance(rule, Expectation)]

    def _seen(self, data: Any, keep_labels: bool) -> Dataset:
        if isinstance(data, Sequence) and not self.by_character and any(isinstance(each, str) for each in data):
            raise InputError("expected a list of examples, each a list of tokens, such as [['the', 'dog']]")
        data = heuristics.apply(self.heuristics, data if isinstance(data, Dataset) else Dataset(data))
        data = with_indirect(data, dict(self.implied).__getitem__) if keep_labels and self.implied else data
        data = data if keep_labels else without_rules(data.with_labels(None))
        return data if data.dictionary is not None else data.replace(dictionary=self.dictionary)

    def _batch(self, data: Dataset) -> Batch:
        return to_batch(self.model, _unweighted(data), READER, constraints=self.rules, precision=self.precision)

    def _per_token(self, function: Callable, data: Dataset, if_empty: PyTree, batch: Batch | None = None) -> PyTree:
        if not data.token_count:
            return if_empty
        batch = batch or self._batch(data)
        if function is not decoding.by_viterbi:
            warn_if_pruned(batch, self.precision)
        with Runner(batch) as runner:
            return runner.per_token(function, data.token_count, self.model, self.params)

    def _decode(self, data: Dataset, decode: str | None) -> np.ndarray:
        batch = self._batch(data) if data.token_count else None
        if (decode := decode or (self.decode if batch and batch.exact else "viterbi")) not in DECODERS:
            raise InputError(unknown_name("decoding", decode, DECODERS))
        labels, confidences = self._per_token(DECODERS[decode], data, np.zeros((2, 0), int), batch)
        if not (confidences >= 0).all():
            self.check_possible(_unweighted(data))
        return labels

    def _marginals(self, data: Dataset) -> np.ndarray:
        marginals = self._per_token(decoding.label_marginals, data, np.zeros((0, len(self.labels))))
        if not (marginals.sum(1) > 0).all():
            self.check_possible(_unweighted(data))
        return marginals

    def _criterion(self, data: Dataset, price: float) -> float:
        if self.free_parameters is None:
            raise InputError(f"AIC and BIC need a count of parameters, which {type(self.model).__name__} does not give")
        log_likelihood = data.weights @ np.where(data.weights > 0, self.log_likelihood(data), 0)
        return float(price * self.free_parameters - 2 * log_likelihood)


class Posteriors(Sequence[Structure]):
    """Structures that are built when asked for, each of its example's own length."""

    def __init__(self, fitted: Fitted, data: Dataset) -> None:
        model, self._fitted, self._data = fitted.model, fitted, data
        self._encoded = model.encode(data), model.evidence(data), model.factors(fitted.rules, data, fitted.precision)

    def __len__(self) -> int:
        return len(self._data)

    @overload
    def __getitem__(self, number: int) -> Structure: ...
    @overload
    def __getitem__(self, number: slice) -> list[Structure]: ...
    def __getitem__(self, number: int | slice) -> Structure | list[Structure]:
        chosen = range(len(self))[number]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        block = single_example(self._data, chosen, *self._encoded)
        return _posterior(self._fitted.model, self._fitted.params, block.examples, block.factors)


_posterior = jax.jit(decoding.posterior_structure)


@jax.jit(static_argnames="length")
def _sample(model: HMM, params: Params, keys: jax.Array, length: int) -> tuple:
    return jax.vmap(lambda key: model.sample(params, key, length))(keys)


def _unweighted(data: Dataset) -> Dataset:
    return data.replace(weights=np.ones(len(data)))


def _bare(rule: Any) -> Any:
    return rule.rule if isinstance(rule, SoftRule) else rule


def warn_if_pruned(batch: Batch, precision: Precision) -> None:
    if not batch.exact and precision.exact is None:
        size = f"over {precision.max_states:,} automaton states"
        message = f"the rules need {size}, so marginals are approximate: from the best {precision.width} at each step"
        warnings.warn(message, PrunedWarning, stacklevel=2)
