"""The index of due threads and the inbox of events, on SQLite and Postgres.

A thread's `due` column is derived: it is 0 if the inbox has an event that the head awaits, and
otherwise the head's own due time.

Invariants:

1. `due` changes in the same transaction as the head or the inbox that it is derived from.
2. Both kinds of transaction first take the thread's inbox lock. Otherwise an event and a pause that
   commit at the same moment could each miss the other, and the thread would never wake.
3. A delivered event keeps its row, so that its id stays known. It keeps its body only until another
   run takes an event, because only the latest run can be rolled back.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from stepgraph._db.dialect import Query, marks
from stepgraph.checkpoint.core.storage import Added, Head, StoredEvent, awaited_in

# These statements are part of format 2.
TABLES: Final = (
    "ALTER TABLE @threads ADD COLUMN awaited text",
    "ALTER TABLE @threads ADD COLUMN due bigint",
    "CREATE INDEX stepgraph_threads_by_due ON @threads (due) WHERE due IS NOT NULL",
    """CREATE TABLE @events (
        thread_id $ID, id text, position bigint NOT NULL, name text NOT NULL, body $BYTES,
        taken_by text, PRIMARY KEY (thread_id, id))""",
    """CREATE INDEX stepgraph_events_in_order ON @events (thread_id, position)
        WHERE body IS NOT NULL""",
)

_KEPT: Final = "thread_id = ? AND body IS NOT NULL"
_UNDELIVERED: Final = f"{_KEPT} AND taken_by IS NULL"


def lock_inbox(query: Query, thread_id: str) -> None:
    """Take the lock of invariant 2. It is not a row lock, as the thread may have no row yet."""
    query("SELECT $LOCK_NAME", f"stepgraph inbox {thread_id}")


def store_waits(query: Query, thread_id: str, head: Head, delivered: Mapping[str, str]) -> None:
    """Do a commit's part: note the delivered events, and index what the head awaits."""
    for event_id, run_id in delivered.items():
        query(f"UPDATE @events SET body = NULL WHERE {_KEPT} AND taken_by <> ?", thread_id, run_id)
        query(
            "UPDATE @events SET taken_by = ? WHERE thread_id = ? AND id = ?",
            *(run_id, thread_id, event_id),
        )
        if not run_id:  # Only a server's runs, which have ids, are ever rolled back.
            query(f"UPDATE @events SET body = NULL WHERE {_KEPT} AND id = ?", thread_id, event_id)
    awaited = awaited_in(head.awaited)
    due = awaited and awaited.due
    if awaited and awaited.events:
        ready = f"SELECT 1 FROM @events WHERE {_UNDELIVERED} AND name IN ({marks(awaited.events)})"
        due = 0 if query(f"{ready} LIMIT 1", thread_id, *awaited.events) else due
    update = "UPDATE @threads SET awaited = ?, due = ? WHERE thread_id = ?"
    query(update, head.awaited, due, thread_id)


def add_event(query: Query, thread_id: str, event: StoredEvent, limit: int) -> Added:
    """Do `Storage.add_event` in a transaction."""
    lock_inbox(query, thread_id)
    if query("SELECT 1 FROM @events WHERE thread_id = ? AND id = ?", thread_id, event.id):
        return Added.REPEAT
    [(last, count)] = query(
        f"SELECT max(position), count(*) - count(taken_by) FROM @events WHERE {_KEPT}", thread_id
    )
    if count >= limit:
        return Added.FULL
    query(
        "INSERT INTO @events VALUES (?, ?, ?, ?, ?, NULL)",
        *(thread_id, event.id, (last or 0) + 1, event.name, event.body),
    )
    for (text,) in query("SELECT awaited FROM @threads WHERE thread_id = ?", thread_id):
        if (awaited := awaited_in(text)) and event.name in awaited.events:
            query("UPDATE @threads SET due = 0 WHERE thread_id = ?", thread_id)
    return Added.STORED


def events(query: Query, thread_id: str, name: str | None, limit: int) -> list[StoredEvent]:
    """Do `Storage.events`."""
    named = () if name is None else (name,)
    found = query(
        f"SELECT id, name, body FROM @events WHERE {_UNDELIVERED}"
        f"{' AND name = ?' if named else ''} ORDER BY position LIMIT ?",
        *(thread_id, *named, limit),
    )
    return [StoredEvent(*row) for row in found]


def return_events(query: Query, thread_id: str, run_id: str) -> None:
    """Put the events that a run took back in the inbox, before that run is rolled back."""
    query(f"UPDATE @events SET taken_by = NULL WHERE {_KEPT} AND taken_by = ?", thread_id, run_id)
