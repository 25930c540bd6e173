"""How a model is trained, as opposed to which one and on what."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from emjax.constraints.constrained import Precision
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.errors import InputError
from emjax.fitted import Fitted

TOLERANCE, PATIENCE = 1e-4, 5


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `fit` that have these names."""

    precision: Precision
    seed: int
    progress: bool | None
    iterations: int | None = None
    tolerance: float = TOLERANCE
    restarts: int = 1
    dev: Dataset | None = None
    patience: int = PATIENCE
    callback: Callable[[Fitted], Any] | None = None
    checkpoint: PathLike | None = None
    is_last: bool = True  # only the last stage's model is the user's to interrupt

    def __post_init__(self) -> None:
        in_range = (self.iterations or 0) >= 0 and self.tolerance >= 0 and 0 <= self.seed < 2**31 - self.restarts
        if not in_range or self.restarts < 1 or self.patience < 1:
            raise InputError("iterations, tolerance and seed must be at least 0, and restarts and patience at least 1")
        if not isinstance(self.dev, Dataset | None):
            raise InputError("dev must be an emjax.Dataset")

    def for_earlier_stage(self) -> "Options":
        """For a stage that comes before the user's model, and stops by its own rule."""
        return Options(precision=self.precision, seed=self.seed, progress=self.progress, is_last=False)

    def for_trial(self) -> "Options":
        """For training on a fold."""
        return replace(self.for_earlier_stage(), progress=False)
