"""Training the two directions of an aligner to agree. Trained apart, each links too many words to rare ones.

E-step: a link counts by the product of its two posteriors (`Product`; Liang, Taskar and Klein 2006). Or Q is the
nearest distribution under which the two are equal (`Symmetric`; Ganchev et al. 2010),

    Q(y) proportional to P(y | x) * exp(sum_ij lambda_ij * ([i chooses j] - [j chooses i])).

M-step: that of EM.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from emjax import tuned
from emjax.data.block import Example
from emjax.errors import InputError
from emjax.learners.steps import Completion, EStep
from emjax.models.base import Model
from emjax.module import static
from emjax.structures import Structure
from emjax.structures.alignment import NULL, Alignment


class Product(EStep):
    """The mass that a word's links lose in the product goes to its null link. The jumps keep their own posteriors."""

    exact: ClassVar[bool] = False

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        alignment = _as_alignment(model, structure)
        log_partition, marginals = alignment.infer()
        links = marginals.unary * alignment.mirrored(marginals.unary)
        null = jnp.maximum((marginals.unary - links).sum(1), 0)
        is_null = jnp.arange(links.shape[1])[None] == NULL
        return Completion(marginals._replace(unary=jnp.where(is_null, null[:, None], links)), log_partition)


class Symmetric(EStep):
    """Each of the `steps` moves every multiplier towards where its link's two probabilities would be equal."""

    exact: ClassVar[bool] = False

    steps: int = static(default=tuned.AGREEMENT_STEPS)

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        alignment = _as_alignment(model, structure)
        is_null = jnp.arange(alignment.scores.unary.shape[1])[None] == NULL

        def step(_: Array, carry: tuple) -> tuple:
            log_partition, marginals = alignment.add(multipliers := carry[0]).infer()
            # The floor bounds the step for a link that evidence forbids in only one direction.
            own, other = (jnp.log(each + 1e-4) for each in (marginals.unary, alignment.mirrored(marginals.unary)))
            change = jnp.where(is_null, 0, tuned.AGREEMENT_RATE * (other - own))
            return multipliers + change, Completion(marginals, log_partition)

        zeros = jax.tree.map(jnp.zeros_like, alignment.scores)
        start = zeros.unary, Completion(zeros, jnp.zeros((), zeros.unary.dtype))
        return jax.lax.fori_loop(0, self.steps + 1, step, start)[1]


def _as_alignment(model: Model, structure: Structure) -> Alignment:
    if not isinstance(structure, Alignment):
        raise InputError(f"agreement is between the two directions of an aligner, and {type(model).__name__} is none")
    return structure
