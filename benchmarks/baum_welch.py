"""Baum-Welch beside hmmlearn and dynamax: one warm iteration, and the whole command."""

import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import DiagonalGaussianHMM, hmm_smoother

import emjax
from benchmarks import hmmlearn_peer, timing
from emjax.data import layout
from experiments import corpora

SMOOTHER = "a hand-written E-step on dynamax's smoother"
HMMLEARN_COMMAND = """
import sys, numpy as np
from hmmlearn.hmm import CategoricalHMM
blocks = open(sys.argv[1]).read().strip().split("\\n\\n")
sentences = [[line.split("\\t")[0] for line in block.split("\\n")] for block in blocks]
index = {}
ids = np.array([[index.setdefault(word, len(index))] for sentence in sentences for word in sentence])
CategoricalHMM(17, n_iter=50, tol=-np.inf, implementation="scaling").fit(ids, [len(sentence) for sentence in sentences])
"""


def emjax_iteration(model: emjax.HMM, data: emjax.Dataset, iterations: int) -> tuple[float, emjax.Fitted]:
    """The median time between the callbacks of `fit`, and the model that it starts from."""
    start, stamps = emjax.fit(model, data, iterations=0), []
    emjax.fit(start, data, iterations=iterations, tolerance=0, callback=lambda _: stamps.append(time.perf_counter()))
    return median(np.diff(stamps)), start


def hmmlearn_iteration(fitted: emjax.Fitted, data: emjax.Dataset) -> tuple[float, float]:
    """The time of an iteration, and the log-likelihood before it."""
    peer, values, lengths = hmmlearn_peer.like(fitted), hmmlearn_peer.observations(fitted, data), data.lengths
    # Only the iteration is timed: `fit` would also check its arguments.
    start = time.perf_counter()
    statistics, log_likelihood = peer._do_estep(values, lengths)
    peer._do_mstep(statistics)
    return time.perf_counter() - start, log_likelihood


def smoother_iteration(params: emjax.HMMParams, scores: Callable, count: Callable, blocks: list) -> tuple[float, float]:
    """An E-step written here around dynamax's smoother, over blocks of (observations, mask).

    It is faster than dynamax's own EM, which also cannot take ragged lengths. Padding that every state emits with
    probability 1 leaves the likelihood as it is.
    """

    @jax.jit
    def e_step(params: emjax.HMMParams, observed: jax.Array, mask: jax.Array) -> tuple:
        unary = jnp.where(mask[..., None], scores(params.emission, observed), 0)
        result = jax.vmap(hmm_smoother, (None, None, 0))(params.start, params.transition, unary)
        return (
            result.marginal_loglik.sum(),
            result.trans_probs.sum(0),
            count(result.smoothed_probs * mask[..., None], observed),
        )

    blocks, results = jax.device_put(blocks), []
    taken = timing.warm_seconds(lambda: results.append([e_step(params, *b) for b in blocks]) or results[-1], repeats=1)
    return taken, sum(float(result[0]) for result in results[-1])


def dynamax_iteration(start: emjax.HMMParams, values: jax.Array) -> tuple[float, float]:
    """What its `fit_em` repeats, compiled once."""
    peer, (means, variances) = DiagonalGaussianHMM(*start.emission.means.shape), start.emission
    params, properties = peer.initialize(
        initial_probs=start.start,
        transition_matrix=start.transition,
        emission_means=means,
        emission_scale_diags=variances**0.5,
    )

    @jax.jit
    def step(params: tuple, values: jax.Array) -> tuple:
        statistics, log_likelihoods = jax.vmap(peer.e_step, (None, 0))(params, values)
        state = peer.initialize_m_step_state(params, properties)
        return log_likelihoods.sum(), peer.m_step(params, properties, statistics, state)[0]

    return timing.warm_seconds(lambda: step(params, values)), float(step(params, values)[0])


def report(work: str, own: float, start: emjax.Fitted, data: emjax.Dataset, peers: dict[str, tuple]) -> None:
    for _, log_likelihood in peers.values():
        np.testing.assert_allclose(log_likelihood, start.log_likelihood(data).sum(), rtol=1e-4)
    times = {name: taken for name, (taken, _) in peers.items()}
    smoother = times.pop(SMOOTHER)
    timing.print_ratio(work, own, times)
    timing.print_ratio("  the same", own, {SMOOTHER: smoother})


def words(states: int) -> None:
    data = corpora.ewt("train").with_labels(None)
    own, start = emjax_iteration(emjax.HMM(states), data, 20 if states < 100 else 4)
    ids, params = start.model.encode(data), start.params

    def count(posteriors: jax.Array, observed: jax.Array) -> jax.Array:
        return jnp.zeros_like(params.emission).at[observed].add(posteriors)

    placements = layout.bucketed(data.offsets, np.arange(len(data)), 2**14 if states < 100 else 2**11, slack=0)
    blocks = [(ids[token], token >= 0) for placement in placements for token in placement.token]
    peers = {
        "hmmlearn": hmmlearn_iteration(start, data),
        SMOOTHER: smoother_iteration(params, lambda table, observed: jnp.log(table[observed]), count, blocks),
    }
    report(f"EWT words, {states} states", own, start, data, peers)


def gaussian() -> None:
    random = np.random.default_rng(0)
    values = (
        random.normal(size=(256, 1000, 8))
        + random.normal(size=(8, 8))[random.integers(8, size=(256, 50)).repeat(20, 1)]
    )
    data = emjax.Dataset(values)
    own, start = emjax_iteration(emjax.HMM(8), data, 20)

    def scores(emission: emjax.GaussianParams, observed: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(observed[..., None, :], emission.means, emission.covariances**0.5).sum(-1)

    def count(posteriors: jax.Array, observed: jax.Array) -> list[jax.Array]:
        return [jnp.einsum("btk,btd->kd", posteriors, observed**power) for power in (1, 2)]

    peers = {
        "hmmlearn": min(hmmlearn_iteration(start, data) for _ in range(3)),
        "dynamax": dynamax_iteration(start.params, jnp.asarray(values)),
        SMOOTHER: smoother_iteration(start.params, scores, count, [(values, np.ones((256, 1000), bool))]),
    }
    report("diagonal Gaussian, 256 x 1,000 x 8, 8 states", own, start, data, peers)


def command() -> None:
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "ewt.conll")
        emjax.write(corpora.ewt("train").with_labels(None), text)
        fit = ["-m", "emjax", "fit", text, "--out", Path(folder, "model"), "--model", "hmm", "--iterations", 50]
        own, _ = timing.cold_process(*fit, "--tolerance", 0, "--states", 17)
        peer, _ = timing.cold_process("-c", HMMLEARN_COMMAND, text)
        timing.print_ratio("the whole command, EWT, 17 states, 50 iterations, cold", own, {"hmmlearn": peer})
        print(f"peak memory of the command at 45 states: {timing.cold_process(*fit, '--states', 45)[1]:.0f} MB")


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    timing.print_setup("hmmlearn", "dynamax")
    for case in sys.argv[1:] or ["8", "12", "17", "33", "45", "64", "256", "gaussian", "command"]:
        words(int(case)) if case.isdigit() else {"gaussian": gaussian, "command": command}[case]()
