"""Crons: runs that are made on a schedule."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from time import time_ns
from typing import Any, Final
from zoneinfo import ZoneInfo

from croniter import croniter

from stepgraph.server.errors import Invalid
from stepgraph.server.records.table import Table, as_stored, as_time


@dataclass(slots=True)
class Cron:
    """A schedule, and the run request that is made as `caller` each time it is due."""

    cron_id: str
    assistant_id: str
    thread_id: str | None
    schedule: str
    timezone: str | None
    end_time: int | None
    enabled: int
    next_run: int | None
    payload: dict[str, Any]
    metadata: dict[str, Any]
    caller: dict[str, Any] | None
    created: int
    updated: int

    def next_time(self) -> int | None:
        """Return when it is next due, if ever."""
        try:
            zone = ZoneInfo(self.timezone) if self.timezone else UTC
        except (KeyError, ValueError, OSError):
            raise Invalid([(["timezone"], "expected a name such as Europe/Paris")]) from None
        try:
            now = as_time(max(time_ns(), self.next_run or 0)).astimezone(zone)
            time = as_stored(_next_after(self.schedule, now))
        except ValueError as error:
            raise Invalid([(["schedule"], f"not a cron expression that fires ({error})")]) from None
        return time if self.enabled and (self.end_time is None or time <= self.end_time) else None

    def shown(self) -> dict[str, Any]:
        """Return the cron as clients see it."""
        return {
            "cron_id": self.cron_id,
            "assistant_id": self.assistant_id,
            "thread_id": self.thread_id,
            "on_run_completed": None if self.thread_id else self.payload["on_completion"],
            "schedule": self.schedule,
            "timezone": self.timezone,
            "end_time": None if self.end_time is None else as_time(self.end_time),
            "next_run_date": self.next_run and as_time(self.next_run),
            "enabled": bool(self.enabled),
            "payload": self.payload,
            "metadata": self.metadata,
            "user_id": self.caller and self.caller["identity"],
            "created_at": as_time(self.created),
            "updated_at": as_time(self.updated),
            "now": as_time(time_ns()),
        }


def _next_after(schedule: str, now: datetime) -> datetime:
    """Return a schedule's next time.

    When the clocks go back, an hour comes twice. A schedule that names its hours fires only in the
    first of the two, and one for every hour fires in both.
    """
    times = croniter(schedule, now)
    while True:
        time = datetime.fromtimestamp(times.get_next(float), now.tzinfo)
        if not time.fold or times.expanded[1] == ["*"]:
            return time


CRONS: Final = Table("@server_crons", Cron, "cron", ["metadata"], secret=["payload", "caller"])
