"""A store in this process's memory."""

from __future__ import annotations

import asyncio
import copy
import marshal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Literal, TypeVar

from stepgraph.store._core import Address, Search, Store, Write
from stepgraph.store._filters import Condition
from stepgraph.store._values import json_form
from stepgraph.store._vectors import Cosine
from stepgraph.store.base import (
    NOT_PROVIDED,
    GetOp,
    IndexConfig,
    Item,
    NotProvided,
    Op,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

__all__ = ["InMemoryStore"]

T = TypeVar("T")
ItemT = TypeVar("ItemT", bound=Item)

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


@dataclass(slots=True)
class _Entry:
    namespace: tuple[str, ...]
    key: str
    write: Write
    created_at: datetime
    updated_at: datetime
    used_at: float
    new_value: Callable[[], Any] | None = None  # Chosen at the first read.

    def is_alive(self, at: float | None) -> bool:
        ttl = self.write.ttl_seconds
        return at is None or ttl is None or self.used_at + ttl > at

    def item(self, kind: type[ItemT], refresh_ttl: bool) -> ItemT:
        """Return an item with a new copy of the value."""
        write = self.write
        if refresh_ttl and write.ttl_seconds is not None:
            self.used_at = time.time()
        if self.new_value is None:
            self.new_value = _copier(write)
        item = object.__new__(kind)  # The constructor's conversions would double the time.
        item.value = self.new_value()
        item.namespace, item.key = self.namespace, self.key
        item.created_at, item.updated_at = self.created_at, self.updated_at
        return item


_Entries = dict[str, _Entry]  # Those of one namespace, by key.
_EMPTY: _Entries = {}


class InMemoryStore(Store):
    """A store that lasts as long as the process. Values are copied on the way in and out.

    A search without a query gives items in the order they were first put, namespace by
    namespace. With a query, the items that have no vector come last.
    """

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index, ttl)
        self._entries: dict[tuple[str, ...], _Entries] = {}
        # The namespaces that start with each prefix, so that a search visits no others.
        self._under: dict[tuple[str, ...], dict[tuple[str, ...], _Entries]] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_sweeper": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def get(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Return the item, or `None`. Reading restarts its lifetime unless told otherwise."""
        # Building a batch of one would take longer than the read. A namespace that holds items
        # needs no validation. A subclass gets no shortcut, as it may have overridden `batch`.
        entries = self._entries.get(tuple(namespace)) if type(self) is InMemoryStore else None
        if entries is None or self.ttl_config:
            return super().get(namespace, key, refresh_ttl=refresh_ttl)
        entry = entries.get(str(key))
        return None if entry is None else entry.item(Item, refresh_ttl is not False)

    def put(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Store a value, in place of any that the key had. See `BaseStore.put`."""
        # The same shortcut as in `get`, for a value of plain JSON that has no vectors or lifetime.
        is_simple = type(self) is InMemoryStore and not (self.embeddings or self.ttl_config)
        if is_simple and ttl is NOT_PROVIDED and type(value) is dict:
            try:
                document, is_exact = json_form(value)
            except (TypeError, ValueError):
                is_exact = False
            if is_exact and (labels := tuple(namespace)) in self._entries:
                with self._lock:
                    return self._put(labels, str(key), Write(document, None, None, ()), time.time())
        return super().put(namespace, key, value, index, ttl=ttl)

    def _perform(self, op: Op) -> Result:
        # And for `search`.
        is_simple = type(self) is InMemoryStore and not (self.embeddings or self.ttl_config)
        if is_simple and type(op) is SearchOp and tuple(op.namespace_prefix) in self._under:
            return self._search(Search(op), None)
        return self.batch([op])[0]

    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        # Only ranking vectors takes longer than the hop to a thread.
        return await asyncio.to_thread(function, *args) if self.embeddings else function(*args)

    def _preserve(self, value: dict[str, Any]) -> Any:
        return _copy(value)

    def _get(self, op: GetOp, alive_at: float | None) -> Item | None:
        namespace, key, refresh_ttl = op
        entry = self._entries.get(tuple(namespace), _EMPTY).get(key)  # Safe without the lock.
        if entry is None or (alive_at is not None and not entry.is_alive(alive_at)):
            return None
        return entry.item(Item, refresh_ttl)

    def _search(self, search: Search, alive_at: float | None) -> list[SearchItem]:
        op = search.op
        end = min(op.offset + op.limit, sys.maxsize)
        with self._lock:
            matching = self._scan(tuple(op.namespace_prefix))
            if alive_at is not None:
                matching = (entry for entry in matching if entry.is_alive(alive_at))
            for condition in search.conditions:
                matching = _passing(condition, matching)
            entries = list(matching if search.vector else islice(matching, end))
        scored: Iterable[tuple[_Entry, float | None]]
        if search.vector:
            similarity = Cosine(search.vector)
            scored = [(e, max(map(similarity, e.write.vectors), default=None)) for e in entries]
            scored = sorted(scored, key=lambda pair: (pair[1] is None, -(pair[1] or 0)))
            scored = scored[op.offset : end]
        else:
            scored = zip(entries[op.offset :], repeat(None))
        found = []
        for entry, score in scored:
            found.append(item := entry.item(SearchItem, op.refresh_ttl))
            item.score = score
        return found

    def _namespaces(self, prefix: tuple[str, ...], alive_at: float | None) -> list[tuple[str, ...]]:
        with self._lock:
            return [
                namespace
                for namespace, entries in self._under.get(prefix, {}).items()
                if alive_at is None or any(entry.is_alive(alive_at) for entry in entries.values())
            ]

    def _write(self, writes: dict[Address, Write | None], now: float) -> None:
        with self._lock:
            for (namespace, key), write in writes.items():
                if write is not None:
                    self._put(namespace, key, write, now)
                elif old := self._entries.get(namespace, _EMPTY).get(key):
                    self._remove(old)

    def _put(self, namespace: tuple[str, ...], key: str, write: Write, now: float) -> None:
        entries = self._entries.get(namespace) or self._add_namespace(namespace)
        moment = datetime.fromtimestamp(now, UTC)
        created_at = entries[key].created_at if key in entries else moment
        entries[key] = _Entry(namespace, key, write, created_at, moment, now)

    def _sweep(self, now: float) -> int:
        with self._lock:
            expired = [entry for entry in self._scan(()) if not entry.is_alive(now)]
            for entry in expired:
                self._remove(entry)
        return len(expired)

    def _scan(self, prefix: tuple[str, ...]) -> Iterator[_Entry]:
        return chain.from_iterable(map(dict.values, self._under.get(prefix, {}).values()))

    def _add_namespace(self, namespace: tuple[str, ...]) -> _Entries:
        entries = self._entries[namespace] = {}
        for length in range(len(namespace) + 1):
            self._under.setdefault(namespace[:length], {})[namespace] = entries
        return entries

    def _remove(self, entry: _Entry) -> None:
        namespace, key = entry.namespace, entry.key
        del self._entries[namespace][key]
        if not self._entries[namespace]:
            del self._entries[namespace]
            for length in range(len(namespace) + 1):
                del self._under[namespace[:length]][namespace]
                if not self._under[namespace[:length]]:
                    del self._under[namespace[:length]]


def _passing(condition: Condition, entries: Iterable[_Entry]) -> Iterator[_Entry]:
    return (entry for entry in entries if condition.holds(entry.write.document))


def _copier(write: Write) -> Callable[[], Any]:
    """Return the quickest function that makes a deep copy of a stored value."""
    if write.exact is not None:
        return partial(_copy, write.exact)
    if _IMMUTABLE.issuperset(map(type, write.document.values())):
        return write.document.copy
    return partial(marshal.loads, marshal.dumps(write.document))


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {k: v if type(v) in _IMMUTABLE else _copy(v) for k, v in value.items()}
    if type(value) is list:
        return [v if type(v) in _IMMUTABLE else _copy(v) for v in value]
    try:
        return copy.deepcopy(value)
    except TypeError:  # A live resource, such as a client or a lock, can only be shared.
        return value
