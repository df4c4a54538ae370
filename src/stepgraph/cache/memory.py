"""A cache in this process's memory."""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from stepgraph.cache._core import Cache, Entries
from stepgraph.cache.base import FullKey, Namespace, ValueT
from stepgraph.checkpoint.serde.base import SerializerProtocol

__all__ = ["InMemoryCache"]

_ENTRY_OVERHEAD = 400  # About what an entry's key and bookkeeping take, in bytes.


class InMemoryCache(Cache[ValueT]):
    """A cache of at most `max_bytes`, which evicts the least recently used entries."""

    def __init__(
        self, *, serde: SerializerProtocol | None = None, max_bytes: int = 256 * 2**20
    ) -> None:
        super().__init__(serde=serde)
        self.max_bytes = max_bytes
        self._entries: OrderedDict[FullKey, tuple[bytes, float]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Delete the values in exactly these namespaces, or all values if given `None`."""
        chosen = {tuple(namespace) for namespace in namespaces or ()}
        with self._lock:
            for key in [key for key in self._entries if namespaces is None or key[0] in chosen]:
                self._forget(key)

    def _read(self, keys: Sequence[FullKey]) -> list[bytes | None]:
        with self._lock:
            return [self._use(key) for key in keys]

    def _write(self, entries: Entries) -> None:
        with self._lock:
            for key, (entry, seconds) in entries.items():
                self._forget(key)
                if (size := len(entry) + _ENTRY_OVERHEAD) <= self.max_bytes:
                    expires_at = math.inf if seconds is None else time.monotonic() + seconds
                    self._entries[key] = entry, expires_at
                    self._size += size
            while self._size > self.max_bytes:
                self._forget(next(iter(self._entries)))

    def _use(self, key: FullKey) -> bytes | None:
        entry, expires_at = self._entries.get(key, (None, -math.inf))
        if expires_at <= time.monotonic():
            self._forget(key)
            return None
        self._entries.move_to_end(key)
        return entry

    def _forget(self, key: FullKey) -> None:
        if kept := self._entries.pop(key, None):
            self._size -= len(kept[0]) + _ENTRY_OVERHEAD
