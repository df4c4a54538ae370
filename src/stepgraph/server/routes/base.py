"""What all routes share: authentication, JSON parsing and encoding, paging and streaming."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, Final

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from stepgraph._json import dumps
from stepgraph.constants import ERROR
from stepgraph.server import limits, metrics
from stepgraph.server.access import caller_of
from stepgraph.server.errors import Invalid
from stepgraph.server.models import Paged
from stepgraph.server.records.table import Page
from stepgraph.server.runs.following import ShuttingDown
from stepgraph.server.unused_fields import UnusedFields

EVENT_STREAM: Final = "text/event-stream"
STREAMS: Final[dict[int | str, dict[str, Any]]] = {200: {"content": {EVENT_STREAM: {}}}}

_ACCESS_LOST: Final = {"error": "NotFound", "message": "The thread is gone, or no longer yours."}
# The last piece of a response whose reader has lost the right to its thread, by media type.
FAREWELLS: Final = {
    EVENT_STREAM: b"event: error\ndata: %b\n\n" % dumps(_ACCESS_LOST),
    "application/json": dumps({ERROR: _ACCESS_LOST}),
}

_SORT_COLUMNS: Final = {
    "created_at": "created",
    "updated_at": "updated",
    "state_updated_at": "state_updated",
    "next_run_date": "next_run",
}


class Problem(BaseModel):
    """Why a request was refused. A 422 also lists each field at fault."""

    detail: str
    errors: list[dict[str, Any]] = []


class Json(Response):
    """Any value, state included, as JSON."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return dumps(content)


class LimitedRequest(Request):
    """A request whose JSON body is refused if it nests too deeply."""

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            self._json = await self._parse()
        return self._json

    async def _parse(self) -> Any:
        too_deep = HTTPException(422, f"The body nests deeper than {limits.NESTING} levels.")
        try:
            value = from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            if "recursion limit" in str(error):
                raise too_deep from None
            raise HTTPException(422, f"The body is not JSON: {error}.") from None
        level = [value]  # Breadth first: each pass descends one level.
        for _ in range(limits.NESTING + 1):
            level = [each for each in level if isinstance(each, dict | list)]
            if not level:
                return value
            level = [x for each in level for x in (each.values() if type(each) is dict else each)]
        raise too_deep


class AuthenticatedRoute(APIRoute):
    """Authenticates before FastAPI reads the body, so a stranger cannot make it parse one."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, unused = super().get_route_handler(), UnusedFields(self)

        async def guarded(request: Request) -> Response:
            request = LimitedRequest(request.scope, request.receive)
            await caller_of(request)
            response = await handle(request)
            await unused.report(request, response)
            return response

        return guarded


def new_router(tag: str) -> APIRouter:
    """Return a router whose requests are authenticated and held to the limits."""
    refusals: dict[int | str, Any] = {"4XX": {"model": Problem, "description": "Refused"}}
    return APIRouter(
        tags=[tag], route_class=AuthenticatedRoute, default_response_class=Json, responses=refusals
    )


def no_content() -> Response:
    """Return a 204."""
    return Response(status_code=204)


def page_of(search: Paged[Any], id_column: str) -> Page:
    """Return the page that a search asks for, newest first unless it says otherwise."""
    key = search.sort_by or "created_at"
    order = f"{_SORT_COLUMNS.get(key, key)} {search.sort_order}, {id_column} {search.sort_order}"
    return Page(order, search.limit, search.offset)


def selected(shown: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the fields that `select` names, or all of them."""
    if unknown := [name for name in names if name not in shown]:
        raise Invalid([(["select"], f"no field {unknown[0]!r}; there are {', '.join(shown)}")])
    return {name: shown[name] for name in names} if names else shown


class StreamedResponse(Response):
    """A response sent in pieces while a run goes on, only as fast as the client reads it.

    Args:
        on_disconnect: Awaited if the client leaves before the end.
    """

    def __init__(
        self,
        pieces: AsyncGenerator[bytes],
        media_type: str,
        headers: Mapping[str, str] | None = None,
        on_disconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers(
            {"Cache-Control": "no-store", "X-Accel-Buffering": "no", **(headers or {})}
        )
        self._pieces = pieces
        self._on_disconnect = on_disconnect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def until_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        sending, leaving = map(asyncio.create_task, (self._send_body(send), until_disconnect()))
        try:
            with metrics.streams.track_inprogress():
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
            elif self._on_disconnect is not None:
                await self._on_disconnect()
        finally:
            sending.cancel()
            leaving.cancel()

    async def _send_body(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # A body that is left unfinished drops the connection, which is what makes clients retry.
        with suppress(ShuttingDown):
            async with aclosing(self._pieces) as pieces:
                async for piece in pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
