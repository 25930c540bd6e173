"""A frozen transformer that gives each word a vector, and the cache of those vectors."""

import hashlib
import json
import math
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
import scipy
from tqdm.auto import tqdm

from emjax.errors import InputError
from emjax.models.pretrained import network
from emjax.models.pretrained.network import Architecture
from emjax.models.pretrained.pieces import ROW, Rows, Splitter, Text, Windows
from emjax.module import Module, host, static
from emjax.structures.hardware import widened

PACKAGES = ("cachetools", "diskcache", "huggingface_hub", "tokenizers")  # optional, so they are imported late
MEMORY = 2**28  # bytes
DISK_VARIABLE, DISK_GIGABYTES = "EMJAX_VECTOR_CACHE_GB", "4"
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
        with _progress_bar(texts) as bar:
            for group in groups:
                members = [texts[number] for number in group]
                yield from np.split(self._pooled(members, bar), np.cumsum([*map(len, members)])[:-1])

    def windows(self, texts: Sequence[Text]) -> Windows:
        """The vectors of the texts' pieces, for further layers."""
        require_extra()
        with _progress_bar(texts) as bar:
            return Windows.of(self._outputs(texts, bar))

    def _outputs(self, texts: Sequence[Text], bar: tqdm) -> Iterator[tuple[Rows, np.ndarray]]:
        """The texts' pieces, a few rows at a time, and their vectors [rows, T, width]."""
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
        for rows, vectors in self._outputs(texts, bar):
            slots = np.flatnonzero(rows.word >= 0)
            words, local = np.unique(rows.word.ravel()[slots], return_inverse=True)
            owns = scipy.sparse.csr_array((np.ones(len(slots), "f"), (local, slots)), (len(words), rows.word.size))
            sums[words] += owns @ vectors.reshape(-1, self.width)
            counts[words, 0] += np.bincount(local)
        return np.divide(sums, counts, out=sums)


def _progress_bar(texts: Sequence[Text]) -> tqdm:
    return tqdm(desc="encoding", total=sum(map(len, texts)), unit=" tokens", disable=None, leave=False, delay=1)


def _calls(rows: Rows) -> Iterator[Rows]:
    """Full batches, and then single rows, so that only two shapes are compiled."""
    count, size = len(rows.piece), widened(ROWS_A_CALL)
    for start in range(0, count - count % size, size):
        yield Rows(*(part[start : start + size] for part in rows))
    for start in range(count - count % size, count):
        yield Rows(*(part[start : start + 1] for part in rows))


def require_extra() -> None:
    if missing := [name for name in PACKAGES if find_spec(name) is None]:
        raise InputError(f"a pretrained encoder needs {', '.join(missing)}: pip install 'emjax[pretrained]'")


class Cache:
    """Bytes by key: the latest in memory, and more on disk. Both are bounded. A disk that fails only costs time."""

    def __init__(self, folder: Path, disk_bytes: int) -> None:
        import cachetools
        import diskcache

        self._memory: cachetools.LRUCache = cachetools.LRUCache(MEMORY, getsizeof=len)
        self._folder, self._disk, self._lock = folder, None, threading.Lock()
        if disk_bytes:
            with self._or_without_disk():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # vectors give away much of their text
                self._disk = diskcache.Cache(folder, size_limit=disk_bytes)

    def get(self, key: str, size: int) -> bytes | None:
        """The entry, if it is there and has this size."""
        with self._lock:
            content = self._memory.get(key)
        if content is None and self._disk is not None:
            with self._or_without_disk():
                content = self._disk.get(key)
        if content is None or len(content) != size:
            return None
        self._remember(key, content)
        return content

    def put(self, key: str, content: bytes) -> None:
        self._remember(key, content)
        if self._disk is not None:
            with self._or_without_disk():
                self._disk.set(key, content)

    def _remember(self, key: str, content: bytes) -> None:
        with self._lock, suppress(ValueError):  # an entry that is larger than the whole cache
            self._memory[key] = content

    @contextmanager
    def _or_without_disk(self) -> Iterator[None]:
        from diskcache import Timeout

        try:
            yield
        except (OSError, sqlite3.Error, Timeout) as error:
            self._disk = None
            warnings.warn(f"{self._folder}: vectors cannot be cached there: {error}", stacklevel=1)


def shared_cache() -> Cache:
    """The process's one cache."""
    try:
        if not 0 <= (gigabytes := float(os.environ.get(DISK_VARIABLE) or DISK_GIGABYTES)) < math.inf:
            raise ValueError
    except ValueError:
        raise InputError(f"{DISK_VARIABLE} is a number of gigabytes, not {os.environ[DISK_VARIABLE]!r}") from None
    return _opened(platformdirs.user_cache_path("emjax") / "vectors", int(gigabytes * 1e9))


_opened = lru_cache(1)(Cache)
