"""What a task is."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import metrics
from emjax.constraints import Constraint, Report
from emjax.data.batch import Shape
from emjax.data.block import Example, Factor
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label
from emjax.structures import Structure, logspace
from emjax.tasks.rulebook import Rulebook


class Task:
    """The only code that knows what a labelling is. Learners reach it as `model.task`.

    Each token takes one label, and a structure's `unary` scores [T, K] say how good each of K states is there.
    A new task defines `label_names`, `rulebook` and `evaluate`.

    Methods that take a `Dataset` run on the host. Those that take a structure or arrays are pure.
    """

    column: ClassVar[str]
    """The field of a CoNLL-U file that it fills, unless it is told another."""

    marks_spans: ClassVar[bool] = False
    """Whether a run of tokens with one label is a span of the text."""

    state_labels: tuple[int, ...] | None = None
    """The number of each state's label. None if the states are the labels."""

    @property
    def label_names(self) -> Sequence[Label]:
        """The labels, in order."""
        raise NotImplementedError

    @property
    def labels_open_spans(self) -> bool:
        """Whether the labels mark spans, and each says by itself if it is the first of one. In IOB1 they do not."""
        return False

    def label_count(self, length: int | None = None) -> int:
        """How many labels a token of an example this long chooses from; without a length, of any example."""
        return len(self.label_names)

    @property
    def shape(self) -> Shape:
        """How its examples are best laid out, where the learner does not say."""
        return Shape()

    # From the data to evidence

    def in_own_scheme(self, data: Dataset) -> Dataset:
        """The data, with its labels written as the task writes them."""
        return data

    def evidence(self, data: Dataset) -> Evidence:
        """Which labels the data's annotations and dictionary allow for each token."""
        return data.evidence(self.label_names)

    @property
    def rulebook(self) -> Rulebook:
        """What turns rules into factors for its structures."""
        raise NotImplementedError

    # From evidence to scores

    def condition(self, structure: Structure, example: Example, factors: tuple[Factor, ...]) -> Structure:
        """The structure times the example's labels and every other factor."""
        if (allowed := self._allowed_states(structure, example)) is not None:
            structure = structure.add(logspace.forbid(allowed))
        for factor, data in zip(factors, example.factor_data, strict=True):
            structure = factor.apply(structure, data)
        return structure

    def cost(self, structure: Structure, example: Example) -> Array:
        """[T, K]: 1 where a state goes against an observed label. It is the Hamming loss, for margin learners."""
        allowed, unary = self._allowed_states(structure, example), structure.scores.unary
        return jnp.zeros_like(unary) if allowed is None else (~allowed).astype(unary.dtype)

    # From scores to predictions

    def decode(self, structure: Structure, method: str) -> tuple[Array, Array]:
        """Labels [T], and a confidence for each that is negative if no labelling is possible.

        "viterbi" gives the labels of the best structure, with confidences of 0. "marginal" gives the allowed labelling
        that is expected to get the most labels right, with the probability of each label.
        """
        if method == "viterbi":
            states = structure.argmax()
            is_possible = structure.score(states) > -jnp.inf
            return self.label_of(states), jnp.full(states.shape, jnp.where(is_possible, 0.0, -1.0))
        return self.most_gainful(structure, lambda marginals: marginals)

    def most_gainful(self, structure: Structure, gains: Callable[[Array], Array]) -> tuple[Array, Array]:
        """As `decode`, for the allowed labelling with the highest sum of `gains(marginals)`, both [T, labels]."""
        marginals = self.to_labels(structure.marginals().unary)
        labels = self.label_of(structure.scale(0.0).add(self.to_states(gains(marginals))).argmax())
        return labels, jnp.where(marginals.sum(1) == 0, -1, jnp.take_along_axis(marginals, labels[:, None], 1)[:, 0])

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        """Scores against the labels in the data. `named` is as for `metrics.report`."""
        raise NotImplementedError

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        """How often the data's labels break each rule. The model need not be prepared."""
        return self.rulebook.report(constraints, data)

    # Between labels and states

    @property
    def states_are_labels(self) -> bool:
        """Whether each label has just one state."""
        return self.state_labels is None or len(self.state_labels) == len(self.label_names)

    def membership(self, structure: Structure) -> np.ndarray:
        """[labels, K], 1 where a state has a label."""
        state_labels = np.array(self.state_labels or range(structure.scores.unary.shape[-1]))
        return (np.arange(state_labels.max() + 1)[:, None] == state_labels).astype(np.float32)

    def to_states(self, per_label: Array) -> Array:
        """Give each state its label's entry on the last axis."""
        return per_label if self.states_are_labels else per_label[..., np.array(self.state_labels)]

    def to_labels(self, per_state: Array) -> Array:
        """Sum the entries of each label's states on the last axis."""
        if self.states_are_labels:
            return per_state
        totals = jnp.zeros((*per_state.shape[:-1], len(self.label_names)), per_state.dtype)
        return totals.at[..., np.array(self.state_labels)].add(per_state)

    def label_of(self, states: Array) -> Array:
        """The number of each state's label."""
        return states if self.states_are_labels else jnp.array(self.state_labels)[states]

    def _allowed_states(self, structure: Structure, example: Example) -> Array | None:
        allowed = example.allowed(len(self.membership(structure)))
        return None if allowed is None else self.to_states(allowed)
