"""The schemes in which labels mark spans: telling which one data is in, and rewriting it in another."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, Probabilities, annotation, is_known, mentioned
from emjax.errors import InputError

OUTSIDE = "O"
# The prefixes of a span's first, inner and last token, and of a span of one token.
PREFIXES = {"BIO": "BIIB", "IOB1": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}
OPENING, CLOSING = ("B-", "S-", "U-"), ("E-", "L-", "S-", "U-")
SPAN_PREFIXES = ("I-", "M-", *OPENING, *CLOSING)
ENOUGH_SPANS = 5  # to be sure of a scheme when labels are scattered


def of_labels(labels: Iterable[Label], iob1: bool = False) -> str:
    """The scheme that has these labels. They alone cannot tell IOB1 from BIO."""
    used = {str(label)[:2] for label in labels}
    if "M-" in used:
        return "BMES"
    return "BILOU" if used & {"L-", "U-"} else "BIOES" if used & {"E-", "S-"} else "IOB1" if iob1 else "BIO"


def apparent(data: Dataset, least: int = 1) -> str | None:
    """The scheme that the labels are in or, if they mark no span, the votes. None unless `least` spans show it.

    >>> [apparent(Dataset(["abc"], [labels.split()])) for labels in ("O B-x I-x", "O I-x B-x", "O _ S-x", "_ I-x O")]
    ['BIO', 'IOB1', 'BIOES', None]
    """
    if _marks_spans(data.annotations.values):
        return _of_moves(_counted(_neighbours(data, -1).zip(data.annotations)), least)
    if not data.votes or not _marks_spans(data.votes.label.values):
        return None
    votes, example = data.votes, np.searchsorted(data.offsets, data.votes.token, side="right")
    place = votes.source.ids.astype(np.int64) * (data.token_count + len(data) + 1) + votes.token + example
    order = np.argsort(place)
    ids = votes.label.ids[order]
    before = np.where(np.diff(place[order], prepend=-2) == 1, np.roll(ids, 1), len(votes.label.values))
    moves = Column([*votes.label.values, OUTSIDE], before).zip(Column(votes.label.values, ids))
    sources = votes.source.ids[order]
    bounds = np.flatnonzero(np.diff(sources)) + 1
    found = {_of_moves(Counter(map(moves.values.__getitem__, own.tolist())), 1) for own in np.split(moves.ids, bounds)}
    return found.pop() if len(found := found - {None}) == 1 else "BIO"


def refuse_mixed(data: Dataset) -> None:
    """Raise InputError if the files of a data set, or its dictionary, are in different schemes."""
    files, found = data.example_columns.get("file", Column.full(len(data))), {}
    if len(files.values) + bool(data.dictionary) < 2 or not _marks_spans(data.annotations.values):
        return
    for index, name in enumerate(files.values):
        part = data[files.ids == index].with_votes(None)
        is_complete = all(map(is_known, part.annotations.values))
        found.setdefault(apparent(part, 1 if is_complete else ENOUGH_SPANS), name or "the data")
    entries = Counter((None, label) for entry in (data.dictionary or {}).values() for label in entry)
    listed = _of_moves(entries, ENOUGH_SPANS)
    if listed != "BIO" or "IOB1" not in found or _only_opens(data.dictionary or {}):
        found.setdefault(listed, "the dictionary")
    if "BMES" in found and not any(str(label).startswith("I-") for label in data.label_names):
        found.pop("BIOES", None)  # spans of one or two tokens look alike in both
    if len(schemes := [scheme for scheme in found if scheme]) > 1:
        first, second = schemes[:2]
        cause = f"{found[first]} marks spans in {first}, but {found[second]} in {second}"
        raise InputError(f"{cause}; read the files with --scheme {second}")


def converted(data: Dataset, scheme: str, own: str | None = None) -> Dataset:
    """The data with its labels in a scheme. Where an unknown neighbour leaves a prefix open, the label is a set.

    Args:
        own: the scheme that the labels are in; by default the apparent one.
    """
    if not _marks_spans(data.annotations.values) or (given_in := own or apparent(data) or "BIO") == scheme:
        return data
    contexts = in_context(data)
    rewritten: list[Annotation] = []
    for index, ((before, given), after) in enumerate(contexts.values):
        options = [_rewritten(before, label, after, given_in, scheme) for label in mentioned(given)]
        if isinstance(given, Probabilities) and options != [{label} for label in given.labels]:
            raise InputError(f"{data.where_token(contexts.first(index))}: probabilities cannot be put in {scheme}")
        labels = frozenset().union(*options)
        rewritten.append(annotation(labels) if labels and not isinstance(given, Probabilities) else given)
    return data.replace(annotations=Column(rewritten, contexts.ids).map(lambda each: each))


def in_context(data: Dataset) -> Column:
    """For each token ((the annotation before it, its own), the one after it)."""
    return _neighbours(data, -1).zip(data.annotations).zip(_neighbours(data, 1))


def are_prefixed(names: Collection[str]) -> bool:
    """Whether labels other than `O` all have a span's prefix. Among classes such as M-1 and M-2, M is none."""
    used = {name[:2] if name[2:] else "" for name in names if name != OUTSIDE}
    has_lone_middles = len(names) > 1 and "M-" in used and used.isdisjoint(("B-", "E-"))
    return bool(used) and used <= set(SPAN_PREFIXES) and not has_lone_middles


def _marks_spans(annotations: Iterable[Annotation]) -> bool:
    return are_prefixed({str(label) for each in annotations for label in mentioned(each)})


def _only_opens(dictionary: Mapping[str, frozenset]) -> bool:
    """Whether a word must have a B label, as hardly any must in IOB1."""
    return any(all(str(label).startswith("B-") for label in entry) for entry in dictionary.values())


def _neighbours(data: Dataset, step: int) -> Column:
    """The annotation of the token before (-1) or after (1) each. Beyond an example's edge it is `O`."""
    ids, lengths = np.roll(data.annotations.ids, -step), data.lengths
    ids[(data.offsets[:-1] if step < 0 else data.offsets[1:] - 1)[lengths > 0]] = len(data.annotations.values)
    return Column([*data.annotations.values, OUTSIDE], ids)


def _counted(moves: Column) -> dict[tuple[Any, Any], int]:
    counts: Counter[tuple[Any, Any]] = Counter()
    for move, count in zip(moves.values, moves.counts().tolist(), strict=True):
        counts[move] += count
    return counts


def _of_moves(moves: Mapping[tuple[Any, Any], int], least: int) -> str | None:
    """The scheme that most of the telling moves (previous, label) point to."""
    signs: Counter[str] = Counter(BIO=0)  # which wins a tie
    with_ends = "BMES" if any(str(label).startswith("M-") for _, label in moves) else "BIOES"
    for (before, label), count in moves.items():
        prefix, touches = label[:2] if isinstance(label, str) else "", _are_alike(before, label)
        if prefix in CLOSING:
            signs[with_ends if prefix in ("E-", "S-") else "BILOU"] += 2 * count  # it outweighs its span's B
        elif prefix == "B-" and not touches:
            signs["BIO"] += count
        elif prefix == "I-" and touches is False:
            signs["IOB1"] += count
    return next((scheme for scheme, count in signs.most_common(1) if count >= least), None)


def _are_alike(one: Annotation, other: Annotation) -> bool | None:
    """Whether two annotations have one span type; None if that is not known."""
    first, second = ({str(label)[2:] for label in mentioned(each)} for each in (one, other))
    if first and second and first.isdisjoint(second):
        return False
    return True if len(first) == 1 and first == second else None


def _rewritten(before: Annotation, label: Any, after: Annotation, own: str, scheme: str) -> set[str]:
    """Every label that this one may be in another scheme."""
    if label == OUTSIDE:
        return {label}
    either, marks_ends = (False, True), own not in ("BIO", "IOB1")
    touches = either if (alike := _are_alike(before, label)) is None else (alike,)
    if marks_ends:
        closes = [label.startswith(CLOSING)]
    elif (goes_on := _are_alike(label, after)) is False:
        closes = [True]
    else:
        closes = [str(each).startswith(OPENING) for each in mentioned(after)] if goes_on else list(either)
    labels = set()
    for is_touching, is_last in product(touches, closes):
        is_first = label.startswith(OPENING) or (not is_touching and (own == "IOB1" or len(touches) == 1))
        prefix = PREFIXES[scheme][(3 if is_last else 0) if is_first else (2 if is_last else 1)]
        labels.add(("I" if scheme == "IOB1" and not is_touching else prefix) + label[1:])
    return labels
