"""Wake-up calls. One says only that something may have changed; the database says what."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

CANCELLED: Final = "cancelled"


def queued(depth: int) -> str:
    """The signal that the queue of one `Run.depth` has a new entry."""
    return f"queued:{depth}"


def ended(run_id: str) -> str:
    """The signal that a run is over."""
    return f"ended:{run_id}"


def streamed(id: str) -> str:
    """The signal that a run, or a thread, has new events."""
    return f"streamed:{id}"


class Watch:
    """Remembers a signal that came while its owner was not waiting."""

    def __init__(self) -> None:
        self.rung = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        """Wait for a signal, and tell whether one came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.rung.wait()
        came = self.rung.is_set()
        self.rung.clear()
        return came


class Signals:
    """Carries signals within this process."""

    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}

    @contextmanager
    def watch(self, *keys: str) -> Iterator[Watch]:
        """Listen for some signals. Enter this before reading what they stand for."""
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
                watch.rung.set()

    def wake_all(self) -> None:
        """Wake every watcher in this process."""
        Signals.send(self, *self._watches)
