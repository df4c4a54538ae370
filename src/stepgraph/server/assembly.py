"""Builds a server from its settings, starts its background jobs, and shuts it down."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any, Final

from stepgraph._db.address import parse_address
from stepgraph._db.base import import_extra
from stepgraph.checkpoint import Saver, open_saver
from stepgraph.checkpoint._serving import ServedThreads
from stepgraph.server import background, signals, storage
from stepgraph.server.app import create_api
from stepgraph.server.auth import Guard
from stepgraph.server.custom_app import CustomApp
from stepgraph.server.errors import SetupError
from stepgraph.server.events import Events, MemoryEvents
from stepgraph.server.graphs import Graphs
from stepgraph.server.logs import logger
from stepgraph.server.loopback.transport import LoopbackTransport
from stepgraph.server.priority import PriorityHandler
from stepgraph.server.project import Project
from stepgraph.server.records import assistants, options
from stepgraph.server.records.formats import SQLITE_FORMATS
from stepgraph.server.records.sql import Sql
from stepgraph.server.runs.dispatch import Dispatcher, LocalDispatcher
from stepgraph.server.runs.waking import wake_threads
from stepgraph.server.runs.webhooks import Webhooks
from stepgraph.server.runs.worker import Worker
from stepgraph.server.services import Server
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals

KEYS_VARIABLE: Final = "STEPGRAPH_API_KEYS"

_DEFAULT_JOBS: Final = {"sqlite": 1000, "postgres": 100}


def load_guard(project: Project) -> Guard:
    """Make the project's code importable, and return the checks that it asks for."""
    sys.path[:0] = project.import_folders()
    keys = os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()
    auth = project.config.auth
    return Guard(keys, auth.path and project.load(auth.path), auth.cache)


def load_graphs(project: Project) -> dict[str, Any]:
    """Import the project's code. Call it outside the event loop, which that may want to use."""
    config = project.config
    sections = (config.store, config.checkpointer, config.encryption, config.priority)
    for spec in filter(None, (config.http.app, *(each.path for each in sections if each))):
        project.load(spec)
    return {name: project.load(each.path) for name, each in config.graphs.items()}


@asynccontextmanager
async def open_server(
    settings: Settings, project: Project, guard: Guard, targets: dict[str, Any]
) -> AsyncIterator[tuple[Server, Worker]]:
    """Open a server and start executing runs. Call `drain` before leaving."""
    kind, source = parse_address(settings.db)
    if kind not in _DEFAULT_JOBS:
        raise SetupError("The server keeps its data in SQLite or Postgres, not in Redis.")
    jobs = _DEFAULT_JOBS[kind] if settings.jobs is None else settings.jobs
    async with AsyncExitStack() as stack:
        if kind == "sqlite":
            if not jobs:
                raise SetupError("On SQLite there are no other workers, so --jobs cannot be 0.")
            stack.enter_context(_exclusive_use(source))
        else:
            import_extra("dbos", "cluster")
        cipher, priority = storage.open_cipher(stack, project), project.config.priority
        serde = storage.serializer(project, cipher)
        saver = open_saver(settings.db, serde=serde, immutable_messages=settings.immutable_messages)
        await stack.enter_async_context(saver)
        ServedThreads(saver).recycle_objects()
        await saver.asetup()
        external = await storage.open_external_saver(stack, project, saver)
        store = await storage.open_project_store(stack, settings.db, project, cipher)
        parts: tuple[Sql, Signals, Events, Dispatcher]
        if kind == "sqlite":
            parts = _single_process(saver)
        else:
            from stepgraph.server.cluster import open_cluster

            cluster = open_cluster(saver, source, settings, jobs, by_priority=priority is not None)
            parts = await stack.enter_async_context(cluster)
        parts[0].cipher = cipher
        store_guard = await _store_guard(parts[0], guard, settings)
        http = project.config.http
        custom_app = None if http.app is None else CustomApp(project.load(http.app))
        server = Server(
            custom_app=custom_app,
            settings=settings,
            config=project.config,
            guard=guard,
            graphs=Graphs(targets, external or saver, store, store_guard),
            saver=saver,
            external=external,
            store=store,
            sql=parts[0],
            signals=parts[1],
            events=parts[2],
            dispatcher=parts[3],
            webhooks=Webhooks(project.config, custom_app),
            priority=PriorityHandler(project.load(priority.path)) if priority else None,
        )
        stack.push_async_callback(server.webhooks.close)
        await server.graphs.prepare()
        descriptions = {name: each.description for name, each in project.config.graphs.items()}
        await server.sql.write(assistants.provide, descriptions)
        stack.enter_context(LoopbackTransport.serving(server, partial(create_api, server)))
        if custom_app is not None:  # Before any run starts, as graphs may use what it opens.
            await stack.enter_async_context(custom_app.lifespan())
        worker = Worker(server, jobs)
        stack.push_async_callback(server.dispatcher.close)
        await server.dispatcher.start(worker.execute_thread)
        jobs_due = (background.fire_crons, background.send_webhooks, wake_threads)
        sweeps = (background.expire, background.sweep_threads)
        repeated = [
            background.repeat(partial(x, server), server.signals) for x in jobs_due + sweeps
        ]
        repeated.append(background.repeat(worker.stop_unwanted, server.signals, signals.CANCELLED))
        for work in repeated:
            stack.callback(asyncio.create_task(work).cancel)
        yield server, worker


async def drain(server: Server, worker: Worker) -> None:
    """Bring this process's runs to a step boundary, and then send its waiting clients elsewhere."""
    server.is_stopping = True
    await asyncio.gather(worker.drain(server.settings.drain_seconds), server.dispatcher.stop())
    server.is_drained = True
    server.signals.wake_all()


async def _store_guard(sql: Sql, guard: Guard, settings: Settings) -> Guard | None:
    """Return the guard for what graphs do in the store, if the database's rule asks for one."""
    if settings.isolate_store:
        await sql.write(options.isolate_store)
    if guard.kind != "handler":
        return None
    if not await sql.read(options.has_shared_store):
        return guard
    logger.warning(
        "graphs reach every user's store items, as this database is from before store handlers "
        "covered graphs; move the items that graphs stored, then start once with --isolate-store"
    )
    return None


def _single_process(saver: Saver) -> tuple[Sql, Signals, Events, Dispatcher]:
    sql, calls = Sql(ServedThreads(saver).database), Signals()
    sql.migrate(SQLITE_FORMATS)
    return sql, calls, MemoryEvents(calls), LocalDispatcher(sql)


@contextmanager
def _exclusive_use(path: str) -> Iterator[None]:
    """Keep a second server off a SQLite file, whose runs it would take for abandoned ones."""
    if path == ":memory:":
        yield
        return
    if path.startswith("file:"):
        raise SetupError("Give the server a SQLite file as a path, not as a file: URI.")
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    # SQLite's own file lock is portable, and is released when its process dies.
    with closing(sqlite3.connect(f"{os.path.realpath(path)}-server", timeout=2)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise SetupError(
                f"Another server is using {path}. Stop it, or use Postgres to run several."
            ) from None
        yield
