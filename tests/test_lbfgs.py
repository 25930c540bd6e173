import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import emjax
from emjax import learners, optimisation
from emjax.runtime.runner import Runner


def test_it_never_goes_uphill_and_finds_the_minimum():
    """Far from its minimum this loss is nearly linear, so full quasi-Newton moves overshoot."""
    centre = np.array([9.0, -4.0, 0.5], np.float32)

    def loss(point):
        return jnp.sqrt(1 + (point - centre) ** 2).sum()

    minimise = jax.jit(lambda steps: optimisation.lbfgs(loss, jnp.zeros(3), steps))
    points = [minimise(steps) for steps in range(40)]
    assert (np.diff([loss(point) for point in points]) <= 0).all()
    np.testing.assert_array_equal(points[0], 0)
    np.testing.assert_allclose(points[-1], centre, atol=5e-3)


def test_a_full_batch_goes_on_from_the_parameters_that_it_is_given():
    learner = learners.marginal_likelihood(learners.FullBatch(steps=2))
    model, batch = emjax.prepare(emjax.CRF(), emjax.Dataset([[[0.0], [1.0], [0.3]]], [[0, 1, 1]]), learner)
    with Runner(batch) as runner:
        start = learner.init(jax.random.key(0), model, runner)
        state, first = learner.step(model, start, runner)
        onward, again = (learner.step(model, each, runner)[1] for each in (state, state._replace(params=start.params)))
    np.testing.assert_allclose(first.objective, -3 * np.log(2), rtol=1e-6)
    assert again.objective == first.objective < onward.objective


@pytest.mark.parametrize("sizes", [(3, 5000, 2, 6000), (5000,), (3, 2)])
def test_small_leaves_are_joined_and_restored(sizes):
    tree = [np.arange(size, dtype=np.float32).reshape(-1, 1) for size in sizes]
    few, restore = optimisation.few_leaves(tree)
    assert len(jax.tree.leaves(few)) == sum(size > 3 for size in sizes) + (min(sizes) <= 3)
    chex.assert_trees_all_equal(restore(few), tree)
