"""Tools for testing your own graphs."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Self

from stepgraph import _clock
from stepgraph.types.waits import moment_after

__all__ = ["MockClock"]


class MockClock:
    """Inside `with MockClock() as clock:`, time stands still for every wait in this process.

    Only deadlines and `sleep` use it. Node timeouts, retry delays and timestamps use real time.

    Args:
        start: An aware datetime. By default, the current time.

    Attributes:
        now: What the clock reads.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self.now = moment_after(_clock.now(), 0 if start is None else start, "start")

    def __enter__(self) -> Self:
        _clock.overrides.append(self._read)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _clock.overrides.remove(self._read)

    def _read(self) -> datetime:
        return self.now

    def advance(self, time: float | timedelta | datetime) -> None:
        """Move the clock by some seconds or a timedelta, or to an aware datetime."""
        self.now = moment_after(self.now, time, "The time given to advance()")
