"""Switching autoregressions: a warm fit beside statsmodels' on one long series, and beside dynamax's on a batch.

Name statsmodels or dynamax to run just that part.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import emjax
from benchmarks import timing

ITERATIONS = 20


def simulate(count: int, steps: int, states: int, columns: int) -> np.ndarray:
    """[count, steps, columns], in regimes that last about 20 steps."""
    random = np.random.default_rng(0)
    levels, slopes = random.normal(0, 1, (states, columns)), np.linspace(0.2, 0.8, states)[:, None]
    values, state = np.zeros((count, steps, columns)), np.zeros(count, int)
    for step in range(1, steps):
        state = np.where(random.random(count) < 0.05, (state + random.integers(1, states, count)) % states, state)
        noise = random.normal(size=(count, columns)) * (0.5 + slopes[state])
        values[:, step] = levels[state] + slopes[state] * values[:, step - 1] + noise
    return values


def beside_statsmodels() -> None:
    """Each runs with its defaults until it has converged. Neither computes standard errors."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    series, found = simulate(1, 10_000, 2, 1)[0, :, 0], {}
    model = emjax.HMM(2, emjax.Regression(lags=1), start="stationary")

    def own() -> None:
        found["emjax"] = emjax.fit(model, emjax.Dataset(series), progress=False).history[-1].data_term

    def peer() -> None:
        found["statsmodels"] = (
            MarkovRegression(series[1:], 2, exog=series[:-1], switching_variance=True).fit(cov_type="none").llf
        )

    timing.print_ratio("a fit to 10,000 steps", timing.warm_seconds(own), {"statsmodels": timing.warm_seconds(peer, 3)})
    print_likelihoods(found)


def beside_dynamax() -> None:
    """The same iterations from the same start. Its `fit_em` compiles at every call, so its loop is compiled here."""
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    values, model, found = simulate(200, 500, 4, 3), emjax.HMM(4, emjax.Regression(lags=1)), {}
    start = emjax.fit(model, emjax.Dataset(values), iterations=1, progress=False).params
    hmm = LinearAutoregressiveHMM(4, 3, num_lags=1)
    params, properties = hmm.initialize(
        initial_probs=start.start,
        transition_matrix=start.transition,
        emission_biases=jnp.asarray(start.emission.intercepts),
        emission_weights=jnp.asarray(start.emission.slopes),
        emission_covariances=jnp.asarray(start.emission.covariances),
    )

    @jax.jit
    def fit_em(params: tuple, values: jax.Array) -> jax.Array:
        def step(params: tuple, _: None) -> tuple:
            statistics, log_likelihoods = jax.vmap(hmm.e_step, (None, 0, 0))(params, values[:, 1:], values[:, :-1])
            state = hmm.initialize_m_step_state(params, properties)
            return hmm.m_step(params, properties, statistics, state)[0], log_likelihoods.sum()

        return jax.lax.scan(step, params, length=ITERATIONS)[1][-1]

    def own() -> None:
        fitted = emjax.fit(
            model, emjax.Dataset(values), params=start, iterations=ITERATIONS, tolerance=0, progress=False
        )
        found["emjax"] = fitted.history[-1].data_term

    def peer() -> None:
        found["dynamax"] = float(fit_em(params, values))

    work = f"{ITERATIONS} iterations on 200 series of 500 steps, 3 columns, 4 states"
    timing.print_ratio(work, timing.warm_seconds(own), {"dynamax": timing.warm_seconds(peer, 3)})
    print_likelihoods(found)


def print_likelihoods(found: dict[str, float]) -> None:
    print("  log-likelihoods: " + ", ".join(f"{name} {value:.2f}" for name, value in found.items()), flush=True)


if __name__ == "__main__":
    parts = {"statsmodels": beside_statsmodels, "dynamax": beside_dynamax}
    timing.print_setup(*(chosen := sys.argv[1:] or list(parts)))
    for name in chosen:
        parts[name]()
