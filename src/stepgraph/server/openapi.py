"""The OpenAPI document: the server's routes, the project's own, and `auth.openapi`."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from stepgraph.server.services import Server


def describe(api: FastAPI, server: Server) -> dict[str, Any]:
    """Return the document that `/openapi.json` serves."""
    # Where both have a method and a path, the later one is described, and that is the project's.
    routes = [*api.routes, *(server.custom_app.app.routes if server.custom_app else ())]
    prefix = server.config.http.mount_prefix
    servers = [{"url": prefix}] if prefix else None
    document = get_openapi(title=api.title, version=api.version, routes=routes, servers=servers)
    given = server.config.auth.openapi
    if given.securitySchemes:
        document.setdefault("components", {})["securitySchemes"] = given.securitySchemes
    if given.security:
        document["security"] = given.security
    for path, methods in given.paths.items():
        for method, security in methods.items():
            if operation := document["paths"].get(path, {}).get(method.lower()):
                operation["security"] = security
    return document
