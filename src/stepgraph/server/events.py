"""The buffer of recent stream events. A run only appends to it, so no reader can slow it down."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict
from operator import attrgetter
from time import monotonic
from typing import Final, NamedTuple, Protocol, TypeAlias

from stepgraph.server import limits
from stepgraph.server.signals import Signals, streamed

Cursor: TypeAlias = tuple[int, int]  # `Event.turn`, `Event.number`

DONE: Final = "done"  # Follows the end of a run. Its data is for the thread's stream.

# Upper bounds for what an event, and the list of an attempt's events, take in memory besides data.
_OVERHEAD: Final = 256
_ATTEMPT_OVERHEAD: Final = 1024


class Event(NamedTuple):
    """One server-sent event. Those of one attempt at a run have its `turn` and count from 1."""

    turn: int
    number: int
    run_id: str
    name: str
    data: bytes


class Events(Protocol):
    """Keeps events for `limits.EVENT_SECONDS`."""

    async def add(self, thread_id: str, event: Event) -> None:
        """Append an event, and signal its run and thread once it can be read."""

    async def flush(self) -> None:
        """Wait until all that was added can be read."""

    async def after(self, thread_id: str, cursor: Cursor, run_id: str | None) -> list[Event]:
        """Return the next events of a thread or of one run, to about `EVENT_BYTES_PER_READ`."""

    async def latest(self, thread_id: str) -> Cursor:
        """Return the cursor of a thread's last event."""

    async def forget(self, thread_id: str) -> None:
        """Drop a thread's events."""

    async def expire(self) -> None:
        """Drop old events."""


def _size(event: Event) -> int:
    return len(event.data) + len(event.name) + _OVERHEAD


class _Attempt:
    """The events of one attempt at a run, without the first `dropped` of them."""

    def __init__(self, thread_id: str, first: Event) -> None:
        self.thread_id = thread_id
        self.turn = first.turn
        self.run_id = first.run_id
        self.events: list[Event] = []
        self.dropped = first.number - 1
        self.size = 0
        self.used = 0.0


class MemoryEvents:
    """`Events` for a single process, in bounded memory: the oldest are evicted first."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._threads: dict[str, list[_Attempt]] = {}
        self._by_use: OrderedDict[_Attempt, None] = OrderedDict()
        self._size = 0

    async def add(self, thread_id: str, event: Event) -> None:
        attempts = self._threads.setdefault(thread_id, [])
        if not attempts or attempts[-1].turn != event.turn:
            attempts.append(_Attempt(thread_id, event))
            self._grow(attempts[-1], _ATTEMPT_OVERHEAD)
        attempt = attempts[-1]
        attempt.events.append(event)
        attempt.used = monotonic()
        self._by_use[attempt] = None
        self._by_use.move_to_end(attempt)
        self._grow(attempt, _size(event))
        if attempt.size > limits.EVENT_BYTES_PER_RUN:
            self._trim(attempt)
        while self._size > limits.EVENT_BYTES:
            self._drop(next(iter(self._by_use)))
        self._signals.send(streamed(event.run_id), streamed(thread_id))

    def _grow(self, attempt: _Attempt, size: int) -> None:
        attempt.size += size
        self._size += size

    def _trim(self, attempt: _Attempt) -> None:
        """Evict a quarter of the run's limit at once, so that appending stays cheap."""
        count = 0
        while attempt.size > limits.EVENT_BYTES_PER_RUN * 0.75 and count < len(attempt.events) - 1:
            self._grow(attempt, -_size(attempt.events[count]))
            count += 1
        del attempt.events[:count]
        attempt.dropped += count

    def _drop(self, attempt: _Attempt) -> None:
        self._size -= attempt.size
        del self._by_use[attempt]
        self._threads[attempt.thread_id].remove(attempt)
        if not self._threads[attempt.thread_id]:
            del self._threads[attempt.thread_id]

    async def flush(self) -> None:
        pass

    async def after(self, thread_id: str, cursor: Cursor, run_id: str | None) -> list[Event]:
        (turn, number), attempts = cursor, self._threads.get(thread_id, [])
        found: list[Event] = []
        room = limits.EVENT_BYTES_PER_READ
        for attempt in attempts[bisect_left(attempts, turn, key=attrgetter("turn")) :]:
            if run_id not in (None, attempt.run_id):
                continue
            start = max(number - attempt.dropped, 0) if attempt.turn == turn else 0
            for place in range(start, len(attempt.events)):
                found.append(attempt.events[place])
                room -= _size(found[-1])
                if room < 0:
                    return found
        return found

    async def latest(self, thread_id: str) -> Cursor:
        attempts = self._threads.get(thread_id)
        return attempts[-1].events[-1][:2] if attempts else (0, 0)

    async def forget(self, thread_id: str) -> None:
        for attempt in list(self._threads.get(thread_id, ())):
            self._drop(attempt)

    async def expire(self) -> None:
        too_old = monotonic() - limits.EVENT_SECONDS
        while self._by_use and (oldest := next(iter(self._by_use))).used < too_old:
            self._drop(oldest)
