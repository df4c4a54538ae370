"""Checkpoints in a SQLite file."""

from __future__ import annotations

import os
from typing import Self

from stepgraph._db.sqlite import Sqlite, SqliteSource
from stepgraph.checkpoint.catalog import ServerCatalog
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.sqlite.storage import SqliteStorage

__all__ = ["SqliteSaver"]


class SqliteSaver(Saver):
    """Keeps threads in a SQLite database, which many threads and processes may share.

    Args:
        conn: A path, a `sqlite3` connection opened with `check_same_thread=False`, or an
            `aiosqlite` connection. A connection stays the caller's to close.
    """

    def __init__(self, conn: SqliteSource, *, serde: SerializerProtocol | None = None) -> None:
        database = Sqlite(conn)
        super().__init__(
            SqliteStorage(database, ServerCatalog(database), lambda: self.serde), serde
        )
        self.conn = database.connection if isinstance(conn, str | os.PathLike) else conn

    @classmethod
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
    ) -> Self:
        """Open a file, or `":memory:"`. Use the saver as it is, or in `with` to have it closed."""
        options = {} if serde is None else {"serde": serde}  # A subclass may take none.
        return cls(conn_string, **options)
