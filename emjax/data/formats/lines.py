"""What the line-based formats share."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import count

import numpy as np

from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats.source import Source
from emjax.errors import InputError

REMEMBERED_LINES = 2**17


def read_lines(source: Source, read: Callable[[str], Hashable]) -> Column:
    """What `read` makes of each line. A line that was met lately costs only a lookup."""
    index: dict[Hashable, int] = defaultdict(count().__next__)
    number = lru_cache(REMEMBERED_LINES)(lambda line: index[read(line)])
    ids = np.fromiter(map(number, source.lines()), np.int32)
    return Column(list(index), ids)


def origins(source: Source, lines: np.ndarray) -> dict[str, Column]:
    """The columns that let an error name a file and each example's first line."""
    numbers = Column(lines.tolist(), np.arange(len(lines), dtype=np.int32))
    return {"file": Column.full(len(lines), str(source)), "line": numbers}


def sentences(is_token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the runs of token lines, and the number of the line where each starts."""
    starts, ends = np.flatnonzero(np.diff(is_token, prepend=False, append=False)).reshape(-1, 2).T
    return ends - starts, starts + 1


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


def steps_within(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The changes from row to row within each sequence."""
    return np.delete(np.diff(values), lengths.cumsum()[:-1] - 1)
