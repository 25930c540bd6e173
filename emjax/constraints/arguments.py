"""Checks of what a rule is given: labels, token patterns, numbers and bounds."""

import math
import numbers
import re
from typing import Any

from emjax.errors import InputError


def checked_label(name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(f"a label is named by a string, not by {name!r}")
    return str(name)


def checked_labels(names: tuple[str, ...], required: bool = True) -> tuple[str, ...]:
    if required and not names:
        raise InputError("this rule needs at least one label")
    return tuple(dict.fromkeys(map(checked_label, names)))


def checked_pattern(pattern: str) -> str:
    if not isinstance(pattern, str):
        raise InputError(f"a token pattern is a string, not {pattern!r}")
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"the token pattern {pattern!r} is not a regular expression: {error}") from None
    return pattern


def checked_number(what: str, value: Any, least: float = -math.inf) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or value < least:
        bound = f" of at least {least}" if least > -math.inf else ""
        raise InputError(f"{what} must be a finite number{bound}, not {value!r}")
    return float(value)


def checked_whole(what: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_bounds(at_least: float | None, at_most: float | None) -> tuple[float | None, float | None]:
    if at_least is None and at_most is None:
        raise InputError("give at_least, at_most or both")
    lower = None if at_least is None else checked_number("at_least", at_least)
    return lower, None if at_most is None else checked_number("at_most", at_most, -math.inf if lower is None else lower)


def limits(at_least: float | None, at_most: float | None) -> tuple[float, float]:
    """Bounds with infinities for those that are not given."""
    return -math.inf if at_least is None else at_least, math.inf if at_most is None else at_most
