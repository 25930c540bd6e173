import jax
import jax.numpy as jnp
import numpy as np

from emjax import optimisation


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
