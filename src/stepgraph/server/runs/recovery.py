"""Whether a run that lost its process had in fact ended.

Continuing a thread passes the breakpoint that it is at. So a run that reached one, and died before
it could say so, must not be continued: nobody has approved the next step.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, cast

from stepgraph.checkpoint.serving import Head
from stepgraph.constants import CONF, START
from stepgraph.server.graphs import Graph
from stepgraph.server.records.runs import Ending, RunRecord
from stepgraph.types import StateSnapshot


async def reached_ending(graph: Graph, run: RunRecord, head: Head) -> Ending | None:
    """Return how a run that has written to its thread ended, or `None` if it has more to do."""
    state = await graph.aget_state({CONF: {"thread_id": run.thread_id}}, subgraphs=True)
    if head.status == "finished":
        return Ending("success")
    asks = state.interrupts and head.status == "paused"
    if asks or await _is_at_breakpoint(graph, graph, run.run_id, state, run.kwargs):
        return Ending("success", outcome="interrupted")
    return None


async def _is_at_breakpoint(
    root: Graph, graph: Graph, run_id: str, state: StateSnapshot, options: dict[str, Any]
) -> bool:
    metadata = state.metadata or {}
    # At a checkpoint that it did not reach by a step of its own, the run was told to go on.
    if metadata.get("run_id") == run_id and metadata.get("source") == "loop":
        if _hits(options.get("interrupt_before") or graph.interrupt_before_nodes, state.next):
            return True
        after = options.get("interrupt_after") or graph.interrupt_after_nodes
        if after and state.parent_config:
            ran = (await root.aget_state(state.parent_config)).tasks
            if _hits(after, [task.name for task in ran]):
                return True
    subgraphs = dict(graph.get_subgraphs())
    for task in state.tasks:
        inner = subgraphs.get(task.name)
        if not (isinstance(task.state, StateSnapshot) and hasattr(inner, "interrupt_before_nodes")):
            continue
        if await _is_at_breakpoint(root, cast(Graph, inner), run_id, task.state, {}):
            return True
    return False


def _hits(breakpoints: Collection[str], nodes: Collection[str]) -> bool:
    return any(node != START and (breakpoints == "*" or node in breakpoints) for node in nodes)
