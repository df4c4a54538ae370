"""Threads: those that the server made, and those that the library wrote to the same database."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import time_ns
from typing import Any, Final, NamedTuple

from stepgraph.checkpoint._serving import Head, read_head
from stepgraph.server.records import thread_index
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import SECOND, Page, Table, as_time

OPEN: Final = "status IN ('pending', 'running')"

_BY_CREATION: Final = {f"created {order}, thread_id {order}": order for order in ("asc", "desc")}
_BATCH: Final = 1000
# Past this many index entries, a scan in the database is as quick. Their ids are sent as
# parameters, of which SQLite takes 32,766.
_MOST_CANDIDATES: Final = 5000


@dataclass(slots=True)
class ThreadRow:
    """What the server keeps of a thread, beside the saver's checkpoints.

    Attributes:
        stateless: Whether it exists only to make one run durable. Searches leave it out.
        ttl: How long after its last use its `ttl_strategy` is applied.
        run_priority: The priority of all its runs, assigned at the first.
        graph_id: The graph that last ran on it.
        clock: A counter that rises whenever a run is accepted or started, and so orders them.
        outcome: The status that its last run left it in, if that differs from the saver's.
        settled: Its `Head.updated` at that time. After a later commit, `outcome` no longer applies.
    """

    thread_id: str
    created: int
    updated: int
    metadata: dict[str, Any]
    stateless: int = 0
    ttl: int | None = None
    expires: int | None = None
    graph_id: str | None = None
    clock: int = 0
    outcome: str | None = None
    settled: int = 0
    ttl_strategy: str = "delete"
    run_priority: int | None = None
    fairness_group: str | None = None

    def tick(self) -> int:
        """Return the next `clock`. It follows real time, so a recreated thread repeats none."""
        return max(self.clock + 1, time_ns() // 10**6)


@dataclass(slots=True)
class Thread:
    """A thread as clients see it."""

    thread_id: str
    created: int
    updated: int
    metadata: dict[str, Any]
    status: str
    stateless: int
    expires: int | None
    graph_id: str | None
    checkpoint_id: str | None
    state_updated: int
    ttl: int | None
    ttl_strategy: str
    run_priority: int | None
    fairness_group: str | None

    def shown(self) -> dict[str, Any]:
        """Return the fields that need no checkpoint."""
        return {
            "thread_id": self.thread_id,
            "created_at": as_time(self.created),
            "updated_at": as_time(self.updated),
            "state_updated_at": as_time(self.state_updated),
            "expires_at": self.expires and as_time(self.expires),
            "metadata": self.metadata,
            "status": self.status,
            "run_priority": self.run_priority,
            "fairness_group": self.fairness_group,
        }

    @property
    def first_turn(self) -> int:
        """Its runs' turns start here. Earlier events are those of a deleted thread with its id."""
        return _first_clock(self.created) + 1

    def shown_ttl(self) -> dict[str, Any] | None:
        """Return the thread's lifetime, if it has one."""
        if self.ttl is None:
            return None
        expires_at = self.expires and as_time(self.expires)
        minutes = self.ttl / (60 * SECOND)
        return {"strategy": self.ttl_strategy, "ttl_minutes": minutes, "expires_at": expires_at}


def _first_clock(created: int) -> int:
    return created // 10**6


class Lifetime(NamedTuple):
    """A thread's `ttl` in nanoseconds, and whether it is then deleted or cut to its last state."""

    ttl: int | None = None
    strategy: str = "delete"

    @classmethod
    def in_minutes(cls, minutes: float | None, strategy: str) -> Lifetime:
        """Return the lifetime that a request or the config gives."""
        return cls(int(minutes * 60 * SECOND) if minutes else None, strategy)


_FOR_EVER: Final = Lifetime()
THREAD_ROWS: Final = Table("@server_threads", ThreadRow, "thread", json=["metadata"])

_SAVED_STATUS: Final = (
    "CASE h.status WHEN 'paused' THEN 'interrupted' WHEN 'failed' THEN 'error' ELSE 'idle' END"
)
# Nothing is copied from the saver's table, so what the library does to a thread shows at once.
_THREADS: Final = Table(
    f"""(
    SELECT s.thread_id, s.created, $GREATEST(s.updated, coalesce(h.updated, 0)) AS updated,
        s.metadata,
        CASE WHEN EXISTS (
            SELECT 1 FROM @server_runs WHERE thread_id = s.thread_id AND {OPEN} AND due <= ?
        ) THEN 'busy'
        WHEN s.outcome IS NOT NULL AND s.settled >= coalesce(h.updated, 0) THEN s.outcome
        ELSE {_SAVED_STATUS} END AS status,
        s.stateless, s.expires, s.graph_id, h.checkpoint_id,
        coalesce(h.updated, s.created) AS state_updated,
        s.ttl, s.ttl_strategy, s.run_priority, s.fairness_group
    FROM @server_threads s LEFT JOIN @threads h ON h.thread_id = s.thread_id
    UNION ALL
    SELECT h.thread_id, h.created, h.updated, $HEAD_METADATA, {_SAVED_STATUS}, 0,
        CAST(NULL AS bigint), NULL, h.checkpoint_id, h.updated,
        CAST(NULL AS bigint), 'delete', CAST(NULL AS integer), NULL
    FROM @threads h
    WHERE NOT EXISTS (SELECT 1 FROM @server_threads s WHERE s.thread_id = h.thread_id)
    ) AS threads""",
    Thread,
    "thread",
    json=["metadata"],
    is_lenient=True,  # So that a thread whose key is lost can be listed and deleted.
)


def _now(query: Query) -> Query:
    """Supply the first parameter of a statement over `_THREADS`."""
    return lambda sql, *parameters: query(sql, time_ns(), *parameters)


def get(query: Query, thread_id: str) -> Thread | None:
    """Return a thread."""
    return _THREADS.get(_now(query), thread_id=thread_id)


def search(query: Query, where: Where, page: Page) -> list[Thread]:
    """Return a page of threads."""
    order = _BY_CREATION.get(page.order)
    found = _search_by_creation(query, where, page, order) if order else None
    return _THREADS.search(_now(query), _narrowed(query, where), page) if found is None else found


def _search_by_creation(query: Query, where: Where, page: Page, order: str) -> list[Thread] | None:
    """Test the threads of one term in order, until the page is full. `None` if that takes long."""
    terms = [*thread_index.terms_in(where.required_metadata)] or [thread_index.EVERY_THREAD]
    term = thread_index.rarest(query, terms, _BATCH)[1] if terms[1:] else terms[0]
    wanted, tested, last = page.offset + page.limit, 0, ()
    found: list[Thread] = []
    while len(found) < wanted:
        if tested > _MOST_CANDIDATES:
            return None
        size = min(wanted + 3 * tested, _BATCH)
        entries = thread_index.entries(query, term, size, order, last)
        batch = where.only("thread_id", [thread_id for _, thread_id in entries])
        threads = _THREADS.search(_now(query), batch, Page(page.order, size))
        listed = set(entries)  # An entry with another time is left over from the saver's row.
        found += [each for each in threads if (each.created, each.thread_id) in listed]
        if len(entries) < size:
            break
        tested, last = tested + size, entries[-1]
    return found[page.offset : wanted]


def _narrowed(query: Query, where: Where) -> Where:
    """Restrict a search to the threads of its rarest term, unless those are too many to list."""
    if terms := [*thread_index.terms_in(where.required_metadata)]:
        size, term = thread_index.rarest(query, terms, _MOST_CANDIDATES)
        if size < _MOST_CANDIDATES:
            entries = thread_index.entries(query, term, 2 * _MOST_CANDIDATES)
            if len(entries) < 2 * _MOST_CANDIDATES:  # Threads may have been added since.
                return where.only("thread_id", [thread_id for _, thread_id in entries])
    return where


def count(query: Query, where: Where) -> int:
    """Count threads."""
    return _THREADS.count(_now(query), _narrowed(query, where))


def head(query: Query, thread_id: str) -> Head | None:
    """Return the saver's record of a thread, if it has checkpoints."""
    return read_head(query, thread_id)


def new_row(thread_id: str, metadata: dict[str, Any], lifetime: Lifetime = _FOR_EVER) -> ThreadRow:
    """Return the row of a thread that is made now."""
    now, (ttl, strategy) = time_ns(), lifetime
    row = ThreadRow(thread_id, now, now, metadata, clock=_first_clock(now))
    return replace(row, ttl=ttl, expires=ttl and now + ttl, ttl_strategy=strategy)


def create(query: Query, row: ThreadRow) -> bool:
    """Store a new thread, unless its id is taken."""
    if head(query, row.thread_id) is None and THREAD_ROWS.insert(query, row):
        return True
    # A transaction is tried again if its reply is lost, and then finds its own row.
    return THREAD_ROWS.get(query, thread_id=row.thread_id, created=row.created) is not None


def lock(query: Query, thread_id: str) -> ThreadRow | None:
    """Lock a thread's row, making one for a thread of the library's. Lock it before its runs."""
    if row := THREAD_ROWS.get(query, lock=True, thread_id=thread_id):
        return row
    if found := get(query, thread_id):
        row = ThreadRow(thread_id, found.created, found.updated, found.metadata)
        THREAD_ROWS.insert(query, replace(row, clock=_first_clock(found.created)))
    return THREAD_ROWS.get(query, lock=True, thread_id=thread_id)


def touch(query: Query, row: ThreadRow, **changes: Any) -> None:
    """Update a locked thread, and restart its `ttl`."""
    now, ttl = time_ns(), changes.get("ttl", row.ttl)
    key = {"thread_id": row.thread_id}
    THREAD_ROWS.update(query, key, updated=now, expires=ttl and now + ttl, **changes)


def amend(
    query: Query, thread_id: str, metadata: dict[str, Any], lifetime: Lifetime | None
) -> None:
    """Add to a thread's metadata, and perhaps give it a new lifetime."""
    if row := lock(query, thread_id):
        ttl, strategy = lifetime or (row.ttl, row.ttl_strategy)
        touch(query, row, metadata=row.metadata | metadata, ttl=ttl, ttl_strategy=strategy)


def expired(query: Query, limit: int, *, stateless: bool) -> list[tuple[str, str, int]]:
    """Return the id, strategy and expiry of threads past their `ttl` with no unfinished run."""
    return query(
        "SELECT thread_id, ttl_strategy, expires FROM @server_threads s"
        " WHERE expires < ? AND stateless = ? AND NOT EXISTS"
        f" (SELECT 1 FROM @server_runs WHERE thread_id = s.thread_id AND {OPEN})"
        " ORDER BY expires LIMIT ?",
        time_ns(),
        int(stateless),
        limit,
    )
