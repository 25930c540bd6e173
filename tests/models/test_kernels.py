"""A model can be told to use the plain log-space scan, and gives the same results with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import CRF, HMM, Dataset, InputError, VoteModel, learners
from emjax.structures import chain

WORDS = ["abcab", "ca", "bbc"]
LABELS = [["B-x", "I-x", "O", None, None], [None, "B-x"], None]
VOTES = [{"one": ["B-x", "I-x", None, "B-x", None], "two": ["B-x", None, None, None, None]}, {"one": [None, "B-x"]}, {}]


@pytest.mark.parametrize(
    ("kind", "data", "learner"),
    [
        (HMM, Dataset(WORDS, LABELS), learners.em()),
        (CRF, Dataset(WORDS, LABELS), learners.marginal_likelihood()),
        (VoteModel, Dataset(WORDS, votes=VOTES), learners.em()),
    ],
    ids=["hmm", "crf", "votes"],
)
def test_both_kernels_give_one_fit(kind, data, learner, monkeypatch, tmp_path):
    def trained(kernel):
        fitted = emjax.fit(kind(kernel=kernel), data, learner=learner, iterations=2)
        return fitted, [line.objective for line in fitted.history], np.concatenate(fitted.marginals(data))

    _, fast_objectives, fast_marginals = trained("fast")
    assert emjax.prepare(kind(kernel="log"), data, learner)[1].buckets[0].examples.lanes, "the batch must be packed"
    monkeypatch.setattr(chain, "KERNELS", {"log": chain.KERNELS["log"]})  # a chain with any other is now refused
    fitted, objectives, marginals = trained("log")
    assert_allclose(objectives, fast_objectives, rtol=1e-5, atol=1e-5)
    assert_allclose(marginals, fast_marginals, atol=1e-5)

    fitted.save(tmp_path)
    assert emjax.load(tmp_path).posterior(data)[0].kernel == "log"


def test_an_unknown_kernel_is_refused():
    with pytest.raises(InputError, match="unknown kernel 'logs'"):
        HMM(kernel="logs")
