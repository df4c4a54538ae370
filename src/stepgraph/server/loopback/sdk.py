"""Connects `langgraph_sdk` to this server.

The SDK looks for the server that it runs in by importing a few names from `langgraph_api`. That is
its only hook, so modules with those names, and nothing else, are put in `sys.modules`.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any, Final

from stepgraph.server.loopback import cache
from stepgraph.server.loopback.transport import LoopbackTransport

_PACKAGE: Final = "langgraph_api"
_MODULES: Final[dict[str, dict[str, Any]]] = {
    # A client may be made before the server exists, so the transport finds the app by itself.
    "server": {"app": None},
    "asgi_transport": {"ASGITransport": LoopbackTransport},
    "cache": {
        "cache_get": cache.cache_get,
        "cache_set": cache.cache_set,
        "swr": cache.swr,
        "SWRResult": cache.SWRResult,
    },
}


def install() -> None:
    """Provide the modules. Call it before the project's code is imported."""
    package = sys.modules[_PACKAGE] = module_from_spec(ModuleSpec(_PACKAGE, None, is_package=True))
    for name, members in _MODULES.items():
        module = module_from_spec(ModuleSpec(f"{_PACKAGE}.{name}", None))
        vars(module).update(members)
        sys.modules[module.__name__] = module
        setattr(package, name, module)
