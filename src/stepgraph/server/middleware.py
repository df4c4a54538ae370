"""ASGI middleware: protection from other sites' pages, and the request log."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from time import monotonic
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepgraph.server import metrics
from stepgraph.server.config import Cors
from stepgraph.server.logs import about, logger
from stepgraph.server.routes.base import Json

_UNLOGGED = ("/ok", "/metrics")


@lru_cache(16)
def is_loopback(host: str) -> bool:
    """Tell whether a name or address can only mean this machine."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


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
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        except ValueError:
            is_local = False
        if self._loopback_only and not is_local:
            return f"A server without auth answers only as localhost, not as {host!r}."
        if origin is None or origin.partition("://")[2].lower() == host.lower():
            return None
        cors = self._cors
        matches = cors.allow_origin_regex and cors.allow_origin_regex.fullmatch(origin)
        if not matches and {origin, "*"}.isdisjoint(cors.allow_origins):
            return f"Pages at {origin} may not call this server. Allow them with --allow-origin."
        # A browser sends some requests, such as a POST with no body, without asking first.
        if method != "OPTIONS" and {method, "*"}.isdisjoint(cors.allow_methods):
            return f"Pages at {origin} may not send {method}. See http.cors.allow_methods."
        return None


class RequestLog:
    """Logs and times each request, up to the start of its response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = monotonic()

        async def send_and_log(message: Message) -> None:
            await send(message)
            if message["type"] == "http.response.start":
                _log_request(scope, message["status"], monotonic() - started)

        await self._app(scope, receive, send_and_log)


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    method, path = scope["method"], scope["path"]
    # Only declared routes become metric labels, or clients could create labels without limit.
    route = getattr(scope.get("route"), "path", None) if status != 405 else None
    metrics.requests.labels(method if route else "", route or "", status).observe(seconds)
    if path not in _UNLOGGED:
        fields = about(method=method, path=path, status=status, seconds=round(seconds, 3))
        logger.info("request", extra=fields)
