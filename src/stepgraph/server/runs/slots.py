"""A limit on the runs that execute at once, which lets the most urgent waiting run go first."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count


class Slots:
    """A semaphore whose waiters are served by priority, lowest first, and then in arrival order.

    A slot that is given up goes straight to a waiter, so a slot is free only while nobody waits.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    @asynccontextmanager
    async def take(self, priority: int) -> AsyncIterator[None]:
        """Wait for a slot, and hold it for the block."""
        if self._free:
            self._free -= 1
        else:
            granted = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (priority, next(self._arrivals), granted))
            try:
                await granted
            except asyncio.CancelledError:
                if not granted.cancelled():  # The slot arrived together with the cancellation.
                    self._give_up()
                raise
        try:
            yield
        finally:
            self._give_up()

    def _give_up(self) -> None:
        while self._waiting:
            if not (granted := heapq.heappop(self._waiting)[2]).cancelled():
                granted.set_result(None)
                return
        self._free += 1
