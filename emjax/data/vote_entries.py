"""Any number of entries for each token, laid out end to end, so that one much-voted token inflates no other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from emjax.data.layout import round_up
from emjax.data.votes import members


class Entries(NamedTuple):
    """The entries [N] of a row of tokens. Padding has an amount of 0."""

    position: Any  # in the row
    id: Any
    amount: Any


@dataclass(frozen=True)
class Ragged:
    """What `Model.encode` may give in place of an array. Token `t` has the entries `offsets[t]` to `offsets[t + 1]`."""

    offsets: np.ndarray
    ids: np.ndarray
    amounts: np.ndarray

    def __getitem__(self, tokens: np.ndarray) -> Entries:
        """Entries [..., N] for rows of tokens [..., T], in which -1 is no token."""
        *rows, steps = tokens.shape
        place, entry = members(self.offsets, tokens.ravel())
        counts = np.diff(np.searchsorted(place, np.arange(int(np.prod(rows)) + 1) * steps)).reshape(*rows, 1)
        used = np.arange(round_up(counts.max(), least=max(steps // 2, 8), steps_an_octave=8)) < counts

        def padded(values: np.ndarray, dtype: Any) -> np.ndarray:
            result = np.zeros(used.shape, jax.dtypes.canonicalize_dtype(dtype))
            result[used] = values
            return result

        position = place.astype(np.int32) % max(steps, 1)
        return Entries(
            padded(position, np.int32), padded(self.ids[entry], np.int32), padded(self.amounts[entry], float)
        )
