"""Checking that the names in a compiled graph lead somewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase

from stepgraph._runnable import RunnableCallable
from stepgraph.constants import CONF, ERROR, INPUT, INTERRUPT, NO_WRITES, RESUME, RETURN
from stepgraph.errors import suggest
from stepgraph.pregel.calls import check_channels

if TYPE_CHECKING:
    from stepgraph.pregel.main import Pregel

RESERVED = frozenset(
    {INPUT, INTERRUPT, RESUME, ERROR, NO_WRITES, RETURN, CONF}
    | {"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
)


def validate(graph: Pregel) -> None:
    """Raise `ValueError` for the first name that is reserved or unknown."""
    for kind, names in (("Channel", graph.channels), ("Node", graph.nodes)):
        if reserved := RESERVED.intersection(names):
            raise ValueError(f"{kind} name {min(reserved)!r} is reserved.")
    triggers: set[str] = set()
    for name, node in graph.nodes.items():
        check_channels(graph, node.channels, f"The input of node {name!r}")
        triggers.update(check_channels(graph, node.triggers, f"A trigger of node {name!r}"))
        if node.timeout is not None:
            refuse_sync_timeout(name, node.bound)
    inputs = check_channels(graph, graph.input_channels, "input_channels")
    if triggers.isdisjoint((inputs,) if isinstance(inputs, str) else inputs):
        raise ValueError(f"No node is subscribed to the input channels {inputs!r}.")
    check_channels(graph, graph.output_channels, "output_channels")
    check_channels(graph, graph.stream_channels or (), "stream_channels")
    for breakpoints in (graph.interrupt_before_nodes, graph.interrupt_after_nodes):
        for name in () if breakpoints == "*" else breakpoints:
            if name not in graph.nodes:
                raise ValueError(f"Breakpoint {name!r} is no node.{suggest(name, graph.nodes)}")


def refuse_sync_timeout(name: str, runnable: Any, kind: str = "Node") -> None:
    """Explain that sync code cannot have a timeout, since a thread cannot be stopped."""
    if _is_sync(runnable):
        raise ValueError(
            f"{kind} {name!r} is sync, and timeouts are only supported for async nodes."
        )


def _is_sync(runnable: Any) -> bool:
    if isinstance(runnable, RunnableCallable | RunnableLambda):
        return getattr(runnable, "afunc", None) is None
    if isinstance(runnable, RunnableSequence):
        return any(map(_is_sync, runnable.steps))
    if isinstance(runnable, RunnableParallel):
        return any(map(_is_sync, runnable.steps__.values()))
    return isinstance(runnable, RunnableBindingBase) and _is_sync(runnable.bound)
