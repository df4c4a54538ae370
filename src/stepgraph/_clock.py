"""The time that waits go by. `stepgraph.testing` can replace it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Final

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)

# The last one is in force. It is global, not a context variable, so that it reaches every thread.
overrides: list[Callable[[], datetime]] = []


def now() -> datetime:
    """Return the current time, in UTC."""
    return overrides[-1]() if overrides else datetime.now(UTC)


def microseconds(moment: datetime) -> int:
    """Return a time as a database indexes it: in microseconds since 1970."""
    return (moment - _EPOCH) // timedelta(microseconds=1)
