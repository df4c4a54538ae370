"""What SQLite and Postgres have in common, for code that is written once for both."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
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

    def upgrade(self, component: str, formats: Sequence[Sequence[str]]) -> None:
        """`migrate`, for statements that are templates."""
        self.migrate(component, [[*map(self.render, step)] for step in formats])

    @abstractmethod
    def transaction(self, work: Callable[[Query], T]) -> T:
        """Call `work` in one transaction. It is called again if the connection drops."""

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """Run one statement in this database's own SQL, and return its rows."""

    @abstractmethod
    def columns(self, table: str) -> set[str]:
        """Return the names of a table's columns: none if there is no such table."""

    @abstractmethod
    def migrate(self, component: str, formats: Sequence[Sequence[str]]) -> None:
        """Bring a component's tables up to date, where `formats[n]` turns format n into n + 1."""
