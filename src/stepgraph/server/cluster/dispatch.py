"""Distributes runs to workers through DBOS queues that are partitioned by thread.

Accepting a run also stores a *queue entry*: a DBOS workflow that tells a worker to execute the
thread's due runs. An entry names no run, so runs start in the order in which they were accepted,
whatever the order of their entries.

Invariants:

1. Every unfinished run has an unfinished entry. Both are stored in one transaction, and an entry
   finishes only when its thread has no due run left.
2. At most one worker holds an entry of a thread. DBOS hands out one entry per partition. There is a
   queue for each `RunRecord.depth`, but all unfinished runs of a thread have the same depth.
3. A worker holds entries under a *lease*, which its heartbeat renews. Once a lease has expired, any
   other worker puts those entries back in the queue. The next holder takes the runs over.
4. A worker whose lease expired may only have been frozen, and may wake up. It cannot start a run,
   because the transaction that starts one checks that the entry is still its own. It cannot write
   to a run that was taken over, because of the check in `fence`.
5. An outage of the database lets every lease expire, and a crash empties their unlogged table. So a
   worker judges other leases only while its own is present and has been renewed without a break.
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
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.records.sql import Query, Sql, Where
from stepgraph.server.runs.dispatch import ExecuteThread
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals, queued

_NAME: Final = "stepgraph"  # Of the application, its workflow and its first queue.
_QUEUES: Final = [f"{_NAME}-{depth}" if depth else _NAME for depth in runs.DEPTHS]
# A constant, because DBOS gives a worker only entries of its own version, and ours suit any code.
_VERSION: Final = "1"
# A signal wakes the queue at once. Polling covers lost signals and delayed runs.
_POLL_SECONDS: Final = 0.25
_NESTED_POLL_SECONDS: Final = 2  # Those queues are mostly empty.
_DELETE_BATCH: Final = 5000

_ENQUEUE: Final = f"""
    SELECT {{}}.enqueue_workflow(
        '{_NAME}', ?::text, ARRAY[to_json(?::text), to_json(?::bigint), to_json(?::integer)],
        workflow_id => ?, app_version => '{_VERSION}', queue_partition_key => ?,
        delay_until_epoch_ms => ?::bigint, application_name => '{_NAME}')"""
_RENEW_LEASE: Final = """
    INSERT INTO @server_workers VALUES (?, now() + make_interval(secs => ?))
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires
    RETURNING xmax = 0"""  # Whether the row is new.
_LIVE_WORKERS: Final = "SELECT id FROM @server_workers WHERE expires > now()"


def _entries(status: str | list[str], **filters: Any) -> list[WorkflowStatus]:
    return DBOS.list_workflows(
        name=_NAME, status=status, load_input=False, load_output=False, **filters
    )


class DbosDispatcher:
    """The `Dispatcher` of a cluster. With no `jobs`, this process only adds entries.

    Args:
        by_priority: DBOS picks among threads at random. So with priorities, a client's run gets its
            entry only when a worker has a free slot and it is among the most urgent.
    """

    def __init__(
        self,
        sql: Sql,
        signals: Signals,
        saver: Saver,
        connect: Callable[[], psycopg.Connection[Any]],
        schema: str,
        settings: Settings,
        jobs: int,
        by_priority: bool,
    ) -> None:
        self._by_priority = by_priority
        self._entries_held = 0  # Of the first queue.
        self._sql = sql
        self._signals = signals
        self._saver = saver
        self._connect = connect
        self._schema = schema
        self._lease_seconds = settings.lease_seconds
        self._jobs = jobs
        self._id = str(uuid4())
        self._is_launched = False
        self._is_accepting = False
        self._closed = threading.Event()
        self._last_renewal = self._takeovers_from = 0.0
        # Renewal has a thread to itself, so that neither a node that blocks the event loop nor a
        # slow query of the queue makes this process look dead.
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], daemon=True)
            for job in (self._renew_lease, self._tidy_queue)
        ]
        self._wakers: list[asyncio.Task[None]] = []

    async def start(self, execute_thread: ExecuteThread) -> None:
        loop = asyncio.get_running_loop()

        async def work(thread_id: str, due: int, depth: int, entry: str) -> None:
            self._entries_held += not depth
            try:
                await execute_thread(thread_id, due, depth, lambda: self._holds(entry))
            finally:
                self._entries_held -= not depth
                if self._by_priority:
                    self._signals.send(queued(0))

        async def entry(thread_id: str, due: int, depth: int = 0) -> None:
            if workflow := asyncio.current_task():
                # When it is done, DBOS has freed the slot and the thread.
                workflow.add_done_callback(lambda _: self._wake(depth))
            entry_id = str(DBOS.workflow_id)
            working = asyncio.run_coroutine_threadsafe(work(thread_id, due, depth, entry_id), loop)
            await asyncio.shield(asyncio.wrap_future(working))
            if not self._is_accepting:  # Its run may have been drained: see invariant 1.
                await asyncio.Future()

        self._is_accepting = self._jobs > 0
        await self._sql.database.offload(self._launch, entry)
        if self._jobs:
            self._last_renewal = monotonic()
            for thread in self._threads:
                thread.start()
            self._wakers = [asyncio.create_task(self._wake_on_signals(x)) for x in runs.DEPTHS]
            if self._by_priority:
                self._wakers.append(asyncio.create_task(self._admit_most_urgent()))

    def _launch(self, entry: object) -> None:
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
        DBOS.workflow(name=_NAME, max_recovery_attempts=None)(entry)  # type: ignore[arg-type]
        DBOS.listen_queues(_QUEUES if self._jobs else [])
        if self._jobs:
            self._sql.query(_RENEW_LEASE, self._id, self._lease_seconds)
        DBOS.launch()
        for depth, queue in enumerate(_QUEUES if self._jobs else ()):
            DBOS.register_queue(
                queue,
                worker_concurrency=self._jobs,
                partition_concurrency=1,
                polling_interval_sec=_NESTED_POLL_SECONDS if depth else _POLL_SECONDS,
                on_conflict="always_update",
            )
        self._replace_missing_entries()

    def _replace_missing_entries(self) -> None:
        """Queue the runs whose entries are in the schema that all deployments once shared."""
        unfinished = runs.unfinished(self._sql.query, Where())
        present = {each.workflow_id for each in _entries(["DELAYED", "ENQUEUED", "PENDING"])}
        for run in unfinished:
            if run.run_id not in present:
                self.enqueue(self._sql.query, run)

    def _new_connection(self) -> psycopg.Connection[Any]:
        connection = self._connect()
        # A frozen worker must not keep the queue locked for longer than its lease.
        milliseconds = int(self._lease_seconds * 1000)
        connection.execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
        connection.commit()
        return connection

    def _holds(self, entry: str) -> bool:
        return bool(_entries("PENDING", workflow_ids=[entry], executor_id=self._id))

    def enqueue(self, query: Query, run: RunRecord | runs.UnfinishedRun) -> None:
        if not self._by_priority or run.depth or run.turn:
            self._add_entry(query, run)

    async def _admit_most_urgent(self) -> None:
        def admit(query: Query, free_slots: int) -> None:
            for run in runs.most_urgent(query, free_slots):
                self._add_entry(query, run)  # This does nothing if the run has an entry.

        with self._signals.watch(queued(0)) as watch:
            while True:
                if (free_slots := self._jobs - self._entries_held) > 0:
                    with suppress(StorageError):  # The heartbeat reports an outage.
                        await self._sql.read(admit, free_slots)
                        self._wake(0)
                await watch.wait(_POLL_SECONDS)

    def _add_entry(self, query: Query, run: RunRecord | runs.UnfinishedRun) -> None:
        not_before = run.due // 10**6 if run.due > time_ns() else None
        enqueue = _ENQUEUE.format(self._schema)
        arguments = run.thread_id, run.due, run.depth
        query(enqueue, _QUEUES[run.depth], *arguments, run.run_id, run.thread_id, not_before)

    def announce(self, run: RunRecord) -> None:
        self._signals.send(queued(run.depth))

    def saver_for(self, run: RunRecord) -> Saver:
        return fenced(self._saver, run)

    def _wake(self, depth: int) -> None:
        if self._is_accepting:
            DBOS.wake_queue(_QUEUES[depth])

    async def _wake_on_signals(self, depth: int) -> None:
        with self._signals.watch(queued(depth)) as watch:
            while True:
                await watch.wait(60)
                self._wake(depth)

    def _repeat(self, job: Callable[[], None]) -> None:
        while not self._closed.wait(min(1, self._lease_seconds / 5)):
            try:
                job()
            except Exception as error:
                if self._is_accepting:
                    logger.warning("heartbeat failed", extra=about(error=repr(error)))

    def _renew_lease(self) -> None:
        [(was_lost,)] = self._sql.query(_RENEW_LEASE, self._id, self._lease_seconds)
        if was_lost or self._is_stale():
            # The database may have been down. Give the others time to renew theirs too.
            self._takeovers_from = monotonic() + self._lease_seconds / 2
        self._last_renewal = monotonic()

    def _is_stale(self) -> bool:
        return monotonic() - self._last_renewal > self._lease_seconds / 2

    def _may_judge_leases(self) -> bool:
        return not self._is_stale() and self._last_renewal >= self._takeovers_from

    def _tidy_queue(self) -> None:
        if self._is_accepting and self._may_judge_leases():
            self._requeue_abandoned()
            self._delete_finished()

    def _requeue_abandoned(self) -> None:
        """Requeue the entries of workers whose leases expired."""
        # Holders are read first: a worker has a lease before it takes an entry.
        holders, earlier = {str(x.executor_id) for x in _entries("PENDING")}, self._takeovers_from
        live = {each for (each,) in self._sql.query(_LIVE_WORKERS)}
        if self._id not in live or earlier != self._takeovers_from or not self._may_judge_leases():
            return  # These reads waited out an outage: see invariant 5.
        if expired := sorted(holders - live):
            count = len(DBOS.recover_workflows(expired))
            logger.warning("took over from lost workers", extra=about(workers=expired, runs=count))
            for depth in runs.DEPTHS:
                self._wake(depth)

    def _delete_finished(self) -> None:
        """Delete finished entries, which DBOS would keep for ever, and expired leases."""
        if finished := _entries("SUCCESS", limit=_DELETE_BATCH):
            DBOS.delete_workflows([each.workflow_id for each in finished])
        self._sql.query("DELETE FROM @server_workers WHERE expires < now()")

    async def stop(self) -> None:
        self._is_accepting = False
        for waker in self._wakers:
            waker.cancel()
        if self._is_launched:
            await asyncio.to_thread(DBOS.destroy)

    async def close(self) -> None:
        await self.stop()
        self._closed.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            await asyncio.to_thread(thread.join)
        # Give up the lease, so that the other workers take over at once.
        with suppress(StorageError):
            await self._sql.read(
                lambda query: query("DELETE FROM @server_workers WHERE id = ?", self._id)
            )
