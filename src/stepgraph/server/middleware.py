"""ASGI middleware: protection from other sites, the path prefix, authentication and the log."""

from __future__ import annotations

from time import monotonic
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepgraph.server import limits, metrics
from stepgraph.server.access import authenticate
from stepgraph.server.config import Cors, HeaderRules
from stepgraph.server.custom_app import ApiRoutes, find_route
from stepgraph.server.errors import Refusal
from stepgraph.server.logs import about, logger
from stepgraph.server.origins import foreign_origin, has_loopback_host
from stepgraph.server.routes.base import AuthenticatedRoute, Json, LimitedRequest
from stepgraph.server.services import Server

_UNLOGGED = ("/ok", "/metrics")


class BrowserGuard:
    """Blocks cross-site request forgery and DNS rebinding.

    A request from another site's page is recognized by its `Origin`. After DNS rebinding the page
    looks same-origin, but its `Host` is not loopback. That matters only for a server without auth.
    """

    def __init__(self, app: ASGIApp, cors: Cors, loopback_only: bool) -> None:
        self._app = app
        self._cors = cors
        self._loopback_only = loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(scope.get("method", "GET"), Headers(scope=scope))
        app = self._app if problem is None else Json({"detail": problem}, 403)
        await app(scope, receive, send)

    def _problem(self, method: str, headers: Headers) -> str | None:
        if self._loopback_only and not has_loopback_host(headers):
            return (
                f"A server without auth answers only as localhost, not as {headers.get('host')!r}."
            )
        if (origin := foreign_origin(headers)) is None:
            return None
        cors = self._cors
        matches = cors.allow_origin_regex and cors.allow_origin_regex.fullmatch(origin)
        if not matches and {origin, "*"}.isdisjoint(cors.allow_origins):
            return f"Pages at {origin} may not call this server. Allow them with --allow-origin."
        # A browser sends some requests, such as a POST with no body, without asking first.
        if method != "OPTIONS" and {method, "*"}.isdisjoint(cors.allow_methods):
            return f"Pages at {origin} may not send {method}. See http.cors.allow_methods."
        return None


class MountPrefix:
    """Serves an application under a path. `/ok` also stays at the root, for health checks."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope["root_path"] = self._prefix
        elif scope["path"] != "/ok":
            app = Json({"detail": f"This server's routes are under {self._prefix}."}, 404)
        await app(scope, receive, send)


class Authentication:
    """Authenticates outside the API: before the project's middleware, or for its own routes.

    Args:
        routes: Those of the project's application, with the API attached.
    """

    def __init__(self, app: ASGIApp, server: Server, routes: list[BaseRoute]) -> None:
        self._app = app
        self._server = server
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _, route, path_params = find_route(self._routes, scope)
        if isinstance(route, ApiRoutes):
            _, route, path_params = find_route(route.api.routes, scope)
            is_protected = isinstance(route, AuthenticatedRoute)
        else:
            # Even with no route: a FastAPI app can serve files that are not among its routes.
            is_protected = self._server.config.http.enable_custom_route_auth
        if not is_protected or (scope.get("method") == "OPTIONS" and route is None):
            await self._app(scope, receive, send)
            return
        consumed: list[Message] = []  # A handler may read the body, which the route needs too.
        size = 0

        async def record() -> Message:
            nonlocal size
            consumed.append(await receive())
            if (size := size + len(consumed[-1].get("body", b""))) > limits.BODY_BYTES:
                raise Refusal(413, f"The body is larger than {limits.BODY_BYTES} bytes.")
            return consumed[-1]

        async def replay() -> Message:
            return consumed.pop(0) if consumed else await receive()

        # The handler takes a `Request`, so a WebSocket's handshake is shown as the GET that it is.
        own = {"method": "GET", **scope, "type": "http", "path_params": path_params}
        try:
            await authenticate(self._server, LimitedRequest(own, record))
        except Refusal as refusal:
            await Json(refusal.body, refusal.status, refusal.headers)(scope, receive, send)
        except HTTPException as error:
            await Json({"detail": error.detail}, error.status_code)(scope, receive, send)
        else:
            for key in own.keys() - {"method", "type", "path_params"}:
                scope[key] = own[key]
            await self._app(scope, replay, send)


class RequestLog:
    """Logs and times each request, up to the start of its response."""

    def __init__(self, app: ASGIApp, headers: HeaderRules) -> None:
        self._app = app
        self._headers = headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = monotonic()

        async def send_and_log(message: Message) -> None:
            await send(message)
            if message["type"] == "http.response.start":
                self._log(scope, message["status"], monotonic() - started)

        await self._app(scope, receive, send_and_log)

    def _log(self, scope: Scope, status: int, seconds: float) -> None:
        method, path = scope["method"], scope["path"]
        # Only declared routes become metric labels, or clients could create labels without limit.
        route = getattr(scope.get("route"), "path", None) if status != 405 else None
        metrics.requests.labels(method if route else "", route or "", status).observe(seconds)
        if path.removeprefix(scope.get("root_path", "")) not in _UNLOGGED:
            fields: dict[str, Any] = {"status": status, "seconds": round(seconds, 3)}
            if self._headers.includes:
                fields["headers"] = self._headers.select(scope["headers"])
            logger.info("request", extra=about(method=method, path=path, **fields))
