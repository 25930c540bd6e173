"""The arc-factored conditional random field over dependency trees, and its neural scorer."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.parsing import with_tags
from emjax.errors import InputError
from emjax.models.component import Descent, Params
from emjax.models.encoders import Encoder, WordsAndTags
from emjax.models.parsers.base import DISTANCES, ArcScorer, Parser, distances
from emjax.models.parsers.features import ArcFeatures
from emjax.models.starts import short_example
from emjax.module import PyTree, static
from emjax.structures.trees import DependencyTree, NonProjectiveTree, ProjectiveTree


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


class BiaffineParams(NamedTuple):
    """The weights of `Biaffine`."""

    encoder: PyTree
    root: Any  # [width]: the root's vector as a head
    bias: Any  # [width], added to each dependent's vector
    distance: Any  # [distances, width]: how a dependent's vector scores each direction and length


class Biaffine(ArcScorer):
    """An arc's score is the product of its dependent's and its head's vectors (Dozat and Manning 2017), plus a term
    for its direction and length.

    Args:
        encoder: any encoder of tokens, such as `Neural(your_flax_module)`. It gives each word both of its vectors.
    """

    encoder: Encoder = WordsAndTags()
    _: KW_ONLY
    width: int = static(default=64)

    def prepare(self, data: Dataset) -> Self:
        return self.replace(encoder=self.encoder.prepare(data))

    def encode(self, data: Dataset) -> PyTree:
        return self.encoder.encode(data)

    def init(self, key: Array, inputs: Inputs) -> BiaffineParams:
        encoder_key, root_key, bias_key = jax.random.split(key, 3)
        # An encoder may start from zeros, where a product of two of its outputs has no gradient.
        root, bias = (jax.random.normal(each, (self.width,)) for each in (root_key, bias_key))
        encoder = self.encoder.init(encoder_key, inputs, 2 * self.width)
        return BiaffineParams(encoder, root, bias, jnp.zeros((DISTANCES, self.width)))

    @property
    def subcomponents(self) -> dict[str, Encoder]:
        return {"encoder": self.encoder}

    def apply(self, params: BiaffineParams, inputs: Inputs) -> Array:
        dependents, heads = jnp.split(self.encoder.apply(params.encoder, inputs), 2, axis=1)
        dependents += params.bias[None]
        distance_scores, head_scores = (
            jnp.matmul(dependents, vectors.T, precision="highest")
            for vectors in (params.distance, jnp.vstack([params.root, heads]))
        )
        return head_scores / self.width**0.5 + jnp.take_along_axis(distance_scores, distances(len(heads)), 1)
