"""The reads of a `Storage`, in SQL that both SQLite and Postgres understand."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, get_args

from stepgraph.checkpoint.core.storage import Head, Position, RowKey, Storage
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.checkpoint.serde.base import SerializerProtocol

if TYPE_CHECKING:
    from stepgraph._db.postgres import Postgres
    from stepgraph._db.sqlite import Sqlite

HEAD_COLUMNS: Final = "key, stamp, checkpoint_id, status, metadata, created, updated"
FILED_BY_KEY: Final = ("rows", "segments", "runs")
# In the order in which the server locks them, all before a thread's head.
_SERVER_TABLES: Final = ("server_threads", "server_runs", "server_crons")


class SqlStorage(Storage):
    """Statements are written with `?` for a parameter and `@` for what precedes a table's name.

    Args:
        serde: Returns the saver's serializer, which importing needs.
    """

    database: Sqlite | Postgres

    def __init__(self, serde: Callable[[], SerializerProtocol]) -> None:
        self._serde = serde
        self._ready = False
        self._has_server = False

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """Return the rows of one statement, having made sure that the tables exist."""

    @abstractmethod
    def _migrate(self) -> None:
        """Create or upgrade the tables."""

    @abstractmethod
    def _delete(self, thread_id: str, others: Sequence[str], remember: bool) -> None:
        """Delete a thread and its rows in `others` at once, perhaps noting it for `was_deleted`."""

    def setup(self) -> None:
        self._migrate()
        if self.importer is None and self.database.columns("checkpoints"):
            from stepgraph.checkpoint.interchange.importing import first_touch

            self.importer = first_touch(self, self.database, self._serde)
        self._ready = True

    def find_all(self) -> None:
        if not self._ready:
            self.setup()
        if self.importer is not None:
            self.importer.everything()

    def delete(self, thread_id: str) -> None:
        if self.importer is None:  # An export may have made LangGraph's tables since the last look.
            self.setup()
        others = _SERVER_TABLES if self._is_served() else ()
        self._delete(thread_id, others, remember=self.importer is not None)

    def _is_served(self) -> bool:
        """Tell whether the database has the server's tables, which may be made at any time."""
        if not self._has_server:
            self._has_server = bool(self.database.columns("stepgraph_server_threads"))
        return self._has_server

    def server_metadata(self, thread_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        if not (thread_ids and self._is_served()):
            return {}
        marks = ", ".join("?" * len(thread_ids))
        sql = f"SELECT thread_id, metadata FROM @server_threads WHERE thread_id IN ({marks})"
        return {thread_id: json.loads(text) for thread_id, text in self.query(sql, thread_ids)}

    def has_server_run(self, thread_id: str) -> bool:
        sql = "SELECT 1 FROM @server_runs WHERE thread_id = ? AND status IN ('pending', 'running')"
        return self._is_served() and bool(self.query(sql, (thread_id,)))

    def was_deleted(self, thread_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM @deleted WHERE thread_id = ?", (thread_id,)))

    def head(self, thread_id: str) -> Head | None:
        found = self.query(f"SELECT {HEAD_COLUMNS} FROM @threads WHERE thread_id = ?", (thread_id,))
        return Head(*found[0]) if found else None

    def row(self, key: int, row: RowKey) -> bytes | None:
        found = self.query(
            "SELECT body FROM @rows"
            " WHERE key = ? AND namespace = ? AND checkpoint_id = ? AND slot = ?",
            (key, *row),
        )
        return found[0][0] if found else None

    def checkpoints(
        self, key: int, namespace: str, newest: str | None, limit: int
    ) -> list[tuple[str, bytes]]:
        bound = () if newest is None else (newest,)
        return self.query(
            "SELECT checkpoint_id, body FROM @rows WHERE key = ? AND namespace = ? AND slot = ''"
            f"{' AND checkpoint_id <= ?' if bound else ''} ORDER BY checkpoint_id DESC LIMIT ?",
            (key, namespace, *bound, limit),
        )

    def tasks(
        self, key: int, namespace: str, oldest: str, newest: str
    ) -> list[tuple[str, str, bytes]]:
        return self.query(
            "SELECT checkpoint_id, slot, body FROM @rows"
            " WHERE key = ? AND namespace = ? AND checkpoint_id BETWEEN ? AND ? AND slot <> ''",
            (key, namespace, oldest, newest),
        )

    def namespaces(self, key: int) -> list[tuple[str, str]]:
        return self.query(
            "SELECT namespace, max(checkpoint_id) FROM @rows"
            " WHERE key = ? AND slot = '' GROUP BY namespace",
            (key,),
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
            [*(value for each in statuses for value in (each, *(after or ()), limit)), limit],
        )
        return [(thread_id, Head(*head)) for thread_id, *head in found]

    def threads_of_run(self, run_id: str) -> list[str]:
        found = self.query("SELECT thread_id FROM @runs WHERE run_id = ?", (run_id,))
        return [thread_id for (thread_id,) in found]
