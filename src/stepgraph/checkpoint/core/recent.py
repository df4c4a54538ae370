"""A cache of the threads used last, so that a thread's next turn need not fetch or snapshot it."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock
from typing import Any, Final

from stepgraph._db import forks
from stepgraph.checkpoint.core.shapes import LIST, Shape
from stepgraph.checkpoint.core.storage import Head
from stepgraph.checkpoint.frozen import ImmutableMessages

_MAX_BYTES: Final = 64 * 2**20
_ENTRY_BYTES: Final = 64 * 2**10  # What a thread counts for at least, which bounds their number.
# Estimates of the memory that a list's item takes beyond its content.
_SNAPSHOT_BYTES: Final = 700
_OBJECT_BYTES: Final = 1000


@dataclass(slots=True)
class _Entry:
    shapes: dict[str, Shape]
    spare_lists: dict[str, list[Any]]
    size: int
    head_rows: tuple[Head, dict[str, bytes]] | None = None


class Recent:
    """A bounded cache. It may be stale: a reader uses only the parts that the stored row refers to.

    Attributes:
        immutable_messages: The saver's option, under which shapes keep message objects too.
        recycles: Whether nobody keeps a run's objects after it ends, as is true in a server. The
            lists that a run was given are then offered to the thread's next run.
    """

    def __init__(self, immutable_messages: ImmutableMessages = False) -> None:
        self.immutable_messages = immutable_messages
        self.recycles = False
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()
        forks.watch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self.immutable_messages,)

    def suspend(self) -> None:
        """Hold the lock during a fork, or the child might get it locked by another thread."""
        self._lock.acquire()

    def resume(self, in_child: bool) -> None:
        """Release the lock after a fork."""
        self._lock.release()

    def get(self, thread_id: str) -> dict[str, Shape]:
        """Return a thread's shapes by channel."""
        entry = self._entries.get(thread_id)
        return entry.shapes if entry else {}

    def head_rows(self, thread_id: str, head: Head) -> dict[str, bytes] | None:
        """Return the rows that were kept for exactly this head. Every commit changes a head."""
        entry = self._entries.get(thread_id)
        kept = entry.head_rows if entry else None
        return kept[1] if kept and kept[0] == head else None

    def keep_head_rows(self, thread_id: str, head: Head, rows: dict[str, bytes]) -> None:
        """Keep the sealed rows behind a head's checkpoint, which must have no tasks."""
        if entry := self._entries.get(thread_id):
            entry.head_rows = head, rows

    def take_spare(self, thread_id: str, channel: str) -> list[Any]:
        """Return the items that an ended run left for a channel. Only one caller gets them."""
        entry = self._entries.get(thread_id)
        return entry.spare_lists.pop(channel, []) if entry else []

    def put(
        self, thread_id: str, shapes: dict[str, Shape], spare_lists: dict[str, list[Any]]
    ) -> None:
        """Replace a thread's entry, and make room by dropping the least recently used."""
        size = 0
        for name, shape in shapes.items():
            items = len(shape.copy) if shape.kind == LIST else 0
            size += 2 * shape.size + items * _SNAPSHOT_BYTES
            if shape.frozen or name in spare_lists:
                size += shape.size + items * _OBJECT_BYTES
        with self._lock:
            if old := self._entries.pop(thread_id, None):
                self._bytes -= old.size
            if size <= _MAX_BYTES:
                self._entries[thread_id] = entry = _Entry(
                    shapes, spare_lists, max(size, _ENTRY_BYTES)
                )
                self._bytes += entry.size
            while self._bytes > _MAX_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1].size
