"""Neither the layout nor what folds over it changes a result."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import emjax
from emjax import HMM, Dataset, learners
from emjax.data.batch import Total
from emjax.runtime.runner import Runner
from tests.learners.test_core import KEY, mixed_data


@pytest.mark.parametrize(("complete", "substates"), [(learners.Soft(), 2), (learners.Soft(), 12), (learners.Hard(), 2)])
def test_packing_changes_nothing(complete, substates):
    data = mixed_data(200) + mixed_data(2, seed=1, longest=900)
    model, bucketed = emjax.prepare(HMM(substates=substates, end=True), data)
    packed = emjax.to_batch(model, data, learners.em())
    assert len(packed.buckets) == 2
    params = jax.jit(model.init)(KEY, bucketed)
    with Runner(packed) as runner, Runner(bucketed) as reference:
        ours, expected = (emjax.e_step(model, params, blocks, complete) for blocks in (runner, reference))
    chex.assert_trees_all_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_a_sum_that_underflows_is_done_again_in_log_space():
    """The only possible path is far less likely than one that is ruled out."""
    model, batch = emjax.prepare(HMM(2), Dataset([[0.0, 40.0]]), learners.em())
    params = emjax.HMMParams([1, 0], np.eye(2), emjax.GaussianParams([[0], [40]], [[1], [1]]))
    with Runner(batch) as runner:
        _, info = emjax.e_step(model, model.checked(params, batch), runner)
    assert_allclose(info.data_term, norm.logpdf([0, 40]).sum(), rtol=1e-5)


def test_sums_over_blocks_keep_what_float32_rounds_away():
    total = Total(jnp.float32(2**24), jnp.float32(0))
    total = jax.lax.fori_loop(0, 1000, lambda _, total: total.add(jnp.float32(1)), total)
    assert total.value == 2**24 + 1000
