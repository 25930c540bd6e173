"""What the line-based formats share."""

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.errors import InputError


def origins(name: str, lines: np.ndarray) -> dict[str, Column]:
    """The columns that let an error name a file and each example's first line."""
    return {"file": Column.full(len(lines), name), "line": Column(lines.tolist(), np.arange(len(lines)))}


def sentences(is_token: np.ndarray, is_break: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the groups of token lines between breaks, and the number of the line where each starts."""
    token_lines = np.flatnonzero(is_token)
    starts = np.flatnonzero(np.diff(is_break.cumsum()[token_lines], prepend=-1))
    return np.diff(starts, append=len(token_lines)), token_lines[starts] + 1


def check_writable(data: Dataset, column: Column, fits: np.ndarray) -> None:
    """Refuse to lose anything. `fits` says for each value of the column whether a line can hold it."""
    advice = "this format cannot hold {}; write JSON Lines instead"
    if not fits.all():
        raise InputError(
            f"{data.where_token(column.first(int(fits.argmin())))}: {advice.format('this token or label')}"
        )
    if (lost := (data.weights != 1) | (data.lengths == 0)).any():
        raise InputError(f"{data.where(int(lost.argmax()))}: {advice.format('a weight or an empty example')}")
    if data.votes is not None:
        raise InputError(advice.format("votes"))
    if other := sorted(data.example_columns.keys() - {"file", "line", "number", "item"}):
        raise InputError(advice.format(other[0]))


def is_cell(text: object) -> bool:
    """Whether text comes back from between two tabs as it went in."""
    return isinstance(text, str) and text == text.strip(" ") != "" and not set(text) & set("\t\r\n\0")
