"""What the databases have in common: closing, worker threads, format versions and extras."""

from __future__ import annotations

import asyncio
import importlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, Self, TypeVar

from stepgraph.errors import FormatVersionError, StorageError

T = TypeVar("T")


class Closing:
    """Makes an object that has `close` usable bare, in `with` and in `async with`."""

    def close(self) -> None:
        """Release the threads and connections that this object opened itself."""

    async def aclose(self) -> None:
        """`close` without blocking the event loop."""
        # A thread of its own: the loop's default pool would keep one alive afterwards.
        closer = ThreadPoolExecutor(1, "stepgraph-close")
        try:
            await asyncio.shield(asyncio.wrap_future(closer.submit(self.close)))
        finally:
            closer.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class Database(Closing):
    """A database with worker threads, which start on first use and end on `close`.

    Attributes:
        name: Says which database this is, for messages. It never holds a password.
    """

    def __init__(self, name: str, threads: int) -> None:
        self.name = name
        self._threads = threads
        # By process id, because threads do not survive a fork.
        self._workers: dict[int, ThreadPoolExecutor] = {}

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def workers(self) -> ThreadPoolExecutor:
        """The threads that make blocking calls for callers who cannot wait."""
        pid = os.getpid()
        return self._workers.get(pid) or self._workers.setdefault(
            pid, ThreadPoolExecutor(self._threads, "stepgraph-db")
        )

    def offload(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function` in a worker thread. Once started, it finishes even if cancelled."""
        return asyncio.get_running_loop().run_in_executor(self.workers, function, *args)

    def close(self) -> None:
        """Wait for the calls in flight and end the worker threads."""
        if workers := self._workers.pop(os.getpid(), None):
            workers.shutdown()

    def raised(self, error: BaseException) -> bool:
        """Tell a failure of this very database from one of another, such as a node's own."""
        return vars(error).get("_database_id") == id(self)

    def mark(self, error: StorageError) -> StorageError:
        """Record on an error that it is this database's, and return it."""
        vars(error)["_database_id"] = id(self)  # Not the object, so that the error can be pickled.
        return error

    def check_format(self, component: str, found: int, newest: int) -> None:
        """Refuse data in a format that is newer than the newest this code knows."""
        if found > newest:
            raise FormatVersionError(
                f"{self.name} holds {component} format {found}, and this stepgraph reads formats "
                f"up to {newest}. Upgrade stepgraph to open it."
            )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} could not be imported ({error}). Run: pip install 'stepgraph[{extra}]'",
            name=module,
        ) from error
