"""Assistants, their versions, and what their graphs look like."""

from collections.abc import Callable
from time import time_ns
from typing import Annotated, Any
from uuid import uuid4

from fastapi import Query, Response
from pydantic import TypeAdapter

from stepgraph.server import limits
from stepgraph.server.access import Access, Caller, allows
from stepgraph.server.background import delete_thread
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.models import (
    AssistantCreate,
    AssistantSearch,
    AssistantUpdate,
    Id,
    VersionChoice,
    VersionSearch,
)
from stepgraph.server.records import assistants, threads
from stepgraph.server.records.assistants import ASSISTANTS, VERSIONS, Assistant
from stepgraph.server.records.sql import Where, marks
from stepgraph.server.records.table import Page
from stepgraph.server.routes.base import Json, new_router, no_content, page_of, selected

router = new_router("Assistants")


@router.post("/assistants")
async def create_assistant(body: AssistantCreate, caller: Caller) -> Response:
    """Save settings for a graph."""
    assistant_id, now = caller.assistant_id(body.assistant_id or str(uuid4())), time_ns()
    value = body.model_dump()
    value |= {"assistant_id": assistant_id, "config": body.config.given()}
    filters = await caller.authorize("assistants", "create", value)
    caller.server.graphs.require(body.graph_id)
    settings = value["config"], value["context"], value["metadata"]
    made = Assistant(
        assistant_id, 1, body.graph_id, body.name, body.description, *settings, 0, now, now
    )
    if await caller.server.sql.write(assistants.create, made):
        return Json(made.shown())
    if body.if_exists == "do_nothing":
        existing = await caller.assistant(assistant_id)
        if allows(filters, existing.metadata):
            return Json(existing.shown())
    raise Refusal(409, f"Assistant {assistant_id!r} exists already.")


async def search_conditions(body: AssistantSearch, caller: Access) -> Where:
    """Return the conditions that find these assistants, among those that the caller may see."""
    value = body.model_dump(include={"graph_id", "metadata", "limit", "offset"})
    filters, served = (
        await caller.authorize("assistants", "search", value),
        caller.server.graphs.names,
    )
    where = Where().equal(graph_id=body.graph_id).metadata(*filters, unless="builtin = 1")
    # A handler may add an owner to the metadata searched for. Built-in assistants have none, so
    # they must match only what the client asked for.
    where.metadata(body.metadata).metadata(value["metadata"], unless="builtin = 1")
    where.test(f"(builtin = 0 OR graph_id IN ({marks(served)}))", *served)
    if body.name:
        where.test("replace(lower(name), lower(?), '') <> lower(name)", body.name)
    return where


@router.post("/assistants/search")
async def search_assistants(body: AssistantSearch, caller: Caller) -> Response:
    """Find assistants. If there are more, `X-Pagination-Next` gives the next `offset`."""
    page = page_of(body, "assistant_id")._replace(limit=body.limit + 1)
    found = await caller.server.sql.read(
        ASSISTANTS.search, await search_conditions(body, caller), page
    )
    more = {"X-Pagination-Next": str(body.offset + body.limit)} if found[body.limit :] else {}
    return Json([selected(each.shown(), body.select) for each in found[: body.limit]], headers=more)


@router.post("/assistants/count")
async def count_assistants(body: AssistantSearch, caller: Caller) -> Response:
    """Count assistants."""
    return Json(
        await caller.server.sql.read(ASSISTANTS.count, await search_conditions(body, caller))
    )


@router.get("/assistants/{assistant_id}")
async def read_assistant(assistant_id: Id, caller: Caller) -> Response:
    """Read an assistant."""
    return Json((await caller.assistant(assistant_id)).shown())


async def _editable(caller: Access, name: str, action: str, value: dict[str, Any]) -> Assistant:
    found = await caller.assistant(name, action, value)
    if found.builtin and (action == "delete" or caller.user is not None):
        raise Refusal(409, "A graph's own assistant is shared by all. Create one from its graph.")
    return found


@router.patch("/assistants/{assistant_id}")
async def update_assistant(assistant_id: Id, body: AssistantUpdate, caller: Caller) -> Response:
    """Make a new version, and make it current."""
    changes = body.model_dump(include={"metadata", *body.model_fields_set})
    changes |= {"config": body.config.given()} if "config" in changes else {}
    value = dict(changes)
    found = await _editable(caller, assistant_id, "update", value)
    if body.graph_id:
        caller.server.graphs.require(body.graph_id)
    changes |= {name: value[name] for name in ("config", "context", "metadata") if name in value}
    revised = await caller.server.sql.write(assistants.revise, found.assistant_id, changes)
    if revised is None:
        raise not_found("assistant", assistant_id)
    return Json(revised.shown())


@router.delete("/assistants/{assistant_id}", status_code=204)
async def delete_assistant(
    assistant_id: Id, caller: Caller, delete_threads: bool = False
) -> Response:
    """Delete an assistant and its crons, and perhaps the caller's threads that last used it."""
    found, server = await _editable(caller, assistant_id, "delete", {}), caller.server
    if delete_threads:
        filters = await caller.authorize("threads", "search", {"metadata": {}})
        await server.find_all_threads()
        where = Where().metadata({"assistant_id": found.assistant_id}, *filters)
        page = Page("created", limits.PAGE_SIZE)
        while found_threads := await server.sql.read(threads.search, where, page):
            for thread in found_threads:
                await caller.thread(thread.thread_id, "delete")
                await delete_thread(server, thread.thread_id)
    await server.sql.write(assistants.delete, found.assistant_id)
    return no_content()


@router.post("/assistants/{assistant_id}/versions")
async def list_versions(assistant_id: Id, body: VersionSearch, caller: Caller) -> Response:
    """List an assistant's versions."""
    found = await caller.assistant(assistant_id)
    where = Where().equal(assistant_id=found.assistant_id).metadata(body.metadata)
    page = Page("version DESC", body.limit, body.offset)
    return Json(
        [each.shown() for each in await caller.server.sql.read(VERSIONS.search, where, page)]
    )


@router.post("/assistants/{assistant_id}/latest")
async def choose_version(assistant_id: Id, body: VersionChoice, caller: Caller) -> Response:
    """Make a version current."""
    found = await _editable(caller, assistant_id, "update", {"version": body.version})
    chosen = await caller.server.sql.write(assistants.choose, found.assistant_id, body.version)
    if chosen is None:
        raise Refusal(404, f"Assistant {assistant_id!r} has no version {body.version}.")
    return Json(chosen.shown())


@router.get("/assistants/{assistant_id}/graph")
async def read_graph(
    assistant_id: Id,
    caller: Caller,
    xray: Annotated[str, Query(pattern="^([Tt]rue|[Ff]alse|[0-9]{1,2})$")] = "false",
) -> Response:
    """Return nodes and edges. `xray` opens all subgraphs, or those down to a depth."""
    depth = int(xray) if xray.isdecimal() else xray.lower() == "true"
    async with caller.graph_of_assistant(await caller.assistant(assistant_id)) as graph:
        return Json((await graph.aget_graph(xray=depth)).to_json())


@router.get("/assistants/{assistant_id}/schemas")
async def read_schemas(assistant_id: Id, caller: Caller) -> Response:
    """Return the graph's JSON Schemas. One that cannot be written as such is `null`."""
    assistant = await caller.assistant(assistant_id)
    async with caller.graph_of_assistant(assistant) as graph:
        return Json(_schemas(assistant.graph_id, graph))


@router.get("/assistants/{assistant_id}/subgraphs")
async def list_subgraphs(assistant_id: Id, caller: Caller, recurse: bool = False) -> Response:
    """Return the schemas of the subgraphs, by namespace."""
    return await read_subgraph(assistant_id, "", caller, recurse)


@router.get("/assistants/{assistant_id}/subgraphs/{namespace}")
async def read_subgraph(
    assistant_id: Id, namespace: Id, caller: Caller, recurse: bool = False
) -> Response:
    """Return the schemas of one subgraph."""
    assistant = await caller.assistant(assistant_id)
    async with caller.graph_of_assistant(assistant) as graph:
        found = graph.get_subgraphs(namespace=namespace or None, recurse=recurse)
        return Json({name: _schemas(assistant.graph_id, inner) for name, inner in found})


def _schemas(graph_id: str, graph: Any) -> dict[str, Any]:
    context = _if_possible(lambda: graph.get_context_jsonschema())
    return {
        "graph_id": graph_id,
        "input_schema": _if_possible(graph.get_input_jsonschema),
        "output_schema": _if_possible(graph.get_output_jsonschema),
        "state_schema": _if_possible(lambda: TypeAdapter(graph.builder.state_schema).json_schema())
        or _if_possible(graph.get_output_jsonschema),
        "config_schema": context,
        "context_schema": context,
    }


def _if_possible(schema: Callable[[], Any]) -> Any:
    try:
        return schema()
    except Exception:  # State may hold any class, and pydantic has many ways to say it cannot.
        return None
