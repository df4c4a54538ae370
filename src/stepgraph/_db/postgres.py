"""Postgres through psycopg 3, with no session state, so that it works behind PgBouncer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar

from stepgraph._db.base import import_extra
from stepgraph._db.dialect import Query, postgres_dialect
from stepgraph._db.remote import RETRY_SECONDS, RemoteDatabase, Retries
from stepgraph._db.sql import SqlDatabase

if TYPE_CHECKING:
    from psycopg import AsyncConnection, Connection, Cursor
    from psycopg_pool import AsyncConnectionPool, ConnectionPool

T = TypeVar("T")
Parameters: TypeAlias = Sequence[Any] | Mapping[str, Any]
PostgresSource: TypeAlias = (
    "str | Connection[Any] | AsyncConnection[Any] | ConnectionPool[Any] | AsyncConnectionPool[Any]"
)

_SETUP_LOCK = int.from_bytes(b"stepgrph")
_ROLLED_BACK = {"40001", "40P01"}  # A serialization failure and a deadlock: safe to try again.


class PoolConfig(TypedDict, total=False):
    """How connections are opened from a connection string.

    Attributes:
        max_size: The most that are open at once. By default, 10.
        min_size: Has no effect: they are opened as needed, and then kept.
        kwargs: More arguments for `psycopg.connect`.
    """

    max_size: int | None
    min_size: int
    kwargs: dict[str, Any]


class Session:
    """One try of a call, on one connection.

    Attributes:
        in_doubt: Whether an earlier try of this call lost its reply, and so may have committed.
    """

    __slots__ = ("_cursor", "in_doubt")

    def __init__(self, cursor: Cursor[Any], in_doubt: bool) -> None:
        self._cursor = cursor
        self.in_doubt = in_doubt

    def query(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Run one statement in one round trip and return its rows as tuples, if it has any.

        Placeholders are `%s` or `%(name)s`, and a percent sign is always written `%%`.
        """
        cursor = self._cursor.execute(sql.encode(), parameters, prepare=False, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


class Postgres(RemoteDatabase, SqlDatabase):
    """A Postgres database. Its errors are raised as `StorageError`, without the password.

    A sync connection or pool is used as it is and stays open. A connection string, an async
    connection or an async pool gives the settings for connections of our own, opened as needed.

    Attributes:
        schema: Where the tables are, or `None` to leave that to the server's `search_path`.
        prefix: What to write before the name of a table or function in a statement.
    """

    def __init__(
        self,
        source: PostgresSource,
        *,
        schema: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        pool_config: PoolConfig | None = None,
    ) -> None:
        self._psycopg = import_extra("psycopg", "postgres")
        from stepgraph._db.postgres_sources import connections_from

        self._connections = connections_from(source, pool_config or {})
        super().__init__(self._connections.name, self._connections.password, retry_seconds)
        self.schema = schema or self._connections.schema
        self.prefix = f"{quote(self.schema)}." if self.schema else ""
        self.render = postgres_dialect(self.prefix)

    def run(self, work: Callable[[Session], T], *, transaction: bool = False) -> T:
        """Call `work`, and call it again from its start if the connection drops.

        Each statement commits by itself, unless `transaction` makes them one, at the price of
        two more round trips. Work that must not happen twice looks at `Session.in_doubt`.

        Raises:
            OutcomeUnknownError: A reply was lost, and the server did not come back in time.
        """
        self._check_open()
        psycopg, retries = self._psycopg, Retries(self)
        while True:
            connection, repeatable = None, True
            try:
                with self._connections.lend() as connection:
                    self._reached = True
                    # Inside the caller's own transaction, a second try would not be part of it.
                    repeatable = not connection.pgconn.transaction_status
                    cursor = psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
                    if not transaction:
                        return work(Session(cursor, retries.in_doubt))
                    with connection.transaction():
                        return work(Session(cursor, retries.in_doubt))
            except psycopg.Error as error:
                dropped = connection is not None and connection.closed
                retries.in_doubt |= dropped
                refused = connection is None and isinstance(error, psycopg.OperationalError)
                transient = dropped or refused or error.sqlstate in _ROLLED_BACK
                retries.pause_or_raise(error, transient=transient and repeatable)

    def transaction(self, work: Callable[[Query], T]) -> T:
        def attempt(session: Session) -> T:
            return work(lambda sql, *parameters: session.query(self.render(sql), parameters))

        return self.run(attempt, transaction=True)

    def query(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Run one statement that does no harm if it runs twice, and return its rows."""
        return self.run(lambda session: session.query(sql, parameters))

    def columns(self, table: str) -> set[str]:
        names = self.query(
            "SELECT attname::text FROM pg_attribute"
            " WHERE attrelid = to_regclass(%s) AND attnum > 0",
            [self.prefix.replace("%%", "%") + table],
        )
        return {name for (name,) in names}

    def begin_schema_change(self, query: Query) -> None:
        """Wait for other processes that are changing tables, and create the schema if need be."""
        query("SELECT pg_advisory_xact_lock(?)", _SETUP_LOCK)
        # Tested first, because even `IF NOT EXISTS` needs the right to create schemas.
        if self.schema and not query("SELECT 1 FROM pg_namespace WHERE nspname = ?", self.schema):
            query(f"CREATE SCHEMA {quote(self.schema)}")

    def close(self) -> None:
        """End the worker threads, and close the connections that are not the caller's."""
        super().close()
        self._connections.close()

    def _has_table(self, table: str) -> bool:
        """Look only where a new table would go. `columns` finds any on the `search_path`."""
        here = "schemaname = coalesce(?, current_schema()) AND tablename = ?"
        return bool(self.execute(f"SELECT 1 FROM pg_tables WHERE {here}", self.schema, table))


def quote(identifier: str) -> str:
    """Quote a name for use in a statement given to `query`."""
    return '"' + identifier.replace('"', '""').replace("%", "%%") + '"'
