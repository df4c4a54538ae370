"""SQLite's tables and writes."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from sqlite3 import Cursor
from typing import Final

from stepgraph._db.sqlite import Sqlite
from stepgraph.checkpoint.core import sql_waits
from stepgraph.checkpoint.core.sql import HEAD_COLUMNS, SqlStorage, delete_stored
from stepgraph.checkpoint.core.storage import Batch, Fence, Head
from stepgraph.errors import ThreadConflictError

# A step dirties two pages: its thread's, and the last of its rows. Segments have a rowid because
# in a table without one, a value of over a kilobyte takes a page to itself.
_FORMATS: Final[Sequence[Sequence[str]]] = [
    [
        """CREATE TABLE stepgraph_threads (
            key INTEGER PRIMARY KEY, thread_id TEXT NOT NULL UNIQUE, stamp INTEGER NOT NULL,
            checkpoint_id TEXT, status TEXT NOT NULL, metadata TEXT NOT NULL,
            created INTEGER NOT NULL, updated INTEGER NOT NULL)""",
        """CREATE INDEX stepgraph_threads_by_status
            ON stepgraph_threads (status, created, thread_id)""",
        """CREATE TABLE stepgraph_rows (
            key INTEGER, namespace TEXT, checkpoint_id TEXT, slot TEXT, body BLOB NOT NULL,
            PRIMARY KEY (key, namespace, checkpoint_id, slot)) WITHOUT ROWID""",
        """CREATE TABLE stepgraph_segments (
            key INTEGER NOT NULL, id INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (key, id))""",
        """CREATE TABLE stepgraph_runs (
            key INTEGER, run_id TEXT, thread_id TEXT NOT NULL,
            PRIMARY KEY (key, run_id)) WITHOUT ROWID""",
        "CREATE INDEX stepgraph_runs_by_id ON stepgraph_runs (run_id)",
        "CREATE TABLE stepgraph_deleted (thread_id TEXT PRIMARY KEY) WITHOUT ROWID",
    ],
    # Format 2 also adds blob nodes to rows. Those of format 1 are still valid as they are.
    sql_waits.TABLES,
]


class SqliteStorage(SqlStorage):
    """Threads in a SQLite database."""

    database: Sqlite
    formats = _FORMATS

    def vacuum(self) -> None:
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        select = "SELECT id, body FROM @segments WHERE key = ? AND id IN"
        return dict(
            self.query(f"{select} (SELECT value FROM json_each(?))", key, json.dumps([*ids]))
        )

    def commit(
        self, thread_id: str, old: Head | None, new: Head, batch: Batch, fence: Fence | None = None
    ) -> bool:
        if not self._ready:
            self.setup()
        key = new.key

        def store(cursor: Cursor) -> bool:
            if fence and not self.query(f"SELECT 1 WHERE {fence.condition}", *fence.parameters):
                raise ThreadConflictError(fence.refusal, thread_id)
            if not _move_head(cursor, thread_id, old, new):
                return False
            if old is not None and old.key != key:
                delete_stored(self.query, old.key)
            cursor.executemany(
                "REPLACE INTO stepgraph_rows VALUES (?, ?, ?, ?, ?)",
                [(key, *row, body) for row, body in batch.rows.items()],
            )
            if batch.segments:
                cursor.executemany(
                    "INSERT INTO stepgraph_segments VALUES (?, ?, ?)",
                    [(key, *segment) for segment in batch.segments.items()],
                )
            if batch.run_ids:
                cursor.executemany(
                    "INSERT OR IGNORE INTO stepgraph_runs VALUES (?, ?, ?)",
                    [(key, run_id, thread_id) for run_id in batch.run_ids],
                )
            if batch.concerns_waits(old, new):
                sql_waits.store_waits(self.query, thread_id, new, batch.delivered)
            return True

        return self.database.write(store)


def _move_head(cursor: Cursor, thread_id: str, old: Head | None, new: Head) -> bool:
    if old is not None and old.key == new.key:
        # Assigning a status rewrites its index entry, even if the status is the same.
        rest = () if new[3:5] == old[3:5] else new[3:5]
        cursor.execute(
            "UPDATE stepgraph_threads SET stamp = ?, checkpoint_id = ?, updated = ?"
            f"{', status = ?, metadata = ?' if rest else ''} WHERE key = ? AND stamp = ?",
            (new.stamp, new.checkpoint_id, new.updated, *rest, old.key, old.stamp),
        )
        return cursor.rowcount == 1
    if old is not None:
        unmoved = "DELETE FROM stepgraph_threads WHERE key = ? AND stamp = ? AND updated = ?"
        if not cursor.execute(unmoved, (old.key, old.stamp, old.updated)).rowcount:
            return False
    cursor.execute(
        f"INSERT INTO stepgraph_threads (thread_id, {HEAD_COLUMNS})"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (thread_id) DO NOTHING",
        (thread_id, *new),
    )
    return cursor.rowcount == 1
