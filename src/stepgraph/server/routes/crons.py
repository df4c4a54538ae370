"""Routes for crons, which create runs on a schedule."""

from dataclasses import asdict, replace
from time import time_ns
from typing import Any
from uuid import uuid4

from fastapi import Response

from stepgraph.server.access import Access, Caller, allows
from stepgraph.server.errors import not_found
from stepgraph.server.models import CronCreate, CronSearch, CronUpdate, Id, RunCreate, RunOptions
from stepgraph.server.records.crons import CRONS, Cron
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import as_stored
from stepgraph.server.routes.base import Json, new_router, no_content, page_of, selected
from stepgraph.server.runs import inputs, intake
from stepgraph.server.users import dump_user

router = new_router("Crons")


def _with_changes(cron: Cron, body: CronUpdate) -> Cron:
    """Return a cron with the fields that a request gives."""
    given = body.model_dump(exclude_unset=True)
    payload = cron.payload | {key: given[key] for key in RunOptions.model_fields if key in given}
    if "on_run_completed" in given:
        payload["on_completion"] = body.on_run_completed
    payload["metadata"] = cron.metadata | body.metadata
    own: dict[str, Any] = {key: given[key] for key in ("schedule", "timezone") if key in given}
    if "enabled" in given:
        own["enabled"] = int(body.enabled)
    if "end_time" in given:
        own["end_time"] = body.end_time and as_stored(body.end_time)
    return replace(cron, **own, payload=payload, next_run=None, updated=time_ns())


async def _finalize(caller: Access, cron: Cron, value: dict[str, Any]) -> None:
    """Apply the metadata that the auth handler set, and refuse a cron whose runs would all fail."""
    cron.metadata = cron.payload.get("metadata", {}) | value["metadata"]
    cron.payload["metadata"] = cron.metadata
    cron.next_run = cron.next_time()
    request, graphs = RunCreate.model_validate(cron.payload), caller.server.graphs
    if request.webhook is not None:
        caller.server.webhooks.check(request.webhook)
    run = intake.new_run(caller, "", await caller.assistant_to_run(cron.assistant_id), request)
    async with graphs.open(run.graph_id, "assistants.read", caller.user, run.kwargs) as graph:
        inputs.check_run(graph, run.kwargs)


def _for_handler(cron: Cron) -> dict[str, Any]:
    shown = cron.shown()
    names = ("cron_id", "thread_id", "user_id", "schedule", "end_time", "payload")
    return {name: shown[name] for name in names} | {"metadata": cron.payload["metadata"]}


async def _create(caller: Access, thread_id: str | None, body: CronCreate) -> Response:
    assistant_id, now = caller.assistant_id(body.assistant_id), time_ns()
    blank = Cron(
        cron_id=str(uuid4()),
        assistant_id=assistant_id,
        thread_id=thread_id,
        schedule=body.schedule,
        timezone=None,
        end_time=None,
        enabled=1,
        next_run=None,
        payload={"assistant_id": assistant_id, "on_completion": "delete"},
        metadata={},
        caller=dump_user(caller.user),
        created=now,
        updated=now,
    )
    cron = _with_changes(blank, body)
    value = _for_handler(cron)
    await caller.authorize("crons", "create", value)
    await _finalize(caller, cron, value)
    await caller.server.sql.write(CRONS.insert, cron)
    return Json(cron.shown())


@router.post("/runs/crons")
async def create_cron(body: CronCreate, caller: Caller) -> Response:
    """Schedule runs, each on a thread of its own."""
    return await _create(caller, None, body)


@router.post("/threads/{thread_id}/runs/crons")
async def create_thread_cron(thread_id: Id, body: CronCreate, caller: Caller) -> Response:
    """Schedule runs on a thread."""
    await caller.thread(thread_id)
    return await _create(caller, thread_id, body)


async def _conditions(body: CronSearch, caller: Access) -> Where:
    value = body.model_dump(include={"assistant_id", "thread_id", "metadata", "limit", "offset"})
    filters = await caller.authorize("crons", "search", value)
    where = Where().equal(
        assistant_id=body.assistant_id and caller.assistant_id(body.assistant_id),
        thread_id=body.thread_id,
        enabled=None if body.enabled is None else int(body.enabled),
    )
    return where.metadata(value["metadata"], *filters)


@router.post("/runs/crons/search")
async def search_crons(body: CronSearch, caller: Caller) -> Response:
    """Find crons."""
    where, page = await _conditions(body, caller), page_of(body, "cron_id")
    found = await caller.server.sql.read(CRONS.search, where, page)
    return Json([selected(cron.shown(), body.select) for cron in found])


@router.post("/runs/crons/count")
async def count_crons(body: CronSearch, caller: Caller) -> Response:
    """Count crons."""
    return Json(await caller.server.sql.read(CRONS.count, await _conditions(body, caller)))


async def _find(caller: Access, cron_id: str, action: str, value: dict[str, Any]) -> Cron:
    filters = await caller.authorize_record("crons", cron_id, action, value)
    cron = await caller.server.sql.read(CRONS.get, cron_id=cron_id)
    if cron is None or not allows(filters, cron.metadata):
        raise not_found("cron", cron_id)
    return cron


@router.get("/runs/crons/{cron_id}")
async def read_cron(cron_id: Id, caller: Caller) -> Response:
    """Read a cron."""
    return Json((await _find(caller, cron_id, "read", {})).shown())


@router.patch("/runs/crons/{cron_id}")
async def update_cron(cron_id: Id, body: CronUpdate, caller: Caller) -> Response:
    """Change a cron. From then on, its runs are created as the caller."""
    cron = _with_changes(await _find(caller, cron_id, "read", {}), body)
    cron.caller = dump_user(caller.user)
    value = _for_handler(cron)
    await _find(caller, cron_id, "update", value)
    await _finalize(caller, cron, value)
    await caller.server.sql.write(CRONS.update, {"cron_id": cron_id}, **asdict(cron))
    return Json(cron.shown())


@router.delete("/runs/crons/{cron_id}", status_code=204)
async def delete_cron(cron_id: Id, caller: Caller) -> Response:
    """Delete a cron. The runs that it has made go on."""
    await _find(caller, cron_id, "delete", {})
    await caller.server.sql.write(CRONS.delete, cron_id=cron_id)
    return no_content()
