"""Worker threads for nodes, which mostly wait on a network and so far outnumber the cores.

`ThreadPoolExecutor` does not fit: nodes wait on nested nodes, so a bounded pool can deadlock, and
an unbounded one never gives a thread back. Here each lane is bounded, and idle threads exit.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from stepgraph._forking import after_fork

T = TypeVar("T")

DEFAULT_CONCURRENCY = 64
_IDLE_SECONDS = 0.1

# The inboxes of idle threads. Whoever removes an inbox from here owns its thread.
_idle: list[SimpleQueue[Callable[[], None]]] = []
after_fork(_idle.clear)


def _serve(work: Callable[[], None]) -> None:
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
    while True:
        work()
        del work  # an idle thread must not keep a finished run alive
        _idle.append(inbox)
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                work = inbox.get()
            else:
                return


def _dispatch(work: Callable[[], None]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        Thread(target=_serve, args=(work,), name="stepgraph", daemon=True).start()
    else:
        inbox.put(work)


class AwaitableFuture(Future[T]):
    """A thread's result, for sync and async code alike."""

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()


def _fulfil(future: Future[T], func: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(func())
        except BaseException as error:
            future.set_exception(error)


def without_stop_iteration(call: Callable[[], T]) -> T:
    """Return `call()`. An asyncio future refuses a `StopIteration`, and would never finish."""
    try:
        return call()
    except StopIteration as error:
        raise RuntimeError("The function raised StopIteration.") from error


class Workers:
    """Runs calls in threads, at most `limit` at a time. The rest wait in order."""

    def __init__(self, limit: int | None) -> None:
        self._free = limit or DEFAULT_CONCURRENCY
        self._waiting: deque[Callable[[], None]] = deque()
        self._lock = Lock()

    def submit(self, func: Callable[[], T]) -> AwaitableFuture[T]:
        """Call `func` in another thread as soon as the limit allows, in a copy of the context."""
        future: AwaitableFuture[T] = AwaitableFuture()
        work = partial(copy_context().run, _fulfil, future, func)
        with self._lock:
            if not self._free:
                self._waiting.append(work)
                return future
            self._free -= 1
        _dispatch(partial(self._work, work))
        return future

    def _work(self, work: Callable[[], None]) -> None:
        while True:
            work()
            with self._lock:
                if not self._waiting:
                    self._free += 1
                    return
                work = self._waiting.popleft()
