"""One way to run statements on SQLite and Postgres, for tables that are not ours."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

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
    text = os.fspath(location)
    if re.match(r"\s*(postgres(ql)?://|(dbname|host|hostaddr|port|service|user)\s*=)", text, re.I):
        return Postgres(text, schema=schema)
    if "://" in text:
        raise StorageError("LangGraph's tables are in a SQLite file or at a postgresql:// address.")
    if not create and not os.path.exists(text):
        raise StorageError(f"There is no SQLite database at {text!r}.")
    return Sqlite(text)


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
    with db.write():
        return work(lambda sql, values: query(db, sql, values))


def columns(db: SqlDatabase, table: str) -> set[str]:
    """Return the names of a table's columns: none if there is no such table."""
    if isinstance(db, Sqlite):
        return {name for (name,) in db.query("SELECT name FROM pragma_table_info(?)", [table])}
    names = db.query(
        "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0",
        [db.prefix.replace("%%", "%") + table],
    )
    return {name for (name,) in names}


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
