"""Published values, and inputs on which other libraries have gone wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from emjax.structures import Chain

INF = np.inf
IDENTITY = np.array([[0, -INF], [-INF, 0]])
FIRST = np.array([0, -INF])
UMBRELLA = {"u": np.log([0.9, 0.2]), "n": np.log([0.1, 0.8]), "?": np.zeros(2), "#": np.full(2, np.nan)}


@pytest.fixture(params=["fast", "log"])
def kernel(request):
    return request.param


def umbrella(days, **options):
    unary = np.array([UMBRELLA[day] for day in days])
    return Chain(unary, np.log([[0.7, 0.3], [0.3, 0.7]]), np.log([0.5, 0.5]), **options)


def unary_gradient(chain):
    return jax.grad(lambda unary: chain.replace(unary=unary).log_partition())(chain.scores.unary)


def test_umbrella(kernel):
    chain = umbrella("uunuu", kernel=kernel)
    assert_allclose(chain.log_partition(), -3.372502, atol=1e-5)
    assert_allclose(chain.marginals().unary[:, 0], [0.8673, 0.8204, 0.3075, 0.8204, 0.8673], atol=1e-4)
    assert_allclose(chain.entropy(), 2.216929, atol=1e-5)
    labels, scores = chain.top_k(4)
    assert labels[:2].tolist() == [chain.argmax().tolist(), [0] * 5] == [[0, 0, 1, 0, 0], [0] * 5]
    assert_allclose(scores, [-4.4590, -4.843874, -5.963106, -5.963106], atol=1e-4)


def test_padding_does_not_leak(kernel):
    chain = umbrella("uun##", length=3, kernel=kernel)
    assert_allclose(chain.log_partition(), -2.116562, atol=1e-5)
    assert_allclose(unary_gradient(chain)[:, 0], [0.861929, 0.799161, 0.190668, 0, 0], atol=1e-5)


def test_a_missing_observation():
    assert_allclose(umbrella("u?n").log_partition(), -1.478848, atol=1e-5)


def test_clamping():
    chain = umbrella("uunuu").clamp(jnp.array([-1, -1, 0, -1, -1]))
    assert_allclose(chain.log_partition(), -4.551836, atol=1e-5)
    assert_allclose(chain.marginals().unary[:, 0], [0.899412, 0.946440, 1, 0.946440, 0.899412], atol=1e-5)


def test_underflow_does_not_pick_the_wrong_path(kernel):
    chain = Chain(norm.logpdf([[0], [40]], [0, 40]), IDENTITY, FIRST, kernel=kernel)
    assert_allclose(chain.log_partition(), -801.837877, rtol=1e-6)
    assert chain.argmax().tolist() == chain.marginals().unary.argmax(1).tolist() == [0, 0]


def test_a_path_falls_behind_then_wins(kernel):
    unary = np.array([(0, -100), *[(-10, 0)] * 30, (0, -100)])
    assert_allclose(Chain(unary, IDENTITY, kernel=kernel).log_partition(), -200, rtol=1e-6)


def test_three_small_factors(kernel):
    transition = np.array([[0, -INF, -INF], [-INF, -30, 0], [-INF, -INF, 0]])
    unary = np.array([*[(0, -30, -INF)] * 2, (0, -INF, 0), *[(-20, -INF, 0)] * 6])
    assert_allclose(Chain(unary, transition, kernel=kernel).log_partition(), -90, rtol=1e-6)


def test_a_forced_rare_transition(kernel):
    chain = Chain(IDENTITY, np.array([[0, np.log(1e-9)], [-INF, 0]]), FIRST, kernel=kernel)
    assert_allclose(chain.log_partition(), np.log(1e-9), rtol=1e-6)
    assert_allclose(chain.marginals().unary, np.eye(2), atol=1e-6)


@pytest.mark.parametrize("unary", [IDENTITY, np.array([[0, 0], [-INF, -INF]])])
def test_impossible_evidence(kernel, unary):
    chain = Chain(unary, IDENTITY, FIRST, kernel=kernel)
    assert chain.log_partition() == -INF
    assert not any(part.any() for part in jax.tree.leaves(chain.marginals()))


def test_the_gradient_at_minus_infinity(kernel):
    chain = Chain(np.array([FIRST] * 3), IDENTITY, kernel=kernel)
    assert_allclose(unary_gradient(chain), [[1, 0]] * 3)
    assert chain.entropy() == 0
    assert np.isfinite(jax.grad(lambda unary: chain.replace(unary=unary).entropy())(chain.scores.unary)).all()


def test_forbidden_transitions_stay_forbidden_at_any_scale():
    transition = np.array([[0, 0, -INF], [0, 0, 0], [0, 0, 0]])
    chain = Chain(np.array([[2.0, 0, 0], [0, 1, 3]]), transition, np.array([0, 0, -INF]))
    assert_allclose(chain.log_partition(), 3.937270, atol=1e-5)
    for scaled in (chain, chain.scale(1e6)):
        assert scaled.argmax().tolist() in ([0, 1], [1, 2])
        assert scaled.marginals().transition[0, 2] == 0


def test_float32_does_not_drift(kernel):
    half = np.log(np.float32(0.5))
    chain = Chain(jnp.full((100_000, 2), half), np.log([[0.7, 0.3], [0.3, 0.7]]), jnp.full(2, half), kernel=kernel)
    log_partition, marginals = chain.infer()
    assert_allclose(log_partition, -69314.718, rtol=1e-6)
    assert_allclose(marginals.transition, 99_999 * np.array([[0.35, 0.15], [0.15, 0.35]]), rtol=1e-4)
    assert_allclose(marginals.unary, 0.5, atol=1e-4)


@pytest.mark.parametrize("transition", [np.zeros((3, 3)), np.zeros((0, 3, 3))])
def test_lengths_zero_and_one(transition):
    assert_allclose(Chain(np.array([[1, 2, 3]]), transition).log_partition(), 3.407606, atol=1e-5)
    empty = Chain(np.zeros((0, 3)), transition, np.ones(3), np.ones(3))
    assert empty.log_partition() == 0
    assert empty.marginals().unary.shape == (0, 3)
    assert empty.marginals().transition.shape == transition.shape
    assert empty.argmax().shape == (0,)


def test_per_step_transitions_are_not_off_by_one():
    assert Chain(np.zeros((3, 2)), np.array([IDENTITY[::-1], IDENTITY]), FIRST).argmax().tolist() == [0, 1, 1]


def test_memory_is_not_quadratic_in_the_states():
    chain = Chain(jax.ShapeDtypeStruct((100_000, 100), "float32"), jax.ShapeDtypeStruct((100, 100), "float32"))
    assert jax.jit(Chain.infer).lower(chain).compile().memory_analysis().temp_size_in_bytes < 10 * 100_000 * 100 * 4


@pytest.mark.parametrize("twice", [jax.hessian, lambda function: jax.jacrev(jax.grad(function))])
def test_second_derivatives_inside_a_scan(twice):
    random = np.random.default_rng(0)
    unaries, transition = random.normal(size=(2, 4, 2)), random.normal(size=(2, 2))

    def hessian(kernel):
        def total(transition):
            return jax.lax.map(lambda unary: Chain(unary, transition, kernel=kernel).log_partition(), unaries).sum()

        return jax.jit(twice(total))(transition)

    assert_allclose(hessian("fast"), hessian("log"), atol=1e-5)
