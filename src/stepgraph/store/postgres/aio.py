"""The Postgres store under its async name."""

from stepgraph.store._sql import AsyncMaintenance
from stepgraph.store.postgres.base import PostgresStore

__all__ = ["AsyncPostgresStore"]


class AsyncPostgresStore(AsyncMaintenance, PostgresStore):
    """A `PostgresStore` whose `setup`, `sweep_ttl` and sweeper methods are awaited."""
