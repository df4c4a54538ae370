"""The driver behind `invoke`: each await does its work at once and never suspends."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from stepgraph._runnable import RunnableCallable
from stepgraph.drivers.threads import Workers
from stepgraph.engine.ports import Job
from stepgraph.engine.task import Attempt, Task

T = TypeVar("T")


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only the blocking driver, and return its result."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("A blocking run awaited something that needs an event loop.")


class ThreadLane:
    """Runs jobs in threads. One that has started cannot be stopped."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._futures: list[Future[Any]] = []

    def spawn(self, job: Job, task: Task) -> Future[Any]:
        """Start or queue `job`."""
        future = self._workers.submit(lambda: complete(job()))
        self._futures.append(future)
        return future

    def cancel(self) -> None:
        """Drop the queued jobs."""
        for future in reversed(self._futures):
            future.cancel()

    def detach(self) -> list[Task]:
        """Return nothing: a blocking caller waits for every job that has started."""
        return []

    async def join(self) -> None:
        """Wait for the jobs that were not dropped."""
        wait([future for future in self._futures if not future.cancelled()])


class BlockingDriver:
    """Implements `engine.ports.Driver` with threads."""

    is_async = False

    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._workers: dict[int, Workers] = {}

    async def call(self, action: RunnableCallable, input: Any, attempt: Attempt) -> Any:
        """Call user code in this thread."""
        func = action.func or action._sync_function()
        if action.takes_only_input:
            return attempt.context.run(func, input)
        args, kwargs = action._arguments(input, attempt.ambient)
        return attempt.context.run(func, *args, **kwargs)

    async def limit(self, job: Job, attempt: Attempt) -> None:
        """Refuse: a thread cannot be stopped when its time is up."""
        raise ValueError(
            f"Node {attempt.task.node.name!r} has a timeout, and timeouts are only supported for "
            "async nodes under ainvoke() or astream()."
        )

    async def io(self, func: Callable[..., T], afunc: Callable[..., Any], *args: Any) -> T:
        """Call the sync method."""
        return func(*args)

    async def write(self, func: Callable[[], None], afunc: Callable[[], Any]) -> None:
        """Call the sync method."""
        func()

    async def sleep(self, seconds: float) -> None:
        """Block this thread."""
        time.sleep(seconds)

    def lane(self, limit: int | None, depth: int) -> ThreadLane:
        """Return a new lane."""
        return ThreadLane(self._workers.setdefault(depth, Workers(limit)))

    async def join(self, tasks: Sequence[Task]) -> None:
        """Do not wait: this may be the thread of the event loop that the tasks need."""

    def wake(self) -> None:
        """End the current or next `wait`."""
        if self._wakes.empty():
            self._wakes.put(None)

    async def wait(self, timeout: float | None) -> None:
        """Block until `wake`, or for `timeout` seconds."""
        with suppress(Empty):
            self._wakes.get(timeout=timeout)
