"""The base classes of E-steps and M-steps. An E-step completes the missing labels of one example with a distribution,

    Q(y) proportional to P(y | x) * evidence(y) * constraints(y), or an approximation such as its mode,

of which only the marginals are kept. An M-step updates the parameters on the completed examples.

`EStep.__call__` multiplies in the evidence and the constraints, and a subclass's `complete` then runs the inference.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from emjax.data.batch import Blocks
from emjax.data.block import Bound, Example, Factor
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.module import Module, PyTree, static
from emjax.structures import Structure, logspace
from emjax.structures.base import Scores


class Completion(NamedTuple):
    """The result of the E-step for one example."""

    marginals: Scores
    value: Array  # the example's term in the objective; for soft EM, log P(x, evidence)


class Completed(NamedTuple):
    """An example after the E-step, as a loss sees it. No gradient flows into it."""

    marginals: Scores  # of Q; for a hard completion, the indicators of one labelling
    cost: Array  # [T, K]: 1 where a state goes against an observed label, and 0 wherever the label was completed
    add_rule_cost: Callable[[Structure], Structure] = lambda structure: structure  # for the example's own rules

    @property
    def labels(self) -> Array:
        """The likeliest state at each position, [T]."""
        return self.marginals.unary.argmax(1)

    def expected_score(self, structure: Structure) -> Array:
        """E_Q[score] under this structure's scores. Marginals that only rules added, such as violations, are cut."""
        return logspace.inner(self.marginals[: len(structure.scores)], tuple(structure.scores))


def model_structure(model: Model, params: Params, example: Example) -> Structure:
    """The model's own distribution over an example's states."""
    return example.lay_out(model.structure(params, example.inputs))


def certain(structure: Structure, labels: Array) -> Completion:
    """Q puts all its mass on one labelling."""
    return Completion(structure.indicators(labels), structure.score(labels))


def posterior(model: Model, structure: Structure, example: Example) -> Completion:
    """Q is the structure itself, which already holds the evidence.

    If some labels are given as probabilities (`example.targets`), Q is the nearest distribution with those marginals.
    """
    if example.targets is None:
        log_partition, marginals = structure.infer()
        return Completion(marginals, log_partition)
    multipliers = structure.match(example.targets, jnp.asarray(model.task.membership(structure)))
    log_partition, marginals = structure.add(multipliers).infer()
    return Completion(marginals, log_partition - logspace.inner(marginals.unary, multipliers))


def jensen_bound(structure: Structure, q: Structure) -> Array:
    """E_Q[score] + H(Q). It is at most log Z, and falls short by KL(Q || structure)."""
    return q.expectation(structure.scores) + q.entropy()


class EStep(Module):
    """An E-step is part of the learner's state, so it can carry a temperature or multipliers between iterations."""

    exact: ClassVar[bool] = True
    """Whether it maximises its objective over Q, so that with an exact M-step the objective never falls."""

    meets_bounds: ClassVar[bool] = False
    """Whether it enforces expectation constraints."""

    uses_marginals: ClassVar[bool] = True

    def packable(self, bounds: tuple[Bound, ...]) -> bool:
        """Whether it works on `PackedChains`, which presents many examples as one."""
        return True

    @property
    def needs_words(self) -> bool:
        """Whether the batch must say which tokens are the same word."""
        return False

    @property
    def unsettled(self) -> int:
        """For how many iterations the objective itself changes, as in annealing. They cannot show convergence."""
        return 0

    def with_key(self, key: Array) -> Self:
        """A copy that holds the learner's key, if this E-step draws at random."""
        return self

    def init(self, model: Model, batch: Blocks) -> Self:
        return self

    def advance(self, model: Model, params: Params, batch: Blocks, iteration: Array) -> Self:
        """The E-step for this iteration, with whatever it carries brought up to date."""
        return self

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        """Complete one example, whose evidence is already in `structure`."""
        raise NotImplementedError

    def __call__(self, model: Model, structure: Structure, example: Example, factors: tuple[Factor, ...]) -> Completion:
        """Complete one example, given the model's own structure for it."""
        structure = model.task.condition(structure, example, factors)
        if example.fully_labelled and model.task.states_are_labels:
            return certain(structure, example.labels)
        return self.complete(model, structure, example)


class Custom(EStep):
    """A user's `function(structure)` or `function(structure, key)`. It returns a labelling [T], or Q as a structure."""

    exact: ClassVar[bool] = False
    uses_marginals: ClassVar[bool] = False  # so `fit` does not warn that marginals would be pruned

    function: Callable[..., Array | Structure] = static()
    key: Any = None
    iteration: Any = None

    def packable(self, bounds: tuple[Bound, ...]) -> bool:
        return False

    def with_key(self, key: Array) -> Self:
        if not _needs_key(self.function):
            return self
        # Restarts and dropout fold small numbers into the same key, so a large one gives independent draws.
        return self.replace(key=jax.random.fold_in(key, 2**30), iteration=jnp.int32(0))

    def advance(self, model: Model, params: Params, batch: Blocks, iteration: Array) -> Self:
        return self if self.key is None else self.replace(iteration=iteration)

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        q = self.function(structure, self._key_of(example)) if _needs_key(self.function) else self.function(structure)
        if not isinstance(q, Structure):
            return certain(structure, q)
        return Completion(q.marginals(), jensen_bound(structure, q))

    def _key_of(self, example: Example) -> Array:
        if self.key is None:
            raise InputError("this E-step takes a key, so give it one as `key=`")
        if example.index is None:
            raise InputError("this E-step takes a key for each example, so prepare the batch for its own learner")
        return jax.random.fold_in(jax.random.fold_in(self.key, self.iteration), example.index)


def as_e_step(complete: EStep | Callable) -> EStep:
    return complete if isinstance(complete, EStep) else Custom(complete)


def _needs_key(function: Callable) -> bool:
    try:
        inspect.signature(function).bind("structure")
    except TypeError:
        return True
    except ValueError:  # some built-in functions have no signature
        pass
    return False


class Info(NamedTuple):
    """The objective of an iteration, at the parameters that it started from."""

    objective: Array  # what the learner improves: `data_term` plus the log prior
    data_term: Array  # for soft EM, the log-likelihood


class Pass(NamedTuple):
    """What stays the same during an iteration."""

    model: Model
    complete: EStep  # the E-step, which is called on each example
    params: Params  # at the start of the iteration
    key: Array
    iteration: Any = 0


Update = tuple[Params, PyTree, Info]  # the new parameters, the optimiser state and the objective


class MStep(Module):
    """Its `update` loops over the data and calls the E-step, since some M-steps update after every block."""

    exact: ClassVar[bool] = False
    """Whether it is sure not to lower the objective."""

    @property
    def packable(self) -> bool:
        """As for an E-step."""
        return True

    @property
    def probabilistic(self) -> bool:
        """Whether it trains the model's probabilities. A margin loss does not."""
        return True

    @property
    def iterations(self) -> int:
        """The default limit on the iterations of `fit`."""
        return 100

    @property
    def minibatch_tokens(self) -> int | None:
        """About how many tokens it wants in a block, if that matters to it."""
        return None

    def suited_to(self, model: Model) -> Self:
        """The M-step with the settings that were left open chosen for this model."""
        return self

    def check(self, model: Model, batch: Blocks) -> None:
        """Raise InputError if it cannot train this model on this data."""

    def init(self, model: Model, params: Params, batch: Blocks, complete: EStep, key: Array) -> tuple[Params, PyTree]:
        """The parameters to start from, and its optimiser state."""
        return params, None

    def update(self, context: Pass, optimiser_state: PyTree, batch: Blocks) -> Update:
        """One iteration, in which `context.complete` completes the examples."""
        raise NotImplementedError
