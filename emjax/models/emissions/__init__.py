"""P(observation | state), for hidden Markov and mixture models."""

import warnings

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.observations import are_decimals
from emjax.errors import InputError
from emjax.models import measurements
from emjax.models.emissions.base import Emission
from emjax.models.emissions.categorical import Categorical
from emjax.models.emissions.composite import Mixture, MixtureParams, Product, ZeroInflated, ZeroInflatedParams
from emjax.models.emissions.counts import Bernoulli, Multinomial, Poisson
from emjax.models.emissions.families import (
    Gamma,
    LogisticRegression,
    NegativeBinomial,
    PoissonRegression,
    StudentT,
    VonMises,
)
from emjax.models.emissions.featured import LogLinear, LogLinearParams, Views
from emjax.models.emissions.gaussian import Gaussian, GaussianParams
from emjax.models.emissions.parametric import Parametric
from emjax.models.emissions.regression import Regression, RegressionParams
from emjax.models.starts import Start

__all__ = [
    "Bernoulli",
    "Categorical",
    "Emission",
    "Gamma",
    "Gaussian",
    "GaussianParams",
    "LogLinear",
    "LogLinearParams",
    "LogisticRegression",
    "Mixture",
    "MixtureParams",
    "Multinomial",
    "NegativeBinomial",
    "Parametric",
    "Poisson",
    "PoissonRegression",
    "Product",
    "Regression",
    "RegressionParams",
    "Start",
    "StudentT",
    "Views",
    "VonMises",
    "ZeroInflated",
    "ZeroInflatedParams",
]


def usual_emission(data: Dataset) -> Emission:
    """The emission of an HMM that is given none."""
    if data.kind != "numbers":
        return Gaussian() if are_decimals(data.observations) else Categorical()
    if data.covariates is not None:
        return Regression()
    numbers = data.numbers()
    is_symbols = numbers.shape[1] == 1 and not data.feature_names and not (numbers % 1 > 0).any()
    if is_symbols and numbers.dtype.kind == "f" and np.isnan(numbers).any():  # a missing value turns integers to floats
        raise InputError("these whole numbers could be symbols, counts or measurements, so name the emission")
    if not is_symbols or numbers.dtype.kind == "f":
        return Gaussian()
    if measurements.look_measured(numbers[:, 0]):
        if not -1 <= numbers.min() <= len(np.unique(numbers)):  # ids start near 0, and -1 may be meant as missing
            return Gaussian()
        advice = "name the emission, as Gaussian() or Poisson(), or as Categorical() if they are ids"
        warnings.warn(f"these whole numbers are taken for symbols, but look like readings; {advice}", stacklevel=2)
    return Categorical()
