"""The interface that gets stored runs to a worker, and its single-process implementation."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from time import time_ns
from typing import Protocol

from stepgraph.checkpoint import Saver
from stepgraph.server.records import runs
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.records.sql import Query, Sql, Where
from stepgraph.server.records.table import SECOND


class ExecuteThread(Protocol):
    """Makes a worker execute a thread's runs in order, including at least those due by `due`.

    Only runs of this `RunRecord.depth` are executed. `holds_thread` is called in the transaction
    that starts each run, and may block. If it returns false, the run is not started.
    """

    def __call__(
        self,
        thread_id: str,
        due: int,
        depth: int,
        holds_thread: Callable[[], bool] = ...,
        priority: int = 0,
    ) -> asyncio.Task[None]: ...


class Dispatcher(Protocol):
    """Calls `ExecuteThread` for each run. Two processes never have the same thread at once."""

    async def start(self, execute_thread: ExecuteThread) -> None:
        """Begin to hand out runs, including those that an earlier process left unfinished."""

    def enqueue(self, query: Query, run: RunRecord) -> None:
        """Queue a run, inside the transaction that stores it."""

    def announce(self, run: RunRecord) -> None:
        """Wake a worker for a run, once that transaction has been committed."""

    def saver_for(self, run: RunRecord) -> Saver | None:
        """Return a saver that only this attempt can write through, if others could take over."""

    async def stop(self) -> None:
        """Hand out no more runs in this process."""

    async def close(self) -> None:
        """Give up the runs that this process has drained."""


class LocalDispatcher:
    """Starts runs as asyncio tasks. The table of runs is itself the queue."""

    _execute_thread: ExecuteThread

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    async def start(self, execute_thread: ExecuteThread) -> None:
        self._execute_thread = execute_thread
        unfinished = await self._sql.read(runs.unfinished, Where())
        for run in sorted(unfinished, key=attrgetter("priority", "due")):
            self.announce(run)

    def enqueue(self, query: Query, run: RunRecord) -> None:
        pass

    def announce(self, run: RunRecord | runs.UnfinishedRun) -> None:
        delay = (run.due - time_ns()) / SECOND
        execute_thread = partial(
            self._execute_thread, run.thread_id, run.due, run.depth, priority=run.priority
        )
        if delay > 0:
            asyncio.get_running_loop().call_later(delay, execute_thread)
        else:
            execute_thread()

    def saver_for(self, run: RunRecord) -> None:
        return None

    async def stop(self) -> None:
        pass

    async def close(self) -> None:
        pass
