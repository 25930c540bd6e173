"""A frozen transformer that gives each word a vector."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy
from tqdm.auto import tqdm

from emjax.models.pretrained.architecture import Architecture
from emjax.models.pretrained.extra import require_extra
from emjax.models.pretrained.pieces import Rows, Splitter, Text
from emjax.module import Module, host, static
from emjax.structures.hardware import widened

ROW = 128  # pieces; sentences share a row, and a longer text is read in windows
ROWS_A_CALL = 8
GROUP = 50_000  # characters of text that are packed together, which bounds the memory in use


class Transformer(Module):
    """All that is needed of a pretrained model, and is saved with a model that uses it."""

    architecture: Architecture = static()
    layers: tuple[tuple[int, ...], ...] = static()  # the mean outputs of these groups are joined; 0 is the embeddings
    digest: str = static(repr=False)  # of the architecture, the weights and the tokenizer
    weights: Any = host()
    tokenizer: Any = host()  # the bytes of its JSON

    @property
    def width(self) -> int:
        return len(self.layers) * self.architecture.width

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(self.tokenizer.tobytes().decode())

    def vectors(self, texts: Sequence[Text]) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each text and its vectors [words, width] in float16, in any order. None is computed twice."""
        require_extra()
        from emjax.models.pretrained.cache import shared_cache

        cache, missing = shared_cache(), {}
        for number, text in enumerate(texts):
            key = hashlib.sha256(json.dumps([self.digest, self.layers, ROW, text]).encode()).hexdigest()
            if (content := cache.get(key, 2 * len(text) * self.width)) is None:
                missing.setdefault(key, []).append(number)
            else:
                yield number, np.frombuffer(content, np.float16).reshape(len(text), self.width)
        computed = self.compute([texts[numbers[0]] for numbers in missing.values()])
        for vectors, (key, numbers) in zip(computed, missing.items(), strict=True):
            cache.put(key, (rounded := vectors.astype(np.float16)).tobytes())
            yield from ((number, rounded) for number in numbers)

    def compute(self, texts: Sequence[Text]) -> Iterator[np.ndarray]:
        """Each text's vectors in float32, without the cache. A word's is the mean of its pieces'."""
        if not texts:
            return
        sizes = np.array([sum(len(word or "") + 1 for word in text) for text in texts])
        groups = np.split(np.arange(len(texts)), np.flatnonzero(np.diff(sizes.cumsum() // GROUP)) + 1)
        with progress_bar(texts) as bar:
            for group in groups:
                members = [texts[number] for number in group]
                yield from np.split(self._pooled(members, bar), np.cumsum([*map(len, members)])[:-1])

    def outputs(self, texts: Sequence[Text], bar: tqdm) -> Iterator[tuple[Rows, np.ndarray]]:
        """The texts' pieces, a few rows at a time, and their vectors [rows, T, width]."""
        from emjax.models.pretrained import network

        if not any(map(len, texts)):
            return
        layers = jax.device_put(self.weights["layers"][: max(map(max, self.layers))])
        rows = self.splitter.rows(texts, min(ROW, len(self.weights["positions"])))
        tokens_a_row = sum(map(len, texts)) // len(rows.piece)
        for call in _calls(rows):
            # The table of pieces can be most of a model, so it stays on the host.
            embedded = self.weights["pieces"][call.piece], self.weights["positions"][call.position]
            hidden = [network.embed(self.architecture, self.weights["norm"], *embedded)]
            for layer in layers:
                hidden.append(network.apply_layer(self.architecture, layer, hidden[-1], call.segment))
            yield call, np.asarray(network.joined(self.layers, hidden))
            bar.update(tokens_a_row * len(call.piece))

    def _pooled(self, texts: Sequence[Text], bar: tqdm) -> np.ndarray:
        sums = np.zeros((sum(map(len, texts)), self.width), np.float32)
        counts = np.zeros((len(sums), 1), np.float32)
        for rows, vectors in self.outputs(texts, bar):
            slots = np.flatnonzero(rows.word >= 0)
            words, local = np.unique(rows.word.ravel()[slots], return_inverse=True)
            owns = scipy.sparse.csr_array((np.ones(len(slots), "f"), (local, slots)), (len(words), rows.word.size))
            sums[words] += owns @ vectors.reshape(-1, self.width)
            counts[words, 0] += np.bincount(local)
        return np.divide(sums, counts, out=sums)


def progress_bar(texts: Sequence[Text]) -> tqdm:
    return tqdm(desc="encoding", total=sum(map(len, texts)), unit=" tokens", disable=None, leave=False, delay=1)


def _calls(rows: Rows) -> Iterator[Rows]:
    """Full batches, and then single rows, so that only two shapes are compiled."""
    count, size = len(rows.piece), widened(ROWS_A_CALL)
    for start in range(0, count - count % size, size):
        yield Rows(*(part[start : start + size] for part in rows))
    for start in range(count - count % size, count):
        yield Rows(*(part[start : start + 1] for part in rows))
