"""A trained model, and what can be asked of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from emjax import display, events, heuristics, metrics, storage
from emjax.calibration import Calibration
from emjax.constraints import Expectation
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.formats.text import TextSpan, as_examples, with_texts
from emjax.data.labels import Label, is_known
from emjax.data.layout import round_up
from emjax.errors import InputError
from emjax.heuristics import by_name
from emjax.inference import Inference, Posteriors
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.hmm import HMM
from emjax.models.votes.base import Voting
from emjax.models.votes.with_text import reads_votes
from emjax.reports import mistakes, parameters, series
from emjax.reports.sources import Assessment, SourceRow, source_table, with_worth
from emjax.reports.suggestions import Doubt, Proposal, most_doubtful, propose
from emjax.structures import Structure
from emjax.tasks.rulebook import with_indirect, without_rules

Decode = Literal["marginal", "viterbi"]


@storage.saved_type
class Iteration(NamedTuple):
    """One line of a fit's history. `objective` and `data_term` are those of the parameters before the update."""

    objective: float
    data_term: float
    dev_score: float | None = None  # after the update


@storage.saved_type
@dataclass(frozen=True, repr=False)
class Fitted:
    """What `fit` returns and `load` gives back.

    Every method takes a `Dataset`, the examples from which to make one, or raw texts, which are cut into tokens as the
    training text was.

    Attributes:
        model: the model, with its labels, vocabulary and sizes fixed.
        params: its parameters, a pytree of arrays.
        history: an `Iteration` for each that was run.
        stop_reason: why training ended, such as "converged" or "iteration limit".
        constraints: the rules that it was given, with any estimated penalties.
        stages: what `fit` trained, in order.
        assessment: if `fit` had choices to make and labels to judge them by: what each source of supervision was
            worth, and the score to expect on new data. Otherwise None.
        calibration: how its scores are rescaled in prediction, to suit the labels that validation held out; or None.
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
    column: str = "upos"  # the field that the command fills in a CoNLL-U file or a table
    reading: dict[str, Any] | None = None  # how the training files were read: the command reads new ones likewise
    named: bool | None = None  # whether supervision told the labels apart, or they are only clusters; None if unknown
    labelled_texts: Any = None  # hashes of those that it was trained on, so that they are not suggested again
    stages: Sequence[str] = ()
    assessment: Assessment | None = None
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.params is not None:
            object.__setattr__(self, "params", self.model.reported(self.params))
        if self.calibration is not None:
            self.calibration.check(self.model.task)

    def __repr__(self) -> str:
        size = type(self.model).__name__ + ("" if self.model.labels is None else f" of {len(self.labels)} labels")
        return f"Fitted({size}, {len(self.history)} iterations, stopped: {self.stop_reason})"

    def _repr_html_(self) -> str:
        scores = [line.dev_score for line in self.history if line.dev_score is not None]
        facts = {
            "model": repr(self.model.replace(labels=None)),
            "labels": display.listed(map(str, self.model.labels or ()), len(self.model.labels or ())),
            "parameters": f"{sum(np.size(leaf) for leaf in jax.tree.leaves(self.params)):,} numbers",
            "rules": display.listed(map(repr, self.constraints), len(self.constraints)),
            "heuristics": display.listed(self.heuristics or (), len(self.heuristics or ())),
            "dictionary": self.dictionary and f"{len(self.dictionary):,} words",
            "stopped": f"{self.stop_reason}, after {len(self.history):,} iterations",
            "objective": self.history and f"{self.history[-1].objective:,.2f}",
            "expected score": self.assessment and f"{self.assessment.measure} {self.assessment.expected:.3f}",
            "best development score": scores and f"{max(scores):.4f}",
        }
        return display.html_table((), [(name, str(fact)) for name, fact in facts.items() if fact], numeric=False)

    @property
    def labels(self) -> Sequence[Label]:
        """The labels, in the order of the columns of `marginals`."""
        return self.model.task.label_names

    @property
    def tokenize(self) -> str:
        """How raw text is cut for this model: the option of `emjax.read` that gives tokens like its own."""
        return (self.reading or {}).get("tokenize") or ("characters" if self.by_character else "words")

    def predict(self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[list[Label]]:
        """A label for every token.

        Args:
            keep_labels: complete around the labels in the data instead of ignoring them.
            decode: "marginal" gives the allowed labelling that is expected to get the most labels right, and "viterbi"
                the most probable one. The default is Viterbi if a margin trained the model or marginals are pruned.
                A calibrated model of spans by default marks those whose probability is over its threshold.
        """
        return self._on(data, keep_labels).labels(decode)

    def classify(self, data: Any) -> list[events.Classification]:
        """For each example the likeliest of the `example_labels` that training saw, and token labels that explain it.

        The probabilities are those of the labels' rules, scaled to sum to 1. If a margin trained the model, they are a
        softmax of the best scores under those rules, and are not calibrated.
        """
        return events.classify(self._on(data, False), self.implied)

    def spans(self, texts: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[list[TextSpan]]:
        """The entities or fields of each text, each with its `label`, `text`, `start` and `end`.

        Labels such as `B-PER` give the spans that they mark. Of other labels each run is a span, unless it is of `O`.

        Args:
            texts: strings, which are cut into tokens as the training text was. For a `Dataset` or lists of tokens, the
                offsets are into the tokens joined by spaces, or by nothing for a model of characters.
        """
        self.check_marks_spans()
        data, cuts = with_texts(texts, self.tokenize, self.by_character)
        predicted = self.predict(data, keep_labels=keep_labels, decode=decode)
        return [cut.spans(own, self.labels) for cut, own in zip(cuts, predicted, strict=True)]

    def span_confidences(
        self, texts: Any, *, keep_labels: bool = False, decode: Decode | None = None
    ) -> list[np.ndarray]:
        """For each span that `spans` gives, the probability that its type and both of its ends are right."""
        self.check_marks_spans()
        on = self._on(with_texts(texts, self.tokenize, self.by_character)[0], keep_labels)
        return events.span_probabilities(on, on.labels(decode))

    def predict_with_confidences(
        self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None
    ) -> tuple[list[list[Label]], list[np.ndarray]]:
        """What `predict` gives, and the probability of each of those labels, from one pass where that can be."""
        return self._on(data, keep_labels).labels_and_confidences(decode)

    def confidences(self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[np.ndarray]:
        """The probability of each label that `predict` gives."""
        return self.predict_with_confidences(data, keep_labels=keep_labels, decode=decode)[1]

    def top_k(self, data: Any, k: int, *, keep_labels: bool = False) -> list[list[tuple[list[Label], float]]]:
        """For each example its `k` most probable labellings under the rules, with their probabilities, best first.

        The list is shorter where fewer are possible. Where a label has several states the labellings are still
        distinct, and each probability sums over all of its paths; but they are the best of some candidates, since an
        exact search is NP-hard. `k` is at most 1,000, and a non-projective parser has no such list.
        """
        return self._on(data, keep_labels).top_k(k)

    def marginals(self, data: Any, *, keep_labels: bool = False) -> list[np.ndarray]:
        """For each example the probability of every label at every token, [T, labels]."""
        on = self._on(data, keep_labels)
        return [each[:, : self.model.task.label_count(len(each))] for each in on.data.split(on.marginals())]

    def posterior(self, data: Any, *, keep_labels: bool = True) -> Sequence[Structure]:
        """Each example's distribution over states, given its labels: what the E-step sees."""
        return Posteriors(self._on(data, keep_labels))

    def log_likelihood(self, data: Any, *, keep_labels: bool = True) -> np.ndarray:
        """For each example log P(x, its labels), or log P(its labels | x) for a conditional model; unweighted."""
        return self._on(data, keep_labels).log_likelihood()

    def aic(self, data: Any) -> float:
        """Akaike's criterion; lower is better."""
        return self._criterion(self._on(data, True), 2)

    def bic(self, data: Any) -> float:
        """The Bayesian information criterion, with tokens as the sample size; lower is better."""
        on = self._on(data, True)
        return self._criterion(on, np.log(on.data.weights @ on.data.lengths))

    def summary(self, data: Any) -> parameters.Summary:
        """An HMM's parameters by name, with standard errors, AIC and BIC. Give it the data that it was fitted to.

        The errors come from the Hessian of the log-likelihood of the tokens and of any labels.
        """
        model, on = self._hmm("a summary"), self._on(data, True)
        count = model.free_parameters(on.params) if self.free_parameters is None else self.free_parameters
        return parameters.summarise(model, self.params, on.data, self.rules, self.precision, count)

    def filtered(self, data: Any, *, keep_labels: bool = False) -> list[np.ndarray]:
        """Like `marginals`, but each step is judged only by itself and those before it. Rules play no part."""
        model, on = self._hmm("filtering"), self._on(data, keep_labels)
        return on.data.split(np.asarray(model.task.to_labels(jax.device_put(on.filtered()))))

    def forecast(
        self,
        data: Any,
        steps: int,
        *,
        covariates: Any = None,
        paths: int = 1000,
        seed: int = 0,
        keep_labels: bool = True,
    ) -> list[series.Forecast]:
        """For each series of numbers, the labels' probabilities in the `steps` after its end, and sampled values.

        Args:
            covariates: those of the steps ahead: for each example, or one array [steps, columns] for all.
            paths: how many continuations to draw.
        """
        model, on = self._hmm("a forecast"), self._on(data, keep_labels)
        return series.forecast(model, on.params, on.data, on.filtered(), steps, covariates, paths, seed)

    def pseudo_residuals(self, data: Any) -> list[np.ndarray]:
        """For each example [T, D]: how far each value is from its forecast one step earlier, as a normal quantile.

        If the model is right they are standard normal, and independent over time. A count gets the middle of its
        jump, and a value that is missing or conditioned on gets NaN.
        """
        model, on = self._hmm("pseudo-residuals"), self._on(data, False)
        return on.data.split(series.pseudo_residuals(model, on.params, on.data, on.filtered()))

    def evaluate(self, data: Dataset, *, decode: Decode | None = None) -> dict[str, float]:
        """The scores that suit the labels, against those in the data, the most telling first."""
        return self.report(data, decode=decode).summary

    def report(self, data: Dataset, *, decode: Decode | None = None) -> metrics.Evaluation:
        """What `evaluate` gives, with a row of scores for each label, type of span or, for a parser, tag."""
        whole = None
        if isinstance(data, Dataset) and self._classifies(data):
            whole = events.classification_report(self._on(data, False), self.implied, data)
            if not data.annotated.any():
                return whole
        found = self.model.task.evaluate(self.predict(_check_labelled(data), decode=decode), data, self.named)
        return found if whole is None else replace(found, summary=found.summary | whole.summary)

    def errors(self, data: Dataset, *, decode: Decode | None = None) -> mistakes.Errors:
        """The mistakes on labelled data, in context and grouped by kind, each with the sources that voted there."""
        on = self._on(without_rules(_check_labelled(data)), True)
        predicted, scores = self._judged(on, decode)
        return mistakes.find(predicted, on.data, scores)

    def score(self, data: Dataset, *, decode: Decode | None = None) -> float:
        """One number for held-out data: the first of `evaluate`, or with no labels the log-likelihood of a token."""
        if any(map(is_known, data.annotations.values)) or (self._classifies(data) and not data.annotated.any()):
            return self.report(data, decode=decode).main
        return float(self.log_likelihood(data).sum() / max(data.token_count, 1))

    def sample(self, count: int, length: int, *, seed: int = 0, covariates: Any = None) -> Dataset:
        """Labelled examples drawn from the model. With end probabilities, `length` is where a longer one is cut.

        Args:
            covariates: for an HMM that reads them: for each example, or one array [length, columns] for all.
        """
        if count < 1 or length < 1:
            raise InputError(f"sampling needs a count and a length of at least 1, not {count} and {length}")
        if covariates is not None or (isinstance(self.model, HMM) and self.model.has_regressors):
            hmm = self._hmm("sampling given covariates")
            return series.sample(hmm, hmm.working(self.params), count, length, covariates, seed)
        # A few spare examples let a similar count use the same compiled program.
        model, keys = self.model, jax.random.split(jax.random.key(seed), round_up(count, least=8))
        drawn = jax.device_get(_sample(model, model.working(self.params), keys, length))
        tokens, states, lengths = jax.tree.map(lambda part: part[:count], drawn)
        real = np.arange(length) < lengths[:, None]
        labels = Column(list(self.labels), np.asarray(model.task.label_of(states[real]))).tolist()
        return Dataset(model.decode(jax.tree.map(lambda part: part[real], tokens)), labels, lengths=lengths)

    def with_constraints(self, constraints: Any) -> "Fitted":
        """The model under further rules. One that it has already takes the new strength, if that is given."""
        rules = {rule.bare: rule for rule in self.constraints}
        for rule in as_constraints(constraints):
            if getattr(rule, "penalty", 0) is not None or rule.bare not in rules:
                rules[rule.bare] = rule
        return replace(self, constraints=tuple(rules.values()))

    def top_features(self, count: int = 10) -> dict[str, list[tuple[str, float]]]:
        """For each state, the features with the highest weights."""
        return parameters.top_features(self.model, self.params, count)

    def top_transitions(self, count: int = 10) -> list[tuple[str, str, float]]:
        """The transitions (previous, next, score or probability) that the model likes best."""
        return parameters.top_transitions(self.model, self.params, count)

    def sources(self, data: Any, *, worth: bool = True) -> display.Records[SourceRow]:
        """How each source votes in the data, and how well: by the model, and by any labels that the data has.

        Args:
            worth: whether to score the labelled examples without each source in turn, which takes a pass for each.
        """
        on = self._on(data, True)
        rows = source_table(on.data, self.labels, replace(on, data=_unlabelled(on.data)).marginals())
        scored = on.data[on.data.per_example(on.data.known) > 0]
        if not (worth and len(scored) and reads_votes(self.model)):
            return rows
        return with_worth(rows, scored, lambda part: self._judged(replace(on, data=part))[1].main)

    def propose(self, data: Any, count: int = 20) -> display.Records[Proposal]:
        """New entries for a gazetteer: the phrases or keywords that the model is sure of, where no source voted."""
        self.check_marks_spans()
        on = self._on(data, True)
        return propose(on.data, self.labels, on.labels(None), on.marginals(), count)

    def worth_labelling(self, data: Any, count: int | None = None, *, tokens: int | None = None) -> list[Doubt]:
        """A varied batch of the examples whose labels would teach the most for each token read, best first.

        It ends at `count` examples or once it has `tokens` tokens; by default at 20 examples. It has no text twice, and
        none whose labels the model was trained on.
        """
        on = self._on(data, True)
        return most_doubtful(on.data, on.marginals(), count, tokens, self.labelled_texts)

    def save(self, folder: PathLike) -> None:
        """Write the model to a folder, atomically. Only an empty folder or another emjax model is replaced."""
        storage.save(self, folder)

    def check_possible(self, data: Dataset) -> None:
        """Raise InputError, naming the first example of some weight whose likelihood is not finite."""
        self._on(data, True).check_possible()

    def check_marks_spans(self) -> None:
        """Raise InputError if runs of the model's labels mean nothing."""
        if not (task := self.model.task).marks_spans:
            raise InputError(f"a {type(self.model).__name__} predicts {task.column}s, not spans")

    @property
    def rules(self) -> list[Any]:
        """The constraints that apply in prediction. Expectations shape only training."""
        return [rule for rule in self.constraints if not isinstance(rule, Expectation)]

    def _hmm(self, purpose: str) -> HMM:
        if not isinstance(self.model, HMM):
            raise InputError(f"{purpose} is for an HMM, not a {type(self.model).__name__}")
        return self.model

    def _classifies(self, data: Dataset) -> bool:
        return sum(label is not None for label, _ in self.implied) > 1 and events.has_example_labels(data)

    def _judged(self, on: Inference, decode: Decode | None = None) -> tuple[list[list[Label]], metrics.Evaluation]:
        """The predictions for labelled data, and their scores."""
        predicted = replace(on, data=_unlabelled(on.data)).labels(decode)
        return predicted, self.model.task.evaluate(predicted, on.data, self.named)

    def _on(self, data: Any, keep_labels: bool) -> Inference:
        data = as_examples(data, self.tokenize, self.by_character)
        data.warn_unless_cut(self.tokenize, "the model's training data")
        data = heuristics.apply(self.heuristics, data.with_features((self.reading or {}).get("features")))
        if isinstance(self.model, Voting) and data.votes is None and data.token_count:
            warnings.warn("this model reads only votes, and the data has none, so it can only guess", stacklevel=3)
        data = with_indirect(data, dict(self.implied).__getitem__) if keep_labels and self.implied else data
        data = self.model.task.in_own_scheme(data) if keep_labels else _unlabelled(data)
        data = data if data.dictionary is not None else data.replace(dictionary=self.dictionary)
        params = self.model.working(self.params)
        return Inference(self.model, params, self.rules, self.precision, self.decode, data, self.calibration)

    def _criterion(self, on: Inference, price: float) -> float:
        if self.free_parameters is None:
            raise InputError(f"AIC and BIC need a count of parameters, which {type(self.model).__name__} does not give")
        log_likelihood = on.data.weights @ np.where(on.data.weights > 0, on.log_likelihood(), 0)
        return float(price * self.free_parameters - 2 * log_likelihood)


def load(folder: PathLike, *definitions: Any, named: Mapping[str, Any] | None = None) -> Fitted:
    """Open a saved model. No code in the folder is run.

    Args:
        definitions: your own functions, classes and flax modules that the model was built with.
        named: more of them, by the names that they had.
    """
    users = {**(named or {}), **{storage.name_of(definition): definition for definition in definitions}}
    fitted = storage.read(Path(folder), "model", Fitted, users)
    params = jax.device_put(fitted.model.working(fitted.params))  # float32 may not hold them in the data's units
    return replace(fitted, params=params, heuristics=by_name(fitted.heuristics) or None)


@jax.jit(static_argnames="length")
def _sample(model: Model, params: Params, keys: jax.Array, length: int) -> tuple:
    return jax.vmap(lambda key: model.sample(params, key, length))(keys)


def _check_labelled(data: Any) -> Dataset:
    if not isinstance(data, Dataset):
        raise InputError(f"scoring needs an emjax.Dataset with labels, not a {type(data).__name__}")
    if not data.annotated.any():
        place = f"{data.where(0)}: " if len(data) else ""
        raise InputError(f"{place}there are no labels here or later to score against")
    return data


def _unlabelled(data: Dataset) -> Dataset:
    return without_rules(data.with_labels(None))
