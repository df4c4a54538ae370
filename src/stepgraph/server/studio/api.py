"""The routes that only the page needs. They pass the same auth as the protocol's."""

from asyncio import to_thread
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Query, Response

from stepgraph._json import checkpoint_of
from stepgraph.analysis import check
from stepgraph.server import limits
from stepgraph.server.access import Caller
from stepgraph.server.errors import Refusal
from stepgraph.server.models import Body, Id, Ids, StateEdit, Text
from stepgraph.server.routes.base import Json, new_router
from stepgraph.server.routes.state import apply_edits, refuse_if_busy
from stepgraph.server.studio.outline import outline_of
from stepgraph.server.studio.previews import preview_of
from stepgraph.server.studio.steps import Steps

api_router = new_router("Studio")


async def _steps(thread_id: Id, caller: Caller, namespace: Text = "") -> Steps:
    await caller.thread(thread_id)
    return Steps(caller.server.saver, thread_id, namespace)


History = Annotated[Steps, Depends(_steps)]


@api_router.get("/studio/api/assistants/{assistant_id}/outline")
async def read_outline(assistant_id: Id, caller: Caller) -> Response:
    """Read a graph's nodes and edges, with each subgraph inside its node."""
    async with caller.graph_of_assistant(await caller.assistant(assistant_id)) as graph:
        return Json(await to_thread(outline_of, graph))


@api_router.get("/studio/api/assistants/{assistant_id}/check")
async def read_findings(assistant_id: Id, caller: Caller) -> Response:
    """List the mistakes that can be found in a graph without running it."""
    async with caller.graph_of_assistant(await caller.assistant(assistant_id)) as graph:
        return Json(await to_thread(check, graph))


class PreviewsRead(Body):
    """The threads to describe."""

    ids: Ids


@api_router.post("/studio/api/threads/previews")
async def read_previews(body: PreviewsRead, caller: Caller) -> Response:
    """Read each thread's graph, a line of its state and its questions. Unknown ids are skipped."""
    previews = {}
    for thread_id in body.ids:
        with suppress(Refusal):
            previews[thread_id] = await preview_of(caller, await caller.thread(thread_id))
    return Json(previews)


@api_router.get("/studio/api/threads/{thread_id}/steps")
async def list_steps(
    steps: History,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_SIZE)] = 100,
) -> Response:
    """List the checkpoints of all branches, newest first, with their tasks' durations."""
    return Json(await to_thread(steps.page, before, limit))


@api_router.get("/studio/api/threads/{thread_id}/branch")
async def read_branch(steps: History, checkpoint: Id | None = None, turn: bool = True) -> Response:
    """List a checkpoint after its nearest ancestors: with `turn`, those since the last input."""
    return Json(await to_thread(steps.branch, checkpoint, to_input=turn))


@api_router.get("/studio/api/threads/{thread_id}/diff")
async def read_diff(steps: History, after: Id, before: Id | None = None) -> Response:
    """List what differs between two checkpoints. `before` is by default the other's parent."""
    return Json(await to_thread(steps.diff, before, after))


@api_router.get("/studio/api/threads/{thread_id}/blame")
async def read_blame(steps: History, checkpoint: Id | None = None) -> Response:
    """Name the step that last changed each key of a state, and each item of its lists."""
    return Json(await to_thread(steps.blame, checkpoint))


class Fork(Body):
    """An edit of the state at a checkpoint. By default, it is made as the nodes that led there."""

    checkpoint_id: Id
    values: Any = None
    as_node: Text | None = None


@api_router.post("/studio/api/threads/{thread_id}/fork")
async def fork(thread_id: Id, body: Fork, caller: Caller) -> Response:
    """Save an edit as a child of a checkpoint, from which each of the step's branches goes on."""
    thread = await caller.thread(thread_id, "update")
    refuse_if_busy(thread)
    steps = Steps(caller.server.saver, thread_id, "")
    writers = await to_thread(steps.edit_nodes, body.checkpoint_id)
    async with caller.graph_of_thread(thread) as graph:
        known = [name for name in writers if name in graph.nodes]
    first, *others = [body.as_node] if body.as_node or not known else known
    edits = [StateEdit(values=body.values, as_node=first), *(StateEdit(as_node=n) for n in others)]
    written = await apply_edits(caller, thread, {"checkpoint_id": body.checkpoint_id}, [edits])
    return Json(checkpoint_of(written))
