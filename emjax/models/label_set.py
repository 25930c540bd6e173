"""Which labels a model has."""

import warnings
from collections.abc import Sequence

from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.labels import Label, distinct_labels, in_order
from emjax.errors import InputError, unknown_name


def choose(data: Dataset, given: Sequence[Label] | None, states: int | None) -> Sequence[Label]:
    """The given labels, or those in the data. Span labels imply `O`."""
    labels = _found(data, states) if given is None else distinct_labels(given)
    names = list(map(str, labels))
    for word, entry in (data.dictionary or {}).items() if given is not None else ():
        if strange := sorted(set(map(str, entry)).difference(names)):
            raise InputError(f"dictionary entry {word!r}: {unknown_name('label', strange[0], names)}")
    strays = [name for name in names if name != spans.OUTSIDE and not spans.parse([name])]
    if strays and len(names) > 2 * len(strays) + 1:
        warnings.warn(f"the labels would mark spans but for {strays[0]!r}, so they are plain tags", stacklevel=2)
    return [*labels, spans.OUTSIDE] if spans.parse(labels) and spans.OUTSIDE not in labels else labels


def _found(data: Dataset, states: int | None) -> Sequence[Label]:
    labels = data.label_names
    tags = spans.parse(labels) or []
    if both := [label for label in labels if f"B-{label}" in labels]:
        if any(both[0] in entry for entry in (data.dictionary or {}).values()):
            cause = f"the dictionary has the label {both[0]}, but the data marks spans, as with B-{both[0]}"
            raise InputError(
                f"{cause}; give a list of names as --gazetteer, or as emjax.heuristics.Gazetteer.read(path)"
            )
        raise InputError(f"both {both[0]} and B-{both[0]} occur; all sources of labels must mark spans, or none")
    prefixes = spans.PREFIXES[spans.scheme_of(labels)]
    first, last = prefixes[0], prefixes[2]
    if last != "I" or first in dict(tags):  # a span of several tokens must be able to begin and to end
        ends = (f"{end}-{kind}" for prefix, kind in tags if prefix in "BIMEL" for end in {first, last} - {"I"})
        labels = labels if "B" in labels else in_order([*labels, *ends])
    if "kinds" in data.example_columns:
        kinds = frozenset().union(*filter(None, data.example_columns["kinds"].values))
        if tags:
            kinds = frozenset(f"{prefix}-{kind}" for kind in kinds - set(labels) for prefix in prefixes)
        labels = in_order([*(labels or [spans.OUTSIDE]), *kinds])
    if states is not None and all(isinstance(label, int) for label in labels):
        return range(states)
    if not labels:
        raise InputError("the data has no labels, so give the number of states or the names of the labels")
    return in_order([*labels, spans.OUTSIDE]) if tags else labels
