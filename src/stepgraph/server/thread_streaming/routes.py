"""The protocol's two routes."""

from fastapi import Response

from stepgraph._json import dumps
from stepgraph.server.access import Caller
from stepgraph.server.models import Id
from stepgraph.server.routes.base import EVENT_STREAM, STREAMS, Json, StreamedResponse, new_router
from stepgraph.server.thread_streaming.commands import ProtocolCommand, execute
from stepgraph.server.thread_streaming.stream import event_stream
from stepgraph.server.thread_streaming.subscription import Subscription

# With this tag, `http.disable_runs` removes these routes, as `disable_threads` does by their path.
router = new_router("Runs")

_LOST = {"error": "permission_denied", "message": "The thread is gone, or no longer yours."}
_FAREWELL = b"event: error\ndata: %b\n\n" % dumps({"type": "error", "id": None, **_LOST})


@router.post("/threads/{thread_id}/commands")
async def send_command(thread_id: Id, body: ProtocolCommand, caller: Caller) -> Response:
    """Start a run with `run.start`, or answer interrupts with `input.respond`."""
    return Json(await execute(caller, thread_id, body))


@router.post("/threads/{thread_id}/stream/events", responses=STREAMS)
async def stream_events(thread_id: Id, body: Subscription, caller: Caller) -> Response:
    """Stream the thread's current or latest run from its start, and then all later runs."""
    thread = await caller.thread(thread_id)
    events = event_stream(caller, thread, body)
    return StreamedResponse(caller.while_allowed(thread, events, _FAREWELL), EVENT_STREAM)
