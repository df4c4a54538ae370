"""The in-memory saver's inbox of events, and its index of due threads."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable

from stepgraph.checkpoint.core.storage import Added, Head, StoredEvent, awaited_in


class Inbox:
    """One thread's events. Users pickle savers, so later versions must keep these attributes."""

    def __init__(self) -> None:
        self.undelivered: dict[str, StoredEvent] = {}
        self.ids: set[str] = set()

    def add(self, event: StoredEvent, limit: int) -> Added:
        """Do `Storage.add_event`."""
        if event.id in self.ids:
            return Added.REPEAT
        if len(self.undelivered) >= limit:
            return Added.FULL
        self.ids.add(event.id)
        self.undelivered[event.id] = event
        return Added.STORED


class DueIndex:
    """Thread ids, sorted by when each is due."""

    def __init__(self) -> None:
        self._due: dict[str, int] = {}
        self._sorted: list[tuple[int, str]] = []

    def remove(self, thread_id: str) -> None:
        """Remove a thread's entry, if it has one."""
        if (due := self._due.pop(thread_id, None)) is not None:
            del self._sorted[bisect_left(self._sorted, (due, thread_id))]

    def update(self, thread_id: str, head: Head, events: Iterable[StoredEvent]) -> None:
        """Index a thread by what its head awaits, given its undelivered events."""
        self.remove(thread_id)
        if awaited := awaited_in(head.awaited):
            due = 0 if any(event.name in awaited.events for event in events) else awaited.due
            if due is not None:
                self._due[thread_id] = due
                insort(self._sorted, (due, thread_id))

    def until(self, now: int) -> list[str]:
        """Return the threads that are due by `now`, earliest first."""
        return [name for _, name in self._sorted[: bisect_left(self._sorted, (now + 1,))]]
