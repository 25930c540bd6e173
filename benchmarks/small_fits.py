"""Whole fits on small data beside hmmlearn's: many restarts, many series, and a word HMM.

Both run the same number of iterations. hmmlearn runs in its faster mode. On numbers, each makes its own starts.
Name restarts, series or words to run just that part.
"""

import logging
import sys
from functools import partial

import numpy as np
from hmmlearn import hmm

import emjax
from benchmarks import hmmlearn_peer, timing
from benchmarks.sweep import synthetic

STATES, STEPS, RESTARTS, SERIES, ITERATIONS = 3, 300, 64, 64, 100
EMISSIONS = {"Gaussian": emjax.Gaussian(), "Poisson": emjax.Poisson()}


def simulate(emission: str, seed: int) -> np.ndarray:
    """[steps, 1], in regimes that last about 15 steps."""
    random = np.random.default_rng(seed)
    states = random.integers(STATES, size=STEPS // 10).repeat(10)[:, None]
    return random.normal(2.0 * states) if emission == "Gaussian" else random.poisson(5 * 2.2**states)


def peer_likelihood(emission: str, values: np.ndarray, seed: int, *, clusters: bool = True) -> float:
    """Without `clusters`, its Gaussian means start at random values of the series, and not from k-means."""
    kind = hmm.PoissonHMM if emission == "Poisson" else hmm.GaussianHMM
    peer = kind(STATES, n_iter=ITERATIONS, tol=-np.inf, implementation="scaling", random_state=seed)
    if not clusters:
        peer.init_params, peer.means_ = "stc", np.random.default_rng(seed).choice(values, STATES, replace=False)
    return peer.fit(values).monitor_.history[-1]


def restarts(emission: str) -> None:
    values, model, found = simulate(emission, 0), emjax.HMM(STATES, EMISSIONS[emission]), {}
    fit = partial(emjax.fit, model, restarts=RESTARTS, iterations=ITERATIONS, tolerance=0, progress=False)

    def own() -> None:
        found["emjax"] = fit(emjax.Dataset([values])).history[-1].data_term

    def peer(clusters: bool = True) -> None:
        found["hmmlearn"] = max(peer_likelihood(emission, values, seed, clusters=clusters) for seed in range(RESTARTS))

    cold, warm, peers = timing.seconds(own), timing.warm_seconds(own), {"hmmlearn": timing.warm_seconds(peer, 1)}
    timing.print_ratio(f"{RESTARTS} restarts of {ITERATIONS} iterations on {STEPS} {emission} steps", warm, peers)
    timing.print_ratio("  the first call", cold, peers)
    if emission == "Gaussian":
        timing.print_ratio("  warm", warm, {"hmmlearn from random means": timing.seconds(partial(peer, False))})
    assert found["emjax"] > found["hmmlearn"] - 0.5, found  # emjax's default prior costs a little


def series() -> None:
    each, model = [simulate("Gaussian", seed) for seed in range(SERIES)], emjax.HMM(STATES)
    options, found = {"iterations": ITERATIONS, "tolerance": 0, "progress": False}, {}

    def own() -> None:
        fits = emjax.fit_each(model, [emjax.Dataset([values]) for values in each], **options)
        found["emjax"] = np.mean([fitted.history[-1].data_term for fitted in fits])

    def in_turn() -> None:
        for values in each:
            emjax.fit(model, emjax.Dataset([values]), **options)

    def peer() -> None:
        found["hmmlearn"] = np.mean([peer_likelihood("Gaussian", values, 0) for values in each])

    taken, work = timing.warm_seconds(own, 3), f"a model for each of {SERIES} series of {STEPS} steps"
    timing.print_ratio(work, taken, {"hmmlearn": timing.warm_seconds(peer, 1)})
    timing.print_ratio("  the same", taken, {"a loop over fit": timing.warm_seconds(in_turn, 3)})
    assert found["emjax"] > found["hmmlearn"] - 0.5, found


def words() -> None:
    """Each call gets a new `Dataset`, so nothing is cached in it. hmmlearn is given emjax's start and its word ids."""
    sentences = synthetic.plain(20_000, 0).tokens()
    fresh = [emjax.Dataset(sentences) for _ in range(12)]
    fit = partial(emjax.fit, emjax.HMM(len(synthetic.TAGS)), tolerance=0, progress=False)
    start, found = fit(data := fresh.pop(), iterations=0), {}
    ids = hmmlearn_peer.observations(start, data)

    def own() -> None:
        found["emjax"] = fit(fresh.pop(), iterations=10).history[0].data_term

    def peer() -> None:
        found["hmmlearn"] = hmmlearn_peer.like(start, n_iter=10, tol=-np.inf).fit(ids, data.lengths).monitor_.history[0]

    work = "10 iterations on 20,000 words, 17 states"
    timing.print_ratio(work, timing.warm_seconds(own, 9), {"hmmlearn": timing.warm_seconds(peer, 1)})
    np.testing.assert_allclose(found["emjax"], found["hmmlearn"], rtol=1e-4)


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    timing.print_setup("hmmlearn")
    parts = {"restarts": lambda: list(map(restarts, EMISSIONS)), "series": series, "words": words}
    for name in sys.argv[1:] or list(parts):
        parts[name]()
