"""What heuristics and workers say of tokens, stored so that memory follows the votes cast."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from emjax.data.column import Column, Locate
from emjax.data.labels import Annotation, Label, Probabilities, annotation, as_json, in_order, mentioned
from emjax.errors import InputError


@dataclass(frozen=True)
class Votes:
    """Vote `i` is `source[i]` saying `label[i]`, a label or a set of them, of token `token[i]`. Tokens are in order."""

    token: np.ndarray
    source: Column
    label: Column
    polled: np.ndarray  # for every token, whether the sources were shown it: only then is their silence a fact

    @classmethod
    def checked(cls, token: Any, source: Column, label: Column, polled: np.ndarray, locate: Locate) -> "Votes":
        """From votes in any order, as a user writes them. Abstentions are dropped. `locate` describes a token."""
        token = np.asarray(token, np.int64)
        label = label.checked(_vote, lambda vote: f"{locate(token[vote])}: source {source.values[source.ids[vote]]!r}")
        return cls(token, source.map(str), label, polled)._kept(label.given)._in_order()

    @classmethod
    def of(cls, examples: Sequence[Any], offsets: np.ndarray, where: Locate, where_token: Locate) -> "Votes":
        """From a dict for each example that gives each source's vote on every token; None if it was not polled."""
        if len(examples) != len(offsets) - 1:
            raise InputError(f"{len(offsets) - 1} examples, but votes for {len(examples)}")
        tokens, sources, labels = [], [], []
        for number, (given, (start, end)) in enumerate(zip(examples, pairwise(offsets.tolist()), strict=True)):
            if given is not None and not isinstance(given, Mapping):
                raise InputError(f"{where(number)}: votes must map each source to a list with a vote for each token")
            for source, cast in (given or {}).items():
                if cast is None:
                    continue
                if not isinstance(cast, list | tuple | np.ndarray) or len(cast) != end - start:
                    raise InputError(
                        f"{where(number)}: source {source!r} needs a list of {end - start} vote(s) or nulls"
                    )
                voted = [position for position, vote in enumerate(cast) if vote is not None]
                tokens += [start + position for position in voted]
                labels += [cast[position] for position in voted]
                sources += [source] * len(voted)
        polled = np.repeat(np.array([given is not None for given in examples], bool), np.diff(offsets))
        return cls.checked(tokens, Column.of(sources), Column.of_any(labels), polled, where_token)

    @classmethod
    def none(cls, tokens: int) -> "Votes":
        """For tokens that no source was shown."""
        return cls(np.zeros(0, np.int64), Column.of([]), Column.of([]), np.zeros(tokens, bool))

    def __len__(self) -> int:
        return len(self.token)

    @property
    def sources(self) -> list[str]:
        return self.source.values

    @property
    def label_names(self) -> list[Label]:
        return in_order(chain.from_iterable(map(mentioned, self.label.values)))

    def at(self, tokens: np.ndarray) -> "Votes":
        """The votes on these tokens, which are numbered afresh."""
        position, vote = members(np.searchsorted(self.token, np.arange(len(self.polled) + 1)), tokens)
        return Votes(position, self.source[vote], self.label[vote], self.polled[tokens])

    def without(self, sources: Collection[str]) -> "Votes":
        return self._kept(self.source.array(lambda source: source not in sources, bool))

    @classmethod
    def concatenate(cls, parts: Sequence["Votes"]) -> "Votes":
        """The votes on each part's tokens in turn."""
        starts = accumulate((len(part.polled) for part in parts), initial=0)
        shifted = [replace(part, token=part.token + start) for part, start in zip(parts, starts, strict=False)]
        return cls.joined(shifted, np.concatenate([part.polled for part in parts]))

    @classmethod
    def joined(cls, parts: Sequence["Votes"], polled: np.ndarray) -> "Votes":
        """The votes of all the parts, which number their tokens alike."""
        sources, labels = (Column.concatenate([getattr(part, name) for part in parts]) for name in ("source", "label"))
        return cls(np.concatenate([part.token for part in parts]), sources, labels, polled)._in_order()

    def records(self, offsets: np.ndarray) -> Iterable[dict[str, list[Any]] | None]:
        """The inverse of `of`."""
        votes = list(zip(self.token.tolist(), self.source.tolist(), self.label.tolist(), strict=True))
        bounds = np.searchsorted(self.token, offsets).tolist()
        for (start, end), (first, last) in zip(pairwise(offsets.tolist()), pairwise(bounds), strict=True):
            record: dict[str, list[Any]] = {}
            for token, source, label in votes[first:last]:
                if source not in record:
                    record[source] = [None] * (end - start)
                record[source][token - start] = as_json(label)
            yield record if self.polled[start:end].any() else None

    def _kept(self, keep: np.ndarray) -> "Votes":
        return self if keep.all() else Votes(self.token[keep], self.source[keep], self.label[keep], self.polled)

    def _in_order(self) -> "Votes":
        if (np.diff(self.token) >= 0).all():
            return self
        order = np.argsort(self.token, kind="stable")
        return Votes(self.token[order], self.source[order], self.label[order], self.polled)


def members(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every member of the chosen groups, its group's place in `groups` and its own number.

    Group `g` has the members `offsets[g]` to `offsets[g + 1]`.
    """
    sizes = np.diff(offsets)[groups]
    place = np.repeat(np.arange(len(groups)), sizes)
    return place, (offsets[groups] - sizes.cumsum() + sizes)[place] + np.arange(len(place))


def span_votes(spans: Iterable[Sequence[Any]], length: int) -> Iterator[tuple[int, Any]]:
    """Spans (start, end, type) as positions and BIO votes. Of spans that overlap, the leftmost and longest is kept."""
    free = 0
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not 0 <= start < end <= length:
            raise InputError(f"the span from {start} to {end} is empty or outside the {length} token(s)")
        if start >= free:
            free, kinds = end, mentioned(_vote(kind))
            if tagged := [name for name in kinds if str(name).startswith(("B-", "I-"))]:
                raise InputError(f"a span has a type such as {str(tagged[0])[2:]}, not a token's label {tagged[0]}")
            for position in range(start, end):
                prefix = "B-" if position == start else "I-"
                yield position, frozenset(name if name == "O" else f"{prefix}{name}" for name in kinds)


def _vote(given: Any) -> Annotation:
    if isinstance(given, Collection) and not isinstance(given, str | Mapping) and not len(given):
        return None
    if isinstance(vote := annotation(given), Probabilities):
        raise ValueError("a vote is a label or a list of labels, not probabilities")
    return vote
