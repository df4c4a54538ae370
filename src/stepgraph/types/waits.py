"""Pauses that something other than a person can end: a time, or an event."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Final, Literal, TypeAlias

from stepgraph.types.values import Interrupt

When: TypeAlias = float | timedelta | datetime
WaitKind: TypeAlias = Literal["question", "sleep", "event", "unconfirmed"]

MAX_NAME_LENGTH: Final = 256


class _NoDefault:
    def __repr__(self) -> str:
        return "<no default>"


NO_DEFAULT: Final[Any] = _NoDefault()


@dataclass(slots=True, kw_only=True)
class Wait(Interrupt[Any]):
    """An interrupt that also says what the thread waits for. It can be answered like any other.

    Attributes:
        kind: `"question"` for an `interrupt` with a timeout, `"sleep"`, `"event"`, or
            `"unconfirmed"` for at-most-once work that started and has no stored result.
        due: When the wait times out, in UTC.
        event: The name of the event that it waits for.
        outcome: How it ended. This and `ended_at` are set only in a thread's history.
    """

    response_schema: dict[str, Any] | None = field(default=None)
    kind: WaitKind
    due: datetime | None = None
    event: str | None = None
    outcome: Literal["answered", "timed_out", "event"] | None = None
    ended_at: datetime | None = None


def moment_after(now: datetime, when: When, what: str) -> datetime:
    """Return the UTC time that a duration or a datetime stands for, or say why there is none."""
    if isinstance(when, bool) or not isinstance(when, int | float | timedelta | datetime):
        raise TypeError(f"{what} must be seconds, a timedelta or an aware datetime, not {when!r}.")
    try:
        if isinstance(when, datetime):
            if when.utcoffset() is None:
                raise ValueError(
                    f"{what} is the naive datetime {when.isoformat()}, which could be in any time "
                    "zone. Give it a tzinfo, such as datetime.UTC."
                )
            return when.astimezone(UTC)
        seconds = when.total_seconds() if isinstance(when, timedelta) else when
        if seconds < 0 or math.isnan(seconds):
            raise ValueError(f"{what} must not be negative or NaN, but is {when!r}.")
        return now + (when if isinstance(when, timedelta) else timedelta(seconds=when))
    except OverflowError:
        raise ValueError(f"{what} is {when!r}, which is outside the years 1 to 9999.") from None


def checked_name(name: Any, what: str) -> str:
    """Return an event's name or id, or say why it cannot be one."""
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {name!r}.")
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(
            f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, not {name[:300]!r}."
        )
    return name
