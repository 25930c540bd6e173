"""Any number of entries for each token, laid out end to end, so that one much-voted token inflates no other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from emjax.data.layout import round_up

FEW_ENTRIES = 2**12  # in a row; up to here, padding costs less than compiling for another width


class Entries(NamedTuple):
    """The entries [N] of a row of tokens. Padding has an amount of 0."""

    position: Any  # in the row
    id: Any
    amount: Any


class ByRow:
    """What `Model.encode` may give in place of an array, if a row's arrays are more than one entry for each token."""

    def __getitem__(self, tokens: np.ndarray) -> Any:
        """The arrays for rows of tokens [..., T], in which -1 is no token."""
        raise NotImplementedError


@dataclass(frozen=True)
class Ragged(ByRow):
    """Token `t` has the entries `offsets[t]` to `offsets[t + 1]`."""

    offsets: np.ndarray
    ids: np.ndarray
    amounts: np.ndarray

    def __getitem__(self, tokens: np.ndarray) -> Entries:
        """Entries [..., N] for rows of tokens [..., T], in which -1 is no token."""
        steps, sizes = tokens.shape[-1], np.append(np.diff(self.offsets), [0])[tokens]
        counts = sizes.sum(-1, keepdims=True)
        most = counts.max()
        width = round_up(most, least=max(steps // 2, 8), steps_an_octave=1 if most <= FEW_ENTRIES else 8)
        # Each row ends in one more run, of padding, so that all rows are made in one pass.
        sizes = np.concatenate([sizes, width - counts], -1).ravel()
        starts = np.concatenate([self.offsets[tokens], np.full(counts.shape, len(self.ids))], -1).ravel()
        entry = np.repeat(starts - sizes.cumsum() + sizes, sizes)
        entry += np.arange(len(entry))
        position = np.tile(np.append(np.arange(steps), [0]).astype(np.int32), counts.size).repeat(sizes)
        ids, amounts = (
            np.concatenate([part, [0]], dtype=jax.dtypes.canonicalize_dtype(dtype)).take(entry, mode="clip")
            for part, dtype in ((self.ids, np.int32), (self.amounts, float))
        )
        return Entries(*(part.reshape(*tokens.shape[:-1], width) for part in (position, ids, amounts)))
