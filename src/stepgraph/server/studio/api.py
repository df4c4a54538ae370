"""The routes that only the page needs. They pass the same auth as the protocol's."""

from asyncio import to_thread
from typing import Annotated

from fastapi import Depends, Query, Response

from stepgraph.server import limits
from stepgraph.server.access import Caller
from stepgraph.server.models import Id, Text
from stepgraph.server.routes.base import Json, new_router
from stepgraph.server.studio.outline import outline_of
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
