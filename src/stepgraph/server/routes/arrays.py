"""A response for a JSON array that may be too large to hold in memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Final

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from stepgraph._json import dumps

_CHUNK_BYTES: Final = 2**20


class JsonArray(Response):
    """Sends items as they are produced, and only as fast as the client reads them.

    Nothing is sent until a megabyte is ready, so an error before that gets its usual status.
    A later one drops the connection, so that no client takes a part of the array for all of it.
    """

    media_type = "application/json"

    def __init__(self, items: AsyncGenerator[Any]) -> None:
        self.status_code, self.background = 200, None
        self.init_headers()
        self._items = items

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chunk, separator, started = bytearray(b"["), b"", False

        async def send_chunk(more: bool) -> None:
            nonlocal started
            if not started:
                started = True
                await send(
                    {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                )
            await send({"type": "http.response.body", "body": bytes(chunk), "more_body": more})
            chunk.clear()

        async with aclosing(self._items) as items:
            async for item in items:
                chunk += separator + dumps(item)
                separator = b","
                if len(chunk) >= _CHUNK_BYTES:
                    await send_chunk(more=True)
                    await asyncio.sleep(0)  # Sending need not suspend, and other requests wait.
                    if await Request(scope, receive).is_disconnected():
                        return
        chunk += b"]"
        await send_chunk(more=False)
