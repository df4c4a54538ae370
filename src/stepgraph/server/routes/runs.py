"""Runs: starting, following and cancelling them."""

import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Body, Header, Query, Response

from stepgraph.server import limits
from stepgraph.server.access import Access, Caller
from stepgraph.server.errors import Invalid, Refusal
from stepgraph.server.models import (
    BatchedRun,
    CancelAction,
    Count,
    Id,
    Limit,
    RunCreate,
    RunsCancel,
    RunStatus,
)
from stepgraph.server.records import runs
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import Page
from stepgraph.server.routes.base import (
    EVENT_STREAM,
    FAREWELLS,
    STREAMS,
    Json,
    StreamedResponse,
    new_router,
    no_content,
    selected,
)
from stepgraph.server.runs import following
from stepgraph.server.runs.intake import accept

router = new_router("Runs")

Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=limits.ID_LENGTH,
        description="A request that repeats a key gets the run that the first one made.",
    ),
]
LastEventId = Annotated[str, Header()]
Words = Annotated[list[str], Query(max_length=100)]


def _links(run: RunRecord, rejoin: str = "") -> dict[str, str]:
    path = f"/threads/{quote(run.thread_id, safe='')}/runs/{run.run_id}"
    return {"Content-Location": path} | ({"Location": f"{path}/{rejoin}"} if rejoin else {})


async def _follow(
    caller: Access, run: RunRecord, events: AsyncGenerator[bytes] | None, cancel_on_disconnect: bool
) -> Response:
    """Answer with a run's events or, without those, with its output once it has ended."""
    media_type, rejoin = (EVENT_STREAM, "stream") if events else ("application/json", "join")
    pieces = events or following.wait_body(caller, run)
    if caller.user is not None:
        # A user may be allowed to start a run on a new thread, and not to read threads at all.
        with suppress(Refusal):
            thread = await caller.thread(run.thread_id)
            pieces = caller.while_allowed(thread, pieces, FAREWELLS[media_type])
    cancel = partial(following.cancel, caller.server, run.thread_id, [run.run_id], "interrupt")
    on_disconnect = partial(cancel, "client disconnected") if cancel_on_disconnect else None
    return StreamedResponse(pieces, media_type, _links(run, rejoin), on_disconnect)


async def _start(caller: Access, thread_id: str | None, body: RunCreate, key: Key) -> Response:
    run = await accept(caller, thread_id, body, key)
    return Json(run.shown(), headers=_links(run))


async def _wait(caller: Access, thread_id: str | None, body: RunCreate, key: Key) -> Response:
    if "stream_mode" not in body.model_fields_set:
        body.stream_mode = []
    run = await accept(caller, thread_id, body, key)
    return await _follow(caller, run, None, body.on_disconnect == "cancel")


async def _stream(caller: Access, thread_id: str | None, body: RunCreate, key: Key) -> Response:
    run = await accept(caller, thread_id, body, key)
    events = following.run_stream(caller.server, run)
    return await _follow(caller, run, events, body.on_disconnect == "cancel")


@router.post("/threads/{thread_id}/runs")
async def start_run(thread_id: Id, body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run in the background."""
    return await _start(caller, thread_id, body, key)


@router.post("/threads/{thread_id}/runs/wait")
async def wait_run(thread_id: Id, body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run and return its output."""
    return await _wait(caller, thread_id, body, key)


@router.post("/threads/{thread_id}/runs/stream", responses=STREAMS)
async def stream_run(thread_id: Id, body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run and stream it."""
    return await _stream(caller, thread_id, body, key)


@router.post("/runs")
async def start_stateless_run(body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run in the background, on a thread of its own."""
    return await _start(caller, None, body, key)


@router.post("/runs/wait")
async def wait_stateless_run(body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run on a thread of its own, and return its output."""
    return await _wait(caller, None, body, key)


@router.post("/runs/stream", responses=STREAMS)
async def stream_stateless_run(body: RunCreate, caller: Caller, key: Key = None) -> Response:
    """Start a run on a thread of its own, and stream it."""
    return await _stream(caller, None, body, key)


@router.post("/runs/batch")
async def start_runs(
    body: Annotated[list[BatchedRun], Body(max_length=limits.PAGE_SIZE)],
    caller: Caller,
    key: Key = None,
) -> Response:
    """Start several runs, in order. If one is refused, `accepted` lists those before it."""
    accepted: list[dict[str, Any]] = []
    for place, each in enumerate(body):
        try:
            run = await accept(caller, each.thread_id, each, key and f"{key}\n{place}")
        except Refusal as refusal:
            refusal.body |= {"detail": f"Run {place}: {refusal}", "accepted": accepted}
            raise
        accepted.append(run.shown())
    return Json(accepted)


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    thread_id: Id,
    caller: Caller,
    limit: Limit = 10,
    offset: Count = 0,
    status: RunStatus | None = None,
    select: Words = [],  # noqa: B006
) -> Response:
    """List a thread's runs, newest first."""
    await caller.thread(thread_id)
    where, page = (
        Where().equal(thread_id=thread_id, status=status),
        Page("place DESC", limit, offset),
    )
    found = await caller.server.sql.read(RUNS.search, where, page)
    return Json([selected(run.shown(), select) for run in found])


@router.get("/threads/{thread_id}/runs/{run_id}")
async def read_run(thread_id: Id, run_id: Id, caller: Caller) -> Response:
    """Read a run."""
    return Json((await caller.run(thread_id, run_id)).shown())


@router.delete("/threads/{thread_id}/runs/{run_id}", status_code=204)
async def delete_run(thread_id: Id, run_id: Id, caller: Caller) -> Response:
    """Delete the record of a run that has ended. Its checkpoints stay."""
    if (await caller.run(thread_id, run_id, "delete")).is_open:
        raise Refusal(409, f"Run {run_id!r} has not ended. Cancel it first.")
    await caller.server.sql.write(RUNS.delete, run_id=run_id)
    return no_content()


async def _joined(caller: Access, thread_id: str, run_id: str, may_cancel: bool) -> RunRecord:
    if may_cancel:
        return await caller.run(thread_id, run_id, "update", {"action": "interrupt"})
    return await caller.run(thread_id, run_id)


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(
    thread_id: Id, run_id: Id, caller: Caller, cancel_on_disconnect: bool = False
) -> Response:
    """Wait for a run and return its output."""
    run = await _joined(caller, thread_id, run_id, cancel_on_disconnect)
    return await _follow(caller, run, None, cancel_on_disconnect)


@router.get("/threads/{thread_id}/runs/{run_id}/stream", responses=STREAMS)
async def join_stream(
    thread_id: Id,
    run_id: Id,
    caller: Caller,
    cancel_on_disconnect: bool = False,
    stream_mode: Words = [],  # noqa: B006
    namespace: Words = [],  # noqa: B006
    last_event_id: LastEventId = "",
) -> Response:
    """Stream a run from its start, or from after `Last-Event-ID`.

    Each `namespace` selects one conversation: the main agent's, which is empty, or a subagent's.
    """
    run = await _joined(caller, thread_id, run_id, cancel_on_disconnect)
    # The JavaScript client sends a list as JSON in one parameter.
    modes = re.findall(r"[\w-]+", " ".join(stream_mode))
    events = following.run_stream(caller.server, run, last_event_id, modes, namespace)
    return await _follow(caller, run, events, cancel_on_disconnect)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(
    thread_id: Id,
    run_id: Id,
    caller: Caller,
    wait: bool = False,
    action: CancelAction = "interrupt",
) -> Response:
    """Stop a run. `rollback` also deletes it, and puts its thread back as it was."""
    run = await caller.run(thread_id, run_id, "update", {"action": action})
    if action == "rollback" and not run.is_open:
        raise Refusal(409, f"Run {run_id!r} has ended, so it cannot be rolled back.")
    await following.cancel(caller.server, thread_id, [run_id], action, "cancelled by a client")
    if wait:
        await following.until_ended(caller.server, run_id)
    return no_content()


@router.post("/runs/cancel", status_code=204)
async def cancel_runs(
    body: RunsCancel, caller: Caller, action: CancelAction = "interrupt"
) -> Response:
    """Stop several runs, of those that the caller may."""
    if not (body.thread_id or body.run_ids or body.status):
        raise Invalid([(["status"], "give status, thread_id or run_ids")])
    status = None if body.status == "all" else body.status
    where = Where().equal(thread_id=body.thread_id, status=status).among("run_id", body.run_ids)
    if body.thread_id:
        await caller.thread(body.thread_id, "update", {"action": action})
    found = sorted(
        await caller.server.sql.read(runs.unfinished, where), key=attrgetter("thread_id")
    )
    for thread_id, group in groupby(found, attrgetter("thread_id")):
        with suppress(Refusal):
            await caller.thread(thread_id, "update", {"action": action})
            run_ids = [each.run_id for each in group]
            await following.cancel(
                caller.server, thread_id, run_ids, action, "cancelled by a client"
            )
    return no_content()
