"""Lets the jobs that wait for SQLite's one thread share a trip to it, and a sync to disk."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, TypeVar

from stepgraph._db.sqlite import Sqlite
from stepgraph.errors import StorageError

T = TypeVar("T")

_MOST: Final = 64  # Other connections wait for the write lock while a transaction lasts.


@dataclass(slots=True)
class _Job:
    work: Callable[[], Any]
    writes: bool
    done: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class Batcher:
    """Gathers jobs while a batch is away. Use it from one event loop."""

    def __init__(self, database: Sqlite) -> None:
        self._database = database
        self._waiting: deque[_Job] = deque()
        self._is_away = False

    def submit(self, work: Callable[[], T], writes: bool) -> asyncio.Future[T]:
        """Call `work` in the database's thread. If it `writes`, it does so wholly or not at all."""
        job = _Job(work, writes, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if not self._is_away:
            self._send()
        return job.done

    def _send(self) -> None:
        jobs = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST))]
        self._is_away = bool(jobs)
        if jobs:
            trip = self._database.offload(self._perform, jobs)
            trip.add_done_callback(partial(self._report, jobs))

    def _report(self, jobs: Sequence[_Job], trip: asyncio.Future[None]) -> None:
        for job in jobs:
            if job.done.cancelled():
                continue
            if error := job.error or trip.exception():
                job.done.set_exception(error)
            else:
                job.done.set_result(job.result)
        self._send()

    def _perform(self, jobs: Sequence[_Job]) -> None:
        writers = [job for job in jobs if job.writes]
        is_together = len(writers) > 1 and self._write_together(writers)
        for job in jobs:
            try:
                if not job.writes:
                    job.result = job.work()
                elif not is_together:
                    job.result, job.error = self._write_alone(job), None
            except Exception as error:
                job.error = error

    def _write_alone(self, job: _Job) -> Any:
        return self._database.write(lambda _: job.work())

    def _write_together(self, jobs: Sequence[_Job]) -> bool:
        """Commit the jobs that do not raise. If the database fails, commit none, and say so."""

        def write_each(cursor: Any) -> None:
            for job in jobs:
                cursor.execute("SAVEPOINT job")
                try:
                    job.result = job.work()
                except StorageError:
                    raise  # SQLite may have ended the transaction.
                except Exception as error:
                    job.error = error
                    cursor.execute("ROLLBACK TO job")
                cursor.execute("RELEASE job")

        try:
            self._database.write(write_each)
        except StorageError:
            return False
        return True
