"""What SQLite and Postgres have in common, for code that is written once for both."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

from stepgraph._db.base import Database
from stepgraph._db.dialect import Query

T = TypeVar("T")


class SqlDatabase(Database, ABC):
    """A database that runs the statement templates which `dialect` describes.

    Attributes:
        render: Turns a template into this database's own SQL.
    """

    render: Callable[[str], str]

    def execute(self, sql: str, /, *parameters: Any) -> list[Any]:
        """Run one template and return its rows. It must do no harm if it runs twice."""
        return self.query(self.render(sql), parameters)

    def migrate(self, component: str, formats: Sequence[Sequence[str]]) -> None:
        """Bring a component's tables up to date, where `formats[n]` turns format n into n + 1.

        Any number of processes may call this at once. If all is up to date, it only reads.
        """

        def stored_format(query: Query) -> int:
            rows = query("SELECT version FROM @formats WHERE component = ?", component)
            found: int = rows[0][0] if rows else 0
            self.check_format(component, found, len(formats))
            return found

        def upgrade(query: Query) -> None:
            self.begin_schema_change(query)
            columns = "component text PRIMARY KEY, version integer NOT NULL"
            query(f"CREATE TABLE IF NOT EXISTS @formats ({columns})")
            for statement in chain(*formats[stored_format(query) :]):
                query(statement)
            query("DELETE FROM @formats WHERE component = ?", component)
            query("INSERT INTO @formats VALUES (?, ?)", component, len(formats))

        if not self._has_table("stepgraph_formats") or stored_format(self.execute) < len(formats):
            self.transaction(upgrade)

    def begin_schema_change(self, query: Query) -> None:
        """Prepare a transaction to create tables. On SQLite it has the only write lock already."""

    def _has_table(self, table: str) -> bool:
        return bool(self.columns(table))

    @abstractmethod
    def transaction(self, work: Callable[[Query], T]) -> T:
        """Call `work` in one transaction. It is called again if the connection drops."""

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """Run one statement in this database's own SQL, and return its rows."""

    @abstractmethod
    def columns(self, table: str) -> set[str]:
        """Return the names of a table's columns: none if there is no such table."""
