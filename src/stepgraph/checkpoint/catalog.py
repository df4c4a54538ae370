"""The records that a server keeps about threads, as far as a saver must respect them.

A saver may be opened on a server's database by a script or by the CLI, with no server in the
process. It must still show the server's metadata, spare threads that have a run waiting, and delete
a thread's runs and crons with it. This module is all that savers know of the server's tables.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Final

from stepgraph._db.dialect import marks
from stepgraph._db.sql import SqlDatabase
from stepgraph.checkpoint.core.storage import ThreadCatalog

# The tables that have a `thread_id`, in the order in which the server locks them. Those that the
# database does not have, because an older server made it, are skipped.
_TABLES: Final = ("server_threads", "server_runs", "server_crons", "server_waits")


class ServerCatalog(ThreadCatalog):
    """The server's records in a database. A server may create its tables at any time."""

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self._found: set[str] = set()

    def _has(self, table: str) -> bool:
        if table not in self._found and self._database.columns(f"stepgraph_{table}"):
            self._found.add(table)
        return table in self._found

    def metadata(self, thread_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        if not (thread_ids and self._has("server_threads")):
            return {}
        select = "SELECT thread_id, metadata FROM @server_threads WHERE thread_id IN"
        rows = self._database.execute(f"{select} ({marks(thread_ids)})", *thread_ids)
        return {thread_id: json.loads(text) for thread_id, text in rows}

    def has_unfinished_run(self, thread_id: str) -> bool:
        sql = "SELECT 1 FROM @server_runs WHERE thread_id = ? AND status IN ('pending', 'running')"
        return self._has("server_runs") and bool(self._database.execute(sql, thread_id))

    def wakes(self, thread_id: str) -> bool:
        # In this order, because a run that pauses a thread gets its row as it ends.
        sql = "SELECT 1 FROM @server_waits WHERE thread_id = ?"
        return self.has_unfinished_run(thread_id) or (
            self._has("server_waits") and bool(self._database.execute(sql, thread_id))
        )

    def deletions(self) -> list[str]:
        tables = filter(self._has, _TABLES) if self._has(_TABLES[0]) else ()
        return [f"DELETE FROM @{table} WHERE thread_id = ?" for table in tables]
