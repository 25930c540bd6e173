"""What a model is."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import metrics, optimisation
from emjax.constraints import Constraint, Report
from emjax.constraints.alphabet import Alphabet
from emjax.data import spans
from emjax.data.batch import Batch, Shape
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.errors import InputError
from emjax.models.chain_rules import ChainRules
from emjax.models.rulebook import Rulebook
from emjax.models.states import StateSpace
from emjax.module import PyTree
from emjax.structures import Structure
from emjax.structures.base import Scores

Params = PyTree
Statistics = PyTree


class Descent(NamedTuple):
    """How a model is best trained on minibatches, for a learner that is not told."""

    optimiser: optimisation.Optimiser
    l2: float = 0.1
    iterations: int = 10
    linear: bool = True  # whether its scores are linear in its parameters, so that the size of a step hardly matters


class Model(StateSpace):
    """Settings and sizes, but no parameters. `prepare` and `encode` run on the host; the rest is pure.

    A new model defines `init` and `structure`. With `statistics` and `m_step` it also gets the closed-form learners.

    Args:
        states: the number of hidden states; by default one for each label. More than that are dealt out to the labels
            in turn, and with no labels at all the states are their own labels, 0, 1, ...
        labels: the labels, in order; by default those in the data.
        substates: the number of hidden states for each label.
        ordered: False for bags of items, whose labels do not depend on their neighbours'.
    """

    generative: ClassVar[bool] = True
    """Whether scores are log P(x, y). If not, they are normalised over y alone."""

    starts_from_labels: ClassVar[bool] = False
    """Whether `init` ties each state to its label. If not, EM on few labels may settle with the states swapped."""

    column: ClassVar[str] = "upos"
    """The field of a CoNLL-U file that it fills, unless it is told another."""

    def encode(self, data: Dataset) -> PyTree:
        """The data's tokens as arrays with a leading axis of tokens. By default, their numbers."""
        return data.numbers().astype(float)

    def init(self, key: Array, batch: Batch) -> Params:
        """The parameters to start from."""
        raise NotImplementedError

    def starts(self, restart: int) -> Sequence[Self]:
        """Variants of the model whose `init` gives different kinds of start. `fit` tries each, and keeps the best."""
        return [self]

    def starts_from_sample(self, batch: Batch) -> bool:
        """Whether `init` reads no block of this batch, so that one compiled program serves data of any size."""
        return False

    def adopt(self, previous: Self, params: Params) -> Params:
        """The parameters of `previous`, from which this model was prepared, grown to fit any new words."""
        return params

    def reported(self, params: Params) -> Params:
        """The parameters as users see them: in the data's units, and without padding. It runs on the host."""
        return params

    def working(self, params: Params) -> Params:
        """The parameters as the pure methods take them. Like `reported`, it leaves those that are so already."""
        return params

    def checked(self, params: Params, batch: Batch) -> Params:
        """Parameters that a user gave, as arrays. Raises InputError if they do not fit."""
        template = jax.eval_shape(type(self).init, self, jax.random.key(0), batch)

        def convert(path: Any, expected: jax.ShapeDtypeStruct, given: Any) -> np.ndarray:
            name, array = "params" + jax.tree_util.keystr(path), np.asarray(given, expected.dtype)
            if array.shape != expected.shape:
                raise InputError(f"{name} has shape {array.shape}, but this model and data need {expected.shape}")
            if given is None or np.isnan(array).any():
                raise InputError(f"{name} is not a number")
            return array

        try:
            return jax.tree_util.tree_map_with_path(convert, template, self.working(params))
        except (ValueError, TypeError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"params must have the form {jax.tree.map(np.shape, template)}") from None

    def structure(self, params: Params, inputs: Inputs) -> Structure:
        """The distribution over one example's states, before any evidence."""
        raise NotImplementedError

    def statistics(self, params: Params, inputs: Inputs, marginals: Scores) -> Statistics:
        """Expected sufficient statistics, summed over the rows of a block.

        `inputs` and `marginals` have a leading axis of rows. The marginals are weighted, and 0 in padding.
        """
        raise self._no_formula()

    def m_step(self, params: Params, statistics: Statistics) -> Params:
        """The parameters that maximise the expected log-likelihood plus `log_prior`."""
        raise self._no_formula()

    def recentre(self, statistics: Statistics, old: Params, new: Params) -> Statistics:
        """Statistics gathered under `old` as they would be under `new`. Few depend on the parameters at all."""
        return statistics

    def log_prior(self, params: Params) -> Array:
        """The term that `m_step` adds to the log-likelihood, up to a constant."""
        return jnp.zeros(())

    def free_parameters(self, params: Params) -> int | None:
        """How many numbers are estimated, if AIC and BIC make sense for the model."""
        return None

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        """The scores that suit this model, against the labels in the data. `named` is as for `metrics.report`."""
        return metrics.report(predicted, self.in_own_scheme(data).labels(), self.label_names, named=named)

    def sample(self, params: Params, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        """Encoded tokens [steps, ...], states [steps] and a length, which is less than `steps` if the sequence ends."""
        if self.generative:
            raise InputError(f"sampling needs {type(self).__name__} to define `sample(params, key, steps)`")
        raise InputError(f"sampling needs an HMM or another model of the tokens, not a {type(self).__name__}")

    def decode(self, sampled: PyTree) -> Any:
        """The tokens that `sample` drew, in a form for a `Dataset`."""
        return sampled

    @property
    def packable(self) -> bool:
        """Whether `structure` is a chain whose unary scores depend on each token's own encoding, the rest on none."""
        return False

    @property
    def shape(self) -> Shape:
        """How its examples are best laid out, where the learner does not say."""
        return Shape(states=self.states or 1)

    @property
    def closed_form(self) -> bool:
        """Whether `m_step` gives all of the parameters."""
        return type(self).m_step is not Model.m_step

    def split(self) -> tuple[Self, Self] | None:
        """If only some parameters have a closed form: a model that learns just those, and one for the rest."""
        return None

    def trainable(self, params: Params) -> PyTree:
        """The parameters as numbers that gradient descent may move freely."""
        if self.generative:
            advice = "train it by EM" if self.closed_form else "define `m_step`, or `trainable` and `with_trainable`"
            raise InputError(
                f"gradient descent would not keep the probabilities of {type(self).__name__} valid, so {advice}"
            )
        return params

    def with_trainable(self, params: Params, trainable: PyTree) -> Params:
        """The inverse of `trainable`. What is not trained comes from `params`."""
        return trainable

    @property
    def descent(self) -> Descent:
        """Its own optimiser, penalty and number of iterations."""
        return Descent(optimisation.shared("adam", 0.02))

    @property
    def rulebook(self) -> Rulebook:
        """How rules apply to its structures."""
        return ChainRules(Alphabet(tuple(map(str, self.label_names)), self._is_iob1), self.state_labels)

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        """How often the data's labels break each rule. The model need not be prepared."""
        if self.prepared:
            return self.rulebook.report(constraints, data)
        names = tuple(map(str, self.labels or data.label_names))
        return ChainRules(Alphabet(names, spans.apparent_scheme(data) == "IOB1")).report(constraints, data)

    def _no_formula(self) -> InputError:
        advice = "use a gradient learner's `init` and `step`, or the gradient of `lower_bound`"
        return InputError(f"{type(self).__name__} has no sufficient statistics or closed-form M-step; {advice}")
