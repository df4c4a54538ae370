"""One way to run statements on SQLite and Postgres, for tables that are not ours."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from stepgraph._db.address import parse_address
from stepgraph._db.postgres import Postgres
from stepgraph._db.sqlite import Sqlite
from stepgraph.errors import StorageError

T = TypeVar("T")
Location: TypeAlias = "str | os.PathLike[str]"
SqlDatabase: TypeAlias = Sqlite | Postgres
Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs a statement that has `%s` for each parameter and `{}` before each table's name."""


def open_database(location: Location, schema: str | None, *, create: bool) -> SqlDatabase:
    """Open a SQLite file or a Postgres database."""
    kind, source = parse_address(location)
    if kind == "postgres":
        return Postgres(source, schema=schema)
    if kind != "sqlite":
        raise StorageError("LangGraph's tables are in a SQLite file or at a postgresql:// address.")
    if not create and not source.startswith("file:") and not os.path.exists(source):
        raise StorageError(f"There is no SQLite database at {source!r}.")
    return Sqlite(source)


def query(db: SqlDatabase, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    """Run one statement, spelt as for a `Query`."""
    return db.query(_spell(db, sql), parameters)


def transact(db: SqlDatabase, work: Callable[[Query], T]) -> T:
    """Call `work` in one transaction. It is called again if the connection drops."""
    if isinstance(db, Postgres):
        return db.run(
            lambda session: work(lambda sql, values: session.query(_spell(db, sql), values)),
            transaction=True,
        )
    return db.write(lambda _: work(lambda sql, values: query(db, sql, values)))


def create_tables(db: SqlDatabase, statements: Sequence[str]) -> None:
    """Run statements that make tables, after making the schema if need be."""

    def create(run: Query) -> None:
        exists = "SELECT 1 FROM pg_namespace WHERE nspname = %s"
        if isinstance(db, Postgres) and db.schema and not run(exists, [db.schema]):
            run(f"CREATE SCHEMA {db.prefix[:-1]}", ())
        for statement in statements:
            run(statement, ())

    transact(db, create)


def placeholders(values: Sequence[Any]) -> str:
    """Return `(%s, %s, ...)` for `values`."""
    return f"({', '.join(['%s'] * len(values))})"


def _spell(db: SqlDatabase, sql: str) -> str:
    if isinstance(db, Postgres):
        return sql.replace("{}", db.prefix)
    return sql.replace("{}", "").replace("%s", "?")
