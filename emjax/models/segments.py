"""Models whose structures are semi-Markov chains: an HMM with explicit durations, and a CRF with features of spans."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax import tuned
from emjax.data import spans
from emjax.data.batch import Batch, with_weight
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.observations import feature_pairs
from emjax.errors import InputError, unknown_name
from emjax.models import estimation
from emjax.models.crf import CRF
from emjax.models.hmm import HMM
from emjax.module import PyTree, host, static
from emjax.structures import Chain, logspace
from emjax.structures.semi_markov import Continuations, SemiMarkov

__all__ = ["SemiMarkovCRF", "SemiMarkovCRFParams", "SemiMarkovHMM", "SemiMarkovHMMParams"]

FREE_PARAMETERS = {"poisson": 1, "negative-binomial": 2, "free": None}  # of each family, for one state
SHAPES = 2 ** np.arange(-3, 10.1, 0.25)  # which the negative binomial tries; 1 is geometric, and the last near Poisson
BISECTIONS = 40
LARGEST_THETA = 30.0
MAX_SEGMENTS = 2**28  # in one example; inference holds about 50 bytes for each
MAX_FEATURES = 256  # every span holds a bit for each


class SemiMarkovHMMParams(NamedTuple):
    """As `HMMParams`, where a transition is between segments, so that its diagonal is 0."""

    start: Any
    transition: Any
    emission: PyTree
    end: Any = None
    log_duration: Any = None  # [K, longest]: log P(a segment of the state has 1, 2, ... steps)


class SemiMarkovHMM(HMM, kw_only=True):
    """A state lasts for a number of steps that it draws, and then gives way to another (Ferguson 1980).

    Unless the model has an `end`, the last segment may go on after the example does.

    Args:
        duration: the distribution of a segment's length less 1: "negative-binomial", "poisson" or "free".
        longest: no segment has more steps. By default 50, or twice the longest run of one label if that is more.
        emission: as for `HMM`, like `prior`, `end` and `fixed`. `prior` is also spread over each state's lengths.
    """

    duration: str = static(default="negative-binomial")
    longest: int | None = static(default=None)

    def structure(self, params: Any, inputs: Inputs) -> SemiMarkov:  # type: ignore[override]
        return self._segmented(super().structure(params, inputs), params.log_duration)

    def statistics(self, params: Any, inputs: Inputs, marginals: Any) -> Any:
        is_cut_off = self._is_cut_off(marginals.unary.shape[1], inputs.length)[..., None, None]
        whole, cut_off = (jnp.where(chosen, marginals.segment, 0).sum((0, 1)) for chosen in (~is_cut_off, is_cut_off))
        # A segment that was cut off counts towards each length that it may have reached.
        weights = logspace.log(cut_off) - _survival(params.log_duration)
        lengths = whole + jnp.exp(params.log_duration + jax.lax.cumlogsumexp(weights, 1))
        return SemiMarkovHMMParams(**super().statistics(params, inputs, marginals)._asdict(), log_duration=lengths)

    def m_step(self, params: Any, statistics: Any) -> Any:
        counts = statistics.log_duration + self._length_prior
        return super().m_step(params._replace(log_duration=likeliest_durations(self.duration, counts)), statistics)

    def log_prior(self, params: Any) -> Array:
        return super().log_prior(params) + self._length_prior * params.log_duration.sum()

    @property
    def packable(self) -> bool:
        return False

    def prepare(self, data: Dataset) -> Self:
        if self.duration not in FREE_PARAMETERS:
            raise InputError(unknown_name("duration", self.duration, FREE_PARAMETERS))
        if not (self.longest is None or (isinstance(self.longest, Integral) and self.longest > 0)):
            raise InputError(f"`longest` is a number of steps from 1 up, not {self.longest!r}")
        if self.start is not None or self.transition is not None:
            raise InputError("explicit durations take no stationary start, and no covariates of start or transitions")
        model = super().prepare(data)
        if not self.ordered or model.state_count < 2 or model.allowed_transitions is not None:
            raise InputError("explicit durations need ordered steps, two states or more, and labels that mark no spans")
        if not model.closed_form:
            raise InputError("explicit durations are trained by EM, so the emission needs a closed-form M-step")
        run, token = _longest_run(data := with_weight(data))
        if self.longest is not None and run > self.longest and model.task.states_are_labels:
            raise InputError(f"{data.where_token(token)}: its label lasts {run} steps, but `longest` is {self.longest}")
        longest, steps = self.longest or max(tuned.LONGEST_DURATION, 2 * run), int(data.lengths.max(initial=0))
        if steps * model.state_count * longest > MAX_SEGMENTS:
            cause = f"{steps:,} steps with stays of up to {longest:,} have over {MAX_SEGMENTS:,} possible segments"
            raise InputError(f"{data.where(int(data.lengths.argmax()))}: {cause}; split it, or use a plain HMM")
        return model.replace(longest=longest)

    def init(self, key: Array, batch: Batch) -> Any:
        """The HMM's start, with the chance of staying in a state turned into its duration."""
        params = super().init(key, batch)
        stays = params.transition.diagonal().clip(0.01, 0.99)[:, None]
        geometric = stays ** jnp.arange(self.longest or 1)[None] + self._length_prior * 1e-3
        rows = self._rows(params)
        rows = jnp.where(np.eye(len(rows), rows.shape[1], dtype=bool), 0, rows + 1e-6)
        params = self._with_rows(params, rows / rows.sum(1, keepdims=True))
        return SemiMarkovHMMParams(**params._asdict(), log_duration=likeliest_durations(self.duration, geometric))

    def check(self, params: Any) -> None:
        if np.diagonal(params.transition).any():
            raise InputError("a segment is followed by one of another state, so the diagonal of transition must be 0")
        if not np.isfinite(params.log_duration).all():
            raise InputError("log_duration must be finite; give a length that should not occur a very low value")
        estimation.check_distributions("exp(log_duration)", np.exp(params.log_duration))
        super().check(params)

    def reported(self, params: Any) -> Any:
        """A mixture of two models' parameters, as some learners make, has durations that do not quite sum to 1."""
        logs = np.asarray(params.log_duration)
        total = np.logaddexp.reduce(logs, 1, keepdims=True)
        return super().reported(params._replace(log_duration=logs - np.where(abs(total) > 1e-4, total, 0)))

    def trainable(self, params: Any) -> Any:
        raise InputError("gradient descent would not keep the durations in their family, so train it by EM")

    def shifted(self, params: Any, steps: Any) -> Any:
        raise InputError("a SemiMarkovHMM has no summary, since its standard errors would ignore the durations")

    def free_parameters(self, params: Any) -> int:
        states, longest = np.shape(params.log_duration)
        return super().free_parameters(params) + states * (FREE_PARAMETERS[self.duration] or longest - 1)

    def sample(self, params: Any, key: Array, steps: int) -> tuple[PyTree, Array, Array]:
        if self.end:
            raise InputError("a SemiMarkovHMM with an end cannot be sampled")
        state_key, emission_key = jax.random.split(key)
        scores = map(logspace.log, (params.transition, params.start))
        chain = Chain(jnp.zeros((steps, self.state_count)), *scores, length=steps)  # type: ignore[misc]
        states = self._segmented(chain, params.log_duration).sample(state_key)
        return self.emission.sample(params.emission, emission_key, states), states, jnp.asarray(steps)

    @property
    def _length_prior(self) -> Array:
        """Never quite 0, so that no length becomes impossible."""
        return jnp.maximum(self.prior, 1e-6) / (self.longest or 1)

    def _is_cut_off(self, steps: int, length: Any) -> Array:
        """[..., T]: whether a segment that closes at each step may be longer than it looks."""
        length = jnp.asarray(length)[..., None]
        return (jnp.expand_dims(jnp.arange(steps), range(length.ndim - 1)) == length - 1) & (not self.end)

    def _segmented(self, chain: Chain, log_duration: Array) -> SemiMarkov:
        log_duration = logspace.log_softmax(log_duration)
        is_cut_off = self._is_cut_off(len(chain.unary), chain.length)[:, None, None]
        segment = jnp.where(is_cut_off, _survival(log_duration)[None], log_duration[None])
        transition = jnp.where(np.eye(self.state_count, dtype=bool), 0, chain.transition)
        return SemiMarkov.over(chain.replace(transition=transition), segment)


def _longest_run(data: Dataset) -> tuple[int, int]:
    """The length of the longest run of one known label, and its first token."""
    if not data.token_count:
        return 0, 0
    starts = np.union1d(data.offsets, np.flatnonzero(np.diff(data.annotations.ids)) + 1)
    runs = np.diff(starts) * data.known[starts[:-1]]
    return int(runs.max()), int(starts[runs.argmax()])


def likeliest_durations(family: str, counts: Array) -> Array:
    """Log-probabilities [K, D] of the lengths from 1 to D, from their counts. Each row has some.

    With n = length - 1, a Poisson or a negative binomial of a given shape is an exponential family, and stays one when
    it is cut off at D: log P(n) = base(n) + theta * n - log Z. So its best fit has the mean of the counts.
    """
    shares = counts / counts.sum(1, keepdims=True)
    if family == "free":
        return logspace.log(shares)
    extra = np.arange(counts.shape[1])
    ratios = np.ones((1, len(extra))) if family == "poisson" else SHAPES[:, None] + extra  # of P(n + 1) to P(n)
    steps = np.log(ratios / (extra + 1))
    bases = jnp.asarray(steps.cumsum(1) - steps, counts.dtype)
    fits = jax.vmap(lambda own: jax.vmap(_with_mean, (0, None))(bases, (own * extra).sum()))(shares)
    return fits[jnp.arange(len(fits)), (shares[:, None] * fits).sum(-1).argmax(1)]


def _survival(log_probabilities: Array) -> Array:
    """log P(at least each length)."""
    return jax.lax.cumlogsumexp(log_probabilities, 1, reverse=True)


def _with_mean(base: Array, mean: Array) -> Array:
    extra = jnp.arange(len(base), dtype=base.dtype)

    def halve(_: Array, bounds: Array) -> Array:
        theta = bounds.mean()
        is_short = (jax.nn.softmax(base + theta * extra) * extra).sum() < mean
        return bounds.at[jnp.where(is_short, 0, 1)].set(theta)

    bounds = jax.lax.fori_loop(0, BISECTIONS, halve, jnp.array([-LARGEST_THETA, LARGEST_THETA], base.dtype))
    return jax.nn.log_softmax(base + bounds.mean() * extra)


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
        span_features: a function from a span's words to its features: a list of names, or a dict of flags and strings.
        encoder: as for `CRF`, like `labels`.
    """

    takes_teachers: ClassVar[bool] = False

    longest: int = static(default=tuned.LONGEST_SPAN)
    gazetteer: Mapping[str, Collection[str]] | None = host()
    span_features: Callable[[Sequence[str]], Any] | None = host()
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
        given = self.gazetteer or {}
        if not isinstance(given, Mapping) or any(isinstance(given[p], str) or not isinstance(p, str) for p in given):
            raise InputError("a gazetteer gives each phrase a set of kinds, as in {'New York': {'city'}}")
        model = super().prepare(data)
        if not self.ordered or not model.task.states_are_labels:
            raise InputError("a semi-Markov CRF needs ordered tokens, and one state for each label")
        if self.span_names is not None:
            return model
        gazetteer: dict[str, frozenset[str]] = {}
        for phrase, kinds in given.items():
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
                try:
                    names = _names(self.span_features(span)) if self.span_features else []
                except Exception as error:
                    raise InputError(f"{data.where_token(last)}: span_features failed on {span}: {error!r}") from error
                yield from ((last, length, name) for name in names)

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


def _names(features: Any) -> list[str]:
    """Those that a span has, from features in the form that a token's take."""
    pairs = feature_pairs(list(features) if isinstance(features, Iterator) else features or [])
    if any(value not in (0, 1) for _, value in pairs):
        raise ValueError("a span has a feature or lacks it, so give a number as a string")
    return [name for name, value in pairs if value]
