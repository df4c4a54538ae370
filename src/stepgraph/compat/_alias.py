"""The import hook that answers for `langgraph` and its submodules."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

from stepgraph.compat._private import EXTRA_NAMES, PRIVATE_MODULES

ALIAS = "langgraph"

# Other distributions install into these, so each is a package of its own, not one of ours.
_SHARED = ("checkpoint", "store", "cache")


class AliasFinder(MetaPathFinder, Loader):
    """Gives `langgraph.x` the very module `stepgraph.x`, so classes are the same under both."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return how to load `fullname`: as one of ours, from a table, or from disk."""
        top, _, inner = fullname.partition(".")
        if top != ALIAS:
            return None
        if not inner or inner in _SHARED or inner in PRIVATE_MODULES or _is_ours(inner):
            return ModuleSpec(fullname, self, is_package=True)
        if inner in EXTRA_NAMES:
            return ModuleSpec(fullname, self)
        area = inner.partition(".")[0]
        if area in _SHARED or not (area in PRIVATE_MODULES or _is_ours(area)):
            return PathFinder.find_spec(fullname, _folders_on_disk(fullname.rpartition(".")[0]))
        # The rest of the real package is its engine, which must not run half of a graph.
        raise ModuleNotFoundError(
            f"No module named {fullname!r}: it is internal to LangGraph's engine, and stepgraph "
            "is answering for langgraph in this process.",
            name=fullname,
        )

    def exec_module(self, module: ModuleType) -> None:
        """Swap the new, empty `module` for ours, or fill it from the tables."""
        name = module.__name__
        inner = name.partition(".")[2]
        if inner in PRIVATE_MODULES:
            vars(module).update(PRIVATE_MODULES[inner]())
        elif inner and inner not in _SHARED:
            if _is_ours(inner):
                module = sys.modules[name] = import_module(f"stepgraph.{inner}")
            for extra, value in EXTRA_NAMES.get(inner, dict)().items():
                vars(module).setdefault(extra, value)


def _is_ours(inner: str) -> bool:
    parent = inner.rpartition(".")[0]
    if parent and not (
        _is_ours(parent) and hasattr(import_module(f"stepgraph.{parent}"), "__path__")
    ):
        return False
    return find_spec(f"stepgraph.{inner}") is not None


def _folders_on_disk(package: str) -> list[str]:
    return [os.path.join(entry, *package.split(".")) for entry in sys.path]
