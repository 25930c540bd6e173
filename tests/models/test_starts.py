"""Where a fit starts, and when it stops."""

import jax
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose

import emjax
from emjax import HMM, Dataset, HMMParams, InputError, Poisson
from experiments.corpora import EARTHQUAKES

BASES = {"A": [0.27, 0.22], "C": [0.21, 0.27], "G": [0.22, 0.3], "T": [0.3, 0.21]}
STAYS = np.array([[0.999, 0.001], [0.001, 0.999]])


def genome():
    """Stretches of a thousand bases, which differ a little in their share of C and G."""
    random, table = np.random.default_rng(0), np.array(list(BASES.values()))
    return np.concatenate([random.choice(4, 1000, p=table[:, stretch % 2]) for stretch in range(8)])


def test_the_default_start_finds_long_stays():
    peer = CategoricalHMM(2, init_params="", n_iter=100)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = [0.5, 0.5], STAYS, np.array(list(BASES.values())).T
    optimum = peer.fit(genome()[:, None]).score(genome()[:, None])
    data = Dataset(["".join("ACGT"[base] for base in genome())])
    for seed in range(3):
        assert emjax.fit(HMM(2), data, seed=seed).log_likelihood(data)[0] > optimum - 1.5
    assert emjax.fit(None, data, settings={"states": 2}).log_likelihood(data)[0] > optimum - 1.5


def test_restarts_find_the_optimum_of_four_kinds_of_earthquake_year():
    data = Dataset(EARTHQUAKES)
    fitted = emjax.fit(HMM(4, Poisson(prior=0), prior=0), data, restarts=40)
    assert fitted.log_likelihood(data)[0] > -326.411 - 0.01


@pytest.mark.parametrize("data", [Dataset(EARTHQUAKES), Dataset([["a", "b", "c"], ["b", "a"]])], ids=["ids", "words"])
def test_no_two_starts_are_alike(data):
    def first_updates(seed):
        seen = []
        emjax.fit(HMM(2, Poisson() if data.kind == "numbers" else None), data, restarts=5, seed=seed, iterations=1,
                  callback=seen.append)  # fmt: skip
        return [np.asarray(fitted.params.transition).tobytes() for fitted in seen]

    assert len({*first_updates(0), *first_updates(1)}) == 10


def test_restarts_differ_in_their_transitions():
    model, batch = emjax.prepare(HMM(2, Poisson()), Dataset(EARTHQUAKES))
    starts = [model.starts(n)[0].init(jax.random.key(n), batch) for n in range(1, 6)]
    assert len({round(float(start.transition[0, 0]), 4) for start in starts}) == 5


def test_a_fit_does_not_stop_on_a_plateau():
    start = HMMParams([0.5, 0.5], np.full((2, 2), 0.5), [[19.3], [19.4]])
    data = Dataset(EARTHQUAKES)
    fitted = emjax.fit(HMM(2, Poisson(prior=0), prior=0), data, params=start, tolerance=1e-3)
    assert_allclose(fitted.log_likelihood(data), -341.8787, atol=0.1)


def test_fixed_transitions_start_even():
    fitted = emjax.fit(HMM(2, Poisson(), fixed="transition"), Dataset(EARTHQUAKES), iterations=1)
    assert_allclose(fitted.params.transition, 0.5)


def test_start_values_go_by_name():
    data = Dataset(["GATTACA"])

    def started(emission):
        return emjax.fit(HMM(2), data, params=HMMParams([1, 0], np.eye(2), emission), iterations=0)

    fitted = started(BASES)
    assert fitted.model.emission.vocabulary == list("GATC")
    assert_allclose(fitted.params.emission, [BASES[base] for base in "GATC"])
    assert_allclose(fitted.log_likelihood(data), np.log([BASES[base][0] for base in "GATTACA"]).sum(), rtol=1e-6)
    assert_allclose(started(fitted.params.emission.tolist()).params.emission, fitted.params.emission)
    with pytest.raises(InputError, match="unknown symbol 'U'"):
        started(BASES | {"U": [0, 0]})
    with pytest.raises(InputError, match="no row for the symbol 'G'"):
        started({"A": [1, 1]})
    with pytest.raises(InputError, match="needs 4 rows"):
        started(np.full((5, 2), 0.2))


def test_padding_never_shows():
    data, model = Dataset([["the", "dog", "the"]], ["DND"]), HMM(emission=emjax.Product([emjax.LogLinear()]))
    fitted = emjax.fit(model, data, iterations=0)
    ((weights, probabilities),) = fitted.params.emission
    assert (len(weights), len(probabilities)) == (len(fitted.model.emission.factors[0].feature_names), 2)
    assert emjax.fit(HMM(emission=emjax.Views()), data, iterations=0).params.emission.any(1).all()
