"""The log-likelihood and an E-step that draws at random, against enumeration."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import emjax
from emjax import CRF, HMM, Dataset, InputError, learners
from emjax import constraints as C
from emjax.data.block import Inputs

KEY = jax.random.key(0)
LABELS = [[None, "A", None], ["B", None, None, "C"], [{"A", "C"}, None], None]
DATA = Dataset(["xyz", "yxzx", "zy", "xx"], LABELS, weights=[1, 0.5, 3, 2])


def enumerated_likelihood(model, params, is_kept):
    """`is_kept` says which labellings [n, T] keep the rules."""
    total, tokens = 0, model.encode(DATA)
    for start, length, labels, weight in zip(DATA.offsets, DATA.lengths, LABELS, DATA.weights, strict=False):
        own = jax.tree.map(lambda part: part[start : start + length], tokens)  # noqa: B023
        unary, transition, first, last = model.structure(params, Inputs(own, length)).scores
        y = np.array(list(itertools.product(range(3), repeat=length)))
        scores = unary[np.arange(length), y].sum(1) + transition[y[:, :-1], y[:, 1:]].sum(1)
        scores += first[y[:, 0]] + last[y[:, -1]]
        fits = is_kept(y)
        for place, given in enumerate(labels or ()):
            fits &= np.isin(y[:, place], ["ABC".index(label) for label in given or "ABC"])
        total += weight * (jax.nn.logsumexp(scores[fits]) - (0 if model.generative else jax.nn.logsumexp(scores)))
    return total


@pytest.mark.parametrize(
    ("model", "learner", "rules"),
    [
        (HMM(end=True), learners.em(), []),
        (HMM(end=True), None, [C.contains("C")]),
        (CRF(encoder=emjax.Features(templates=["word"])), learners.em(), []),
        (CRF(encoder=emjax.Features(templates=["word"])), None, [C.contains("C")]),
    ],
    ids=["packed HMM", "HMM with a rule", "packed CRF", "CRF with a rule"],
)
def test_the_log_likelihood_and_its_gradient_under_jit_and_vmap(model, learner, rules):
    model, batch = emjax.prepare(model, DATA, learner, constraints=rules)
    flat, unflatten = ravel_pytree(model.init(KEY, batch))
    several = jax.vmap(unflatten)(jax.random.uniform(KEY, (2, len(flat)), minval=0.1))

    def expected(params):
        return enumerated_likelihood(model, params, lambda y: (y == 2).any(1) | (not rules))

    found = jax.jit(jax.vmap(jax.value_and_grad(emjax.log_likelihood, 1), (None, 0, None)))(model, several, batch)
    chex.assert_trees_all_close(found, jax.jit(jax.vmap(jax.value_and_grad(expected)))(several), rtol=1e-4, atol=1e-5)


def test_the_log_likelihood_is_that_of_a_fitted_model_in_the_datas_units():
    data = Dataset(100 + 7 * np.random.default_rng(0).normal(size=(3, 9, 2)), weights=[1, 2, 0.5])
    fitted = emjax.fit(HMM(2), data, iterations=1)
    found = emjax.log_likelihood(fitted.model, fitted.params, emjax.to_batch(fitted.model, data))
    assert_allclose(found, data.weights @ fitted.log_likelihood(data), rtol=1e-5)


def sample(structure, key):
    return structure.sample(key)


def test_draws_of_an_e_step_follow_the_posterior_and_differ_between_examples():
    """Each first label is counted once, so the counts over many copies of an example show its distribution."""
    copies = 4000
    model, batch = emjax.prepare(HMM(labels="ABC"), Dataset(["xyz"] * copies, [[None, "A", None]] * copies))
    params = model.init(KEY, batch)._replace(start=jnp.array([0.2, 0.3, 0.5]))
    y = np.array([[first, 0, last] for first in range(3) for last in range(3)])
    start, transition, emission = map(np.asarray, params[:3])
    joint = (
        start[y[:, 0]] * transition[y[:, :-1], y[:, 1:]].prod(1) * emission[model.encode(Dataset(["xyz"])), y].prod(1)
    )

    @jax.jit
    def shares(key):
        return emjax.e_step(model, params, batch, sample, key)[0].start / copies

    assert_allclose(shares(KEY), np.bincount(y[:, 0], joint / joint.sum()), atol=4 * (0.25 / copies) ** 0.5)
    assert (shares(KEY) == shares(KEY)).all()
    assert (shares(KEY) != shares(jax.random.key(1))).any()


@pytest.mark.parametrize(("model", "m_step"), [(HMM(), None), (CRF(), learners.Minibatch())])
def test_each_iteration_draws_afresh(model, m_step):
    learner = learners.Learner(sample, m_step)
    model, batch = emjax.prepare(model, DATA + DATA + DATA, learner)
    state, step = learner.init(KEY, model, batch), jax.jit(learner.step)
    first, again, second = (step(model, state._replace(iteration=np.int32(n)), batch)[1].objective for n in (0, 0, 16))
    assert first == again != second


def test_an_e_step_that_draws_is_refused_without_its_keys():
    model, batch = emjax.prepare(HMM(), DATA)
    params = model.init(KEY, batch)
    with pytest.raises(InputError, match="give it one as `key=`"):
        emjax.e_step(model, params, batch, sample)
    with pytest.raises(InputError, match="prepare the batch for its own learner"):
        emjax.e_step(model, params, emjax.to_batch(model, DATA, learners.em()), sample, KEY)
