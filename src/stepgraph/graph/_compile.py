"""From a `StateGraph` to the nodes and channels of a plan, in a few passes."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, cast

from stepgraph._runnable import RunnableCallable, as_action
from stepgraph.channels import (
    EphemeralValue,
    LastValueAfterFinish,
    NamedBarrierValue,
    NamedBarrierValueAfterFinish,
)
from stepgraph.constants import BRANCH_PREFIX, END, START, TAG_HIDDEN
from stepgraph.engine.plan import Keys, Mapper, PregelNode, Router
from stepgraph.errors import suggest
from stepgraph.graph._child_writes import returning_writes
from stepgraph.graph._schema import Channels, keys_of, mapper_of
from stepgraph.graph._specs import GraphSpec, StateNodeSpec
from stepgraph.graph._writes import Collector
from stepgraph.pregel.base import as_policies
from stepgraph.pregel.main import Pregel

DEFAULT_HANDLER = "__default_error_handler__"


def check_structure(builder: GraphSpec) -> None:
    """Raise `ValueError` if the graph has no entry, or an edge has an unknown end."""
    nodes = builder.nodes

    def require(name: Any, other: str, problem: str) -> None:
        if name not in nodes and name != other:
            raise ValueError(f"{problem} unknown node `{name}`.{suggest(name, nodes)}")

    edges = builder._all_edges
    sources = {start for start, _ in edges}.union(builder.branches)
    for name in sorted(sources - nodes.keys()):
        require(name, START, "Found edge starting at")
    if START not in sources:
        raise ValueError(
            "Graph must have an entrypoint: call add_edge(START, node) or set_entry_point(node)."
        )
    for source, branches in builder.branches.items():
        for name, branch in branches.items():
            for end in (branch.ends or {}).values():
                require(end, END, f"The router {name!r} after {source!r} has as a target the")
    for end in (*(end for _, end in edges), *(end for spec in nodes.values() for end in spec.ends)):
        require(end, END, "Found edge ending at")


class Compiler:
    """Holds the nodes and channels that a builder describes."""

    def __init__(self, builder: GraphSpec, collector: Collector) -> None:
        self._builder = builder
        self._collector = collector
        self._readers: dict[Any, tuple[Keys, Mapper | None]] = {}
        self.channels: Channels = {
            **builder.channels,
            **builder.managed,
            START: EphemeralValue(builder.input_schema),
        }
        start = PregelNode(START, None, [START], START, collector.collect_input, tags=[TAG_HIDDEN])
        self.nodes = {START: start}
        for name, spec in self._specs_with_defaults().items():
            self.nodes[name] = self._node(name, spec)
        self._add_edges()
        self._add_joins()
        self._add_routers()

    def _specs_with_defaults(self) -> dict[str, StateNodeSpec]:
        specs, defaults = self._builder.nodes, self._builder._node_defaults
        if not defaults:
            return specs
        defaults = dict(defaults)
        if (handler := defaults.pop("error_handler", None)) is not None:
            if DEFAULT_HANDLER in specs:
                raise ValueError(f"Node name `{DEFAULT_HANDLER}` is reserved.")
            specs = {**specs, DEFAULT_HANDLER: handler}
            defaults["error_handler_node"] = DEFAULT_HANDLER
        # A handler is neither cached nor handled in its turn.
        for_handlers = {k: v for k, v in defaults.items() if k in ("retry_policy", "timeout")}

        def completed(spec: StateNodeSpec) -> StateNodeSpec:
            offered = for_handlers if spec.is_error_handler else defaults
            return replace(spec, **{k: v for k, v in offered.items() if getattr(spec, k) is None})

        return {name: completed(spec) for name, spec in specs.items()}

    def _reader(self, schema: Any) -> tuple[Keys, Mapper | None]:
        if schema not in self._readers:
            keys = keys_of(self._builder.schemas[schema], managed=True)
            self._readers[schema] = keys, None if isinstance(keys, str) else mapper_of(schema)
        return self._readers[schema]

    def _node(self, name: str, spec: StateNodeSpec) -> PregelNode:
        trigger = BRANCH_PREFIX + name
        channel = LastValueAfterFinish(Any) if spec.defer else EphemeralValue(Any, guard=False)
        channel.key, self.channels[trigger] = trigger, channel
        keys, mapper = self._reader(spec.input_schema)
        node = PregelNode(
            name,
            spec.runnable,
            [trigger],
            keys,
            self._collector.collect,
            mapper,
            metadata=spec.metadata,
            retry_policy=as_policies(spec.retry_policy),
            cache_policy=spec.cache_policy,
            timeout=spec.timeout,
            trace_policy=spec.trace_policy,
            error_handler_node=spec.error_handler_node,
            is_error_handler=spec.is_error_handler,
            at_most_once=spec.at_most_once,
        )
        if ends := spec.ends:
            node.destinations = ends if isinstance(ends, dict) else dict.fromkeys(ends)
        if spec.returns == "writes":
            node.action = returning_writes(cast(Pregel, spec.runnable), self.channels)
        return node

    def _add_edges(self) -> None:
        for start, end in sorted(self._builder.edges):
            if end != END:
                self.nodes[start].edges.append((BRANCH_PREFIX + end, None))

    def _add_joins(self) -> None:
        for starts, end in sorted(self._builder.waiting_edges):
            if end == END:
                continue
            name = f"join:{'+'.join(starts)}:{end}"
            is_deferred = self._builder.nodes[end].defer
            kind = NamedBarrierValueAfterFinish if is_deferred else NamedBarrierValue
            channel = self.channels[name] = kind(str, set(starts))
            channel.key = name
            self.nodes[end].triggers = sorted([*self.nodes[end].triggers, name])
            for start in starts:
                self.nodes[start].edges.append((name, start))

    def _add_routers(self) -> None:
        builder = self._builder
        for source, branches in builder.branches.items():
            node_schema = (
                builder.state_schema if source == START else builder.nodes[source].input_schema
            )
            for name, (path, ends, own_schema) in branches.items():
                keys, mapper = self._reader(own_schema or node_schema)
                is_traced_by_us = type(path) is RunnableCallable and path.trace and not path.tags
                if is_traced_by_us:  # That is faster than its own `invoke`, and gives the same run.
                    path = copy(path)
                    vars(path)["trace"] = False
                router = Router(name, as_action(path), keys, mapper, ends, not is_traced_by_us)
                self.nodes[source].routers.append(router)
