"""Notifications that wake waiting tasks.

A signal carries no data, and may be lost. Its receiver reads the database to learn what changed,
and also does so after a timeout.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

CANCELLED: Final = "cancelled"


def queued(depth: int) -> str:
    """The signal that the queue of one `RunRecord.depth` has a new entry."""
    return f"queued:{depth}"


def ended(run_id: str) -> str:
    """The signal that a run is over."""
    return f"ended:{run_id}"


def streamed(id: str) -> str:
    """The signal that a run, or a thread, has new events."""
    return f"streamed:{id}"


class Watch:
    """A subscription to signals. One that arrives between two waits ends the second at once."""

    def __init__(self) -> None:
        self.signalled = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        """Wait for a signal, and tell whether one came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.signalled.wait()
        came = self.signalled.is_set()
        self.signalled.clear()
        return came


class Signals:
    """Carries signals within this process."""

    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}

    @contextmanager
    def watch(self, *keys: str) -> Iterator[Watch]:
        """Subscribe to signals. Do so before reading the database, or a change could be missed."""
        watch = Watch()
        for key in keys:
            self._watches.setdefault(key, set()).add(watch)
        try:
            yield watch
        finally:
            for key in keys:
                self._watches[key].remove(watch)
                if not self._watches[key]:
                    del self._watches[key]

    def send(self, *keys: str) -> None:
        """Wake whoever watches these."""
        for key in keys:
            for watch in self._watches.get(key, ()):
                watch.signalled.set()

    def wake_all(self) -> None:
        """Wake every watcher in this process."""
        Signals.send(self, *self._watches)
