"""What a trained model says of each token in a block."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.calibration import Calibrated
from emjax.data import spans
from emjax.data.block import Block, Example
from emjax.learners.steps import model_structure
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.structures import Structure, logspace

SPARE = 8  # candidates beyond k from each source, where a label has several states
NEGLIGIBLE = 1e-5  # a smaller difference of two probabilities may be a rounding error


def posterior_structure(model: Model, params: Params, example: Example, factors: tuple) -> Structure:
    """The model times all evidence, and with the marginals of any soft labels."""
    structure = model.task.condition(model_structure(model, params, example), example, factors)
    if example.targets is None:
        return structure
    return structure.add(structure.match(example.targets, jnp.asarray(model.task.membership(structure))))


def label_marginals(block: Block, model: Model, params: Params) -> Array:
    """[rows, T, labels]."""
    return block.map(
        lambda row: model.task.to_labels(posterior_structure(model, params, row, block.factors).marginals().unary)
    )


def filtered_states(block: Block, model: Model, params: Params) -> Array:
    """[rows, T, states] for a chain: each step's, given the steps up to it."""

    def row(example: Example) -> Array:
        chain: Any = model.task.condition(model_structure(model, params, example), example, block.factors)
        return chain.filtered()

    return block.map(row)


def by_marginals(block: Block, model: Model, params: Params) -> tuple[Array, Array]:
    """The allowed labelling that is expected to get the most labels right, and each label's probability."""
    return block.map(lambda row: model.task.decode(posterior_structure(model, params, row, block.factors), "marginal"))


def by_spans(block: Block, model: Calibrated, params: Params) -> tuple[Array, Array]:
    """The allowed labelling that marks the spans above the calibration's threshold, and each label's probability."""
    task, tags, threshold = model.task, spans.parse(model.task.label_names), model.calibration.threshold
    assert tags is not None and threshold is not None

    def row(example: Example) -> tuple[Array, Array]:
        gains = partial(_span_gains, tags, threshold, example.lanes or 1)
        return task.most_gainful(posterior_structure(model, params, example, block.factors), gains)

    return block.map(row)


def _span_gains(tags: list[spans.Tag], threshold: float, stride: int, marginals: Array) -> Array:
    """Scores [T, labels] that sum, over the tokens of a span, to log(its probability / threshold).

    The marginals say how likely a span of each type is to open, to go on and to end at each token. Taking it that a
    span goes on whatever its start was, P(span) = P(opens) * prod P(goes on | inside) * P(ends | inside).
    A token's successor is `stride` positions later.
    """
    prefixes, kinds = np.array(tags).T
    is_opening, same_kind = np.isin(prefixes, list(spans.OPENING)), kinds[:, None] == kinds
    inside, goes_on = (
        jnp.matmul(marginals, counted.astype(marginals.dtype), precision="highest")
        for counted in (same_kind, same_kind & ~is_opening[:, None])
    )
    opens, ends = inside - goes_on, inside - jnp.roll(goes_on, -stride, 0)
    inside, goes_on, opens, ends = jnp.log(jnp.maximum(jnp.stack([inside, goes_on, opens, ends]), NEGLIGIBLE))
    # Each token is scored as the last of its span, and the next one takes that back.
    entering = jnp.where(is_opening[None], opens - jnp.log(threshold), goes_on - jnp.roll(ends, stride, 0))
    return jnp.where(kinds[None] == "", 0, entering + ends - inside)


def by_viterbi(block: Block, model: Model, params: Params) -> tuple[Array, Array]:
    """The labels of the best path, and a number that is negative if there is no path."""
    return block.map(lambda row: model.task.decode(posterior_structure(model, params, row, block.factors), "viterbi"))


def log_likelihood_terms(block: Block, model: Model, params: Params) -> Array:
    """Terms [rows, T] that sum to each example's log P(x, evidence), or log P(evidence | x) for a conditional model."""

    def row(example: Example) -> Array:
        structure = model_structure(model, params, example)
        joint = example.log_partition_terms(model.task.condition(structure, example, block.factors))
        return joint if model.generative else joint - logspace.or_zero(example.log_partition_terms(structure))

    return block.map(row)


def best_score_terms(block: Block, model: Model, params: Params) -> Array:
    """Terms [rows, T] that sum to the score of each example's best labelling. The rows may not be packed."""

    def row(example: Example) -> Array:
        structure = posterior_structure(model, params, example, block.factors)
        return logspace.times(jnp.arange(len(example.real)) == 0, structure.score(structure.argmax()))

    return block.map(row)


@dataclass(frozen=True)
class KBest:
    """A function of a block that gives labels and log-probabilities, both [rows, T, k] and best first.

    A labelling's log-probability stands at each of its tokens, and is -inf where there are fewer than k.
    """

    k: int

    def __call__(self, block: Block, model: Model, params: Params) -> tuple[Array, Array]:
        def row(example: Example) -> tuple[Array, Array]:
            structure = _centred(posterior_structure(model, params, example, block.factors))
            if model.task.states_are_labels:
                labellings, scores = structure.top_k(self.k)
            else:
                labellings, scores = _summed_over_states(model, structure, example.real, self.k)
            # Rounding and pruning can leave the partition function below the sum of some of its terms.
            total = jnp.maximum(structure.log_partition(), jax.nn.logsumexp(scores))
            return labellings.T, jnp.broadcast_to((scores - logspace.or_zero(total))[None], labellings.T.shape)

        return block.map(row)


def _centred(structure: Structure) -> Structure:
    """The same distribution with each step's best score at 0. The difference of two large sums would lose digits."""
    unary = structure.scores.unary
    peak = unary.max(1, keepdims=True)
    return structure.add(jnp.broadcast_to(jnp.where(jnp.isfinite(peak), -peak, 0), unary.shape))


def _summed_over_states(model: Model, structure: Structure, real: Array, k: int) -> tuple[Array, Array]:
    """Distinct labellings [k, T], each with the exact sum over its paths.

    Finding the best such sum is NP-hard, so these are the best of some candidates.
    """
    membership = jnp.asarray(model.task.membership(structure)) > 0
    found = [each.top_k(k + SPARE) for each in (structure, _one_state_a_label(model, structure, membership))]
    paths, path_scores = map(jnp.concatenate, zip(*found, strict=True))
    labellings, exists = model.task.label_of(paths), path_scores > -jnp.inf

    def total(number: Array) -> Array:
        labels = labellings[number]
        same = exists & ((labellings == labels[None]) | ~real[None]).all(1)
        summed = structure.add(logspace.forbid(membership[labels])).log_partition()
        return jnp.where(exists[number] & (same.argmax() == number), summed, -jnp.inf)

    scores, best = jax.lax.top_k(jax.lax.map(total, jnp.arange(len(labellings))), k)
    return labellings[best], scores


def _one_state_a_label(model: Model, structure: Structure, membership: Array) -> Structure:
    """The structure in which, at each step, a label's likeliest state stands for all of its states.

    Its paths all have different labels, whereas the best paths of the whole often share one labelling.
    """
    marginals = structure.marginals().unary
    likeliest = jnp.where(membership[None], marginals[:, None], -1).argmax(2)
    stands = model.task.to_states(likeliest) == jnp.arange(marginals.shape[1])[None]
    gain = logspace.or_zero(logspace.log(model.task.to_states(model.task.to_labels(marginals))))
    return structure.add(jnp.where(stands, gain - logspace.or_zero(logspace.log(marginals)), -jnp.inf))
