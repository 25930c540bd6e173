"""emjax as a scikit-learn estimator. It needs the `sklearn` extra."""

import warnings
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Self

import numpy as np

from emjax import metrics, training
from emjax.data import intake
from emjax.data.dataset import Dataset, Dictionary
from emjax.data.labels import Label, is_known
from emjax.data.parsing import is_treebank
from emjax.errors import InputError, unknown_name
from emjax.fitted import Decode, Fitted
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.module import Module
from emjax.training.options import TOLERANCE
from emjax.training.stopping import INTERRUPTED

try:
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("emjax.estimator needs scikit-learn, which the extra emjax[sklearn] installs") from error


class Estimator(BaseEstimator):
    """A labeller of sequences that works with `clone`, pipelines, cross-validation and searches.

    `X` is a list of sequences and `y` their labels, as for a `Dataset`: a label, or a whole example's, may be None.
    Or `X` is a `Dataset`, which brings its own labels, votes and weights. A sequence may be a data frame of numbers,
    whose columns are matched by name.

    The settings of the model and the learner are parameters too, such as `model__states` or `learner__m_step__l2`.

    Args:
        model: a model, or a name that the command knows; by default the data decides.
        learner: a learner, or a name that the command knows; by default the model decides.
        dictionary: as for `Dataset`.
        decode: as for `Fitted.predict`.
        constraints: as for `emjax.fit`, like all the others.

    Attributes:
        fitted_: the `Fitted` model, which can be saved and asked much more.
        classes_: the labels, in the order of the columns of `predict_proba`.
    """

    fitted_: Fitted

    def __init__(
        self,
        model: Model | str | None = None,
        learner: Learner | str | None = None,
        *,
        dictionary: Dictionary | None = None,
        decode: Decode | None = None,
        constraints: Any = (),
        heuristics: Any = None,
        iterations: int | None = None,
        tolerance: float = TOLERANCE,
        restarts: int = 1,
        seed: int = 0,
        unlabelled_weight: float | None = None,
    ) -> None:
        self.model, self.learner, self.dictionary, self.decode = model, learner, dictionary, decode
        self.constraints, self.heuristics, self.unlabelled_weight = constraints, heuristics, unlabelled_weight
        self.iterations, self.tolerance, self.restarts, self.seed = iterations, tolerance, restarts, seed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the examples, each of which counts `sample_weight` times."""
        options, data = self.get_params(deep=False), _dataset(X, y)
        model, dictionary, _ = map(options.pop, ("model", "dictionary", "decode"))
        data = data if dictionary is None else data.with_dictionary(dictionary)
        data = data if sample_weight is None else data.replace(weights=intake.checked_weights(data, sample_weight))
        self.fitted_ = training.fit(model, data, **options)
        if self.fitted_.stop_reason == INTERRUPTED:  # or a search would go on, and score half a model
            raise KeyboardInterrupt
        self.classes_ = np.array(self.fitted_.labels)
        if len(self.classes_) == 1 and data.annotated.any():
            warnings.warn(f"the only label is {self.classes_[0]}; -1 and None stand for unknown", stacklevel=2)
        self._scored_by_labels = bool(data.annotated.any()) or not self.fitted_.model.generative
        return self

    def predict(self, X: Any) -> list[list[Label]]:
        """For each example a label for every token."""
        check_is_fitted(self)
        return self.fitted_.predict(_dataset(X), decode=self.decode)

    def predict_proba(self, X: Any) -> list[np.ndarray]:
        """For each example the probability of every label at every token, [T, labels]."""
        check_is_fitted(self)
        return self.fitted_.marginals(_dataset(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The first score of `Fitted.evaluate`, such as accuracy or span F1, over the tokens that have a label.

        A generative model that has no labels here and had none in training gives its log-likelihood for each token.
        Each example counts `sample_weight` times.
        """
        check_is_fitted(self)
        data = _dataset(X, y)
        has_labels = any(map(is_known, data.annotations.values))
        if self._scored_by_labels and not has_labels:
            raise InputError("there are no labels to score against")  # a likelihood would not compare with other folds
        if sample_weight is None:
            return self.fitted_.score(data, decode=self.decode)
        fitted, weights = self.fitted_, intake.checked_weights(data, sample_weight)
        if not weights @ data.lengths:
            raise InputError("every example is empty or has the weight 0")
        if not has_labels:
            return float(weights @ np.where(weights > 0, fitted.log_likelihood(data), 0) / (weights @ data.lengths))
        predicted, gold = self.predict(data), fitted.model.task.in_own_scheme(data).labels()
        if is_treebank(data):
            return metrics.accuracy(predicted, gold, weights=weights)
        scores = metrics.report(predicted, gold, fitted.labels, named=fitted.named, weights=weights).summary
        return float(next(iter(scores.values())))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if `deep`, with the settings of the model and the learner."""
        params = super().get_params(deep=False)
        return dict(_nested(params)) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Change parameters. A model or learner is immutable, so a changed copy takes its place."""
        for name in sorted(params, key=lambda name: name.count("__")):
            if name not in (known := self.get_params()):
                raise InputError(unknown_name("parameter", name, known))
            first, *path = name.split("__")
            setattr(self, first, _replaced(getattr(self, first), path, params[name]))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string, tags.input_tags.allow_nan = False, True, True
        return tags


def _dataset(X: Any, y: Any = None) -> Dataset:
    # scikit-learn takes a fold of a data set one example at a time.
    if isinstance(X, list | tuple) and X and isinstance(X[0], Dataset):
        X = Dataset.concatenate(X)
    if isinstance(X, Dataset):
        return X if y is None else X.with_labels(y)
    return Dataset(X, y)


def _nested(params: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        yield name, value
        if isinstance(value, Module):
            yield from _nested({f"{name}__{field.name}": getattr(value, field.name) for field in fields(value)})


def _replaced(module: Any, path: list[str], value: Any) -> Any:
    return module.replace(**{path[0]: _replaced(getattr(module, path[0]), path[1:], value)}) if path else value
