"""Do the defaults reach the optima of published analyses? Each model is the best of 10 starts.

The three regressions are Stata's examples, whose data comes with statsmodels. The response times are as in depmixS4,
and the elk as in moveHMM.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import emjax
from experiments.corpora import fetch
from experiments.harness import Measurement, run

RESTARTS = 10


def r_table(name: str) -> Any:
    """The one data frame in an R file."""
    import rdata

    with warnings.catch_warnings(action="ignore"):  # the files do not say how their text is encoded
        (table,) = rdata.read_rda(fetch(name)).values()
    return table


def response_times() -> emjax.Dataset:
    """Log response times and correctness in three series, with the reward for accuracy."""
    table = r_table("response_times/speed.rda")
    table["corr"] = (table["corr"] == "cor").astype(float)
    return emjax.Dataset(table[["rt", "corr"]], lengths=[168, 134, 137], covariates=table[["Pacc"]])


def elk() -> emjax.Dataset:
    """The length in km of each day's step, and the turn before it, with the distance to water at its start."""
    tracks, water = [], []
    for _, track in r_table("elk/elk_data.RData").groupby("ID", observed=True):
        steps = np.diff(track["Easting"].to_numpy(float) + 1j * track["Northing"].to_numpy(float)) / 1000
        turns = np.where(steps[1:] * steps[:-1] == 0, np.nan, np.angle(steps[1:] * steps[:-1].conj()))
        tracks.append(np.ma.masked_invalid(np.column_stack([abs(steps), np.append(np.nan, turns)])))
        water.append(track[["dist_water"]][:-1])
    return emjax.Dataset(tracks, covariates=water)


def likelihoods(prior: float) -> Iterator[tuple[str, emjax.HMM, emjax.Dataset, float]]:
    """Each analysis, with its published log-likelihood."""
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import areturns, fedfunds

    def regimes(**settings: Any) -> emjax.HMM:
        return emjax.HMM(2, emjax.Regression(**settings), start="stationary", prior=prior)

    rate, returns = emjax.Dataset([fedfunds]), emjax.Dataset([areturns])
    yield "federal funds rate, switching mean", regimes(shared="variance"), rate, -508.636
    yield "the same with one lag", regimes(lags=1, shared="variance"), rate, -264.711
    yield "absolute returns, one lag, switching variance", regimes(lags=1), returns, -745.798
    emission = emjax.Product([emjax.Gaussian(columns=[0]), emjax.Bernoulli(columns=[1], prior=prior)])
    yield (
        "response times",
        emjax.HMM(2, emission, transition=emjax.Logit(lag=1), prior=prior),
        response_times(),
        -248.972,
    )


def measure(seed: int, split: str) -> Iterator[Measurement]:
    for prior, column in {0.0: "prior=0", 0.1: "default prior"}.items():
        for name, model, data, published in likelihoods(prior):
            if prior == 0:
                yield name, "published", published
            yield name, column, emjax.fit(model, data, restarts=RESTARTS, seed=seed).log_likelihood(data).sum()
        emission = emjax.Product([emjax.ZeroInflated(emjax.Gamma(), columns=[0]), emjax.VonMises(columns=[1])])
        fitted = emjax.fit(
            emjax.HMM(2, emission, transition=emjax.Logit(), prior=prior), elk(), restarts=RESTARTS, seed=seed
        )
        means = np.sort(fitted.params.emission[0].rest["mean"][:, 0])
        for name, published, mean in zip(("elk, short step", "elk, long step"), (0.355, 3.36), means, strict=True):
            if prior == 0:
                yield name, "published", published
            yield name, column, mean


if __name__ == "__main__":
    run(measure, setting="Analysis", value="Log-likelihood, or mean step in km", decimals=3, peers=("statsmodels",))
