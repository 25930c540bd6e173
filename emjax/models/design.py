"""The regressors of a linear predictor: covariates and earlier values of the series."""

from collections.abc import Collection, Sequence
from dataclasses import field
from numbers import Integral
from typing import Any, Self

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.intake import column_places
from emjax.errors import InputError
from emjax.models import measurements
from emjax.module import Module, static

Chosen = Sequence[str | int] | None
"""Covariates by name or by number; None for all."""


class Design(Module):
    """The P regressors are the chosen covariates, then each column one step back, then two steps back, and so on.

    The device sees them centred and whitened. So a fit does not depend on their units, and float32 can tell apart lags
    that are nearly equal.
    """

    places: tuple[int, ...] = static()  # of the chosen covariates among those of the training data
    width: int = static()  # how many that had
    names: tuple[str, ...] | None = static()  # of the chosen ones
    lags: int = static()
    centre: Any = field(default=None, repr=False)  # [P]
    whitening: Any = field(default=None, repr=False)  # [P, P]

    @classmethod
    def of(cls, data: Dataset, chosen: Chosen, lags: int = 0, series: np.ndarray | None = None) -> Self:
        """For these covariates of the training data, and lags of its `series` [tokens, D]."""
        if not isinstance(lags, Integral) or lags < 0:
            raise InputError(f"lags is a whole number, at least 0, not {lags!r}")
        width, known = data.covariate_values.shape[1], data.covariate_names
        places = tuple(range(width) if chosen is None else (_place(data, each) for each in chosen))
        design = cls(places, width, known and tuple(known[place] for place in places), int(lags))
        raw = design._raw(data, series)
        if not len(raw := raw.T.compress(~np.isnan(raw).any(1), 1).T):
            raise InputError(f"{data.where(0)}: neither this series nor another has {lags + 1} steps for {lags} lag(s)")
        centre, spread = raw.mean(0), raw.std(0)
        spread = np.where(spread > 1e-14 * abs(centre), spread, np.maximum(abs(centre), 1))
        scaled = (raw - centre) / spread
        # Unlike `@`, `einsum` leaves no BLAS threads spinning on the cores that training needs next.
        variances, axes = np.linalg.eigh(np.einsum("np,nq->pq", scaled, scaled) / len(raw))
        # A direction in which nothing varies is left small, so that its coefficient stays at 0.
        whitening = axes * np.where(variances > 1e-12, variances, 1) ** -0.5 @ axes.T
        return design.replace(centre=centre, whitening=whitening / spread[:, None])

    def encode(self, data: Dataset, series: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The regressors [tokens, P], with the mean for a lag that is not known, and whether all are known."""
        centred = self._raw(data, series) - self.centre
        missing = np.isnan(centred)
        whitened = np.einsum("np,pq->nq", np.where(missing, 0, centred), self.whitening, order="F")
        return np.clip(whitened, -measurements.FURTHEST, measurements.FURTHEST), ~missing.any(1)

    def in_data_units(self, intercepts: Any, slopes: Any) -> tuple[Any, Any]:
        """Intercepts [...] and slopes [..., P] on the encoded regressors, as those on the given ones."""
        slopes = (slopes[..., None, :] * self.whitening).sum(-1)
        return intercepts - (slopes * self.centre).sum(-1), slopes

    def in_own_units(self, intercepts: Any, slopes: Any) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `in_data_units`."""
        intercepts, slopes = np.asarray(intercepts, float), np.asarray(slopes, float)
        if slopes.shape != (shape := (*intercepts.shape, len(self.centre))):
            raise InputError(f"the slopes have shape {slopes.shape}, but these intercepts and regressors need {shape}")
        return intercepts + slopes @ self.centre, slopes @ np.linalg.inv(self.whitening).T

    def regressor_names(self, taken: Collection[str], series: Sequence[str] = ()) -> list[str]:
        """For the slopes in a summary, where other parameters have `taken` some names."""
        covariates = self.names or [f"x{place}" for place in self.places]
        covariates = [f"slope({name})" if name in taken else name for name in covariates]
        return [*covariates, *(f"{name}(t-{lag})" for lag in range(1, self.lags + 1) for name in series)]

    def _raw(self, data: Dataset, series: np.ndarray | None) -> np.ndarray:
        """[tokens, P], column by column in memory: NumPy is slow on short rows."""
        lagged = [] if series is None else [earlier(data, series, lag) for lag in range(1, self.lags + 1)]
        return np.asfortranarray(np.hstack([self._covariates(data), *lagged]))

    def _covariates(self, data: Dataset) -> np.ndarray:
        values = data.covariate_values
        if not self.places or not data.token_count:
            return np.zeros((data.token_count, len(self.places)))
        if self.names and data.covariate_names:
            return values[:, column_places(data.covariate_names, self.names, data.where(0))]
        if values.shape[1] != self.width:
            needed = f"{self.width}" + (f", and reads {', '.join(self.names)}" if self.names else "")
            raise InputError(f"{data.where(0)}: has {values.shape[1]} covariate(s), but the model was given {needed}")
        return values[:, list(self.places)]


def earlier(data: Dataset, values: np.ndarray, lag: int) -> np.ndarray:
    """The values [tokens, D] of `lag` steps before, with NaN where that is before the example's start."""
    shifted = np.roll(values, lag, 0).astype(float, copy=False)
    shifted[steps_of(data) < lag] = np.nan
    return shifted


def steps_of(data: Dataset) -> np.ndarray:
    """Each token's position in its example."""
    return np.arange(data.token_count) - np.repeat(data.offsets[:-1], data.lengths)


def as_chosen(covariates: Any) -> Chosen:
    """A setting that names one covariate or several, in a form that can be hashed."""
    return None if covariates is None else tuple(np.array(covariates, object, ndmin=1).tolist())


def _place(data: Dataset, covariate: str | int) -> int:
    width = data.covariate_values.shape[1]
    if isinstance(covariate, str) and data.covariate_names:
        return column_places(data.covariate_names, [covariate], data.where(0))[0]
    if not isinstance(covariate, Integral) or not 0 <= covariate < width:
        have = f"{width} covariate(s)" + (" without names" if width and isinstance(covariate, str) else "")
        raise InputError(f"{data.where(0)}: the model needs the covariate {covariate!r}, but the data has {have}")
    return int(covariate)
