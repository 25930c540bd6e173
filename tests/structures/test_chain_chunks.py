"""Long chains, which run in chunks, against the plain log-space scan in double precision and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal

import emjax
from emjax.data import layout
from emjax.structures import Chain, chunks, forward_backward, lanes
from emjax.structures.forward_backward import UNLINKED, Lattice
from emjax.structures.transitions import Transitions

STEPS, STATES, LANES = 2100, 3, 2
IDENTITY = np.where(np.eye(STATES), 0, -np.inf).astype("f4")
LEFT_TO_RIGHT = np.array([[0, -6, -np.inf], [-np.inf, 0, -6], [-np.inf, -np.inf, 0]], "f4")


@pytest.fixture(autouse=True)
def several_groups(monkeypatch):
    monkeypatch.setattr(lanes, "LEAST_STEPS", 2**11)
    monkeypatch.setattr(chunks, "GROUP_SCORES", 2**12)
    monkeypatch.setattr(chunks, "STEP_SCORES", 16 * STATES)


def drawn_lattice(seed, matrices):
    """Two lanes of one or many chains, of which some may be impossible."""
    random = np.random.default_rng(seed)
    scale, forbidden, breaks = [1, 5, 60][seed % 3], [0, 0.3][seed // 3 % 2], [0, 0.002, 0.2][seed // 6 % 3]

    def scores(share, *shape):
        return np.where(random.random(shape) < share, -np.inf, scale * random.normal(size=shape)).astype("f4")

    starts = (random.random((STEPS, LANES)) < breaks) | (np.arange(STEPS) == 0)[:, None]
    link = np.where(starts, UNLINKED, random.integers(matrices, size=starts.shape)).astype("i4")
    bank = np.maximum(scores(forbidden, matrices, STATES, STATES), IDENTITY)
    weight = random.uniform(0.5, 2, STEPS + 1).astype("f4")[starts.cumsum(0)]
    return Lattice(scores(forbidden / 10, STEPS, STATES, LANES), bank, Transitions(link), weight)


def per_chain(lattice, terms):
    return np.add.reduceat(np.asarray(terms, float).T.ravel(), np.flatnonzero(lattice.link.T == UNLINKED))


def exactly(function, lattice):
    with jax.enable_x64():
        return jax.device_get(function(jax.tree.map(lambda p: p.astype(float) if p.dtype == "f4" else p, lattice)))


solve, log_solve = jax.jit(lanes.solve), jax.jit(forward_backward.solve)
hopeful = jax.jit(lambda lattice: lanes.solve(lattice, False))


@pytest.mark.parametrize("matrices", [2, STEPS], ids=["bank", "per-step"])
def test_hostile_lanes(matrices):
    for seed in range(18):
        lattice = drawn_lattice(seed, matrices)
        found, truth = solve(lattice), exactly(log_solve, lattice)
        log_partitions = per_chain(lattice, found.log_normalisers)
        assert_allclose(log_partitions, per_chain(lattice, truth.log_normalisers), rtol=1e-5, atol=1e-3)
        assert_allclose(found.unary, truth.unary, atol=1e-3)
        assert_allclose(found.bank, truth.bank, rtol=1e-4, atol=1e-3)
        assert not np.asarray(found.unary)[truth.unary == 0].any()


def test_ordinary_lanes_need_no_fallback():
    for seed in (0, 1, 6, 12):
        lattice = drawn_lattice(seed, 2)
        assert_allclose(hopeful(lattice).unary, exactly(log_solve, lattice).unary, atol=1e-5)


def padded(unary, transition, start=(0, 0, 0), length=STEPS):
    unary = np.where(np.arange(STEPS)[:, None] < length, unary, np.nan).astype("f4")
    return Chain(unary, transition, np.array(start, "f4"), np.zeros(STATES, "f4"), np.int32(length))


def test_a_state_that_falls_far_behind_in_one_chunk_wins_in_another():
    unary = np.zeros((STEPS, STATES))
    unary[:100, 1:], unary[1500:1700, 0], unary[1999, 2] = -2, -2, np.log(3)
    log_partition, marginals = padded(unary, IDENTITY, length=2000).infer()
    assert_allclose(log_partition, np.log(4) - 200, rtol=1e-6)
    assert_allclose(marginals.unary, np.outer(np.arange(STEPS) < 2000, [0, 0.25, 0.75]), atol=1e-4)
    assert_allclose(marginals.transition, np.diag([0, 0.25, 0.75]) * 1999, rtol=1e-4)


def test_what_leaks_into_an_unreachable_state_in_one_chunk_is_not_counted_in_the_next():
    unary = np.zeros((STEPS, STATES))
    unary[10:20, 1] = 3
    marginals = padded(unary, IDENTITY, start=(0, -np.inf, -np.inf)).marginals()
    assert_array_equal(marginals.unary[:, 1:], 0)
    assert_array_equal(marginals.transition > 0, np.diag([True, False, False]))


def test_an_impossible_step_empties_every_chunk():
    unary = np.zeros((STEPS, STATES))
    unary[1000, 0] = unary[1001, 1:] = -np.inf
    log_partition, marginals = padded(unary, LEFT_TO_RIGHT).infer()
    assert log_partition == -np.inf
    assert not any(part.any() for part in marginals)


def test_gradients_under_vmap():
    chain = padded(np.random.default_rng(0).normal(size=(STEPS, STATES)), LEFT_TO_RIGHT, length=2050)
    unaries = np.stack([chain.unary, chain.unary / 100])
    gradients = jax.vmap(jax.grad(lambda unary: chain.replace(unary=unary).log_partition()))(unaries)
    for unary, gradient in zip(unaries, gradients, strict=True):
        assert_allclose(gradient, chain.replace(unary=unary, kernel="log").marginals().unary, atol=1e-3)


@pytest.mark.parametrize(("examples", "chunked"), [(2, True), (256, False)])
def test_chunks_are_used_where_there_are_few_lanes(examples, chunked):
    batch = Chain(jnp.zeros((examples, STEPS, STATES)), jnp.zeros((examples, STATES, STATES)), kernel="fast or NaN")
    for method in (Chain.infer, Chain.log_normalisers):
        assert (f"length={STEPS}\n" not in str(jax.make_jaxpr(jax.vmap(method))(batch))) == chunked


def test_memory_is_linear_in_the_steps_with_a_matrix_for_each():
    steps = 100_000
    scores = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((steps, STATES), (steps - 1, STATES, STATES)))
    compiled = jax.jit(Chain.infer).lower(Chain(*scores, kernel="fast or NaN")).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * steps * STATES**2 * 4


def test_fit_and_predict_on_one_long_example_among_short_ones():
    random = np.random.default_rng(0)
    values = random.normal(size=(2550, 1)) + 2 * random.integers(STATES, size=(51, 1)).repeat(50, 0)
    lengths = [20, 2500, 30]
    data = emjax.Dataset(values, lengths=lengths)
    start = emjax.fit(emjax.HMM(STATES, prior=0), data, iterations=0)
    peer = GaussianHMM(STATES, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = (
        np.array(part, float) for part in (start.params.start, start.params.transition, *start.params.emission)
    )
    assert_array_equal(np.concatenate(start.predict(data, decode="viterbi")), peer.predict(values, lengths))
    fitted = emjax.fit(start, data, iterations=1)
    peer.fit(values, lengths)
    assert_allclose(fitted.history[0].data_term, peer.monitor_.history[0], rtol=1e-6)
    assert_allclose(fitted.params.transition, peer.transmat_, atol=1e-5)
    assert_allclose(fitted.params.emission.means, peer.means_, atol=1e-4)


@pytest.mark.parametrize("block_tokens", [None, 600])
def test_one_long_example_pads_no_short_one(block_tokens):
    lengths = np.random.default_rng(0).geometric(1 / 16, 3000)

    def slots(lengths):
        arguments = np.cumsum([0, *lengths]), np.arange(len(lengths)), block_tokens
        layouts = layout.bucketed(*arguments), layout.packed(*arguments, STATES)
        return np.array([sum(placement.token.size for placement in each) for each in layouts])

    assert (slots([*lengths, 2**18]) < 1.5 * slots(lengths) + 2**18).all()
