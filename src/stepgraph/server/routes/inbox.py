"""Events for a thread's `wait_for_event` calls."""

import asyncio
from typing import Any

from fastapi import Response

from stepgraph.checkpoint._serving import ServedThreads, StoredEvent, store_event
from stepgraph.server.access import Caller
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.models import Body, Id
from stepgraph.server.records import threads
from stepgraph.server.records.sql import Query
from stepgraph.server.routes.base import Json, new_router

router = new_router("Threads")


class EventCreate(Body):
    """An event. If it has an `id` that the thread has had before, it is not stored again."""

    name: str
    payload: Any = None
    id: str | None = None


@router.post("/threads/{thread_id}/events")
async def send_event(thread_id: Id, body: EventCreate, caller: Caller) -> Response:
    """Store an event for the thread. If the thread waits for it, a run follows by itself."""
    thread, server = await caller.thread(thread_id, "update"), caller.server
    seal = ServedThreads(server.saver).seal_event
    try:
        event = await asyncio.to_thread(seal, body.name, body.payload, body.id)
    except ValueError as error:
        raise Refusal(422, str(error)) from None
    return Json({"id": event.id, "stored": await server.sql.write(_store, thread, event)})


def _store(query: Query, thread: threads.Thread, event: StoredEvent) -> bool:
    # The thread may have been deleted since it was authorized, and its id taken by someone else.
    row = threads.lock(query, thread.thread_id)
    if row is None or row.created != thread.created:
        raise not_found("thread", thread.thread_id)
    return store_event(query, thread.thread_id, event)
