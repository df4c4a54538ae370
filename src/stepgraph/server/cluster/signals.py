"""Signals between processes, by LISTEN and NOTIFY. A lost one delays its receiver by seconds."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import psycopg

from stepgraph.errors import StorageError
from stepgraph.server.logs import about, logger
from stepgraph.server.records.sql import Sql
from stepgraph.server.signals import Signals


class PostgresSignals(Signals):
    """Run `listen` and `publish` as tasks. `channel` must be a plain SQL name."""

    def __init__(
        self, sql: Sql, connect: Callable[[], psycopg.Connection[Any]], channel: str
    ) -> None:
        super().__init__()
        self._sql = sql
        self._connect = connect
        self._channel = channel
        self._sender = f"{uuid4().hex[:12]} "
        self._unpublished: set[str] = set()
        self._has_unpublished = asyncio.Event()

    def send(self, *keys: str) -> None:
        super().send(*keys)
        self._unpublished.update(keys)
        self._has_unpublished.set()

    async def publish(self) -> None:
        """Send this process's signals to the others, batched into one statement."""
        statement = f"SELECT pg_notify('{self._channel}', key) FROM unnest(?::text[]) AS key"
        while await self._has_unpublished.wait():
            self._has_unpublished.clear()
            keys, self._unpublished = [self._sender + key for key in self._unpublished], set()
            try:
                await self._sql.database.offload(self._sql.query, statement, keys)
            except StorageError as error:
                logger.warning("signals were not sent", extra=about(error=str(error)))

    async def listen(self) -> None:
        """Deliver the other processes' signals to this one's watchers."""
        # In a thread, because psycopg's async connections refuse Windows' default event loop.
        loop, stop = asyncio.get_running_loop(), threading.Event()
        threading.Thread(target=self._receive, args=(loop, stop), daemon=True).start()
        try:
            await asyncio.Future()
        finally:
            stop.set()

    def _receive(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with self._connect() as connection:
                    connection.execute(f"LISTEN {self._channel}")
                    connection.commit()
                    loop.call_soon_threadsafe(self.wake_all)  # For signals missed until now.
                    while not stop.is_set():
                        for notice in connection.notifies(timeout=1):
                            sender, _, key = notice.payload.partition(" ")
                            if f"{sender} " != self._sender:
                                loop.call_soon_threadsafe(super().send, key)
            except psycopg.Error as error:
                logger.warning("cannot listen for signals", extra=about(error=type(error).__name__))
                stop.wait(1)
            except RuntimeError:  # The event loop has closed.
                return
