"""Labels that mark spans, in BIO and its relatives: finding the spans, telling the scheme, and rewriting in another."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Label, Probabilities, annotation, is_known, mentioned
from emjax.data.words import neighbours
from emjax.errors import InputError

Tag = tuple[str, str]  # a prefix and a span type

OUTSIDE = "O"
EDGE: Tag = (OUTSIDE, "")  # what lies beyond an example's ends
# The prefixes of a span's first, inner and last token, and of a span of one token.
PREFIXES = {"BIO": "BIIB", "IOB1": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}
OPENING, CLOSING = "BSU", "ESLU"
SPAN_PREFIXES = {f"{prefix}-" for prefixes in PREFIXES.values() for prefix in prefixes}
PREFIXED = re.compile(r"[BIMESLU][-_].+")  # as scorers read labels
ENOUGH_SPANS = 5  # to be sure of a scheme when labels are scattered


def parse(labels: Sequence[Label]) -> list[Tag] | None:
    """Each label's prefix and span type, or None if the labels do not mark spans."""
    names = [str(label) for label in labels]
    if set(names) <= {"B", "I", OUTSIDE} and {"B", "I"} <= set(names):
        return list(map(_tag, names))
    return list(map(_tag, names)) if are_prefixed(names) else None


def are_prefixed(names: Collection[str]) -> bool:
    """Whether labels other than `O` all have a span's prefix. Among classes such as M-1 and M-2, M is none."""
    used = {name[:2] if name[2:] else "" for name in names if name != OUTSIDE}
    has_lone_middles = len(names) > 1 and "M-" in used and used.isdisjoint(("B-", "E-"))
    return bool(used) and used <= SPAN_PREFIXES and not has_lone_middles


def with_prefixes(names: Collection[str]) -> dict[str, str]:
    """For each label without a prefix, such as `author`, the span label that makes each run of it a span."""
    are_bare_prefixes = "B" in names and set(names) <= set("BIMESLUO")
    fields = () if are_bare_prefixes else (name for name in names if name != OUTSIDE and not PREFIXED.fullmatch(name))
    return {name: f"I-{name}" for name in fields}


def find(labels: Sequence[Label]) -> set[tuple[int, int, str]]:
    """The spans (start, end, type) of one example, as conlleval reads them: a stray I opens a span."""
    spans, start, previous = set(), 0, EDGE
    for position, tag in enumerate(map(_tag, [*labels, OUTSIDE])):
        if _are_apart(previous, tag):
            if previous[1]:
                spans.add((start, position, previous[1]))
            start = position
        previous = tag
    return spans


def marked(labels: Sequence[Label], names: Sequence[Label]) -> list[tuple[int, int, str]]:
    """The spans of one example, in order. Where the model's `names` have no prefixes, each run of a label is one."""
    return sorted(find(labels if parse(names) else [label if label == OUTSIDE else f"I-{label}" for label in labels]))


def allowed_transitions(labels: Sequence[Label], data: Dataset) -> np.ndarray | None:
    """Which label may follow which in well-formed spans. The last row and column stand for the example's edges.

    The scheme is the first that the data's labels obey: BIOES if it has such labels, else BIO, else IOB1.
    """
    if (tags := parse(labels)) is None:
        return None
    refuse_mixed(data)
    schemes, edged = ["BIOES"] if any(tag[0] in CLOSING + "M" for tag in tags) else ["BIO", "IOB1"], [*tags, EDGE]
    tables = [np.array([[_may_follow(each, before, tag) for tag in edged] for before in edged]) for each in schemes]

    evidence = data.evidence(labels)
    path = np.insert(evidence.known[evidence.row], data.offsets, len(tags))
    faults = [np.flatnonzero(~table[path[:-1], path[1:]] & (path[:-1] >= 0) & (path[1:] >= 0)) for table in tables]
    # IOB1 wins a tie only if the votes are in it, or if BIO would rule out a type that has no B label.
    bio_suffices = all(("B", kind) in tags for prefix, kind in tags if prefix == "I")
    bio_suffices &= not data.votes or apparent_scheme(data) != "IOB1"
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
    if any(prefix not in OUTSIDE + PREFIXES[scheme] for own in tags for prefix, _ in own):
        return False
    edged, path = [*tags, [EDGE]], np.insert(data.annotations.ids, data.offsets, len(tags))
    pairs = Column(edged, path[:-1]).zip(Column(edged, path[1:])).values
    return all(any(_may_follow(scheme, *each) for each in product(*pair)) for pair in pairs if all(pair))


def scheme_of(labels: Iterable[Label], iob1: bool = False) -> str:
    """The scheme that has these labels. They alone cannot tell IOB1 from BIO."""
    used = {str(label)[:2] for label in labels}
    if "M-" in used:
        return "BMES"
    return "BILOU" if used & {"L-", "U-"} else "BIOES" if used & {"E-", "S-"} else "IOB1" if iob1 else "BIO"


def apparent_scheme(data: Dataset, least: int = 1) -> str | None:
    """The scheme that the labels are in or, if they mark no span, the votes. None unless `least` spans show it.

    >>> labellings = "O B-x I-x", "O I-x B-x", "O _ S-x", "_ I-x O"
    >>> [apparent_scheme(Dataset(["abc"], [labels.split()])) for labels in labellings]
    ['BIO', 'IOB1', 'BIOES', None]
    """
    if _marks_spans(data.annotations.values):
        pairs = _neighbours(data, -1).zip(data.annotations)
        return _scheme_of_pairs(zip(pairs.values, pairs.counts().tolist(), strict=True), least)
    if not data.votes or not _marks_spans(data.votes.label.values):
        return None
    votes, example = data.votes, np.searchsorted(data.offsets, data.votes.token, side="right")
    place = votes.source.ids.astype(np.int64) * (data.token_count + len(data) + 1) + votes.token + example
    order = np.argsort(place)
    ids = votes.label.ids[order]
    before = np.where(np.diff(place[order], prepend=-2) == 1, np.roll(ids, 1), len(votes.label.values))
    pairs = Column([*votes.label.values, OUTSIDE], before).zip(Column(votes.label.values, ids))
    by_source = np.split(pairs.ids, np.flatnonzero(np.diff(votes.source.ids[order])) + 1)
    found = {_scheme_of_pairs(Counter(map(pairs.values.__getitem__, own.tolist())).items(), 1) for own in by_source}
    return found.pop() if len(found := found - {None}) == 1 else "BIO"


def refuse_mixed(data: Dataset) -> None:
    """Raise InputError if the files of a data set, or its dictionary, are in different schemes."""
    files, found = data.example_columns.get("file", Column.full(len(data))), {}
    if len(files.values) + bool(data.dictionary) < 2 or not _marks_spans(data.annotations.values):
        return
    for index, name in enumerate(files.values):
        part = data[files.ids == index].with_votes(None)
        is_complete = all(map(is_known, part.annotations.values))
        found.setdefault(apparent_scheme(part, 1 if is_complete else ENOUGH_SPANS), name or "the data")
    entries = Counter((None, label) for entry in (data.dictionary or {}).values() for label in entry)
    listed = _scheme_of_pairs(entries.items(), ENOUGH_SPANS)
    # In IOB1 hardly any word must have a B label.
    must_open = any(all(str(label).startswith("B-") for label in entry) for entry in (data.dictionary or {}).values())
    if listed != "BIO" or "IOB1" not in found or must_open:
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
    if not _marks_spans(data.annotations.values) or (given_in := own or apparent_scheme(data) or "BIO") == scheme:
        return data

    def rewritten(context: tuple[tuple[Annotation, Annotation], Annotation]) -> Annotation:
        (before, given), after = context
        options = [_rewritten(before, label, after, given_in, scheme) for label in mentioned(given)]
        if not isinstance(given, Probabilities):
            return annotation(frozenset().union(*options) or given)
        if options != [{label} for label in given.labels]:
            raise ValueError(f"probabilities cannot be put in {scheme}")
        return given

    return data.replace(annotations=_in_context(data).checked(rewritten, data.where_token))


def well_formed(data: Dataset) -> Dataset:
    """The data with ill-formed span labels read as conlleval reads them, and a warning that counts those.

    Each file is taken to be in the scheme that needs the fewest changes, so IOB1 stays IOB1.
    """
    names = _names(data)
    if parse(names) is None or obeys(data, own := scheme_of(names)):
        return data
    contexts, files = _in_context(data), data.example_columns.get("file", Column.full(len(data)))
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
    if not 0 < 2 * len(changed) <= in_spans.sum():  # more than half are no slips, and `allowed_transitions` names one
        return data
    mended = Column.concatenate(readings)[chosen * len(tokens) + tokens]
    old, new = (labels[changed[:1]].values[0] for labels in (given, mended))
    count = f"{len(changed):,} ill-formed span label(s) are read as conlleval does"
    warnings.warn(f"{data.where_token(changed[0])}: {old} is read as {new}; {count}", stacklevel=2)
    return data.replace(annotations=mended)


def in_terms_of(data: Dataset, labels: Sequence[Label], scheme: str | None) -> Dataset:
    """The data with its labels as a model has them: as spans in its scheme or, if it has none, as fields."""
    names, own = _names(data), set(map(str, labels))
    if scheme is None:
        are_fields = are_prefixed(names) and not parse(labels) and any(name[2:] in own for name in names)
        return _renamed(data, {name: name[2:] for name in names if name != OUTSIDE}) if are_fields else data
    if not parse(names) and any(kind in names for _, kind in parse(labels) or ()):
        return converted(_renamed(data, with_prefixes(names)), scheme, own="IOB1")
    return data if obeys(data, scheme) else converted(well_formed(data), scheme)


def _may_follow(scheme: str, previous: Tag, tag: Tag) -> bool:
    if scheme in ("BIO", "IOB1"):
        return tag[0] != ("I" if scheme == "BIO" else "B") or previous[1] == tag[1]
    is_open, goes_on = previous[0] in "BIM", tag[0] in "IMEL"
    return is_open == goes_on and (not goes_on or previous[1] == tag[1])


def _prefix(scheme: str, is_first: bool, is_last: bool, may_touch: bool) -> str:
    """That of a token in a span. IOB1 has a B only where the token before is of the same type."""
    if scheme == "IOB1" and not may_touch:
        return "I"
    first, inner, last, only = tuple(PREFIXES[scheme])
    return (only if is_last else first) if is_first else (last if is_last else inner)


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


def _are_alike(one: Annotation, other: Annotation) -> bool | None:
    """Whether two annotations have one span type; None if that is not known."""
    first, second = ({str(label)[2:] for label in mentioned(each)} for each in (one, other))
    if first and second and first.isdisjoint(second):
        return False
    return True if len(first) == 1 and first == second else None


def _marks_spans(annotations: Iterable[Annotation]) -> bool:
    return are_prefixed({str(label) for each in annotations for label in mentioned(each)})


def _neighbours(data: Dataset, step: int) -> Column:
    """The annotation of the token before (-1) or after (1) each. Beyond an example's edge it is `O`."""
    ids = neighbours(data.annotations.ids, data.offsets, step, edge=len(data.annotations.values))
    return Column([*data.annotations.values, OUTSIDE], ids)


def _in_context(data: Dataset) -> Column:
    """For each token ((the annotation before it, its own), the one after it)."""
    return _neighbours(data, -1).zip(data.annotations).zip(_neighbours(data, 1))


def _scheme_of_pairs(counted: Iterable[tuple[tuple[Any, Any], int]], least: int) -> str | None:
    """The scheme that most of the telling pairs (previous, label) point to. Each comes with its count."""
    signs: Counter[str] = Counter(BIO=0)  # which wins a tie
    counts = list(counted)
    with_ends = "BMES" if any(str(label).startswith("M-") for (_, label), _ in counts) else "BIOES"
    for (before, label), times in counts:
        prefix = label[0] if isinstance(label, str) and label[:2] in SPAN_PREFIXES else OUTSIDE
        touches = _are_alike(before, label)
        if prefix in CLOSING:
            signs[with_ends if prefix in "ES" else "BILOU"] += 2 * times  # it outweighs its span's B
        elif prefix == "B" and not touches:
            signs["BIO"] += times
        elif prefix == "I" and touches is False:
            signs["IOB1"] += times
    return next((scheme for scheme, count in signs.most_common(1) if count >= least), None)


def _rewritten(before: Annotation, label: Any, after: Annotation, own: str, scheme: str) -> set[str]:
    """Every label that this one may be in another scheme."""
    if label == OUTSIDE:
        return {label}
    either, marks_ends = (False, True), own not in ("BIO", "IOB1")
    touches = either if (alike := _are_alike(before, label)) is None else (alike,)
    if marks_ends:
        closes = [label[0] in CLOSING]
    elif (goes_on := _are_alike(label, after)) is False:
        closes = [True]
    else:
        closes = [prefix in OPENING for prefix, _ in _tags(after)] if goes_on else list(either)
    labels = set()
    for is_touching, is_last in product(touches, closes):
        is_first = label[0] in OPENING or (not is_touching and (own == "IOB1" or len(touches) == 1))
        labels.add(_prefix(scheme, is_first, is_last, is_touching) + label[1:])
    return labels


def _mended(before: Annotation, given: Annotation, after: Annotation, scheme: str) -> Annotation:
    """A label with the prefix that its neighbours call for, as far as they are known."""
    if not is_known(given) or given == OUTSIDE:
        return given
    (tag,), previous, following = _tags(given), _tags(before), _tags(after)
    opens = all(_are_apart(each, tag) for each in previous) if previous else tag[0] in OPENING
    closes = all(_are_apart(tag, each) for each in following) if following else tag[0] in CLOSING
    may_touch = not previous or any(kind == tag[1] for _, kind in previous)
    return _prefix(scheme, opens, closes, may_touch) + str(given)[1:]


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
