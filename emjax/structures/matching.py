"""The chain nearest in KL to a given one among those with prescribed marginals at some steps.

This is iterative proportional fitting. A sweep carries one direction's messages along and rescales each prescribed
step as it passes, so that every update is exact given the others. Rounding here cannot make the result invalid: any
multipliers define a chain.
"""

import jax
import jax.numpy as jnp
from jax import Array

from emjax.structures import logspace
from emjax.structures.forward_backward import Lattice
from emjax.structures.transitions import Transitions, next_links

MAX_ROUNDS = 20
TOLERANCE = 1e-4


def multipliers(lattice: Lattice, targets: Array, membership: Array) -> Array:
    """Unary scores [T, K, L] that bring the label marginals to `targets` [T, labels, L] wherever those are not 0."""
    bank = jnp.exp(lattice.bank - logspace.peak(lattice.bank, (1, 2)))
    tiny = jnp.finfo(bank.dtype).tiny
    prescribed = targets.sum(1, keepdims=True) > 0

    def sweep(bank: Array, link: Array, opposite: Array, added: Array, reverse: bool) -> tuple[Array, ...]:
        def step(carried: Array, inputs: tuple) -> tuple:
            unary, link, opposite, added, target, prescribed = inputs
            incoming = jnp.log(Transitions(link).forward(carried, bank) + tiny)
            marginals = jnp.exp(logspace.log_softmax(incoming + unary + added + opposite, 0))
            current = jnp.matmul(membership, marginals, precision="highest")
            change = jnp.log(target + tiny) - jnp.log(current + tiny)
            added += jnp.where(prescribed, jnp.matmul(membership.T, change, precision="highest"), 0)
            error = jnp.where(prescribed, abs(current - target), 0).max()
            return jnp.exp(logspace.log_softmax(incoming + unary + added, 0)), (incoming, added, error)

        inputs = (lattice.unary, link, opposite, added, targets, prescribed)
        return jax.lax.scan(step, jnp.zeros_like(opposite[0]), inputs, reverse=reverse)[1]

    def round_trip(carry: tuple) -> tuple:
        past, added, _, rounds = carry
        future, added, _ = sweep(bank, next_links(lattice.link), past, added, reverse=True)
        past, added, errors = sweep(bank.mT, lattice.link, future, added, reverse=False)
        return past, added, errors.max(), rounds + 1

    zeros = jnp.zeros_like(lattice.unary)
    start = (zeros, zeros, jnp.ones((), zeros.dtype), jnp.zeros((), int))
    added = jax.lax.while_loop(lambda carry: (carry[2] > TOLERANCE) & (carry[3] < MAX_ROUNDS), round_trip, start)[1]
    return added - logspace.peak(added, 1)
