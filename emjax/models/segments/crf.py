"""The semi-Markov CRF: a CRF that also has features of whole spans."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data import spans
from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.crf import CRF
from emjax.module import PyTree, host, static
from emjax.structures.semi_markov import Continuations, SemiMarkov

MAX_FEATURES = 256  # every span holds a bit for each


class SemiMarkovCRFParams(NamedTuple):
    """As `CRFParams`. All the labels of one type of span use the entry of the first of them."""

    encoder: PyTree
    bias: Any
    transition: Any
    start: Any
    end: Any
    length: Any  # [K, longest + 1]
    span: Any  # [K, the model's `span_names`]


class SemiMarkovCRF(CRF, kw_only=True):
    """A `CRF` that adds, for each segment, the weights of its length and its features (Sarawagi and Cohen 2004).

    A segment is a span of labels such as `B-PER I-PER`. With plain labels, it is a run of one label.

    Args:
        longest: longer segments are allowed, but all have one weight for their length and no other feature.
        gazetteer: phrases, with spaces between their words, and the kinds that each is listed as. A span that is
            such a phrase, in any case, has a feature for each kind. `read_dictionary(path, phrases=True)` reads one.
        span_features: a function from a span's words to the names of its features.
        encoder: as for `CRF`, like `labels`.
    """

    takes_teachers: ClassVar[bool] = False

    longest: int = static(default=tuned.LONGEST_SPAN)
    gazetteer: Mapping[str, Collection[str]] | None = host()
    span_features: Callable[[Sequence[str]], Iterable[str]] | None = host()
    span_names: tuple[str, ...] | None = static(default=None, repr=False)  # those that training saw

    def structure(self, params: Any, inputs: Inputs) -> SemiMarkov:  # type: ignore[override]
        bits, tokens = inputs.tokens
        chain, (types, continuations) = super().structure(params, inputs._replace(tokens=tokens)), self._scheme()
        features = jnp.unpackbits(bits, axis=-1, count=params.span.shape[1]).astype(chain.unary.dtype)
        segment = jnp.einsum("tdf,kf->tkd", features, params.span[types], precision="highest")
        segment = jnp.pad(segment, ((0, 0), (0, 0), (0, 1))) + params.length[types][None]
        return SemiMarkov.over(chain, segment, continuations=continuations, open_ended=True)

    def prepare(self, data: Dataset) -> Self:
        if not isinstance(self.longest, Integral) or self.longest < 1:
            raise InputError(f"`longest` is a number of tokens from 1 up, not {self.longest!r}")
        if any(isinstance(kinds, str) for kinds in (self.gazetteer or {}).values()):
            raise InputError("a gazetteer gives each phrase a set of kinds, as in {'New York': {'city'}}")
        model = super().prepare(data)
        if not self.ordered or not model.task.states_are_labels:
            raise InputError("a semi-Markov CRF needs ordered tokens, and one state for each label")
        if self.span_names is not None:
            return model
        gazetteer: dict[str, frozenset[str]] = {}
        for phrase, kinds in (self.gazetteer or {}).items():
            key = " ".join(phrase.casefold().split())
            gazetteer[key] = gazetteer.get(key, frozenset()) | set(map(str, kinds))
        model = model.replace(gazetteer=gazetteer)
        names = tuple(sorted({name for _, _, name in model._features(data)}))
        if len(names) > MAX_FEATURES:
            cause = f"{len(names):,} features of spans are past the limit of {MAX_FEATURES}"
            raise InputError(f"{cause}; features of single words belong in the encoder")
        return model.replace(span_names=names)

    def encode(self, data: Dataset) -> PyTree:
        """For each token, the features [longest, bytes] of the spans that end there; and the encoder's own arrays."""
        number = {name: place for place, name in enumerate(self.span_names or ())}
        bits = np.zeros((data.token_count, self.longest, len(number) // 8 + 1), np.uint8)
        for last, length, name in self._features(data):
            if name in number:
                bits[last, length - 1, number[name] // 8] |= 128 >> number[name] % 8
        return bits, super().encode(data)

    def init(self, key: Array, batch: Batch) -> Any:
        chain = super().init(key, batch.replace(sample=batch.sample._replace(tokens=batch.sample.tokens[1])))
        length, span = (jnp.zeros((self.state_count, size)) for size in (self.longest + 1, len(self.span_names or ())))
        return SemiMarkovCRFParams(**chain._asdict(), length=length, span=span)

    @property
    def packable(self) -> bool:
        return False

    def _features(self, data: Dataset) -> Iterable[tuple[int, int, str]]:
        """The last token and the length of a span, and a feature that it has."""
        if not self.gazetteer and self.span_features is None:
            return
        words, listed = data.words().map(lambda word: word or "").tolist(), self.gazetteer or {}
        for last, first in enumerate(data.offsets[:-1].repeat(data.lengths).tolist()):
            for length in range(1, min(self.longest, last - first + 1) + 1):
                span = words[last + 1 - length : last + 1]
                for kind in listed.get(" ".join(span).casefold(), ()):
                    yield last, length, f"listed as {kind}"
                names = self.span_features(span) if self.span_features else ()
                for name in [names] if isinstance(names, str) else names:
                    yield last, length, str(name)

    def _scheme(self) -> tuple[np.ndarray, Continuations]:
        """For each label the first of its type, and the pairs of labels that stay in one span."""
        labels = list(self.task.label_names)
        if self.allowed_transitions is None:
            return np.arange(len(labels)), None
        tags = spans.parse(labels) or []
        types = [kind for _, kind in tags]
        return np.array(list(map(types.index, types))), tuple(
            (previous, following)
            for previous, (before, kind) in enumerate(tags)
            for following, (after, same) in enumerate(tags)
            if kind == same and before in "BIM" and after in "IMEL"
        )
