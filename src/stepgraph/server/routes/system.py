"""Health, capabilities and metrics."""

from time import time_ns
from typing import Final, Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stepgraph.server import metrics
from stepgraph.server.access import Caller, is_local_studio
from stepgraph.server.errors import Refusal
from stepgraph.server.records.runs import RUNS
from stepgraph.server.records.sql import Where
from stepgraph.server.records.threads import OPEN
from stepgraph.server.routes.base import Json, new_router
from stepgraph.server.services import Server
from stepgraph.version import __version__

# The release of LangGraph whose behaviour stepgraph is tested against. Clients gate features on it.
LANGGRAPH_VERSION: Final = "1.3.6"

# The only routes of the API that need no credentials.
public_router = APIRouter(tags=["System"], default_response_class=Json)
router = new_router("Meta")


@public_router.get("/ok")
async def health(request: Request, check_db: bool = False) -> Response:
    """Answer 200 while this process takes work. Needs no credentials."""
    server: Server = request.app.state.server
    if server.is_stopping:
        raise Refusal(503, "This process is stopping.")
    if check_db and not server.config.http.disable_meta:
        await server.sql.read(lambda query: query("SELECT 1"))
    return Json({"ok": True})


@public_router.get("/info", tags=["Meta"])
async def info(request: Request) -> Response:
    """Describe the server. Needs no credentials."""
    flags = {"assistants": True, "crons": True, "strict_resume": True, "idempotency_key": True}
    server: Server = request.app.state.server
    kind = server.guard.kind
    if kind == "handler" and is_local_studio(server, request):
        kind = "key" if server.guard.has_keys else "none"
    return Json(
        {
            "server": "stepgraph",
            "version": __version__,
            "langgraph_py_version": LANGGRAPH_VERSION,
            "auth": kind,
            "flags": flags,
            "metadata": {},
        }
    )


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(
    caller: Caller, format: Literal["prometheus", "json"] = "prometheus"
) -> Response:
    """Report this process's metrics."""
    waiting = Where().test(OPEN).test("status = 'pending' AND due <= ?", time_ns())
    metrics.queued.set(await caller.server.sql.read(RUNS.count, waiting))
    if format == "json":
        samples = (each for family in metrics.registry.collect() for each in family.samples)
        return Json(
            {"samples": [{"name": s.name, "labels": s.labels, "value": s.value} for s in samples]}
        )
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
