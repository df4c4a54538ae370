"""Hands one request to the `mcp` package, with tools that act as that request's caller."""

from __future__ import annotations

from fastapi import Response
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from stepgraph.server import limits
from stepgraph.server.access import Access
from stepgraph.server.mcp.tools import Tools
from stepgraph.version import __version__


class McpResponse(Response):
    """The reply to one MCP message.

    Each request gets an MCP server of its own. So nothing is shared between users, and the next
    request may go to another process.
    """

    def __init__(self, access: Access, body: bytes) -> None:
        super().__init__()
        self._tools = Tools(access)
        self._unread: list[Message] = [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            # The route has read the body already, to hold it to the server's limits.
            return self._unread.pop() if self._unread else await receive()

        server = Server(
            "stepgraph",
            version=__version__,
            on_list_tools=self._tools.list_tools,
            on_call_tool=self._tools.call_tool,
        )
        manager = StreamableHTTPSessionManager(
            server,
            stateless=True,
            json_response=True,
            json_cancel_on_disconnect=True,
            max_request_body_size=limits.BODY_BYTES,
        )
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)
