"""A graph's shape as the page draws it, with each subgraph inside its node."""

from __future__ import annotations

from typing import Any, Final

from langchain_core.runnables.graph import Edge

from stepgraph.pregel import Pregel
from stepgraph.server.graphs import Graph

_MAX_DEPTH: Final = 8


def outline_of(graph: Graph, outer: tuple[Graph, ...] = ()) -> dict[str, Any]:
    """Describe nodes and edges. `outer` holds the graphs around this one."""
    drawn, outer = graph.get_graph(), (*outer, graph)
    inner = {
        name: outline_of(subgraph, outer)
        for name, subgraph in graph.get_subgraphs()
        # A remote graph would have to be asked over the network, and a graph may call itself.
        if isinstance(subgraph, Pregel) and subgraph not in outer and len(outer) < _MAX_DEPTH
    }
    stops = graph.interrupt_before_nodes
    return {
        "nodes": [
            {"name": name, "inner": inner.get(name), "stops": stops == "*" or name in stops}
            for name in drawn.nodes
        ],
        "edges": [
            {
                "source": edge.source,
                "target": edge.target,
                "label": _label(graph, edge),
                "conditional": edge.conditional,
            }
            for edge in drawn.edges
        ],
    }


def _label(graph: Graph, edge: Edge) -> str | None:
    """Name every result of a router that leads along an edge. A run stores only the target."""
    routers = graph.nodes[edge.source].routers if edge.source in graph.nodes else ()
    ends = (pair for router in routers for pair in (router.ends or {}).items())
    results = list(dict.fromkeys(str(result) for result, target in ends if target == edge.target))
    if len(results) > 1:
        return " / ".join(results)
    return None if edge.data is None else str(edge.data)
