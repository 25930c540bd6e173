"""Chains under `vmap` run as lanes, and must give what each gives alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emjax import Chain
from emjax.structures import forward_backward, lanes, scaled
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.transitions import Transitions

COUNT = 259  # four groups, with one place to spare


def answers(unary, transition, length, key):
    chain = Chain(unary, transition, length=length)
    return (
        chain.argmax(),
        chain.sample(key),
        chain.filtered(),
        chain.log_partition(),
        *chain.marginals()[:2],
        *chain.top_k(3),
    )


@pytest.mark.parametrize("axes", [(0, None, 0, 0), (None, None, None, 0), (0, 0, None, None)])
def test_each_example_gets_its_own_answers(axes, monkeypatch):
    monkeypatch.setattr(lanes, "STEP_SCORES", 64 * 3)
    monkeypatch.setattr(lanes, "CACHED_SCORES", 64 * 5 * 3)
    random = np.random.default_rng(0)
    transitions = np.where(np.eye(3, k=1), -np.inf, random.normal(size=(COUNT, 3, 3)))
    keys = jax.random.split(jax.random.key(0), COUNT)
    parts = random.normal(size=(COUNT, 5, 3)), transitions, random.integers(6, size=COUNT), keys
    given = [part if axis == 0 else part[0] for part, axis in zip(parts, axes, strict=True)]
    together = jax.jit(jax.vmap(answers, axes))(*given)
    for number in (0, 129, 130, COUNT - 1):
        alone = answers(*(part[number] if axis == 0 else part for part, axis in zip(given, axes, strict=True)))
        for found, expected in zip(together, alone, strict=True):
            np.testing.assert_allclose(found[number], expected, atol=5e-6)


def test_a_wide_forward_pass_distrusts_the_lanes_that_underflow_spoils():
    """The scores of the first lanes are close, and those of the last far apart."""
    random = np.random.default_rng(0)
    unary = (random.normal(size=(30, 3, 256)) * np.repeat([1, 20, 50, 200], 64)).astype("f4")
    bank = np.where(np.eye(3) + np.eye(3, k=1), 0, -np.inf).astype("f4")[None]
    link = np.where(np.arange(30) % 15, 0, UNLINKED)[:, None].repeat(256, 1)
    lattice = Lattice(unary, bank, Transitions(link), np.ones(link.shape, "f4"))

    @jax.jit
    def unguarded(lattice):
        return scaled.guarded_forward(lattice, lambda _, terms: terms, lambda part: jnp.nan * part.weight)

    found, truth = unguarded(lattice), jax.jit(forward_backward.log_normalisers)(lattice)
    trusted = ~np.isnan(found).any(0)
    assert trusted[:64].all() and 0 < trusted[64:].mean() < 0.9
    np.testing.assert_allclose(found[:, trusted], truth[:, trusted], rtol=1e-5, atol=1e-4)


def test_filtered_marginals_have_gradients_under_nested_vmaps():
    """Without transition scores they are a softmax of each step."""
    unary = np.random.default_rng(0).normal(size=(2, 3, 4, 3))
    filtered = jax.vmap(jax.vmap(lambda scores: Chain(scores, jnp.zeros((3, 3))).filtered()))
    found, expected = (jax.jit(jax.grad(lambda u, f=f: (f(u) ** 2).sum()))(unary) for f in (filtered, jax.nn.softmax))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_batch_may_be_empty():
    keys = jax.random.split(jax.random.key(0), 0)
    given = jnp.zeros((0, 5, 3)), jnp.zeros((3, 3)), jnp.zeros(0, int), keys
    assert {len(part) for part in jax.eval_shape(jax.vmap(answers, (0, None, 0, 0)), *given)} == {0}
