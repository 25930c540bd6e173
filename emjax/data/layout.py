"""Where each token goes when examples are laid out in blocks of a few fixed shapes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from emjax.structures.hardware import widened

BLOCK_TOKENS = 2**14
SLACK = 2**16
SENTENCE = 128  # steps; most samples of text have no longer example
VECTOR = 16  # lanes that a processor works on at once
MAX_LANES = 128
CACHED_SCORES = 2**19  # past this, the allocator hands a block's memory back and faults it in again for the next
MAX_BLOCK_SCORES = 2**23
TIERS = 256 * 8 ** np.arange(9)  # examples are packed with those of their tier, so that one long one inflates nothing
FEW_ENTRIES = 2**12  # in a row; up to here, padding costs less than compiling for another width


class Placement(NamedTuple):
    """Blocks of one shape: [blocks, rows, steps], with -1 where a slot is empty."""

    token: np.ndarray
    example: np.ndarray  # [blocks, rows] if each row is one example, else shaped like `token`
    lanes: int | None = None  # set if each block is one row of packed lanes


def round_up(size: int, least: int = 1, steps_an_octave: int = 4) -> int:
    """The next size on a coarse grid, so that data of a similar size needs no new compiled program."""
    size = max(int(size), least)
    unit = max(1, 2 ** (size.bit_length() - 1) // steps_an_octave)
    return -(-size // unit) * unit


def merged(sizes: np.ndarray, top: int, slack: int) -> np.ndarray:
    """Each size, raised to the next one or to `top` if that wastes less than `slack`."""
    for size, larger in pairwise(np.union1d(sizes, [top]).tolist()):
        if np.count_nonzero(sizes == size) * (larger - size) < slack:
            sizes = np.where(sizes == size, larger, sizes)
    return sizes


def one_a_row(offsets: np.ndarray, chosen: np.ndarray, rows: int, steps: int) -> Placement:
    """The chosen examples, in order, in blocks of this shape."""
    example = np.pad(chosen, (0, -len(chosen) % rows), constant_values=-1).reshape(-1, rows)
    first_slots = steps * np.arange(len(chosen))
    token, _ = _slots(chosen, offsets[chosen], np.diff(offsets)[chosen], first_slots, example.size * steps)
    return Placement(token.reshape(*example.shape, steps), example)


def bucketed(
    offsets: np.ndarray, order: np.ndarray, block_tokens: int | None, *, slack: int = SLACK
) -> Iterator[Placement]:
    """One example a row, padded to a power of two. `order` lists the examples to place.

    The longest example, and how many are nearly as long, are matters of chance. So that similar data has the same
    shapes, up to `slack` tokens of padding are spent at each choice: that is cheaper than compiling for another shape.
    """
    lengths = np.diff(offsets)[order]
    sizes = np.where(lengths == 1, 1, 2 ** np.ceil(np.log2(np.maximum(lengths, 8))).astype(int))
    sizes = merged(sizes, SENTENCE if sizes.max() == SENTENCE // 2 else sizes.max(), slack)
    for steps in np.unique(sizes).tolist():
        chosen, tight = order[sizes == steps], round_up(lengths.max())
        if steps == sizes.max() and (steps > TIERS[0] or len(chosen) * (steps - tight) >= slack):
            steps = tight
        rows = min(max((block_tokens or widened(BLOCK_TOKENS)) // steps, 1), round_up(len(order), 1, 1))
        yield one_a_row(offsets, chosen, rows, steps)


def packed(offsets: np.ndarray, order: np.ndarray, block_tokens: int | None, states: int) -> Iterator[Placement]:
    """Examples end to end in lanes."""
    all_lengths = np.diff(offsets)
    tiers = np.searchsorted(TIERS, all_lengths[order])
    for tier in np.unique(tiers):
        members = order[tiers == tier]
        members = members[np.argsort(-all_lengths[members], kind="stable")]
        lengths = all_lengths[members]
        steps = _steps(lengths, block_tokens)
        most, unit = _lanes(lengths, steps, block_tokens, states)
        lane, start, units = fill_lanes(lengths, steps, unit)
        lanes, blocks = min(units * unit, most), -(-units * unit // most)
        slots = _slots(members, offsets[members], lengths, lane * steps + start, blocks * lanes * steps)
        # Consecutive lanes go to different blocks, so that every block is a fair sample of lengths.
        token, example = (part.reshape(lanes, -1).T.reshape(blocks, 1, -1) for part in slots)
        yield Placement(token, example, lanes)


def _slots(
    examples: np.ndarray, first_tokens: np.ndarray, lengths: np.ndarray, first_slots: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The token and the example in each of `size` slots, where each example takes consecutive ones; -1 in the rest."""
    order = np.argsort(first_slots)
    runs = np.diff(np.column_stack([first_slots, first_slots + lengths])[order].ravel(), prepend=0, append=size)

    def spread(values: np.ndarray, gap: int) -> np.ndarray:
        between_gaps = np.full(len(runs), gap, np.int32)
        between_gaps[1::2] = values[order]
        return between_gaps.repeat(runs)

    token = spread(first_tokens - first_slots, -size)
    token += np.arange(size, dtype=np.int32)
    return np.maximum(token, -1, out=token), spread(examples, -1)


def _steps(lengths: np.ndarray, block_tokens: int | None) -> int:
    """How long the lanes are, for examples of these lengths in decreasing order."""
    longest = lengths[0]
    steps = round_up(longest, min(64, block_tokens or 64), steps_an_octave=4 if longest < SLACK else 16)
    is_short = longest <= SENTENCE // 4 or (block_tokens or TIERS[0]) < TIERS[0]
    if not is_short and longest > lengths[len(lengths) // 2] and lengths.sum() <= 2 * SLACK:
        return max(steps, int(TIERS[0]))  # the longest of not many uneven examples is a matter of chance
    return steps


def _lanes(lengths: np.ndarray, steps: int, block_tokens: int | None, states: int) -> tuple[int, int]:
    """The most lanes that a block may have, and how many to add at a time."""
    if block_tokens:
        lanes = min(max(round(block_tokens / steps), 1), len(lengths))
        return lanes, lanes
    cached = int(np.clip(CACHED_SCORES // (steps * states * VECTOR) * VECTOR, MAX_LANES // 2, MAX_LANES))
    most = min(widened(cached), max(widened(MAX_BLOCK_SCORES) // (steps * states), 1))
    needed = -(-lengths.sum() // steps)
    if steps > TIERS[0] or len(lengths) == 1:
        return most, min(round_up(needed, steps_an_octave=1), most)
    return most, min(VECTOR, most) if needed < most else most


def fill_lanes(lengths: np.ndarray, steps: int, unit: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Each example's lane and first step, and how many times `unit` lanes they fill. `lengths` is in decreasing order.

    In each round the longest waiting examples go to the emptiest lanes, one each. Short ones, last, fill the gaps.
    """
    lane, start = np.zeros((2, len(lengths)), np.int64)
    used = np.zeros(-(-lengths.sum() // (steps * unit)) * unit, np.int64)
    placed = 0
    while placed < len(lengths):
        emptiest = np.argsort(used, kind="stable")[: len(lengths) - placed]
        fits = used[emptiest] + lengths[placed : placed + len(emptiest)] <= steps
        chosen = emptiest[: len(fits) if fits.all() else fits.argmin()]
        if not len(chosen):
            used = np.pad(used, (0, -(-lengths[placed:].sum() // (steps * unit)) * unit))
        taken = slice(placed, placed + len(chosen))
        lane[taken], start[taken] = chosen, used[chosen]
        used[chosen] += lengths[taken]
        placed = taken.stop
    return lane, start, len(used) // unit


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
    """Token `t` has the entries `offsets[t]` to `offsets[t + 1]`, so that one much-voted token inflates no other."""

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
