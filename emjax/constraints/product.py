"""A chain times automata, and exact inference on it.

The product is never written out as a chain over S * K states. A message has an entry for each arc (s, k): the position
takes the label k, with the automaton in state s beforehand. A step follows each arc to the one state that it leads to,
and then applies the chain's K x K transitions in each state, so it costs S * K * K. That is the step operator with
which `forward_backward` and `scaled` run.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.module import Module, PyTree, static
from emjax.structures import Chain, decode, forward_backward, hardware, logspace
from emjax.structures.forward_backward import SMALL_BANK, UNLINKED, Lattice, StepOperator

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

HostArray = Any  # a NumPy array until it enters `jit`
Combine = Callable[[Array, Array], Array]


class AutomatonTables(Module):
    """A automata, each of which counts the violations of N rules at once. Padding with zeros changes nothing."""

    next: HostArray  # [A, C, S, K]
    violations: HostArray  # [A, C, S, K, N]
    final: HostArray  # [A, S, N]
    rule: HostArray  # [A, N]
    place_values: HostArray  # [A, patterns], which turn a token's matches into its class
    hard: bool = static()  # whether any of the rules is
    classes: Array | None = None  # [T, A], once the tokens are known

    def for_example(self, classes: Array, first_rule: int) -> Self:
        """These automata for one example, whose structure has `first_rule` rules already."""
        return self.replace(rule=self.rule + first_rule, classes=classes.astype(jnp.int32) @ self.place_values.T)

    def scores(self, weights: Array) -> tuple[Array, Array]:
        """The scores of arcs [A, C, S, K] and of final states [A, S], given each rule's score for one violation."""
        own = weights[self.rule][:, None]
        return weighted(self.violations, own[:, None, None]).sum(-1), weighted(self.final, own).sum(-1)

    def count(self, labels: Array, real: Array) -> Array:
        """The violations [A, N] of a labelling [T], over its real positions."""
        automata = jnp.arange(len(self.next))
        last, states = follow(self.next, self.classes, labels, real)
        on_arcs = self.violations[automata[None], self.classes, states, labels[:, None]]
        return jnp.where(real[:, None, None], on_arcs, 0).sum(0) + real.any() * self.final[automata, last]


def sizes(automata: Sequence[AutomatonTables]) -> list[int]:
    """How many states each automaton has."""
    return [tables.next.shape[-2] for tables in automata for _ in range(tables.next.shape[-4])]


def follow(table: Array, classes: Array | None, labels: Array, real: Array) -> tuple[Array, Array]:
    """The states of automata [A, C, S, K] after a labelling [A], and before each of its positions [T, A]."""

    def step(states: Array, inputs: tuple) -> tuple:
        classes, label, real = inputs
        return jnp.where(real, table[jnp.arange(len(table)), classes, states, label], states), states

    return jax.lax.scan(step, jnp.zeros(len(table), table.dtype), (classes, labels, real))


def weighted(violations: Array, weights: Array) -> Array:
    return logspace.times(jnp.asarray(violations, weights.dtype), weights)


class AutomatonSteps(StepOperator):
    """The step operator of the product, on messages [S, K]. It has no lanes."""

    targets: Array  # [S, K]: the state that each arc of the previous step leads to

    @jax.checkpoint  # or a derivative would keep S * K * K numbers a step
    def log_forward(self, message: Array, matrix: Array) -> Array:
        labels = jnp.arange(message.shape[1])[None]
        peak = jnp.full_like(message, -jnp.inf).at[self.targets, labels].max(jax.lax.stop_gradient(message))
        peak = logspace.or_zero(peak)
        mass = push(jnp.exp(message - pull(peak, self.targets)), self.targets)
        return all_transitions(logspace.log(mass) + peak, matrix)

    def forward(self, message: Array, bank: Array) -> Array:
        return self._in_each_state(push(message, self.targets), bank)

    def backward(self, message: Array, bank: Array) -> Array:
        return pull(self._in_each_state(message, bank.mT), self.targets)

    def count(self, leaving: Array, arriving: Array, matrices: int) -> Array:
        leaving = jax.vmap(push)(leaving, self.targets)
        if matrices > SMALL_BANK:
            pairs = jnp.matmul(leaving.mT, arriving, precision="highest")
            return jax.ops.segment_sum(pairs, self.link, matrices)
        by_matrix = (jnp.where(self.link[:, None, None] == index, arriving, 0) for index in range(matrices))
        return jnp.stack([jnp.einsum("tsi,tsj->ij", leaving, each, precision="highest") for each in by_matrix])

    def _in_each_state(self, message: Array, bank: Array) -> Array:
        if len(bank) > SMALL_BANK:
            return jnp.where(self.link == UNLINKED, 1, jnp.matmul(message, bank[self.link], precision="highest"))
        result = jnp.ones_like(message)
        for index in range(len(bank)):
            result = jnp.where(self.link == index, jnp.matmul(message, bank[index], precision="highest"), result)
        return result


def push(mass: Array, targets: Array) -> Array:
    """Move the mass of each arc [S, K] to the state that it leads to."""
    return jnp.zeros_like(mass.ravel()).at[_flat(targets)].add(mass, **IN_BOUNDS).reshape(mass.shape)


def pull(values: Array, targets: Array) -> Array:
    """The transpose of `push`: give each arc the value of the state that it leads to."""
    return values.ravel().at[_flat(targets)].get(**IN_BOUNDS)


def _flat(targets: Array) -> Array:
    """One index is faster than two."""
    return targets * targets.shape[1] + jnp.arange(targets.shape[1])[None]


def best_transition(message: Array, matrix: Array) -> Array:
    """max_i message[..., i] + matrix[i, j]."""
    return (message[..., None] + jnp.expand_dims(matrix, range(message.ndim - 1))).max(-2)


def all_transitions(message: Array, matrix: Array) -> Array:
    """logsumexp_i message[s, i] + matrix[i, j]."""
    return logspace.logsumexp(message[..., None] + matrix[None], 1)


class Product(NamedTuple):
    """One chain beside A automata, not yet multiplied out. They are padded to S states and C token classes.

    On the host its arrays are NumPy's.
    """

    unary: Any  # [T, K], with start and end scores folded in
    bank: Any  # [M, K, K]
    link: Any  # [T]
    length: Any
    next: Any  # [A, C, S, K]
    arcs: Any  # [A, C, S, K], scores
    final: Any  # [A, S], scores
    classes: Any  # [T, A]

    @classmethod
    def of(cls, chain: Chain, automata: Sequence[AutomatonTables], weights: Array) -> "Product":
        lattice, length = chain.lattice(), chain.masks().real.sum()
        steps, states, _ = lattice.unary.shape
        # With no automata, one that allows everything saves every method a special case.
        free = jnp.zeros((1, 1, 1, states), lattice.unary.dtype)
        tables = [(each.next, *each.scores(weights), jnp.asarray(each.classes).T) for each in automata]
        tables = tables or [(free.astype(jnp.int32), free, free[0, ..., 0], jnp.zeros((1, steps), jnp.int32))]
        targets, arcs, final, classes = map(_joined, zip(*tables, strict=True))
        classes = jnp.pad(classes.T, ((0, steps - classes.shape[1]), (0, 0)))  # an empty chain has been given a step
        return cls(lattice.unary[..., 0], lattice.bank, lattice.link[:, 0], length, targets, arcs, final, classes)

    @property
    def real(self) -> Array:
        return jnp.arange(len(self.unary)) < self.length

    def over(self, labels: Array, real: Array) -> "Product":
        """The product over some of its labels [K'], of which those that are not `real` are mere padding."""
        unary = jnp.where(real[None], self.unary[:, labels], -jnp.inf)
        padding = logspace.forbid(jnp.arange(len(labels)) == 0)[None]
        return self._replace(
            unary=jnp.where(self.real[:, None], unary, padding),
            bank=self.bank[:, labels][:, :, labels],
            next=self.next[..., labels],
            arcs=self.arcs[..., labels],
        )

    def lattice(self, targets: Array, scores: Array) -> Lattice:
        """The chain times an automaton, given the scores of each step's arcs and the targets of the step before's."""
        unreachable = (self.link == UNLINKED)[:, None] & (jnp.arange(scores.shape[1]) > 0)[None]  # it starts in 0
        scores = jnp.where(unreachable[..., None], -jnp.inf, jnp.where(self.real[:, None, None], scores, 0))
        arcs = self.unary[:, None] + scores
        return Lattice(arcs, self.bank, AutomatonSteps(self.link, targets), jnp.ones(len(arcs), arcs.dtype))

    def multiplied_out(self, sizes: Sequence[int], earlier_classes: Array | None = None) -> Lattice:
        """The exact product, given how many states each automaton has. A segment also gives the classes a step back."""
        earlier_classes = jnp.roll(self.classes, 1, 0) if earlier_classes is None else earlier_classes
        last = (jnp.arange(len(self.unary)) == self.length - 1)[:, None, None]

        def at_each_step(table: Array, classes: Array) -> Array:
            return table[classes] if len(table) > 1 else jnp.broadcast_to(table, (len(classes), *table.shape[1:]))

        targets, scores = jnp.zeros((), self.next.dtype), jnp.zeros((), self.arcs.dtype)
        for automaton, members in enumerate(np.indices(sizes).reshape(len(sizes), -1)):
            states = members if len(sizes) > 1 else slice(sizes[0])  # a slice is cheaper than a gather
            own, classes = self.next[automaton][:, states], self.classes[:, automaton]
            targets = targets * sizes[automaton] + at_each_step(own, earlier_classes[:, automaton])
            scores += at_each_step(self.arcs[automaton][:, states], classes)
            scores += jnp.where(last, at_each_step(self.final[automaton][own], classes), 0)
        return self.lattice(targets, scores)


def walks(lattice: Lattice, k: int, key: Array | None = None) -> tuple[Array, Array]:
    """The k best labellings [k, T] and which of them exist [k]; or, with a key and k = 1, a random one.

    Gumbel noise on log-sums turns the choice of the best next label into a draw.
    """
    combine = best_transition if key is None else all_transitions
    _, messages = _backward(lattice, combine, jnp.zeros_like(lattice.unary[0]))
    if key is not None:
        messages += jax.random.gumbel(key, messages[:, :1].shape, messages.dtype)
    return decode.best_walks(_successors(lattice.bank), (messages, lattice.steps), k)


def _backward(lattice: Lattice, combine: Combine, after: Array) -> tuple[Array, Array]:
    """From the message after the last step, the one before the first, and the backward messages [T, S, K].

    Each holds an arc's own score and that of what follows it, up to a constant for each step.
    """

    def retreat(following: Array, inputs: tuple[Array, AutomatonSteps]) -> tuple:
        arcs, step = inputs
        message = arcs + following
        message -= logspace.peak(message, (0, 1))  # a growing total would round small differences away
        earlier = pull(combine(message, lattice.bank[step.link].T), step.targets)
        return jnp.where(step.link == UNLINKED, 0, earlier), message

    return hardware.scan(retreat, after, (lattice.unary, lattice.steps), reverse=True)


def _successors(bank: Array) -> Callable[..., tuple[Array, Array]]:
    def extend(state: Array, label: Array, inputs: tuple[Array, AutomatonSteps]) -> tuple[Array, Array]:
        message, step = inputs
        state = jnp.where(step.link == UNLINKED, 0, step.targets[state, label])
        return message[state] + jnp.where(step.link == UNLINKED, 0, bank[step.link, label]), state

    return extend


class Segments:
    """A product that is too long to multiply out at once.

    Only the messages between segments of time are kept. A segment's lattice is built, and its messages are computed
    again, each time that they are needed. So memory grows with the square root of the length.
    """

    def __init__(self, product: Product, sizes: Sequence[int]) -> None:
        steps, labels = product.unary.shape
        width = math.isqrt(steps)
        extra = -steps % width
        padding = jnp.tile(logspace.forbid(jnp.arange(labels) == 0).astype(product.unary.dtype), (extra, 1))
        unary, classes = jnp.concatenate([product.unary, padding]), jnp.pad(product.classes, ((0, extra), (0, 0)))
        parts = unary, jnp.pad(product.link, (0, extra), constant_values=UNLINKED), classes, jnp.roll(classes, 1, 0)
        lengths = product.length - jnp.arange(0, steps, width)
        self._segments = (*(part.reshape(-1, width, *part.shape[1:]) for part in parts), lengths)
        self._product, self._sizes, self._steps = product, sizes, steps
        self._no_message = jnp.zeros((math.prod(sizes), labels), unary.dtype)

    def forward(self) -> tuple[Array, Array]:
        """The filtered probability of each label [T, K], and each step's log normaliser [T]."""

        @jax.checkpoint
        def advance(before: Array, segment: tuple) -> tuple:
            filtered, log_normalisers, last = forward_backward.forward(self._lattice(segment), before)
            return last, (jnp.exp(filtered).sum(1), log_normalisers)

        results = jax.lax.scan(advance, self._no_message, self._segments)[1]
        return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[: self._steps], results)

    def walks(self, k: int, key: Array | None = None) -> tuple[Array, Array]:
        """What `walks` gives for the whole lattice."""
        combine, unary = best_transition if key is None else all_transitions, self._segments[0]
        noise = None if key is None else jax.random.gumbel(key, unary[:, :, None].shape, unary.dtype)

        def retreat(after: Array, segment: tuple) -> tuple:
            return _backward(self._lattice(segment), combine, after)[0], after

        def scan(step: Callable[..., tuple], start: Any, inputs: PyTree) -> tuple:
            def through_segment(carry: Any, inputs: tuple) -> tuple:
                after, segment, noise = inputs
                _, messages = _backward(lattice := self._lattice(segment), combine, after)
                return hardware.scan(step, carry, (messages if noise is None else messages + noise, lattice.steps))

            end, history = jax.lax.scan(through_segment, start, inputs)
            return end, jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), history)

        afters = jax.lax.scan(retreat, self._no_message, self._segments, reverse=True)[1]
        labels, found = decode.best_walks(_successors(self._product.bank), (afters, self._segments, noise), k, scan)
        return labels[:, : self._steps], found

    def _lattice(self, segment: tuple) -> Lattice:
        unary, link, classes, earlier_classes, length = segment
        product = self._product._replace(unary=unary, link=link, classes=classes, length=length)
        return product.multiplied_out(self._sizes, earlier_classes)


def _joined(arrays: Sequence[Array]) -> Array:
    """Arrays joined along the first axis, and padded with zeros along the others."""
    shape = np.max([array.shape for array in arrays], 0)
    return jnp.concatenate([jnp.pad(a, [(0, 0), *((0, extra) for extra in (shape - a.shape)[1:])]) for a in arrays])
