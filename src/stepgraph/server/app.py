"""The ASGI application."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, Final

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from stepgraph.server import a2a, limits, mcp, thread_streaming
from stepgraph.server.custom_app import CustomApp
from stepgraph.server.middleware import Authentication, BrowserGuard, MountPrefix, RequestLog
from stepgraph.server.openapi import describe
from stepgraph.server.refusals import EXPECTED_ERRORS, as_refusal
from stepgraph.server.routes import assistants, crons, inbox, runs, state, store, system, threads
from stepgraph.server.routes.base import Json
from stepgraph.server.services import Server
from stepgraph.server.studio import api_router, page_router
from stepgraph.server.tracing import REQUEST_SPANS
from stepgraph.version import __version__

# Every route of the server. The first two routers are all that a worker serves.
ROUTERS: Final = (
    system.public_router,
    system.router,
    runs.router,
    threads.router,
    state.router,
    inbox.router,
    assistants.router,
    crons.router,
    store.router,
    thread_streaming.router,
    mcp.router,
    a2a.router,
    api_router,
    page_router,
)


def create_app(server: Server, *, with_protocol: bool = True) -> ASGIApp:
    """Return all that a process serves. A worker has only the routes for health and metrics."""
    http, custom = server.config.http, server.custom_app if with_protocol else None
    api = create_api(server, with_protocol=with_protocol)
    app = api if custom is None else _inside_custom_app(api, custom, server)
    if http.mount_prefix:
        app = MountPrefix(app, http.mount_prefix)
    origins = [each.rstrip("/") for each in (*server.settings.origins, *http.cors.allow_origins)]
    cors = http.cors.model_copy(update={"allow_origins": origins})
    if origins or cors.allow_origin_regex:
        defaults: dict[str, Any] = {"allow_credentials": "*" not in origins}
        app = CORSMiddleware(app, **defaults | cors.model_dump(exclude_none=True))
    elif custom is not None and (own := custom.cors):
        cors = own.model_copy(update={"allow_methods": cors.allow_methods})
    app = BrowserGuard(app, cors, loopback_only=server.guard.kind == "none")
    return RequestLog(app, http.logging_headers)


def _inside_custom_app(api: FastAPI, custom: CustomApp, server: Server) -> ASGIApp:
    http, routes = server.config.http, custom.app.router.routes
    custom.attach(api)
    if http.enable_custom_route_auth:  # Innermost, so it sees the path as middleware has left it.
        custom.app.user_middleware.append(Middleware(Authentication, server, routes))
    is_auth_first = http.middleware_order == "auth_first"
    return Authentication(custom, server, routes) if is_auth_first else custom


def create_api(server: Server, *, with_protocol: bool = True) -> FastAPI:
    """Return the server's own routes, without the project's application and the middleware."""
    http = server.config.http
    options: dict[str, Any] = {
        "title": "stepgraph",
        "version": __version__,
        "redoc_url": None,
        "redirect_slashes": False,
        "max_body_size": limits.BODY_BYTES,
        "telemetry": REQUEST_SPANS,
    }
    if http.disable_meta:
        app = FastAPI(openapi_url=None, **options)
    else:
        app = FastAPIOffline(swagger_ui_parameters={"validatorUrl": None}, **options)
    app.state.server = server
    for router in ROUTERS if with_protocol else ROUTERS[:2]:
        app.router.routes += [each for each in router.routes if not _groups(each) & http.disabled]
    for kind in (*EXPECTED_ERRORS, Exception):
        app.add_exception_handler(kind, _error_response)
    app.openapi = cache(partial(describe, app, server))  # type: ignore[method-assign]
    return app


def _groups(route: Any) -> set[str]:
    """Return each `X` for which `http.disable_X` removes a route: its path's words and its tags."""
    words = {*route.path.split("/"), *map(str.lower, route.tags)}
    return words | {"ui"} if "studio" in words else words


async def _error_response(request: Request, error: Exception) -> Response:
    refusal = as_refusal(error)
    return Json(refusal.body, refusal.status, refusal.headers)
