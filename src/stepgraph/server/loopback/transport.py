"""An httpx transport that calls this process's application, with no socket in between.

httpx's own `ASGITransport` would not do. It returns a response only when its body has ended, so a
stream would arrive all at once, and it runs the application on the caller's event loop.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import cache
from typing import Any, ClassVar, TypeVar

import httpx
from starlette.types import ASGIApp, Message, Scope

from stepgraph.server.access import ACCESS_KEY, Access
from stepgraph.server.encryption import current_context
from stepgraph.server.logs import logger
from stepgraph.server.records.runs import DEPTHS
from stepgraph.server.runs.current import current_run
from stepgraph.server.services import Server
from stepgraph.server.tracing import trace_headers
from stepgraph.server.users import load_user

T = TypeVar("T")


class LoopbackTransport(httpx.AsyncBaseTransport):
    """Each request is made on behalf of the run in whose context it is sent, if there is one."""

    _target: ClassVar[tuple[Server, Callable[[], ASGIApp], asyncio.AbstractEventLoop] | None] = None

    def __init__(self, app: object = None, root_path: str = "") -> None:
        """Take the arguments that the SDK passes. Neither is needed."""

    @classmethod
    @contextmanager
    def serving(cls, server: Server, make_app: Callable[[], ASGIApp]) -> Iterator[None]:
        """Send requests to an application, on this event loop. It is made on first use."""
        cls._target = server, cache(make_app), asyncio.get_running_loop()
        try:
            yield
        finally:
            cls._target = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._target is None:
            raise httpx.ConnectError(
                "The server has not started yet. Call it from a node, not at import time.",
                request=request,
            )
        if _waits_for_own_thread(request):
            # Not as a 409, whose reason the SDK's `runs.wait` would not show.
            raise RuntimeError(
                "A run cannot wait for a new run on its own thread, which would start only after "
                "it. Use another thread, or runs.create."
            )
        server, make_app, loop = self._target
        request.headers.update(trace_headers())
        exchange = _Exchange(loop, await request.aread())
        try:
            start = await exchange.start(make_app, _scope(server, request))
        except BaseException:
            exchange.disconnect()
            raise
        return httpx.Response(start["status"], headers=start["headers"], stream=exchange)


def _waits_for_own_thread(request: httpx.Request) -> bool:
    run = current_run.get()
    return run is not None and request.url.path in (
        f"/threads/{run.thread_id}/runs/wait",
        f"/threads/{run.thread_id}/runs/stream",
    )


def _identity(server: Server, headers: dict[str, str]) -> dict[str, Access]:
    """Return the entry that makes a request count as authenticated. No socket can supply it."""
    if (run := current_run.get()) is not None:
        access = Access(server, load_user(run.caller), headers)
        access.run_depth = min(run.depth + 1, DEPTHS[-1])
        return {ACCESS_KEY: access}
    # Outside a run there is no user to act as, so an auth handler has to judge the headers.
    return {} if server.guard.kind == "handler" else {ACCESS_KEY: Access(server, None, headers)}


def _scope(server: Server, request: httpx.Request) -> Scope:
    headers = [(name.lower(), value) for name, value in request.headers.raw]
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": "http",
        "path": request.url.path,
        "raw_path": request.url.raw_path.partition(b"?")[0],
        "query_string": request.url.query,
        "root_path": "",
        "headers": [(b"host", b"localhost"), *(each for each in headers if each[0] != b"host")],
        "server": ("localhost", 80),
        "client": ("127.0.0.1", 0),
        **_identity(server, server.config.http.configurable_headers.select(headers)),
    }


class _Exchange(httpx.AsyncByteStream):
    """One request. The application works on the server's loop, and the client may be on another."""

    def __init__(self, loop: asyncio.AbstractEventLoop, body: bytes) -> None:
        self._loop = loop
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        # With room for one message, the application sends only as fast as the client reads.
        # `None` says that the application has returned.
        self._sent: asyncio.Queue[Message | None] = asyncio.Queue(1)
        self._is_disconnected = asyncio.Event()

    async def start(self, make_app: Callable[[], ASGIApp], scope: Scope) -> Message:
        """Call the application, and return the start of its response."""
        # In an empty context: the request must not inherit the config of the node that sends it.
        # It keeps only the encryption context, so that what it stores is its tenant's.
        context = Context()
        context.run(current_context.set, current_context.get({}))
        self._call = context.run(
            asyncio.run_coroutine_threadsafe, self._serve(make_app, scope), self._loop
        )
        return await self._next()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self._next()
            has_more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Tell the application that the client has gone."""
        self._loop.call_soon_threadsafe(self._hang_up)

    def _hang_up(self) -> None:
        self._is_disconnected.set()
        if self._sent.full():  # Or a `send` that is waiting for room would wait for ever.
            self._sent.get_nowait()

    async def _next(self) -> Message:
        message = await self._on_server_loop(self._sent.get())
        if message is None:
            raise httpx.RemoteProtocolError("The server stopped before it had answered in full.")
        return message

    def _on_server_loop(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _serve(self, make_app: Callable[[], ASGIApp], scope: Scope) -> None:
        try:
            await make_app()(scope, self._receive, self._send)
        except Exception:
            logger.exception("a request from a graph failed")
        await self._send(None)

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._is_disconnected.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message | None) -> None:
        if not self._is_disconnected.is_set():
            await self._sent.put(message)
