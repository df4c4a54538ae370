"""Statements written once for SQLite and Postgres.

They use `?` for a parameter and `@` for what precedes a table's name, and otherwise Postgres'
words, which are translated for SQLite.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Concatenate, Final, ParamSpec, Protocol, TypeVar

import msgspec

from stepgraph._db.postgres import Postgres, Session
from stepgraph._db.sqlite import WITH_RETURNING, Sqlite, require_version
from stepgraph._json import dumps
from stepgraph.server.records.batches import Batcher

T = TypeVar("T")
P = ParamSpec("P")

_COMPONENT: Final = "server"
_TABLE: Final = re.compile("@(?=[a-z])")


class Query(Protocol):
    """Runs one statement and returns its rows."""

    def __call__(self, sql: str, /, *parameters: Any) -> list[Any]: ...


def contains(value: Any, part: Any) -> bool:
    """Tell whether one JSON value holds another, as Postgres' `@>` does."""
    if isinstance(part, dict):
        return isinstance(value, dict) and all(
            key in value and contains(value[key], each) for key, each in part.items()
        )
    if isinstance(part, list):
        return isinstance(value, list) and all(
            any(contains(item, each) for item in value) for each in part
        )
    return bool(value == part) and isinstance(value, bool) == isinstance(part, bool)


class Where:
    """The conditions of a search."""

    def __init__(self) -> None:
        self._tests = ["1 = 1"]
        self.parameters: list[Any] = []

    def __str__(self) -> str:
        return " AND ".join(self._tests)

    def test(self, sql: str, *parameters: Any) -> Where:
        """Add a condition."""
        self._tests.append(sql)
        self.parameters += parameters
        return self

    def equal(self, **columns: Any) -> Where:
        """Add a condition for each value that is not `None`."""
        for name, value in columns.items():
            if value is not None:
                self.test(f"{name} = ?", value)
        return self

    def among(self, column: str, values: Sequence[Any] | None) -> Where:
        """Require one of `values`, if there are any."""
        return self.test(f"{column} IN ({marks(values)})", *values) if values else self

    def metadata(self, *parts: Mapping[str, Any], unless: str = "1 = 0") -> Where:
        """Require the metadata to contain every one of `parts`."""
        for part in filter(None, parts):
            self.test(f"({unless} OR metadata::jsonb @> ?::jsonb)", dumps(part).decode())
        return self


def marks(values: Sequence[Any]) -> str:
    """Return a placeholder for each value."""
    return ", ".join("?" * len(values))


class Sql(ABC):
    """The server's way to its database. Work runs in the database's threads."""

    def __init__(self, database: Sqlite | Postgres) -> None:
        self.database = database

    @abstractmethod
    def query(self, sql: str, /, *parameters: Any) -> list[Any]:
        """Run one statement, blocking. It must do no harm if it runs twice."""

    @abstractmethod
    def _submit(self, work: Callable[[Query], T], writes: bool) -> Awaitable[T]: ...

    @abstractmethod
    def _translate(self, sql: str) -> str: ...

    def read(
        self, work: Callable[Concatenate[Query, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Call `work` with no transaction around its statements."""
        return self._submit(lambda query: work(query, *args, **kwargs), writes=False)

    def write(
        self, work: Callable[Concatenate[Query, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Call `work` in a transaction. It is called again if the connection drops."""
        return self._submit(lambda query: work(query, *args, **kwargs), writes=True)

    def migrate(self, formats: Sequence[Sequence[str]]) -> None:
        """Create or upgrade the server's tables."""
        self.database.migrate(_COMPONENT, [list(map(self._translate, each)) for each in formats])


class SqliteSql(Sql):
    """On SQLite, where a write transaction locks everything and so no row needs to."""

    database: Sqlite

    def __init__(self, database: Sqlite) -> None:
        super().__init__(database)
        require_version(WITH_RETURNING, "The server")
        database.configure(lambda c: c.create_function("holds", 2, _holds, deterministic=True))
        self._batcher = Batcher(database)

    def query(self, sql: str, /, *parameters: Any) -> list[Any]:
        return self.database.query(_for_sqlite(sql), parameters)

    def _submit(self, work: Callable[[Query], T], writes: bool) -> Awaitable[T]:
        return self._batcher.submit(lambda: work(self.query), writes)

    def _translate(self, sql: str) -> str:
        return _for_sqlite(sql)


@lru_cache(256)
def _for_sqlite(sql: str) -> str:
    for theirs, ours in (
        ("metadata::jsonb @> ?::jsonb", "holds(metadata, ?)"),
        (" FOR UPDATE", ""),
        (' COLLATE "C"', ""),
        ("greatest(", "max("),
        ("@", "stepgraph_"),
    ):
        sql = sql.replace(theirs, ours)
    return sql


_parsed = lru_cache(16)(msgspec.json.decode)


def _holds(stored: str, part: str) -> bool:
    try:
        return contains(msgspec.json.decode(stored), _parsed(part))
    except msgspec.DecodeError:  # The library's metadata may hold a NaN.
        return False


class PostgresSql(Sql):
    """On Postgres, which ends a transaction whose process froze, so that its locks are freed."""

    database: Postgres

    def __init__(self, database: Postgres, patience_seconds: float) -> None:
        super().__init__(database)
        self._impatience = (
            f"SET LOCAL idle_in_transaction_session_timeout = {int(patience_seconds * 1000)}"
        )

    def query(self, sql: str, /, *parameters: Any) -> list[Any]:
        return self.database.query(self._translate(sql), parameters)

    def _submit(self, work: Callable[[Query], T], writes: bool) -> Awaitable[T]:
        if writes:
            return self.database.offload(self._atomically, work)
        return self.database.offload(work, self.query)

    def _atomically(self, work: Callable[[Query], T]) -> T:
        def attempt(session: Session) -> T:
            session.query(self._impatience)
            return work(lambda sql, *parameters: session.query(self._translate(sql), parameters))

        return self.database.run(attempt, transaction=True)

    def _translate(self, sql: str) -> str:
        return _TABLE.sub(f"{self.database.prefix}stepgraph_", sql.replace("?", "%s"))
