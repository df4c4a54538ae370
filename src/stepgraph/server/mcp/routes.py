"""The route. It imports nothing of the `mcp` package until it is called."""

from typing import Annotated, Any

from fastapi import Body, Request, Response

from stepgraph.server.access import Caller
from stepgraph.server.optional import import_for_route
from stepgraph.server.routes.base import new_router

router = new_router("MCP")


@router.post("/mcp")
@router.post("/mcp/", include_in_schema=False)
async def call_mcp(
    request: Request, message: Annotated[dict[str, Any], Body()], caller: Caller
) -> Response:
    """Answer one JSON-RPC message, as MCP's Streamable HTTP transport does without sessions."""
    endpoint = await import_for_route("stepgraph.server.mcp.endpoint", "mcp")
    response: Response = endpoint.McpResponse(caller, await request.body())
    return response
