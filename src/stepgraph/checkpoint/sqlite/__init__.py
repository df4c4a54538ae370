"""Checkpoints in a SQLite file."""

from __future__ import annotations

import os
from typing import Any, Self

from stepgraph._db.sqlite import Sqlite, SqliteSource
from stepgraph.checkpoint.catalog import ServerCatalog
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.sqlite.storage import SqliteStorage

__all__ = ["SqliteSaver"]


class SqliteSaver(Saver):
    """Keeps threads in a SQLite database, which many threads and processes may share.

    Args:
        conn: A path, a `sqlite3` connection opened with `check_same_thread=False`, or an
            `aiosqlite` connection. A connection stays the caller's to close.
    """

    def __init__(
        self,
        conn: SqliteSource,
        *,
        serde: SerializerProtocol | None = None,
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        database = Sqlite(conn)
        super().__init__(
            SqliteStorage(database, ServerCatalog(database), lambda: self.serde),
            serde,
            immutable_messages,
        )
        self.conn = database.connection if isinstance(conn, str | os.PathLike) else conn

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        serde: SerializerProtocol | None = None,
        immutable_messages: ImmutableMessages = False,
    ) -> Self:
        """Open a file, or `":memory:"`. Use the saver as it is, or in `with` to have it closed."""
        options: dict[str, Any] = {"serde": serde, "immutable_messages": immutable_messages}
        # Only those that are given, as a subclass may take none.
        return cls(conn_string, **{name: value for name, value in options.items() if value})
