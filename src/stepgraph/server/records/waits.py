"""How to continue each thread that a run left at a wait. The saver knows when each is due."""

from __future__ import annotations

from dataclasses import dataclass
from time import time_ns
from typing import Any, Final

from stepgraph.server.records.sql import Query
from stepgraph.server.records.table import Table
from stepgraph.server.records.threads import OPEN


@dataclass(slots=True)
class WaitingThread:
    """The settings of the run that paused a thread. They outlast that run's own record.

    Attributes:
        woken: The thread's `Head.updated` when it was last woken. It is not woken again until it
            has changed, so a run that fails without touching the thread is not repeated for ever.
    """

    thread_id: str
    assistant_id: str
    woken: int
    caller: dict[str, Any] | None
    metadata: dict[str, Any]
    kwargs: dict[str, Any]


WAITS: Final = Table(
    "@server_waits", WaitingThread, "run", json=["metadata"], secret=["caller", "kwargs"]
)


def put(query: Query, waiting: WaitingThread) -> None:
    """Store how to continue a thread, in place of what was stored before."""
    WAITS.delete(query, thread_id=waiting.thread_id)
    WAITS.insert(query, waiting)


def due(query: Query, now: int, limit: int) -> list[tuple[str, int]]:
    """Return the id and `Head.updated` of threads that are due and idle, earliest first.

    Args:
        now: In microseconds since 1970, as the saver keeps due times.
    """
    return query(
        "SELECT h.thread_id, h.updated FROM @threads h WHERE h.due <= ? AND EXISTS"
        " (SELECT 1 FROM @server_waits WHERE thread_id = h.thread_id AND woken <> h.updated)"
        " AND NOT EXISTS"
        f" (SELECT 1 FROM @server_runs WHERE thread_id = h.thread_id AND {OPEN} AND due <= ?)"
        " ORDER BY h.due LIMIT ?",
        now,
        time_ns(),
        limit,
    )
