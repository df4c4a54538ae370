"""Checkpoint ids: version 6 UUIDs, which sort by time as text."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from random import Random
from time import time_ns
from uuid import UUID

from stepgraph._forking import after_fork

__all__ = ["uuid6"]

_GREGORIAN_TICKS = 0x01B21DD213814000  # 100 ns ticks from 1582-10-15 to 1970-01-01
_LAYOUT = "%08x-%04x-6%03x-%04x-%012x"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Our own generator, so that `random.seed` in a user's program cannot make ids repeat.
_random = Random()
after_fork(_random.seed)
_last_ticks = 0


def _ticks(checkpoint_id: str) -> int:
    return int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)


def _is_uuid6(checkpoint_id: str) -> bool:
    return len(checkpoint_id) == 36 and checkpoint_id[13:15] == "-6"


def _format(ticks: int, clock_seq: int, node: int) -> str:
    return _LAYOUT % (
        ticks >> 28,
        ticks >> 12 & 0xFFFF,
        ticks & 0xFFF,
        clock_seq & 0x3FFF | 0x8000,
        node,
    )


def new_checkpoint_id(step: int, after: str | None = None) -> str:
    """Return an id that sorts after `after`, even if that came from a clock ahead of ours."""
    global _last_ticks
    _last_ticks = max(time_ns() // 100 + _GREGORIAN_TICKS, _last_ticks + 1)
    fresh = _format(_last_ticks, step, _random.getrandbits(48))
    if after is not None and fresh <= after and _is_uuid6(after):
        return _format(_ticks(after) + 1, step, _random.getrandbits(48))
    return fresh


def created_at(checkpoint_id: str) -> str:
    """Return the time in an id made by `new_checkpoint_id`, in ISO 8601."""
    microseconds = (_ticks(checkpoint_id) - _GREGORIAN_TICKS) // 10
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat()


def uuid6(node: int | None = None, clock_seq: int | None = None) -> UUID:
    """Return a version 6 UUID that sorts after those this process made before."""
    fresh = new_checkpoint_id(_random.getrandbits(14) if clock_seq is None else clock_seq)
    return UUID(fresh if node is None else f"{fresh[:24]}{node:012x}")
