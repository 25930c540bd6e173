"""The ranges that a parameter may have: how each maps to a free number, and how it follows the data's units.

The functions take NumPy's arrays as well as JAX's, since parameters are reported in float64.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

LARGEST_SHAPE = 1e6  # without a limit, a state could shrink onto one value and be paid without end


class Range(NamedTuple):
    """`link` leads from the range to the real line. It and its inverse get the array's library first."""

    link: Callable[[Any, Any], Any]
    inverse: Callable[[Any, Any], Any]
    unit: Literal["location", "size"] | None = None  # whether it shifts and scales with the data, or only scales
    has_floor: bool = False

    def value(self, free: Any, floor: Any) -> Any:
        return self.inverse(free.__array_namespace__(), free) + (floor if self.has_floor else 0)

    def free(self, value: Any, floor: Any) -> Any:
        library = value.__array_namespace__()
        if self.has_floor:  # a value at or under the floor is raised to it
            value = library.where(value > 0, library.maximum(value - floor, 1e-9 * floor), value)
        return self.link(library, value)

    def in_data_units(self, value: Any, centre: np.ndarray, scale: np.ndarray) -> Any:
        return value if self.unit is None else value * scale + (centre if self.unit == "location" else 0)

    def in_own_units(self, value: Any, centre: np.ndarray, scale: np.ndarray) -> Any:
        return value if self.unit is None else (value - (centre if self.unit == "location" else 0)) / scale

    def link_units(self, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the factor that take the free number to the data's units."""
        if self.unit == "location":
            return centre, scale
        return np.log(scale) * (self.unit == "size"), np.ones_like(scale)


_SAME = (lambda _, value: value, lambda _, free: free)
_LOG = (lambda xp, value: xp.log(value), lambda xp, free: xp.exp(free))

RANGES = {
    "real": Range(*_SAME),
    "positive": Range(*_LOG),
    "probability": Range(lambda xp, p: xp.log(p) - xp.log1p(-p), lambda xp, free: xp.exp(-xp.logaddexp(0, -free))),
    "shape": Range(
        lambda xp, value: xp.log(value) - xp.log1p(-value / LARGEST_SHAPE),
        lambda xp, free: xp.exp(-xp.logaddexp(-free, -float(np.log(LARGEST_SHAPE)))),
    ),
    "angle": Range(_SAME[0], lambda _, free: (free + np.pi) % (2 * np.pi) - np.pi),
    "location": Range(*_SAME, unit="location"),
    "size": Range(*_LOG, unit="size"),
    "spread": Range(*_LOG, unit="size", has_floor=True),
}
