"""Other ways to decode: functions from a chain, constrained or not, to a labelling. They run under `jit` and `vmap`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from emjax.constraints import search
from emjax.constraints.alphabet import Alphabet
from emjax.constraints.constrained import WIDTH, ConstrainedChain
from emjax.constraints.product import Product
from emjax.constraints.rules import checked_bounds, checked_number, checked_whole, limits
from emjax.errors import InputError
from emjax.module import Module, static
from emjax.structures import Structure
from emjax.structures.chain import PackedChains

MAX_VARIABLES = 5_000_000
MAX_SECONDS = 300  # for one example
OPTIMAL, INFEASIBLE = 0, 2


class BeamSearch(Module):
    width: int = static(default=WIDTH)

    def __call__(self, structure: Structure) -> Array:
        return _one_example(structure).beam_search(self.width)


class LinearConstraint(Module):
    weights: Any  # pairs of a name and its weight, or an array [K] or [T, K]
    at_least: float | None = None
    at_most: float | None = None


class IntegerProgram(Module):
    weights: tuple[Array, ...]  # each [K] or [T, K]
    bounds: Array  # [constraints, 2]

    def __call__(self, structure: Structure) -> Array:
        constrained = _one_example(structure)
        steps, states = constrained.scores.unary.shape
        for each in self.weights:
            if each.shape[-1] != states:
                raise InputError(f"a linear constraint has weights for {each.shape[-1]} states, the chain has {states}")
        labels, found = search.decode_on_host(_solve, constrained.problem(), 1, self.weights, self.bounds)
        return jnp.where(found[0] | ~constrained.masks().real, labels[0, :steps], -1)


def beam_search(width: int = WIDTH) -> BeamSearch:
    """Decode with a beam. The result may not be the best, but it keeps the hard rules if any labelling does."""
    return BeamSearch(checked_whole("width", width, 1))


def linear(
    weights: Mapping[str, float] | ArrayLike, at_least: float | None = None, at_most: float | None = None
) -> LinearConstraint:
    """Bound the sum over positions of the weight of each position's label, in an `integer_program`.

    `weights` maps names to weights, or is an array [K] or [T, K]. Positions past its last row weigh nothing.
    """
    bounds = checked_bounds(at_least, at_most)
    if isinstance(weights, Mapping):
        return LinearConstraint(tuple((name, checked_number("a weight", w)) for name, w in weights.items()), *bounds)
    array = np.asarray(weights)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not np.isfinite(array).all():
        raise InputError("weights must map names to numbers, or be finite numbers of shape [K] or [T, K]")
    return LinearConstraint(array.astype(float), *bounds)


def integer_program(
    *constraints: LinearConstraint, labels: Sequence[str] | None = None, state_labels: Sequence[int] | None = None
) -> IntegerProgram:
    """Decode exactly with HiGHS, under these constraints and the structure's own rules.

    Where nothing satisfies them, every label is -1, which scores -inf. Weights given by name need `labels`.

    >>> from emjax.structures import Chain
    >>> chain = Chain(jnp.array([[2.0, 0.0], [1.0, 0.0], [3.0, 0.0]]), jnp.zeros((2, 2)))
    >>> integer_program(linear({"b": 1, "a": -1}, at_least=0), labels=["a", "b"])(chain).tolist()
    [1, 1, 0]
    """

    def over_states(constraint: LinearConstraint) -> Any:
        if not isinstance(constraint, LinearConstraint):
            raise InputError(f"expected C.linear(...), not {constraint!r}; other rules go on the structure")
        if not isinstance(constraint.weights, tuple):
            return constraint.weights
        if labels is None:
            raise InputError("weights given by name need labels=[...]")
        alphabet = Alphabet.of(labels)
        if unmarked := [name for name, _ in constraint.weights if alphabet.opens_inside(name)]:
            raise InputError(f"no label marks the start of each {unmarked[0]} span, so count them with C.count")
        weights = sum((weight * alphabet.openers(name) for name, weight in constraint.weights), np.zeros(len(labels)))
        return weights[alphabet.lift(state_labels)]

    weights = tuple(map(over_states, constraints))
    bounds: Any = np.reshape([limits(each.at_least, each.at_most) for each in constraints], (-1, 2))
    return IntegerProgram(weights, bounds)


def _one_example(structure: Structure) -> ConstrainedChain:
    constrained = ConstrainedChain.of(structure)
    if isinstance(constrained.chain, PackedChains):
        raise InputError("beam search and integer programs decode one example at a time, not packed chains")
    return constrained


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


def _solve(product: Product, weights: Sequence[np.ndarray], bounds: np.ndarray) -> np.ndarray:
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
