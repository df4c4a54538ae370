"""The SQLite store under its async name."""

from stepgraph.store._sql import AwaitedUpkeep
from stepgraph.store.sqlite.base import SqliteStore

__all__ = ["AsyncSqliteStore"]


class AsyncSqliteStore(AwaitedUpkeep, SqliteStore):
    """A `SqliteStore` whose `setup`, `sweep_ttl` and sweeper methods are awaited."""
