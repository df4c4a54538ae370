"""The builder of graphs whose nodes share one state."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, Self, TypeAlias

from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph._runnable import coerce_to_runnable
from stepgraph.cache.base import BaseCache
from stepgraph.channels import BaseChannel, LastValue
from stepgraph.checkpoint.serde.known import register_schema
from stepgraph.constants import END, NS_END, NS_SEP, START
from stepgraph.engine.commands import mixed_engines
from stepgraph.engine.migration import Migrations, checked_migrations
from stepgraph.engine.plan import Plan
from stepgraph.engine.renaming import Renaming
from stepgraph.errors import suggest
from stepgraph.graph._compile import DEFAULT_HANDLER, Compiler, check_structure
from stepgraph.graph._schema import Channels, channels_of, json_schema, keys_of, mapper_of
from stepgraph.graph._specs import (
    BranchSpec,
    GraphSpec,
    StateNodeSpec,
    annotations_of,
    goto_targets,
    path_ends,
)
from stepgraph.graph._strict import WriteChecker
from stepgraph.graph._writes import Collector
from stepgraph.pregel import Pregel
from stepgraph.store.base import BaseStore
from stepgraph.types import (
    All,
    CachePolicy,
    Checkpointer,
    Command,
    RetryPolicy,
    Send,
    TimeoutPolicy,
    TracePolicy,
)
from stepgraph.types.policies import Timeout
from stepgraph.typing import ContextT, InputT, OutputT, StateT
from stepgraph.warnings import LangGraphDeprecatedSinceV05, renamed_argument

# Editors complete the last four from this module, so programs import them from it.
__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]
__all__ += ["BaseStore", "Command", "RunnableConfig", "Send"]

StateNode: TypeAlias = Callable[..., Any] | Runnable[Any, Any]
PathMap: TypeAlias = dict[Any, str] | Sequence[str] | None

_log = logging.getLogger("stepgraph")


class StateGraph(GraphSpec, Generic[StateT, ContextT, InputT, OutputT]):
    """Add nodes and edges, then `compile`. A node takes the state and returns the keys it changes.

    Args:
        state_schema: A TypedDict, dataclass or pydantic model. A key annotated as
            `Annotated[type, reducer]` merges its writes with `reducer(current, update)`.
        context_schema: The type of `context=`: what a run needs, but does not save.
        input_schema: The keys that a caller may give, by default all.
        output_schema: The keys that `invoke` returns, by default all.
    """

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            old = LangGraphDeprecatedSinceV05
            context_schema = renamed_argument(
                kwargs, "config_schema", "context_schema", context_schema
            )
            input_schema = renamed_argument(kwargs, "input", "input_schema", input_schema, old)
            output_schema = renamed_argument(kwargs, "output", "output_schema", output_schema, old)
        super().__init__(state_schema, input_schema, output_schema)
        self.compiled = False
        self.context_schema = context_schema
        self._add_schema(state_schema)
        self._add_schema(self.input_schema, may_be_managed=False)
        self._add_schema(self.output_schema, may_be_managed=False)

    def _add_schema(self, schema: Any, *, may_be_managed: bool = True) -> None:
        if isinstance(schema, dict | list):
            raise TypeError(f"A schema is a class, such as a TypedDict, not the value {schema!r}.")
        if schema in self.schemas:
            return
        declared = channels_of(schema)
        for key, channel in declared.items():
            if not isinstance(channel, BaseChannel):
                if not may_be_managed:
                    raise ValueError(
                        f"Invalid managed channels in {schema.__name__}: {key!r} is computed by "
                        "the graph, so it cannot be part of its input or output."
                    )
                self.managed[key] = channel
            elif (
                self.channels.setdefault(key, channel) != channel and type(channel) is not LastValue
            ):
                raise ValueError(
                    f"Channel {key!r} already exists with a different type or reducer than "
                    f"{getattr(schema, '__name__', schema)} gives it."
                )
        self.schemas[schema] = declared
        register_schema(schema)

    def _note_change(self) -> None:
        if self.compiled:
            _log.warning("This graph is already compiled: compile it again to see the change.")

    def set_node_defaults(
        self,
        *,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: StateNode | None = None,
        timeout: Timeout = None,
    ) -> Self:
        """Set policies for the nodes that have none of their own. Subgraphs do not inherit them."""
        given = {
            "retry_policy": retry_policy,
            "cache_policy": cache_policy,
            "error_handler": error_handler
            and self._handler(DEFAULT_HANDLER, error_handler, self.state_schema),
            "timeout": TimeoutPolicy.coerce(timeout),
        }
        self._node_defaults.update({k: value for k, value in given.items() if value is not None})
        return self

    def add_node(
        self,
        node: str | StateNode,
        action: StateNode | None = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: type[Any] | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: StateNode | None = None,
        destinations: dict[str, str] | tuple[str, ...] | None = None,
        timeout: Timeout = None,
        trace_policy: TracePolicy | None = None,
        returns: Literal["state", "writes"] = "state",
        at_most_once: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Add a function, Runnable or compiled graph, under the given name or else its own.

        Args:
            defer: Whether the node waits until nothing else is left to run.
            input_schema: The keys it reads; by default its first parameter's type, or the state.
            error_handler: Runs in the node's place once its retries are spent.
            destinations: Where its `Command`s may go, for pictures and `stepgraph check`.
            timeout: A limit on each attempt of an async node.
            returns: With `"writes"`, a subgraph passes up only what its nodes wrote. Otherwise its
                whole state goes through this graph's reducers.
            at_most_once: Whether the thread pauses and asks before it starts the node again, after
                a start that left no result.
        """
        if kwargs:
            old = LangGraphDeprecatedSinceV05
            retry_policy = renamed_argument(kwargs, "retry", "retry_policy", retry_policy, old)
            input_schema = renamed_argument(kwargs, "input", "input_schema", input_schema, old)
        name, action = (node, action) if isinstance(node, str) else (_name_of(node), node)
        self._check_new_node(name, action)
        if returns != "state" and not (returns == "writes" and isinstance(action, Pregel)):
            raise ValueError(f'Node {name!r}: returns is "state" or, for a subgraph, "writes".')
        runnable = coerce_to_runnable(action, name=name, trace=False)
        taken, returned = annotations_of(runnable)
        schema = input_schema or taken or self.state_schema
        self._add_schema(schema)
        spec = StateNodeSpec(runnable, metadata, schema, retry_policy, cache_policy)
        spec.defer, spec.trace_policy, spec.returns = defer, trace_policy, returns
        spec.place, spec.at_most_once = _callers_place(), at_most_once
        if destinations or returned:
            spec.ends = destinations or goto_targets(returned)
        if timeout is not None:
            spec.timeout = TimeoutPolicy.coerce(timeout)
        if error_handler is not None:
            handler_name = spec.error_handler_node = f"__error_handler__{name}"
            self._check_new_node(handler_name, error_handler)
            self.nodes[handler_name] = self._handler(handler_name, error_handler, schema)
        self.nodes[name] = spec
        return self

    def _check_new_node(self, name: str, action: Any) -> None:
        self._note_change()
        if action is None:
            raise RuntimeError(f"Node {name!r} needs something to run: add_node(name, function).")
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present: node names must be unique.")
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved.")
        if NS_SEP in name or NS_END in name:
            raise ValueError(f"Node name {name!r} has a reserved character: `|` or `:`.")
        if advice := mixed_engines(action):
            raise TypeError(f"Node {name!r} is a LangGraph object.{advice}")

    @staticmethod
    def _handler(name: str, action: StateNode, schema: Any) -> StateNodeSpec:
        runnable = coerce_to_runnable(action, name=name, trace=False)
        return StateNodeSpec(runnable, None, schema, is_error_handler=True)

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key` or, given several, once all of them have run."""
        self._note_change()
        starts = (start_key,) if isinstance(start_key, str) else tuple(start_key)
        if END in starts:
            raise ValueError("No edge can leave END.")
        if end_key == START:
            raise ValueError("No edge can lead to START.")
        if isinstance(start_key, str):
            self.edges.add((start_key, end_key))
            return self
        for name in (*starts, end_key):
            if name not in self.nodes and name != END:
                raise ValueError(f"Add node `{name}` before its join.{suggest(name, self.nodes)}")
        self.waiting_edges.add((starts, end_key))
        return self

    def add_conditional_edges(self, source: str, path: StateNode, path_map: PathMap = None) -> Self:
        """After `source`, run what `path(state)` returns: nodes, `Send`s, or keys of `path_map`."""
        self._note_change()
        router = coerce_to_runnable(path, name=None, trace=True)
        name = router.name or "condition"
        if name in self.branches[source]:
            raise ValueError(f"Node `{source}` already has a router named `{name}`.")
        taken, returned = annotations_of(router)
        if taken is not None:
            self._add_schema(taken)
        self.branches[source][name] = BranchSpec(router, path_ends(path_map, returned), taken)
        return self

    def add_sequence(self, nodes: Sequence[StateNode | tuple[str, StateNode]]) -> Self:
        """Add nodes, or `(name, node)` pairs, with an edge from each to the next."""
        if not nodes:
            raise ValueError("A sequence needs at least one node.")
        previous = None
        for each in nodes:
            name, action = each if isinstance(each, tuple) else (_name_of(each), each)
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        """The same as `add_edge(START, key)`."""
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: StateNode, path_map: PathMap = None) -> Self:
        """The same as `add_conditional_edges(START, path, path_map)`."""
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        """The same as `add_edge(key, END)`."""
        return self.add_edge(key, END)

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `ValueError` if an edge, or one of the breakpoints `interrupt`, names no node."""
        check_structure(self)
        for name in interrupt or ():
            if name not in self.nodes:
                raise ValueError(f"Interrupt node `{name}` not found.{suggest(name, self.nodes)}")
        self.compiled = True
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        transformers: Sequence[Any] | None = None,
        strict: bool = False,
        run_ahead: bool = False,
        version: int = 1,
        migrations: Migrations | None = None,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Return the graph as a Runnable.

        Args:
            checkpointer: Where threads are saved. A subgraph uses its parent's: with `None` it
                starts afresh on each call, with `True` it remembers, with `False` it saves nothing.
            interrupt_before: Nodes to pause before, or `"*"`; `interrupt_after` likewise.
            debug: Whether to print each step.
            transformers: Accepted for libraries that pass it, and unused.
            strict: Whether to check each write against the schema, and to raise on the likely
                mistakes that otherwise warn.
            run_ahead: Whether a node starts as soon as its own predecessors have ended. It then
                sees its own branch's writes, but not its siblings' until the branches meet.
            version: Saved with each thread. One of an older version is upgraded when it is loaded.
            migrations: For each version that needs one, a `Migration` to it or a function of the
                state.
        """
        before, after = interrupt_before or [], interrupt_after or []
        self.validate([name for each in (before, after) if each != "*" for name in each])
        return CompiledStateGraph(
            builder=self,
            strict=strict,
            run_ahead=run_ahead,
            version=version,
            migrations=migrations,
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before_nodes=before,
            interrupt_after_nodes=after,
            debug=debug,
            name=name or "LangGraph",
            stream_transformers=transformers,
        )


class CompiledStateGraph(Pregel[StateT, ContextT, InputT, OutputT]):
    """A `StateGraph` that can run. `builder` is the graph it was compiled from."""

    def __init__(
        self,
        *,
        builder: StateGraph[StateT, ContextT, InputT, OutputT],
        strict: bool = False,
        run_ahead: bool = False,
        version: int = 1,
        migrations: Migrations | None = None,
        **kwargs: Any,
    ) -> None:
        self.builder = builder
        self.strict = strict
        self.run_ahead = run_ahead
        self.version = version
        self._migrations = checked_migrations(version, migrations, builder.nodes)
        declared: Channels = {**builder.channels, **builder.managed}
        inputs = builder.schemas[builder.input_schema]
        self._collector = Collector(declared, inputs, builder.state_schema, builder.input_schema)
        if strict:
            self._collector.check = WriteChecker(declared, builder.state_schema)
        self._output_mapper = mapper_of(builder.output_schema)
        self._state_mapper = mapper_of(builder.state_schema)
        compiled = Compiler(builder, self._collector)
        super().__init__(
            nodes=compiled.nodes,
            channels=compiled.channels,
            input_channels=START,
            output_channels=keys_of(builder.schemas[builder.output_schema], managed=False),
            stream_channels=keys_of(declared, managed=False),
            stream_mode="updates",
            context_schema=builder.context_schema,
            **kwargs,
        )

    def with_run_ahead(self, enabled: bool = True) -> Self:
        """Return a graph like this one, as if it had been compiled with `run_ahead=enabled`."""
        return self.copy({"run_ahead": enabled})

    def _make_plan(self) -> Plan:
        plan = super()._make_plan()
        plan.version, plan.migrations = self.version, self._migrations
        renames = [each.renamed_nodes for each in self._migrations.values()]
        for since in range(len(renames)):
            for old, new in Renaming.composed(renames[since:]).items():
                if (node := self.nodes.get(new)) is not None and old not in self.nodes:
                    node.former_names = (*node.former_names, old)
        plan.prepare_input = self._collector.prepare_input
        plan.prepare_writes = self._collector.prepare_writes
        return plan

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the JSON Schema of the input."""
        return json_schema(self.builder.input_schema, self.get_name("Input"))

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the JSON Schema of the output."""
        return json_schema(self.builder.output_schema, self.get_name("Output"))


def _callers_place() -> tuple[str, int]:
    frame = sys._getframe(2)
    if frame.f_back is not None and frame.f_globals is globals():  # `add_sequence`
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _name_of(action: Any) -> str:
    if isinstance(action, Runnable):
        return action.get_name()
    return str(getattr(action, "__name__", type(action).__name__))
