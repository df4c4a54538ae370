"""Signals between processes, by LISTEN and NOTIFY. One that is lost costs only some seconds."""

from __future__ import annotations

import asyncio
from typing import Final
from uuid import uuid4

import psycopg

from stepgraph.errors import StorageError
from stepgraph.server.logs import about, logger
from stepgraph.server.records.sql import Sql
from stepgraph.server.signals import Signals

_CHANNEL: Final = "stepgraph_server"


class PostgresSignals(Signals):
    """Run `listen` and `tell` as tasks."""

    def __init__(self, sql: Sql, url: str) -> None:
        super().__init__()
        self._sql = sql
        self._url = url
        self._sender = f"{uuid4().hex[:12]} "
        self._untold: set[str] = set()
        self._has_untold = asyncio.Event()

    def send(self, *keys: str) -> None:
        super().send(*keys)
        self._untold.update(keys)
        self._has_untold.set()

    async def tell(self) -> None:
        """Pass this process's signals on, many in one statement."""
        statement = f"SELECT pg_notify('{_CHANNEL}', key) FROM unnest(?::text[]) AS key"
        while await self._has_untold.wait():
            self._has_untold.clear()
            keys, self._untold = [self._sender + key for key in self._untold], set()
            try:
                await self._sql.database.offload(self._sql.query, statement, keys)
            except StorageError as error:
                logger.warning("signals were not sent", extra=about(error=str(error)))

    async def listen(self) -> None:
        """Pass the other processes' signals on to this one's watchers."""
        while True:
            try:
                connecting = psycopg.AsyncConnection.connect(
                    self._url, autocommit=True, connect_timeout=10, keepalives_idle=30
                )
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    self.wake_all()  # For what was signalled while nobody listened.
                    async for notice in connection.notifies():
                        if not notice.payload.startswith(self._sender):
                            super().send(notice.payload[len(self._sender) :])
            except psycopg.Error as error:
                logger.warning("signals are not heard", extra=about(error=type(error).__name__))
            await asyncio.sleep(1)
