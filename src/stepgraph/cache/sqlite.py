"""A cache in a SQLite file."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from sqlite3 import Cursor

from stepgraph._db.sqlite import Sqlite
from stepgraph.cache._core import Cache, Entries
from stepgraph.cache.base import FullKey, Namespace, ValueT
from stepgraph.checkpoint.serde.base import SerializerProtocol

__all__ = ["SqliteCache"]

_FORMATS = [
    [
        """CREATE TABLE stepgraph_cache (
            namespace TEXT NOT NULL, key TEXT NOT NULL, expires_at REAL, entry BLOB NOT NULL,
            PRIMARY KEY (namespace, key))""",
        """CREATE INDEX stepgraph_cache_expiry ON stepgraph_cache (expires_at)
            WHERE expires_at IS NOT NULL""",
    ]
]


class SqliteCache(Cache[ValueT]):
    """A cache that outlasts the process. Each write also deletes the entries that have expired."""

    _db: Sqlite

    def __init__(
        self, *, path: str | os.PathLike[str], serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._db = Sqlite(path)
        self._db.migrate("cache", _FORMATS)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Delete the values in exactly these namespaces, or all values if given `None`."""
        if namespaces is None:
            self._db.write(lambda cursor: cursor.execute("DELETE FROM stepgraph_cache"))
        else:
            delete = "DELETE FROM stepgraph_cache WHERE namespace = ?"
            chosen = [(json.dumps(namespace),) for namespace in namespaces]
            self._db.write(lambda cursor: cursor.executemany(delete, chosen))

    def _read(self, keys: Sequence[FullKey]) -> list[bytes | None]:
        select = (
            "SELECT entry FROM stepgraph_cache"
            " WHERE namespace = ? AND key = ? AND (expires_at IS NULL OR expires_at > ?)"
        )
        found = (self._db.query(select, (json.dumps(ns), key, time.time())) for ns, key in keys)
        return [rows[0][0] if rows else None for rows in found]

    def _write(self, entries: Entries) -> None:
        now = time.time()
        rows = [
            (json.dumps(namespace), key, None if seconds is None else now + seconds, entry)
            for (namespace, key), (entry, seconds) in entries.items()
        ]

        def replace(cursor: Cursor) -> None:
            cursor.executemany("REPLACE INTO stepgraph_cache VALUES (?, ?, ?, ?)", rows)
            cursor.execute("DELETE FROM stepgraph_cache WHERE expires_at <= ?", (now,))

        self._db.write(replace)
