"""Models of dependency trees: the arc-factored conditional random field, and the dependency model with valence."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Block, Example, Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.parsing import tag_ids, with_tags
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.arc_scorers import ArcFeatureParams, ArcFeatures, ArcScorer, Biaffine, BiaffineParams
from emjax.models.base import Model
from emjax.models.component import Descent, Params
from emjax.models.starts import short_example
from emjax.module import PyTree, static
from emjax.structures import logspace
from emjax.structures.base import Scores
from emjax.structures.trees import DependencyTree, NonProjectiveTree, ProjectiveScores, ProjectiveTree
from emjax.structures.trees.base import offsets
from emjax.tasks.parsing import Parsing, check_lengths, commonest_tags

__all__ = [
    "ArcFeatureParams",
    "ArcFeatures",
    "ArcScorer",
    "Biaffine",
    "BiaffineParams",
    "CRFParser",
    "Parser",
    "ValenceParams",
    "ValenceParser",
]

MAX_TAGS = 2048


class Parser(Model, kw_only=True):
    """A model whose structures are dependency trees. A new parser defines `encode`, `init` and `structure`.

    Where no tree of its kind has all of a sentence's given heads, as when two arcs cross, as many as possible are kept
    and the others count as unknown, with a warning.
    """

    starts_from_labels: ClassVar[bool] = True  # a head has no other name

    tags: tuple[str, ...] | None = static(default=None, repr=False)  # those of the training data

    @property
    def tree(self) -> type[DependencyTree]:
        """The kind of its structures."""
        return ProjectiveTree

    @property
    def task(self) -> Parsing:
        return Parsing(self.tree, self.tags or ())

    def prepare(self, data: Dataset) -> Self:
        if self.states is not None or self.labels is not None or self.substates != 1 or not self.ordered:
            raise InputError("a parser's labels are heads, so it takes no labels, states, substates or `ordered`")
        check_lengths(data)
        return self if self.prepared else self.replace(tags=commonest_tags(data))

    @property
    def prepared(self) -> bool:
        return self.tags is not None


class CRFParser(Parser, kw_only=True):
    """P(y | x) is proportional to exp(sum_d scorer(x)[d, y_d]) over trees y (McDonald et al. 2005; Koo et al. 2007).

    Args:
        scorer: `ArcFeatures`, or `Biaffine` over any encoder of tokens. Its parameters are the model's.
        projective: False lets arcs cross.
    """

    generative: ClassVar[bool] = False
    starts_from_sample: ClassVar[bool] = True

    scorer: ArcScorer = ArcFeatures()
    projective: bool = static(default=True)

    @property
    def tree(self) -> type[DependencyTree]:
        return ProjectiveTree if self.projective else NonProjectiveTree

    def prepare(self, data: Dataset) -> Self:
        if not isinstance(self.scorer, ArcScorer):
            raise InputError(f"{type(self.scorer).__name__} does not score arcs; put an encoder in Biaffine(...)")
        return super().prepare(data).replace(scorer=self.scorer.prepare(data))

    def encode(self, data: Dataset) -> PyTree:
        # Tags would turn the features of a parser that was trained without them into ones that it never saw.
        return self.scorer.encode(data if self.tags else with_tags(data, Column.full(data.token_count)))

    def init(self, key: Array, batch: Batch) -> Params:
        return self.scorer.init(key, short_example(batch))

    def adopt(self, previous: Self, params: Params) -> Params:
        return self.scorer.adopt(previous.scorer, params)

    def structure(self, params: Params, inputs: Inputs) -> DependencyTree:
        return self.tree(self.scorer.apply(params, inputs), inputs.length)

    @property
    def descent(self) -> Descent:
        return self.scorer.descent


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
        side = (offsets(len(tags))[:, 1:] > 0).astype(np.int32)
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
    real, distance = example.real, abs(offsets(len(example.real)))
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
