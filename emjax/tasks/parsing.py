"""Dependency parsing: each word's label is its head, and rules are about arcs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from emjax import metrics
from emjax.data.batch import Shape
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label
from emjax.data.parsing import tags_of
from emjax.errors import InputError
from emjax.structures.trees import DependencyTree
from emjax.tasks import heads
from emjax.tasks.arc_rules import ArcRules
from emjax.tasks.base import Task


@dataclass(frozen=True)
class Parsing(Task):
    """A head is the number of a word in the same sentence, or 0 for the root."""

    column: ClassVar[str] = "head"

    tree: type[DependencyTree]
    tags: tuple[str, ...] = ()  # those of the training data

    @property
    def label_names(self) -> Sequence[int]:
        return range(heads.MAX_WORDS + 1)

    def label_count(self, length: int | None = None) -> int:
        if length is None:
            raise InputError("a parser has no fixed set of labels, which options such as `sparsity` need")
        return length + 1

    @property
    def shape(self) -> Shape:
        return Shape(block_tokens=heads.BLOCK_TOKENS, place=heads.place)

    def evidence(self, data: Dataset) -> Evidence:
        if self.tags and data.token_count and set(self.tags).isdisjoint(found := commonest_tags(data)):
            if not found:
                raise InputError(f"{data.where(0)}: the parser was trained on tagged words, but no word here has a tag")
            message = f"the parser knows tags such as {self.tags[0]!r}, and none of those here, such as {found[0]!r}"
            warnings.warn(f"{data.where(0)}: {message}", stacklevel=2)
        return heads.evidence(data, self.tree)

    @property
    def rulebook(self) -> ArcRules:
        return ArcRules(self.tags)

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        return metrics.attachment_report(predicted, data.labels(), data.split(tags_of(data).tolist()))


def commonest_tags(data: Dataset, most: int | None = None) -> tuple[str, ...]:
    """In alphabetical order, since another order would be another compiled program."""
    tags = tags_of(data)
    counts = {tag: count for tag, count in zip(tags.values, tags.counts(), strict=True) if tag is not None}
    return tuple(sorted(sorted(counts, key=lambda tag: (-counts[tag], tag))[:most]))
