"""A thread's state and history."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Query, Response
from langchain_core.runnables import RunnableConfig

from stepgraph._json import checkpoint_of, jsonable
from stepgraph.constants import CONF
from stepgraph.errors import CheckpointNotFoundError, StorageError, ThreadConflictError
from stepgraph.server.access import Access, Caller
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.graphs import user_keys
from stepgraph.server.models import (
    HistoryRead,
    Id,
    Limit,
    StateEdit,
    StateRead,
    StateUpdate,
)
from stepgraph.server.records.threads import Thread
from stepgraph.server.routes.arrays import JsonArray
from stepgraph.server.routes.base import Json, new_router, selected
from stepgraph.server.runs import inputs
from stepgraph.types import StateSnapshot
from stepgraph.types import StateUpdate as Edit

router = new_router("State")

Select = Annotated[list[str], Query(max_length=100)]


def _config(thread: Thread, place: dict[str, Any]) -> RunnableConfig:
    return {CONF: {"thread_id": thread.thread_id, **place}}


def _shown(state: StateSnapshot, select: Sequence[str]) -> Any:
    if not select:
        return state
    whole: dict[str, Any] = jsonable(state)
    keys = {name.removeprefix("values.") for name in select if name.startswith("values.")}
    if keys and "values" not in select and isinstance(whole["values"], dict):
        whole["values"] = {key: value for key, value in whole["values"].items() if key in keys}
    return selected(whole, ["values" if name.startswith("values.") else name for name in select])


@contextmanager
def _unknown_subgraph_as_404(place: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not place.get("checkpoint_ns"):
            raise
        raise Refusal(404, str(error)) from None


@router.post("/threads/{thread_id}/state/checkpoint")
async def read_state_at(thread_id: Id, body: StateRead, caller: Caller) -> Response:
    """Read the state at a checkpoint, which may be a subgraph's."""
    thread, place = await caller.thread(thread_id), body.place()
    state = StateSnapshot({}, (), _config(thread, {"checkpoint_ns": ""}), {}, None, None, (), ())
    if thread.checkpoint_id is not None:
        async with caller.graph_of_thread(thread) as graph:
            with _unknown_subgraph_as_404(place):
                state = await graph.aget_state(_config(thread, place), subgraphs=body.subgraphs)
    if state.created_at is None and "checkpoint_id" in place:
        raise not_found("checkpoint", place["checkpoint_id"])
    return Json(_shown(state, body.select))


@router.get("/threads/{thread_id}/state")
async def read_state(
    thread_id: Id,
    caller: Caller,
    subgraphs: bool = False,
    select: Select = [],  # noqa: B006
) -> Response:
    """Read the latest state."""
    return await read_state_at(thread_id, StateRead(subgraphs=subgraphs, select=select), caller)


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def read_state_by_id(
    thread_id: Id,
    checkpoint_id: Id,
    caller: Caller,
    subgraphs: bool = False,
    select: Select = [],  # noqa: B006
) -> Response:
    """Read the state at a checkpoint."""
    body = StateRead(checkpoint_id=checkpoint_id, subgraphs=subgraphs, select=select)
    return await read_state_at(thread_id, body, caller)


@router.post("/threads/{thread_id}/history")
async def read_history(thread_id: Id, body: HistoryRead, caller: Caller) -> Response:
    """Read past states, newest first."""
    thread, place = await caller.thread(thread_id), body.checkpoint.given()
    if thread.checkpoint_id is None:
        return Json([])
    before = _config(thread, body.before.given()) if body.before else None

    async def states() -> AsyncGenerator[Any]:
        async with caller.graph_of_thread(thread) as graph:
            with _unknown_subgraph_as_404(place):
                async for state in graph.aget_state_history(
                    _config(thread, place), filter=body.metadata, before=before, limit=body.limit
                ):
                    yield _shown(state, body.select)

    # Each state is whole, so the history of a long chat is far larger than its stored bytes.
    return JsonArray(states())


@router.get("/threads/{thread_id}/history")
async def list_history(
    thread_id: Id,
    caller: Caller,
    limit: Limit = 10,
    before: Id | None = None,
    select: Select = [],  # noqa: B006
) -> Response:
    """Read past states, newest first. `before` is the id of a checkpoint."""
    body = HistoryRead.model_validate({"limit": limit, "before": before, "select": select})
    return await read_history(thread_id, body, caller)


def refuse_if_busy(thread: Thread) -> None:
    """Refuse to change a thread while a run is using it."""
    if thread.status == "busy":
        raise Refusal(409, f"Thread {thread.thread_id!r} is busy. Wait for its run, or cancel it.")


@router.post("/threads/{thread_id}/state")
async def update_state(thread_id: Id, body: StateUpdate, caller: Caller) -> Response:
    """Write values as if a node had. At a past checkpoint, this makes a fork."""
    thread = await caller.thread(thread_id, "update")
    refuse_if_busy(thread)
    written = await apply_edits(caller, thread, body.place(), [[body]])
    place = checkpoint_of(written) or {}
    return Json({"checkpoint": place, CONF: place, "checkpoint_id": place["checkpoint_id"]})


async def apply_edits(
    caller: Access, thread: Thread, place: dict[str, Any], steps: Sequence[Sequence[StateEdit]]
) -> RunnableConfig:
    """Make a checkpoint of each step's edits, and return the config of the last."""

    def written(edit: StateEdit) -> Any:
        return inputs.as_command(edit.command.model_dump()) if edit.command else edit.values

    edits = [[Edit(written(each), each.as_node) for each in step] for step in steps]
    config = _config(thread, place | user_keys(caller.user))
    async with caller.graph_of_thread(thread, "threads.update") as graph:
        for edit in (each for step in edits for each in step if not place.get("checkpoint_ns")):
            inputs.check_update(graph, edit.values, ["values"])
        try:
            return await graph.abulk_update_state(config, edits)
        except (CheckpointNotFoundError, StorageError, ThreadConflictError):
            raise
        except Exception as error:  # From the graph's reducers and routers, given these values.
            detail = f"The graph refused the update. {type(error).__name__}: {error}"
            raise Refusal(422, detail) from None
