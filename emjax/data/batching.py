"""From a data set to a batch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from emjax.data import layout
from emjax.data.batch import SAMPLE_SIZE, Batch, Sample
from emjax.data.block import Block, Example, Factor, Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.data.layout import Placement
from emjax.data.ragged import Ragged
from emjax.errors import InputError
from emjax.module import PyTree
from emjax.structures import hardware
from emjax.structures.chain import Positions

EPOCH_ORDERS = 16
SAMPLED_PER_LABEL = 32
LARGEST_MINIBATCH = 2048  # tokens


class Attached(NamedTuple):
    """A factor, with its data."""

    factor: Factor
    per_token: PyTree  # arrays with an entry for each token of the data set
    per_example: Callable[[np.ndarray], PyTree] | None = None  # stacks the arrays of some examples of one group
    group: np.ndarray | None = None  # [examples]: only examples of one group have arrays of one shape
    packable: bool = False
    exact: bool = True
    width: int = 1  # how many automaton states it sets beside each of the model's


class Shape(NamedTuple):
    """How to lay a batch out."""

    packed: bool = False
    block_tokens: int | None = None  # about how many tokens a block holds; None lets speed decide
    states: int = 1
    with_words: bool = False
    slack: int = layout.SLACK  # the padding that is worth one compiled shape fewer


def make_batch(
    data: Dataset,
    tokens: PyTree,
    evidence: Evidence,
    factors: Sequence[Attached] = (),
    shape: Shape = Shape(),
    seed: int = 0,
) -> Batch:
    """Lay out a model's encoded `tokens` with their supervision. Examples of no weight or length are left out."""
    random = np.random.default_rng(seed)
    order = random.permutation(np.flatnonzero((data.weights > 0) & (data.lengths > 0)))
    if not len(order):
        raise InputError("there are no tokens to work on: every example is empty or has weight 0")
    group = np.zeros(len(order), int)
    for attached in factors:
        group = group if attached.group is None else group * len(data) + attached.group[order]
    place = partial(layout.packed, states=shape.states) if shape.packed else partial(layout.bucketed, slack=shape.slack)
    block_tokens = _block_tokens(shape, factors)
    placements = [each for g in np.unique(group) for each in place(data.offsets, order[group == g], block_tokens)]

    tokens = jax.tree.map(lambda part: part if isinstance(part, Ragged) else _in_device_precision(part), tokens)
    sample = _sample(data, tokens, evidence, random)
    buckets = tuple(_bucket(data, placement, tokens, evidence, factors, shape.with_words) for placement in placements)
    blocks = sum(len(placement.token) for placement in placements)
    return Batch(
        buckets,
        sample,
        orders=random.permuted(np.tile(np.arange(blocks, dtype=np.int32), (EPOCH_ORDERS, 1)), axis=1),
        tokens=_in_device_precision(data.weights @ data.lengths),
        examples=layout.round_up(len(data), least=1024, steps_an_octave=1),
        words=data.words().ids if shape.with_words else None,
        exact=all(attached.exact for attached in factors),
        placements=placements,
    )


def with_weight(data: Dataset) -> Dataset:
    """The examples that count."""
    return data if data.weights.all() else data[data.weights > 0]


def single_example(
    data: Dataset, number: int, tokens: PyTree, evidence: Evidence, factors: Sequence[Attached] = ()
) -> Block:
    """One example without padding, as a block that has no axis of rows."""
    placement = Placement(np.arange(data.offsets[number], data.offsets[number + 1])[None, None], np.array([[number]]))
    bucket = _bucket(data, placement, tokens, evidence, factors)
    return Block(jax.tree.map(lambda part: part[0, 0], bucket.examples), tuple(attached.factor for attached in factors))


def _block_tokens(shape: Shape, factors: Sequence[Attached]) -> int | None:
    """Large automata make every token cost more memory, so a block holds fewer. A minibatch keeps its size."""
    width, wanted = math.prod(attached.width for attached in factors), shape.block_tokens
    most = hardware.widened(hardware.MOST_ARCS) // (width * shape.states)
    if width == 1 or most >= (wanted or hardware.widened(layout.BLOCK_TOKENS)):
        return wanted
    return max(most, min(wanted or 1, LARGEST_MINIBATCH))


def _in_device_precision(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(jax.dtypes.canonicalize_dtype(float if values.dtype.kind == "f" else values.dtype), copy=False)


def _bucket(
    data: Dataset,
    placement: Placement,
    tokens: PyTree,
    evidence: Evidence,
    factors: Sequence[Attached],
    numbered: bool = False,
) -> Block:
    real, number = placement.token >= 0, placement.example
    source = np.where(real, placement.token, placement.token.max(initial=0))

    def gathered(columns: PyTree) -> PyTree:
        return jax.tree.map(
            lambda column: column[placement.token] if isinstance(column, Ragged) else column.take(source, axis=0),
            columns,
        )

    weight = _in_device_precision(data.weights)[number]
    weight[number < 0] = 0
    if placement.lanes is None:
        examples = Example(Inputs(gathered(tokens), real.sum(-1, np.int32)), weight, number.astype(np.int32))
    else:
        lanes, first, last = placement.lanes, real.copy(), real.copy()
        changes = number[..., lanes:] != number[..., :-lanes]
        first[..., lanes:] &= changes
        last[..., :-lanes] &= changes
        inputs = Inputs(gathered(tokens), np.full(real.shape[:2], real.shape[2], np.int32))
        ones = np.ones(real.shape[:2], weight.dtype)
        examples = Example(inputs, ones, positions=Positions(weight, real, first, last), lanes=lanes)

    # A kind of supervision that no token has costs nothing.
    row, known, used = evidence.row[source], evidence.known, np.zeros(len(evidence.allowed), bool)
    used[row] = True  # padding repeats one of the real tokens
    if evidence.informative[used].any():
        examples = examples.replace(labels=known[row], fully_labelled=bool((known[used] >= 0).all()))
    if (used & (known < 0) & ~evidence.allowed.all(1)).any():
        examples = examples.replace(label_sets=np.packbits(evidence.allowed, axis=1)[row])
    if evidence.targets[used].any():
        examples = examples.replace(targets=_in_device_precision(evidence.targets)[row])

    def factor_data(attached: Attached) -> tuple[PyTree, PyTree]:
        own = attached.per_example and attached.per_example(np.where(number >= 0, number, number.max()).ravel())
        return gathered(attached.per_token), jax.tree.map(lambda rows: rows.reshape(number.shape + rows.shape[1:]), own)

    shared = tuple(attached.factor for attached in factors)
    shared = jax.tree.map(lambda array: np.broadcast_to(array, (len(real), *np.shape(array))), shared)
    token = placement.token.astype(np.int32, copy=False) if numbered else None
    return Block(examples.replace(token=token, factor_data=tuple(map(factor_data, factors))), shared)


def _sample(data: Dataset, tokens: PyTree, evidence: Evidence, random: np.random.Generator) -> Sample:
    """Tokens at random, and some of every label however rare. The layout has no say in which."""
    known, counts = evidence.known[evidence.row], np.repeat(data.weights > 0, data.lengths)
    size = min(SAMPLE_SIZE, int(np.count_nonzero(counts)))
    chosen = np.resize(random.choice(np.flatnonzero(counts), size, replace=False), SAMPLE_SIZE)
    labelled = np.flatnonzero(counts & (known >= 0))
    labelled = labelled[np.argsort(known[labelled].astype(np.int16), kind="stable")]
    groups = np.split(labelled, np.flatnonzero(np.diff(known[labelled])) + 1) if len(labelled) else []
    each = min(SAMPLED_PER_LABEL, SAMPLE_SIZE // max(len(groups), 1))
    for index, group in enumerate(groups):
        chosen[index * each : (index + 1) * each] = np.resize(random.permutation(group), each)
    chosen_tokens = jax.tree.map(lambda column: column[chosen], tokens)
    return Sample(chosen_tokens, _in_device_precision(np.ones(SAMPLE_SIZE)), known[chosen])
