"""What a parser is, and a scorer of arcs."""

from typing import ClassVar, Self

import numpy as np
from jax import Array

from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.component import Component, Descent, Params
from emjax.module import static
from emjax.structures.trees import DependencyTree, ProjectiveTree
from emjax.tasks import heads
from emjax.tasks.parsing import Parsing, commonest_tags

LENGTH_STEPS = (1, 2, 3, 4, 5, 7, 10, 15, 25)
DISTANCES = 2 * len(LENGTH_STEPS) + 1


class Parser(Model, kw_only=True):
    """A model whose structures are dependency trees. A new parser defines `encode`, `init` and `structure`.

    Where no tree of its kind has all of a sentence's given heads, as when two arcs cross, as many as possible are kept
    and the others count as unknown, with a warning.
    """

    starts_from_labels: ClassVar[bool] = True  # a head has no other name

    tags: tuple[str, ...] | None = static(default=None, repr=False)  # those of the training data

    @property
    def tree(self) -> type[DependencyTree]:
        """The kind of its structures."""
        return ProjectiveTree

    @property
    def task(self) -> Parsing:
        return Parsing(self.tree, self.tags or ())

    def prepare(self, data: Dataset) -> Self:
        if self.states is not None or self.labels is not None or self.substates != 1 or not self.ordered:
            raise InputError("a parser's labels are heads, so it takes no labels, states, substates or `ordered`")
        heads.check_lengths(data)
        return self if self.prepared else self.replace(tags=commonest_tags(data))

    @property
    def prepared(self) -> bool:
        return self.tags is not None


class ArcScorer(Component):
    """To a parser what an `Encoder` is to a CRF. A new scorer defines `encode`, `init` and `apply`."""

    descent: ClassVar[Descent] = Descent("adam", 3e-3, l2=0.0, linear=False)
    """Its own optimiser, penalty and number of iterations."""

    def prepare(self, data: Dataset) -> Self:
        """Fix the vocabulary and sizes."""
        return self

    def init(self, key: Array, inputs: Inputs) -> Params:
        """Parameters for sentences like this one."""
        raise NotImplementedError

    def apply(self, params: Params, inputs: Inputs) -> Array:
        """Scores [T, T + 1] for each word of one sentence taking each head."""
        raise NotImplementedError


def distances(words: int) -> np.ndarray:
    """[T, T + 1]: each arc's direction and rough length, as a number under `DISTANCES`."""
    offsets = heads.offsets(words)
    return np.sign(offsets) * np.searchsorted(LENGTH_STEPS, abs(offsets), side="right") + len(LENGTH_STEPS)
