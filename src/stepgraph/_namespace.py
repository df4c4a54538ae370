"""Where in a thread a graph or a task runs.

A namespace is stored as text: segments joined by `|`, outermost first. The root graph's is empty.

| Segment | Meaning |
|---|---|
| `node:task_id` | one task of a node, and the first graph that the task calls |
| `node` | a subgraph that remembers across calls (`checkpointer=True`), so no task id |
| a number | a later graph that the same task calls, or a part of the task such as a tool call |
"""

from __future__ import annotations

from stepgraph.constants import NS_END, NS_SEP


class Namespace(tuple[str, ...]):
    """The segments of a namespace. `str()` gives the stored form."""

    @classmethod
    def parse(cls, text: str) -> Namespace:
        """Read the stored form."""
        return cls(text.split(NS_SEP) if text else ())

    def __str__(self) -> str:
        return NS_SEP.join(self)

    @property
    def nodes(self) -> Namespace:
        """The node names alone. A number counts calls, unless it is first and so must be a node."""
        kept = (each for place, each in enumerate(self) if not (place and each.isdigit()))
        return Namespace(each.partition(NS_END)[0] for each in kept)

    @property
    def stateful(self) -> Namespace:
        """Where a subgraph that remembers is stored, if it was called in this namespace."""
        is_numbered = len(self) > 1 and self[-1].isdigit()
        return Namespace((*self.nodes, self[-1])) if is_numbered else self.nodes

    def is_within(self, outer: Namespace) -> bool:
        """Tell whether this namespace is `outer`, or lies below it."""
        return self[: len(outer)] == outer


def task_namespace(graph_ns: str, node: str, task_id: str) -> str:
    """Return the stored form of a task's namespace."""
    return f"{graph_ns}{NS_SEP}{node}{NS_END}{task_id}" if graph_ns else f"{node}{NS_END}{task_id}"


def numbered(ns: str, *numbers: int) -> str:
    """Return the stored form of the namespace of a task's later call, or of one of its parts."""
    return NS_SEP.join((ns, *map(str, numbers)))
