"""The dependency model with valence."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Block, Example, Inputs
from emjax.data.dataset import Dataset
from emjax.data.parsing import tag_ids
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.parsers.base import Parser
from emjax.structures import logspace
from emjax.structures.base import Scores
from emjax.structures.trees import ProjectiveScores, ProjectiveTree
from emjax.tasks import heads

MAX_TAGS = 2048


class ValenceParams(NamedTuple):
    """Probabilities over the last axis, or their expected counts. After the model's `tags` comes one for any other."""

    root: Any  # [tag]
    attach: Any  # [head's tag, side, dependent's tag]; the sides are left and right
    decide: Any  # [head's tag, side, whether it has a dependent on that side yet, stop or go on]


class ValenceParser(Parser, kw_only=True):
    """A generative model of tags and their tree (Klein and Manning 2004). It does not look at the words.

    The root draws a tag. Then each word, on each side, decides whether to stop, and if not draws a dependent's tag and
    decides again. Training starts from the harmonic guess: a head is likely in inverse proportion to its distance.

    Args:
        prior: pseudo-counts for each outcome.
        noise: the spread of the random factors, in nats, by which one start differs from another.
    """

    prior: float = 0.1
    noise: float = 0.05

    def prepare(self, data: Dataset) -> Self:
        estimation.check_prior(self.prior)
        model = super().prepare(data)
        if not model.tags or len(model.tags) > MAX_TAGS:
            cause = f"the valence model needs from 1 to {MAX_TAGS:,} distinct tags, not {len(model.tags or ()):,}"
            raise InputError(f"{data.where(0)}: {cause}")
        return model

    def encode(self, data: Dataset) -> np.ndarray:
        return tag_ids(data, self.tags or ())

    def init(self, key: Array, batch: Batch) -> ValenceParams:
        def estimate(counts: Array, key: Array) -> Array:
            # No outcome may start at 0, which would rule it out for good.
            counts = (counts + 0.1) * jnp.exp(self.noise * jax.random.normal(key, counts.shape))
            return counts / counts.sum(-1, keepdims=True)

        return ValenceParams(*map(estimate, batch.sum(_harmonic_counts, self), jax.random.split(key, 3)))

    def check(self, params: ValenceParams) -> None:
        for name, probabilities in params._asdict().items():
            estimation.check_distributions(name, probabilities)

    def structure(self, params: ValenceParams, inputs: Inputs) -> ProjectiveTree:
        tags, (root, attach, decide) = inputs.tokens, map(logspace.log, params)
        side = (heads.offsets(len(tags))[:, 1:] > 0).astype(np.int32)
        unary = jnp.column_stack([root[tags], attach[tags[None], side, tags[:, None]]])
        return ProjectiveTree(unary, inputs.length, stop=decide[tags, ..., 0], go=decide[tags, ..., 1])

    def statistics(self, params: Any, inputs: Inputs, marginals: Scores) -> ValenceParams:
        tags, arcs = jax.nn.one_hot(inputs.tokens, len(self.tags or ()) + 1), marginals.unary[..., 1:]
        by_side = jnp.stack([jnp.triu(arcs), jnp.tril(arcs)], 1)
        return ValenceParams(
            jnp.einsum("rd,rdk->k", marginals.unary[..., 0], tags, precision="highest"),
            jnp.einsum("rsdh,rhj,rdk->jsk", by_side, tags, tags, precision="highest"),
            jnp.einsum("rhsvo,rhj->jsvo", jnp.stack([marginals.stop, marginals.go], -1), tags, precision="highest"),
        )

    def m_step(self, params: ValenceParams, statistics: ValenceParams) -> ValenceParams:
        return jax.tree.map(lambda counts, old: estimation.frequencies(counts + self.prior, old), statistics, params)

    def log_prior(self, params: ValenceParams) -> Array:
        return estimation.log_dirichlet(self.prior, jnp.concatenate([table.ravel() for table in params]))

    def trainable(self, params: ValenceParams) -> ValenceParams:
        return jax.tree.map(estimation.logits, params)

    def with_trainable(self, params: ValenceParams, trainable: ValenceParams) -> ValenceParams:
        return jax.tree.map(estimation.from_logits, trainable, params)

    def free_parameters(self, params: ValenceParams) -> int:
        """The tag that stands for unseen ones does not count."""
        seen = params.root[:-1], params.attach[:-1, :, :-1], params.decide[:-1]
        return sum(map(estimation.free_entries, seen))


def _harmonic_counts(block: Block, model: ValenceParser) -> ValenceParams:
    return model.statistics(None, block.examples.inputs, block.map(_harmonic_marginals))


def _harmonic_marginals(example: Example) -> ProjectiveScores:
    """Each word picks one of its allowed heads on its own, so that the arcs need not form a tree."""
    real, distance = example.real, abs(heads.offsets(len(example.real)))
    closeness = jnp.where(real[None] & (distance[:, 1:] > 0), 1 / np.maximum(distance[:, 1:], 1), 0)
    arcs = jnp.column_stack([jnp.ones(len(real)) / jnp.maximum(real.sum(), 1), closeness]) * real[:, None]
    if (allowed := example.allowed(len(real) + 1)) is not None:
        arcs *= allowed
    arcs = estimation.ratio(arcs, arcs.sum(1, keepdims=True), 0)
    by_side = jnp.stack([jnp.triu(arcs[:, 1:]), jnp.tril(arcs[:, 1:])], 2)
    some, expected = 1 - (1 - by_side).prod(0), by_side.sum(0)
    stop = jnp.stack([1 - some, some], 2) * real[:, None, None]
    go = jnp.stack([some, jnp.maximum(expected - some, 0)], 2)
    return ProjectiveScores(*(example.weight * part for part in (arcs, stop, go)))
