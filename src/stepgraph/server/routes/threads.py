"""Routes for threads: creating, finding, copying and deleting them."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Final, Literal
from uuid import uuid4

from fastapi import Header, Query, Response

from stepgraph._json import jsonable
from stepgraph.constants import CONF
from stepgraph.server import background, limits
from stepgraph.server.access import Access, Caller, allows
from stepgraph.server.errors import Refusal, is_outage
from stepgraph.server.logs import about, logger
from stepgraph.server.models import Id, ThreadCreate, ThreadSearch, ThreadsPrune, ThreadUpdate
from stepgraph.server.records import threads
from stepgraph.server.records.sql import AnyOf, Where, contains
from stepgraph.server.records.table import Page, as_stored
from stepgraph.server.records.threads import Lifetime, Thread
from stepgraph.server.routes.base import (
    EVENT_STREAM,
    FAREWELLS,
    STREAMS,
    Json,
    StreamedResponse,
    new_router,
    no_content,
    page_of,
    selected,
)
from stepgraph.server.routes.state import apply_edits, refuse_if_busy
from stepgraph.server.runs import following, waking
from stepgraph.server.services import Server

router = new_router("Threads")

_StreamModes = Annotated[list[Literal["run_modes", "lifecycle", "state_update"]], Query()]
_FROM_STATE: Final = {"values", "interrupts"}
_PATH_STEP: Final = re.compile(r"\[(-?[0-9]{1,9})\]|([^.\[\]]+)")


@contextmanager
def _skip_if_unreadable(thread: Thread) -> Iterator[None]:
    """Log an error that concerns only this thread, so that a search can still list the others."""
    try:
        yield
    except Refusal:
        pass
    except Exception as error:
        if is_outage(error):
            raise
        facts = about(thread_id=thread.thread_id, error=f"{type(error).__name__}: {error}")
        logger.warning("a thread cannot be read", extra=facts)


async def _as_json(caller: Access, thread: Thread, with_state: bool = True) -> dict[str, Any]:
    shown = thread.shown()
    shown |= {"config": {}, "context": {}, "values": None, "interrupts": {}}
    if with_state and thread.checkpoint_id is not None:
        # A thread whose graph is not served, or that cannot be read, can be listed and deleted.
        with _skip_if_unreadable(thread):
            async with caller.graph_of_thread(thread) as graph:
                state = await graph.aget_state({CONF: {"thread_id": thread.thread_id}})
            shown["values"] = state.values
            shown["interrupts"] = {
                each.id: each.interrupts for each in state.tasks if each.interrupts
            }
            shown["metadata"] = {"graph_id": await caller.graph_name(thread)} | thread.metadata
    return shown


def _lifetime(body: ThreadUpdate, server: Server) -> Lifetime | None:
    if body.ttl and body.ttl.strategy == "keep_latest":
        server.require_of_saver("aprune", "keep_latest")
    return body.lifetime()


@router.post("/threads")
async def create_thread(body: ThreadCreate, caller: Caller) -> Response:
    """Create a thread."""
    thread_id, server = body.thread_id or str(uuid4()), caller.server
    value = body.model_dump(include={"metadata", "if_exists", "ttl"})
    value["thread_id"] = thread_id
    filters = await caller.authorize("threads", "create", value)
    row = threads.new_row(
        thread_id, value["metadata"], _lifetime(body, server) or server.default_lifetime
    )
    is_taken = body.thread_id and await server.find_thread(thread_id)
    is_new = not is_taken and await server.sql.write(threads.create, row)
    if not is_new and body.if_exists == "do_nothing":
        filters += await caller.authorize_record("threads", thread_id, "read", None)
    thread = await server.sql.read(threads.get, thread_id)
    may_reuse = thread and body.if_exists == "do_nothing" and allows(filters, thread.metadata)
    if thread is None or not (is_new or may_reuse):
        raise Refusal(409, f"Thread {thread_id!r} exists already.")
    if is_new and body.supersteps:
        try:
            await apply_edits(caller, thread, {}, [step.updates for step in body.supersteps])
        except Exception:
            await background.delete_thread(server, thread_id)
            raise
        thread = await server.sql.read(threads.get, thread_id) or thread
    return Json(await _as_json(caller, thread))


async def _search_conditions(body: ThreadSearch, caller: Access) -> Where:
    value = body.model_dump(include={"metadata", "values", "status", "limit", "offset", "ids"})
    filters = await caller.authorize("threads", "search", value)
    await caller.server.find_all_threads()
    where = Where().test("stateless = 0").equal(status=body.status).among("thread_id", body.ids)
    for test, time in (
        ("created >= ?", body.created_after),
        ("created < ?", body.created_before),
        ("state_updated >= ?", body.state_updated_after),
        ("state_updated < ?", body.state_updated_before),
    ):
        if time is not None:
            where.test(test, as_stored(time))
    if body.metadata_any:
        where.metadata(AnyOf([[each] for each in body.metadata_any]))
    return where.metadata(value["metadata"], *filters).metadata_lacks(*body.exclude_metadata)


async def _matching_values(body: ThreadSearch, caller: Access) -> AsyncIterator[dict[str, Any]]:
    """Yield the matches of a search by values, which has to read each candidate's state."""
    where = await _search_conditions(body, caller)
    page = Page(page_of(body, "thread_id").order, limits.PAGE_SIZE)
    while found := await caller.server.sql.read(threads.search, where, page):
        for thread in found:
            shown = await _as_json(caller, thread)
            if contains(jsonable(shown["values"]), body.values):
                yield shown
        page = page._replace(offset=page.offset + page.limit)


@router.post("/threads/search")
async def search_threads(body: ThreadSearch, caller: Caller) -> Response:
    """Find threads. No checkpoint is read if `select` leaves out `values` and `interrupts`."""
    matches: list[dict[str, Any]] = []
    if body.values:
        skip = body.offset
        async for shown in _matching_values(body, caller):
            matches += [] if (skip := skip - 1) >= 0 else [shown]
            if len(matches) == body.limit:
                break
    else:
        where, page = await _search_conditions(body, caller), page_of(body, "thread_id")
        used = {
            *(body.select or _FROM_STATE),
            *(re.split(r"[.\[]", p)[0] for p in body.extract.values()),
        }
        for thread in await caller.server.sql.read(threads.search, where, page):
            matches.append(await _as_json(caller, thread, bool(used & _FROM_STATE)))
    return Json([selected(each, body.select) | _extracted(each, body.extract) for each in matches])


def _extracted(shown: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    if not paths:
        return {}
    plain = jsonable(shown)
    return {"extracted": {name: _at_path(plain, path) for name, path in paths.items()}}


def _at_path(value: Any, path: str) -> Any:
    for index, key in _PATH_STEP.findall(path):
        if key and isinstance(value, dict):
            value = value.get(key)
        elif index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        else:
            return None
    return value


@router.post("/threads/count")
async def count_threads(body: ThreadSearch, caller: Caller) -> Response:
    """Count threads."""
    if body.values:
        return Json(sum([1 async for _ in _matching_values(body, caller)]))
    return Json(await caller.server.sql.read(threads.count, await _search_conditions(body, caller)))


@router.post("/threads/prune")
async def prune_threads(body: ThreadsPrune, caller: Caller) -> Response:
    """Delete threads, or all but their latest checkpoints. Unknown ids are skipped."""
    found = []
    for thread_id in dict.fromkeys(body.thread_ids):
        try:
            found.append(await caller.thread(thread_id, "delete"))
        except Refusal as refusal:
            if refusal.status != 404:
                raise
    if body.strategy == "delete":
        for thread in found:
            await background.delete_thread(caller.server, thread.thread_id)
    else:
        for thread in found:
            refuse_if_busy(thread)
        caller.server.require_of_saver("aprune", "keep_latest")
        await caller.server.checkpointer.aprune([thread.thread_id for thread in found])
    return Json({"pruned_count": len(found)})


@router.get("/threads/{thread_id}")
async def read_thread(thread_id: Id, caller: Caller, include: Literal["", "ttl"] = "") -> Response:
    """Read a thread, with its values and open interrupts."""
    thread = await caller.thread(thread_id)
    ttl = thread.shown_ttl() if include else None
    return Json(await _as_json(caller, thread) | ({"ttl": ttl} if ttl else {}))


@router.patch("/threads/{thread_id}", responses={204: {"description": "With return=minimal"}})
async def update_thread(
    thread_id: Id, body: ThreadUpdate, caller: Caller, prefer: Annotated[str, Header()] = ""
) -> Response:
    """Add to a thread's metadata."""
    value: dict[str, Any] = {"metadata": body.metadata}
    thread = await caller.thread(thread_id, "update", value)
    await caller.server.sql.write(
        threads.amend, thread_id, value["metadata"], _lifetime(body, caller.server)
    )
    if "return=minimal" in prefer:
        return no_content()
    amended = await caller.server.sql.read(threads.get, thread_id)
    return Json(await _as_json(caller, amended or thread))


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(
    thread_id: Id, caller: Caller, sync_checkpoint_delete: bool = True
) -> Response:
    """Stop a thread's runs, and delete it with its checkpoints, runs and crons, never deferred."""
    await caller.thread(thread_id, "delete")
    await background.delete_thread(caller.server, thread_id)
    return no_content()


@router.post("/threads/{thread_id}/copy")
async def copy_thread(thread_id: Id, caller: Caller) -> Response:
    """Copy a thread with its whole history."""
    source, copy_id, server = await caller.thread(thread_id), str(uuid4()), caller.server
    value: dict[str, Any] = {"thread_id": copy_id, "metadata": dict(source.metadata)}
    await caller.authorize("threads", "create", value)
    row = threads.new_row(copy_id, value["metadata"], server.default_lifetime)
    row.graph_id = source.graph_id
    await server.sql.write(threads.create, row)
    await waking.copy_wait(caller, thread_id, copy_id)
    await server.checkpointer.acopy_thread(thread_id, copy_id)
    return Json(await _as_json(caller, await caller.thread(copy_id)))


@router.get("/threads/{thread_id}/stream", responses=STREAMS)
async def stream_thread(
    thread_id: Id,
    caller: Caller,
    stream_mode: _StreamModes = [],  # noqa: B006
    stream_modes: _StreamModes = [],  # noqa: B006
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """Stream the events of all of a thread's runs, from now on."""
    thread = await caller.thread(thread_id)
    cursor = await following.thread_cursor(caller.server, thread_id, last_event_id)
    cursor = max(cursor, (thread.first_turn, 0))
    modes = stream_modes or stream_mode or ["run_modes"]
    events = following.thread_stream(caller, thread_id, cursor, modes)
    return StreamedResponse(
        caller.while_allowed(thread, events, FAREWELLS[EVENT_STREAM]), EVENT_STREAM
    )
