"""Finds the calls of subgraphs that have begun and not returned.

A task is stored only once it has ended, failed or asked. So for a subgraph that is running, or that
stands at one of its own breakpoints, only the graph can tell the task's id, and thus the namespace.
"""

from __future__ import annotations

from asyncio import to_thread
from collections.abc import Collection
from contextlib import suppress

from stepgraph.constants import CONF
from stepgraph.server.graphs import Graph
from stepgraph.server.studio.history import History, is_done
from stepgraph.types import PregelTask, StateSnapshot

# The history of a call, by the namespace and the node that made it.
Calls = dict[tuple[str, str], History]


async def next_paths(graph: Graph, history: History, state: StateSnapshot) -> list[str]:
    """Return the path of each node that runs next: the innermost, if a subgraph has begun."""
    paths: list[str] = []
    for task in await _unfinished(history, state):
        call = await _call_of(graph, history, task)
        inner = await next_paths(graph, *call) if call else []
        paths += [f"{task.name}:{path}" for path in inner] or [task.name]
    return paths or list(state.next)


async def calls_in(
    graph: Graph, history: History, state: StateSnapshot, opened: Collection[str]
) -> Calls:
    """Find a call under way for each node whose path is in `opened`."""
    calls: Calls = {}
    for task in await _unfinished(history, state):
        key = history.namespace, task.name
        is_wanted = history.prefix + task.name in opened and key not in calls
        if is_wanted and (call := await _call_of(graph, history, task)):
            calls |= {key: call[0], **await calls_in(graph, *call, opened)}
    return calls


async def _unfinished(history: History, state: StateSnapshot) -> list[PregelTask]:
    if not any(task.state for task in state.tasks):
        return []
    stored = await to_thread(history.tasks_from, state.config[CONF]["checkpoint_id"])
    done = {task.id for task in stored if is_done(task)}
    return [task for task in state.tasks if task.id not in done]


async def _call_of(
    graph: Graph, history: History, task: PregelTask
) -> tuple[History, StateSnapshot] | None:
    if task.state is None:
        return None
    inner = await to_thread(history.inside, task.name, task.id)
    # A remote graph stores nothing here, and is not asked.
    if await to_thread(inner.header, None):
        with suppress(ValueError):  # The graph no longer has this subgraph.
            if (state := await graph.aget_state(inner.config(None))).next:
                return inner, state
    return None
