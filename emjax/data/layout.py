"""Where each token goes when examples are laid out in blocks of a few fixed shapes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emjax.structures.hardware import widened

BLOCK_TOKENS = 2**14
SLACK = 2**16
SENTENCE = 128  # steps; most samples of text have no longer example
MAX_LANES = 128
CACHED_SCORES = 2**19  # past this, the allocator hands a block's memory back and faults it in again for the next
MAX_BLOCK_SCORES = 2**23
TIERS = 256 * 8 ** np.arange(9)  # examples are packed with those of their tier, so that one long one inflates nothing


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


def bucketed(
    offsets: np.ndarray, order: np.ndarray, block_tokens: int | None, *, slack: int = SLACK
) -> Iterator[Placement]:
    """One example a row, padded to a power of two. `order` lists the examples to place.

    The longest example, and how many are nearly as long, are matters of chance. So that similar data has the same
    shapes, up to `slack` tokens of padding are spent at each choice: that is cheaper than compiling for another shape.
    """
    lengths = np.diff(offsets)[order]
    sizes = np.where(lengths == 1, 1, 2 ** np.ceil(np.log2(np.maximum(lengths, 8))).astype(int))
    widths = np.unique(sizes).tolist()
    widths += [SENTENCE] if widths[-1] == SENTENCE // 2 else []
    for steps, larger in zip(widths, [*widths[1:], None], strict=True):
        count = int(np.count_nonzero(members := sizes == steps))
        if larger and count * (larger - steps) < slack:
            sizes[members] = larger
            continue
        if not count:
            continue
        tight = round_up(lengths.max())
        if not larger and (steps > TIERS[0] or count * (steps - tight) >= slack):
            steps = tight
        rows = min(max((block_tokens or widened(BLOCK_TOKENS)) // steps, 1), round_up(len(order), 1, 1))
        example = np.pad(order[members], (0, -count % rows), constant_values=-1).reshape(-1, rows)
        chosen = order[members]
        token, _ = _slots(
            chosen, offsets[chosen], lengths[members], steps * np.arange(len(chosen)), example.size * steps
        )
        yield Placement(token.reshape(*example.shape, steps), example)


def packed(offsets: np.ndarray, order: np.ndarray, block_tokens: int | None, states: int) -> Iterator[Placement]:
    """Examples end to end in lanes."""
    all_lengths = np.diff(offsets)
    tiers = np.searchsorted(TIERS, all_lengths[order])
    for tier in np.unique(tiers):
        members = order[tiers == tier]
        members = members[np.argsort(-all_lengths[members], kind="stable")]
        lengths = all_lengths[members]
        steps, lanes = _block_shape(lengths, block_tokens, states)
        lane, start, blocks = fill_lanes(lengths, steps, lanes)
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


def _block_shape(lengths: np.ndarray, block_tokens: int | None, states: int) -> tuple[int, int]:
    steps = round_up(lengths[0], least=min(64, block_tokens or 64))
    is_short = lengths[0] <= SENTENCE // 4 or (block_tokens or TIERS[0]) < TIERS[0]
    if not is_short and lengths[0] > lengths[len(lengths) // 2] and lengths.sum() <= 2 * SLACK:
        steps = max(steps, int(TIERS[0]))  # the longest of not many uneven examples is a matter of chance
    if block_tokens:
        return steps, min(max(round(block_tokens / steps), 1), len(lengths))
    needed = round_up(-(-lengths.sum() // steps), 1 if steps > TIERS[0] or len(lengths) == 1 else 16, 1)
    wanted = MAX_LANES if steps * states * MAX_LANES <= CACHED_SCORES else MAX_LANES // 2
    return steps, min(needed, widened(wanted), max(widened(MAX_BLOCK_SCORES) // (steps * states), 1))


def fill_lanes(lengths: np.ndarray, steps: int, lanes: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Each example's lane and first step, and the number of blocks. `lengths` is in decreasing order.

    In each round the longest waiting examples go to the emptiest lanes, one each. Short ones, last, fill the gaps.
    """
    lane, start = np.zeros((2, len(lengths)), np.int64)
    used = np.zeros(-(-lengths.sum() // (steps * lanes)) * lanes, np.int64)
    placed = 0
    while placed < len(lengths):
        emptiest = np.argsort(used, kind="stable")[: len(lengths) - placed]
        fits = used[emptiest] + lengths[placed : placed + len(emptiest)] <= steps
        chosen = emptiest[: len(fits) if fits.all() else fits.argmin()]
        if not len(chosen):
            more_blocks = -(-lengths[placed:].sum() // (steps * lanes))
            used = np.pad(used, (0, more_blocks * lanes))
        taken = slice(placed, placed + len(chosen))
        lane[taken], start[taken] = chosen, used[chosen]
        used[chosen] += lengths[taken]
        placed = taken.stop
    return lane, start, len(used) // lanes
