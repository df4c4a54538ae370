"""Checkpoints in this process's memory."""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.storage import (
    CHECKPOINT_SLOT,
    Added,
    Batch,
    Fence,
    Head,
    Position,
    RowKey,
    Storage,
    StoredEvent,
)
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.memory_views import View, blobs_view, storage_view, writes_view
from stepgraph.checkpoint.memory_waits import DueIndex, Inbox
from stepgraph.checkpoint.persistent_dict import PersistentDict
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.errors import StorageError

__all__ = ["InMemorySaver", "MemorySaver", "PersistentDict"]


class _Thread:
    """One stored thread. Its lists are sorted.

    Users pickle savers and `PersistentDict`s, so later versions must keep this name and its slots.
    """

    __slots__ = (
        "__weakref__", "checkpoint_ids", "head", "inbox", "rows", "run_ids", "segments", "slots"
    )  # fmt: skip

    head: Head
    inbox: Inbox  # Set by the first event.

    def __init__(self) -> None:
        self.rows: dict[RowKey, bytes] = {}
        self.checkpoint_ids: dict[str, list[str]] = {}
        self.slots: dict[str, list[RowKey]] = {}
        self.segments: dict[int, bytes] = {}
        self.run_ids: set[str] = set()

    def events(self) -> Collection[StoredEvent]:
        return self.inbox.undelivered.values() if hasattr(self, "inbox") else ()


_NOTHING = _Thread()


class _MemoryStorage(Storage):
    """Keeps everything in `by_id`, which its owner may fill or empty at any time."""

    def __init__(self, by_id: dict[str, _Thread]) -> None:
        self.by_id = by_id
        # A caller learns a key only from a head, so a thread is entered when its head is read.
        self._threads = WeakValueDictionary[int, _Thread]()
        self._lock = Lock()
        self._due = DueIndex()
        self._known_count = 0  # If `by_id` has another length, its owner has changed it.

    def __getstate__(self) -> tuple[Any, ...]:
        return (dict(self.by_id),)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if len(state) == 2:  # The first release kept heads by id, and the rest by key.
            heads, threads = state
            for head in heads.values():
                threads[head.key].head = head
            state = ({thread_id: threads[head.key] for thread_id, head in heads.items()},)
        _MemoryStorage.__init__(self, *state)

    def _head_of(self, thread: _Thread) -> Head:
        if type(thread) is not _Thread:
            raise StorageError(
                "The dict from the InMemorySaver's factory holds entries that stepgraph did not "
                "write. If it was loaded from a file that LangGraph saved, use another file."
            )
        if self._threads.get(thread.head.key) is not thread:
            self._threads[thread.head.key] = thread
        return thread.head

    def head(self, thread_id: str) -> Head | None:
        with self._lock:
            thread = self.by_id.get(thread_id)
            return None if thread is None else self._head_of(thread)

    def commit(
        self, thread_id: str, old: Head | None, new: Head, batch: Batch, fence: Fence | None = None
    ) -> bool:
        with self._lock:
            thread = self.by_id.get(thread_id)
            now = thread.head if thread else None
            if now is not old and (now is None or old is None or now.stamp != old.stamp):
                return False
            if thread is None or thread.head.key != new.key:
                if now != old:
                    return False
                former, thread = thread, _Thread()
                self._threads[new.key] = thread
                self._known_count += former is None
                if former is not None and hasattr(former, "inbox"):
                    thread.inbox = former.inbox
            try:
                self._store(thread_id, thread, new, batch)
            except BaseException:  # Such as Ctrl-C, which must not leave half of a step.
                self._store(thread_id, thread, new, batch)
                raise
            finally:
                if batch.concerns_waits(old, new):
                    for event_id in batch.delivered:
                        thread.inbox.undelivered.pop(event_id, None)
                    self._due.update(thread_id, new, thread.events())
            return True

    def _store(self, thread_id: str, thread: _Thread, new: Head, batch: Batch) -> None:
        """Apply a commit. Doing so again completes it, and does no harm."""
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
        thread.head = new
        self.by_id[thread_id] = thread

    def delete(self, thread_id: str) -> None:
        with self._lock:
            self._known_count -= self.by_id.pop(thread_id, None) is not None
            self._due.remove(thread_id)

    def delete_tasks(self, thread_id: str, namespace: str, checkpoint_id: str) -> None:
        """Delete the rows of the tasks that ran from a checkpoint."""
        with self._lock:
            thread = self.by_id.get(thread_id, _NOTHING)
            slots = thread.slots.get(namespace, [])
            found = _between(slots, namespace, checkpoint_id, checkpoint_id)
            for row in slots[found]:
                del thread.rows[row]
            del slots[found]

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
            found = slots[_between(slots, namespace, oldest, newest)]
            return [(row[1], row[2], thread.rows[row]) for row in found]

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
            heads = {name: self._head_of(thread) for name, thread in self.by_id.items()}
        places = [(h.created, name) for name, h in heads.items() if status in (None, h.status)]
        if after is not None:
            places = [each for each in places if (each < after if newest_first else each > after)]
        first = (heapq.nlargest if newest_first else heapq.nsmallest)(limit, places)
        return [(name, heads[name]) for _, name in first]

    def threads_of_run(self, run_id: str) -> list[str]:
        with self._lock:
            return [name for name, thread in self.by_id.items() if run_id in thread.run_ids]

    def add_event(self, thread_id: str, event: StoredEvent, limit: int) -> Added:
        with self._lock:
            thread = self.by_id[thread_id]
            if not hasattr(thread, "inbox"):
                thread.inbox = Inbox()
            added = thread.inbox.add(event, limit)
            self._due.update(thread_id, thread.head, thread.events())
            return added

    def events(self, thread_id: str, name: str | None, limit: int) -> list[StoredEvent]:
        with self._lock:
            found = self.by_id.get(thread_id, _NOTHING).events()
            return [each for each in found if name in (None, each.name)][:limit]

    def due_threads(self, now: int) -> list[tuple[str, str]]:
        with self._lock:
            if self._known_count != len(self.by_id):
                self._due, self._known_count = DueIndex(), len(self.by_id)
                for name, thread in self.by_id.items():
                    self._due.update(name, self._head_of(thread), thread.events())
            heads = ((name, self.by_id.get(name)) for name in self._due.until(now))
            return [(name, each.head.awaited) for name, each in heads if each and each.head.awaited]


def _between(slots: list[RowKey], namespace: str, oldest: str, newest: str) -> slice:
    start = bisect_left(slots, (namespace, oldest))
    return slice(start, bisect_left(slots, (namespace, newest + "\0")))


class _ViewAttribute:
    """Like a property, except that a subclass may assign an attribute of its own in its place."""

    def __init__(self, make: Callable[[InMemorySaver], View]) -> None:
        self._make = make

    def __get__(self, saver: InMemorySaver | None, owner: type) -> Any:
        if saver is None:
            return self
        view = self._make(saver)
        for name in ("load", "sync", "close"):  # Those of a `PersistentDict`.
            if method := getattr(saver._storage.by_id, name, None):
                setattr(view, name, method)
        return view


class InMemorySaver(Saver):
    """Keeps threads until the process ends, encoded as any other saver would store them.

    Args:
        factory: Called once, to make the dict that holds the threads. If that is a context manager,
            such as a `PersistentDict`, it is exited when the saver is closed.

    Attributes:
        storage: Checkpoints by thread id, namespace and id. Deleting an entry deletes them.
        writes: Tasks' writes by `(thread id, namespace, checkpoint id)`. Entries can be deleted.
        blobs: Values by `(thread id, namespace, channel, version)`. They go with their checkpoints.
    """

    _storage: _MemoryStorage

    storage = _ViewAttribute(storage_view)
    writes = _ViewAttribute(lambda saver: writes_view(saver, saver._storage.delete_tasks))
    blobs = _ViewAttribute(blobs_view)

    def __init__(
        self,
        *,
        serde: SerializerProtocol | None = None,
        factory: Callable[..., dict[Any, Any]] = defaultdict,
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        threads = factory(dict)
        super().__init__(_MemoryStorage(threads), serde, immutable_messages)
        if isinstance(threads, AbstractContextManager):
            self.stack.enter_context(threads)

    @cached_property
    def stack(self) -> ExitStack:
        """What `close` unwinds. A subclass may add its own cleanup."""
        return ExitStack()

    def close(self) -> None:
        """Unwind `stack`. With the default factory, the threads stay."""
        if isinstance(self.stack, ExitStack):
            self.stack.close()


MemorySaver = InMemorySaver
