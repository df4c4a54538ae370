"""The SQLite store."""

from __future__ import annotations

import json
import os
import sqlite3
from array import array
from decimal import Decimal
from functools import lru_cache
from importlib.util import find_spec
from typing import Self

from stepgraph._db.base import import_extra
from stepgraph._db.sqlite import WITH_RETURNING, Sqlite, SqliteSource, require_version
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.store._filters import Condition
from stepgraph.store._sql import SqlStore
from stepgraph.store._statements import Sql
from stepgraph.store._tables import Deserializer
from stepgraph.store._vectors import INCOMPARABLE, Cosine, Vector
from stepgraph.store.base import IndexConfig, TTLConfig

__all__ = ["SqliteIndexConfig", "SqliteStore"]

SqliteIndexConfig = IndexConfig

_DROP_VECTORS = (
    "ON stepgraph_store BEGIN"
    " DELETE FROM stepgraph_store_vectors WHERE namespace = old.namespace AND key = old.key; END"
)
_ADD_TERMS = """INSERT INTO stepgraph_store_terms
    SELECT value, new.updated_at, new.namespace, new.key FROM json_each(new.terms);"""
_DROP_TERMS = """DELETE FROM stepgraph_store_terms
    WHERE term IN (SELECT value FROM json_each(old.terms))
    AND updated_at = old.updated_at AND namespace = old.namespace AND key = old.key;"""
_FORMATS = [
    [
        """CREATE TABLE stepgraph_store (
            namespace TEXT NOT NULL, key TEXT NOT NULL,
            created_at REAL NOT NULL, updated_at REAL NOT NULL, ttl_seconds REAL, expires_at REAL,
            value TEXT NOT NULL, exact_format TEXT, exact BLOB, checksum BLOB NOT NULL,
            PRIMARY KEY (namespace, key))""",
        """CREATE INDEX stepgraph_store_expiry ON stepgraph_store (expires_at)
            WHERE expires_at IS NOT NULL""",
        """CREATE TABLE stepgraph_store_vectors (
            namespace TEXT NOT NULL, key TEXT NOT NULL, n INTEGER NOT NULL, embedding BLOB NOT NULL,
            PRIMARY KEY (namespace, key, n))""",
        f"CREATE TRIGGER stepgraph_store_replaced AFTER UPDATE OF value {_DROP_VECTORS}",
        f"CREATE TRIGGER stepgraph_store_deleted AFTER DELETE {_DROP_VECTORS}",
    ],
    [
        "ALTER TABLE stepgraph_store ADD terms TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE stepgraph_store ADD indexed_at REAL NOT NULL DEFAULT -1",
        """CREATE INDEX stepgraph_store_unindexed ON stepgraph_store (namespace, key)
            WHERE indexed_at <> updated_at""",
        """CREATE TABLE stepgraph_store_terms (
            term TEXT NOT NULL, updated_at REAL NOT NULL,
            namespace TEXT NOT NULL, key TEXT NOT NULL,
            PRIMARY KEY (term, updated_at DESC, namespace, key)) WITHOUT ROWID""",
        f"""CREATE TRIGGER stepgraph_store_index AFTER INSERT
            ON stepgraph_store BEGIN {_ADD_TERMS} END""",
        f"""CREATE TRIGGER stepgraph_store_reindex AFTER UPDATE OF terms, updated_at
            ON stepgraph_store BEGIN {_DROP_TERMS} {_ADD_TERMS} END""",
        f"""CREATE TRIGGER stepgraph_store_unindex AFTER DELETE
            ON stepgraph_store BEGIN {_DROP_TERMS} END""",
    ],
]


class SqliteStore(SqlStore):
    """A store in a SQLite file, which threads, processes and a saver may share.

    A search without a query gives the latest written first. With a query, it gives only items
    that have a vector; sqlite-vec ranks them where it can be loaded, and Python elsewhere.

    Args:
        conn: A path, or a `sqlite3` or `aiosqlite` connection, which stays the caller's to close.
        deserializer: Reads stored JSON in place of `json.loads`.
        serde: Serializes whole values, for example to encrypt them. Filters then use no index.
    """

    _db: Sqlite
    _RAW_VALUE = "CAST(value AS BLOB)"

    def __init__(
        self,
        conn: SqliteSource,
        *,
        deserializer: Deserializer | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        require_version(WITH_RETURNING, "SqliteStore")
        super().__init__(Sqlite(conn), deserializer, index, ttl, serde)
        self.conn = self._db.connection if isinstance(conn, str | os.PathLike) else conn
        self._db.configure(_add_functions)
        self._has_sqlite_vec = bool(index) and _can_load_sqlite_vec(self._db.connection)
        if self._has_sqlite_vec:
            self._db.configure(_load_sqlite_vec)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> Self:
        """Open the store at a path, with or without `with` or `async with`."""
        return cls(conn_string, index=index, ttl=ttl)

    def _create_tables(self) -> None:
        self._db.migrate("store", _FORMATS)

    def _matches(self, conditions: list[Condition]) -> Sql:
        tests = [
            (path, operator, str(operand), True)
            if isinstance(operand, Decimal)
            else (path, operator, operand, False)
            for path, operator, operand in conditions
        ]
        return Sql("stepgraph_matches(value, ?)", [json.dumps(tests)])

    def _join_items(self) -> str:
        # SQLite never reorders a CROSS JOIN.
        return "CROSS JOIN @store ON namespace = found_namespace AND key = found_key"

    def _score(self, query: Vector) -> Sql:
        packed = query.tobytes()
        if not self._has_sqlite_vec:
            return Sql("stepgraph_cosine(embedding, ?)", [packed])
        return Sql(
            "iif(length(embedding) = ?, coalesce(1 - vec_distance_cosine(embedding, ?), 0), ?)",
            [len(packed), packed, INCOMPARABLE],
        )

    def _embedding(self, vector: Vector) -> bytes:
        return vector.tobytes()


def _add_functions(connection: sqlite3.Connection) -> None:
    connection.create_function("stepgraph_matches", 2, _matches, deterministic=True)
    connection.create_function("stepgraph_cosine", 2, _cosine, deterministic=True)


def _can_load_sqlite_vec(connection: sqlite3.Connection) -> bool:
    """Many builds of Python, such as macOS's and pyenv's, cannot load extensions at all."""
    return hasattr(connection, "enable_load_extension") and bool(find_spec("sqlite_vec"))


def _load_sqlite_vec(connection: sqlite3.Connection) -> None:
    connection.enable_load_extension(True)
    try:
        import_extra("sqlite_vec", "vector").load(connection)
    finally:
        connection.enable_load_extension(False)


def _matches(value: str, tests: str) -> bool:
    document = json.loads(value)
    return all(condition.holds(document) for condition in _conditions(tests))


@lru_cache(16)
def _conditions(tests: str) -> list[Condition]:
    return [
        Condition(tuple(path), operator, Decimal(operand) if is_number else operand)
        for path, operator, operand, is_number in json.loads(tests)
    ]


def _cosine(embedding: bytes, query: bytes) -> float:
    return _cosine_to(query)(array("f", embedding))


@lru_cache(16)
def _cosine_to(query: bytes) -> Cosine:
    return Cosine(array("f", query))
