"""The vectors of texts that have been read: the latest in memory, and more on disk. Both are bounded."""

import math
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import cachetools
import diskcache
import platformdirs

from emjax.errors import InputError

MEMORY = 2**28  # bytes
DISK_VARIABLE, DISK_GIGABYTES = "EMJAX_VECTOR_CACHE_GB", "4"


class Cache:
    """Bytes by key. A disk that fails only costs time."""

    def __init__(self, folder: Path, disk_bytes: int) -> None:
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
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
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
