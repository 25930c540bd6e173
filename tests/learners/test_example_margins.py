"""The latent SVM keeps a margin between the labellings that keep an example's rule and those that break it."""

import itertools

import jax
import numpy as np
from numpy.testing import assert_allclose

import emjax
from emjax import constraints as C
from emjax import learners

RANDOM = np.random.default_rng(0)
IS_WHEEL = RANDOM.random((200, 4)) < 0.15
BAGS = emjax.Dataset(
    (5 * IS_WHEEL + RANDOM.normal(size=IS_WHEEL.shape))[..., None], example_labels=IS_WHEEL.any(1).tolist()
)


def indirect(has_wheel):
    return C.contains("wheel") if has_wheel else ~C.contains("wheel")


def test_bags_are_learned_and_the_objective_is_that_of_yu_and_joachims():
    model, seen = emjax.CRF(labels=["other", "wheel"], ordered=False), []
    learner = learners.latent_svm(learners.FullBatch())
    fitted = emjax.fit(model, BAGS, indirect=indirect, learner=learner, callback=seen.append)
    assert np.mean((np.array(fitted.predict(BAGS)) == "wheel").any(1) == IS_WHEEL.any(1)) >= 0.98

    params, labellings = seen[0].params, np.array(list(itertools.product([0, 1], repeat=4)))
    unary = (fitted.model.encode(BAGS) @ params.encoder + params.bias).reshape(200, 4, 2)
    scores, is_wrong = unary[:, np.arange(4), labellings].sum(-1), labellings.any(1) != IS_WHEEL.any(1)[:, None]
    hinges = (scores + is_wrong).max(1) - np.where(is_wrong, -np.inf, scores).max(1)
    penalty = 0.1 * sum((leaf**2).sum() for leaf in jax.tree.leaves(params))
    assert_allclose(fitted.history[1].objective, -hinges.sum() - penalty, rtol=1e-4)


def test_kinds_give_a_margin_too():
    kinds = [["a"], ["b"], ["a", "b"], []] * 5
    texts = [["the", *names, "end"] for names in kinds]
    fitted = emjax.fit(emjax.CRF(), emjax.Dataset(texts, kinds=kinds), learner="latent-svm")
    for own, ranked in zip(kinds[:4], fitted.top_k(texts[:4], 81), strict=False):
        keeps = [sorted(set(labels) - {"O"}) == own for labels, _ in ranked]
        assert keeps[0]
        assert np.log(ranked[0][1] / ranked[keeps.index(False)][1]) > 0.9
