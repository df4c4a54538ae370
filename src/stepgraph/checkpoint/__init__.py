"""Saving and loading the checkpoints of threads."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepgraph.checkpoint.core.results import CheckpointHeader, Damage, TaskInfo, ThreadInfo
    from stepgraph.checkpoint.core.saver import Saver
    from stepgraph.checkpoint.urls import open_saver

__all__ = ["CheckpointHeader", "Damage", "Saver", "TaskInfo", "ThreadInfo", "open_saver"]

_HOMES = {"Saver": "core.saver", "open_saver": "urls"}


def __getattr__(name: str) -> Any:
    # On first use, so that importing a serializer does not import every saver.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'core.results')}"), name)
