"""`langgraph_sdk.cache`: JSON values with a lifetime, in the memory of this process."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from time import monotonic
from typing import Any, Final, Literal, NamedTuple

import msgspec

from stepgraph.cache.base import FullKey
from stepgraph.cache.memory import InMemoryCache
from stepgraph.server import limits
from stepgraph.server.logs import about, logger

_LONGEST: Final = timedelta(days=1)
_NOT_GIVEN: Final[Any] = object()


class _Entry(NamedTuple):
    json: bytes
    stored: float


def _seconds(duration: timedelta) -> float:
    return min(duration, _LONGEST).total_seconds()


def _address(key: str) -> FullKey:
    return (), sha256(key.encode(errors="surrogatepass")).hexdigest()  # A long key takes no room.


def _get(key: str) -> _Entry | None:
    found = _entries.get([_address(key)])
    return _Entry(*found.popitem()[1]) if found else None


def _put(key: str, value: Any, lifetime: timedelta | None) -> None:
    if lifetime is not None and lifetime < timedelta(0):
        raise ValueError(f"The lifetime of cache key {key!r:.80} is negative.")
    try:
        json = msgspec.json.encode(value)
    except TypeError as error:
        raise TypeError(f"The value for cache key {key!r:.80} is not JSON: {error}.") from None
    if len(json) > _entries.max_bytes:
        raise ValueError(
            f"The value for cache key {key!r:.80} is larger than the whole cache "
            f"({_entries.max_bytes // limits.MIB} MiB)."
        )
    _entries.set({_address(key): ([json, monotonic()], _seconds(lifetime or _LONGEST))})


_entries: Final = InMemoryCache[list[Any]](max_bytes=limits.CACHE_BYTES)
# At most one load of a key is under way on an event loop. Those who ask meanwhile share it.
_loads: Final[dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Task[Any]]] = {}


async def cache_get(key: str) -> Any:
    """Return a copy of the key's value, or `None` if it has none."""
    entry = _get(key)
    return None if entry is None else msgspec.json.decode(entry.json)


async def cache_set(key: str, value: Any, ttl: timedelta | None = None) -> None:
    """Keep a value for `ttl`, which is one day at most and by default."""
    _put(key, value, ttl)


@dataclass(frozen=True)
class _Source:
    """How one key's value is loaded, kept and read back."""

    key: str
    loader: Callable[[], Awaitable[Any]]
    max_age: timedelta
    model: Any

    def read(self, entry: _Entry) -> Any:
        value = msgspec.json.decode(entry.json)
        return value if self.model is None else self.model.model_validate(value)

    def keep(self, value: Any) -> None:
        plain = value if self.model is None else value.model_dump(mode="json")
        _put(self.key, plain, self.max_age)

    def supersede_load(self) -> None:
        """Keep a load that is under way from storing its result, which is now out of date."""
        _loads.pop((asyncio.get_running_loop(), self.key), None)

    def load(self) -> asyncio.Task[Any]:
        name = asyncio.get_running_loop(), self.key

        async def load_and_keep() -> Any:
            value = await self.loader()
            if _loads.get(name) is task:
                self.keep(value)
            return value

        def forget(done: asyncio.Task[Any]) -> None:
            if _loads.get(name) is done:
                del _loads[name]
            if not done.cancelled() and (error := done.exception()):
                # Without the key, which may well be a token.
                logger.warning("a cache loader failed", extra=about(error=type(error).__name__))

        if (task := _loads.get(name)) is None:
            task = _loads[name] = asyncio.create_task(load_and_keep())
            task.add_done_callback(forget)
        return task


@dataclass
class SWRResult:
    """What `swr` returns: the value, and what the cache had for it."""

    value: Any
    status: Literal["miss", "fresh", "stale", "expired"]
    _source: _Source

    def __class_getitem__(cls, item: Any) -> type[SWRResult]:
        return cls

    async def mutate(self, value: Any = _NOT_GIVEN) -> Any:
        """Replace the cached value with this one or, by default, with the loader's."""
        self._source.supersede_load()
        if value is _NOT_GIVEN:
            value = await asyncio.shield(self._source.load())
        else:
            self._source.keep(value)
        self.value, self.status = value, "fresh"
        return value


async def swr(
    key: str,
    loader: Callable[[], Awaitable[Any]],
    *,
    fresh_for: timedelta,
    max_age: timedelta,
    model: Any = None,
) -> SWRResult:
    """Return a cached value, and reload it in the background if it is older than `fresh_for`."""
    source, entry = _Source(key, loader, max_age, model), _get(key)
    age = 0 if entry is None else monotonic() - entry.stored
    if entry is None or age >= _seconds(max_age):
        value = await asyncio.shield(source.load())
        return SWRResult(value, "miss" if entry is None else "expired", source)
    if age < _seconds(fresh_for):
        return SWRResult(source.read(entry), "fresh", source)
    source.load()
    return SWRResult(source.read(entry), "stale", source)
