"""Reports the fields of a request that its route does not use.

They are not refused, so that a newer client keeps working. They are named in a response header,
and once in the log, so that nobody relies on one by mistake.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute

from stepgraph.server.logs import about, logger
from stepgraph.server.models import Body

_MOST_NAMED: Final = 10


class UnusedFields:
    """Knows the query parameters of one route, and the fields of its body."""

    def __init__(self, route: APIRoute) -> None:
        self._path = route.path
        self._parameters = set(_query_parameters(route.dependant))
        model: Any = route.body_field and route.body_field.field_info.annotation
        is_checked = isinstance(model, type) and issubclass(model, Body)
        self._model: type[Body] | None = model if is_checked else None

    async def report(self, request: Request, response: Response) -> None:
        """Name the unused fields of a request that has succeeded."""
        names = [name for name in request.query_params if name not in self._parameters]
        if self._model is not None and await request.body():
            names += _unused_in(await request.json(), self._model)
        if names:
            listed = ", ".join(quote(name[:50]) for name in names[:_MOST_NAMED])
            response.headers["X-Ignored-Fields"] = listed
            _warn_once(self._path, listed)


def _unused_in(body: Any, model: type[Body]) -> Iterator[str]:
    if isinstance(body, dict):
        yield from (
            name for name, value in body.items() if name not in model.model_fields and value
        )
        for name, part in model.parts(body).items():
            yield from (f"{name}.{inner}" for inner in _unused_in(body.get(name), part))


def _query_parameters(dependant: Dependant) -> Iterator[str]:
    yield from (each.alias for each in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_parameters(inner)


@lru_cache(1000)
def _warn_once(route: str, fields: str) -> None:
    logger.warning("request fields ignored", extra=about(route=route, fields=fields))
