"""A base for stores whose client is async only."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from stepgraph.store.base.interface import BaseStore
from stepgraph.store.base.items import Op, Result, validate_op_namespace

__all__ = ["AsyncBatchedBaseStore"]


class AsyncBatchedBaseStore(BaseStore):
    """A store that writes only `abatch`, and is made inside the event loop that will run it.

    Calls made at the same time reach `abatch` together. Other threads may use the sync methods.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[tuple[Op, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `abatch` on the store's event loop, from another thread, and wait for it."""
        if asyncio._get_running_loop() is self._loop:
            raise asyncio.InvalidStateError(
                f"A sync method of {type(self).__name__} would block the event loop that it needs. "
                "Await the async one, such as `aget` for `get`."
            )
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()

    async def _aperform(self, op: Op) -> Result:
        validate_op_namespace(op)
        reply: asyncio.Future[Result] = self._loop.create_future()
        self._waiting.append((op, reply))
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._serve_waiting())
        return await reply

    async def _serve_waiting(self) -> None:
        while calls := [call for call in self._waiting if not call[1].done()]:
            self._waiting = []
            try:
                results = await self.abatch([op for op, _ in calls])
                for (_, reply), result in zip(calls, results, strict=True):
                    if not reply.done():
                        reply.set_result(result)
            except Exception as error:
                for _, reply in calls:
                    if not reply.done():
                        reply.set_exception(error)
            finally:
                for _, reply in calls:  # Only if this task was itself cancelled.
                    reply.cancel()
