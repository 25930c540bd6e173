"""What each source of votes is worth to training."""

import math
from typing import Any, NamedTuple

from emjax.data.dataset import Dataset
from emjax.display import Records
from emjax.errors import InputError
from emjax.heuristics import Heuristics, apply, settled
from emjax.training.fitting import fit


class Worth(NamedTuple):
    source: str
    score_without: float  # NaN if nothing else is left to learn from
    worth: float  # how much higher the score is with all the sources


def ablate(
    model: Any, data: Dataset, held_out: Dataset, *, heuristics: Heuristics | None = None, **options: Any
) -> Records[Worth]:
    """Train without each source of votes in turn, and score the result. The least useful source comes first.

    Args:
        held_out: labelled examples to score on.
        options: like the other arguments, those of `fit`.
    """
    if not held_out.annotated.any():
        raise InputError("the held-out data has no labels to score against")
    labels = getattr(model, "labels", None) or (options.get("settings") or {}).get("labels")
    named = settled(heuristics, data, labels)
    data, held_out = apply(named, data), apply(named, held_out)
    if not data.votes:
        raise InputError("there are no votes in the training data")

    def score(*dropped: str) -> float:
        taught, tested = (part.with_votes(part.cast_votes.without(dropped)) for part in (data, held_out))
        if not taught.votes:
            taught, tested = taught.with_votes(None), tested.with_votes(None)
        return math.nan if taught.is_plain.all() else fit(model, taught, **options).score(tested)

    whole, scores = score(), {source: score(source) for source in sorted(data.votes.sources)}
    return Records(sorted((Worth(name, own, whole - own) for name, own in scores.items()), key=lambda row: row.worth))
