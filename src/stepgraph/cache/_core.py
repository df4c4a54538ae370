"""Base class of the built-in caches. A subclass only reads and writes bytes."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from xxhash import xxh3_64_digest

from stepgraph._db.base import Closing, Database
from stepgraph.cache.base import BaseCache, FullKey, Namespace, ValueT
from stepgraph.errors import CorruptDataError

T = TypeVar("T")
Entries: TypeAlias = dict[FullKey, tuple[bytes, float | None]]  # Bytes, and seconds to keep them.

logger = logging.getLogger("stepgraph.storage")


class Cache(BaseCache[ValueT], Closing):
    """A cache of checksummed bytes. An entry that is damaged counts as missing."""

    _db: Database | None = None

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """Return new copies of the values of those keys that have one."""
        keys = [(tuple(namespace), key) for namespace, key in keys]
        found = {}
        for key, entry in zip(keys, self._read(keys) if keys else [], strict=True):
            try:
                if entry is not None:
                    found[key] = self._decode(entry)
            except CorruptDataError as error:
                logger.warning("The cached value of %r is ignored: %s", key, error)
        return found

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """`get` without blocking the event loop."""
        return await self._offload(self.get, keys)

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        """Keep each value for its number of seconds, or forever if that is `None`."""
        self._write(self._encode(pairs))

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        """`set` without blocking the event loop."""
        await self._offload(self._write, self._encode(pairs))

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """`clear` without blocking the event loop."""
        await self._offload(self.clear, namespaces)

    def close(self) -> None:
        """Close the connections that the cache opened."""
        if self._db:
            self._db.close()

    @abstractmethod
    def _read(self, keys: Sequence[FullKey]) -> Sequence[bytes | None]:
        """Return each key's entry, or `None` if it is missing or has expired."""

    @abstractmethod
    def _write(self, entries: Entries) -> None:
        """Keep the entries."""

    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        return await self._db.offload(function, *args) if self._db else function(*args)

    def _encode(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> Entries:
        entries: Entries = {}
        for key, (value, seconds) in pairs.items():
            format, data = self.serde.dumps_typed(value)
            body = format.encode() + b"\0" + data
            entries[key] = xxh3_64_digest(body) + body, seconds
        return entries

    def _decode(self, entry: bytes) -> Any:
        checksum, body = entry[:8], entry[8:]
        if xxh3_64_digest(body) != checksum:
            raise CorruptDataError("it fails its checksum.")
        format, _, data = body.partition(b"\0")
        return self.serde.loads_typed((format.decode(), data))
