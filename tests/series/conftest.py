import numpy as np
import pytest

import emjax
from tests.series.simulated import MODEL, simulate


@pytest.fixture(scope="session")
def series():
    """Three series with a covariate, and their true states."""
    values, covariates, states = simulate(np.random.default_rng(0))
    return emjax.Dataset(values, covariates=covariates), states


@pytest.fixture(scope="session")
def fitted(series):
    return emjax.fit(MODEL, series[0], restarts=3)
