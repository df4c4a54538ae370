"""Placeholders for the handles that v3 event streaming returns."""

from stepgraph.stream._placeholder import Placeholder

__all__ = ["AsyncGraphRunStream", "AsyncSubgraphRunStream", "GraphRunStream", "SubgraphRunStream"]


class GraphRunStream(Placeholder):
    """Placeholder. Use `stream`."""


class AsyncGraphRunStream(Placeholder):
    """Placeholder. Use `astream`."""


class SubgraphRunStream(GraphRunStream):
    """Placeholder. Use `stream(subgraphs=True)`."""


class AsyncSubgraphRunStream(AsyncGraphRunStream):
    """Placeholder. Use `astream(subgraphs=True)`."""
