"""Word alignment: each word's label is a word of the other side of its pair, or 0 for none."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import metrics, tuned
from emjax.constraints import Constraint, Precision, Report
from emjax.data import pairs
from emjax.data.batch import Attached, Shape
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label, Probabilities, mentioned
from emjax.data.layout import Placement, round_up
from emjax.errors import InputError
from emjax.structures import Structure
from emjax.structures.alignment import NULL, Alignment
from emjax.structures.hardware import widened
from emjax.tasks.base import Task
from emjax.tasks.own_rules import own_rules
from emjax.tasks.rulebook import Rulebook

WIDTHS = (7, 15, 31, 63, 127, 255, 511)  # words on a side; with the null link, each is a power of two
MAX_WORDS = WIDTHS[-1]  # inference is cubic in a side's length
BLOCK_CELLS = 2**17  # pairs of words
SLACK = 2**22  # padded cells that cost about as much as compiling for one more shape


@dataclass(frozen=True)
class Aligning(Task):
    """A link is predicted if the mean of its two directions' probabilities is over `threshold`."""

    column: ClassVar[str] = "link"

    threshold: float = tuned.LINK_THRESHOLD

    @property
    def label_names(self) -> Sequence[int]:
        return range(MAX_WORDS + 1)

    def label_count(self, length: int | None = None) -> int:
        if length is None:
            raise InputError("an aligner has no fixed set of labels, which options such as `sparsity` need")
        return length + 1

    @property
    def shape(self) -> Shape:
        return Shape(place=place)

    def evidence(self, data: Dataset) -> Evidence:
        """The given links. A dictionary is no evidence here, but a prior on the translations."""
        if data.votes is not None:
            raise InputError("an aligner takes no votes, since a link is a place in one pair")
        lengths, given = pairs.side_lengths(data), data.annotations
        if (long := lengths.max(1, initial=0) > MAX_WORDS).any():
            cause = f"only the first {MAX_WORDS} words of a side are aligned; {long.sum():,} pair(s) have more"
            warnings.warn(f"{data.where(int(long.argmax()))}: {cause}", stacklevel=2)
        allowed = np.ones((len(given.values), MAX_WORDS + 1), bool)
        for index, links in enumerate(given.values):
            if isinstance(links, Probabilities) or not all(isinstance(link, int) for link in mentioned(links)):
                cause = "a word's label is the number of a word of the other side, 0 for none, or a set of those"
                raise InputError(f"{data.where_token(given.first(index))}: {cause}")
            if links is not None and min(map(int, mentioned(links))) <= MAX_WORDS:
                allowed[index] = np.isin(np.arange(MAX_WORDS + 1), list(mentioned(links)))
        others = lengths[:, ::-1].ravel().repeat(lengths.ravel())
        if (outside := given.array(lambda links: max(mentioned(links), default=0)) > others).any():
            token = int(outside.argmax())
            raise InputError(f"{data.where_token(token)}: is linked past the other side's {others[token]} word(s)")
        return Evidence(allowed, np.zeros(allowed.shape), given.ids)

    @property
    def rulebook(self) -> Rulebook:
        return NoRules()

    def decode(self, structure: Structure, method: str) -> tuple[Array, Array]:
        """Each word's likeliest link, if that is likely enough. "viterbi" keeps those that both best paths have."""
        assert isinstance(structure, Alignment)
        if method == "viterbi":
            best = structure.argmax()
            own, is_possible = structure.indicators(best).unary, structure.score(best) > -jnp.inf
        else:
            log_partition, marginals = structure.infer()
            own, is_possible = marginals.unary, log_partition > -jnp.inf
        links = ((own + structure.mirrored(own)) / 2).at[:, NULL].set(0)
        is_allowed = structure.scores.unary > -jnp.inf
        labels, probability = jnp.where(is_allowed, links, -1).argmax(1), jnp.where(is_allowed, links, 0).max(1)
        is_kept = (probability > (0.5 if method == "viterbi" else self.threshold)) | ~is_allowed[:, NULL]
        confidence = jnp.where(is_kept & (labels != NULL), probability, 1 - probability)
        return jnp.where(is_kept, labels, NULL), jnp.where(is_possible, confidence.clip(0, 1), -1)

    def evaluate(self, predicted: Sequence[Sequence[Label]], data: Dataset, named: bool | None) -> metrics.Evaluation:
        scored = [
            (own, *given)
            for own, given in zip(pairs.links(data, predicted), pairs.given_links(data), strict=True)
            if given
        ]
        return metrics.Evaluation(metrics.alignment_scores(*zip(*scored, strict=True)), metrics.Records())


class NoRules(Rulebook):
    """Rules name labels, and a link's number means something else in every pair."""

    def factors(self, constraints: Sequence[Constraint], data: Dataset, precision: Precision) -> list[Attached]:
        if constraints or own_rules(data) is not None:
            raise self._refusal()
        return []

    def report(self, constraints: Sequence[Constraint], data: Dataset) -> Report:
        raise self._refusal()

    def _estimated(self, constraints: Sequence[Constraint], data: Dataset) -> Sequence[Constraint]:
        raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError("an aligner takes no rules; give it known links or a dictionary")


def place(data: Dataset, order: np.ndarray, block_tokens: int | None) -> Iterator[Placement]:
    """One pair a row, in buckets by the longer side, which decides the work. A row has room for two such sides."""
    lengths = pairs.side_lengths(data)[order]
    kept = np.minimum(lengths, MAX_WORDS)
    sizes = np.array(WIDTHS)[np.searchsorted(WIDTHS, kept.max(1))]
    widths: list[Any] = np.unique(sizes).tolist()
    for width, larger in zip(widths, [*widths[1:], None], strict=True):
        count = int(np.count_nonzero(members := sizes == width))
        if larger and count * (larger**2 - width**2) < SLACK:
            sizes[members] = larger
            continue
        rows = block_tokens // (2 * width) if block_tokens else widened(BLOCK_CELLS) // (width + 1) ** 2
        rows = min(max(rows, 1), round_up(count, 1, 1))
        step, sources = np.arange(2 * width), kept[members, :1]
        token = data.offsets[order[members], None] + step + np.where(step < sources, 0, lengths[members, :1] - sources)
        token = np.where(step < kept[members].sum(1, keepdims=True), token, -1).astype(np.int32)
        token = np.pad(token, ((0, -count % rows), (0, 0)), constant_values=-1).reshape(-1, rows, 2 * width)
        yield Placement(token, np.pad(order[members], (0, -count % rows), constant_values=-1).reshape(-1, rows))
