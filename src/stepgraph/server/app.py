"""The ASGI application."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from stepgraph.errors import (
    CheckpointNotFoundError,
    InvalidUpdateError,
    StorageError,
    ThreadConflictError,
)
from stepgraph.server import limits
from stepgraph.server.errors import Invalid, Refusal
from stepgraph.server.logs import about, logger
from stepgraph.server.middleware import BrowserGuard, RequestLog
from stepgraph.server.routes import assistants, crons, runs, state, store, system, threads
from stepgraph.server.routes.base import Json
from stepgraph.server.runs.following import Leaving
from stepgraph.server.services import Server
from stepgraph.server.studio import api_router, page_router
from stepgraph.version import __version__

_STATUSES = {CheckpointNotFoundError: 404, ThreadConflictError: 409, InvalidUpdateError: 422}

# Every route of the server. The first two routers are all that a worker serves.
ROUTERS: Final = (
    system.public_router,
    system.router,
    runs.router,
    threads.router,
    state.router,
    assistants.router,
    crons.router,
    store.router,
    api_router,
    page_router,
)


def create_app(server: Server, *, with_protocol: bool = True) -> FastAPI:
    """Return the application. A worker's has only the routes for health and metrics."""
    http = server.config.http
    options: dict[str, Any] = {
        "title": "stepgraph",
        "version": __version__,
        "redoc_url": None,
        "redirect_slashes": False,
        "max_body_size": limits.BODY_BYTES,
    }
    if http.disable_meta:
        app = FastAPI(openapi_url=None, **options)
    else:
        app = FastAPIOffline(swagger_ui_parameters={"validatorUrl": None}, **options)
    app.state.server = server
    for router in ROUTERS if with_protocol else ROUTERS[:2]:
        app.router.routes += [each for each in router.routes if not _groups(each) & http.disabled]
    for kind in (Refusal, RequestValidationError, StorageError, Leaving, *_STATUSES, Exception):
        app.add_exception_handler(kind, _error_response)
    origins = [each.rstrip("/") for each in (*server.settings.origins, *http.cors.allow_origins)]
    cors = http.cors.model_copy(update={"allow_origins": origins})
    if origins or cors.allow_origin_regex:
        defaults: dict[str, Any] = {"allow_credentials": "*" not in origins}
        app.add_middleware(CORSMiddleware, **defaults | cors.model_dump(exclude_none=True))
    app.add_middleware(BrowserGuard, cors=cors, loopback_only=server.guard.kind == "none")
    app.add_middleware(RequestLog)
    return app


def _groups(route: Any) -> set[str]:
    """Return each `X` for which `http.disable_X` removes a route: its path's words and its tags."""
    words = {*route.path.split("/"), *map(str.lower, route.tags)}
    return words | {"ui"} if "studio" in words else words


async def _error_response(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    return Json(refusal.body, refusal.status, refusal.headers)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Invalid([_field_error(each) for each in error.errors()])
    if isinstance(error, Leaving):
        return Refusal(503, "This process is stopping.", {"Retry-After": "1"})
    if isinstance(error, StorageError):
        logger.error("the database failed", extra=about(error=str(error)))
        return Refusal(503, f"The database failed ({type(error).__name__}). See the server's log.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, str(error))
    # uvicorn drops the connection after an unexpected error, so the client must not reuse it.
    detail = f"The server failed ({type(error).__name__}). See its log."
    return Refusal(500, detail, {"Connection": "close"})


def _field_error(error: dict[str, Any]) -> tuple[Sequence[str | int], str]:
    where, *path = error["loc"]
    if isinstance(error.get("input"), bytes):
        return [where], "send JSON, with the header Content-Type: application/json"
    return path or [where], error["msg"]
