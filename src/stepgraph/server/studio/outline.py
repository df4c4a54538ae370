"""A graph's shape as the page draws it, with each subgraph inside its node."""

from __future__ import annotations

from typing import Any, Final

from stepgraph.channels.binop import Reduced
from stepgraph.graph.message import add_messages
from stepgraph.pregel import Pregel
from stepgraph.server.graphs import Graph

_MAX_DEPTH: Final = 8


def outline_of(graph: Graph, outer: tuple[Graph, ...] = ()) -> dict[str, Any]:
    """Describe nodes and edges, and how the keys that have a reducer take a write."""
    drawn, outer = graph.get_graph(), (*outer, graph)
    inner = {
        name: outline_of(subgraph, outer)
        for name, subgraph in graph.get_subgraphs()
        # A remote graph would have to be asked over the network, and a graph may call itself.
        if isinstance(subgraph, Pregel) and subgraph not in outer and len(outer) < _MAX_DEPTH
    }
    return {
        "nodes": [{"name": name, "inner": inner.get(name)} for name in drawn.nodes],
        "edges": [
            {
                "source": edge.source,
                "target": edge.target,
                "label": None if edge.data is None else str(edge.data),
                "conditional": edge.conditional,
            }
            for edge in drawn.edges
        ],
        "merges": {
            key: "messages" if _adds_messages(channel) else "reducer"
            for key, channel in graph.channels.items()
            if isinstance(channel, Reduced)
        },
    }


def _adds_messages(channel: Reduced[Any]) -> bool:
    return getattr(channel.reducer, "func", channel.reducer) is add_messages
