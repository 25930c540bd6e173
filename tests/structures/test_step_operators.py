"""Both scans run with a step operator that they do not know: that of a semi-Markov chain."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from emjax.structures import Chain, forward_backward, logspace, scaled
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.transitions import Transitions

STEPS, LONGEST, LABELS, LANES = 7, 3, 2, 4


class Countdown(Transitions):
    """A state [steps left in the segment, label] counts down. At 0 a transition starts a segment of any length."""

    def log_forward(self, message, matrix):
        starting = jnp.broadcast_to(super().log_forward(message[0], matrix), message.shape)
        going_on = jnp.concatenate([message[1:], jnp.full_like(message[:1], -jnp.inf)])
        return logspace.logsumexp(jnp.stack([starting, going_on]), 0)

    def forward(self, message, bank):
        going_on = jnp.concatenate([message[1:], jnp.zeros_like(message[:1])])
        return jnp.where(self.link == UNLINKED, 1, super().forward(message[0], bank) + going_on)

    def backward(self, message, bank):
        ending = super().backward(message.sum(0), bank)
        return jnp.where(self.link == UNLINKED, 1, jnp.concatenate([ending[None], message[:-1]]))

    def count(self, leaving, arriving, matrices):
        return super().count(leaving[:, 0], arriving.sum(1), matrices)


@pytest.mark.parametrize("solve", [forward_backward.solve, scaled.solve], ids=["log", "scaled"])
def test_a_semi_markov_chain_is_the_chain_over_its_states(solve):
    random, states = np.random.default_rng(0), LONGEST * LABELS
    unary = (random.normal(size=(STEPS, LONGEST, LABELS, LANES)) * [1, 3, 100, 300]).astype("f4")
    transition = random.normal(size=(LABELS, LABELS)).astype("f4")
    transition -= transition.max()
    link = np.where(np.arange(STEPS) == 0, UNLINKED, 0)[:, None].repeat(LANES, 1)
    found = jax.jit(solve)(Lattice(unary, transition[None], Countdown(link), np.ones(link.shape, "f4")))

    dense = np.where(np.eye(states, k=-LABELS), 0, -np.inf)
    dense[:LABELS] = np.tile(transition, LONGEST)
    infer = jax.vmap(lambda own: Chain(own, dense, kernel="log").infer(), -1)
    log_partition, marginals = infer(unary.reshape(STEPS, states, LANES))
    assert_allclose(found.log_normalisers.sum(0), log_partition, rtol=1e-6)
    assert_allclose(found.unary.reshape(STEPS, states, LANES), np.moveaxis(marginals.unary, 0, -1), atol=1e-4)
    counts = marginals.transition[:, :LABELS].reshape(LANES, LABELS, LONGEST, LABELS).sum((0, 2))
    assert_allclose(found.bank[0], counts, rtol=1e-4)
