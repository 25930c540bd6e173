"""A trained model, and what can be asked of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, overload

import jax
import numpy as np

from emjax import inspection, metrics
from emjax.data.batching import single_example
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.labels import Label
from emjax.errors import InputError, unknown_name
from emjax.learners import decoding
from emjax.learners.preparation import to_batch
from emjax.learners.runner import Runner
from emjax.models.base import Model, Params
from emjax.models.hmm import HMM
from emjax.module import PyTree
from emjax.structures import Structure

Decode = Literal["marginal", "viterbi"]
DECODERS = {"marginal": decoding.by_marginals, "viterbi": decoding.by_viterbi}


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
    decode: Decode = "marginal"
    column: str = "upos"  # the field that the command fills in a CoNLL-U file

    def __repr__(self) -> str:
        size = f"{type(self.model).__name__} of {len(self.labels)} labels"
        return f"Fitted({size}, {len(self.history)} iterations, stopped: {self.stop_reason})"

    @property
    def labels(self) -> Sequence[Label]:
        return self.model.label_names

    def predict(self, data: Any, *, keep_labels: bool = False, decode: Decode | None = None) -> list[list[Label]]:
        """A label for every token.

        Args:
            keep_labels: complete around the labels in the data instead of ignoring them.
            decode: "marginal" gives the allowed labelling that is expected to get the most labels right, and "viterbi"
                the most probable one.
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
        return data.split(self._marginals(data))

    def posterior(self, data: Any, *, keep_labels: bool = True) -> Sequence[Structure]:
        """Each example's distribution over states, given its labels: what the E-step sees."""
        return Posteriors(self.model, self.params, self._seen(data, keep_labels))

    def log_likelihood(self, data: Any, *, keep_labels: bool = True) -> np.ndarray:
        """For each example log P(x, its labels), or log P(its labels | x) for a conditional model; unweighted."""
        data = self._seen(data, keep_labels)
        return data.per_example(self._per_token(decoding.log_likelihood_terms, data, np.zeros(0)))

    def aic(self, data: Any) -> float:
        """Akaike's criterion; lower is better."""
        return self._deviance(data) + 2 * self._hmm("AIC").free_parameters(self.params)

    def bic(self, data: Any) -> float:
        """The Bayesian information criterion, with tokens as the sample size; lower is better."""
        data = self._seen(data, True)
        return self._deviance(data) + np.log(data.weights @ data.lengths) * self._hmm("BIC").free_parameters(
            self.params
        )

    def evaluate(self, data: Dataset, *, decode: Decode | None = None) -> dict[str, float]:
        """The scores that suit the labels, against those in the data, the most telling first."""
        if not data.annotated.any():
            raise InputError(
                f"{data.where(0) + ': ' if len(data) else ''}there are no labels here or later to score against"
            )
        return metrics.evaluate(self.predict(data, decode=decode), data.labels(), self.labels)

    def sample(self, count: int, length: int, *, seed: int = 0) -> Dataset:
        """Labelled examples drawn from the model. With end probabilities, `length` is where a longer one is cut."""
        model = self._hmm("sampling")
        keys = jax.random.split(jax.random.key(seed), count)
        tokens, states, lengths = jax.device_get(_sample(model, self.params, keys, length))
        real = np.arange(length) < lengths[:, None]
        labels = Column(list(self.labels), np.asarray(model.label_of(states[real]))).tolist()
        return Dataset(model.emission.decode(jax.tree.map(lambda part: part[real], tokens)), labels, lengths=lengths)

    def top_features(self, count: int = 10) -> dict[str, list[tuple[str, float]]]:
        """For each state, the features with the highest weights."""
        return inspection.top_features(self.model, self.params, count)

    def top_transitions(self, count: int = 10) -> list[tuple[str, str, float]]:
        """The moves (previous, next, score or probability) that the model likes best."""
        return inspection.top_transitions(self.model, self.params, count)

    def save(self, folder: PathLike) -> None:
        """Write the model to a folder, atomically. Only an empty folder or another emjax model is replaced."""
        from emjax import storage

        storage.save(self, folder)

    def check_possible(self, data: Dataset) -> None:
        """Raise InputError, naming the first example of some weight whose likelihood is not finite."""
        likelihoods = self.log_likelihood(data)
        if (wrong := ~np.isfinite(likelihoods) & (data.weights > 0)).any():
            number = int(wrong.argmax())
            if likelihoods[number] == -np.inf:
                cause = "impossible under the model: its labels or tokens need a move or emission that is ruled out"
            else:
                cause = "its scores are not finite"
            raise InputError(f"{data.where(number)}: {cause}")

    def _seen(self, data: Any, keep_labels: bool) -> Dataset:
        data = data if isinstance(data, Dataset) else Dataset(data)
        data = data if keep_labels else data.with_labels(None)
        return data if data.dictionary is not None else data.replace(dictionary=self.dictionary)

    def _per_token(self, function: Callable, data: Dataset, if_empty: PyTree) -> PyTree:
        if not data.token_count:
            return if_empty
        with Runner(to_batch(self.model, _unweighted(data), packed=True)) as runner:
            return runner.per_token(function, data.token_count, self.model, self.params)

    def _decode(self, data: Dataset, decode: str | None) -> np.ndarray:
        if (decode := decode or self.decode) not in DECODERS:
            raise InputError(unknown_name("decoding", decode, DECODERS))
        labels, confidences = self._per_token(DECODERS[decode], data, np.zeros((2, 0), int))
        if (confidences < 0).any():
            self.check_possible(_unweighted(data))
        return labels

    def _marginals(self, data: Dataset) -> np.ndarray:
        marginals = self._per_token(decoding.label_marginals, data, np.zeros((0, len(self.labels))))
        if not (marginals.sum(1) > 0).all():
            self.check_possible(_unweighted(data))
        return marginals

    def _deviance(self, data: Any) -> float:
        data = self._seen(data, True)
        return -2 * float(data.weights @ np.where(data.weights > 0, self.log_likelihood(data), 0))

    def _hmm(self, purpose: str) -> HMM:
        if not isinstance(self.model, HMM):
            raise InputError(f"{purpose} needs an HMM, not a {type(self.model).__name__}")
        return self.model


class Posteriors(Sequence[Structure]):
    """Structures that are built when asked for, each of its example's own length."""

    def __init__(self, model: Model, params: Params, data: Dataset) -> None:
        self._model, self._params, self._data = model, params, data
        self._tokens, self._evidence = model.encode(data), model.evidence(data)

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
        block = single_example(self._data, chosen, self._tokens, self._evidence)
        return _posterior(self._model, self._params, block.examples, block.factors)


_posterior = jax.jit(decoding.posterior_structure)


@jax.jit(static_argnames="length")
def _sample(model: HMM, params: Params, keys: jax.Array, length: int) -> tuple:
    return jax.vmap(lambda key: model.sample(params, key, length))(keys)


def _unweighted(data: Dataset) -> Dataset:
    return data.replace(weights=np.ones(len(data)))
