"""What the engine asks of the world around it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Sequence, Sized
from typing import Any, Protocol, TypeAlias, TypeVar

from langchain_core.messages import BaseMessage

from stepgraph._runnable import RunnableCallable
from stepgraph.engine.task import Attempt, Task

T = TypeVar("T")
Job: TypeAlias = Callable[[], Coroutine[Any, Any, Any]]


class Lane(Protocol):
    """Runs jobs in the background, a limited number at a time."""

    def spawn(self, job: Job, task: Task) -> Any:
        """Start or queue `job`, and return a future that the calling code can wait on."""

    def cancel(self) -> None:
        """Drop the queued jobs, and stop the running ones where that is possible."""

    def detach(self) -> Sequence[Task]:
        """After `cancel`, leave the jobs that could not stop to run on, and return their tasks."""

    async def join(self) -> None:
        """Wait until no job is left."""


class Driver(Protocol):
    """Calls, waits and runs things in parallel: with threads, or with asyncio."""

    is_async: bool

    def call(self, action: RunnableCallable, input: Any, attempt: Attempt) -> Awaitable[Any]:
        """Call a node or a router in the attempt's context."""

    def limit(self, job: Job, attempt: Attempt) -> Awaitable[None]:
        """Run `job`, raising `NodeTimeoutError` if it passes the task's timeout."""

    def io(self, func: Callable[..., T], afunc: Callable[..., Any], *args: Any) -> Awaitable[T]:
        """Call whichever of a pair of methods suits this driver."""

    def write(
        self, func: Callable[[], None], afunc: Callable[[], Coroutine[Any, Any, None]]
    ) -> Awaitable[None]:
        """Like `io`, but a cancellation takes effect only after the call has ended."""

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Wait."""

    def lane(self, limit: int | None, depth: int) -> Lane:
        """Return a new lane. Those of one depth share the limit: jobs wait only on deeper ones."""

    def join(self, tasks: Sequence[Task]) -> Awaitable[None]:
        """Wait for tasks that a lane detached, where that is possible."""

    def wake(self) -> None:
        """End the current or next `wait`. Any thread may call this."""

    def wait(self, timeout: float | None) -> Awaitable[None]:
        """Wait for `wake`, or for `timeout` seconds."""


class Observer(Protocol):
    """Turns what happens in one run into chunks. A run that nobody streams has none.

    Attributes:
        is_live: Whether the caller waits for chunks that are made while a node runs.
        has_chunks: Whether `deliver` has anything to hand over.
    """

    is_live: bool

    @property
    def has_chunks(self) -> bool: ...

    def values(self) -> None:
        """The output changed."""

    def checkpoint(self, tasks: Sequence[Task]) -> None:
        """A checkpoint was made or loaded, and `tasks` follow it."""

    def task_planned(self, task: Task) -> None:
        """A task is about to start."""

    def task_called(self, task: Task) -> None:
        """A task's function is about to be called with its input."""

    def task_returned(self, task: Task, result: Any) -> None:
        """A task's function returned."""

    def task_ended(self, task: Task) -> None:
        """A task finished or failed, or its saved writes were reused."""

    def paused(self, tasks: Sequence[Task]) -> None:
        """The run stopped and is saved. `tasks` are those that asked a question."""

    def emit(self, mode: str, data: Any) -> None:
        """A node sent a chunk of its own."""

    def publish(self, task: Task, message: BaseMessage) -> None:
        """A node sent a message of its own."""

    async def deliver(self, until: Sized = ()) -> None:
        """Hand the waiting chunks to the caller, one at a time, while `until` is empty."""
