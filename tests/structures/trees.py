"""Drawn trees, and their enumeration."""

import functools
import itertools

import numpy as np
from hypothesis import strategies as st

from emjax.structures.trees import ProjectiveTree
from tests.laws import Enumerated

WORDS = 5


def random_tree(kind, random, words=WORDS, length=None, scale=1, forbidden=0, valence=False, dtype="float32"):
    """Everything that should be ignored is NaN."""
    length = words if length is None else length

    def scores(*shape, forbidden):
        values = np.where(random.random(shape) < forbidden, -np.inf, scale * random.normal(size=shape)).astype(dtype)
        values[length:] = np.nan
        return values

    unary = scores(words, words + 1, forbidden=forbidden)
    unary[:, length + 1 :] = unary[np.arange(words), np.arange(words) + 1] = np.nan
    parts = {name: scores(words, 2, 2, forbidden=forbidden / 5) for name in ("stop", "go") if valence}
    return kind(unary, length, **parts)


@st.composite
def trees(draw, kind, **options):
    """Shapes are fixed, so that each test compiles once."""
    return random_tree(
        kind,
        np.random.default_rng(draw(st.integers(0, 2**32))),
        length=draw(st.sampled_from([WORDS, WORDS, 4, 3, 2, 1, 0])),
        scale=draw(st.sampled_from([1, 10, 50, 300])),
        forbidden=draw(st.sampled_from([0, 0.15, 0.4, 0.6])),
        **options,
    )


def is_tree(heads, projective):
    """By the definitions: one root, no cycle, and a head dominates every word between it and its dependent."""
    ancestors = {}
    for word in range(1, len(heads) + 1):
        path = [word]
        while path[-1] != 0:
            if heads[path[-1] - 1] in path:
                return False
            path.append(heads[path[-1] - 1])
        ancestors[word] = path
    dominates = (
        head in ancestors[between]
        for word, head in enumerate(heads, 1)
        for between in range(min(word, head) + 1, max(word, head))
    )
    return list(heads).count(0) <= 1 and (not projective or all(dominates))


@functools.cache
def all_trees(length, projective):
    return [heads for heads in itertools.product(range(length + 1), repeat=length) if is_tree(heads, projective)]


def decisions(heads):
    """The generative story of the valence model, as (part, word, side, valence)."""
    for word in range(len(heads)):
        for side, others in enumerate([heads[:word], heads[word + 1 :]]):
            dependents = list(others).count(word + 1)
            yield from (("go", word, side, min(taken, 1)) for taken in range(dependents))
            yield "stop", word, side, min(dependents, 1)


def score_of(tree, heads):
    total = sum(float(tree.unary[word, head]) for word, head in enumerate(heads))
    if getattr(tree, "stop", None) is not None:
        total += sum(float(getattr(tree, part)[tuple(index)]) for part, *index in decisions(heads))
    return total


class EnumeratedTrees(Enumerated):
    def __init__(self, tree):
        labellings = all_trees(int(tree.length), isinstance(tree, ProjectiveTree))
        super().__init__(labellings, [score_of(tree, heads) for heads in labellings])
        self.largest_arc = np.abs(tree.unary[np.isfinite(tree.unary)]).max(initial=0)

    def tolerance(self, dtype):
        """When few trees are allowed, large parts can cancel to a small score."""
        return max(super().tolerance(dtype), 10 * np.finfo(dtype).eps * self.largest_arc)


def decision_counts(tree, truth):
    counts = {part: np.zeros((len(tree.unary), 2, 2)) for part in ("stop", "go")}
    for heads, probability in zip(truth.labellings, truth.probabilities, strict=True):
        for part, *index in decisions(heads):
            counts[part][tuple(index)] += probability
    return counts
