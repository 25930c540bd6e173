"""What all parsers share: their labels are heads, and their rules are about arcs."""

import warnings
from collections.abc import Sequence
from typing import ClassVar, Self

from emjax import metrics
from emjax.constraints import Constraint, Report
from emjax.data.batch import Shape
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label
from emjax.data.parsing import tags_of
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.parsers import heads
from emjax.models.parsers.rules import ArcRules
from emjax.module import static
from emjax.structures.trees import DependencyTree, ProjectiveTree


class Parser(Model, kw_only=True):
    """A model whose structures are dependency trees. A new parser defines `encode`, `init` and `structure`.

    Where no tree of its kind has all of a sentence's given heads, as when two arcs cross, as many as possible are kept
    and the others count as unknown, with a warning.
    """

    starts_from_labels: ClassVar[bool] = True  # a head has no other name
    column: ClassVar[str] = "head"

    tags: tuple[str, ...] | None = static(default=None, repr=False)  # those of the training data

    @property
    def tree(self) -> type[DependencyTree]:
        """The kind of its structures."""
        return ProjectiveTree

    def prepare(self, data: Dataset) -> Self:
        if self.states is not None or self.labels is not None or self.substates != 1 or not self.ordered:
            raise InputError("a parser's labels are heads, so it takes no labels, states, substates or `ordered`")
        heads.check_lengths(data)
        return self if self.prepared else self.replace(tags=commonest_tags(data))

    @property
    def prepared(self) -> bool:
        return self.tags is not None

    def evidence(self, data: Dataset) -> Evidence:
        if self.tags and data.token_count and set(self.tags).isdisjoint(found := commonest_tags(data)):
            if not found:
                raise InputError(f"{data.where(0)}: the parser was trained on tagged words, but no word here has a tag")
            message = f"the parser knows tags such as {self.tags[0]!r}, and none of those here, such as {found[0]!r}"
            warnings.warn(f"{data.where(0)}: {message}", stacklevel=2)
        return heads.evidence(data, self.tree)

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        return metrics.attachment_report(predicted, data.labels(), data.split(tags_of(data).tolist()))

    @property
    def rulebook(self) -> ArcRules:
        return ArcRules(self.tags or ())

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        return self.rulebook.report(constraints, data)

    @property
    def label_names(self) -> Sequence[int]:
        return range(heads.MAX_WORDS + 1)

    def label_count(self, length: int | None = None) -> int:
        if length is None:
            raise InputError("a parser has no fixed set of labels, which options such as `sparsity` need")
        return length + 1

    @property
    def shape(self) -> Shape:
        return Shape(block_tokens=heads.BLOCK_TOKENS, slack=heads.SLACK)


def commonest_tags(data: Dataset, most: int | None = None) -> tuple[str, ...]:
    """In alphabetical order, since another order would be another compiled program."""
    tags = tags_of(data)
    counts = {tag: count for tag, count in zip(tags.values, tags.counts(), strict=True) if tag is not None}
    return tuple(sorted(sorted(counts, key=lambda tag: (-counts[tag], tag))[:most]))
