"""A store in this process's memory."""

from __future__ import annotations

import asyncio
import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from stepgraph.store._core import Address, Row, Search, Store, Write
from stepgraph.store._filters import Condition
from stepgraph.store._vectors import Cosine
from stepgraph.store.base import IndexConfig, TTLConfig

__all__ = ["InMemoryStore"]

T = TypeVar("T")

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


@dataclass(slots=True)
class _Entry:
    address: Address
    write: Write
    created_at: float
    updated_at: float
    used_at: float

    def is_alive(self, at: float | None) -> bool:
        ttl = self.write.ttl_seconds
        return at is None or ttl is None or self.used_at + ttl > at

    def row(self, score: float | None = None) -> Row:
        write = self.write
        value = _copy(write.document if write.exact is None else write.exact)
        return Row(*self.address, value, self.created_at, self.updated_at, write.ttl_seconds, score)


class InMemoryStore(Store):
    """A store that lasts as long as the process. Values are copied on the way in and out.

    A search without a query gives items in the order they were first put, namespace by
    namespace. With a query, the items that have no vector come last.
    """

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index, ttl)
        self._entries: dict[tuple[str, ...], dict[str, _Entry]] = {}
        # The namespaces that start with each prefix, so that a search passes over no others.
        self._under: dict[tuple[str, ...], dict[tuple[str, ...], None]] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_sweeper": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        # Only ranking vectors takes longer than the hop to a thread.
        return await asyncio.to_thread(function, *args) if self.embeddings else function(*args)

    def _preserve(self, value: dict[str, Any]) -> Any:
        return _copy(value)

    def _get(self, address: Address, alive_at: float | None) -> Row | None:
        with self._lock:
            entry = self._find(address)
        return entry.row() if entry and entry.is_alive(alive_at) else None

    def _search(self, search: Search, alive_at: float | None) -> list[Row]:
        op = search.op
        with self._lock:
            matching = self._scan(tuple(op.namespace_prefix))
            if alive_at is not None:
                matching = (entry for entry in matching if entry.is_alive(alive_at))
            for condition in search.conditions:
                matching = _passing(condition, matching)
            entries = list(matching if search.vector else islice(matching, op.offset + op.limit))
        if not search.vector:
            return [entry.row() for entry in entries[op.offset :]]
        similarity = Cosine(search.vector)
        scored = [(max(map(similarity, e.write.vectors), default=None), e) for e in entries]
        scored.sort(key=lambda pair: (pair[0] is None, -(pair[0] or 0)))
        return [entry.row(score) for score, entry in scored[op.offset : op.offset + op.limit]]

    def _namespaces(self, prefix: tuple[str, ...], alive_at: float | None) -> list[tuple[str, ...]]:
        with self._lock:
            return [
                namespace
                for namespace in self._under.get(prefix, ())
                if any(entry.is_alive(alive_at) for entry in self._entries[namespace].values())
            ]

    def _refresh(self, addresses: Iterable[Address], now: float) -> None:
        with self._lock:
            for entry in filter(None, map(self._find, addresses)):
                entry.used_at = now

    def _write(self, writes: dict[Address, Write | None], now: float) -> None:
        with self._lock:
            for address, write in writes.items():
                old = self._find(address)
                if write:
                    self._add(_Entry(address, write, old.created_at if old else now, now, now))
                elif old:
                    self._remove(old)

    def _sweep(self, now: float) -> int:
        with self._lock:
            expired = [entry for entry in self._scan(()) if not entry.is_alive(now)]
            for entry in expired:
                self._remove(entry)
        return len(expired)

    def _find(self, address: Address) -> _Entry | None:
        return self._entries.get(address[0], {}).get(address[1])

    def _scan(self, prefix: tuple[str, ...]) -> Iterator[_Entry]:
        for namespace in self._under.get(prefix, ()):
            yield from self._entries[namespace].values()

    def _add(self, entry: _Entry) -> None:
        namespace, key = entry.address
        if namespace not in self._entries:
            for length in range(len(namespace) + 1):
                self._under.setdefault(namespace[:length], {})[namespace] = None
        self._entries.setdefault(namespace, {})[key] = entry

    def _remove(self, entry: _Entry) -> None:
        namespace, key = entry.address
        del self._entries[namespace][key]
        if not self._entries[namespace]:
            del self._entries[namespace]
            for length in range(len(namespace) + 1):
                del self._under[namespace[:length]][namespace]
                if not self._under[namespace[:length]]:
                    del self._under[namespace[:length]]


def _passing(condition: Condition, entries: Iterable[_Entry]) -> Iterator[_Entry]:
    return (entry for entry in entries if condition.holds(entry.write.document))


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {k: v if type(v) in _IMMUTABLE else _copy(v) for k, v in value.items()}
    if type(value) is list:
        return [v if type(v) in _IMMUTABLE else _copy(v) for v in value]
    try:
        return copy.deepcopy(value)
    except TypeError:  # A live resource, such as a client or a lock, can only be shared.
        return value
