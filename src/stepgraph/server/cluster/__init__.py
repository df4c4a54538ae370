"""What lets many processes share one Postgres database. Needs the extra `cluster`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from stepgraph._db.postgres import Postgres
from stepgraph.checkpoint import Saver
from stepgraph.server.cluster.dispatch import DbosDispatcher
from stepgraph.server.cluster.events import PostgresEvents
from stepgraph.server.cluster.signals import PostgresSignals
from stepgraph.server.errors import SetupError
from stepgraph.server.events import Events
from stepgraph.server.records.formats import POSTGRES_FORMATS
from stepgraph.server.records.sql import PostgresSql, Sql
from stepgraph.server.runs.dispatch import Dispatcher
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals


@asynccontextmanager
async def open_cluster(
    saver: Saver, url: str, settings: Settings, jobs: int
) -> AsyncIterator[tuple[Sql, Signals, Events, Dispatcher]]:
    """Give the forms of a server's parts that work across processes."""
    if not url.startswith("postgresql://"):
        raise SetupError("Give the server its Postgres database as a postgresql:// URL.")
    sql = PostgresSql(cast(Postgres, saver._storage.database), settings.lease_seconds)
    sql.migrate(POSTGRES_FORMATS)
    signals = PostgresSignals(sql, url)
    events = PostgresEvents(sql, signals)
    tasks = [
        asyncio.create_task(work) for work in (signals.listen(), signals.tell(), events.write())
    ]
    try:
        yield sql, signals, events, DbosDispatcher(sql, signals, saver, url, settings, jobs)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
