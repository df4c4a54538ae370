"""The parts of a `Storage` that are the same on SQLite and Postgres."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Final, get_args

from stepgraph._db.dialect import Query
from stepgraph._db.sql import SqlDatabase
from stepgraph.checkpoint.core import sql_waits
from stepgraph.checkpoint.core.format import COMPONENT
from stepgraph.checkpoint.core.storage import (
    Added,
    Head,
    Position,
    RowKey,
    Storage,
    StoredEvent,
    ThreadCatalog,
)
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.checkpoint.serde.base import SerializerProtocol

HEAD_COLUMNS: Final = "key, stamp, checkpoint_id, status, metadata, created, updated, awaited"
_STORED_BY_KEY: Final = ("rows", "segments", "runs")


def read_head(query: Query, thread_id: str) -> Head | None:
    """Return a thread's head, if it is stored. `query` may be that of a caller's transaction."""
    found = query(f"SELECT {HEAD_COLUMNS} FROM @threads WHERE thread_id = ?", thread_id)
    return Head(*found[0]) if found else None


def delete_stored(query: Query, key: int) -> None:
    """Delete everything that is stored under a head's key."""
    for table in _STORED_BY_KEY:
        query(f"DELETE FROM @{table} WHERE key = ?", key)


class SqlStorage(Storage):
    """Threads in SQL tables. A subclass adds the tables' definitions and the commit.

    Args:
        serde: Returns the saver's serializer, which importing needs.

    Attributes:
        formats: `formats[n]` has the statements that turn format n into n + 1.
    """

    database: SqlDatabase
    formats: ClassVar[Sequence[Sequence[str]]]

    def __init__(
        self, database: SqlDatabase, catalog: ThreadCatalog, serde: Callable[[], SerializerProtocol]
    ) -> None:
        self.database = database
        self.catalog = catalog
        self._serde = serde
        self._ready = False

    def query(self, sql: str, /, *parameters: Any) -> list[Any]:
        """Return the rows of one statement, having made sure that the tables exist."""
        if not self._ready:
            self.setup()
        return self.database.execute(sql, *parameters)

    def setup(self) -> None:
        self.database.migrate(COMPONENT, self.formats)
        if self.importer is None and self.database.columns("checkpoints"):
            from stepgraph.checkpoint.interchange.importing import importer_for

            self.importer = importer_for(self, self.database, self._serde)
        self._ready = True

    def import_all(self) -> None:
        if not self._ready:
            self.setup()
        if self.importer is not None:
            self.importer.import_all()

    def delete(self, thread_id: str) -> None:
        if self.importer is None:  # An export may have made LangGraph's tables since the last look.
            self.setup()
        catalog_deletions = self.catalog.deletions()

        def delete(query: Query) -> None:
            for statement in catalog_deletions:
                query(statement, thread_id)
            # Updating the head locks it: that waits for a commit in progress, and fails later ones.
            query("UPDATE @threads SET stamp = -1 WHERE thread_id = ?", thread_id)
            if head := read_head(query, thread_id):
                query("DELETE FROM @threads WHERE thread_id = ?", thread_id)
                delete_stored(query, head.key)
            query("DELETE FROM @events WHERE thread_id = ?", thread_id)
            if self.importer is not None:
                query("INSERT INTO @deleted VALUES (?) ON CONFLICT DO NOTHING", thread_id)

        self.database.transaction(delete)

    def was_deleted(self, thread_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM @deleted WHERE thread_id = ?", thread_id))

    def head(self, thread_id: str) -> Head | None:
        return read_head(self.query, thread_id)

    def row(self, key: int, row: RowKey) -> bytes | None:
        found = self.query(
            "SELECT body FROM @rows"
            " WHERE key = ? AND namespace = ? AND checkpoint_id = ? AND slot = ?",
            *(key, *row),
        )
        return found[0][0] if found else None

    def checkpoints(
        self, key: int, namespace: str, newest: str | None, limit: int
    ) -> list[tuple[str, bytes]]:
        bound = () if newest is None else (newest,)
        return self.query(
            "SELECT checkpoint_id, body FROM @rows WHERE key = ? AND namespace = ? AND slot = ''"
            f"{' AND checkpoint_id <= ?' if bound else ''} ORDER BY checkpoint_id DESC LIMIT ?",
            *(key, namespace, *bound, limit),
        )

    def tasks(
        self, key: int, namespace: str, oldest: str, newest: str
    ) -> list[tuple[str, str, bytes]]:
        return self.query(
            "SELECT checkpoint_id, slot, body FROM @rows"
            " WHERE key = ? AND namespace = ? AND checkpoint_id BETWEEN ? AND ? AND slot <> ''",
            *(key, namespace, oldest, newest),
        )

    def namespaces(self, key: int) -> list[tuple[str, str]]:
        return self.query(
            "SELECT namespace, max(checkpoint_id) FROM @rows"
            " WHERE key = ? AND slot = '' GROUP BY namespace",
            key,
        )

    def threads(
        self, status: str | None, after: Position | None, newest_first: bool, limit: int
    ) -> list[tuple[str, Head]]:
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        onwards = f"AND (created, thread_id) {beyond} (?, ?)" if after else ""
        first = f"ORDER BY created {order}, thread_id {order} LIMIT ?"
        # One index serves both kinds of list: that of all threads merges those of each status.
        statuses = (status,) if status else get_args(ThreadStatus)
        of_status = (
            f"SELECT * FROM (SELECT thread_id, {HEAD_COLUMNS} FROM @threads"
            f" WHERE status = ? {onwards} {first}) AS page"
        )
        found = self.query(
            f"{' UNION ALL '.join([of_status] * len(statuses))} {first}",
            *(value for each in statuses for value in (each, *(after or ()), limit)),
            limit,
        )
        return [(thread_id, Head(*head)) for thread_id, *head in found]

    def threads_of_run(self, run_id: str) -> list[str]:
        found = self.query("SELECT thread_id FROM @runs WHERE run_id = ?", run_id)
        return [thread_id for (thread_id,) in found]

    def add_event(self, thread_id: str, event: StoredEvent, limit: int) -> Added:
        if not self._ready:
            self.setup()
        return self.database.transaction(lambda q: sql_waits.add_event(q, thread_id, event, limit))

    def events(self, thread_id: str, name: str | None, limit: int) -> list[StoredEvent]:
        return sql_waits.events(self.query, thread_id, name, limit)

    def due_threads(self, now: int) -> list[tuple[str, str]]:
        # Without statistics, Postgres uses the index only for a range that has both ends.
        sql = "SELECT thread_id, awaited FROM @threads WHERE due BETWEEN ? AND ? ORDER BY due"
        return self.query(sql, -(2**63), now)
