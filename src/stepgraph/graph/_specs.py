"""What a builder records about a node or a router, and what their annotations add to it."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from langchain_core.runnables import Runnable, RunnableLambda

from stepgraph._runnable import RunnableCallable
from stepgraph.channels import BaseChannel
from stepgraph.graph._schema import Channels, declares_keys
from stepgraph.managed.base import ManagedValueSpec
from stepgraph.types import CachePolicy, Command, RetryPolicy, TimeoutPolicy, TracePolicy


@dataclass(slots=True)
class StateNodeSpec:
    """A node as it was added. `ends` are the nodes that its `Command`s say they may go to."""

    runnable: Runnable[Any, Any]
    metadata: dict[str, Any] | None
    input_schema: Any
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None
    cache_policy: CachePolicy | None = None
    is_error_handler: bool = False
    error_handler_node: str | None = None
    ends: tuple[str, ...] | dict[str, str] = ()
    defer: bool = False
    timeout: TimeoutPolicy | None = None
    trace_policy: TracePolicy | None = None
    returns: Literal["state", "writes"] = "state"
    place: tuple[str, int] | None = None  # The file and line that added it.
    at_most_once: bool = False


class BranchSpec(NamedTuple):
    """A conditional edge as it was added. `ends` maps the router's results to nodes, if known."""

    path: Runnable[Any, Any]
    ends: dict[Hashable, str] | None
    input_schema: Any = None


class GraphSpec:
    """All that a `StateGraph` has been told, which is what the compiler reads."""

    def __init__(self, state_schema: Any, input_schema: Any, output_schema: Any) -> None:
        self.state_schema = state_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, StateNodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: defaultdict[str, dict[str, BranchSpec]] = defaultdict(dict)
        self.schemas: dict[Any, Channels] = {}
        self.channels: dict[str, BaseChannel] = {}
        self.managed: dict[str, ManagedValueSpec] = {}
        self._node_defaults: dict[str, Any] = {}

    @property
    def _all_edges(self) -> set[tuple[str, str]]:
        return self.edges | {(start, end) for starts, end in self.waiting_edges for start in starts}


def annotations_of(runnable: Any) -> tuple[Any, Any]:
    """Return the state class that the user's function takes and its return type, where stated."""
    if not isinstance(runnable, RunnableCallable | RunnableLambda):
        return None, None
    func: Any = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
    if not inspect.isroutine(func):
        func = (
            type(func).__call__.__get__(func) if inspect.isfunction(type(func).__call__) else None
        )
    if not getattr(func, "__annotations__", None):
        return None, None
    try:
        hints = get_type_hints(func)
    except (NameError, TypeError):  # such as a name imported only for type checkers
        return None, None
    if type(func) is FunctionType and not func.__dict__ and func.__code__.co_argcount:
        first = func.__code__.co_varnames[0]
    else:
        first = next(iter(inspect.signature(func).parameters), "")
    taken = hints.get(first)
    return taken if declares_keys(taken) else None, hints.get("return")


def goto_targets(returned: Any) -> tuple[str, ...]:
    """Return the names in a `Command[Literal[...]]` return type, which may be part of a union."""
    options = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
    commands = (get_args(option) for option in options if get_origin(option) is Command)
    literals = (args[0] for args in commands if args and get_origin(args[0]) is Literal)
    return tuple(name for literal in literals for name in get_args(literal))


def path_ends(path_map: Any, returned: Any) -> dict[Hashable, str] | None:
    """Return a router's results and their nodes, from its path map or its `Literal` return type."""
    if isinstance(path_map, Mapping):
        return dict(path_map)
    if isinstance(path_map, list | tuple):
        return {name: name for name in path_map}
    return {name: name for name in get_args(returned)} if get_origin(returned) is Literal else None
