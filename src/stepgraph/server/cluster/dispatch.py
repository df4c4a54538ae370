"""Hands runs to workers through a DBOS queue, partitioned by thread.

Each run is given a *ticket*: a workflow that has its worker execute the thread's due runs. DBOS
lets one ticket of a thread out at a time, so whoever holds it has the thread. A ticket names no
run, so the order in which runs were accepted holds even if their tickets tie.

There is one queue for each `Run.depth`, with its own limit of jobs. A ticket executes only runs of
its queue's depth, and a thread's unfinished runs all have one depth, so one ticket has the thread.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, time_ns
from typing import Any, Final
from uuid import uuid4

import psycopg
import sqlalchemy
from dbos import DBOS, WorkflowStatus

from stepgraph.checkpoint import Saver
from stepgraph.errors import StorageError
from stepgraph.server.cluster.fence import fenced
from stepgraph.server.errors import SetupError
from stepgraph.server.logs import about, logger
from stepgraph.server.records import runs
from stepgraph.server.records.runs import Run
from stepgraph.server.records.sql import Query, Sql, Where
from stepgraph.server.runs.dispatch import Advance
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals, queued

_NAME: Final = "stepgraph"  # Of the application, its workflow and its first queue.
_QUEUES: Final = [f"{_NAME}-{depth}" if depth else _NAME for depth in runs.DEPTHS]
# Fixed, since a worker takes only the tickets of its own version, and ours suit any code.
_VERSION: Final = "1"
# Signals wake the queue at once. Polling is for those that are lost, and for delayed runs.
_POLL_SECONDS: Final = 0.25
_NESTED_POLL_SECONDS: Final = 2  # Those queues are mostly empty.
_TIDY_BATCH: Final = 5000

_ENQUEUE: Final = f"""
    SELECT {{}}.enqueue_workflow(
        '{_NAME}', ?::text, ARRAY[to_json(?::text), to_json(?::bigint), to_json(?::integer)],
        workflow_id => ?, app_version => '{_VERSION}', queue_partition_key => ?,
        delay_until_epoch_ms => ?::bigint, application_name => '{_NAME}')"""
_BEAT: Final = """
    INSERT INTO @server_workers VALUES (?, now() + make_interval(secs => ?))
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"""
_LIVE_WORKERS: Final = "SELECT id FROM @server_workers WHERE expires > now()"


def _tickets(status: str | list[str], **filters: Any) -> list[WorkflowStatus]:
    return DBOS.list_workflows(
        name=_NAME, status=status, load_input=False, load_output=False, **filters
    )


class DbosDispatcher:
    """The `Dispatcher` of a cluster. With no `jobs`, this process only hands tickets in."""

    def __init__(
        self,
        sql: Sql,
        signals: Signals,
        saver: Saver,
        connect: Callable[[], psycopg.Connection[Any]],
        schema: str,
        settings: Settings,
        jobs: int,
    ) -> None:
        self._sql = sql
        self._signals = signals
        self._saver = saver
        self._connect = connect
        self._schema = schema
        self._lease = settings.lease_seconds
        self._jobs = jobs
        self._id = str(uuid4())
        self._is_launched = False
        self._is_taking = False
        self._closed = threading.Event()
        # A thread, so that a node that blocks the event loop does not look like a dead process.
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._wakers: list[asyncio.Task[None]] = []

    async def start(self, advance: Advance) -> None:
        loop = asyncio.get_running_loop()

        async def work(thread_id: str, due: int, depth: int, ticket: str) -> None:
            await advance(thread_id, due, depth, lambda: self._holds(ticket))

        async def ticket(thread_id: str, due: int, depth: int = 0) -> None:
            if workflow := asyncio.current_task():
                # When it is done, DBOS has freed the slot and the thread.
                workflow.add_done_callback(lambda _: self._wake(depth))
            ticket_id = str(DBOS.workflow_id)
            working = asyncio.run_coroutine_threadsafe(work(thread_id, due, depth, ticket_id), loop)
            await asyncio.shield(asyncio.wrap_future(working))
            if not self._is_taking:  # Its run may have been drained, so it must not count as used.
                await asyncio.Future()

        self._is_taking = self._jobs > 0
        await self._sql.database.offload(self._launch, ticket)
        if self._jobs:
            self._heart.start()
            self._wakers = [asyncio.create_task(self._wake_on_signals(x)) for x in runs.DEPTHS]

    def _launch(self, ticket: object) -> None:
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=self._new_connection,
            pool_size=5,
            max_overflow=0,
            pool_pre_ping=True,
        )
        DBOS(
            config={
                "name": _NAME,
                "system_database_engine": engine,
                "dbos_system_schema": self._schema,
                "application_version": _VERSION,
                "executor_id": self._id,
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )
        if DBOS.executor_id != self._id:  # A process has one DBOS, and the first to ask made it.
            raise SetupError(
                "The project calls DBOS(...), and on Postgres the server needs this process's "
                "only DBOS instance for its queue. Run your workflows in a process of their own "
                "and start them with DBOSClient, or serve from SQLite."
            )
        self._is_launched = True
        DBOS.logger.handlers.clear()
        DBOS.logger.propagate = True
        DBOS.workflow(name=_NAME, max_recovery_attempts=None)(ticket)  # type: ignore[arg-type]
        DBOS.listen_queues(_QUEUES if self._jobs else [])
        if self._jobs:
            self._sql.query(_BEAT, self._id, self._lease)
        DBOS.launch()
        for depth, queue in enumerate(_QUEUES if self._jobs else ()):
            DBOS.register_queue(
                queue,
                worker_concurrency=self._jobs,
                partition_concurrency=1,
                polling_interval_sec=_NESTED_POLL_SECONDS if depth else _POLL_SECONDS,
                on_conflict="always_update",
            )
        self._replace_missing_tickets()

    def _replace_missing_tickets(self) -> None:
        """Queue the runs whose tickets are in the schema that all deployments once shared."""
        unfinished = runs.unfinished(self._sql.query, Where())
        ticketed = {each.workflow_id for each in _tickets(["DELAYED", "ENQUEUED", "PENDING"])}
        for run in unfinished:
            if run.run_id not in ticketed:
                self.record(self._sql.query, run)

    def _new_connection(self) -> psycopg.Connection[Any]:
        connection = self._connect()
        # A frozen worker must not keep the queue locked for longer than its lease.
        milliseconds = int(self._lease * 1000)
        connection.execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
        connection.commit()
        return connection

    def _holds(self, ticket: str) -> bool:
        return bool(_tickets("PENDING", workflow_ids=[ticket], executor_id=self._id))

    def record(self, query: Query, run: Run | runs.Queued) -> None:
        not_before = run.due // 10**6 if run.due > time_ns() else None
        enqueue = _ENQUEUE.format(self._schema)
        arguments = run.thread_id, run.due, run.depth
        query(enqueue, _QUEUES[run.depth], *arguments, run.run_id, run.thread_id, not_before)

    def announce(self, run: Run) -> None:
        self._signals.send(queued(run.depth))

    def saver_for(self, run: Run) -> Saver:
        return fenced(self._saver, run)

    def _wake(self, depth: int) -> None:
        if self._is_taking:
            DBOS.wake_queue(_QUEUES[depth])

    async def _wake_on_signals(self, depth: int) -> None:
        with self._signals.watch(queued(depth)) as watch:
            while True:
                await watch.wait(60)
                self._wake(depth)

    def _keep_beating(self) -> None:
        """Say that this worker lives, and put the tickets of silent ones back in the queue."""
        last_beat = trusted_from = monotonic()
        while not self._closed.wait(min(1, self._lease / 5)):
            try:
                self._sql.query(_BEAT, self._id, self._lease)
                if monotonic() - last_beat > self._lease / 2:
                    # If it was the database that was away, the others need time to be heard too.
                    trusted_from = monotonic() + self._lease / 2
                last_beat = monotonic()
                if self._is_taking and last_beat >= trusted_from:
                    self._recover()
                    self._tidy()
            except Exception as error:
                if self._is_taking:
                    logger.warning("heartbeat failed", extra=about(error=repr(error)))

    def _recover(self) -> None:
        # Holders are read first: a worker has a lease before it takes a ticket.
        holders = {str(each.executor_id) for each in _tickets("PENDING")}
        if silent := sorted(holders - {each for (each,) in self._sql.query(_LIVE_WORKERS)}):
            count = len(DBOS.recover_workflows(silent))
            logger.warning("took over from silent workers", extra=about(workers=silent, runs=count))
            for depth in runs.DEPTHS:
                self._wake(depth)

    def _tidy(self) -> None:
        """Delete used tickets, which DBOS would keep for ever, and the heartbeats of the dead."""
        if used := _tickets("SUCCESS", limit=_TIDY_BATCH):
            DBOS.delete_workflows([each.workflow_id for each in used])
        self._sql.query("DELETE FROM @server_workers WHERE expires < now()")

    async def stop(self) -> None:
        self._is_taking = False
        for waker in self._wakers:
            waker.cancel()
        if self._is_launched:
            await asyncio.to_thread(DBOS.destroy)

    async def close(self) -> None:
        await self.stop()
        self._closed.set()
        if self._heart.is_alive():
            await asyncio.to_thread(self._heart.join)
        # Without a heartbeat, its tickets are taken over at once.
        with suppress(StorageError):
            await self._sql.read(
                lambda query: query("DELETE FROM @server_workers WHERE id = ?", self._id)
            )
