"""Families of distributions, each a `Parametric` emission.

The textbook log-densities are small differences of huge log-gammas when a shape is large. These are arranged so that
the huge parts cancel on paper, not in float32.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.special import gammaln, i0e

from emjax.models.design import Chosen
from emjax.models.emissions.counts import log_poisson, log_poisson_at_its_mean
from emjax.models.emissions.gaussian import LOG_TWO_PI
from emjax.models.emissions.parametric import Parametric
from emjax.module import static

Average = Callable[[Array], Array]


class StudentT(Parametric):
    """Real numbers with heavy tails. The parameters are `location`, `scale` and the degrees of freedom, `df`."""

    ranges: ClassVar[Mapping[str, str]] = {"location": "location", "scale": "spread", "df": "shape"}

    def log_density(self, x: Array, location: Array, scale: Array, df: Array) -> Array:
        constant = df / 2 * jnp.log1p(1 / df) + _stirling((df + 1) / 2) - _stirling(df / 2) - (1 + LOG_TWO_PI) / 2
        return constant - jnp.log(scale) - (df + 1) / 2 * jnp.log1p(((x - location) / scale) ** 2 / df)

    def guess(self, x: Array, average: Average) -> dict[str, Array]:
        location = jnp.sinh(average(jnp.arcsinh(x)))
        return {"location": location, "df": jnp.full_like(location, 5)}

    def draw(self, key: Array, location: Array, scale: Array, df: Array) -> Array:
        return location + scale * jax.random.t(key, df, df.shape)

    def distribution(self, location: Any, scale: Any, df: Any) -> Any:
        return scipy.stats.t(df, location, scale)


class Gamma(Parametric):
    """Positive numbers. The parameters are `mean` and `shape`; the standard deviation is mean / sqrt(shape)."""

    ranges: ClassVar[Mapping[str, str]] = {"mean": "size", "shape": "shape"}

    def log_density(self, x: Array, mean: Array, shape: Array) -> Array:
        constant = (jnp.log(shape) - LOG_TWO_PI) / 2 - _stirling(shape)
        return constant + shape * (_log_ratio(x, mean) - (x - mean) / mean) - jnp.log(x)

    def outside(self, x: np.ndarray) -> tuple[np.ndarray, str]:
        return x <= 0, "is not positive; for zeros, use ZeroInflated(Gamma())"

    def guess(self, x: Array, average: Average) -> dict[str, Array]:
        return {"mean": average(x)}

    def draw(self, key: Array, mean: Array, shape: Array) -> Array:
        return jnp.maximum(jax.random.gamma(key, shape) * mean / shape, 1e-30)

    def distribution(self, mean: Any, shape: Any) -> Any:
        return scipy.stats.gamma(shape, scale=mean / shape)


class VonMises(Parametric):
    """Angles in radians. The parameters are `mean`, from -pi to pi, and `concentration`."""

    ranges: ClassVar[Mapping[str, str]] = {"mean": "angle", "concentration": "shape"}

    def log_density(self, x: Array, mean: Array, concentration: Array) -> Array:
        return -2 * concentration * jnp.sin((x - mean) / 2) ** 2 - jnp.log(i0e(concentration)) - LOG_TWO_PI

    def outside(self, x: np.ndarray) -> tuple[np.ndarray, str]:
        return abs(x) > 2 * np.pi + 0.01, "is more than a full turn; give angles in radians"

    def guess(self, x: Array, average: Average) -> dict[str, Array]:
        return {"mean": jnp.arctan2(average(jnp.sin(x)), average(jnp.cos(x)))}

    def clustered(self, x: Array) -> Array:
        return jnp.hstack([jnp.cos(x), jnp.sin(x)])

    def draw(self, key: Array, mean: Array, concentration: Array) -> Array:
        """JAX has no sampler for it, so NumPy's is called."""

        def on_host(seed: Any, mean: Any, concentration: Any) -> np.ndarray:
            return np.random.default_rng(int(seed)).vonmises(mean, concentration).astype(mean.dtype)

        seed, like = jax.random.randint(key, (), 0, 2**31 - 1), jax.ShapeDtypeStruct(mean.shape, mean.dtype)
        return jax.pure_callback(on_host, like, seed, mean, concentration, vmap_method="sequential")

    def cdf(self, params: Any, tokens: Any) -> np.ndarray:
        """From -pi, so that all states count from the same point of the circle."""
        origin = super().cdf(params, tokens._replace(values=np.full_like(tokens.values, -np.pi)))
        return (super().cdf(params, tokens) - origin) % 1

    def distribution(self, mean: Any, concentration: Any) -> Any:
        return scipy.stats.vonmises(concentration, mean)


class NegativeBinomial(Parametric):
    """Counts. The parameters are `mean` and `size`; the variance is mean + mean ** 2 / size."""

    ranges: ClassVar[Mapping[str, str]] = {"mean": "positive", "size": "shape"}
    discrete: ClassVar[bool] = True

    def log_density(self, x: Array, mean: Array, size: Array) -> Array:
        deviance = (x + size) * _log_ratio(x + size, mean + size, x - mean) + x * _log_ratio(mean, jnp.maximum(x, 1))
        rest = _stirling(x + size) - _stirling(size) - jnp.log1p(x / size) / 2
        return deviance + log_poisson_at_its_mean(x) + rest

    def guess(self, x: Array, average: Average) -> dict[str, Array]:
        return {"mean": average(x) + 1e-3}

    def draw(self, key: Array, mean: Array, size: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        return jax.random.poisson(count_key, jax.random.gamma(rate_key, size) * mean / size)

    def distribution(self, mean: Any, size: Any) -> Any:
        return scipy.stats.nbinom(size, size / (size + mean))


class PoissonRegression(Parametric, kw_only=True):
    """Counts whose log mean is linear in the covariates, by default all of them, and in any `lags`."""

    ranges: ClassVar[Mapping[str, str]] = {"mean": "positive"}
    discrete: ClassVar[bool] = True

    covariates: Chosen = static(default=None)

    def log_density(self, x: Array, mean: Array) -> Array:
        return log_poisson(x, mean)

    def guess(self, x: Array, average: Average) -> dict[str, Array]:
        return {"mean": average(x) + 1e-3}

    def draw(self, key: Array, mean: Array) -> Array:
        return jax.random.poisson(key, mean)

    def distribution(self, mean: Any) -> Any:
        return scipy.stats.poisson(mean)


class LogisticRegression(Parametric, kw_only=True):
    """Flags, 0 or 1, whose log odds are linear in the covariates, by default all of them, and in any `lags`."""

    ranges: ClassVar[Mapping[str, str]] = {"log_odds": "real"}
    discrete: ClassVar[bool] = True

    covariates: Chosen = static(default=None)

    def log_density(self, x: Array, log_odds: Array) -> Array:
        return jax.nn.log_sigmoid((2 * x - 1) * log_odds)

    def outside(self, x: np.ndarray) -> tuple[np.ndarray, str]:
        return abs(x * (x - 1)) > 0, "is not 0 or 1"

    def draw(self, key: Array, log_odds: Array) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(log_odds)).astype(int)

    def distribution(self, log_odds: Any) -> Any:
        return scipy.stats.bernoulli(scipy.special.expit(log_odds))


def _stirling(a: Array) -> Array:
    """What is left of log Gamma(a) after (a - 1/2) log a - a + log(2 pi) / 2."""
    small, inverse = jnp.minimum(a, 9), 1 / jnp.maximum(a, 7)
    exact = gammaln(small) - (small - 0.5) * jnp.log(small) + small - LOG_TWO_PI / 2
    return jnp.where(a < 8, exact, inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260)))


def _log_ratio(top: Array, bottom: Array, difference: Array | None = None) -> Array:
    """log(top / bottom), to full precision when the two are close."""
    excess = (top - bottom if difference is None else difference) / bottom
    is_near = abs(excess) < 0.5
    return jnp.where(is_near, jnp.log1p(jnp.where(is_near, excess, 0)), jnp.log(top) - jnp.log(bottom))
