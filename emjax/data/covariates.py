"""Covariates: numbers that are given at every step, and that a model conditions on but does not explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emjax.data.intake import Examples, column_names, column_places
from emjax.data.observations import LARGEST
from emjax.errors import InputError


def checked_covariates(data: Examples, given: Any) -> tuple[np.ndarray, list[str] | None]:
    """The covariates [tokens, columns], and their names if they came in data frames."""
    is_flat = hasattr(given, "__array__") and np.ndim(given) < 3 and np.asarray(given).dtype != object
    if is_flat or hasattr(given, "columns") or (len(data) == 1 and len(given) == data.token_count > 1):
        values, names = _columns(given, data.where(0) if len(data) else "the data")
        if len(values) != data.token_count:
            place = data.where(min(int(np.searchsorted(data.offsets[1:], len(values), "right")), len(data) - 1))
            raise InputError(f"{place}: the data has {data.token_count} steps, but covariates for {len(values)}")
    else:
        if len(given) != len(data):
            raise InputError(f"{len(data)} examples, but covariates for {len(given)}")
        parts = [_columns(own, data.where(number)) for number, own in enumerate(given)]
        for number, ((values, _), length) in enumerate(zip(parts, data.lengths, strict=True)):
            if len(values) != length:
                raise InputError(f"{data.where(number)}: {length} steps, but covariates for {len(values)}")
        values, names = joined([(*part, data.where(number)) for number, part in enumerate(parts)])
    check_complete(data, values, names)
    return values, names


def check_complete(data: Examples, values: np.ndarray, names: Sequence[str] | None) -> None:
    if (wrong := ~(abs(values) < LARGEST)).any():
        token, column = map(int, np.argwhere(wrong)[0])
        cause = "is missing; covariates can have no gaps" if np.isnan(values[token, column]) else "is not under 1e18"
        raise InputError(f"{data.where_token(token)}: the covariate {names[column] if names else column!r} {cause}")


def joined(parts: Sequence[tuple[np.ndarray, list[str] | None, str]]) -> tuple[np.ndarray, list[str] | None]:
    """Covariates end to end, in the order of the first names. Each part comes with its names and its place."""
    parts = [part for part in parts if len(part[0])] or parts[:1]
    names = next((own for _, own, _ in parts if own), None)
    aligned = []
    for values, own, place in parts:
        if values.shape[1] != (width := parts[0][0].shape[1]):
            raise InputError(f"{place}: has {values.shape[1]} covariate(s), but {parts[0][2]} has {width}")
        aligned.append(values[:, column_places(own, names, place)] if own and names else values)
    return (np.concatenate(aligned) if aligned else np.zeros((0, 0))), names


def _columns(given: Any, place: str) -> tuple[np.ndarray, list[str] | None]:
    if given is None:
        raise InputError(f"{place}: has no covariates, though other examples do")
    names = [given.name] if isinstance(getattr(given, "name", None), str) and np.ndim(given) == 1 else None
    try:
        values = np.ma.filled(np.asanyarray(given).astype(float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{place}: covariates must be numbers, as many at each step; code categories as 0/1") from None
    if values.ndim not in (1, 2):
        raise InputError(f"{place}: expected covariates [steps] or [steps, columns], not of shape {values.shape}")
    return values[:, None] if values.ndim == 1 else values, names or column_names(given)
