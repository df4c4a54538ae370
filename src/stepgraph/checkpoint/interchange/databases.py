"""Opening the database that holds LangGraph's tables, and creating tables in it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeAlias

from stepgraph._db.address import parse_address
from stepgraph._db.dialect import Query
from stepgraph._db.postgres import Postgres
from stepgraph._db.sql import SqlDatabase
from stepgraph._db.sqlite import Sqlite
from stepgraph.errors import StorageError

Location: TypeAlias = "str | os.PathLike[str]"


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


def create_tables(db: SqlDatabase, statements: Sequence[str]) -> None:
    """Run statements that make tables, after making the schema if need be."""

    def create(run: Query) -> None:
        db.begin_schema_change(run)
        for statement in statements:
            run(statement)

    db.transaction(create)
