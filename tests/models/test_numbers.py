"""A column's units and offset, constant columns, flags and stray readings do not decide a fit."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

import emjax
from emjax import CRF, HMM, Dataset, Gaussian, GaussianParams, HMMParams, InputError, storage
from emjax.models.emissions.gaussian import floored

TRUTH = np.tile(np.repeat([0, 1], [40, 80]), 4)


class Network(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.tanh(nn.Dense(8)(tokens))


def readings(fault, training=True):
    """Two regimes four deviations apart, and a second column that says next to nothing."""
    random = np.random.default_rng(int(training))
    values = random.normal(size=(len(TRUTH), 2)) + np.outer(TRUTH, [4, 0])
    match fault:
        case "offset":
            values += 1e9
        case "tiny":
            values[:, 1] *= 1e-33
        case "constant":
            values[:, 1] = 0.1 if training else 1e4
        case "flag":
            values[:, 1] = (TRUTH == 1) & (random.random(len(TRUTH)) < 0.1)
        case "stray" if training:
            values[[7, 300], 0] = 9999, -1e12
        case "spikes":
            values[::70, 0] += 1000
        case "dropouts":
            values[:, 0] = np.where(random.random(len(TRUTH)) < 0.1, 0, values[:, 0] + 230)
        case "outage":
            values[50:75, 0] = -999.9
    return values


def accuracy(model, fault, labelled=True):
    fitted = emjax.fit(model, Dataset([readings(fault)], [TRUTH] if labelled else None))
    right = np.mean(np.array(fitted.predict([readings(fault), readings(fault, training=False)])) == TRUTH, 1)
    return right.min() if labelled else max(right.min(), 1 - right.max())


FAULTS = ["offset", "tiny", "constant", "flag", "stray"]
COMPOSITE = emjax.Product([emjax.Mixture(columns=[0]), Gaussian(columns=[1])])


@pytest.mark.parametrize("fault", [*FAULTS, "spikes", "dropouts", "outage"])
@pytest.mark.parametrize("labelled", [True, False])
def test_the_default_hmm_finds_the_regimes(fault, labelled):
    assert accuracy(HMM(2), fault, labelled) >= 0.98


@pytest.mark.parametrize(
    ("emission", "fault"),
    [
        *((Gaussian("full"), fault) for fault in ["tiny", "flag", "stray"]),
        *((Gaussian("tied"), fault) for fault in ["offset", "constant"]),
        (Gaussian("spherical"), "constant"),
        *((COMPOSITE, fault) for fault in ["offset", "constant"]),
    ],
)
def test_other_gaussians_find_the_regimes(emission, fault):
    assert accuracy(HMM(2, emission), fault) >= 0.98


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("encoder", [emjax.Linear(), emjax.Neural(Network())], ids=["linear", "neural"])
def test_a_crf_finds_the_regimes(encoder, fault):
    assert accuracy(CRF(encoder=encoder), fault) >= 0.98


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_parameters_likelihoods_and_samples_are_in_the_datas_units(covariance, tmp_path):
    scale, offset = np.array([1, 1e-33]), np.array([1e9, 0])
    plain = readings(None)
    data = Dataset([plain * scale + offset], [TRUTH])
    emjax.fit(HMM(2, Gaussian(covariance)), data).save(tmp_path)
    fitted = emjax.load(tmp_path)
    means, covariances = fitted.params.emission
    covariances = covariances if covariance == "full" else covariances[:, None] * np.eye(2)
    means, covariances = (means - offset) / scale, covariances / np.outer(scale, scale)
    expected = np.log(fitted.params.start[0]) + np.log(fitted.params.transition)[TRUTH[:-1], TRUTH[1:]].sum()
    for state in (0, 1):
        own = plain[state == TRUTH]
        assert_allclose(means[state], own.mean(0), atol=1e-5)
        assert_allclose(np.diag(covariances[state]), own.var(0), rtol=1e-4)
        expected += (multivariate_normal.logpdf(own, means[state], covariances[state]) - np.log(1e-33)).sum()
    assert_allclose(fitted.log_likelihood(data), expected, rtol=1e-6)
    assert_allclose(((fitted.sample(8, 200).numbers() - offset) / scale).std(0), plain.std(0), rtol=0.2)


def test_start_values_are_in_the_datas_units():
    start = HMMParams([1], [[1]], GaussianParams([[1e9 + 1]], [[4]]))
    values = 1e9 + np.array([0.0, 1.5, 4.5])
    fitted = emjax.fit(HMM(1), Dataset(values), params=start, iterations=1)
    assert_allclose(fitted.history[0].data_term, norm.logpdf(values, 1e9 + 1, 2).sum(), rtol=1e-6)
    assert_allclose(emjax.fit(fitted, Dataset(values + 1)).params.emission.means - 1e9, 3, rtol=1e-6)
    batch = emjax.to_batch(fitted.model, Dataset(values))
    assert_allclose(emjax.e_step(fitted.model, fitted.params, batch)[1].data_term, -6.136, atol=1e-3)
    with pytest.raises(InputError, match=r"model\.working"):
        jax.jit(emjax.e_step)(fitted.model, fitted.params, batch)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_rare_regime_far_away_is_not_taken_for_strays(labelled):
    random = np.random.default_rng(0)
    is_rare = np.isin(np.arange(len(TRUTH)), [9, 200] if labelled else range(50, 58))
    data = Dataset([random.normal(500 * is_rare)], [is_rare.astype(int)] if labelled else None)
    assert_allclose(emjax.fit(HMM(2), data).params.emission.means.max(), 500, atol=2)


def test_whole_readings_are_not_taken_for_ids_in_silence():
    whole = np.round(100 * readings(None)[:, 0]).astype(int)
    for offset in (0, 1000, 10**9):
        assert isinstance(emjax.prepare(HMM(2), Dataset([whole + offset]))[0].emission, Gaussian)
    with pytest.warns(UserWarning, match="taken for symbols"):
        emjax.prepare(HMM(2), Dataset([whole - whole.min()]))


def test_a_stray_count_does_not_take_a_state():
    counts = np.random.default_rng(0).poisson(2 + 13 * TRUTH)
    counts[7] = 9999
    rates = emjax.fit(HMM(2, emjax.Poisson()), Dataset([counts])).params.emission
    assert_allclose(np.sort(rates[:, 0]), [2, 15], rtol=0.1)


def test_a_machine_that_is_off_is_no_outage():
    is_on = np.arange(len(TRUTH)) % 120 >= 20
    data = Dataset([is_on * np.random.default_rng(0).normal(230, 1, len(TRUTH))])
    assert_allclose(np.sort(emjax.fit(HMM(2), data).params.emission.means[:, 0]), [0, 230], atol=0.2)


def test_a_small_cluster_among_unordered_points_is_not_taken_for_strays():
    points = np.random.default_rng(0).normal(500 * (np.arange(len(TRUTH)) % 60 == 0))
    assert_allclose(emjax.fit(HMM(2), Dataset([points])).params.emission.means.max(), 500, atol=2)


def test_a_start_under_the_floor_does_not_stop_the_fit():
    flags = readings("flag")[:, 1]
    start = HMMParams([0.5, 0.5], np.full((2, 2), 0.5), GaussianParams([[0], [1]], [[1e-6], [1e-6]]))
    fitted = emjax.fit(HMM(2), Dataset(flags), params=start)
    assert fitted.stop_reason != "objective fell"
    assert_allclose(fitted.params.emission.covariances, 1 / 12, rtol=1e-4)


@pytest.mark.usefixtures("float64")
def test_the_floor_of_a_full_covariance_is_the_constrained_optimum_and_has_derivatives():
    """Two flags that are each other's opposite have no variance along their sum."""
    floor, scatter = np.array([0.1, 0.1, 0, 0]), np.eye(4)
    scatter[:2, :2] = [[0.25, -0.25], [-0.25, 0.25]]
    assert_allclose(floored(scatter, floor)[:2, :2], [[0.3, -0.2], [-0.2, 0.3]], atol=1e-12)
    check_grads(lambda matrix: floored((matrix + matrix.T) / 2, floor), (scatter,), order=1)


class Pairs(nn.Module):
    @nn.compact
    def __call__(self, ids):
        return nn.Embed(3, 4)(ids).sum(1)


def test_a_module_that_embeds_integers_gets_them_as_they_are():
    ids = np.array([[0, 1], [2, 1], [1, 1]])
    model, _ = emjax.prepare(CRF(encoder=emjax.Neural(Pairs())), Dataset([ids], ["ABA"]))
    assert model.encode(Dataset([ids])).tolist() == ids.tolist()


def test_a_network_that_was_saved_without_standardising_trains_on_without_it():
    form = {"type": "Neural", "fields": {"module": None, "vocabulary_size": 20_000, "vocabulary": None}}
    encoder = storage.decode(form, {}, {})
    data = Dataset([[5.0, 7.0]])
    assert encoder.prepare(data).encode(data).tolist() == [5, 7]
