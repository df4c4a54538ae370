"""Imports the part of a route that needs an extra, when the route is first called."""

from __future__ import annotations

import asyncio
from functools import cache
from importlib import import_module
from types import ModuleType

from stepgraph.server.errors import Refusal

_import_once = cache(import_module)


async def import_for_route(module: str, extra: str) -> ModuleType:
    """Return a module, or refuse the request with the name of the extra that it lacks.

    Each protocol's package takes about a second to import. Most servers never need it, so it is
    not imported at start, and a thread does the import so that runs and streams go on meanwhile.
    """
    try:
        return await asyncio.to_thread(_import_once, module)
    except ImportError as error:
        raise Refusal(
            501, f"This route needs stepgraph's extra {extra!r}, which is not installed: {error}."
        ) from None
