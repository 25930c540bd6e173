"""Examples that are pairs of sequences: the source words, then the target words.

A word's label is the word of the other side that it is linked to, counted from 1, or 0 for none. A link is a pair
(source word, target word), counted from 0.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import mentioned
from emjax.errors import InputError

SIDE = "side"  # the token column that is 1 for target words, and so marks a data set as one of pairs
LINKS = "links"  # the example column that holds the given links

Link = tuple[int, int]
GivenLinks = Sequence[Collection[Link] | None] | None


class Links(NamedTuple):
    """The given links of one pair (Och and Ney 2003)."""

    sure: frozenset[Link]
    possible: frozenset[Link]  # the sure ones included


def parallel(
    sources: Sequence[Sequence[str]],
    targets: Sequence[Sequence[str]],
    links: GivenLinks = None,
    possible: GivenLinks = None,
    **options: Any,
) -> Dataset:
    """A data set for an aligner. `options` are those of `Dataset`, whose `dictionary` lists translations here.

    Args:
        links: for each pair its sure links (source word, target word), counted from 0; or None. In training, a word
            that has a sure link takes one of its given links, and every other word is free.
        possible: links that may or may not be right, in the same form.

    >>> data = parallel([["the", "red", "house"]], [["la", "maison", "rouge"]], [[(1, 2)]])
    >>> data.labels()
    [[None, 3, None, None, None, 2]]
    """
    for name, given in {"targets": targets, "links": links, "possible links": possible}.items():
        if given is not None and len(given) != len(sources):
            raise InputError(f"{len(sources)} sources, but {name} for {len(given)}")
    for number, pair in enumerate(zip(sources, targets, strict=True)):
        if any(isinstance(side, str) and " " in side for side in pair):
            raise InputError(f"example {number}: split this text into a list of words or characters")
    data = Dataset([[*source, *target] for source, target in zip(sources, targets, strict=True)], **options)
    lengths = np.array([list(map(len, sources)), list(map(len, targets))], int).T
    return with_sides(data, lengths, links, possible)


def with_sides(data: Dataset, lengths: np.ndarray, links: GivenLinks, possible: GivenLinks) -> Dataset:
    """Each example as a pair, whose sides have these lengths [pairs, 2]."""
    side = Column([0, 1], np.tile(np.arange(2, dtype=np.int32), len(data)).repeat(lengths.ravel()))
    data = data.replace(token_columns=data.token_columns | {SIDE: side})
    nothing = [None] * len(data)
    pairs = zip(nothing if links is None else links, nothing if possible is None else possible, strict=True)
    known = [_checked(data, number, lengths[number], *given) for number, given in enumerate(pairs)]
    if not any(known):
        return data
    data = data.with_labels([own and _labels(own, *lengths[number]) for number, own in enumerate(known)])
    return data.replace(example_columns=data.example_columns | {LINKS: Column.of(known)})


def links(data: Dataset, labels: Sequence[Sequence[Any]]) -> list[list[Link]]:
    """The links (source word, target word) of each pair, counted from 0, from the labels that an aligner predicts."""
    if [len(own) for own in labels] != data.lengths.tolist():
        raise InputError("there must be a label for each word of each pair")
    sources = side_lengths(data)[:, 0].tolist()
    return [sorted(chosen_links(*pair)) for pair in zip(labels, sources, strict=True)]


def chosen_links(labels: Sequence[Any], source_words: int) -> dict[Link, int]:
    """The links of one pair, each with the position of a word that chose it."""
    return {
        (position, label - 1) if position < source_words else (label - 1, position - source_words): position
        for position, label in enumerate(labels)
        if label
    }


def given_links(data: Dataset) -> list[Links | None]:
    """Those that each pair came with, or else those that its labels name."""
    stored = data.example_columns.get(LINKS, Column.full(len(data))).tolist()
    labels, sources = data.split(data.annotations.tolist()), side_lengths(data)[:, 0].tolist()
    for number in np.flatnonzero(data.has_labels):
        if stored[number] is None:
            single = [label if len(mentioned(label)) == 1 else None for label in labels[number]]
            named = frozenset(chosen_links(single, sources[number]))
            stored[number] = Links(named, named)
    return stored


def is_parallel(data: Dataset) -> bool:
    return SIDE in data.token_columns


def sides(data: Dataset) -> np.ndarray:
    """For each token, 0 if it is a source word and 1 if it is a target word."""
    column = data.token_columns.get(SIDE, Column.full(data.token_count))
    if not (given := column.given).all():
        advice = "read a .pairs file, or call emjax.parallel"
        raise InputError(f"{data.where_token(int(given.argmin()))}: an aligner needs pairs of sequences; {advice}")
    return column.array(lambda side: side or 0, np.int32)


def side_lengths(data: Dataset) -> np.ndarray:
    """[pairs, 2]: the number of source words and of target words."""
    targets = np.diff(np.append(0, sides(data).cumsum())[data.offsets])
    return np.column_stack([data.lengths - targets, targets])


def sentences(data: Dataset) -> Dataset:
    """Each side of each pair as an example of its own, with the tokens in the same order."""
    places = {name: column[np.arange(len(data)).repeat(2)] for name, column in data.example_columns.items()}
    return Dataset(data.words(), lengths=side_lengths(data).ravel(), example_columns=places)


def in_pieces(data: Dataset, longest: int) -> Dataset:
    """Pairs that have a longer side and no given link, cut into even pieces at the same shares of both sides."""
    lengths = side_lengths(data)
    counts = np.where(data.has_labels, 1, -(-lengths.max(1, initial=1) // longest))
    sentence, sizes = np.arange(lengths.size).repeat(lengths.ravel()), lengths.ravel()
    piece = (np.arange(len(sentence)) - (sizes.cumsum() - sizes)[sentence]) * counts[sentence // 2] // sizes[sentence]
    piece += (counts.cumsum() - counts)[sentence // 2]
    tokens, whole = np.argsort(piece, kind="stable"), np.arange(len(data)).repeat(counts)
    return data.regrouped(tokens, np.searchsorted(piece[tokens], np.arange(len(whole) + 1)), whole)


def warn_unless_split(data: Dataset) -> None:
    """Text in a script without spaces, such as Chinese or Thai, would pass for one long word."""
    means = side_lengths(data).sum(0) / max(len(data), 1)
    if 0 < means.min() < 2 and means.max() > 4 * means.min():
        cause = f"a pair has {means[0]:.1f} source and {means[1]:.1f} target words on average"
        warnings.warn(f"{data.where(0)}: {cause}; put spaces between the words or characters of both", stacklevel=2)


def _checked(data: Dataset, number: int, lengths: np.ndarray, sure: Any, possible: Any) -> Links | None:
    if sure is None and possible is None:
        return None
    sure, possible = ([] if given is None else list(given) for given in (sure, possible))
    for link in sure + possible:
        if np.shape(link) != (2,) or not all(isinstance(word, Integral) for word in link):
            raise InputError(f"{data.where(number)}: a link is a pair of whole numbers, not {link!r}")
        if not (0 <= link[0] < lengths[0] and 0 <= link[1] < lengths[1]):
            cause = f"is outside a pair of {lengths[0]} and {lengths[1]} word(s); words count from 0"
            raise InputError(f"{data.where(number)}: the link {link[0]}-{link[1]} {cause}")
    return Links(*(frozenset((int(i), int(j)) for i, j in given) for given in (sure, sure + possible)))


def _labels(given: Links, source_words: int, target_words: int) -> list[set[int] | None]:
    partners = defaultdict(set)
    for i, j in given.possible:
        partners[i].add(j + 1)
        partners[source_words + j].add(i + 1)
    linked = {word for i, j in given.sure for word in (i, source_words + j)}
    return [partners[word] if word in linked else None for word in range(source_words + target_words)]
