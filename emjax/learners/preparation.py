"""From a model and a data set to the pure world: a model with its sizes fixed, and a batch."""

from collections.abc import Sequence
from typing import Any

from emjax.constraints.constrained import Precision
from emjax.constraints.rules import as_constraints
from emjax.data import layout
from emjax.data.batch import Batch
from emjax.data.batching import make_batch, with_weight
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.learners.learner import Learner
from emjax.models.base import Model


def prepare(
    model: Model,
    data: Dataset,
    learner: Learner | None = None,
    *,
    constraints: Any = (),
    precision: Precision = Precision(),
    seed: int = 0,
) -> tuple[Model, Batch]:
    """Fix the model's labels, vocabulary and sizes, and lay the data out. This runs on the host.

    Args:
        learner: if given, the batch is laid out as `fit` would for it: in its minibatches, and packed if it allows.
        constraints: rules for every example. A soft one without a penalty gets it from the labelled examples.
        precision: when inference under the rules is pruned.
        seed: shuffles the examples.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"expected an emjax.Dataset, not {type(data).__name__}")
    check_not_empty(data)
    data = with_weight(data)
    model = model.prepare(data)
    constraints = model.rulebook.with_penalties(as_constraints(constraints), data)
    return model, to_batch(model, data, learner, constraints=constraints, precision=precision, seed=seed)


def to_batch(
    model: Model,
    data: Dataset,
    learner: Learner | None = None,
    *,
    constraints: Sequence[Any] = (),
    precision: Precision = Precision(),
    seed: int = 0,
) -> Batch:
    """Lay data out for a model that is already prepared."""
    data = with_weight(data)
    factors, shape = model.rulebook.factors(constraints, data, precision), model.shape
    if learner is not None:
        e_step, m_step = learner.completion, learner.update_for(model)
        bounds = tuple(bound for attached in factors for bound in attached.factor.bounds)
        packed = model.packable and e_step.packable(bounds) and m_step.packable and all(f.packable for f in factors)
        block_tokens = m_step.minibatch_tokens or shape.block_tokens
        shape = shape._replace(packed=packed, block_tokens=block_tokens, with_words=e_step.needs_words)
        if m_step.minibatch_tokens:  # padding then costs a gradient in every epoch
            shape = shape._replace(slack=min(shape.slack, layout.SLACK // 4))
    return make_batch(data, model.encode(data), model.evidence(data), factors, shape, seed)


def check_not_empty(data: Dataset) -> None:
    if not data.weights @ data.lengths:
        raise InputError("there are no tokens to learn from: the examples are none, empty, or of weight 0")
