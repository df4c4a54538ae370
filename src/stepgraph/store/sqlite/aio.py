"""The SQLite store under its async name."""

from stepgraph.store._sql import AsyncMaintenance
from stepgraph.store.sqlite.base import SqliteStore

__all__ = ["AsyncSqliteStore"]


class AsyncSqliteStore(AsyncMaintenance, SqliteStore):
    """A `SqliteStore` whose `setup`, `sweep_ttl` and sweeper methods are awaited."""
