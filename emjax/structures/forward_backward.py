"""The forward-backward algorithm in log space (Rabiner 1989): stable on any input, and differentiable to any order.

With unary scores u and transition scores A, the forward pass filters,

    alpha_t(j) = u_t(j) + logsumexp_i [alpha_t-1(i) + A(i, j)] - c_t,

where c_t normalises alpha_t. So exp(alpha_t) = P(y_t | x_1..t), and log Z = sum_t c_t. The backward pass smooths,

    xi_t(i, j) = gamma_t(j) * softmax_i [alpha_t-1(i) + A(i, j)],        gamma_t-1(i) = sum_j xi_t(i, j),

which gives the marginals gamma of the states and xi of the transitions. This form needs no beta messages. `forward` is
the first pass, and `solve` runs both.

Only the logsumexp knows how one step's states lead to the next's. That part is the `StepOperator`, so the same scans
serve a chain (`Transitions`) and a chain times an automaton. `scaled` is the fast version of this file.

The scans advance several independent sequences at once, one in each *lane* of the arrays' last axis. Their transition
matrices are a stack, the *bank*, and each step's *link* is the index of its matrix. One ordinary chain has one lane and
a bank of one matrix, and its links are 0, except for UNLINKED at the first step and in padding.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from emjax.module import Module
from emjax.structures import logspace

UNLINKED = -1  # the link of a step at which a chain starts
SMALL_BANK = 8  # with up to this many matrices, applying all of them at every step beats fetching the right one


class StepOperator(Module):
    """The linear map that takes a message from the states of the previous step to those of this one.

    In a lattice its arrays have a leading axis of steps, and a scan sees one step at a time. This file needs only
    `log_forward`; the other methods are for `scaled`. That subtracts a matrix's highest score at every step, so if some
    paths bypass the matrix, as those within a segment do, the highest score must be 0.
    """

    link: Array  # for each lane, the matrix of the bank that leads into the step, or UNLINKED

    def log_forward(self, message: Array, matrix: Array) -> Array:
        """The map in log space. For a chain it is `logsumexp(message[:, None] + matrix, 0)`."""
        raise NotImplementedError

    def forward(self, message: Array, bank: Array) -> Array:
        """The map on probabilities, given the `arranged` bank. It gives ones in an unlinked lane."""
        raise NotImplementedError

    def backward(self, message: Array, bank: Array) -> Array:
        """The transpose of `forward`, given the bank itself. It too gives ones in an unlinked lane."""
        raise NotImplementedError

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        """For all steps at once, the derivative [M, previous, next] of `arriving . forward(leaving)` by the bank."""
        raise NotImplementedError

    def arranged(self, bank: Array) -> Array:
        """The bank in the layout that suits `forward`. It is called once, before the scan."""
        return bank


class Lattice(NamedTuple):
    """The scores of T steps, in the form that the scans take.

    After the axis of steps come the axes of the states, and last, if there is one, an axis of independent lanes. A lane
    holds chains end to end. A padded step is a chain of its own, with one allowed state.
    """

    unary: Array  # [T, states..., lanes], with start and end scores folded in
    bank: Array  # [M, K, K]: transition scores, indexed [matrix, previous, next]
    steps: StepOperator
    weight: Array  # [T, lanes]: the weight of each step's example, which multiplies its marginals

    @property
    def link(self) -> Array:
        return self.steps.link

    @property
    def state_axes(self) -> tuple[int, ...]:
        """The axes of the states in `unary`. Counted from the end, they hold for one step's message too."""
        return tuple(range(1 - self.unary.ndim, 1 - self.link.ndim))

    def matrix(self, link: Array) -> Array:
        """The transition scores [K, K, lanes or 1] of one step. They mean nothing in an unlinked lane."""
        if len(self.bank) == 1:
            return jnp.expand_dims(self.bank[0], range(2, 2 + link.ndim))
        return jnp.moveaxis(self.bank[link], (-2, -1), (0, 1))

    def map(self, function: Callable[[Array], Array]) -> "Lattice":
        """The lattice with a function applied to every array that has an axis of steps."""
        return jax.tree.map(function, self._replace(bank=None))._replace(bank=self.bank)  # type: ignore[arg-type]


class Filtering(NamedTuple):
    """The result of the forward pass."""

    filtered: Array  # alpha, [T, states..., lanes]
    log_normalisers: Array  # c, [T, lanes]
    last: Array  # alpha_T, for a caller that keeps no other


class Solution(NamedTuple):
    """The result of both passes."""

    log_normalisers: Array  # c, [T, lanes]
    unary: Array  # gamma times the weights
    bank: Array  # xi times the weights, summed over the steps that use each matrix


def forward(lattice: Lattice, before: Array | None = None) -> Filtering:
    """The forward pass. If the lattice continues another, `before` is that one's last alpha."""

    def advance(previous: Array, inputs: tuple[Array, StepOperator]) -> tuple:
        unary, step = inputs
        incoming = jnp.where(step.link == UNLINKED, 0, step.log_forward(previous, lattice.matrix(step.link)))
        filtered, log_normaliser = logspace.normalise(incoming + unary, lattice.state_axes)
        return filtered, (filtered, log_normaliser)

    before = jnp.zeros_like(lattice.unary[0]) if before is None else before
    last, (filtered, log_normalisers) = jax.lax.scan(advance, before, (lattice.unary, lattice.steps))
    return Filtering(filtered, log_normalisers, last)


def log_normalisers(lattice: Lattice) -> Array:
    return forward(lattice).log_normalisers


def log_filtered(lattice: Lattice) -> Array:
    return forward(lattice).filtered


def filtered(lattice: Lattice) -> Array:
    return jnp.exp(log_filtered(lattice))


def solve(lattice: Lattice) -> Solution:
    """The forward pass, then the backward pass."""
    filtered, log_normalisers, last = forward(lattice)

    def normalised(marginals: Array) -> Array:
        total = marginals.sum(lattice.state_axes, keepdims=True)  # 1 up to rounding, or 0 in an impossible chain
        return marginals / jnp.where(total == 0, 1, total)

    def retreat(carry: tuple, inputs: tuple[Array, StepOperator, Array]) -> tuple:
        """From gamma_t (`marginals`) and alpha_t-1 (`previous`) to gamma_t-1 (`earlier`) and xi_t (`pairs`)."""
        (marginals, (counts, lost)), (previous, step, weight) = carry, inputs
        matrix = jnp.broadcast_to(lattice.matrix(step.link), lattice.bank.shape[1:] + step.link.shape)
        # The derivative of a logsumexp is the softmax, so pulling gamma_t back through it gives gamma_t-1 and xi_t.
        earlier, pairs = jax.vjp(step.log_forward, previous, matrix)[1](marginals)
        # If a chain starts at t, another ends at t-1, and at a chain's last step gamma is the filtered distribution.
        earlier = jnp.where(step.link == UNLINKED, jnp.exp(previous), earlier)
        pairs = jnp.where(step.link == UNLINKED, 0, pairs * weight)
        return (normalised(earlier), _add_counts(counts, lost, pairs, step.link)), marginals

    zeros = jnp.zeros_like(lattice.bank)
    inputs = (jnp.roll(filtered, 1, 0), lattice.steps, lattice.weight)
    (_, (counts, _)), marginals = jax.lax.scan(
        retreat, (normalised(jnp.exp(last)), (zeros, zeros)), inputs, reverse=True
    )
    return Solution(log_normalisers, marginals * jnp.expand_dims(lattice.weight, lattice.state_axes), counts)


def _add_counts(counts: Array, lost: Array, pairs: Array, link: Array) -> tuple[Array, Array]:
    """Add each lane's xi [K, K, lanes] to its matrix's counts. `lost` carries the rounding error (Kahan summation)."""
    pairs, link = pairs.reshape(*pairs.shape[:2], -1), link.ravel()
    if len(counts) > SMALL_BANK:  # each matrix is then used by few steps, so a plain sum is accurate
        return counts.at[link].add(pairs.transpose(2, 0, 1)), lost
    gained = jnp.where(link == jnp.arange(len(counts))[:, None, None, None], pairs, 0).sum(-1) + lost
    updated = counts + gained
    return updated, gained - (updated - counts)
