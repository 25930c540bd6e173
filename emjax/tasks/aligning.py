"""Word alignment: each word's label is a word of the other side of its pair, or 0 for none."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import metrics, tuned
from emjax.data import pairs
from emjax.data.batch import Shape
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label, Probabilities, mentioned
from emjax.data.layout import Placement, round_up
from emjax.errors import InputError
from emjax.structures import Structure
from emjax.structures.alignment import NULL, Alignment
from emjax.structures.hardware import widened
from emjax.tasks.base import Task
from emjax.tasks.rulebook import Rulebook

WIDTHS = (7, 15, 23, 39, 63, 111, 191, 319, 511)  # words on a side; with the null link, each fills whole vectors
MAX_WORDS = WIDTHS[-1]  # inference is cubic in a side's length
BLOCK_CELLS = 2**17  # pairs of words
FEWEST_ROWS = 4  # so that the matrix of jumps is not read anew for each pair
SLACK = 5 * 2**20  # padded cells that cost about as much as compiling for one more shape


@dataclass(frozen=True)
class Aligning(Task):
    """A link is predicted if the mean of its two directions' probabilities is over `threshold`.

    Each direction counts by the number of words that choose in it. Where one side has many more, several of them share
    a partner, which can choose only one.
    """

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
            cause = f"{data.where(int(long.argmax()))}: only the first {MAX_WORDS} words of a side are aligned"
            lost = f"{(lengths - MAX_WORDS).clip(0).sum():,} word(s) of {long.sum():,} pair(s) get no link"
            warnings.warn(f"{cause}, so {lost}; split such pairs into sentences", stacklevel=2)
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
        lengths = jnp.asarray(structure.lengths)
        shares = 0.5 if method == "viterbi" else lengths[:, None, None] / jnp.maximum(lengths.sum(), 1)
        counted = structure.joined(shares * structure.by_side(own))
        links = jnp.where(jnp.arange(own.shape[1])[None] == NULL, 0, counted + structure.mirrored(counted))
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

    def report(self, *_: Any) -> NoReturn:
        raise InputError("an aligner takes no rules; give it known links or a dictionary")

    _compiler = _estimated = report  # type: ignore[assignment]


def place(data: Dataset, order: np.ndarray, block_tokens: int | None) -> Iterator[Placement]:
    """One pair a row, in buckets by the longer side, which decides the work. Each side has half of the row.

    A pair with an empty side says nothing about links, so it is left out, unless there is no other.
    """
    lengths = pairs.side_lengths(data)
    order = order[is_pair] if (is_pair := lengths[order].all(1)).any() else order[:1]
    lengths, firsts = lengths[order].clip(max=MAX_WORDS), data.offsets[order, None] + lengths[order, :1] * [0, 1]
    sizes = np.array(WIDTHS)[np.searchsorted(WIDTHS, lengths.max(1))]
    widths: list[Any] = np.unique(sizes).tolist()
    for width, larger in zip(widths, [*widths[1:], None], strict=True):
        count = int(np.count_nonzero(members := sizes == width))
        if larger and count * (larger**2 - width**2) < SLACK:
            sizes[members] = larger
            continue
        rows = block_tokens // (2 * width) if block_tokens else widened(BLOCK_CELLS) // (width + 1) ** 2
        rows, step = min(max(rows, FEWEST_ROWS), round_up(count, 1, 1)), np.arange(width)
        token = np.where(step < lengths[members, :, None], firsts[members, :, None] + step, -1).astype(np.int32)
        token = np.pad(token, ((0, -count % rows), (0, 0), (0, 0)), constant_values=-1).reshape(-1, rows, 2 * width)
        yield Placement(token, np.pad(order[members], (0, -count % rows), constant_values=-1).reshape(-1, rows))
