"""What a model is."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import constraints as C
from emjax import optimisation
from emjax.constraints.constrained import Precision
from emjax.data import spans
from emjax.data.batch import Batch
from emjax.data.batching import Attached, Shape
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label
from emjax.errors import InputError
from emjax.models import chain_rules, label_set
from emjax.module import Module, PyTree, static
from emjax.structures import Chain, ChainScores, Structure, logspace
from emjax.structures.base import Scores

Params = PyTree
Statistics = PyTree

MAX_STATES = 2048


class Descent(NamedTuple):
    """How a model is best trained on minibatches, for a learner that is not told."""

    optimiser: optimisation.Optimiser
    l2: float = 0.1
    iterations: int = 10


class Model(Module):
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

    column: ClassVar[str] = "upos"
    """The field of a CoNLL-U file that it fills, unless it is told another."""

    states: int | None = static(default=None)
    _: KW_ONLY
    labels: Sequence[Label] | None = static(default=None)
    substates: int = static(default=1)
    ordered: bool = static(default=True)
    state_labels: tuple[int, ...] | None = static(default=None, repr=False)
    allowed_moves: Any = None  # [states + 1, states + 1] if the labels mark spans; the last index is an example's edge

    def __post_init__(self) -> None:
        if self.labels is not None:
            object.__setattr__(self, "labels", tuple(self.labels))

    def prepare(self, data: Dataset) -> Self:
        """Fix the labels, vocabulary and sizes. A model that has them already keeps them, and may add words."""
        if self.prepared:
            return self
        labels = self._choose_labels(data)
        states = len(labels) * self.substates if self.states is None else self.states
        if states < len(labels):
            raise InputError(f"{states} states are too few for {len(labels)} labels")
        if states > MAX_STATES:
            raise InputError(
                f"{states:,} states or labels are past the limit of {MAX_STATES:,}; is the label column right?"
            )
        state_labels = sorted(state % len(labels) for state in range(states))
        moves = spans.allowed_moves(labels, data) if self.ordered else None
        moves = None if moves is None else moves[np.ix_(*2 * [[*state_labels, len(labels)]])]
        return self.replace(states=states, labels=labels, state_labels=tuple(state_labels), allowed_moves=moves)

    @property
    def prepared(self) -> bool:
        return self.state_labels is not None

    def encode(self, data: Dataset) -> PyTree:
        """The data's tokens as arrays with a leading axis of tokens. By default, their numbers."""
        return data.numbers().astype(float)

    def evidence(self, data: Dataset) -> Evidence:
        return data.evidence(self.label_names)

    def with_penalties(self, constraints: Sequence[Any], data: Dataset) -> Sequence[Any]:
        """The rules, with any missing penalty estimated on the fully labelled examples."""
        if not any(isinstance(rule, C.SoftRule) and rule.penalty is None for rule in constraints):
            return constraints
        return tuple(C.estimate_penalties(constraints, self._rule_labels, chain_rules.labelled_examples(data)))

    def factors(self, constraints: Sequence[Any], data: Dataset, precision: Precision) -> list[Attached]:
        """The rules, and the examples' own, in the form that applies to this model's structures."""
        return chain_rules.attach(constraints, data, self._rule_labels, self.state_labels, precision)

    def rules_in_conflict(self, constraints: Sequence[Any], example: Dataset, structure: Structure) -> list[Any]:
        """A least set of hard rules that no labelling of the structure keeps, for a data set of one example."""
        own = chain_rules.own_rules(example)
        rules, tokens = [*constraints, *(own.values[0] if own else ())], chain_rules.texts(example).tolist()
        return C.conflicting_rules(structure, rules, self._rule_labels, tokens, self.state_labels) if rules else []

    def init(self, key: Array, batch: Batch) -> Params:
        raise NotImplementedError

    def adopt(self, previous: Self, params: Params) -> Params:
        """The parameters of `previous`, from which this model was prepared, grown to fit any new words."""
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
            return jax.tree_util.tree_map_with_path(convert, template, params)
        except (ValueError, TypeError) as error:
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
        raise NotImplementedError

    def m_step(self, params: Params, statistics: Statistics) -> Params:
        """The parameters that maximise the expected log-likelihood plus `log_prior`."""
        raise NotImplementedError

    def recentre(self, statistics: Statistics, old: Params, new: Params) -> Statistics:
        """Statistics gathered under `old` as they would be under `new`. Few depend on the parameters at all."""
        return statistics

    def log_prior(self, params: Params) -> Array:
        """The term that `m_step` adds to the log-likelihood, up to a constant."""
        return jnp.zeros(())

    def free_parameters(self, params: Params) -> int | None:
        """How many numbers are estimated, if AIC and BIC make sense for the model."""
        return None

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
        return type(self).m_step is not Model.m_step

    def split(self) -> tuple[Self, Self] | None:
        """If only some parameters have a closed form: a model that learns just those, and one for the rest."""
        return None

    def trainable(self, params: Params) -> PyTree:
        """The parameters as numbers that gradient descent may move freely."""
        if self.generative:
            raise InputError(
                f"{type(self).__name__} does not say how to keep its probabilities valid under gradient descent"
            )
        return params

    def with_trainable(self, params: Params, trainable: PyTree) -> Params:
        """The inverse of `trainable`. What is not trained comes from `params`."""
        return trainable

    @property
    def descent(self) -> Descent:
        return Descent(optimisation.shared("adam", 0.02))

    @property
    def label_names(self) -> Sequence[Label]:
        if self.labels is None:
            return range(self.state_count)
        return self.labels

    def label_count(self, length: int | None = None) -> int:
        """How many labels a token of an example this long chooses from; without a length, of any example."""
        return len(self.label_names)

    @property
    def state_count(self) -> int:
        if self.states is None:
            raise InputError("the model has no size yet: give it `states`, or call emjax.prepare")
        return self.states

    def well_formed(self, chain: Chain) -> Chain:
        """The chain without the paths whose span labels are ill formed."""
        if self.allowed_moves is None:
            return chain
        moves = logspace.forbid(self.allowed_moves)
        return chain.add(ChainScores(None, moves[:-1, :-1], moves[-1, :-1], moves[:-1, -1]))

    def membership(self, structure: Structure) -> np.ndarray:
        """[labels, K], 1 where a state has a label."""
        states = structure.scores.unary.shape[-1]
        state_labels = np.array(self.state_labels or range(states))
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
        return states if self.states_are_labels else jnp.array(self.state_labels)[states]

    @property
    def states_are_labels(self) -> bool:
        return self.state_labels is None or len(self.state_labels) == len(self.label_names)

    @property
    def _rule_labels(self) -> list[str]:
        return list(map(str, self.label_names))

    def _choose_labels(self, data: Dataset) -> Sequence[Label]:
        if not isinstance(self.states, Integral | None) or not isinstance(self.substates, Integral):
            raise InputError("`states` and `substates` are whole numbers; give the names of labels as `labels=`")
        if self.substates < 1 or not (self.states is None or 1 <= self.states <= MAX_STATES):
            raise InputError(f"the number of states must be at least 1, and not past the limit of {MAX_STATES:,}")
        if self.states is not None and self.substates > 1:
            raise InputError("give `states` or `substates`, not both")
        return label_set.choose(data, self.labels, self.states)
