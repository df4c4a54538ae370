"""Events in a table, so that any process can stream any run."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any, Final

from stepgraph.errors import StorageError
from stepgraph.server import limits
from stepgraph.server.events import Cursor, Event
from stepgraph.server.logs import about, logger
from stepgraph.server.records.sql import Sql, Where
from stepgraph.server.signals import Signals, streamed

_ENCRYPTED: Final = b"\0"  # Starts encrypted data. No JSON starts with it.
_BACKLOG_BYTES: Final = 8 * limits.MIB
_INSERT: Final = """
    INSERT INTO @server_events (thread_id, turn, number, run_id, name, data)
    SELECT * FROM unnest(?::text[], ?::bigint[], ?::bigint[], ?::text[], ?::text[], %b::bytea[])
    ON CONFLICT DO NOTHING"""
_SELECT: Final = """
    SELECT turn, number, run_id, name, data FROM (
        SELECT *, sum(length(data)) OVER (ORDER BY turn, number) - length(data) AS before
        FROM @server_events WHERE {} ORDER BY turn, number LIMIT 1000
    ) AS next WHERE before < ? ORDER BY turn, number"""


class PostgresEvents:
    """`Events` for a cluster. Run `write` as a task: it stores the added events in batches."""

    def __init__(self, sql: Sql, signals: Signals) -> None:
        self._sql = sql
        self._signals = signals
        self._backlog: list[tuple[Any, ...]] = []
        self._backlog_bytes = 0
        self._has_backlog = asyncio.Event()
        self._last_written = asyncio.Event()
        self._last_written.set()

    async def _run(self, statement: str, *parameters: Any) -> list[Any]:
        return await self._sql.database.offload(self._sql.query, statement, *parameters)

    async def add(self, thread_id: str, event: Event) -> None:
        if self._sql.cipher.is_on:
            event = await asyncio.to_thread(self._encrypted, event)
        if not self._backlog:
            self._last_written = asyncio.Event()
        self._backlog.append((thread_id, *event))
        self._backlog_bytes += len(event.data) + 100
        self._has_backlog.set()
        if self._backlog_bytes > _BACKLOG_BYTES:
            await self.flush()

    async def flush(self) -> None:
        await self._last_written.wait()

    async def write(self) -> None:
        """Store events as they come. If that fails, their readers see a gap."""
        while await self._has_backlog.wait():
            self._has_backlog.clear()
            rows, written = self._backlog, self._last_written
            self._backlog, self._backlog_bytes = [], 0
            try:
                await self._run(_INSERT, *map(list, zip(*rows, strict=True)))
            except StorageError as error:
                logger.warning("events were not stored", extra=about(error=str(error)))
            written.set()
            self._signals.send(*{streamed(id) for row in rows for id in (row[0], row[3])})

    async def after(self, thread_id: str, cursor: Cursor, run_id: str | None) -> list[Event]:
        where = Where().equal(thread_id=thread_id, run_id=run_id)
        where.test("(turn, number) > (?, ?)", *cursor)
        rows = await self._run(
            _SELECT.format(where), *where.parameters, limits.EVENT_BYTES_PER_READ
        )
        events = [Event(*row) for row in rows]
        if any(each.data.startswith(_ENCRYPTED) for each in events):
            return await asyncio.to_thread(lambda: list(map(self._decrypted, events)))
        return events

    def _encrypted(self, event: Event) -> Event:
        name, data = replace(self._sql.cipher, model="run", field="events").encrypt(event.data)
        return event._replace(data=b"%b%b:%b" % (_ENCRYPTED, name.encode(), data))

    def _decrypted(self, event: Event) -> Event:
        if not event.data.startswith(_ENCRYPTED):
            return event
        name, _, data = event.data.removeprefix(_ENCRYPTED).partition(b":")
        return event._replace(data=self._sql.cipher.decrypt(name.decode(), data))

    async def latest(self, thread_id: str) -> Cursor:
        rows = await self._run(
            "SELECT turn, number FROM @server_events WHERE thread_id = ?"
            " ORDER BY turn DESC, number DESC LIMIT 1",
            thread_id,
        )
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    async def forget(self, thread_id: str) -> None:
        await self._run("DELETE FROM @server_events WHERE thread_id = ?", thread_id)

    async def expire(self) -> None:
        await self._run(
            "DELETE FROM @server_events WHERE added < now() - make_interval(secs => ?)",
            limits.EVENT_SECONDS,
        )
