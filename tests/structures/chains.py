"""Drawn chains, and their enumeration."""

import itertools

import numpy as np
from hypothesis import strategies as st

from emjax.structures import Chain
from tests.laws import Enumerated

STEPS, STATES = 5, 3


@st.composite
def chains(draw, transitions="shared", dtype="float32", kernel="fast"):
    """Shapes are fixed, so that each test compiles once; lengths vary, and the padding is NaN."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    scale, forbidden = draw(st.sampled_from([1, 10, 50, 300])), draw(st.sampled_from([0, 0.15, 0.4]))
    length = draw(st.sampled_from([STEPS, 4, 3, 2, 1, 0]))

    def scores(*shape):
        return np.where(random.random(shape) < forbidden, -np.inf, scale * random.normal(size=shape)).astype(dtype)

    matrices = {"shared": (), "per-step": (STEPS - 1,), "bank": (2,), "large bank": (12,)}[transitions]
    unary, transition = scores(STEPS, STATES), scores(*matrices, STATES, STATES)
    unary[length:] = np.nan
    if transitions == "per-step":
        transition[max(length - 1, 0) :] = np.nan
    index = random.integers(len(transition), size=STEPS - 1) if "bank" in transitions else None
    return Chain(unary, transition, scores(STATES), scores(STATES), length, transition_index=index, kernel=kernel)


def matrix_at(chain, step):
    """The index into `chain.transition` of the matrix after a step."""
    if np.ndim(chain.transition) == 2:
        return ()
    return (step if chain.transition_index is None else int(chain.transition_index[step]),)


def enumerate_chain(chain):
    unary, transition = np.asarray(chain.unary, float), np.asarray(chain.transition, float)
    length = len(unary) if chain.length is None else int(chain.length)

    def score(labels):
        total = sum(unary[t, label] for t, label in enumerate(labels))
        total += sum(transition[(*matrix_at(chain, t), *pair)] for t, pair in enumerate(itertools.pairwise(labels)))
        for edge, position in ((chain.start, 0), (chain.end, -1)):
            total += float(edge[labels[position]]) if labels and edge is not None else 0
        return total

    labellings = list(itertools.product(range(unary.shape[1]), repeat=length))
    return Enumerated(labellings, [score(labels) for labels in labellings])


def transition_counts(chain, truth):
    counts = np.zeros(np.shape(chain.transition))
    for labels, probability in zip(truth.labellings, truth.probabilities, strict=True):
        for step, pair in enumerate(itertools.pairwise(labels)):
            counts[(*matrix_at(chain, step), *pair)] += probability
    return counts
