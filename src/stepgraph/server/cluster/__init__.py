"""Lets several processes share one Postgres database. Needs the extra `cluster`."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint._serving import ServedThreads
from stepgraph.server.cluster.dispatch import DbosDispatcher
from stepgraph.server.cluster.events import PostgresEvents
from stepgraph.server.cluster.signals import PostgresSignals
from stepgraph.server.events import Events
from stepgraph.server.records.formats import POSTGRES_FORMATS
from stepgraph.server.records.sql import Sql
from stepgraph.server.runs.dispatch import Dispatcher
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals

_CONNECTION_DEFAULTS: Final = {"connect_timeout": 10, "keepalives_idle": 30}


@asynccontextmanager
async def open_cluster(
    saver: Saver, url: str, settings: Settings, jobs: int, *, by_priority: bool
) -> AsyncIterator[tuple[Sql, Signals, Events, Dispatcher]]:
    """Open the Postgres implementations of a server's parts."""
    sql = Sql(ServedThreads(saver).database, settings.lease_seconds)
    sql.migrate(POSTGRES_FORMATS)
    # libpq reads the address, so that several hosts and all its options work as for the saver.
    options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(url)
    connect, suffix = partial(psycopg.connect, **options), _deployment_suffix(sql)
    signals = PostgresSignals(sql, connect, f"stepgraph_server{suffix}")
    dispatcher = DbosDispatcher(
        sql, signals, saver, connect, f"stepgraph_dbos{suffix}", settings, jobs, by_priority
    )
    events = PostgresEvents(sql, signals)
    tasks = [
        asyncio.create_task(work) for work in (signals.listen(), signals.publish(), events.write())
    ]
    try:
        yield sql, signals, events, dispatcher
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _deployment_suffix(sql: Sql) -> str:
    """Return what tells this deployment's queue and channel from others' in the same database.

    A deployment is the schema that holds its tables. The result is safe to write into SQL.
    """
    [(schema,)] = sql.query("SELECT current_schema()::text")
    if schema == "public":
        return ""
    return f"_{re.sub('[^a-z0-9]', '_', schema.lower())[:30]}_{crc32(schema.encode()):08x}"
