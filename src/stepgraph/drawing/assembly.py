"""Builds the drawable graph of a plan, with its subgraphs opened if they are given."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Final

from langchain_core.runnables import graph as core

from stepgraph._runnable import RunnableCallable
from stepgraph.channels.last_value import LastValueAfterFinish
from stepgraph.constants import END, START
from stepgraph.drawing.graph import Graph
from stepgraph.drawing.walk import edges_of
from stepgraph.engine.plan import Plan, PregelNode

_PASS_THROUGH: Final = RunnableCallable(lambda value: value, trace=False)


def graph_of(
    plan: Plan,
    *,
    interrupt_before: Collection[str] = (),
    interrupt_after: Collection[str] = (),
    subgraphs: Mapping[str, core.Graph] | None = None,
) -> Graph:
    """Return the graph of a plan. A node in `subgraphs` is replaced by the graph given for it."""
    breakpoints = {"before": interrupt_before, "after": interrupt_after}
    graph = Graph(edges=edges_of(plan))
    for name, node in plan.nodes.items():
        data = _PASS_THROUGH if node.bound is None else node.bound
        graph.add_node(data, name, metadata=_metadata(plan, node, breakpoints) or None)
    ends = {end for edge in graph.edges for end in (edge.source, edge.target)}
    for name in (START, END):
        if name in ends and name not in graph.nodes:
            graph.add_node(None, name)
    for name, inner in (subgraphs or {}).items():
        _open(graph, name, core.Graph(dict(inner.nodes), list(inner.edges)))
    return graph


def _metadata(
    plan: Plan, node: PregelNode, breakpoints: Mapping[str, Collection[str]]
) -> dict[str, Any]:
    metadata = dict(node.metadata or {})
    if any(isinstance(plan.channels.get(each), LastValueAfterFinish) for each in node.triggers):
        metadata["defer"] = True
    # "*" is not a list of names, and marks nothing.
    stops = [when for when, names in breakpoints.items() if names != "*" and node.name in names]
    if stops:
        metadata["__interrupt"] = ",".join(stops)
    if isinstance(tools := getattr(node.bound, "tools_by_name", None), Mapping) and tools:
        metadata["__tools"] = list(tools)
    return metadata


def _open(graph: Graph, name: str, inner: core.Graph) -> None:
    """Put `inner` in the place of the node `name`, if it has one way in and one way out."""
    if len(inner.nodes) < 2 or not inner.first_node() or not inner.last_node():
        return
    inner.trim_first_node()
    inner.trim_last_node()
    del graph.nodes[name]
    first, last = graph.extend(inner, prefix=name)
    assert first and last
    graph.edges = [
        edge.copy(
            source=last.id if edge.source == name else None,
            target=first.id if edge.target == name else None,
        )
        for edge in graph.edges
    ]
