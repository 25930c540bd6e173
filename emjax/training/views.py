"""What a stage sees of the data."""

import numpy as np

from emjax.data.dataset import Dataset
from emjax.tasks.rulebook import without_rules


def reweighted(data: Dataset, unlabelled_weight: float) -> Dataset:
    """With the weight of each example that has no label, vote or rule of its own multiplied."""
    return data.replace(weights=np.where(data.is_plain, unlabelled_weight, 1) * data.weights)


def supervised(data: Dataset) -> Dataset:
    """Only the examples that have a label or a rule of their own count."""
    return data.replace(weights=data.weights * ~data.replace(votes=None).is_plain)


def labelled(data: Dataset) -> Dataset:
    """Only the examples that have a label count, and they lose their own rules."""
    return supervised(without_rules(data))


def labelled_tokens(data: Dataset) -> Dataset:
    """`labelled`, with every other measurement missing, so that a generative model learns nothing from it."""
    if data.kind != "numbers" or data.annotated.all():
        return labelled(data)
    return labelled(data).replace(observations=np.where(data.annotated[:, None], data.numbers(), np.nan))


def unlabelled(data: Dataset) -> Dataset:
    """Without any label or rule of an example's own."""
    return without_rules(data.with_labels(None))


def thinned(data: Dataset, tokens: float, seed: int) -> np.ndarray:
    """Whether to keep each example, so as to have all that have labels and about this many tokens of the others."""
    is_kept = data.has_labels
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~is_kept))
    is_kept[others] = data.lengths[others].cumsum() - data.lengths[others] < tokens
    return is_kept
