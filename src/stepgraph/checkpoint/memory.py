"""Checkpoints in this process's memory."""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from threading import Lock
from typing import Any

from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.storage import (
    CHECKPOINT_SLOT,
    Batch,
    Head,
    Position,
    RowKey,
    Storage,
)
from stepgraph.checkpoint.serde.base import SerializerProtocol

__all__ = ["InMemorySaver", "MemorySaver"]


class _Thread:
    """What is filed under one key. Its lists are sorted."""

    __slots__ = ("checkpoint_ids", "rows", "run_ids", "segments", "slots")

    def __init__(self) -> None:
        self.rows: dict[RowKey, bytes] = {}
        self.checkpoint_ids: dict[str, list[str]] = {}
        self.slots: dict[str, list[RowKey]] = {}
        self.segments: dict[int, bytes] = {}
        self.run_ids: set[str] = set()


_NOTHING = _Thread()


class _MemoryStorage(Storage):
    def __init__(self) -> None:
        self._heads: dict[str, Head] = {}
        self._threads: dict[int, _Thread] = {}
        self._lock = Lock()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._heads, self._threads

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._heads, self._threads = state
        self._lock = Lock()

    def head(self, thread_id: str) -> Head | None:
        with self._lock:
            return self._heads.get(thread_id)

    def commit(self, thread_id: str, old: Head | None, new: Head, batch: Batch) -> bool:
        with self._lock:
            now = self._heads.get(thread_id)
            if now is not old and (now is None or old is None or now.stamp != old.stamp):
                return False
            if now is not None and now.key != new.key and now != old:
                return False
            try:
                self._store(thread_id, now, new, batch)
            except BaseException:  # Such as Ctrl-C, which must not leave half of a step.
                self._store(thread_id, now, new, batch)
                raise
            return True

    def _store(self, thread_id: str, old: Head | None, new: Head, batch: Batch) -> None:
        """Apply a commit. Doing so again completes it, and does no harm."""
        thread = self._threads.get(new.key) or self._threads.setdefault(new.key, _Thread())
        thread.rows |= batch.rows
        for row in batch.rows:
            lists: Any = thread.slots if row[2] else thread.checkpoint_ids
            entries, entry = lists.setdefault(row[0], []), row if row[2] else row[1]
            if not entries or entry > entries[-1]:
                entries.append(entry)
            elif entries[place := bisect_left(entries, entry)] != entry:
                entries.insert(place, entry)
        if batch.segments:
            thread.segments |= batch.segments
        if batch.run_ids:
            thread.run_ids.update(batch.run_ids)
        self._heads[thread_id] = new
        if old is not None and old.key != new.key:
            self._threads.pop(old.key, None)

    def delete(self, thread_id: str) -> None:
        with self._lock:
            if head := self._heads.pop(thread_id, None):
                del self._threads[head.key]

    def row(self, key: int, row: RowKey) -> bytes | None:
        return self._threads.get(key, _NOTHING).rows.get(row)

    def checkpoints(
        self, key: int, namespace: str, newest: str | None, limit: int
    ) -> list[tuple[str, bytes]]:
        thread = self._threads.get(key, _NOTHING)
        ids = thread.checkpoint_ids.get(namespace)
        if not ids:
            return []
        with self._lock:
            stop = len(ids) if newest is None else bisect_right(ids, newest)
            page = reversed(ids[max(stop - limit, 0) : stop])
            return [(each, thread.rows[namespace, each, CHECKPOINT_SLOT]) for each in page]

    def tasks(
        self, key: int, namespace: str, oldest: str, newest: str
    ) -> list[tuple[str, str, bytes]]:
        with self._lock:
            thread = self._threads.get(key, _NOTHING)
            slots = thread.slots.get(namespace, [])
            start = bisect_left(slots, (namespace, oldest))
            stop = bisect_left(slots, (namespace, newest + "\0"))
            return [(row[1], row[2], thread.rows[row]) for row in slots[start:stop]]

    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        stored = self._threads.get(key, _NOTHING).segments
        return {each: stored[each] for each in ids if each in stored}

    def namespaces(self, key: int) -> list[tuple[str, str]]:
        with self._lock:
            found = self._threads.get(key, _NOTHING).checkpoint_ids
            return [(namespace, ids[-1]) for namespace, ids in found.items()]

    def threads(
        self, status: str | None, after: Position | None, newest_first: bool, limit: int
    ) -> list[tuple[str, Head]]:
        with self._lock:
            heads = self._heads.copy()
        places = [(h.created, name) for name, h in heads.items() if status in (None, h.status)]
        if after is not None:
            places = [each for each in places if (each < after if newest_first else each > after)]
        first = (heapq.nlargest if newest_first else heapq.nsmallest)(limit, places)
        return [(name, heads[name]) for _, name in first]

    def threads_of_run(self, run_id: str) -> list[str]:
        with self._lock:
            heads = self._heads.items()
            return [name for name, head in heads if run_id in self._threads[head.key].run_ids]


class InMemorySaver(Saver):
    """Keeps threads until the process ends, encoded as any other saver would store them."""

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(_MemoryStorage(), serde)


MemorySaver = InMemorySaver
