"""The routes. They import nothing of the `a2a` package until they are called."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Body, Request, Response

from stepgraph.server.access import Caller
from stepgraph.server.models import Id
from stepgraph.server.optional import import_for_route
from stepgraph.server.routes.base import Json, new_router

router = new_router("A2A")

_CARD = "/.well-known/agent-card.json"


@router.post("/a2a/{assistant_id}")
async def call_agent(
    assistant_id: Id, request: Request, message: Annotated[dict[str, Any], Body()], caller: Caller
) -> Response:
    """Answer one JSON-RPC request of A2A, in version 1.0 or 0.3."""
    assistant = await caller.assistant_to_run(assistant_id)
    handler = await import_for_route("stepgraph.server.a2a.handler", "a2a")
    response: Response = await handler.answer(caller, assistant, request)
    return response


@router.get(_CARD, name="find_agent_card")
@router.get("/a2a/{assistant_id}" + _CARD)
async def read_agent_card(assistant_id: Id, request: Request, caller: Caller) -> Response:
    """Describe the assistant that the path or the query names, as an agent."""
    assistant = await caller.assistant(assistant_id)
    card = await import_for_route("stepgraph.server.a2a.card", "a2a")
    path = f"{request.scope.get('root_path', '')}/a2a/{quote(assistant.assistant_id, safe='')}"
    url = f"{request.url.scheme}://{request.url.netloc}{path}"
    return Json(card.describe(assistant, url, caller.server.guard.kind))
