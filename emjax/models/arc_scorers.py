"""What scores a parser's arcs: a biaffine product of vectors, or sparse features after McDonald et al. (2005).

A sentence has too many arcs to list their features on the host, so each token gets a hash of each of its views, and the
device combines them. A minibatch reads about as many weights as the table has, so the table is updated whole.

Beside its tag and its spellings, a word has three views that stand in for the phrase around it, which a model of single
arcs cannot see: the nearest function word or verb before it (`opener`), that after it (`closer`), and its `place` among
the sentence's words with its tag.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data import words
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.parsing import sentence_starts, tag_ids, tags_of
from emjax.errors import InputError, unknown_name
from emjax.models.component import Component, Descent, Params
from emjax.models.encoders import Encoder, WordsAndTags
from emjax.module import PyTree, static
from emjax.structures.trees.base import offsets
from emjax.tasks.parsing import commonest_tags

LENGTH_STEPS = (1, 2, 3, 4, 5, 7, 10, 15, 25)
DISTANCES = 2 * len(LENGTH_STEPS) + 1

ARC_TEMPLATES = (
    *("distance", "h.tag distance", "d.tag distance", "h.lower", "d.lower distance"),
    *("h.tag d.tag", "h.tag d.tag distance", "h.tag d.tag rivals", "h.tag d.tag peers", "h.tag rivals", "d.tag peers"),
    *("h.lower d.tag", "h.tag d.lower", "h.lower d.lower", "h.lower d.tag distance", "h.tag d.lower distance"),
    *("h.tag d.lower rivals", "h.tag h.suffix2 d.tag", "h.tag d.tag d.suffix2", "h.tag h.suffix3 d.tag distance"),
    *("h.tag h.shape d.tag d.shape", "h.tag h.tag+1 d.tag-1 d.tag", "h.tag-1 h.tag d.tag-1 d.tag"),
    *("h.tag h.tag+1 d.tag d.tag+1", "h.tag-1 h.tag d.tag d.tag+1"),
    *("h.tag-1 h.tag d.tag", "h.tag h.tag+1 d.tag", "h.tag d.tag-1 d.tag", "h.tag d.tag d.tag+1"),
    *("h.tag-1 h.tag d.tag distance", "h.tag h.tag+1 d.tag distance"),
    *("h.tag d.tag-1 d.tag distance", "h.tag d.tag d.tag+1 distance"),
    *("h.tag-2 h.tag-1 h.tag d.tag", "h.tag d.tag-2 d.tag-1 d.tag", "h.tag d.tag d.tag+1 d.tag+2"),
    *("h.lower-1 h.tag d.tag", "h.tag h.lower+1 d.tag", "h.tag d.lower-1 d.tag", "h.tag d.tag d.lower+1"),
    *("h.tag d.lower-2 d.tag", "h.tag d.lower d.tag+1"),
    *("h.tag d.tag d.opener", "h.lower d.tag d.opener", "h.tag h.opener d.tag", "h.tag h.opener d.tag d.opener"),
    *("h.tag d.tag d.opener rivals", "h.tag d.tag d.closer", "h.tag h.closer d.tag"),
    *("h.tag h.place d.tag d.place", "h.tag h.place h.opener d.tag"),
)
"""A template joins views of the head (h.) and the dependent (d.), at most one relation, and the arc's direction."""

RELATIONS = ("direction", "distance", "rivals", "peers")
PART = re.compile(r"([hd])\.([a-z]+\d?)([+-]\d+)?")
COUNTED_TAGS = 18
ROOT, EDGE = 1, 2  # as hashes
MARKERS = ("ADP", "AUX", "CCONJ", "PART", "PUNCT", "SCONJ")  # under other tag sets, no word has an opener or a closer
MIXER = np.uint32(0x9E3779B1)  # 2**32 over the golden ratio


class ArcScorer(Component):
    """To a parser what an `Encoder` is to a CRF. A new scorer defines `encode`, `init` and `apply`."""

    descent: ClassVar[Descent] = Descent("adam", 3e-3, l2=0.0, linear=False)
    """Its own optimiser, penalty and number of iterations."""

    def prepare(self, data: Dataset) -> Self:
        """Fix the vocabulary and sizes."""
        return self

    def init(self, key: Array, inputs: Inputs) -> Params:
        """Parameters for sentences like this one."""
        raise NotImplementedError

    def apply(self, params: Params, inputs: Inputs) -> Array:
        """Scores [T, T + 1] for each word of one sentence taking each head."""
        raise NotImplementedError


def distances(words: int) -> np.ndarray:
    """[T, T + 1]: each arc's direction and rough length, as a number under `DISTANCES`."""
    offset = offsets(words)
    return np.sign(offset) * np.searchsorted(LENGTH_STEPS, abs(offset), side="right") + len(LENGTH_STEPS)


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


class ArcFeatureParams(NamedTuple):
    """The weights of `ArcFeatures`."""

    hashed: Any  # [2 ** bits]
    between: Any  # [head's tag, dependent's tag, direction, a tag that occurs between them]


class ArcFeatures(ArcScorer):
    """A hashed weight for each feature of an arc, and one for each common tag that occurs between its ends.

    Args:
        templates: such as "h.tag d.lower-1 distance". The views are those of `Features`, "tag", "opener", "closer"
            and "place", with an optional offset. The relations are "distance"; "rivals", how many words between the
            two have the head's tag; and "peers", how many have the dependent's.
        bits: the table has 2 ** bits weights. By default it grows with the training text, from 12 to 21 bits.
    """

    descent: ClassVar[Descent] = Descent("adagrad", 0.05, iterations=2)

    templates: Sequence[str] = static(default=ARC_TEMPLATES, repr=False)
    _: KW_ONLY
    bits: int | None = static(default=None)
    counted_tags: tuple[str, ...] | None = static(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "templates", tuple(self.templates))

    def prepare(self, data: Dataset) -> Self:
        if self.counted_tags is not None:
            return self
        bits = min(max(data.token_count.bit_length() + 2, 12), 21) if self.bits is None else self.bits
        if not self.templates or not 1 <= bits <= 28:
            raise InputError("arc features need at least one template, and from 1 to 28 bits")
        return self.replace(bits=bits, counted_tags=commonest_tags(data, COUNTED_TAGS))

    def encode(self, data: Dataset) -> tuple[np.ndarray, ...]:
        """Each token's hashes, its tag, and how often each tag has occurred before it."""
        tags = tag_ids(data, self.counted_tags or ())
        is_tag = tags[:, None] == np.arange(len(self.counted_tags or ()) + 1)
        return view_hashes(data, _Recipe.of(self.templates).views), tags, is_tag.cumsum(0, np.int32) - is_tag

    def init(self, key: Array, inputs: Inputs) -> ArcFeatureParams:
        assert self.bits is not None and self.counted_tags is not None
        tags = len(self.counted_tags) + 1
        return ArcFeatureParams(jnp.zeros(2**self.bits), jnp.zeros((tags + 1, tags, 2, tags)))

    def apply(self, params: ArcFeatureParams, inputs: Inputs) -> Array:
        (hashes, tags, before), classes = inputs.tokens, params.between.shape[-1]
        direction, head_tags = np.sign(offsets(len(tags))), jnp.pad(tags, (1, 0), constant_values=classes)
        before = jnp.concatenate([before[:1], before])  # the root comes before the first word
        through = before + (head_tags[:, None] == np.arange(classes)[None])

        of_own_tag = _count_between(head_tags, before, through)
        rivals, peers = of_own_tag[1:], of_own_tag.T[1:]
        relations = jnp.stack([0 * direction, distances(len(tags)), rivals, peers])  # in the order of RELATIONS
        relations = 3 * relations + direction[None] + 2  # a positive number for each value and direction
        hashed = _Recipe.of(self.templates).scores(params.hashed, hashes, relations.astype(jnp.uint32))

        occurs = (before[1:, None] > through[None]) | (before[None] > through[1:, None])
        kind = (head_tags[None] * classes + tags[:, None]) * 2 + (direction > 0)
        return hashed + jnp.where(occurs, _slices(params.between, kind * classes, classes), 0).sum(2)


def _count_between(tags: Array, before: Array, through: Array) -> Array:
    """[T + 1, T + 1]: how many words with the column's tag, up to 3, lie between it and the row."""
    own = jnp.where(through > before, before, 0).sum(1)[None]
    at_row = before.T.at[tags].get(mode="clip", wrap_negative_indices=False).T
    between = jnp.maximum(at_row - own - 1, own - at_row - (tags[:, None] == tags[None]))
    return between.clip(0, 3) * (np.arange(len(tags)) > 0)[None]  # no word has the root's tag


class _Recipe(NamedTuple):
    """A feature's key is the sum of its views' hashes times odd factors, plus its relation's value times a salt."""

    views: list[tuple[str, int]]
    factors: np.ndarray  # [head or dependent, templates, views]; 0 for a view that the template lacks
    relation: np.ndarray  # [templates]
    salt: np.ndarray  # [templates]

    @classmethod
    def of(cls, templates: Sequence[str]) -> Self:
        parts = [{part: _view(part) for part in each.split() if part not in RELATIONS} for each in templates]
        used = sorted({view for named in parts for view in named.values()})
        factors, relation = np.zeros((2, len(templates), len(used)), np.uint32), np.zeros(len(templates), np.int32)
        for number, (template, named) in enumerate(zip(templates, parts, strict=True)):
            for part, view in named.items():
                factors["hd".index(part[0]), number, used.index(view)] = stable_hash(f"{part} in {template}") | 1
            if len(related := [RELATIONS.index(part) for part in template.split() if part in RELATIONS]) > 1:
                raise InputError(f"a template has at most one relation, not {template!r}")
            relation[number] = sum(related)
        return cls(used, factors, relation, np.array([stable_hash(template) | 1 for template in templates], np.uint32))

    def scores(self, weights: Array, hashes: Array, relations: Array) -> Array:
        """[T, T + 1], from the views' hashes [T, views] and the relations' values [relations, T, T + 1]."""

        # One template at a time: the weights that all of them read would not fit a processor's cache.
        def add_template(total: Array, parts: tuple) -> tuple:
            of_head, of_dependent, relation, salt = parts
            keys = of_head[None] + of_dependent[1:, None] + relations[relation] * salt
            rows = (keys ^ (keys >> 15)) * MIXER >> (33 - len(weights).bit_length())  # the high bits are the best mixed
            return total + _slices(weights, rows, 1), None

        with_root = jnp.pad(hashes, ((1, 0), (0, 0)), constant_values=ROOT)
        ends = (with_root[None, None] * self.factors[:, :, None]).sum(3, jnp.uint32)
        zeros = jnp.zeros((*relations.shape[1:], 1), weights.dtype)
        return jax.lax.scan(add_template, zeros, (*ends, self.relation, self.salt))[0][..., 0]


def _slices(weights: Array, starts: Array, size: int) -> Array:
    """[T, T + 1, size]. With this last axis, even of size 1, the gradient is scattered without first being copied."""
    axes = jax.lax.GatherDimensionNumbers(offset_dims=(2,), collapsed_slice_dims=(), start_index_map=(0,))
    return jax.lax.gather(
        jnp.ravel(weights), starts.astype(jnp.int32)[..., None], axes, (size,), mode="promise_in_bounds"
    )


def _view(part: str) -> tuple[str, int]:
    if (found := PART.fullmatch(part)) is None:
        raise InputError(f"{part!r} in a template is neither a view such as h.tag or d.lower-1 nor in {RELATIONS}")
    if found[2] not in _VIEWS:
        raise InputError(unknown_name("view", found[2], _VIEWS))
    return found[2], int(found[3] or 0)


def stable_hash(text: str) -> int:
    """Saved weights depend on this function, so it must give the same on every machine and for good."""
    return zlib.crc32(text.encode(errors="surrogatepass"))


def view_hashes(data: Dataset, views: Sequence[tuple[str, int]]) -> np.ndarray:
    """[tokens, views], where a view is a name and the offset of the word that it looks at."""
    by_name = {name: _VIEWS[name](data) for name in {name for name, _ in views}}
    found = np.zeros((data.token_count, len(views)), np.uint32)
    for column, (name, offset) in zip(found.T, views, strict=True):
        column[:] = words.neighbours(by_name[name], data.offsets, offset, EDGE)
    return found


def _hashed(column: Column, see: Callable[[str], str] = str) -> np.ndarray:
    return column.array(lambda text: stable_hash(see(text or "")), np.uint32)


def _spelling(name: str, data: Dataset) -> np.ndarray:
    return _hashed(data.words(), words.VIEWS[name])


def _nearest_marker(step: int, data: Dataset) -> np.ndarray:
    tags, tokens, start = tags_of(data), np.arange(data.token_count), sentence_starts(data)
    is_verb, is_marker = (tags.array(chosen.__contains__, bool) for chosen in (("VERB",), MARKERS))
    marks = np.flatnonzero(is_verb | is_marker)
    nearest = np.append(marks, [-1])[np.searchsorted(marks, tokens + (step > 0)) - (step < 0)]
    seen = np.where(is_verb, _hashed(tags), _spelling("lower", data))
    return np.where((nearest >= 0) & (start[nearest] == start), seen[nearest], EDGE)


def _place(data: Dataset) -> np.ndarray:
    """Whether no, one or more earlier words of the sentence have the same tag, and whether any later one has."""
    group = sentence_starts(data) * len(tags_of(data).values) + tags_of(data).ids
    order = np.argsort(group, kind="stable")
    rank = np.argsort(order)
    first, end = (np.searchsorted(group[order], group, side) for side in ("left", "right"))  # type: ignore[call-overload]
    return (EDGE + 1 + 2 * np.minimum(rank - first, 2) + (rank + 1 < end)).astype(np.uint32)


_VIEWS: dict[str, Callable[[Dataset], np.ndarray]] = {
    "tag": lambda data: _hashed(tags_of(data)),
    "opener": partial(_nearest_marker, -1),
    "closer": partial(_nearest_marker, 1),
    "place": _place,
    **{name: partial(_spelling, name) for name in words.VIEWS},
}
