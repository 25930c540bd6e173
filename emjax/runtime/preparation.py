"""From a model and a data set to the pure world: a model with its sizes fixed, and a batch."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data import layout
from emjax.data.batch import SAMPLE_SIZE, Attached, Batch, Sample, Shape, with_weight
from emjax.data.block import Block, Example, Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.data.layout import ByRow, Placement
from emjax.errors import InputError
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.module import PyTree
from emjax.structures import hardware
from emjax.structures.base import Positions

EPOCH_ORDERS = 16
SAMPLED_PER_LABEL = 32
LARGEST_MINIBATCH = 2048  # tokens


def prepare(
    model: Model,
    data: Dataset,
    learner: Learner | None = None,
    *,
    constraints: Any = (),
    precision: Precision = Precision(),
    seed: int = 0,
) -> tuple[Model, Batch]:
    """Fix the model's labels, vocabulary and sizes, and lay the data out. This runs on the host.

    Args:
        learner: if given, the batch is laid out as `fit` would for it: in its minibatches, and packed if it allows.
        constraints: rules for every example. A soft one without a penalty gets it from the labelled examples.
        precision: when inference under the rules is pruned.
        seed: shuffles the examples.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"expected an emjax.Dataset, not {type(data).__name__}")
    check_not_empty(data)
    data = with_weight(data if data.lengths.all() else data[data.lengths > 0])  # numbered as `fit` numbers them
    model = model.prepare(data)
    constraints = model.task.rulebook.with_penalties(as_constraints(constraints), data)
    return model, to_batch(model, data, learner, constraints=constraints, precision=precision, seed=seed)


def to_batch(
    model: Model,
    data: Dataset,
    learner: Learner | None = None,
    *,
    constraints: Sequence[Any] = (),
    precision: Precision = Precision(),
    seed: int | None = 0,
) -> Batch:
    """Lay data out for a model that is already prepared. The seed is as for `make_batch`."""
    data = with_weight(data)
    factors = model.task.rulebook.factors(constraints, data, precision)
    shape = model.task.shape if learner is None else _shape_for(learner, model, factors)
    return make_batch(data, model.encode(data), model.task.evidence(data), factors, shape, seed)


def check_not_empty(data: Dataset) -> None:
    if not data.weights @ data.lengths:
        raise InputError("there are no tokens to learn from: the examples are none, empty, or of weight 0")


def make_batch(
    data: Dataset,
    tokens: PyTree,
    evidence: Evidence,
    factors: Sequence[Attached] = (),
    shape: Shape = Shape(),
    seed: int | None = 0,
) -> Batch:
    """Lay out a model's encoded `tokens` with their supervision. Examples of no weight or length are left out.

    Without a seed the batch is only for prediction, and has no sample for a model to start from.
    """
    random = np.random.default_rng(seed or 0)
    order = random.permutation(np.flatnonzero((data.weights > 0) & (data.lengths > 0)))
    if not len(order):
        raise InputError("there are no tokens to work on: every example is empty or has weight 0")
    group = np.zeros(len(order), int)
    for attached in factors:
        group = group if attached.group is None else group * len(data) + attached.group[order]
    place = partial(layout.packed, states=shape.states) if shape.packed else partial(layout.bucketed, slack=shape.slack)
    block_tokens = _block_tokens(shape, factors)
    placed = partial(shape.place, data) if shape.place else partial(place, data.offsets)
    placements = [each for g in np.unique(group) for each in placed(order[group == g], block_tokens)]

    tokens = jax.tree.map(lambda part: part if isinstance(part, ByRow) else _in_device_precision(part), tokens)
    sample: Any = None if seed is None else _sample(data, tokens, evidence, random)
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


def single_example(
    data: Dataset, number: int, tokens: PyTree, evidence: Evidence, factors: Sequence[Attached] = ()
) -> Block:
    """One example without padding, as a block that has no axis of rows."""
    placement = Placement(np.arange(data.offsets[number], data.offsets[number + 1])[None, None], np.array([[number]]))
    bucket = _bucket(data, placement, tokens, evidence, factors)
    return Block(jax.tree.map(lambda part: part[0, 0], bucket.examples), tuple(attached.factor for attached in factors))


def _shape_for(learner: Learner, model: Model, factors: Sequence[Attached]) -> Shape:
    e_step, m_step = learner.completion, learner.update_for(model)
    bounds = tuple(bound for attached in factors for bound in attached.factor.bounds)
    packed = model.packable and e_step.packable(bounds) and m_step.packable and all(f.packable for f in factors)
    shape = model.task.shape._replace(packed=packed, with_words=e_step.needs_words)
    if not m_step.minibatch_tokens:
        return shape
    # Padding now costs a gradient in every epoch.
    return shape._replace(block_tokens=m_step.minibatch_tokens, slack=min(shape.slack, layout.SLACK // 4))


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
            lambda column: column[placement.token] if isinstance(column, ByRow) else column.take(source, axis=0),
            columns,
        )

    weight = _in_device_precision(data.weights).take(number)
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
    row, known = evidence.row.take(source if evidence.informative.any() else 0), evidence.known
    used = np.zeros(len(known), bool)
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
