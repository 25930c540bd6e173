"""From a model and a data set to the pure world: a model with its sizes fixed, and a batch."""

from emjax.data.batch import Batch
from emjax.data.batching import Shape, make_batch
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.learners.learner import Learner
from emjax.models.base import Model


def prepare(model: Model, data: Dataset, learner: Learner | None = None, *, seed: int = 0) -> tuple[Model, Batch]:
    """Fix the model's labels, vocabulary and sizes, and lay the data out. This runs on the host.

    Args:
        learner: if given, the batch is laid out as `fit` would for it: in its minibatches, and packed if it allows.
        seed: shuffles the examples.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"expected an emjax.Dataset, not {type(data).__name__}")
    if not data.weights @ data.lengths:
        raise InputError("there are no tokens to learn from: the examples are none, empty, or of weight 0")
    model = model.prepare(data)
    if learner is None:
        return model, to_batch(model, data, seed=seed)
    m_step = learner.update_for(model)
    packed = learner.completion.packable and m_step.packable
    return model, to_batch(model, data, seed=seed, packed=packed, block_tokens=m_step.minibatch_tokens)


def to_batch(
    model: Model, data: Dataset, *, seed: int = 0, packed: bool = False, block_tokens: int | None = None
) -> Batch:
    """Lay data out for a model that is already prepared."""
    shape = Shape(packed and model.packable, block_tokens, model.states or 1)
    return make_batch(data, model.encode(data), model.evidence(data), (), shape, seed)
