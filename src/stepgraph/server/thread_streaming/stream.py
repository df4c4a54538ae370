"""One client's stream: where it starts, and the loop that follows the thread's events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import Final

from stepgraph._json import dumps, jsonable
from stepgraph.constants import CONF
from stepgraph.server import signals
from stepgraph.server.access import Access
from stepgraph.server.events import DONE, Cursor, Event
from stepgraph.server.records import threads
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import Page
from stepgraph.server.records.threads import OPEN, Thread
from stepgraph.server.runs.following import PING, is_signalled
from stepgraph.server.thread_streaming.subscription import Subscription
from stepgraph.server.thread_streaming.translation import (
    ProtocolEvent,
    Translation,
    earliest_turn,
    first_seq,
)

# The Python SDK opens a lifecycle stream just before it sends `run.start`, and takes the first
# ending that it reads for that of its own run. So on an idle thread such a stream waits this long
# for a new run before it replays the last one.
_NEW_RUN_SECONDS: Final = 1.0


async def event_stream(
    access: Access, thread: Thread, subscription: Subscription
) -> AsyncGenerator[bytes]:
    """Yield server-sent events until the thread is deleted."""
    server, thread_id = access.server, thread.thread_id
    reader = _Reader(access, thread_id, subscription)
    reader.cursor = max(reader.cursor, (thread.first_turn, 0))
    with server.signals.watch(signals.streamed(thread_id)) as watch:
        if subscription.since is None and (frames := await reader.start_at_latest_run()):
            yield frames
        is_quiet = False
        while True:
            while events := await server.events.after(thread_id, reader.cursor, None):
                is_quiet = False
                if frames := b"".join([await reader.read(event) for event in events]):
                    yield frames
            if is_quiet:
                yield await reader.end_if_over() or PING
                current = await server.sql.read(threads.get, thread_id)
                if current is None or current.created != thread.created:
                    return
            is_quiet = not await is_signalled(server, watch)


def _run_to_replay(query: Query, thread_id: str) -> RunRecord | None:
    """Return the thread's oldest unfinished run, or else its latest."""
    unfinished = Where().equal(thread_id=thread_id).test(OPEN)
    found = RUNS.search(query, unfinished, Page("place", 1)) or RUNS.search(
        query, Where().equal(thread_id=thread_id), Page("place DESC", 1)
    )
    return found[0] if found else None


class _Reader:
    """Translates a thread's stored events, in order, and frames those that the client wants."""

    def __init__(self, access: Access, thread_id: str, subscription: Subscription) -> None:
        self._access = access
        self._sql = access.server.sql
        self._thread_id = thread_id
        self._subscription = subscription
        self._since = subscription.since or 0
        self._translation: Translation | None = None
        # A client that opens a subagent's panel names its namespace, which may be an older run's.
        self._replays_subgraphs = subscription.since is None and any(subscription.namespaces)
        # Translation needs an attempt's events from its first, even those that are not sent again.
        self.cursor: Cursor = earliest_turn(self._since), 0

    async def start_at_latest_run(self) -> bytes:
        """Skip older runs. If the latest cannot be replayed, return frames that say how it ended.

        A page that is loaded a day after a question was asked needs those to answer it.
        """
        run = await self._sql.read(_run_to_replay, self._thread_id)
        if run and not run.is_open and set(self._subscription.channels) <= {"lifecycle", "input"}:
            await asyncio.sleep(_NEW_RUN_SECONDS)
            run = await self._sql.read(_run_to_replay, self._thread_id)
        if run is not None:
            self._skip_to(run.place)
            if run.is_open or await self._can_replay(run):
                return b""
        turn = 0 if run is None else max(run.place, run.turn)
        translation = Translation("" if run is None else run.run_id, turn, run)
        is_paused = await self._note_stored_pause(translation)
        if run is None and not is_paused:
            return b""
        frames = self._frames(translation.end(1 if run is None else run.events + 1, run))
        if run is not None and run.turn:
            self._skip_to(run.turn + 1)
        return frames

    def _skip_to(self, turn: int) -> None:
        self._since = first_seq(turn)
        if not self._replays_subgraphs:
            self.cursor = turn, 0

    async def _can_replay(self, run: RunRecord) -> bool:
        """Tell whether an ended run's events are still kept, and its state is still the latest."""
        last = run.turn, max(run.events - 1, 0)
        if not await self._access.server.events.after(self._thread_id, last, run.run_id):
            return False
        thread = await self._sql.read(threads.get, self._thread_id)
        # If it is busy, a new run has begun meanwhile and its events will follow.
        return (
            thread is None or thread.status == "busy" or thread.checkpoint_id == run.checkpoint_id
        )

    async def _note_stored_pause(self, translation: Translation) -> bool:
        """Tell the translation what the thread is waiting for, if it is paused."""
        thread = await self._sql.read(threads.get, self._thread_id)
        if thread is None or thread.status != "interrupted":
            return False
        async with self._access.graph_of_thread(thread) as graph:
            state = await graph.aget_state({CONF: {"thread_id": self._thread_id}})
        translation.note_pause((), jsonable(state.interrupts))
        return True

    async def read(self, event: Event) -> bytes:
        """Return the frames for the next stored event."""
        if self._translation is None or event.turn != self.cursor[0]:
            run = await self._sql.read(RUNS.get, run_id=event.run_id)
            self._translation = Translation(event.run_id, event.turn, run)
        self.cursor = event.turn, event.number
        if event.name == DONE:
            return await self._end(self._translation, event.number)
        return self._frames(self._translation.translate(event))

    async def end_if_over(self) -> bytes:
        """End a run whose last event was lost, as when its worker died just after finishing it."""
        translation = self._translation
        if translation is None or translation.has_ended:
            return b""
        run = await self._sql.read(RUNS.get, run_id=translation.run_id)
        if run is not None and (run.is_open or run.turn != self.cursor[0]):
            return b""
        return await self._end(translation, max(self.cursor[1], run.events if run else 0) + 1)

    async def _end(self, translation: Translation, number: int) -> bytes:
        if translation.has_ended:
            return b""
        run = await self._sql.read(RUNS.get, run_id=translation.run_id)
        # A run that was started through another route may have recorded no sign of its pause.
        if run is not None and {"values", "updates"}.isdisjoint(run.kwargs["stream_mode"]):
            await self._note_stored_pause(translation)
        return self._frames(translation.end(number, run))

    def _frames(self, events: Iterable[ProtocolEvent]) -> bytes:
        return b"".join(map(_frame, filter(self._is_wanted, events)))

    def _is_wanted(self, event: ProtocolEvent) -> bool:
        is_old = event.seq <= self._since
        return (
            (not is_old or self._replays_subgraphs)
            and self._subscription.wants_channel(event.channel)
            and self._subscription.wants_namespace(event.namespace, by_name=is_old)
        )


def _frame(event: ProtocolEvent) -> bytes:
    fields = event.seq, event.method.encode(), dumps(event.shown())
    return b"id: %d\nevent: %b\ndata: %b\n\n" % fields
