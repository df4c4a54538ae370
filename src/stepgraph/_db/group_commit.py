"""Group commit: jobs that are queued for SQLite's worker thread share one transaction.

A commit costs a sync to disk, so sharing one multiplies throughput when many runs are active. Runs'
flushes and the server's own writes use the same queue. Jobs stay independent:

- Each runs in a savepoint, so one that raises is rolled back alone.
- If the database itself fails (say, the disk is full), the whole transaction is rolled back and
  each job runs again in a transaction of its own. So a job must be safe to call twice.
- No job is reported as done before its transaction has committed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from sqlite3 import Cursor
from typing import Any, Final, TypeVar

from stepgraph._db.base import Database

T = TypeVar("T")

_GROUP_SIZE: Final = 64  # Other processes wait for the write lock while a transaction lasts.


@dataclass(slots=True)
class _Job:
    work: Callable[[], Any]
    writes: bool
    lock: AbstractContextManager[Any]
    future: Future[Any]
    result: Any = None
    error: BaseException | None = None


class GroupCommit:
    """The queue of one SQLite connection, whose `Sqlite.write` is given as `write`."""

    def __init__(self, database: Database, write: Callable[[Callable[[Cursor], Any]], Any]) -> None:
        self._database = database
        self._write = write
        self._queue: deque[_Job] = deque()

    def submit(
        self,
        work: Callable[[], T],
        *,
        writes: bool = True,
        lock: AbstractContextManager[Any] | None = None,
        on_done: Callable[[Future[T]], None] | None = None,
    ) -> Future[T]:
        """Queue `work` and return a future of its result, which cannot be cancelled.

        Args:
            writes: If false, it runs after the group's writes, outside the transaction.
            lock: Held from before the transaction begins until `on_done` has returned.
        """
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        if on_done is not None:
            future.add_done_callback(on_done)
        self._queue.append(_Job(work, writes, lock or nullcontext(), future))
        self._database.workers.submit(
            self._run_group
        )  # It finds nothing if an earlier call took it.
        return future

    def _run_group(self) -> None:
        jobs = [self._queue.popleft() for _ in range(min(len(self._queue), _GROUP_SIZE))]
        writers = [job for job in jobs if job.writes]
        with ExitStack() as locks:
            for job in jobs:
                locks.enter_context(job.lock)
            committed = len(writers) > 1 and self._commit_together(writers)
            for job in jobs:
                if not (job.writes and committed):
                    self._run_alone(job)
                if job.error is None:
                    job.future.set_result(job.result)
                else:
                    job.future.set_exception(job.error)

    def _run_alone(self, job: _Job) -> None:
        try:
            job.result = self._write(lambda _: job.work()) if job.writes else job.work()
            job.error = None
        except BaseException as error:
            job.error = error

    def _commit_together(self, jobs: Sequence[_Job]) -> bool:
        """Commit the jobs that do not raise. If the database fails, return false."""

        def write_each(cursor: Cursor) -> None:
            for job in jobs:
                cursor.execute("SAVEPOINT job")
                try:
                    job.result = job.work()
                except Exception as error:
                    if self._database.raised(error):
                        raise  # SQLite may have ended the transaction.
                    job.error = error
                    cursor.execute("ROLLBACK TO job")
                cursor.execute("RELEASE job")

        try:
            self._write(write_each)
        except BaseException:
            return False
        return True
