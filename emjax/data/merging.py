"""Files of which some label, or correct, the texts of others."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, annotation, mentioned
from emjax.data.parsing import is_treebank
from emjax.data.votes import Votes, members
from emjax.errors import InputError

NO_TEXT = 0  # the fingerprint of an example that cannot be recognised

log = logging.getLogger("emjax")


class Overlay(NamedTuple):
    """Tokens of some examples, and for each the token of another copy of the text in which it starts."""

    pair: np.ndarray  # which pair of examples they are from
    token: np.ndarray
    other: np.ndarray
    is_inside: np.ndarray  # whether the other token started earlier


def merge(parts: Sequence[Dataset]) -> Dataset:
    """The examples of all the parts, where a text that one of them labels counts once.

    It gets the labels of the last part that has any for it, and the votes from all its copies. Texts are the same if
    they differ only in white space. If that last part labels a text several times, its repeats are data, and all stay.

    >>> pool = Dataset([["Ada", "left"], ["so", "long"]], votes=[{"names": ["B-PER", None]}, {}])
    >>> merge([pool, Dataset([["Ada", "left"]], [["B-PER", "O"]])])
    Dataset(2 examples, 4 tokens of which 2 have labels, 1 vote from 1 source, labels: B-PER O)
    """
    tags = [tag for part in parts for tag in plain_tags(part)]
    data = Dataset.concatenate([with_tags(part, tags) for part in parts])
    if len(parts) < 2 or not data.annotated.any():
        return data
    if not (groups := list(_copies(data, np.repeat(np.arange(len(parts)), list(map(len, parts)))))):
        return data
    newest, oldest = (np.array([group[end] for group in groups]) for end in (0, -1))
    # An annotation tool hands back raw text, so the older tokens are the ones that the other examples are like.
    kept = np.where(_labels_fit(data, newest, oldest), oldest, newest)
    copies = np.concatenate(groups)
    overlay = _overlay(data, np.repeat(kept, list(map(len, groups))), copies)
    origin, is_left = np.arange(len(data)), np.ones(len(data), bool)
    origin[kept], is_left[copies], is_left[kept] = newest, False, True
    log.info(f"{len(groups):,} labelled text(s) stand in several files; each counts once, with its last labels")
    return data.replace(
        annotations=_newest_labels(data.annotations, overlay),
        votes=data.votes and _pooled_votes(data.votes, overlay),
        weights=data.weights[origin],
        example_columns={name: column[origin] for name, column in data.example_columns.items()},
    )[is_left]


def fingerprints(data: Dataset) -> np.ndarray:
    """For each example a hash of its text, however that is cut. An item without a text is known by its name."""
    if data.kind != "words":
        return np.full(len(data), NO_TEXT, np.int64)
    texts = map("".join, data.split(data.words().map(_squeezed).tolist()))
    names = data.example_columns.get("item", Column.full(len(data))).tolist()

    def fingerprint(text: str, name: object) -> bytes:
        if not text.strip("\0") and (name is None or len(text) != 1):
            return bytes(8)
        return hashlib.blake2b((f"\0{name}" if text == "\0" else text).encode(errors="surrogatepass")).digest()[:8]

    return np.frombuffer(b"".join(map(fingerprint, texts, names)), "<i8")


def labelled_texts(data: Dataset) -> np.ndarray:
    """[texts, 2]: the fingerprint of each text that has labels, and how many of its tokens have one."""
    counts = data.per_example(data.known).astype(np.int64)
    rows = np.column_stack([fingerprints(data if counts.all() else data[counts > 0]), counts[counts > 0]])
    return rows[rows[:, 0] != NO_TEXT]


def refuse_split_items(data: Dataset) -> None:
    """Raise InputError if two files have votes on what may be one item. Apart, its votes could not be compared."""
    files, items = (data.example_columns.get(name) for name in ("file", "item"))
    if files is None or items is None or len(files.values) < 2 or data.kind != "words":
        return
    chosen = np.flatnonzero((data.lengths == 1) & (data.per_example(data.cast_votes.polled) > 0))
    keys, seen = items[chosen].zip(data.words()[data.offsets[chosen]]), {}
    for key, file in keys.zip(files[chosen]).values:
        if None not in (key[0], file) and (other := seen.setdefault(key, file)) != file:
            advice = "if it is one item, join the files into one; if not, give the items ids of their own"
            raise InputError(f"{other} and {file} both have votes on item {key[0]!r}; {advice}")


def _squeezed(word: str | None) -> str:
    return "".join((word or "").split()) or word or "\0"


def plain_tags(part: Dataset) -> list[Label]:
    """Its labels, unless they mark spans."""
    names = part.replace(dictionary=None).label_names
    return [] if spans.parse(names) else [name for name in names if name != spans.OUTSIDE]


def with_tags(part: Dataset, tags: Sequence[Label]) -> Dataset:
    """An annotation tool hands tags back as spans. Where other parts have them without prefixes, they lose theirs."""
    return spans.in_terms_of(part, tags, None) if "tokenize" in (part.reading or {}) else part


def _copies(data: Dataset, part: np.ndarray) -> Iterator[list[int]]:
    """For each text to merge its labelled example, and then its copies in the other parts, newest first."""
    texts, is_labelled = fingerprints(data), data.has_labels
    found = defaultdict(list)
    for example in np.flatnonzero(np.isin(texts, texts[is_labelled]) & (texts != NO_TEXT))[::-1].tolist():
        found[texts[example]].append(example)
    for examples in found.values():
        newest, *earlier = (example for example in examples if is_labelled[example])
        others = [example for example in examples if part[example] != part[newest]]
        if others and not (earlier and part[earlier[0]] == part[newest]):
            yield [newest, *others]


def _overlay(data: Dataset, examples: np.ndarray, others: np.ndarray) -> Overlay:
    widths = data.words().array(lambda word: len(_squeezed(word)), np.int64)
    starts = widths.cumsum() - widths
    pair, token = members(data.offsets, examples)
    places = starts[token] + (starts[data.offsets[others]] - starts[data.offsets[examples]])[pair]
    other = np.searchsorted(starts, places, side="right") - 1
    return Overlay(pair, token, other, starts[other] < places)


def _labels_fit(data: Dataset, labelled: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each example's labels change only between the tokens of its other copy. Heads fit no other tokens."""
    pair, token, _, is_inside = _overlay(data, labelled, others)
    neighbours = data.annotations[token[is_inside] - 1].zip(data.annotations[token[is_inside]])
    changes = neighbours.array(lambda labels: _continued(labels[0]) != labels[1], bool)
    return (np.bincount(pair[is_inside], changes, len(labelled)) == 0) & (not is_treebank(data))


def _continued(given: Annotation) -> Annotation:
    """What goes on the later pieces of a token that is cut up."""
    if not any(str(label).startswith("B-") for label in mentioned(given)):
        return given
    return annotation([f"I{label[1:]}" if str(label)[:2] == "B-" else label for label in map(str, mentioned(given))])


def _carried(labels: Column, is_inside: np.ndarray) -> Column:
    return Column.concatenate([labels, labels.map(_continued)])[np.arange(len(labels)) + len(labels) * is_inside]


def _newest_labels(labels: Column, overlay: Overlay) -> Column:
    carried = _carried(labels[overlay.other], overlay.is_inside)
    given = np.flatnonzero(carried.given)
    tokens, first = np.unique(overlay.token[given], return_index=True)
    chosen = np.arange(len(labels))
    chosen[tokens] = len(labels) + given[first]
    return Column.concatenate([labels, carried])[chosen]


def _pooled_votes(votes: Votes, overlay: Overlay) -> Votes:
    """A source still votes once on a token: as it does in the newest copy."""
    found, polled = votes.at(overlay.other), votes.polled.copy()
    polled[overlay.token[found.polled]] = True
    labels = _carried(found.label, overlay.is_inside[found.token])
    every = Votes.joined([Votes(overlay.token[found.token], found.source, labels, polled), votes], polled)
    first = np.unique(every.token * len(every.sources) + every.source.ids, return_index=True)[1]
    return Votes(every.token[first], every.source[first], every.label[first], polled)
