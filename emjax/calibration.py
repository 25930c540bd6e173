"""Honest probabilities: a model's scores, rescaled so that they make held-out labels likeliest (Guo et al. 2017)."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from emjax import tuned
from emjax.data import spans
from emjax.data.block import Inputs
from emjax.errors import InputError
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.structures import Structure
from emjax.tasks.base import Task


class Calibration(NamedTuple):
    """How prediction departs from the scores that training gave."""

    scale: float = 1.0  # multiplies every score; a second one for the transitions would cost fields 2 points
    outside: float = 0.0  # is added to the score of `O`: on new text a model misses more spans than it expects
    threshold: float | None = None  # the probability from which a span is predicted; None decodes label by label

    def check(self, task: Task) -> None:
        if self.threshold is not None and not task.labels_open_spans:
            raise InputError("a threshold needs labels that mark spans, in a scheme other than IOB1")
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise InputError(f"a threshold is a probability above 0, or None, not {self.threshold!r}")

    @classmethod
    def maximising(cls, log_likelihood: Callable[["Calibration"], float], has_outside: bool) -> "Calibration":
        """The most probable one, under a prior that keeps a few labels from moving it far."""
        from scipy.optimize import minimize

        def at(point: np.ndarray) -> "Calibration":
            return cls(float(np.exp(point[0])), *point[1:].tolist())

        def loss(point: np.ndarray) -> float:
            return point @ point / (2 * tuned.CALIBRATION_DEVIATION**2) - log_likelihood(at(point))

        # Differences over smaller steps would be rounding errors of float32.
        options = {"eps": 0.01, "ftol": 1e-3, "maxfun": 60}
        return at(minimize(loss, np.zeros(1 + has_outside), method="L-BFGS-B", options=options).x)


class Calibrated(Model, kw_only=True):
    """A model's P(y | x) under a calibration."""

    generative: ClassVar[bool] = False

    model: Model
    calibration: Calibration

    @property
    def task(self) -> Task:
        return self.model.task

    def structure(self, params: Params, inputs: Inputs) -> Structure:
        scale, outside, _ = self.calibration
        is_outside = self.task.to_states(jnp.array([[label == spans.OUTSIDE for label in self.task.label_names]]))
        structure = self.model.structure(params, inputs).scale(scale)
        return structure.add(jnp.broadcast_to(outside * is_outside, structure.scores.unary.shape))
