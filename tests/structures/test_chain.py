"""Chains against enumeration, on drawn problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emjax.structures import Chain, ChainScores, forward_backward
from tests import laws
from tests.structures.chains import STATES, STEPS, chains, enumerate_chain, transition_counts


def check_edges(chain, truth):
    marginals, tolerance = chain.marginals(), truth.tolerance(chain.unary.dtype)
    unary = truth.unary(chain.unary.shape)
    assert_allclose(marginals.transition, transition_counts(chain, truth), atol=4 * tolerance)
    assert_allclose(marginals.start, unary[0], atol=tolerance)
    assert_allclose(marginals.end, unary[chain.length - 1], atol=tolerance)


@pytest.mark.parametrize(
    ("transitions", "dtype", "kernel"),
    [("shared", "float32", "fast"), ("shared", "float32", "log"), ("per-step", "float64", "fast")],
)
@given(data=st.data())
def test_laws(data, transitions, dtype, kernel):
    with jax.enable_x64(dtype == "float64"):
        chain = data.draw(chains(transitions, dtype, kernel))
        truth = enumerate_chain(chain)
        laws.check_laws(chain, truth)
        check_edges(chain, truth)
        assert chain.log_partition().dtype == dtype


@pytest.mark.parametrize("kernel", ["fast", "log"])
@pytest.mark.parametrize("transitions", ["bank", "large bank"])
@given(data=st.data())
def test_transition_banks(data, transitions, kernel):
    chain = data.draw(chains(transitions, kernel=kernel))
    truth = enumerate_chain(chain)
    check_edges(chain, truth)
    assert_allclose(truth.score(chain.argmax()), truth.scores.max(), atol=truth.tolerance("float32"))


@given(chains())
def test_second_derivatives(chain):
    laws.check_second_derivatives(chain, enumerate_chain(chain))


@jax.jit
def full_gradient(chain):
    return jax.grad(lambda scores: chain.with_scores(scores).log_partition())(chain.scores)


@given(chains("per-step"))
def test_the_gradient_is_the_marginals_of_every_part(chain):
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), full_gradient(chain), chain.marginals())


def test_fast_kernel_equals_log_kernel_on_long_hostile_chains():
    random = np.random.default_rng(0)

    def scores(*shape):
        scale = random.choice([1, 10, 30, 100, 300], size=(3000,) + (1,) * len(shape))
        values = scale * random.normal(size=(3000, *shape))
        return np.where(random.random(values.shape) < (0.05 if shape[0] == 40 else 0.4), -np.inf, values).astype("f4")

    batch = Chain(scores(40, 4), scores(4, 4), length=random.integers(41, size=3000))
    infer = jax.jit(jax.vmap(Chain.infer))
    (fast_z, fast), (log_z, log) = infer(batch), infer(batch.replace(kernel="log"))
    assert 0.3 < np.isfinite(log_z).mean() < 0.99
    assert_allclose(fast_z, log_z, rtol=2e-6, atol=1e-3)
    assert_allclose(fast.unary, log.unary, atol=2e-4)
    assert_allclose(fast.transition, log.transition, atol=2e-3)

    # These take a forward pass alone, which measures the gap by itself.
    assert_allclose(jax.vmap(Chain.log_partition)(batch), log_z, rtol=2e-6, atol=1e-3)
    filtered = jax.vmap(lambda chain: np.e ** forward_backward.forward(chain.lattice()).filtered[..., 0])(batch)
    assert_allclose(
        jax.vmap(Chain.filtered)(batch), filtered * (np.arange(40) < batch.length[:, None])[..., None], atol=2e-4
    )
    drawn = jax.vmap(lambda chain, key: chain.score(chain.sample(key)))(
        batch, jax.random.split(jax.random.key(0), 3000)
    )
    assert (drawn > log_z - 60)[np.isfinite(log_z)].all()


def random_chain(seed, **options):
    random = np.random.default_rng(seed)
    unary, transition = random.normal(size=(STEPS, STATES)), random.normal(size=(STATES, STATES))
    return Chain(jnp.asarray(unary), jnp.asarray(transition), **options)


def test_samples_follow_the_distribution():
    chain = random_chain(0, length=3, end=jnp.array([0, -jnp.inf, 1]))
    laws.check_samples(chain, enumerate_chain(chain))


def test_filtered_marginals_are_the_last_marginals_of_each_prefix():
    chain = random_chain(1, length=4, start=jnp.array([1.0, 0, -jnp.inf]), end=jnp.array([5.0, 0, 0]))
    prefixes = [enumerate_chain(chain.replace(length=t + 1, end=None)).unary((STEPS, STATES))[t] for t in range(4)]
    assert_allclose(chain.filtered(), [*prefixes, np.zeros(STATES)], atol=1e-6)


@pytest.mark.parametrize("kernel", ["fast", "log"])
def test_filtering_and_sampling_run_on_the_chosen_kernel(kernel):
    """Only the fast kernel has a loop for its fallback."""
    chain = random_chain(1, kernel=kernel)
    for program in (jax.make_jaxpr(Chain.filtered)(chain), jax.make_jaxpr(Chain.sample)(chain, jax.random.key(0))):
        assert ("while[" in str(program)) == (kernel == "fast")
    fast, key = chain.replace(kernel="fast"), jax.random.key(0)
    assert_allclose(chain.filtered(), fast.filtered(), atol=1e-6)
    assert_array_equal(chain.sample(key), fast.sample(key))


def test_kl_and_expectation_take_parts_that_the_chain_lacks():
    chain = random_chain(2)
    per_step = np.random.default_rng(3).normal(size=(STEPS - 1, STATES, STATES))
    other = Chain(chain.unary * 2, per_step, start=np.arange(3.0))
    p, q = enumerate_chain(chain), enumerate_chain(other)
    assert_allclose(chain.kl(other), p.probabilities @ np.log(p.probabilities / q.probabilities), rtol=1e-5)
    assert_allclose(chain.expectation(other.scores), p.probabilities @ q.scores, rtol=1e-5)
    assert chain.kl(chain.add(ChainScores(start=jnp.array([-jnp.inf, 0, 0])))) == np.inf


def test_matching_gives_the_nearest_chain_with_the_target_marginals():
    chain = random_chain(4)
    targets = np.zeros((STEPS, 2), "f4")
    targets[1], targets[2], targets[4] = (0.7, 0.3), (0.1, 0.9), (1, 0)
    membership = np.array([[1, 1, 0], [0, 0, 1]], "f4")
    added = np.asarray(chain.match(targets, membership))
    assert_allclose((chain.add(added).marginals().unary @ membership.T)[[1, 2, 4], :], targets[[1, 2, 4]], atol=2e-4)
    # A projection tilts only the prescribed steps, and the states of a label alike.
    assert not added[[0, 3]].any()
    assert_array_equal(added[:, 0], added[:, 1])


def test_a_label_out_of_range_has_no_probability():
    chain = random_chain(5, length=2)
    assert chain.score(jnp.array([0, 3, 0, 0, 0])) == chain.score(jnp.array([-1, 0, 0, 0, 0])) == -np.inf
    assert chain.score(jnp.array([0, 1, -1, 9, -1])) == chain.score(jnp.array([0, 1, 0, 0, 0]))


@pytest.mark.parametrize("kernel", ["fast", "log"])
def test_a_nan_score_is_not_hidden(kernel):
    chain = random_chain(6, kernel=kernel)
    for part in ("unary", "transition"):
        spoilt = chain.replace(**{part: getattr(chain, part).at[2, 1].set(jnp.nan)})
        assert np.isnan([spoilt.log_partition(), *spoilt.top_k(4)[1]]).all()


def test_nothing_is_filtered_into_a_last_step_that_allows_no_state():
    chain = random_chain(1, length=5)
    assert_array_equal(chain.replace(unary=chain.unary.at[-1].set(-jnp.inf)).filtered()[-1], 0)


@pytest.mark.parametrize(
    "chain",
    [
        Chain(np.zeros((2, 4, 3)), np.zeros((3, 3))),
        Chain(np.zeros((4, 3)), np.zeros((4, 3, 3))),
        Chain(np.zeros((4, 3)), np.zeros((3, 3)), start=np.zeros(1)),
    ],
)
def test_wrong_shapes_are_refused(chain):
    with pytest.raises(AssertionError, match=r"shape|rank"):
        chain.log_partition()
