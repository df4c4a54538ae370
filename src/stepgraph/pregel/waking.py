"""Sending events to threads, and continuing the threads whose waits have ended."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig

from stepgraph._clock import microseconds, now
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.storage import awaited_in
from stepgraph.checkpoint.external import ExternalSaver
from stepgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_WAKE
from stepgraph.engine.awaited import UNNAMED, is_of_graph
from stepgraph.engine.ports import Driver
from stepgraph.errors import CheckpointNotFoundError, ThreadConflictError
from stepgraph.pregel import configs
from stepgraph.pregel.base import GraphBase
from stepgraph.pregel.calls import thread_of

T = TypeVar("T")

_log = logging.getLogger("stepgraph")


class Waker:
    """A graph's access to the inboxes and the index of due threads in its saver."""

    def __init__(self, graph: GraphBase, driver: Driver, given: RunnableConfig | None) -> None:
        self._graph, self._driver, self._given = graph, driver, given
        self._config = configs.merged(graph.config, given)
        saver = self._config[CONF].get(CONFIG_KEY_CHECKPOINTER) or graph.checkpointer
        saver = saver.builtin if isinstance(saver, ExternalSaver) else saver
        if saver is None or isinstance(saver, bool):
            raise ValueError("No checkpointer set: compile the graph with one to keep threads.")
        if not isinstance(saver, Saver):
            raise TypeError(
                f"{type(saver).__name__} keeps no events and no index of due threads. Use one of "
                "stepgraph's own savers, or continue a due thread with invoke(None, config)."
            )
        self._saver = saver

    def _io(self, work: Callable[[], T]) -> Awaitable[T]:
        return self._driver.io(work, partial(self._saver._call, work))

    async def send_event(self, name: str, payload: Any, event_id: str | None) -> bool:
        """Store an event for the config's thread. Return false if it is a repeat."""
        thread_id, saver = thread_of(self._config), self._saver

        def send() -> bool:
            if saver._storage.find(thread_id) is None:
                raise CheckpointNotFoundError(
                    f"Thread {thread_id!r} has no checkpoints, so it cannot be sent an event."
                )
            return saver._send_event(thread_id, name, payload, event_id)

        return await self._io(send)

    async def due_threads(self) -> list[str]:
        """Return this graph's due threads, earliest first. A server wakes its own."""
        return await self._io(self._find_due)

    def _find_due(self) -> list[str]:
        storage, name, plan = self._saver._storage, self._graph.get_name(), self._graph._plan
        found = []
        for thread_id, text in storage.due_threads(microseconds(now())):
            if (awaited := awaited_in(text)) is None or storage.catalog.wakes(thread_id):
                continue
            if is_of_graph(awaited, name, plan):
                found.append(thread_id)
            elif awaited.graph == name == UNNAMED and "unnamed" not in plan.warned:
                plan.warned.add("unnamed")
                _log.warning(
                    "Thread %r is due, but was left alone: the graph that paused it has other "
                    "nodes or keys than this one. Graphs that have a name, from compile(name=...), "
                    "keep their threads through any change.",
                    thread_id,
                )
        return found

    async def resume_due(self, context: Any) -> list[str]:
        """Continue the due threads one after another, or the one that the config names."""
        is_named = self._config[CONF].get("thread_id") is not None
        resumed, graph = [], self._graph
        for thread_id in [thread_of(self._config)] if is_named else await self.due_threads():
            own = {CONF: {"thread_id": thread_id, CONFIG_KEY_WAKE: "if_due"}}
            calls = (partial(call, context=context) for call in (graph.invoke, graph.ainvoke))
            try:
                await self._driver.io(*calls, None, configs.merged(self._given, own))
            except ThreadConflictError:
                continue  # An answer, or another process, was first.
            except Exception:
                if is_named:
                    raise
                _log.exception("Thread %r was due, and failed when it was continued.", thread_id)
            resumed.append(thread_id)
        return resumed
