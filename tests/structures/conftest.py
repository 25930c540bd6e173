import jax
import pytest

FLAG = "jax_disable_most_optimizations"


@pytest.fixture(autouse=True, scope="package")
def optimised_kernels():
    """The kernels rely on how -inf, NaN and underflow behave, so they are tested as users' programs compile them."""
    usual = jax.config.read(FLAG)
    jax.config.update(FLAG, False)
    jax.clear_caches()  # the flag is no part of a cache's key
    yield
    jax.config.update(FLAG, usual)
