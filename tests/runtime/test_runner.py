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
from emjax.data import layout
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


def _weight(block):
    return block.tokens


@pytest.mark.parametrize("blocks", [2, 3, 17, 33])
@pytest.mark.parametrize("stacked_bytes", [1, 2**19])
def test_each_block_counts_once_however_the_runs_are_filled(monkeypatch, blocks, stacked_bytes):
    monkeypatch.setattr("emjax.runtime.runner.STACKED_BYTES", stacked_bytes)
    data = Dataset(np.zeros((blocks, 8, 1)), weights=1.0 + np.arange(blocks))
    _, batch = emjax.prepare(HMM(2, emjax.Poisson()), data, learners.online_em(minibatch_tokens=8))
    assert batch.sizes == [blocks]
    with Runner(batch) as runner:
        assert runner.sum(_weight) == 8 * data.weights.sum()


@pytest.mark.parametrize("lengths", [[200] * 100, [70, *range(1, 32)] * 35], ids=["one a lane", "sentences"])
def test_moderate_data_fills_one_block(lengths):
    (placement,) = layout.packed(np.cumsum([0, *lengths]), np.arange(len(lengths)), None, states=17)
    assert len(placement.token) == 1 and placement.token.size < 1.3 * sum(lengths)
    assert sorted(placement.token[placement.token >= 0]) == list(range(sum(lengths)))
