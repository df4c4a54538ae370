"""Base classes of the SQLite and Postgres stores: setting up, and the async variants."""

from __future__ import annotations

import asyncio

from stepgraph.store._tables import TableStore


class SqlStore(TableStore):
    """A store in a SQL database, which it prepares on first use."""

    _is_set_up = False

    def setup(self) -> None:
        """Make or upgrade the tables now, not on first use. Many processes may do so at once."""
        self._ensure_tables()

    async def asetup(self) -> None:
        """`setup` without blocking the event loop."""
        await self._offload(self._ensure_tables)

    def _ensure_tables(self) -> None:
        if not self._is_set_up:
            self._create_tables()
            if self._db.columns("store"):
                from stepgraph.checkpoint.interchange.items import import_items_once

                import_items_once(self)
            self._index_missing()
            self._is_set_up = True


class AsyncMaintenance(SqlStore):
    """Makes the maintenance methods coroutines, as LangGraph's `Async` stores have them."""

    async def setup(self) -> None:  # type: ignore[override]
        """Make or upgrade the tables now, not on first use."""
        await self.asetup()

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        """Delete the items that have expired, and return how many there were."""
        return await self.asweep_ttl()

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> asyncio.Future[None]:
        """Sweep at intervals, until the store is closed or the future is cancelled."""
        return asyncio.wrap_future(super().start_ttl_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        """Stop the sweeper, and tell whether it ended within `timeout` seconds."""
        return await self._offload(super().stop_ttl_sweeper, timeout)
