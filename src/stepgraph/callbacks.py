"""LangChain callbacks for a graph's pauses and resumptions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.runnables import RunnableConfig

from stepgraph.types import Interrupt

__all__ = [
    "GraphCallbackHandler",
    "GraphInterruptEvent",
    "GraphLifecycleEvent",
    "GraphLifecycleStatus",
    "GraphResumeEvent",
    "get_async_graph_callback_manager_for_config",
    "get_sync_graph_callback_manager_for_config",
]

GraphLifecycleStatus: TypeAlias = Literal[
    "input", "pending", "done", "interrupt_before", "interrupt_after", "out_of_steps"
]


@dataclass(frozen=True)
class _Event:
    run_id: UUID | None
    status: GraphLifecycleStatus
    checkpoint_id: str
    checkpoint_ns: tuple[str, ...]


@dataclass(frozen=True)
class GraphResumeEvent(_Event):
    """A run continued from a checkpoint."""


@dataclass(frozen=True)
class GraphInterruptEvent(_Event):
    """A run paused. At a breakpoint, `interrupts` is empty."""

    interrupts: tuple[Interrupt, ...]


GraphLifecycleEvent: TypeAlias = GraphInterruptEvent | GraphResumeEvent


class GraphCallbackHandler(BaseCallbackHandler):
    """Subclass it and pass an instance in `config["callbacks"]`. Methods may be async."""

    def on_interrupt(self, event: GraphInterruptEvent) -> Any:
        """The run paused."""

    def on_resume(self, event: GraphResumeEvent) -> Any:
        """The run continued."""


class _Manager(BaseCallbackManager):
    run_id: UUID | None = None


class _SyncManager(_Manager):
    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        handle_event(self.handlers, "on_interrupt", None, event)

    def on_resume(self, event: GraphResumeEvent) -> None:
        handle_event(self.handlers, "on_resume", None, event)


class _AsyncManager(_Manager):
    async def on_interrupt(self, event: GraphInterruptEvent) -> None:
        await ahandle_event(self.handlers, "on_interrupt", None, event)

    async def on_resume(self, event: GraphResumeEvent) -> None:
        await ahandle_event(self.handlers, "on_resume", None, event)


M = TypeVar("M", bound=_Manager)


def _manager(kind: type[M], config: RunnableConfig, run_id: UUID | None) -> M:
    given = config.get("callbacks")
    handlers = given.handlers if isinstance(given, BaseCallbackManager) else given or ()
    manager = kind([each for each in handlers if isinstance(each, GraphCallbackHandler)])
    # Tracing libraries patch the constructor to add their handler, which may lack these events.
    manager.handlers = [each for each in manager.handlers if hasattr(each, "on_interrupt")]
    manager.run_id = run_id
    return manager


def get_sync_graph_callback_manager_for_config(
    config: RunnableConfig, *, run_id: UUID | None = None
) -> _SyncManager:
    """Return a manager that sends events to the config's `GraphCallbackHandler`s."""
    return _manager(_SyncManager, config, run_id)


def get_async_graph_callback_manager_for_config(
    config: RunnableConfig, *, run_id: UUID | None = None
) -> _AsyncManager:
    """Async form of `get_sync_graph_callback_manager_for_config`."""
    return _manager(_AsyncManager, config, run_id)
