"""The driver behind `ainvoke`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from threading import get_ident
from types import coroutine
from typing import Any, TypeVar, cast

from langchain_core.runnables.config import var_child_runnable_config

from stepgraph._runnable import RunnableCallable
from stepgraph._task import task_of
from stepgraph.drivers.threads import Workers, without_stop_iteration
from stepgraph.engine.context import NodeContext
from stepgraph.engine.ports import Job
from stepgraph.engine.task import Attempt, Task
from stepgraph.errors import NodeCancelledError, NodeTimeoutError

T = TypeVar("T")

# How long a cancelled node may go on once its sync tools have returned, to hand in their results.
_GRACE_SECONDS = 1.0


@coroutine
def _resume(context: Context, work: Any, signal: Any) -> Generator[Any, None, Any]:
    """Finish `work`, which has just yielded `signal`, inside `context`.

    An asyncio task would isolate the context too, but costs several times a whole step.
    """
    while True:
        try:
            yield signal
        except BaseException as thrown:
            step = partial(work.throw, thrown)
        else:
            step = partial(work.send, None)
        try:
            signal = context.run(step)
        except StopIteration as end:
            return end.value


async def _outlast_cancellation(future: asyncio.Future[Any]) -> None:
    """Wait for `future` whatever happens, and then pass on any cancellation."""
    cancelled: asyncio.CancelledError | None = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        _mark_retrieved(future)
        raise cancelled


def _mark_retrieved(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()


class DurableJob(asyncio.Task[Any]):
    """An asyncio task that refuses to be cancelled once its sync code has started in a thread.

    The thread cannot be stopped. If the job ended without it, the result would be lost, and the
    next run would repeat the side effects.

    Attributes:
        thread_calls: The calls that are queued or running, and those whose result the job holds.
    """

    has_refused = False

    def __init__(self, work: Coroutine[Any, Any, Any], *, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(work, loop=loop)
        self.thread_calls: set[Future[Any]] = set()

    def cancel(self, msg: Any = None) -> bool:
        """Cancel the job, unless one of its thread calls has started."""
        if all(call.cancel() for call in list(self.thread_calls)):
            return super().cancel(msg)
        self.has_refused = True
        return False


# Stands for a call in LangChain's own executor, whose future we cannot see.
_STARTED: Future[Any] = Future()
_STARTED.set_running_or_notify_cancel()


async def _finished(job: DurableJob | None, call: Future[T], result: Awaitable[T]) -> T:
    """Await a thread call's result. From its start, `job` runs to its end unless the call fails."""
    if job is None:
        return await result
    job.thread_calls.add(call)
    try:
        return await result
    except BaseException:
        job.thread_calls.discard(call)
        raise


async def in_thread(work: Callable[[], T]) -> T:
    """Await blocking `work`, such as a sync tool, for the async node that is running."""
    node = task_of(var_child_runnable_config.get())
    job: DurableJob | None = node.attempt.task.job if isinstance(node, NodeContext) else None
    if job is not None and job.has_refused:
        raise asyncio.CancelledError
    call = Workers(1).submit(partial(without_stop_iteration, work))
    try:
        return await _finished(job, call, call)
    finally:
        if job is not None:
            job.thread_calls.discard(call)
            if job.has_refused:
                job.get_loop().call_later(_GRACE_SECONDS, job.cancel)


class TaskLane:
    """Runs jobs as asyncio tasks."""

    def __init__(self, driver: AsyncDriver, slots: asyncio.Semaphore | None) -> None:
        self._driver = driver
        self._slots = slots
        self._tasks: dict[asyncio.Task[Any], Task] = {}

    def spawn(self, job: Job, task: Task) -> Any:
        """Start `job`. A sync node, which is in another thread, gets a future it can block on."""
        loop = self._driver.loop
        if get_ident() != self._driver.thread:
            return asyncio.run_coroutine_threadsafe(self._spawn_and_wait(job, task), loop)
        work = job() if self._slots is None else self._in_turn(job, self._slots)
        if (
            task.position.settings.saver is None
        ):  # no result could be kept, so a cancel need not wait
            future = loop.create_task(work)
        else:
            future = task.job = DurableJob(work, loop=loop)
        self._tasks[future] = task
        future.add_done_callback(self._forget)
        return future

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.pop(task, None)
        _mark_retrieved(task)

    async def _spawn_and_wait(self, job: Job, task: Task) -> Any:
        return await self.spawn(job, task)

    @staticmethod
    async def _in_turn(job: Job, slots: asyncio.Semaphore) -> Any:
        async with slots:
            return await job()

    def cancel(self) -> None:
        """Cancel every job."""
        for task in self._tasks:
            task.cancel()

    def detach(self) -> list[Task]:
        """Stop waiting for the jobs that refused to be cancelled, and return their tasks."""
        refused = [job for job in self._tasks if isinstance(job, DurableJob) and job.has_refused]
        return [self._tasks.pop(job) for job in refused if not job.done()]

    async def join(self) -> None:
        """Wait for every job."""
        await asyncio.sleep(0)  # a job spawned from another thread may not have arrived yet
        if self._tasks:
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError:
                self.cancel()
                raise


class AsyncDriver:
    """Implements `engine.ports.Driver` on the running event loop. Sync nodes go to threads."""

    is_async = True

    _waiter: asyncio.Future[None] | None = None
    _is_woken = False

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.thread = get_ident()
        self._workers: dict[int, Workers] = {}
        self._slots: dict[int, asyncio.Semaphore] = {}

    async def call(self, action: RunnableCallable, input: Any, attempt: Attempt) -> Any:
        """Await user code in the attempt's context. Sync code runs in a thread."""
        func, context, task = action.afunc, attempt.context, attempt.task
        if func is None:
            return await self._in_thread(action, input, attempt)
        if action.takes_only_input:
            work: Any = func(input)
        else:
            args, kwargs = action._arguments(input, attempt.ambient)
            work = func(*args, **kwargs)
        if action.is_blocking:
            work = _finished(task.job, _STARTED, work)
        try:
            try:
                signal = context.run(work.send, None)
            except StopIteration as end:
                return end.value
            return await _resume(context, work, signal)
        except asyncio.CancelledError as error:
            current = asyncio.current_task()
            if current is not None and not current.cancelling():
                raise NodeCancelledError(task.node.name) from error
            raise

    def _in_thread(self, action: RunnableCallable, input: Any, attempt: Attempt) -> Awaitable[Any]:
        task, (args, kwargs) = attempt.task, action._arguments(input, attempt.ambient)
        call = partial(attempt.context.run, action._sync_function(), *args, **kwargs)
        if task.depth not in self._workers:  # a task may hold a thread while deeper ones run
            self._workers[task.depth] = Workers(
                task.position.settings.config.get("max_concurrency")
            )
        future = self._workers[task.depth].submit(partial(without_stop_iteration, call))
        return _finished(task.job, future, future)

    async def limit(self, job: Job, attempt: Attempt) -> None:
        """Run `job` under the task's run and idle timeouts."""
        task = attempt.task
        assert task.timeout is not None
        run_limit = cast("float | None", task.timeout.run_timeout)
        idle_limit = cast("float | None", task.timeout.idle_timeout)
        started, attempt.last_progress = self.loop.time(), time.monotonic()
        running = self.loop.create_task(job())
        running.add_done_callback(_mark_retrieved)
        try:
            while not running.done():
                now, never = self.loop.time(), float("inf")
                run_left = started + (run_limit or never) - now
                idle_left = attempt.last_progress + (idle_limit or never) - time.monotonic()
                if min(run_left, idle_left) <= 0:
                    raise NodeTimeoutError(
                        task.node.name,
                        now - started,
                        kind="run" if run_left <= idle_left else "idle",
                        idle_timeout=idle_limit,
                        run_timeout=run_limit,
                    )
                await asyncio.wait([running], timeout=min(run_left, idle_left))
        finally:
            if running.cancel():
                await asyncio.sleep(0)  # let it see the cancellation before a retry begins
        running.result()

    def io(self, func: Callable[..., T], afunc: Callable[..., Any], *args: Any) -> Awaitable[T]:
        """Await the async method."""
        return cast("Awaitable[T]", afunc(*args))

    async def write(
        self, func: Callable[[], None], afunc: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """Await the async method, to its end even if the run is cancelled."""
        work, context = afunc(), copy_context()
        try:
            signal = context.run(work.send, None)
        except StopIteration:  # nothing to wait for, as with a saver in memory
            return

        async def rest() -> None:
            await _resume(context, work, signal)

        writing = self.loop.create_task(rest())
        await _outlast_cancellation(writing)
        writing.result()

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Wait without blocking the event loop. A job that was cancelled does not retry."""
        if seconds and getattr(asyncio.current_task(), "has_refused", False):
            raise asyncio.CancelledError
        return asyncio.sleep(seconds)

    def lane(self, limit: int | None, depth: int) -> TaskLane:
        """Return a new lane."""
        slots = self._slots.setdefault(depth, asyncio.Semaphore(limit)) if limit else None
        return TaskLane(self, slots)

    async def join(self, tasks: Sequence[Task]) -> None:
        """Wait for detached tasks, if they run on this event loop."""
        if jobs := [task.job for task in tasks if task.job.get_loop() is self.loop]:
            await asyncio.wait(jobs)

    def wake(self) -> None:
        """End the current or next `wait`."""
        if self._is_woken:
            return
        self._is_woken = True
        if get_ident() == self.thread:
            self._end_wait()
        else:
            with suppress(RuntimeError):  # the loop has closed on a node that was abandoned
                self.loop.call_soon_threadsafe(self._end_wait)

    def _end_wait(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None) -> None:
        """Wait for `wake`, or for `timeout` seconds."""
        if not self._is_woken:
            self._waiter = self.loop.create_future()
            await (
                self._waiter if timeout is None else asyncio.wait([self._waiter], timeout=timeout)
            )
        self._is_woken = False
