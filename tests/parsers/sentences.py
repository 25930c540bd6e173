"""A synthetic treebank of short sentences, and sums over all their trees."""

import functools

import numpy as np

from emjax.data.parsing import treebank
from tests.structures.trees import all_trees

WORDS = {"DET": ["the", "a"], "ADJ": ["old", "red"], "NOUN": ["dog", "cat", "yak"], "VERB": ["sees", "runs"]}
PATTERNS = [
    ("DET NOUN VERB", [2, 3, 0]),
    ("NOUN VERB NOUN", [2, 0, 2]),
    ("DET ADJ NOUN VERB", [3, 3, 4, 0]),
    ("NOUN VERB DET NOUN", [2, 0, 4, 2]),
    ("ADJ NOUN VERB ADJ NOUN", [2, 3, 0, 5, 3]),
    ("VERB", [0]),
]


def sentences(count, seed=0):
    """Words, tags and heads."""
    random, patterns = np.random.default_rng(seed), [PATTERNS[number % len(PATTERNS)] for number in range(count)]
    tags = [pattern.split() for pattern, _ in patterns]
    return [[str(random.choice(WORDS[tag])) for tag in row] for row in tags], tags, [heads for _, heads in patterns]


def gold(count=30, seed=0):
    return treebank(*sentences(count, seed))


def partial(count=30, share=0.5):
    random = np.random.default_rng(1)
    words, tags, heads = sentences(count)
    return treebank(words, tags, [[head if random.random() < share else None for head in row] for row in heads])


def fits(heads, given):
    return all(want is None or head in np.atleast_1d(want) for head, want in zip(heads, given, strict=True))


@functools.cache
def trees_of(length, projective=True):
    return np.array(all_trees(length, projective))


def story(tags, heads):
    """The events of the valence model that generate a tree, each as (table, index)."""
    for word, tag in enumerate(tags):
        if heads[word] == 0:
            yield "root", (tag,)
        for side, others in enumerate([range(word), range(word + 1, len(tags))]):
            dependents = [other for other in others if heads[other] == word + 1]
            for taken, dependent in enumerate(dependents):
                yield "decide", (tag, side, min(taken, 1), 1)
                yield "attach", (tag, side, tags[dependent])
            yield "decide", (tag, side, min(len(dependents), 1), 0)
