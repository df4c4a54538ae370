"""Finding the graphs that a node runs. Done on first need, since it may read the node's source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableLambda, RunnableSequence
from langchain_core.runnables.utils import get_function_nonlocals

from stepgraph._runnable import RunnableCallable
from stepgraph.constants import NS_SEP
from stepgraph.engine.plan import PregelNode
from stepgraph.pregel.protocol import PregelProtocol


def subgraphs_of(node: PregelNode) -> Sequence[Any]:
    """Return the graph that a node is, or that its code names, if it keeps checkpoints."""
    if node.found_subgraphs is None:
        node.found_subgraphs = _find(node.bound)
    return node.found_subgraphs


def has_subgraph(node: PregelNode) -> bool:
    """Tell whether a node is known to run a graph."""
    return bool(subgraphs_of(node))


def _find(runnable: Any) -> list[Any]:
    candidates, seen = [runnable], set()
    for each in candidates:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, PregelProtocol):
            if getattr(each, "checkpointer", None) is not False:
                return [each]
        elif isinstance(each, RunnableSequence):
            candidates += each.steps
        elif isinstance(each, RunnableLambda):
            candidates += each.deps
        elif isinstance(each, RunnableCallable):
            for func in filter(None, (each.func, each.afunc)):
                # A name such as `child.invoke` gives the method, whose owner is the graph.
                candidates += [getattr(v, "__self__", v) for v in get_function_nonlocals(func)]
    return []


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
        for graph in subgraphs_of(node):
            if namespace in (None, name):
                yield name, graph
            if recurse and namespace != name and hasattr(graph, "nodes"):
                rest = namespace and namespace[len(name) + 1 :]
                for inner_name, inner in walk(graph.nodes, rest, recurse):
                    yield f"{name}{NS_SEP}{inner_name}", inner
