"""The import hook that answers for `langgraph` and its submodules.

A switched environment imports this at the start of every Python process, so it imports little.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.
if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

ALIAS = "langgraph"

# Other distributions install into these, so each is a package of its own, not one of ours.
_SHARED = ("checkpoint", "store", "cache")


class AliasFinder:
    """Gives `langgraph.x` the very module `stepgraph.x`, so classes are the same under both."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return how to load `fullname`: as one of ours, from the table of names, or from disk."""
        top, _, inner = fullname.partition(".")
        if top != ALIAS:
            return None
        if _is_synthetic(inner):
            return ModuleSpec(fullname, self, is_package=True)  # type: ignore[arg-type]
        if _is_ours(inner):
            return ModuleSpec(fullname, self)  # type: ignore[arg-type]
        area = inner.partition(".")[0]
        if area in _SHARED or not (_is_synthetic(area) or _is_ours(area)):
            return PathFinder.find_spec(fullname, _folders_on_disk(fullname.rpartition(".")[0]))
        # The rest of the real package is its engine, which must not run half of a graph.
        raise ModuleNotFoundError(
            f"No module named {fullname!r}: it is internal to LangGraph's engine, and stepgraph "
            "is answering for langgraph in this process.",
            name=fullname,
        )

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        """Return our own module, so that import hooks which patch it receive the real one."""
        inner = spec.name.partition(".")[2]
        if _is_synthetic(inner):
            return None
        module = import_module(f"stepgraph.{inner}")
        spec.loader_state = module.__spec__  # The import system is about to overwrite it.
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Give the module the names that LangGraph's module has besides ours."""
        from stepgraph.compat._names import add_names

        assert module.__spec__ is not None
        inner = module.__spec__.name.partition(".")[2]
        if not _is_synthetic(inner):
            module.__spec__ = module.__spec__.loader_state
        if inner and inner not in _SHARED:
            add_names(module, inner)

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        """Let libraries find LangGraph's version where LangGraph itself is not installed."""
        # Installers name the folders to search, and must see only what is really there.
        if "path" not in vars(context) and context.name in (None, ALIAS):
            from stepgraph.compat._distribution import stand_in_if_missing

            yield from stand_in_if_missing()


def _is_synthetic(inner: str) -> bool:
    """Tell whether the module `langgraph.<inner>` is made here, rather than being one of ours."""
    from stepgraph.compat._names import SYNTHETIC_MODULES

    return not inner or inner in _SHARED or inner in SYNTHETIC_MODULES


def _is_ours(inner: str) -> bool:
    parent = inner.rpartition(".")[0]
    if parent and not (
        _is_ours(parent) and hasattr(import_module(f"stepgraph.{parent}"), "__path__")
    ):
        return False
    return find_spec(f"stepgraph.{inner}") is not None


def _folders_on_disk(package: str) -> list[str]:
    return [os.path.join(entry, *package.split(".")) for entry in sys.path]
