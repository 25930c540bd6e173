"""Exact decoding on the host, where the product is too large to build or there are linear constraints too.

`top_k` decodes with none of the automata, multiplies in those that the result pays a penalty to, and repeats (Tromble
and Eisner 2006). Leaving a penalty out can only raise a score, so a result that owes nothing to the rest is the true
best. `by_integer_program` hands the whole problem to HiGHS.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

from emjax.constraints.automata import DEAD, TooManyStates, side_by_side
from emjax.constraints.product import Product
from emjax.errors import InputError
from emjax.module import PyTree

MAX_CELLS = 200_000_000  # joint states times (positions plus labels), which bounds the memory
MAX_VARIABLES = 5_000_000
MAX_SECONDS = 300  # for one example
OPTIMAL, INFEASIBLE = 0, 2


class Relaxation(NamedTuple):
    """The product of the chain's last label and some of the automata. Node 0 is the start."""

    next: np.ndarray  # [C, N, K]
    arcs: np.ndarray  # [C, N, K]
    final: np.ndarray  # [N]
    label: np.ndarray  # [N]

    def times(self, targets: np.ndarray, arcs: np.ndarray, final: np.ndarray, limit: int) -> "Relaxation":
        table, (own, other) = side_by_side([self.next, np.where(arcs == -np.inf, DEAD, targets)], limit)
        return Relaxation(table, self.arcs[:, own] + arcs[:, other], self.final[own] + final[other], self.label[own])


def top_k(product: Product, k: int) -> tuple[Array, Array]:
    """The k best labellings [k, T], and which of them exist [k]."""
    return decode_on_host(partial(_relax_and_tighten, k=k), product, k)


def _relax_and_tighten(product: Product, k: int) -> np.ndarray:
    """The k best labellings [k or fewer, length] of a product without padding."""
    steps, labels = product.unary.shape
    joint, classes = np.unique(product.classes, axis=0, return_inverse=True)
    last_label = np.broadcast_to(np.arange(1, labels + 1), (len(joint), labels + 1, labels))
    relaxation = Relaxation(last_label, np.zeros(last_label.shape), np.zeros(labels + 1), np.arange(-1, labels))

    # An automaton that can give a reward cannot be left out.
    wanted = (product.arcs > 0).any((1, 2, 3)) | (product.final > 0).any(1)
    included, limit = np.zeros_like(wanted), MAX_CELLS // (steps + 8 * labels * len(joint))
    while True:
        for index in np.flatnonzero(wanted):
            own = (index, joint[:, index])
            try:
                relaxation = relaxation.times(product.next[own], product.arcs[own], product.final[index], limit)
            except TooManyStates:
                raise InputError(
                    f"exact decoding of an example needs over {limit:,} states; use fewer rules, or C.beam_search()"
                ) from None
        included |= wanted
        found = _best(product, relaxation, classes.ravel(), k)
        wanted = _penalised(product, found) & ~included
        if not wanted.any():
            return found


def _best(product: Product, relaxation: Relaxation, classes: np.ndarray, k: int) -> np.ndarray:
    """Find the best continuation of every node, then extend the k prefixes that can end best."""
    steps = len(product.unary)
    targets = np.ascontiguousarray(relaxation.next.swapaxes(1, 2), np.intp)  # labels first: NumPy reduces rows faster
    keys = list(zip(product.link.tolist(), classes.tolist(), strict=True))

    @lru_cache(4)
    def arc_scores(link: int, token_class: int) -> np.ndarray:
        transitions = 0 if link < 0 else product.bank[link][relaxation.label]
        return np.ascontiguousarray((relaxation.arcs[token_class] + transitions).T)

    # Every arc into a node has that node's label, so the label's score can be added once a node.
    ahead = product.unary[:, relaxation.label]
    ahead[-1] += relaxation.final
    for step in range(steps - 1, 0, -1):
        options = ahead[step].take(targets[keys[step][1]])
        options += arc_scores(*keys[step])
        ahead[step - 1] += np.maximum.reduce(options)

    nodes, totals, history = np.zeros(1, int), np.zeros(1), []
    for step, key in enumerate(keys):
        reached = targets[key[1]][:, nodes].ravel()
        totals = (arc_scores(*key)[:, nodes] + totals).ravel()
        promise = totals + ahead[step][reached]
        chosen = (-promise).argsort(kind="stable")[:k]
        label, parent = np.divmod(chosen, len(nodes))
        history.append((parent, label))
        nodes, totals = reached[chosen], totals[chosen] + product.unary[step][label]

    entries = np.flatnonzero(promise[chosen] > -np.inf)
    found = np.empty((steps, len(entries)), int)
    for step in reversed(range(steps)):
        parent, label = history[step]
        found[step], entries = label[entries], parent[entries]
    return found.T


def _penalised(product: Product, labellings: np.ndarray) -> np.ndarray:
    """Which automata [A] take something from the score of any of the labellings."""
    automata = np.arange(len(product.next))
    states = np.zeros((labellings.shape[1] + 1, len(labellings), len(automata)), int)
    labels = labellings.T[..., None]
    for step, classes in enumerate(product.classes):
        states[step + 1] = product.next[automata, classes, states[step], labels[step]]
    paid = product.arcs[automata, product.classes[:, None], states[:-1], labels]
    return (paid < 0).any((0, 1)) | (product.final[automata, states[-1]] < 0).any(0)


class Program:
    """A sparse linear program, built from blocks of variables and of constraints. Each is an array of numbers."""

    def __init__(self) -> None:
        self.scores, self.lower, self.upper = np.zeros((3, 0))
        self.entries: list[list[np.ndarray]] = []

    def variables(self, scores: np.ndarray) -> np.ndarray:
        self.scores = np.append(self.scores, scores)
        return np.arange(len(self.scores) - scores.size, len(self.scores)).reshape(scores.shape)

    def constraints(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        self.lower, self.upper = np.append(self.lower, lower), np.append(self.upper, upper)
        return np.arange(len(self.lower) - lower.size, len(self.lower)).reshape(lower.shape)

    def equations(self, totals: np.ndarray) -> np.ndarray:
        return self.constraints(totals, totals)

    def put(self, constraints: np.ndarray, variables: np.ndarray, weights: ArrayLike = 1) -> None:
        self.entries.append([array.ravel() for array in np.broadcast_arrays(constraints, variables, weights)])

    def tie(self, flow: np.ndarray, choices: np.ndarray) -> None:
        """Make the flow [T, any, K] into each label equal to the variable [T, K] that chooses it."""
        equations = self.equations(np.zeros(choices.shape))
        self.put(equations[:, None], flow)
        self.put(equations, choices, -1)

    def maximise(self, integers: np.ndarray) -> np.ndarray | None:
        """The values of the integer variables at the optimum, if there is one."""
        from scipy import optimize, sparse

        rows, columns, weights = map(np.concatenate, zip(*self.entries, strict=True))
        matrix = sparse.csr_array((weights, (rows, columns)), (len(self.lower), len(self.scores)))
        allowed = self.scores > -np.inf
        # Presolving these flows costs more time than it saves.
        result = optimize.milp(
            -np.where(allowed, self.scores, 0),
            integrality=np.isin(np.arange(len(allowed)), integers),
            bounds=optimize.Bounds(0, allowed.astype(float)),
            constraints=optimize.LinearConstraint(matrix, self.lower, self.upper),
            options={"mip_rel_gap": 0, "time_limit": MAX_SECONDS, "presolve": False},
        )
        if result.status not in (OPTIMAL, INFEASIBLE):
            raise InputError(f"the integer program was not solved: {result.message}")
        return result.x[integers] if result.status == OPTIMAL else None


def by_integer_program(product: Product, weights: Sequence[np.ndarray], bounds: np.ndarray) -> np.ndarray:
    """The best labelling [1, length] of a product without padding, or none [0, length].

    A binary variable says that a position has a label. The chain and each automaton is a unit of flow through its own
    arcs, which is tied to those variables and so needs no integrality of its own.
    """
    steps, labels = product.unary.shape
    automata, _, states, _ = product.next.shape
    if steps * labels * (labels + automata * states) > MAX_VARIABLES:
        raise InputError(f"the integer program would have over {MAX_VARIABLES:,} variables")

    program = Program()
    choices = program.variables(product.unary)
    program.put(program.equations(np.ones((steps, 1))), choices)
    transitions = program.variables(product.bank[product.link[1:]])
    program.tie(transitions, choices[1:])
    program.tie(transitions.swapaxes(1, 2), choices[:-1])

    for index, classes in enumerate(product.classes.T):
        targets, scores = product.next[index, classes], product.arcs[index, classes]
        scores[-1] += product.final[index, targets[-1]]
        arcs = program.variables(scores)
        program.tie(arcs, choices)
        balance = program.equations(np.eye(1, steps * states).reshape(steps, states))  # one unit leaves the start
        program.put(balance[..., None], arcs)
        program.put(balance[np.arange(1, steps)[:, None, None], targets[:-1]], arcs[:-1], -1)

    for each, constraint in zip(weights, program.constraints(*bounds.T), strict=True):
        rows = each[:steps] if each.ndim == 2 else np.broadcast_to(each, choices.shape)
        program.put(constraint, choices[: len(rows)], rows)
    values = program.maximise(choices)
    return np.zeros((0, steps), int) if values is None else values.argmax(1)[None]


def decode_on_host(
    solve: Callable[..., np.ndarray], product: Product, count: int, *extras: PyTree
) -> tuple[Array, Array]:
    """Decode with NumPy code, under any transformation: `count` labellings [count, T], and which of them exist.

    `solve(product, *extras)` sees one example, in float64 and without padding, and returns those that do.
    """
    steps = len(product.unary)

    def solve_padded(product: Product, *extras: PyTree) -> np.ndarray:
        length = int(product.length)
        cut = {name: getattr(product, name)[:length] for name in ("unary", "link", "classes")}
        found = solve(product._replace(**cut), *extras) if length else np.zeros((1, 0))
        labels = np.full((count, steps), -1)
        labels[: len(found)] = np.pad(found, ((0, 0), (0, steps - length)))
        return labels

    labels = call_on_host(solve_padded, (count, steps), product, *extras)
    return jnp.maximum(labels, 0), labels[:, 0] >= 0


def call_on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *arguments: PyTree) -> Array:
    """The integers of this shape that `function(*arguments)` returns. It sees NumPy arrays, with floats in float64."""
    leaves, layout = jax.tree.flatten(jax.lax.stop_gradient(arguments))
    first_rank, result = jnp.ndim(leaves[0]), jax.ShapeDtypeStruct(shape, jnp.int32)

    def on_rows(*buffers: Any) -> np.ndarray:
        arrays = [np.asarray(buffer) for buffer in buffers]
        arrays = [array.astype(float if array.dtype.kind == "f" else array.dtype) for array in arrays]
        depth = arrays[0].ndim - first_rank  # each `vmap` adds an axis, of size 1 to what it does not map
        rows = np.broadcast_shapes(*(array.shape[:depth] for array in arrays))
        arrays = [np.broadcast_to(array, rows + array.shape[depth:]) for array in arrays]
        found = [function(*jax.tree.unflatten(layout, [array[row] for array in arrays])) for row in np.ndindex(rows)]
        return np.array(found, np.int32).reshape(*rows, *shape)

    def in_place(_context: Any, output: Any, *buffers: Any) -> None:
        np.asarray(output)[...] = on_rows(*buffers)

    # On a CPU, `pure_callback` copies large arguments on the very threads that wait for it, which can deadlock.
    return jax.lax.platform_dependent(
        *leaves,
        cpu=buffer_callback(in_place, result, vmap_method="expand_dims"),
        default=lambda *leaves: jax.pure_callback(on_rows, result, *leaves, vmap_method="expand_dims"),
    )


@contextmanager
def plain_refusals() -> Iterator[None]:
    """An InputError that is raised on the host comes back inside an error of JAX's. Raise it as itself."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if refusal := re.search(r"InputError: (.+)", str(error)):
            raise InputError(refusal[1]) from None
        raise
