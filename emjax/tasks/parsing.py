"""Dependency parsing: each word's label is its head, and rules are about arcs.

Given heads are checked, and cut down to what a tree can satisfy.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import metrics
from emjax.constraints import Constraint, Expectation, Precision, Report, SoftRule, arc_rules
from emjax.constraints.arc_rules import OTHER, ROOT, UNIVERSAL_TAGS, Arcs
from emjax.data import layout
from emjax.data.batch import Shape
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence, Label, Probabilities, mentioned
from emjax.data.parsing import known_heads, sentence_starts, tags_of
from emjax.errors import InputError, unknown_name
from emjax.structures import hardware
from emjax.structures.trees import DependencyTree
from emjax.structures.trees.base import MAX_WORDS, offsets
from emjax.tasks.base import Task
from emjax.tasks.rulebook import Compiler, Rulebook, Rules

BLOCK_TOKENS = 2**12
WIDTHS = np.array([8, 16, 24, 32, 40, 48, 64, 96, 128, 160, 192, 256, 384, MAX_WORDS])
FEWEST_ARCS, MOST_ARCS = 2**14, 2**16  # in a block; a larger one's memory is handed back, and faulted in again
SHAPE_COST = 3 * 2**20  # padded arcs that take about as long to train on as one more shape takes to compile


@dataclass(frozen=True)
class ArcRules(Rulebook):
    """Rules are written over tags, and counted in arcs."""

    trained_tags: Sequence[str] = ()

    def report(self, constraints: Rules, data: Dataset) -> Report:
        check_heads(data)
        head, start, tags = known_heads(data), sentence_starts(data), self._texts(data).array(str, str)
        if not (head >= 0).any():
            raise InputError(f"{data.where(0) + ': ' if len(data) else ''}no word here or later has a known head")
        self._check(constraints, data)
        head_token = np.maximum(start + head - 1, 0)
        offset = np.where(head > 0, np.arange(data.token_count) - head_token, 0)
        arcs = Arcs(np.where(head > 0, tags[head_token], ROOT), tags, offset)
        listed = tuple(rule for rule in constraints if not isinstance(rule, Expectation))
        violations = [data.per_example(arc_rules.counted(rule, arcs) & (head >= 0)) for rule in listed]
        return Report(listed, np.reshape(violations, (len(listed), len(data))).T[data.per_example(head >= 0) > 0])

    def _compiler(self, every: Rules, precision: Precision) -> Compiler:
        return arc_rules.compiler(every)

    def _texts(self, data: Dataset) -> Column:
        return tags_of(data).map(lambda tag: tag or OTHER)

    def _estimated(self, constraints: Rules, data: Dataset) -> Rules:
        known = (known_heads(data) >= 0).sum()

        def estimated(rule: Constraint) -> Constraint:
            if not isinstance(rule, SoftRule) or rule.penalty is not None:
                return rule
            if not known:
                raise InputError(f"{rule!r} needs a penalty, since there is no known head to estimate it on")
            return rule.estimated(self.report([rule], data).violations.sum(), known)

        return list(map(estimated, constraints))

    def _check(self, rules: Rules, data: Dataset) -> None:
        """A misspelled tag would match nothing. A universal tag may be named even if a treebank happens to lack it."""
        known = {*self.trained_tags, *filter(None, tags_of(data).values)}
        known |= set(UNIVERSAL_TAGS) if 2 * len(known.intersection(UNIVERSAL_TAGS)) > len(known) else set()
        for rule in rules:
            if strange := [tag for tag in arc_rules.named_tags([rule]) if tag not in known]:
                cause = unknown_name("tag", strange[0], sorted(known)) if known else "the words have no tags"
                raise InputError(f"{repr(rule)[:200]}: {cause}")


@dataclass(frozen=True)
class Parsing(Task):
    """A head is the number of a word in the same sentence, or 0 for the root."""

    column: ClassVar[str] = "head"

    tree: type[DependencyTree]
    tags: tuple[str, ...] = ()  # those of the training data

    @property
    def label_names(self) -> Sequence[int]:
        return range(MAX_WORDS + 1)

    def label_count(self, length: int | None = None) -> int:
        if length is None:
            raise InputError("a parser has no fixed set of labels, which options such as `sparsity` need")
        return length + 1

    @property
    def shape(self) -> Shape:
        return Shape(block_tokens=BLOCK_TOKENS, place=place)

    def evidence(self, data: Dataset) -> Evidence:
        if self.tags and data.token_count and set(self.tags).isdisjoint(found := commonest_tags(data)):
            if not found:
                raise InputError(f"{data.where(0)}: the parser was trained on tagged words, but no word here has a tag")
            message = f"the parser knows tags such as {self.tags[0]!r}, and none of those here, such as {found[0]!r}"
            warnings.warn(f"{data.where(0)}: {message}", stacklevel=2)
        return _evidence(data, self.tree)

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


def place(data: Dataset, order: np.ndarray, block_tokens: int | None) -> Iterator[layout.Placement]:
    """One sentence a row. A block holds similar lengths, since inference on it stops at its longest sentence."""
    order = order[np.argsort(data.lengths[order], kind="stable")]
    sizes = _padded_lengths(data.lengths[order])
    # An update costs in proportion to the table of weights, which grows with the text. So does a block.
    arcs = min(max(layout.round_up(data.token_count // 4, steps_an_octave=1), FEWEST_ARCS), MOST_ARCS)
    for words in np.unique(sizes).tolist():
        rows = min((block_tokens or BLOCK_TOKENS) // words, hardware.widened(arcs) // words**2)
        rows = min(max(rows, 1), layout.round_up(len(order), steps_an_octave=1))
        yield layout.one_a_row(data.offsets, order[sizes == words], rows, words)


def _padded_lengths(lengths: np.ndarray) -> np.ndarray:
    """For sorted lengths, the next of those widths that together cost the least in padding and in shapes."""
    usual = min(layout.round_up(lengths[-1], steps_an_octave=1), layout.SENTENCE)  # so that similar data shares it
    cheapest = [(0, 0, [])]  # for each width so far: the cost of the sentences that fit it, their count, and the widths
    for width in WIDTHS[: np.searchsorted(WIDTHS, max(lengths[-1], usual)) + 1].tolist():
        count = int(np.searchsorted(lengths, width, "right"))
        options = ((cost + (count - done) * width**2, count, [*widths, width]) for cost, done, widths in cheapest)
        cost, _, widths = min(options)
        cheapest.append((cost + SHAPE_COST, count, widths))
    return np.array(widths)[np.searchsorted(widths, lengths)]


def check_lengths(data: Dataset) -> None:
    if (long := data.lengths > MAX_WORDS).any():
        number = int(long.argmax())
        cause = f"{data.lengths[number]:,} words are past a parser's limit of {MAX_WORDS}; split the sentence"
        raise InputError(f"{data.where(number)}: {cause}")


def check_heads(data: Dataset) -> None:
    """Raise InputError unless every head is a word of its sentence or the root, and the known ones form no cycle."""
    for index, given in enumerate(data.annotations.values):
        if isinstance(given, Probabilities) or not all(isinstance(head, int) for head in mentioned(given)):
            found = "probabilities" if isinstance(given, Probabilities) else repr(min(mentioned(given), key=str))
            cause = f"a head is a word's number, 0 for the root, or a set of those, not {found}"
            raise InputError(f"{data.where_token(data.annotations.first(index))}: {cause}")
    highest = data.annotations.array(lambda given: max(mentioned(given), default=0))
    lengths = np.repeat(data.lengths, data.lengths)
    if (outside := highest > lengths).any():
        token = int(outside.argmax())
        cause = f"has head {highest[token]}, but the sentence has {lengths[token]} word(s)"
        raise InputError(f"{data.where_token(token)}: {cause}")

    heads, top = known_heads(data), data.token_count
    ancestors = np.append(np.where(heads > 0, sentence_starts(data) + heads - 1, top), [top])
    for _ in range(int(lengths.max(initial=0)).bit_length()):
        ancestors = ancestors[ancestors]
    if (ancestors < top).any():
        raise InputError(f"{data.where_token(int(ancestors.min()))}: its heads lead back to it in a cycle")


def _evidence(data: Dataset, tree: type[DependencyTree]) -> Evidence:
    """The heads that each token may take, among those of the longest sentence."""
    if data.dictionary or data.votes is not None:
        raise InputError("a parser takes no dictionary and no votes, since a head is a place in one sentence")
    check_lengths(data)
    check_heads(data)
    given = data.annotations
    allowed = np.ones((len(given.values) + 1, data.lengths.max(initial=1) + 1), bool)  # the last row is for unknown
    for row, heads in zip(allowed, given.values, strict=False):
        if heads is not None:
            row[:] = np.isin(np.arange(len(row)), list(mentioned(heads)))
    lost = _unsatisfiable(data, allowed, tree)
    if lost.any():
        count = f"{lost.sum():,} of {data.annotated.sum():,} given heads"
        first = data.where_token(int(lost.argmax()))
        message = f"{count} fit no {tree.__name__} with the others, and count as unknown; the first is at {first}"
        warnings.warn(message, stacklevel=2)
    return Evidence(allowed, np.zeros(allowed.shape), np.where(lost, len(given.values), given.ids))


def _unsatisfiable(data: Dataset, allowed: np.ndarray, tree: type[DependencyTree]) -> np.ndarray:
    """The fewest tokens without whose heads each sentence has a tree."""
    lost, annotated = np.zeros(data.token_count, bool), data.annotated
    several = data.per_example(annotated) > 1  # some tree has any one arc
    doubtful = np.flatnonzero(several & (data.per_example(_suspect(data)) > 0))
    if not len(doubtful):
        return lost
    for placement in layout.bucketed(data.offsets, doubtful, BLOCK_TOKENS):
        width = placement.token.shape[-1] + 1
        table = np.pad(allowed, ((0, 0), (0, width)))[:, :width]
        for tokens in placement.token:
            real = tokens >= 0
            wanted = table[data.annotations.ids[tokens]] & annotated[tokens][..., None]
            kept = np.asarray(_kept(tree, wanted, real.sum(1)))
            lost[tokens[real & ~kept]] = True
    return lost & annotated


def _suspect(data: Dataset) -> np.ndarray:
    """Tokens with a set of heads, second roots, and arcs that are crossed or that span their head's head.

    A sentence with none of these has a projective tree, so most need no decoding and nothing compiled.
    """
    heads, start, tokens = known_heads(data), sentence_starts(data), np.arange(data.token_count)
    parent = np.where(heads > 0, start + heads - 1, tokens)
    left, right = np.minimum(parent, tokens), np.maximum(parent, tokens)
    # How far the known arcs reach from each token. The root's comes from outside.
    lowest, highest = np.append(np.where(heads == 0, -1, left), 0), np.append(right, 0)
    np.minimum.at(lowest, right, left)
    np.maximum.at(highest, left, right)
    inside = np.stack([left + 1, right], 1).ravel()
    crossed = (np.minimum.reduceat(lowest, inside)[::2] < left) | (np.maximum.reduceat(highest, inside)[::2] > right)
    encloses = (left < parent[parent]) & (parent[parent] < right)
    roots = np.repeat(data.per_example(heads == 0), data.lengths)
    return (data.annotated & (heads < 0)) | (roots > 1) | (crossed & (right > left + 1)) | encloses


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0))
def _kept(tree: type[DependencyTree], wanted: Array, length: Array) -> Array:
    """Which words [T] have a wanted head in the tree that has the most. Among equals, short arcs are kept."""
    bonus = 1 / (len(wanted) * (2 + abs(offsets(len(wanted)))))  # all of them together are worth less than one arc
    heads = tree(jnp.where(wanted, 1 + bonus, 0), length).argmax()
    return jnp.take_along_axis(wanted, heads[:, None], 1)[:, 0]
