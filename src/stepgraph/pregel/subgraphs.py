"""Walking the graphs below a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepgraph.constants import NS_SEP
from stepgraph.engine.plan import PregelNode


def walk(
    nodes: Mapping[str, PregelNode], namespace: str | None, recurse: bool
) -> Iterator[tuple[str, Any]]:
    """Yield `(node names joined by |, graph)`: all of them, or the one at `namespace`."""
    head, separator, below = (namespace or "").partition(NS_SEP)
    for name, node in nodes.items():
        if head in node.former_names:  # an upgraded thread keeps its namespaces
            namespace = f"{name}{separator}{below}"
        if namespace is not None and not f"{namespace}{NS_SEP}".startswith(f"{name}{NS_SEP}"):
            continue
        for graph in node.subgraphs:
            if namespace in (None, name):
                yield name, graph
            if recurse and namespace != name and hasattr(graph, "nodes"):
                rest = namespace and namespace[len(name) + 1 :]
                for inner_name, inner in walk(graph.nodes, rest, recurse):
                    yield f"{name}{NS_SEP}{inner_name}", inner
