"""The ASGI application."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
_EXPOSED = ["Content-Location", "Location", "Retry-After", "X-Pagination-Next"]


def create_app(server: Server, origins: Sequence[str], *, with_protocol: bool = True) -> FastAPI:
    """Return the application. A worker's has only the routes for health and metrics."""
    app = FastAPIOffline(
        title="stepgraph",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        max_body_size=limits.BODY_BYTES,
    )
    app.state.server = server
    app.include_router(system.router)
    if with_protocol:
        for module in (runs, threads, state, assistants, crons, store):
            app.include_router(module.router)
        app.include_router(api_router)
        app.include_router(page_router)
    for kind in (Refusal, RequestValidationError, StorageError, Leaving, *_STATUSES, Exception):
        app.add_exception_handler(kind, _answer)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_credentials="*" not in origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
    app.add_middleware(BrowserGuard, origins=origins, loopback_only=server.guard.kind == "none")
    app.add_middleware(RequestLog)
    return app


async def _answer(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    return Json(refusal.body, refusal.status, refusal.headers)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Invalid([_fault(each) for each in error.errors()])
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


def _fault(error: dict[str, Any]) -> tuple[Sequence[str | int], str]:
    where, *path = error["loc"]
    if isinstance(error.get("input"), bytes):
        return [where], "send JSON, with the header Content-Type: application/json"
    return path or [where], error["msg"]
