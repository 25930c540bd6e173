"""A dict from integers to their places, for millions of look-ups at once."""

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, whose multiples spread evenly


class KeyIndex:
    """Open addressing with linear probing. Each round of probes is one pass over the keys that are still unsettled.

    >>> KeyIndex(np.array([70, 5, 12])).find(np.array([12, 6, 70])).tolist()
    [2, -1, 0]
    """

    def __init__(self, keys: np.ndarray) -> None:
        """The keys are distinct and at least 0."""
        self._keys = np.append(np.asarray(keys, np.int64), -1)
        self._bits = (3 * len(keys) + 1).bit_length()
        self._places = np.full(2**self._bits, -1, np.int32)
        waiting, slots = np.arange(len(keys), dtype=np.int32), self._first_slots(keys)
        while len(waiting):
            is_free = self._places[slots] < 0
            self._places[slots[is_free]] = waiting[is_free]
            is_beaten = self._places[slots] != waiting
            waiting, slots = waiting[is_beaten], (slots[is_beaten] + 1) % len(self._places)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key, or -1."""
        slots = self._first_slots(keys)
        found = self._places.take(slots)
        waiting = np.flatnonzero((self._keys.take(found) != keys) & (found >= 0))
        while len(waiting):
            slots[waiting] += 1
            found[waiting] = places = self._places.take(slots[waiting], mode="wrap")
            waiting = waiting[(self._keys.take(places) != keys[waiting]) & (places >= 0)]
        return found

    def _first_slots(self, keys: np.ndarray) -> np.ndarray:
        return ((np.asarray(keys, np.int64).view(np.uint64) * GOLDEN) >> np.uint64(64 - self._bits)).view(np.int64)
