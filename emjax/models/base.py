"""What a model is."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import jax
import numpy as np
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.errors import InputError, unknown_name
from emjax.models.component import Distribution, Params, TrainingHints
from emjax.module import PyTree, static
from emjax.structures import Chain, Structure
from emjax.tasks.base import Task
from emjax.tasks.tagging import MAX_STATES, Tagging, choose_labels

KERNELS = ("fast", "log")


class Model(Distribution, TrainingHints):
    """From parameters and an example to a distribution over the example's labellings.

    A new model defines `init` and `structure`. With `statistics` and `m_step` it also gets the closed-form learners.
    `prepare` and `encode` run on the host, and the rest is pure. What concerns only the speed and the defaults of `fit`
    is in `TrainingHints`.

    Args:
        states: the number of hidden states; by default one for each label. More than that are dealt out to the labels
            in turn, and with no labels at all the states are their own labels, 0, 1, ...
        labels: the labels, in order; by default those in the data.
        substates: the number of hidden states for each label.
        ordered: False for bags of items, whose labels do not depend on their neighbours'.
    """

    generative: ClassVar[bool] = True
    """Whether scores are log P(x, y). If not, they are normalised over y alone."""

    states: int | None = static(default=None)
    _: KW_ONLY
    labels: Sequence[Label] | None = static(default=None)
    substates: int = static(default=1)
    ordered: bool = static(default=True)
    state_labels: tuple[int, ...] | None = static(default=None, repr=False)
    allowed_transitions: Any = field(default=None, metadata={"formerly": "allowed_moves"})  # as for `Tagging`

    def __post_init__(self) -> None:
        if self.labels is not None:
            object.__setattr__(self, "labels", tuple(self.labels))

    @property
    def task(self) -> Task:
        """What its labellings are: by default, a tag for each token."""
        return Tagging(self.states, self.labels, self.state_labels, self.allowed_transitions)

    def prepare(self, data: Dataset) -> Self:
        """Fix the labels, vocabulary and sizes. A model that has them already keeps them, and may add words."""
        if self.prepared:
            return self
        labels = self._choose_labels(data)
        states = self.states or len(labels) * self.substates
        return self.replace(**vars(Tagging.of(data, labels, states, self.ordered)))

    def init(self, key: Array, batch: Batch) -> Params:
        """The parameters to start from."""
        raise NotImplementedError

    def structure(self, params: Params, inputs: Inputs) -> Structure:
        """The distribution over one example's states, before any evidence."""
        raise NotImplementedError

    @property
    def prepared(self) -> bool:
        """Whether `prepare` has fixed the sizes."""
        return self.state_labels is not None

    @property
    def state_count(self) -> int:
        """The number of hidden states, K."""
        if self.states is None:
            raise InputError("the model has no size yet: give it `states`, or call emjax.prepare")
        return self.states

    def with_labels_of(self, other: "Model") -> Self:
        """With the labels, states and span scheme of a prepared model."""
        shared = ("states", "labels", "ordered", "state_labels", "allowed_transitions")
        return self.replace(**{name: getattr(other, name) for name in shared})

    # What a model may also offer

    def sample(self, params: Params, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        """Encoded tokens [steps, ...], states [steps] and a length, which is less than `steps` if the sequence ends."""
        if self.generative:
            raise InputError(f"sampling needs {type(self).__name__} to define `sample(params, key, steps)`")
        raise InputError(f"sampling needs an HMM or another model of the tokens, not a {type(self).__name__}")

    def trainable(self, params: Params) -> PyTree:
        """The parameters as numbers that gradient descent may move freely. A conditional model's are so already."""
        if self.generative:
            advice = "train it by EM" if self.closed_form else "define `m_step`, or `trainable` and `with_trainable`"
            raise InputError(
                f"gradient descent would not keep the probabilities of {type(self).__name__} valid, so {advice}"
            )
        return params

    def split(self) -> tuple[Self, Self] | None:
        """If only some parameters have a closed form: a model that learns just those, and one for the rest."""
        return None

    def free_parameters(self, params: Params) -> int | None:
        """How many numbers are estimated, if AIC and BIC make sense for the model."""
        return None

    def checked(self, params: Params, batch: Batch) -> Params:
        """Parameters that a user gave, as arrays. Raises InputError if they do not fit."""
        template = jax.eval_shape(type(self).init, self, jax.random.key(0), batch)
        try:
            params = jax.tree_util.tree_map_with_path(_as_array, template, self.working(params))
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"params must have the form {jax.tree.map(np.shape, template)}") from None
        self.check(params)
        return params

    def _choose_labels(self, data: Dataset) -> Sequence[Label]:
        if not isinstance(self.states, Integral | None) or not isinstance(self.substates, Integral):
            raise InputError("`states` and `substates` are whole numbers; give the names of labels as `labels=`")
        if self.substates < 1 or not (self.states is None or 1 <= self.states <= MAX_STATES):
            raise InputError(f"the number of states must be at least 1, and not past the limit of {MAX_STATES:,}")
        if self.states is not None and self.substates > 1:
            raise InputError("give `states` or `substates`, not both")
        return choose_labels(data, self.labels, self.states)


class ChainModel(Model, kw_only=True):
    """A model whose structures are linear chains. Its `structure` builds them with `chain`.

    Args:
        kernel: "fast", or "log" for the plain log-space `lax.scan`. They agree to rounding.
    """

    kernel: str = static(default="fast")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel not in KERNELS:
            raise InputError(unknown_name("kernel", self.kernel, KERNELS))

    @property
    def task(self) -> Tagging:
        return cast(Tagging, super().task)

    def chain(
        self, unary: Array, transition: Array, start: Array | None = None, end: Array | None = None, length: Any = None
    ) -> Chain:
        """A `Chain` that runs on the model's kernel, and has no path whose span labels are ill formed."""
        return self.task.well_formed(Chain(unary, transition, start, end, length, kernel=self.kernel))


def _as_array(path: Any, expected: jax.ShapeDtypeStruct, given: Any) -> np.ndarray:
    name, array = "params" + jax.tree_util.keystr(path), np.asarray(given, expected.dtype)
    if array.shape != expected.shape:
        raise InputError(f"{name} has shape {array.shape}, but this model and data need {expected.shape}")
    if given is None or np.isnan(array).any():
        raise InputError(f"{name} is not a number")
    return array
