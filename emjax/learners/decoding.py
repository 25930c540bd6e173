"""What a trained model says of each token in a block."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from emjax.data.block import Block, Example
from emjax.learners.e_steps import conditioned, model_structure
from emjax.models.base import Model, Params
from emjax.structures import Structure, logspace


def posterior_structure(model: Model, params: Params, example: Example, factors: tuple) -> Structure:
    """The model times all evidence, and with the marginals of any soft labels."""
    structure = conditioned(model, model_structure(model, params, example), example, factors)
    if example.targets is None:
        return structure
    return structure.add(structure.match(example.targets, jnp.asarray(model.membership(structure))))


def label_marginals(block: Block, model: Model, params: Params) -> Array:
    """[rows, T, labels]."""
    return block.map(
        lambda row: model.to_labels(posterior_structure(model, params, row, block.factors).marginals().unary)
    )


def by_marginals(block: Block, model: Model, params: Params) -> tuple[Array, Array]:
    """The allowed labelling that is expected to get the most labels right, and each label's probability."""

    def row(example: Example) -> tuple[Array, Array]:
        structure = posterior_structure(model, params, example, block.factors)
        marginals = model.to_labels(structure.marginals().unary)
        labels = model.label_of(structure.scale(0.0).add(model.to_states(marginals)).argmax())
        # An impossible example has no marginals, which the caller sees as a negative confidence.
        return labels, jnp.where(marginals.sum(1) == 0, -1, jnp.take_along_axis(marginals, labels[:, None], 1)[:, 0])

    return block.map(row)


def by_viterbi(block: Block, model: Model, params: Params) -> tuple[Array, Array]:
    """The labels of the best path, and a number that is negative if there is no path."""

    def row(example: Example) -> tuple[Array, Array]:
        structure = posterior_structure(model, params, example, block.factors)
        states = structure.argmax()
        return model.label_of(states), jnp.full(states.shape, jnp.where(structure.score(states) > -jnp.inf, 0.0, -1.0))

    return block.map(row)


def log_likelihood_terms(block: Block, model: Model, params: Params) -> Array:
    """Terms [rows, T] that sum to each example's log P(x, evidence), or log P(evidence | x) for a conditional model."""

    def terms(structure: Any, example: Example) -> Array:
        if example.positions is not None:
            return structure.log_normalisers()
        return logspace.times(jnp.arange(len(example.real)) == 0, structure.log_partition())

    def row(example: Example) -> Array:
        structure = model_structure(model, params, example)
        joint = terms(conditioned(model, structure, example, block.factors), example)
        return joint if model.generative else joint - logspace.or_zero(terms(structure, example))

    return block.map(row)
