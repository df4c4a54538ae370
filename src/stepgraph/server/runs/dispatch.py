"""The port that gets stored runs to a worker, and its form for a single process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from time import time_ns
from typing import Protocol

from stepgraph.checkpoint import Saver
from stepgraph.server.records import runs
from stepgraph.server.records.runs import Run
from stepgraph.server.records.sql import Query, Sql, Where
from stepgraph.server.records.table import SECOND


class Advance(Protocol):
    """Has a worker execute a thread's runs, in order, up to at least those that are `due`.

    Only runs of this `Run.depth` are executed. `is_mine` is called in the transaction that starts
    each run, and may block.
    """

    def __call__(
        self, thread_id: str, due: int, depth: int, is_mine: Callable[[], bool] = ...
    ) -> asyncio.Task[None]: ...


class Dispatcher(Protocol):
    """Sees to it that `Advance` is called for each run, in one process at a time for a thread."""

    async def start(self, advance: Advance) -> None:
        """Begin to hand out runs, those that an earlier process left among them."""

    def record(self, query: Query, run: Run) -> None:
        """Join the transaction that stores a run."""

    def announce(self, run: Run) -> None:
        """Take note that the run's transaction has been committed."""

    def saver_for(self, run: Run) -> Saver | None:
        """Return a saver that only this attempt can write through, if others could take over."""

    async def stop(self) -> None:
        """Hand out no more runs in this process."""

    async def close(self) -> None:
        """Give up the runs that this process has drained."""


class LocalDispatcher:
    """Starts runs as asyncio tasks. The table of runs is all the queue there is."""

    _advance: Advance

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    async def start(self, advance: Advance) -> None:
        self._advance = advance
        for run in sorted(await self._sql.read(runs.unfinished, Where()), key=attrgetter("due")):
            self.announce(run)

    def record(self, query: Query, run: Run) -> None:
        pass

    def announce(self, run: Run | runs.Queued) -> None:
        delay = (run.due - time_ns()) / SECOND
        advance = partial(self._advance, run.thread_id, run.due, run.depth)
        if delay > 0:
            asyncio.get_running_loop().call_later(delay, advance)
        else:
            advance()

    def saver_for(self, run: Run) -> None:
        return None

    async def stop(self) -> None:
        pass

    async def close(self) -> None:
        pass
