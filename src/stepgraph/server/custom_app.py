"""The project's own Starlette or FastAPI application, named by `http.app`.

The project's application is the outer one. The server's API is attached to it as its last route,
so the project's middleware sees every request and its routes take precedence.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Match, Mount, NoMatchFound, Route
from starlette.types import Receive, Scope, Send

from stepgraph.server.config import Cors
from stepgraph.server.errors import SetupError


class CustomApp:
    """An ASGI application that gives each request the state from the project's lifespan."""

    def __init__(self, app: Any) -> None:
        if not isinstance(app, Starlette):
            raise SetupError(f"http.app must name a Starlette or FastAPI app, not {app!r:.80}.")
        self.app = app
        self._state: dict[str, Any] = {}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Run the project's startup code, and on leaving its shutdown code."""
        async with self.app.router.lifespan_context(self.app) as state:
            self._state = dict(state or {})
            yield

    @property
    def cors(self) -> Cors | None:
        """What the project's own `CORSMiddleware` allows, if it has one."""
        for each in self.app.user_middleware:
            if isinstance(each.cls, type) and issubclass(each.cls, CORSMiddleware):
                names = ("allow_origins", "allow_origin_regex")
                return Cors.model_validate({name: each.kwargs.get(name) for name in names})
        return None

    def has_route(self, method: str, path: str) -> bool:
        """Tell whether one of the project's own routes would take a request."""
        scope = {"type": "http", "method": method, "path": path, "headers": []}
        route = find_route(self.app.routes, scope)[1]
        return route is not None and not isinstance(route, ApiRoutes)

    def attach(self, api: FastAPI) -> None:
        """Serve `api` for the requests that match none of the project's routes."""
        routes = self.app.router.routes
        if isinstance(app := self.app, FastAPI):
            # FastAPI adds these by itself. The server's own pages describe both sets of routes.
            pages = (app.openapi_url, app.docs_url, app.redoc_url)
            pages += (app.swagger_ui_oauth2_redirect_url,)  # type: ignore[assignment]
            routes[:] = [
                each for each in routes if type(each) is not Route or each.path not in pages
            ]
        # A mount at the root, such as a front end's files, matches every path and would hide all.
        at_root = (n for n, each in enumerate(routes) if isinstance(each, Mount) and not each.path)
        routes.insert(next(at_root, len(routes)), ApiRoutes(api))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = self._state | scope.get("state", {})
        await self.app(scope, receive, send)


class ApiRoutes(BaseRoute):
    """All the routes of the server's API, as one route of another application."""

    def __init__(self, api: FastAPI) -> None:
        self.api = api

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return find_route(self.api.routes, scope)[0], {}

    def url_path_for(self, name: str, /, **path_params: Any) -> Any:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.api(scope, receive, send)


def find_route(routes: Sequence[BaseRoute], scope: Scope) -> tuple[Match, BaseRoute | None, Scope]:
    """Return how well a request matches, and for a full match its route and path parameters."""
    best = Match.NONE
    for route in routes:
        match, found = route.matches(scope)
        if match is Match.FULL:
            return match, route, found.get("path_params", {})
        best = match if match is Match.PARTIAL else best
    return best, None, {}
