"""What models, emissions, encoders and arc scorers have in common. Every method here is optional."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from emjax import optimisation
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.module import Module, PyTree

Params = PyTree
Statistics = PyTree


class Descent(NamedTuple):
    """How a component is best trained on minibatches, for a learner that is not told."""

    method: str  # the name of an optimiser in optax
    rate: float
    l2: float = 0.1
    iterations: int = 10
    linear: bool = True  # whether its scores are linear in its parameters, so that the size of a step hardly matters

    @property
    def optimiser(self) -> optimisation.Optimiser:
        return optimisation.shared(self.method, self.rate)


class Component(Module):
    """Settings and sizes. The parameters are kept apart, as a pytree that the methods take and return."""

    @property
    def subcomponents(self) -> Mapping[str, "Component"]:
        """The components inside it, by the field of the parameters that each owns. Default methods call theirs."""
        return {}

    def encode(self, data: Dataset) -> PyTree:
        """The tokens as arrays with a leading axis of tokens; by default their numbers [N, D], NaN where missing."""
        return data.numbers().astype(float)

    def adopt(self, previous: Self, params: Params) -> Params:
        """The parameters of `previous`, from which this one was prepared, grown to fit any new words."""
        for name, part in self.subcomponents.items():
            params = params._replace(**{name: part.adopt(previous.subcomponents[name], getattr(params, name))})
        return params


class Distribution(Component):
    """A component that defines probabilities: a model or an emission.

    There are two ways to train one. EM needs `statistics` and `m_step`. Gradient descent needs parameters that are free
    of constraints, or else `trainable` and `with_trainable`.
    """

    def log_prior(self, params: Params) -> Array:
        """The term that training adds to the log-likelihood, up to a constant."""
        return jnp.zeros(())

    # A closed-form M-step

    def statistics(self, params: Params, inputs: Any, marginals: Any, /) -> Statistics:
        """Expected sufficient statistics, which add up over blocks. The marginals are weighted, and 0 in padding.

        A model gets `Inputs` and its structure's marginals, both with a leading axis of examples. An emission gets
        tokens [N, ...] and the probability of each state there, [N, K].
        """
        raise self._no_closed_form()

    def m_step(self, params: Params, statistics: Statistics) -> Params:
        """The parameters that maximise the expected log-likelihood plus `log_prior`."""
        raise self._no_closed_form()

    @property
    def closed_form(self) -> bool:
        """Whether `m_step` gives all of the parameters."""
        return type(self).m_step is not Distribution.m_step

    def recentre(self, statistics: Statistics, old: Params, new: Params) -> Statistics:
        """Statistics gathered under `old` as they would be under `new`. Few depend on the parameters at all."""
        for name, part in self._inner_distributions.items():
            if (own := getattr(statistics, name)) is not None:
                statistics = statistics._replace(**{name: part.recentre(own, getattr(old, name), getattr(new, name))})
        return statistics

    # A reparameterisation

    def trainable(self, params: Params) -> PyTree:
        """The parameters as numbers that gradient descent may move freely, such as logits."""
        return params

    def with_trainable(self, params: Params, trainable: PyTree) -> Params:
        """The inverse of `trainable`. What is not trained comes from `params`."""
        return trainable

    # Parameters that users see and give

    def reported(self, params: Params) -> Params:
        """The parameters as users see them: in the data's units, and without padding. It runs on the host."""
        for name, part in self._inner_distributions.items():
            params = params._replace(**{name: part.reported(getattr(params, name))})
        return params

    def working(self, params: Params) -> Params:
        """The parameters as the pure methods take them. Like `reported`, it leaves those that are so already."""
        for name, part in self._inner_distributions.items():
            params = params._replace(**{name: part.working(getattr(params, name))})
        return params

    def check(self, params: Params) -> None:
        """Raise InputError if parameters that a user gave, and that have the right shapes, are not valid."""
        for name, part in self._inner_distributions.items():
            part.check(getattr(params, name))

    # Sampling, together with a method `sample`

    def decode(self, sampled: Any) -> Any:
        """The tokens that `sample` drew, in a form for a `Dataset`: the inverse of `encode`."""
        return sampled

    @property
    def _inner_distributions(self) -> dict[str, "Distribution"]:
        return {name: part for name, part in self.subcomponents.items() if isinstance(part, Distribution)}

    def _no_closed_form(self) -> InputError:
        advice = "use a gradient learner's `init` and `step`, or the gradient of `lower_bound`"
        return InputError(f"{type(self).__name__} has no sufficient statistics and no `m_step`; {advice}")


class TrainingHints:
    """What `fit` asks of a model in order to start well and to run fast. None of it changes a probability."""

    starts_from_labels: ClassVar[bool] = False
    """Whether `init` ties each state to its label. If not, EM on few labels may settle with the states swapped."""

    starts_from_sample: ClassVar[bool] = False
    """Whether `init` reads only `batch.sample`, so that one compiled program serves data of any size."""

    grows_by_examples: ClassVar[bool] = False
    """Whether `prepare` must see every shard's examples, as it must to list the words that meet in them."""

    def starts(self, restart: int) -> Sequence[Self]:
        """Variants of the model whose `init` gives different kinds of start. `fit` tries each, and keeps the best."""
        return [self]

    @property
    def packable(self) -> bool:
        """Whether `structure` is a chain whose unary scores depend on each token's own encoding, the rest on none."""
        return False

    @property
    def reads_vectors(self) -> bool:
        """Whether it has frozen vectors, and so knows more of words than its training text says."""
        return False

    @property
    def descent(self) -> Descent:
        """Its own optimiser, penalty and number of iterations."""
        return Descent("adam", 0.02)
