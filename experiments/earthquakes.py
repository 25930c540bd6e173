"""How many regimes do the yearly earthquake counts have? Poisson HMMs without priors, each the best of 5 starts."""

from collections.abc import Iterator

import emjax
from experiments.corpora import EARTHQUAKES
from experiments.harness import Measurement, run


def measure(seed: int, split: str) -> Iterator[Measurement]:
    data = emjax.Dataset(EARTHQUAKES)
    for states in (1, 2, 3, 4):
        model = emjax.HMM(states, emjax.Poisson(prior=0), prior=0)
        fitted = emjax.fit(model, data, restarts=5, seed=seed, tolerance=1e-6, iterations=300)
        yield "-2 log-likelihood", states, -2 * fitted.log_likelihood(data).sum()
        yield "AIC", states, fitted.aic(data)
        yield "BIC", states, fitted.bic(data)


if __name__ == "__main__":
    run(measure, setting="States", value="Lower is better")
