"""Labels that mark spans: BIO and its relatives."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import product, starmap

import numpy as np

from emjax.data import schemes
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, Probabilities, annotation, is_known, mentioned
from emjax.data.schemes import OUTSIDE
from emjax.errors import InputError

Tag = tuple[str, str]  # a prefix and a span type; the edges of an example count as outside
OPENING, CLOSING = "BSU", "ESLU"
PREFIXED = re.compile(r"[BIMESLU][-_].+")  # as scorers read labels


def _bio(previous: Tag, tag: Tag) -> bool:
    return tag[0] != "I" or previous[1] == tag[1]


def _iob1(previous: Tag, tag: Tag) -> bool:
    return tag[0] != "B" or previous[1] == tag[1]


def _bioes(previous: Tag, tag: Tag) -> bool:
    is_open, goes_on = previous[0] in "BIM", tag[0] in "IMEL"
    return is_open == goes_on and (not goes_on or previous[1] == tag[1])


def parse(labels: Sequence[Label]) -> list[Tag] | None:
    """Each label's prefix and span type, or None if the labels do not mark spans."""
    names = [str(label) for label in labels]
    if set(names) <= {"B", "I", OUTSIDE} and {"B", "I"} <= set(names):
        return list(map(_tag, names))
    return list(map(_tag, names)) if schemes.are_prefixed(names) else None


def allowed_moves(labels: Sequence[Label], data: Dataset) -> np.ndarray | None:
    """Which label may follow which in well-formed spans. The last row and column stand for the example's edges.

    The scheme is the first that the data's labels obey: BIOES if it has such labels, else BIO, else IOB1.
    """
    if (tags := parse(labels)) is None:
        return None
    schemes.refuse_mixed(data)
    laws: list[Callable[[Tag, Tag], bool]] = [_bioes] if any(tag[0] in CLOSING + "M" for tag in tags) else [_bio, _iob1]
    edged = [*tags, (OUTSIDE, "")]
    tables = [np.array([[law(previous, tag) for tag in edged] for previous in edged]) for law in laws]

    evidence = data.evidence(labels)
    path = np.insert(evidence.known[evidence.row], data.offsets, len(tags))
    faults = [np.flatnonzero(~table[path[:-1], path[1:]] & (path[:-1] >= 0) & (path[1:] >= 0)) for table in tables]
    # IOB1 wins a tie only if the votes are in it, or if BIO would rule out a type that has no B label.
    bio_suffices = all(("B", kind) in tags for prefix, kind in tags if prefix == "I")
    bio_suffices &= not data.votes or schemes.apparent(data) != "IOB1"
    nearest = min(range(len(tables)), key=lambda scheme: (len(faults[scheme]), scheme if bio_suffices else -scheme))
    if len(wrong := faults[nearest]):
        names = [*labels, "the edge of the example"]
        previous, following = names[path[wrong[0]]], names[path[wrong[0] + 1]]
        edges = np.searchsorted(data.offsets + np.arange(len(data.offsets)), wrong[0] + 1, side="right")
        raise InputError(f"{data.where_token(wrong[0] + 1 - edges)}: {following} cannot follow {previous} in a span")
    return tables[nearest]


def obeys(data: Dataset, scheme: str) -> bool:
    """Whether the data's labels, as far as they are known, are well formed in this scheme."""
    tags = list(map(_tags, data.annotations.values))
    if any(prefix not in OUTSIDE + schemes.PREFIXES[scheme] for own in tags for prefix, _ in own):
        return False
    law, edged = {"BIO": _bio, "IOB1": _iob1}.get(scheme, _bioes), [*tags, [(OUTSIDE, "")]]
    path = np.insert(data.annotations.ids, data.offsets, len(tags))
    moves = Column(edged, path[:-1]).zip(Column(edged, path[1:])).values
    return all(any(starmap(law, product(before, after))) for before, after in moves if before and after)


def well_formed(data: Dataset) -> Dataset:
    """The data with ill-formed span labels read as conlleval reads them, and a warning that counts those.

    Each file is taken to be in the scheme that needs the fewest changes, so IOB1 stays IOB1.
    """
    names = _names(data)
    if parse(names) is None or obeys(data, own := schemes.of_labels(names)):
        return data
    contexts, files = schemes.in_context(data), data.example_columns.get("file", Column.full(len(data)))
    given, file = data.annotations, np.repeat(files.ids, data.lengths)
    readings = [
        Column([_mended(before, label, after, scheme) for (before, label), after in contexts.values], contexts.ids)
        for scheme in (own, "BIO", "IOB1")
    ]
    changes = np.array([given.zip(reading).array(lambda pair: pair[0] != pair[1], bool) for reading in readings])
    chosen = np.argmin([np.bincount(file, changed) for changed in changes], axis=0)[file]
    tokens = np.arange(data.token_count)
    changed = np.flatnonzero(changes[chosen, tokens])
    in_spans = given.array(lambda each: each not in (None, OUTSIDE), bool)
    if not 0 < 2 * len(changed) <= in_spans.sum():  # more than half are no slips, and `allowed_moves` names one
        return data
    mended = Column.concatenate(readings)[chosen * len(tokens) + tokens]
    old, new = (labels[changed[:1]].values[0] for labels in (given, mended))
    count = f"{len(changed):,} ill-formed span label(s) are read as conlleval does"
    warnings.warn(f"{data.where_token(changed[0])}: {old} is read as {new}; {count}", stacklevel=2)
    return data.replace(annotations=mended)


def in_terms_of(data: Dataset, labels: Sequence[Label], scheme: str | None) -> Dataset:
    """The data with its labels as a model has them: as spans in its scheme or, if it has none, as plain fields."""
    names, own = _names(data), set(map(str, labels))
    if scheme is None:
        are_fields = schemes.are_prefixed(names) and not parse(labels) and any(name[2:] in own for name in names)
        return _renamed(data, {name: name[2:] for name in names if name != OUTSIDE}) if are_fields else data
    if not parse(names) and any(kind in names for _, kind in parse(labels) or ()):
        return schemes.converted(_renamed(data, with_prefixes(names)), scheme, own="IOB1")
    return data if obeys(data, scheme) else schemes.converted(well_formed(data), scheme)


def with_prefixes(names: Collection[str]) -> dict[str, str]:
    """For each plain label such as `author`, the span label that makes each run of it a span."""
    are_bare_prefixes = "B" in names and set(names) <= set("BIMESLUO")
    plain = () if are_bare_prefixes else (name for name in names if name != OUTSIDE and not PREFIXED.fullmatch(name))
    return {name: f"I-{name}" for name in plain}


def find(labels: Sequence[Label]) -> set[tuple[int, int, str]]:
    """The spans (start, end, type) of one example, as conlleval reads them: a stray I opens a span."""
    spans, start, previous = set(), 0, (OUTSIDE, "")
    for position, tag in enumerate(map(_tag, [*labels, OUTSIDE])):
        if _are_apart(previous, tag):
            if previous[1]:
                spans.add((start, position, previous[1]))
            start = position
        previous = tag
    return spans


def _tag(label: Label) -> Tag:
    name = str(label)
    return name[0], "" if name == OUTSIDE else name[2:] or "span"


def _tags(given: Annotation) -> list[Tag]:
    return list(map(_tag, mentioned(given)))


def _names(data: Dataset) -> list[str]:
    """The labels that the annotations mention."""
    return list({str(label) for given in data.annotations.values for label in mentioned(given)})


def _are_apart(previous: Tag, tag: Tag) -> bool:
    return previous[0] in CLOSING or tag[0] in OPENING or tag[1] != previous[1]


def _mended(before: Annotation, given: Annotation, after: Annotation, scheme: str) -> Annotation:
    """A label with the prefix that its neighbours call for, as far as they are known."""
    if not is_known(given) or given == OUTSIDE:
        return given
    (tag,), previous, following = _tags(given), _tags(before), _tags(after)
    opens = all(_are_apart(each, tag) for each in previous) if previous else tag[0] in OPENING
    closes = all(_are_apart(tag, each) for each in following) if following else tag[0] in CLOSING
    prefix = schemes.PREFIXES[scheme][(3 if closes else 0) if opens else (2 if closes else 1)]
    if scheme == "IOB1" and previous and all(kind != tag[1] for _, kind in previous):
        prefix = "I"
    return prefix + str(given)[1:]


def _renamed(data: Dataset, new_names: Mapping[str, str]) -> Dataset:
    def renamed(given: Annotation) -> Annotation:
        labels = [new_names.get(str(label), label) for label in mentioned(given)]
        if not isinstance(given, Probabilities):
            return annotation(labels or None)
        shares: dict[Label, float] = dict.fromkeys(labels, 0)
        for label, share in zip(labels, given.values, strict=True):
            shares[label] = min(shares[label] + share, 1)
        return annotation(shares)

    return data.replace(annotations=data.annotations.map(renamed))
