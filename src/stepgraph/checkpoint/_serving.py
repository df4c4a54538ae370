"""The storage port of the server: all that it needs from a saver beyond the public methods."""

from __future__ import annotations

from copy import copy
from typing import Any

from stepgraph._db.dialect import Query
from stepgraph.checkpoint.core.events import MAX_UNDELIVERED, is_new, seal_event
from stepgraph.checkpoint.core.rollback import Savepoint, roll_back, savepoint
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.sql import SqlStorage, read_head
from stepgraph.checkpoint.core.sql_waits import add_event, return_events
from stepgraph.checkpoint.core.storage import Fence, Head, StoredEvent

__all__ = [
    "Fence",
    "Head",
    "Savepoint",
    "ServedThreads",
    "StoredEvent",
    "read_head",
    "savepoint",
    "store_event",
]


def store_event(query: Query, thread_id: str, event: StoredEvent) -> bool:
    """Add an event to an inbox, within a transaction. A repeat returns false."""
    return is_new(thread_id, add_event(query, thread_id, event, MAX_UNDELIVERED))


class ServedThreads:
    """The threads of a SQLite or Postgres saver, for a server whose tables share its database.

    Attributes:
        database: The saver's own. On SQLite a second connection would wait for this one's locks.
    """

    def __init__(self, saver: Saver) -> None:
        if not isinstance(saver._storage, SqlStorage):
            raise TypeError(f"A server needs a SQLite or Postgres saver, not {saver!r}.")
        self._saver, self._storage = saver, saver._storage
        self.database = self._storage.database

    def recycle_objects(self) -> None:
        """Let each run reuse the objects of the thread's last. The caller must keep no results."""
        self._saver._recent.recycles = True

    def fenced(self, fence: Fence) -> Saver:
        """Return a saver on the same threads, whose runs commit only while `fence` holds."""
        view = copy(self._saver)
        view._fence = fence
        return view

    async def import_all(self) -> None:
        """Import the threads in LangGraph's tables, which a search would otherwise miss."""
        await self.database.offload(self._storage.import_all)

    def seal_event(self, name: str, payload: Any, event_id: str | None) -> StoredEvent:
        """Check and encode an event for `store_event`, or raise `ValueError`."""
        return seal_event(name, payload, event_id, self._saver._codec())

    async def return_events(self, thread_id: str, run_id: str) -> None:
        """Put the events that a run took back in the inbox, before that run is rolled back."""
        await self.database.offload(return_events, self.database.execute, thread_id, run_id)

    async def roll_back(self, thread_id: str, run_id: str, before: Savepoint | None) -> None:
        """Put a thread back as it was before a run, atomically. Repeating it does no harm."""
        codec = self._saver._codec()
        await self.return_events(thread_id, run_id)
        await self.database.offload(roll_back, self._storage, codec, thread_id, run_id, before)
