"""Reports runs to the clients that wait for them or stream them, from any process."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Collection, Sequence
from typing import Any, Final

from stepgraph._json import dumps
from stepgraph.constants import CONF, ERROR, INTERRUPT, NS_SEP
from stepgraph.server import signals
from stepgraph.server.access import Access
from stepgraph.server.events import DONE, Cursor, Event
from stepgraph.server.graphs import field_names
from stepgraph.server.records import runs, threads
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.services import Server

# An idle connection gets a heartbeat this often. The run is also reread, as signals can be lost.
_HEARTBEAT_SECONDS: Final = 5
PING: Final = b": ping\n\n"
_ALWAYS: Final = ("metadata", "gap")


class ShuttingDown(Exception):
    """This process is stopping. The client should reconnect, and will find the run going on."""


async def is_signalled(server: Server, watch: signals.Watch) -> bool:
    """Wait for a signal, and tell whether it came before the next heartbeat was due."""
    if server.is_drained:
        raise ShuttingDown
    return await watch.wait(_HEARTBEAT_SECONDS)


async def until_ended(
    server: Server, run_id: str, *, until_heartbeat: bool = False
) -> RunRecord | None:
    """Return a run once it has ended, or when a heartbeat is due. `None` if it was deleted."""
    with server.signals.watch(signals.ended(run_id)) as watch:
        while (run := await server.sql.read(RUNS.get, run_id=run_id)) and run.is_open:
            if not await is_signalled(server, watch) and until_heartbeat:
                break
    return run


async def cancel(
    server: Server, thread_id: str, run_ids: Sequence[str], action: str, reason: str
) -> None:
    """Ask some of a thread's runs to stop."""
    if action == "rollback":
        server.require_of_saver("adelete_for_runs", "a rollback")
    await server.sql.write(runs.cancel, thread_id, run_ids, action, reason)
    server.signals.send(signals.CANCELLED, *map(signals.ended, run_ids))


async def output_of(access: Access, run: RunRecord | None) -> Any:
    """Return what `invoke` would have for a run that has ended, or its error."""
    if run is None:
        return {ERROR: {"error": "RunDeleted", "message": "The run was rolled back or deleted."}}
    if run.error is not None:
        return {ERROR: run.shown_error}
    server, place = access.server, {"thread_id": run.thread_id}
    async with server.graphs.open(run.graph_id, "threads.read", access.user, run.kwargs) as graph:
        state = await graph.aget_state({CONF: place})
        if run.checkpoint_id not in (None, state.config[CONF].get("checkpoint_id")):
            state = await graph.aget_state({CONF: place | {"checkpoint_id": run.checkpoint_id}})
        keys = field_names(getattr(getattr(graph, "builder", None), "output_schema", None))
    output = state.values
    if keys and isinstance(output, dict):
        output = {key: value for key, value in output.items() if key in keys}
    if state.interrupts:
        return (output if isinstance(output, dict) else {}) | {INTERRUPT: state.interrupts}
    return output


async def wait_body(access: Access, run: RunRecord) -> AsyncGenerator[bytes]:
    """Yield blank lines, which keep the connection open, and then the run's output."""
    while (
        current := await until_ended(access.server, run.run_id, until_heartbeat=True)
    ) and current.is_open:
        yield b"\n"
    yield dumps(await output_of(access, current))


def _frame(name: str, data: bytes, event: Event | None = None) -> bytes:
    identity = b"" if event is None else b"id: %d-%d\n" % event[:2]
    return b"event: %b\ndata: %b\n%b\n" % (name.encode(errors="replace"), data, identity)


def _gap(reason: str) -> bytes:
    return _frame("gap", dumps({"reason": reason}))


def _cursor(last_event_id: str) -> Cursor | None:
    found = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", last_event_id)
    return (int(found[1]), int(found[2])) if found else None


def _means_start(last_event_id: str) -> bool:
    return last_event_id in ("-", "-1", "0", "0-0")


def _skips(cursor: Cursor, event: Event) -> bool:
    return event.number != (cursor[1] + 1 if event.turn == cursor[0] else 1)


def _is_wanted(name: str, modes: Collection[str], conversations: Collection[str]) -> bool:
    mode, *namespace = name.split(NS_SEP)
    # An event belongs to the innermost subagent above it, which is a graph run by a `tools` node.
    while namespace and not namespace[-1].startswith("tools:"):
        namespace.pop()
    if conversations and mode not in _ALWAYS and NS_SEP.join(namespace) not in conversations:
        return False
    mode = "messages-tuple" if mode == "messages" else mode.partition("/")[0]
    return not modes or mode in modes or mode in _ALWAYS


async def run_stream(
    server: Server,
    run: RunRecord,
    last_event_id: str = "",
    modes: Collection[str] = (),
    conversations: Collection[str] = (),
) -> AsyncGenerator[bytes]:
    """Yield a run's events from its first, or after `last_event_id`, and then `end` or `error`."""
    start, run_id = (run.place, 0), run.run_id
    cursor = _cursor(last_event_id) or start
    if last_event_id and not _means_start(last_event_id) and not run.place < cursor[0] <= run.turn:
        yield _gap("unknown_id")
        cursor = start
    current: RunRecord | None = run
    with server.signals.watch(signals.streamed(run_id), signals.ended(run_id)) as watch:
        while True:
            more_expected = False
            while events := await server.events.after(run.thread_id, cursor, run_id):
                frames = []
                for event in events:
                    # An attempt that was cut short may have lost its last events.
                    if _skips(cursor, event) or cursor[0] not in (run.place, event.turn):
                        frames.append(_gap("expired"))
                    if event.name != DONE and _is_wanted(event.name, modes, conversations):
                        frames.append(_frame(event.name, event.data, event))
                    cursor, more_expected = event[:2], event.name != DONE
                yield b"".join(frames)
            if current is None or not current.is_open:
                break
            if not more_expected:
                current = await server.sql.read(RUNS.get, run_id=run_id)
            if current is not None and current.is_open and not await is_signalled(server, watch):
                yield PING
    if current is not None and cursor < (current.turn, current.events):
        yield _gap("expired")
    error = current and current.shown_error
    yield _frame("error", dumps(error)) if error else _frame("end", b"null")


async def thread_stream(
    access: Access, thread_id: str, cursor: Cursor, modes: Collection[str]
) -> AsyncGenerator[bytes]:
    """Yield the events of a thread's runs that follow `cursor`, until the thread is deleted."""
    server = access.server
    with server.signals.watch(signals.streamed(thread_id)) as watch:
        while True:
            while events := await server.events.after(thread_id, cursor, None):
                frames = []
                for event in events:
                    frames += [_gap("expired")] if _skips(cursor, event) else []
                    frames += await _thread_frames(access, thread_id, event, modes)
                    cursor = event[:2]
                yield b"".join(frames)
            if not await is_signalled(server, watch):
                if await server.sql.read(threads.get, thread_id) is None:
                    return
                yield PING


async def thread_cursor(server: Server, thread_id: str, last_event_id: str) -> Cursor:
    """Return where a thread's stream starts: by default, with what happens next."""
    if _means_start(last_event_id):
        return 0, 0
    return _cursor(last_event_id) or await server.events.latest(thread_id)


async def _thread_frames(
    access: Access, thread_id: str, event: Event, modes: Collection[str]
) -> list[bytes]:
    marks_runs = "run_modes" in modes or "lifecycle" in modes
    if event.name != DONE:
        is_shown = marks_runs if event.name == "metadata" else "run_modes" in modes
        return [_frame(event.name, event.data, event)] if is_shown else []
    frames = [_frame("error", event.data)] if marks_runs and event.data != b"null" else []
    if "state_update" in modes:
        async with access.graph_of_thread(await access.thread(thread_id)) as graph:
            state = await graph.aget_state({CONF: {"thread_id": thread_id}})
        frames.append(_frame("state_update", dumps(state), None if marks_runs else event))
    if marks_runs:
        done = dumps({"status": "run_done", "run_id": event.run_id})
        frames.append(_frame("metadata", done, event))
    return frames
