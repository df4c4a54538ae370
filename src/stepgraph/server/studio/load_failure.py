"""Shows in the page why the project cannot be loaded, while `dev` waits for another edit."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from stepgraph._tracebacks import from_users_code
from stepgraph.server.config import Config
from stepgraph.server.routes.base import Json
from stepgraph.server.studio.page import page_router

_PROBLEM = "The project could not be loaded. The server starts again after your next edit."


@contextmanager
def explaining(
    error: BaseException, listener: socket.socket, config: Config, *, has_keys: bool
) -> Iterator[None]:
    """Serve the page, and answer every other request with a 503.

    The project's auth may be the very thing that failed to load, so nobody can be authenticated.
    The traceback is therefore given only where the studio would have needed no credentials.
    """
    app = FastAPI(openapi_url=None)
    body = {"detail": _PROBLEM}
    if not config.http.disable_ui:
        app.include_router(page_router, prefix=config.http.mount_prefix)
        if not (has_keys or config.auth.disable_studio_auth):
            body["traceback"] = from_users_code(error)

    async def refuse(request: Request, _: Exception) -> Response:
        return Json(body, 503)

    app.add_exception_handler(404, refuse)
    # Another site could otherwise read the answer by pointing its own name at this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    http = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    serving = threading.Thread(target=http.run, args=([listener],))
    serving.start()
    try:
        yield
    finally:
        http.should_exit = True
        serving.join()
