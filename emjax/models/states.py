"""A model's labels, its hidden states, and the map between them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label
from emjax.errors import InputError
from emjax.models import label_set
from emjax.module import Module, static
from emjax.structures import Chain, ChainScores, Structure, logspace

MAX_STATES = 2048


class StateSpace(Module):
    """The part of `Model` that knows labels from states. Evidence and rules are written over labels, and lifted."""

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
        moves = spans.allowed_transitions(labels, data) if self.ordered else None
        moves = None if moves is None else moves[np.ix_(*2 * [[*state_labels, len(labels)]])]
        return self.replace(states=states, labels=labels, state_labels=tuple(state_labels), allowed_moves=moves)

    @property
    def prepared(self) -> bool:
        """Whether `prepare` has fixed the sizes."""
        return self.state_labels is not None

    def evidence(self, data: Dataset) -> Evidence:
        """What the data's labels and dictionary say, over the model's labels."""
        return data.evidence(self.label_names)

    def in_own_scheme(self, data: Dataset) -> Dataset:
        """The data with any span labels rewritten in the model's scheme, unless they could be in that already."""
        scheme = None if self.allowed_moves is None else spans.scheme_of(self.label_names, self._is_iob1)
        return spans.in_terms_of(data, self.labels or (), scheme)

    @property
    def label_names(self) -> Sequence[Label]:
        """The labels in order. States without names are their own labels."""
        if self.labels is None:
            return range(self.state_count)
        return self.labels

    def label_count(self, length: int | None = None) -> int:
        """How many labels a token of an example this long chooses from; without a length, of any example."""
        return len(self.label_names)

    @property
    def state_count(self) -> int:
        """The number of hidden states, K."""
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
        """The number of each state's label."""
        return states if self.states_are_labels else jnp.array(self.state_labels)[states]

    @property
    def states_are_labels(self) -> bool:
        """Whether each label has just one state."""
        return self.state_labels is None or len(self.state_labels) == len(self.label_names)

    @property
    def _is_iob1(self) -> bool:
        """Whether a span may open with an I label."""
        if self.allowed_moves is None:
            return False
        opening = np.array(self.state_labels)[np.asarray(self.allowed_moves)[-1, :-1]]
        return any(str(self.label_names[label]).startswith("I-") for label in opening)

    def _choose_labels(self, data: Dataset) -> Sequence[Label]:
        if not isinstance(self.states, Integral | None) or not isinstance(self.substates, Integral):
            raise InputError("`states` and `substates` are whole numbers; give the names of labels as `labels=`")
        if self.substates < 1 or not (self.states is None or 1 <= self.states <= MAX_STATES):
            raise InputError(f"the number of states must be at least 1, and not past the limit of {MAX_STATES:,}")
        if self.states is not None and self.substates > 1:
            raise InputError("give `states` or `substates`, not both")
        return label_set.choose(data, self.labels, self.states)
